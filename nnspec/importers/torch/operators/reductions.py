"""Sums, extremes and what is made of them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nnspec.errors import spec_error
from nnspec.importers.torch.ledger import Flow
from nnspec.importers.torch.site import Site, converts, rewrites

Dims = Sequence[int] | int | None


def _dims(x: Tensor, dims: Dims) -> list[int]:
    """Counted from the end. None at all means every one."""
    listed = [dims] if isinstance(dims, int) else dims or range(x.ndim)
    return [dim % max(x.ndim, 1) - x.ndim for dim in listed]


def _reduced(site: Site, by: str, x: Tensor, dims: Dims, keep: bool) -> Flow:
    flow, chosen = site.flow(x), _dims(x, dims)
    value = site.draft.reduce(flow.value, by, [flow.axis(dim) for dim in chosen], keep)
    gone = 0 if keep else sum(dim > flow.batch.axis for dim in chosen)
    return Flow(value, flow.batch._replace(axis=flow.batch.axis + gone))


def _check_no_cast(x: Tensor, dtype: torch.dtype | None) -> None:
    """PyTorch converts to `dtype` first, which may change the values."""
    if dtype is not None and (dtype == torch.bool or not torch.can_cast(x.dtype, dtype)):
        raise spec_error(f"the option dtype = {dtype} is not supported; convert the tensor first")


def _reduction(by: str) -> Callable[..., Flow]:
    def convert(site: Site, x: Tensor, dims: Dims = None, keep: bool = False, *, dtype: Any = None) -> Any:
        _check_no_cast(x, dtype)
        return _reduced(site, by, x, dims, keep)

    return convert


converts |= {
    "sum": _reduction("sum"),
    "mean": _reduction("mean"),
    "amax": _reduction("max"),
    "amin": _reduction("min"),
}


def _place(by: str) -> Callable[..., Flow]:
    def convert(site: Site, x: Tensor, dim: int | None, keep: bool) -> Flow:
        """The first place of the extreme, or of a NaN."""
        flow, draft, batch = site.flow(x), site.draft, _reduced(site, by, x, dim, keep).batch
        value, axis = flow.value, flow.axis(dim or 0)
        places = np.arange(value.shape[axis]).reshape(-1, *[1] * (len(value.shape) - 1 - axis))
        best = draft.reduce(value, by, [axis], keep=True)
        text = "where((x == best) + (x != x), index, count)"
        found = draft.formula(text, x=value, best=best, index=places, count=len(places))
        return Flow(draft.reduce(found, "min", [axis], keep), batch)

    return convert


converts |= {"argmax": _place("max"), "argmin": _place("min")}


def _extreme(values: Callable[..., Tensor], places: Callable[..., Tensor]) -> Callable[..., Any]:
    def rewrite(x: Tensor, dim: Any = None, keep: bool = False) -> Any:
        if isinstance(dim, Tensor):
            return NotImplemented
        return values(x) if dim is None else (values(x, dim, keep), places(x, dim, keep))

    return rewrite


rewrites |= {"max": _extreme(torch.amax, torch.argmax), "min": _extreme(torch.amin, torch.argmin)}
rewrites["any"] = lambda x, dims=None, keep=False: x.bool().amax(_dims(x, dims), keep)
rewrites["all"] = lambda x, dims=None, keep=False: x.bool().amin(_dims(x, dims), keep)


@rewrites("var")
def variance(x: Tensor, *args: Any, **options: Any) -> Any:
    if not options:  # An older form, which PyTorch turns into this one
        return NotImplemented
    dims, correction = _dims(x, args[0]), 1 if options["correction"] is None else options["correction"]
    squares = (x - x.mean(dims, keepdim=True)) ** 2
    if not correction:
        return squares.mean(dims, options["keepdim"])
    return squares.sum(dims, options["keepdim"]) / max(
        math.prod(x.shape[dim] for dim in dims) - correction, 0
    )


@rewrites("std")
def deviation(x: Tensor, *args: Any, **options: Any) -> Any:
    return variance(x, *args, **options).sqrt() if options else NotImplemented


def _with_mean(spread: Callable[..., Tensor]) -> Callable[..., Any]:
    def rewrite(x: Tensor, *args: Any, **options: Any) -> Any:
        return (
            (spread(x, *args, **options), x.mean(args[0], options["keepdim"])) if options else NotImplemented
        )

    return rewrite


rewrites |= {"var_mean": _with_mean(variance), "std_mean": _with_mean(deviation)}


@rewrites("linalg_vector_norm", "norm")
def norm(
    x: Tensor, power: float | None = 2, dims: Dims = None, keep: bool = False, *, dtype: Any = None
) -> Tensor:
    dims = _dims(x, dims)
    match power:
        case 2 | None:
            return (x**2).sum(dims, keep).sqrt()
        case 1:
            return x.abs().sum(dims, keep)
        case 0:
            return (x != 0).to(x.dtype).sum(dims, keep)
        case math.inf:
            return x.abs().amax(dims, keep)
    return (
        x.abs().amin(dims, keep) if power == -math.inf else (x.abs() ** power).sum(dims, keep) ** (1 / power)
    )


@rewrites("cdist")
def distances(x: Tensor, y: Tensor, power: float, _: Any) -> Tensor:
    return norm(x.unsqueeze(-2) - y.unsqueeze(-3), power, -1)


@rewrites("prod")
def product(x: Tensor, dim: int | None = None, keep: bool = False, *, dtype: Any = None) -> Tensor:
    _check_no_cast(x, dtype)
    if dim is None:
        x, dim = x.flatten(), 0
    while (half := x.shape[dim] // 2) > 0:
        a, b, odd = x.split([half, half, x.shape[dim] % 2], dim)
        x = torch.cat([a * b, odd], dim)
    return x if keep else x.squeeze(dim)


@rewrites("logsumexp")
def log_sum_exp(x: Tensor, dims: Dims, keep: bool) -> Tensor:
    dims = _dims(x, dims)
    top = x.amax(dims, keepdim=True)
    top = top.masked_fill(top.isinf(), 0)
    found = (x - top).exp().sum(dims, keepdim=True).log() + top
    return found if keep else found.squeeze(dims)


@converts("cumsum")
def running_sum(site: Site, x: Tensor, dim: int, *, dtype: Any = None) -> Flow:
    """Each pass adds what lies twice as far back as in the one before."""
    _check_no_cast(x, dtype)
    flow, draft = site.flow(x), site.draft
    value, axis = flow.value, flow.axis(dim)
    length = value.shape[axis]
    for back in (2**power for power in range((length - 1).bit_length())):
        early, late = (
            draft.take(value, range(length - back), axis),
            draft.take(value, range(back, length), axis),
        )
        value = draft.along(
            "concat", draft.take(value, range(back), axis), draft.along("add", early, late), axis=axis
        )
    return flow.holding(value)
