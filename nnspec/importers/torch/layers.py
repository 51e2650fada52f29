"""Dense, normalizing and reshaping modules, and the table of all that are supported."""

import math

from nnspec.errors import spec_error
from nnspec.importers import composites
from nnspec.importers.torch import activations, spatial
from nnspec.importers.torch.site import Converter, Site
from nnspec.importers.value import Value
from nnspec.ir.memory import completed

LEFT_OUT = ("Identity", "Dropout", "Dropout1d", "Dropout2d", "AlphaDropout", "FeatureAlphaDropout")


def _batch_norm(site: Site) -> Value:
    if site.module.running_mean is None:
        raise spec_error("without running statistics, a row's values depend on the rest of its batch")
    stored = site.arrays(mean="running_mean", variance="running_var", gamma="weight", beta="bias")
    return site.layer("batchnorm", epsilon=site.module.eps, **stored)


def _group_norm(site: Site, groups: int) -> Value:
    affine = site.arrays(factor="weight", shift="bias")
    return composites.group_norm(site.draft, site.x, groups, site.module.eps, site.name, **affine)


def _instance_norm(site: Site) -> Value:
    site.per_axis(1)
    return _batch_norm(site) if site.module.track_running_stats else _group_norm(site, site.x.shape[0])


def _layer_norm(site: Site) -> Value:
    shape, rank = tuple(site.module.normalized_shape), len(site.x.shape)
    if site.x.shape[-len(shape) :] != shape:
        raise spec_error(f"it normalizes {list(shape)}, but rows have the shape {list(site.x.shape)}")
    fields = {key: array.reshape(-1) for key, array in site.arrays(gamma="weight", beta="bias").items()}
    return composites.over_axes(
        site.draft,
        site.x,
        range(rank - len(shape), rank),
        lambda x: site.draft.layer("layernorm", x, name=site.name, epsilon=site.module.eps, **fields),
    )


def _flatten(site: Site) -> Value:
    first, last, shape = site.axis(site.module.start_dim), site.axis(site.module.end_dim), site.x.shape
    if site.name and (first, last) == (0, len(shape) - 1):
        return site.draft.flatten(site.x, site.name)
    return site.draft.reshape(
        site.x, [*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]]
    )


def _unflatten(site: Site) -> Value:
    axis, sizes, shape = site.axis(site.module.dim), site.module.unflattened_size, site.x.shape
    split = completed(sizes, shape[axis])
    return site.draft.reshape(site.x, [*shape[:axis], *split, *shape[axis + 1 :]])


MODULES: dict[str, Converter] = {
    **dict.fromkeys(LEFT_OUT, lambda site: site.x),
    **activations.MODULES,
    **spatial.MODULES,
    "Linear": lambda site: site.weighted("dense"),
    **dict.fromkeys(("BatchNorm1d", "BatchNorm2d", "SyncBatchNorm"), _batch_norm),
    **dict.fromkeys(("InstanceNorm1d", "InstanceNorm2d"), _instance_norm),
    "GroupNorm": lambda site: _group_norm(site, site.module.num_groups),
    "LayerNorm": _layer_norm,
    "Flatten": _flatten,
    "Unflatten": _unflatten,
}
