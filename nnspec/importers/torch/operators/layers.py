"""Products of matrices, and normalizations."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from nnspec.errors import spec_error
from nnspec.importers import attention, composites
from nnspec.importers.torch.ledger import Flow, MixesRows
from nnspec.importers.torch.site import Site, converts, rewrites
from nnspec.importers.value import Value


@converts("linear")
def linear(site: Site, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    fits = weight.ndim == 2 and (bias is None or bias.shape == weight.shape[:1])
    if not fits or site.ledger.depends(weight) or site.ledger.depends(bias):
        return NotImplemented
    flow = site.flow(x)
    flow.axis(-1)
    arrays: dict[str, Any] = {"bias": False} | site.arrays(weights=weight, bias=bias)
    if not (whole := attention.projected(site.draft, flow.value, **arrays)):
        return flow.holding(site.weighted("dense", flow.value, weight, bias))
    weights = site.ledger.attention.pop(flow.value.source, None)
    if weights is not None and site.draft.entries[site.flow(weights).value.source].sources == (
        flow.value.source,
    ):
        _take_weights(site, weights, whole)
    return flow.holding(whole)


def _take_weights(site: Site, weights: Tensor, layer: Value) -> None:
    """Have later readers of these attention weights read the layer's, so that nothing is computed twice."""
    site.ledger.place(weights, site.flow(weights).holding(site.draft.part(layer, "attention")))


@converts("matmul", "mm", "bmm", "mv", "dot")
def matmul(site: Site, a: Tensor, b: Tensor) -> Any:
    depends, draft = site.ledger.depends, site.draft
    if min(a.ndim, b.ndim) == 1:
        return NotImplemented
    if not depends(b) and b.shape[:-2].numel() == 1:
        return linear(site, a, b.reshape(b.shape[-2:]).T)
    if not depends(a) and a.shape[:-2].numel() == 1 and site.flow(b).batch.axis == -1:
        value, batch = linear(site, b.mT, a.reshape(a.shape[-2:]))
        return Flow(value if batch.share == 1 else value.moved(-1, -2), batch._replace(axis=-1))
    if not depends(b) and site.flow(a).batch.axis == -2:  # Each row meets a stack of matrices.
        value, batch = matmul(site, a.unsqueeze(-2), b.unsqueeze(-3))
        return Flow(value, batch._replace(axis=-2))
    operands, batch = site.operands(a, b, whole=2)
    if batch.axis >= -2:
        raise MixesRows
    left, right = [x if isinstance(x, Value) else draft.constant(x) for x in operands]
    if not (found := attention.recognised(draft, left, right, site.names.current or "attention")):
        return Flow(draft.matmul(left, right), batch)
    if 0 not in a.stride() and a.shape[:-2] == site.result.shape[:-2]:
        _take_weights(site, a, found)
        site.ledger.attention[found.source] = a
    return Flow(found, batch)


@rewrites("matmul", "mv", "dot")
def with_a_vector(a: Tensor, b: Tensor) -> Tensor:
    return (a @ b.unsqueeze(-1)).squeeze(-1) if b.ndim == 1 else (a.unsqueeze(0) @ b).squeeze(-2)


@rewrites("linear")
def computed_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return x @ weight.t() if bias is None else x @ weight.t() + bias


@rewrites("addmm", "baddbmm", "addmv")
def added_product(start: Tensor, a: Tensor, b: Tensor, *, beta: float, alpha: float) -> Tensor:
    if alpha == beta == 1 and start.shape == b.shape[1:] and b.ndim == 2:
        return torch.nn.functional.linear(a, b.T, start)
    product = a @ b if alpha == 1 else a @ b * alpha
    return product.add(start, alpha=beta) if beta else product


@rewrites("bilinear")
def bilinear(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    products = (x.unsqueeze(-1) * y.unsqueeze(-2)).flatten(-2)
    return torch.nn.functional.linear(products, weight.flatten(1), bias)


@converts("batch_norm")
def batch_norm(site: Site, x: Tensor, gamma: Any, beta: Any, mean: Any, variance: Any, *options: Any) -> Flow:
    training, _, epsilon, _ = options
    if training and mean is not None and site.names.module.training:
        raise site.names.training_refusal()
    if training:
        raise spec_error("without running statistics, a row's values depend on the rest of its batch")
    stored, flow = site.arrays(mean=mean, variance=variance, gamma=gamma, beta=beta), site.flow(x)
    axis, name = flow.axis(1), site.names.of_owner(mean)
    value = site.draft.layer("batchnorm", flow.value.moved(axis, 0), name=name, epsilon=epsilon, **stored)
    return flow.holding(value.moved(0, axis))


@converts("instance_norm")
def instance_norm(site: Site, x: Tensor, gamma: Any, beta: Any, mean: Any, *others: Any) -> Flow:
    _, uses_own_statistics, _, epsilon, _ = others
    if uses_own_statistics and mean is None:
        return group_norm(site, x, x.shape[1], gamma, beta, epsilon)
    return batch_norm(site, x, gamma, beta, mean, *others)


@converts("group_norm")
def group_norm(site: Site, x: Tensor, groups: int, factor: Any, shift: Any, epsilon: float, *_: Any) -> Flow:
    affine = site.arrays(factor=factor, shift=shift)
    return site.items(
        x, x.ndim - 1, lambda item: composites.group_norm(site.draft, item, groups, epsilon, None, **affine)
    )


def _over_last(site: Site, type: str, x: Tensor, rank: int, epsilon: float | None, **parameters: Any) -> Flow:
    flow, name = site.flow(x), site.names.of_owner(parameters["gamma"])
    fields = {field: array.reshape(-1) for field, array in site.arrays(**parameters).items()}
    axes = [flow.axis(dim) for dim in range(-rank, 0)]
    return flow.holding(
        composites.over_axes(
            site.draft,
            flow.value,
            axes,
            lambda row: site.draft.layer(type, row, name=name, epsilon=epsilon, **fields),
        )
    )


@converts("layer_norm")
def layer_norm(
    site: Site, x: Tensor, shape: Sequence[int], gamma: Any, beta: Any, epsilon: float, _: Any
) -> Flow:
    return _over_last(site, "layernorm", x, len(shape), epsilon, gamma=gamma, beta=beta)


@converts("rms_norm")
def rms_norm(site: Site, x: Tensor, shape: Sequence[int], gamma: Any, epsilon: float | None) -> Flow:
    return _over_last(site, "rmsnorm", x, len(shape), epsilon, gamma=gamma)
