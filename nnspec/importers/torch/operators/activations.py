"""Activations."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from nnspec.importers import composites
from nnspec.importers.torch.ledger import Flow
from nnspec.importers.torch.operators.cellwise import formula
from nnspec.importers.torch.site import Site, converts, require

_ACTIVATIONS = {
    **{name: name for name in ("relu", "sigmoid", "tanh", "selu", "silu", "exp", "sin", "abs")},
    "hardsigmoid": "hard_sigmoid",
    "hardswish": "hard_swish",
}


def activated(site: Site, x: Tensor, type: str, **options: Any) -> Flow:
    return site.applied(x, lambda value: site.draft.activate(value, {"type": type, **options}))


def _by_composite(type: str) -> Callable[..., Flow]:
    return lambda site, x: site.applied(x, lambda x: composites.ACTIVATIONS[type](site.draft, x, None))


converts |= {name: _by_composite(name) for name in ("relu6", "mish", "log_sigmoid")}
converts |= {name: lambda site, x, type=type: activated(site, x, type) for name, type in _ACTIVATIONS.items()}


@converts("leaky_relu")
def leaky_relu(site: Site, x: Tensor, slope: float) -> Flow:
    return activated(site, x, "leaky_relu", slope=slope)


@converts("rrelu")
def rrelu(site: Site, x: Tensor, lower: float, upper: float, training: bool, generator: Any) -> Flow:
    if training:
        raise site.names.training_refusal()
    return leaky_relu(site, x, (lower + upper) / 2)


@converts("prelu")
def prelu(site: Site, x: Tensor, weight: Tensor) -> Flow:
    site.arrays(slopes=weight)
    (value, slopes), batch = site.operands(x, weight.reshape(-1, *[1] * (x.ndim - 2)))
    return Flow(composites.prelu(site.draft, value, slopes, None), batch)


@converts("elu")
def elu(site: Site, x: Tensor, alpha: float, scale: float, input_scale: float) -> Flow:
    require("scale", [scale, input_scale], 1)
    return activated(site, x, "elu", alpha=alpha)


@converts("celu")
def celu(site: Site, x: Tensor, alpha: float) -> Flow:
    if alpha < 0:  # Stretching by it would swap the two sides of zero.
        require("alpha", alpha, 1)
    return (
        activated(site, x, "elu") if alpha == 1 else formula(site, "alpha * elu(x / alpha)", x=x, alpha=alpha)
    )


@converts("gelu")
def gelu(site: Site, x: Tensor, *, approximate: str) -> Flow:
    return activated(site, x, "gelu_tanh" if approximate == "tanh" else "gelu")


@converts("softplus")
def softplus(site: Site, x: Tensor, beta: float, threshold: float) -> Flow:
    if threshold < 20:  # From there on, the x that PyTorch returns is within 1e-10 of it.
        text = "where(x * beta > threshold, x, softplus(x * beta) / beta)"
        return formula(site, text, x=x, beta=beta, threshold=threshold)
    return (
        activated(site, x, "softplus")
        if beta == 1
        else formula(site, "softplus(x * beta) / beta", x=x, beta=beta)
    )


@converts("softshrink")
def soft_shrink(site: Site, x: Tensor, margin: float) -> Flow:
    return site.applied(x, lambda value: composites.soft_shrink(site.draft, value, None, margin))


@converts("threshold")
def threshold(site: Site, x: Tensor, limit: float, value: float) -> Flow:
    if limit == value == 0:
        return activated(site, x, "relu")
    return formula(site, "where(x <= limit, value, x)", x=x, limit=limit, value=value)


@converts("glu")
def glu(site: Site, x: Tensor, dim: int) -> Flow:
    return site.applied(x, lambda value: composites.gated(site.draft, value, None, site.flow(x).axis(dim)))


@converts("softmax", "_softmax")
def softmax(site: Site, x: Tensor, dim: int, _: Any = None) -> Flow:
    return activated(site, x, "softmax", axis=site.flow(x).axis(dim))


@converts("log_softmax", "_log_softmax")
def log_softmax(site: Site, x: Tensor, dim: int, _: Any = None) -> Flow:
    return activated(site, x, "log_softmax", axis=site.flow(x).axis(dim))
