"""Layers that normalize or rescale."""

import math
from collections.abc import Sequence

import numpy as np

from nnspec.errors import spec_error
from nnspec.importers import composites
from nnspec.importers.keras.site import Converter, Site
from nnspec.importers.value import Value
from nnspec.typing import Array

_SMALLEST_STD = 1e-7  # keras.backend.epsilon()


def _batch_normalization(site: Site) -> Value:
    if site.version < (1, 1):
        raise spec_error("Keras 1.0 stored other statistics; save the model with a later version")
    site.options.choice("mode", 0)  # Keras 1's other modes ignore the stored statistics.
    axis = site.options.axis("axis", len(site.x.shape))
    shape = (site.x.shape[axis],)
    return site.draft.layer(
        "batchnorm",
        site.x.moved(axis, 0),
        name=site.name,
        epsilon=site.options.number("epsilon", 1e-3),
        mean=site.weight("moving_mean", shape),
        variance=site.weight("moving_variance", shape),
        **site.affine(shape),
    ).moved(0, axis)


def squared_deviations(site: Site, axes: Sequence[int]) -> Value:
    return site.draft.formula("(x - mean) ** 2", x=site.x, mean=site.draft.reduce(site.x, "mean", axes, True))


def _layer_normalization(site: Site) -> Value:
    axes, epsilon = site.options.axes("axis", len(site.x.shape)), site.options.number("epsilon", 1e-3)
    affine = site.affine(tuple(site.x.shape[axis] for axis in axes))
    if site.options.flag("rms_scaling", False):  # Despite its name, it divides by the standard deviation.
        variance = site.draft.reduce(squared_deviations(site, axes), "mean", axes, True)
        gamma = affine["gamma"].reshape([n if axis in axes else 1 for axis, n in enumerate(site.x.shape)])
        operands = {"x": site.x, "variance": variance, "epsilon": epsilon, "gamma": gamma}
        return site.draft.formula("x / sqrt(variance + epsilon) * gamma", site.name, **operands)
    return composites.over_axes(
        site.draft,
        site.x,
        axes,
        lambda x: site.draft.layer("layernorm", x, name=site.name, epsilon=epsilon, **affine),
    )


def _group_normalization(site: Site) -> Value:
    options = site.options
    axis = options.axis("axis", len(site.x.shape))
    x = site.x.moved(axis, 0)
    groups = x.shape[0] if options.get("groups") == -1 else options.count("groups", 32)
    affine = site.affine(x.shape[:1], ("factor", "shift"))
    y = composites.group_norm(site.draft, x, groups, options.number("epsilon", 1e-3), site.name, **affine)
    return y.moved(0, axis)


def _normalization(site: Site) -> Value:
    options, shape = site.options, site.x.shape
    axes = [] if options.get("axis", []) == [] else options.axes("axis", len(shape))
    kept = tuple(shape[axis] for axis in axes)
    found = []
    for role in ("mean", "variance"):
        values = site.weight(role, kept) if site.layer.weights else options.array(role)
        if values.size != 1 and values.size != math.prod(kept):
            raise spec_error(
                f"its {role} has {values.size} values, but its axes have the lengths {list(kept)}"
            )
        spread = [n if axis in axes and values.size > 1 else 1 for axis, n in enumerate(shape)]
        found.append(values.astype(site.draft.dtype).reshape(spread))
    mean, std = found[0], np.maximum(np.sqrt(found[1]), site.draft.dtype.type(_SMALLEST_STD))
    if options.flag("invert", False):
        return site.draft.cellwise("scale", site.x, site.name, factor=std, shift=mean)
    return site.draft.cellwise("normalize", site.x, site.name, mean=mean, std=std)


def _rescaling(site: Site) -> Value:
    factor, shift = site.options.array("scale"), site.options.array("offset", 0.0)
    # Keras 3 lays a list along the channels of its `image_data_format`, which only other layers give away.
    stated, shape = site.layer.writer.data_formats, site.x.shape
    if site.version >= (3, 0) and factor.ndim:
        if "channels_first" in stated:
            raise spec_error("a list of scales is supported with channels last only")
        if not stated and len(shape) == 3 > factor.ndim and shape[0] == len(factor) > 1:
            raise spec_error("the file does not tell whether its scales go with the first axis or the last")
    return site.draft.cellwise("scale", site.x, site.name, factor=factor, shift=shift)


def unit_length(site: Site, x: Value, axes: Sequence[int], least: float, name: str | None) -> Value:
    total = site.draft.reduce(site.draft.formula("x ** 2", x=x), "sum", axes, True)
    return site.draft.formula("x / sqrt(max(total, least))", name, x=x, total=total, least=least)


def _unit_normalization(site: Site) -> Value:
    axes = site.options.axes("axis", len(site.x.shape))
    return unit_length(site, site.x, axes, 1e-24 if site.version >= (3, 6) else 1e-12, site.name)


def root_mean_square(site: Site, axes: Sequence[int], epsilon: float, gamma: Array) -> Value:
    last = list(range(len(site.x.shape)))[-len(axes) :]
    if gamma.size > 1 and list(axes) != last:
        raise spec_error("Keras lays its scale along the last axes, so it may normalize only those")
    fields = {"epsilon": epsilon, "gamma": gamma.reshape(-1) if gamma.ndim else float(gamma)}
    return composites.over_axes(
        site.draft, site.x, axes, lambda x: site.draft.layer("rmsnorm", x, name=site.name, **fields)
    )


def _rms_normalization(site: Site) -> Value:
    axes = site.options.axes("axis", len(site.x.shape))
    scale = site.weight("scale", tuple(site.x.shape[axis] for axis in axes))
    return root_mean_square(site, axes, site.options.number("epsilon", 1e-6), scale)


LAYERS: dict[str, Converter] = {
    "BatchNormalization": _batch_normalization,
    "SyncBatchNormalization": _batch_normalization,
    "LayerNormalization": _layer_normalization,
    "GroupNormalization": _group_normalization,
    "UnitNormalization": _unit_normalization,
    "RMSNormalization": _rms_normalization,
    "Normalization": _normalization,
    "Rescaling": _rescaling,
}
