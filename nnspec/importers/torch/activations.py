"""PyTorch's activation modules."""

import math

from nnspec.importers import composites
from nnspec.importers.torch.site import Converter, Site
from nnspec.importers.value import Value


def _softmax(site: Site, type: str, x: Value | None = None) -> Value:
    # Without a dim, PyTorch takes the channels, except that with three axes it takes the batch.
    dim = site.module.dim if site.module.dim is not None else int(len(site.x.shape) != 2)
    return site.draft.activate(x or site.x, {"type": type, "axis": site.axis(dim)}, site.name)


def _stretched(site: Site, type: str, by: float) -> Value:
    """f(x · by) / by"""
    if by == 1:
        return site.activate(type)
    y = site.draft.activate(site.draft.cellwise("scale", site.x, factor=by), type)
    return site.draft.cellwise("normalize", y, site.name, mean=0.0, std=by)


def _softplus(site: Site) -> Value:
    if site.module.threshold < 20:  # From there on, the x that PyTorch returns is within 1e-10 of it.
        site.require(threshold=20)
    return _stretched(site, "softplus", site.module.beta)


def _celu(site: Site) -> Value:
    if site.module.alpha <= 0:  # Stretching by it would swap the two sides of zero.
        site.require(alpha=1)
    return _stretched(site, "elu", 1 / site.module.alpha)


def _prelu(site: Site) -> Value:
    slopes = site.arrays(slopes="weight")["slopes"].reshape(-1, *[1] * (len(site.x.shape) - 1))
    return composites.prelu(site.draft, site.x, slopes, site.name)


def _threshold(site: Site) -> Value:
    site.require(value=0)
    return composites.above(site.draft, site.x, site.module.threshold, site.name)


def _hard_tanh(site: Site) -> Value:
    bounds = {"min": site.module.min_val, "max": site.module.max_val}
    return site.layer("clip", **{key: value for key, value in bounds.items() if not math.isinf(value)})


def _simple(type: str) -> Converter:
    if type in composites.ACTIVATIONS:
        return lambda s: composites.ACTIVATIONS[type](s.draft, s.x, s.name)
    return lambda s: s.activate(type)


MODULES: dict[str, Converter] = {
    **{kind: _simple(kind.lower()) for kind in ("ReLU", "Sigmoid", "Tanh", "SELU", "SiLU", "Softsign")},
    "Mish": _simple("mish"),
    "Hardsigmoid": _simple("hard_sigmoid"),
    "Hardswish": _simple("hard_swish"),
    "LogSigmoid": _simple("log_sigmoid"),
    "Tanhshrink": _simple("tanh_shrink"),
    "LeakyReLU": lambda s: s.activate("leaky_relu", slope=s.module.negative_slope),
    "RReLU": lambda s: s.activate("leaky_relu", slope=(s.module.lower + s.module.upper) / 2),
    "PReLU": _prelu,
    "ELU": lambda s: s.activate("elu", alpha=s.module.alpha),
    "CELU": _celu,
    "GELU": lambda s: s.activate("gelu_tanh" if s.module.approximate == "tanh" else "gelu"),
    "GLU": lambda s: composites.gated(s.draft, s.x, s.name, s.axis(s.module.dim)),
    "Softplus": _softplus,
    "Softshrink": lambda s: composites.soft_shrink(s.draft, s.x, s.name, s.module.lambd),
    "Hardtanh": _hard_tanh,
    "Threshold": _threshold,
    "Softmax": lambda s: _softmax(s, "softmax"),
    "Softmin": lambda s: _softmax(s, "softmax", composites.negative(s.draft, s.x)),
    "LogSoftmax": lambda s: _softmax(s, "log_softmax"),
    "Softmax2d": lambda s: s.activate("softmax", axis=s.axis(-3)),
}
