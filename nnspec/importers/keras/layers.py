"""Dense, normalizing, reshaping and merging layers, and the table of all that are supported."""

import math
from dataclasses import replace

import numpy as np

from nnspec.errors import quoted, spec_error
from nnspec.importers import composites
from nnspec.importers.keras import activations, spatial
from nnspec.importers.keras.options import Options
from nnspec.importers.keras.site import Converter, Site
from nnspec.importers.value import Value
from nnspec.ir.memory import completed

_SMALLEST_STD = 1e-7  # keras.backend.epsilon()
LEFT_OUT = (
    *("InputLayer", "Identity", "ActivityRegularization", "GaussianNoise"),
    *("Dropout", "AlphaDropout", "GaussianDropout", "SpatialDropout1D", "SpatialDropout2D"),
    *(f"Random{what}" for what in ("Flip", "Rotation", "Translation", "Zoom", "Contrast", "Brightness")),
)
_ALIKE_AT_EACH_STEP = ("Dense", "Activation", "LeakyReLU", "ReLU", "ELU", "Softmax", "Dropout")


def _unchanged(site: Site) -> Value:
    site.options.pass_over()
    return site.x


def _dense(site: Site) -> Value:
    units = site.options.count("units")
    weights = site.weight("kernel", (site.x.shape[-1], units)).T
    y = site.draft.layer("dense", site.x, name=site.name, weights=weights, bias=site.bias(units))
    return activations.activated(site, y)


def _time_distributed(site: Site) -> Value:
    inner = site.layer.wrapped
    assert inner
    site.options.pass_over("layer")
    if len(site.x.shape) < 2:
        raise spec_error("its steps have no axis of their own; put a Reshape before it")
    if inner.kind not in _ALIKE_AT_EACH_STEP:
        raise spec_error(f"it wraps {quoted(inner.kind)}, but may wrap only {', '.join(_ALIKE_AT_EACH_STEP)}")
    step = replace(inner, weights=site.layer.weights)
    return replace(site, layer=step, options=Options(inner.options, outer_axes=1)).run(LAYERS[inner.kind])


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


def _layer_normalization(site: Site) -> Value:
    axes, epsilon = site.options.axes("axis", len(site.x.shape)), site.options.number("epsilon", 1e-3)
    affine = site.affine(tuple(site.x.shape[axis] for axis in axes))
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


def _flatten(site: Site) -> Value:
    channels_first = site.options.choice("data_format", "channels_last", "channels_first") != "channels_last"
    return site.draft.flatten(site.x.moved(0, -1) if channels_first else site.x, site.name)


def _reshape(site: Site) -> Value:
    shape = site.options.integers("target_shape", least=-1)
    return site.draft.reshape(site.x, completed(shape, site.x.size))


def _repeat_vector(site: Site) -> Value:
    row = site.draft.reshape(site.x, [1, site.x.size])
    return composites.repeated(site.draft, row, (site.options.count("n"), 1), site.name)


def _aligned(site: Site) -> list[Value]:
    """The inputs of a merge, with axes put in front of those that have fewer."""
    rank = max(len(x.shape) for x in site.inputs)
    return [site.draft.reshape(x, (1,) * (rank - len(x.shape)) + x.shape) for x in site.inputs]


def _joined(site: Site, type: str, axis: int | None = None) -> Value:
    if len(site.inputs) == 1:
        return site.x
    return site.draft.along(
        type, *(_aligned(site) if axis is None else site.inputs), axis=axis, name=site.name
    )


def _subtract(site: Site) -> Value:
    if len(site.inputs) != 2:
        raise spec_error(f"it takes two inputs, but is given {len(site.inputs)}")
    x, y = _aligned(site)
    return composites.subtract(site.draft, x, y, site.name)


def _average(site: Site) -> Value:
    total = _joined(replace(site, name=f"{site.name}_sum"), "add")
    return site.draft.cellwise("normalize", total, site.name, mean=0.0, std=float(len(site.inputs)))


def _maximum(site: Site) -> Value:
    return site.x if len(site.inputs) == 1 else composites.maximum(site.draft, site.inputs, site.name)


def _minimum(site: Site) -> Value:
    opposites = [composites.negative(site.draft, x) for x in site.inputs]
    largest = _maximum(replace(site, inputs=opposites, name=f"{site.name}_negated"))
    return composites.negative(site.draft, largest, site.name)


LAYERS: dict[str, Converter] = {
    **dict.fromkeys(LEFT_OUT, _unchanged),
    **activations.LAYERS,
    **spatial.LAYERS,
    "Dense": _dense,
    "TimeDistributed": _time_distributed,
    "BatchNormalization": _batch_normalization,
    "SyncBatchNormalization": _batch_normalization,
    "LayerNormalization": _layer_normalization,
    "GroupNormalization": _group_normalization,
    "Normalization": _normalization,
    "Rescaling": _rescaling,
    "Flatten": _flatten,
    "Reshape": _reshape,
    "Permute": lambda site: site.x.transposed([axis - 1 for axis in site.options.integers("dims")]),
    "RepeatVector": _repeat_vector,
    "Add": lambda site: _joined(site, "add"),
    "Multiply": lambda site: _joined(site, "multiply"),
    "Concatenate": lambda site: _joined(site, "concat", site.options.axis("axis", len(site.inputs[0].shape))),
    "Subtract": _subtract,
    "Average": _average,
    "Maximum": _maximum,
    "Minimum": _minimum,
}
