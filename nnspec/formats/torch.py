"""A PyTorch module, or Sequentials of them, as it computes after `eval()`. The module is never run."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from nnspec import limits
from nnspec.errors import InputError, SpecError, mistake, quoted
from nnspec.formats import composites
from nnspec.formats.draft import Draft, Value
from nnspec.formats.stored import Stored
from nnspec.layers.fields import integers
from nnspec.layers.model import Invalid

Module = Any

_BEHAVIOUR = ("forward", "__call__", "_call_impl", "_conv_forward", "__iter__")


@dataclass(frozen=True)
class Site:
    """One module, and the values that it reads."""

    draft: Draft
    module: Module
    kind: str
    x: Value
    name: str | None

    def layer(self, type: str, **fields: Any) -> Value:
        return self.draft.layer(type, self.x, name=self.name, **fields)

    def activate(self, type: str, **options: Any) -> Value:
        return self.draft.activate(self.x, {"type": type, **options}, self.name)

    def arrays(self, **attributes: str) -> dict[str, Any]:
        """Those of the module's tensors that it has, under a spec's names."""
        tensors = {field: getattr(self.module, attribute) for field, attribute in attributes.items()}
        return {
            field: tensor.numpy(force=True).astype(self.draft.dtype)
            for field, tensor in tensors.items()
            if tensor is not None
        }

    def require(self, **supported: Any) -> None:
        for option, value in supported.items():
            if (given := getattr(self.module, option, value)) not in (value, (value,), (value, value)):
                raise mistake(f"the option {option} = {quoted(given)} is not supported")

    def axis(self, dim: int) -> int:
        if not -len(self.x.shape) <= dim <= len(self.x.shape) or dim == 0:
            raise mistake(f"dim = {dim} must be an axis of one row, not the batch's")
        return dim - 1 if dim > 0 else dim + len(self.x.shape)

    def per_axis(self, value: Any) -> list[Any]:
        """An option of a 1d or 2d module for each spatial axis."""
        rank = int(self.kind[-2])
        if len(self.x.shape) != rank + 1:
            raise mistake(f"it needs rows with {rank + 1} axes, channels first, not {list(self.x.shape)}")
        values = list(value) if isinstance(value, Sequence) else [value]
        return values * (rank // len(values))


def convert(module: Module, input_shape: int | Sequence[int]) -> Stored:
    torch = sys.modules.get("torch")  # Whoever has a module has imported it.
    if torch is None or not isinstance(module, torch.nn.Module):
        raise InputError(f"from_torch takes a torch.nn.Module, not {type(module).__name__}")
    try:
        shape = integers(input_shape, 1)
    except Invalid as error:
        raise InputError(f"input_shape is one row's shape, without the batch: {error}") from None
    steps = list(islice(_leaves(torch.nn, module, ()), limits.LAYERS.most + 1))
    limits.LAYERS.check(len(steps), "the module")
    draft = Draft(shape, _dtype(torch, [step for _, _, step in steps]))
    x = draft.input
    for path, kind, step in steps:
        name = None if all(part.isdecimal() for part in path) else "_".join(path)
        try:
            x = _MODULES[kind](Site(draft, step, kind, x, name))
        except SpecError as error:
            raise _refusal(path, step, str(error)) from None
    return Stored(draft.data(x))


def _refusal(path: tuple[str, ...], module: Module, cause: str) -> InputError:
    kind = type(module).__name__
    return InputError(f"module {'.'.join(path)} ({kind}): {cause}" if path else f"{kind}: {cause}")


def _leaves(nn: Any, module: Module, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str, Module]]:
    """The modules that compute, in order, each with its path and the class of torch.nn that it acts as."""
    limits.NESTING.check(len(path), "the module")
    own = (base for base in type(module).__mro__ if getattr(nn, base.__name__, None) is base)
    base = next((base for base in own if base.__name__ in _MODULES or base is nn.Sequential), None)
    if base is None:
        cause = "this kind of module is not supported; use a Sequential of plain layers, or export to ONNX"
        raise _refusal(path, module, cause)
    for method in _BEHAVIOUR:
        if method in vars(module) or getattr(type(module), method, None) != getattr(base, method, None):
            raise _refusal(
                path, module, f"it has a {method} of its own, which cannot be read; export to ONNX"
            )
    everywhere = nn.modules.module
    hooks = (everywhere._global_forward_hooks, everywhere._global_forward_pre_hooks)
    if any((module._forward_hooks, module._forward_pre_hooks, *hooks)):
        raise _refusal(path, module, "it has a forward hook, which could change its values; remove the hook")
    if module.training and nn.utils.parametrize.is_parametrized(module):
        raise _refusal(path, module, "its parametrization may change in training; call eval() first")
    if base is nn.Sequential:
        for name, child in module._modules.items():  # `named_children` leaves out one that runs twice.
            yield from _leaves(nn, child, (*path, name))
    else:
        yield path, base.__name__, module


def _dtype(torch: Any, modules: list[Module]) -> str:
    tensors = [tensor for module in modules for tensor in (*module.parameters(), *module.buffers())]
    limits.PARAMETERS.check(sum(tensor.numel() for tensor in tensors), "the module")
    if any(tensor.is_meta or tensor.layout != torch.strided for tensor in tensors):
        raise InputError("the module has tensors that are sparse or on the meta device; load plain weights")
    found = {tensor.dtype for tensor in tensors if tensor.is_floating_point() or tensor.is_complex()}
    if other := found - {torch.float32, torch.float64}:
        raise InputError(f"the module computes in {other.pop()}; convert it with .float() first")
    return "float64" if torch.float64 in found else "float32"


def _weighted(site: Site, type: str, **fields: Any) -> Value:
    return site.layer(type, **fields, **{"bias": False} | site.arrays(weights="weight", bias="bias"))


def _conv(site: Site) -> Value:
    m = site.module
    padding = {"valid": 0, "same": "same"}.get(m.padding, m.padding)
    if padding not in (0, (0,), (0, 0)):
        site.require(padding_mode="zeros")
    stride, dilation = site.per_axis(m.stride), site.per_axis(m.dilation)
    return _weighted(site, "conv", stride=stride, padding=padding, dilation=dilation, groups=m.groups)


def _pool(site: Site) -> Value:
    m = site.module
    site.require(dilation=1, return_indices=False, divisor_override=None)
    size, stride, padding = map(site.per_axis, (m.kernel_size, m.stride or m.kernel_size, m.padding))
    axes = zip(site.x.shape[1:], size, stride, padding, strict=True)
    extra = [_overhang(*axis) if m.ceil_mode else 0 for axis in axes]
    window = {
        "size": size,
        "stride": stride,
        "padding": [(n, n + more) for n, more in zip(padding, extra, strict=True)],
    }
    if site.kind.startswith("Max"):
        return site.layer("max_pool", **window)
    counted = m.count_include_pad and any(padding)
    if not (counted and any(extra)):
        return site.layer("avg_pool", count_padding=counted, **window)
    # The padding counts, but what hangs over its end does not.
    padded = site.draft.layer("pad", site.x, padding=padding)
    return site.draft.layer(
        "avg_pool", padded, name=site.name, **window | {"padding": [(0, n) for n in extra]}
    )


def _overhang(length: int, size: int, stride: int, padding: int) -> int:
    """The cells by which `ceil_mode` lets a last window pass the padding. It may not start in the padding."""
    last = -(-(length + 2 * padding - size) // stride) * stride
    return last + size - length - 2 * padding if last < length + padding else 0


def _adaptive_pool(site: Site) -> Value:
    site.require(return_indices=False)
    wanted = zip(site.per_axis(site.module.output_size), site.x.shape[1:], strict=True)
    type = "max_pool" if "Max" in site.kind else "avg_pool"
    return composites.adaptive_pool(site.draft, type, site.x, [count or n for count, n in wanted], site.name)


def _pad(site: Site) -> Value:
    site.require(value=0)
    sides, draft = site.module.padding, site.draft
    pairs = list(zip(sides[::2], sides[1::2], strict=True))[::-1]  # PyTorch starts from the last axis.
    if len(site.x.shape) < len(pairs):
        raise mistake(f"it would pad the batch's axis, since rows have the shape {list(site.x.shape)}")
    rest, space = site.x.shape[: -len(pairs)], site.x.shape[-len(pairs) :]
    x = draft.reshape(site.x, [math.prod(rest), *space])
    if max(sides) > 0:
        x = draft.layer("pad", x, name=site.name, padding=[(max(a, 0), max(b, 0)) for a, b in pairs])
    x = composites.cropped(draft, x, [(max(-a, 0), max(-b, 0)) for a, b in pairs], site.name)
    return draft.reshape(x, [*rest, *x.shape[1:]])


def _upsample(site: Site) -> Value:
    m, space = site.module, site.x.shape[1:]
    if m.mode not in ("nearest", "nearest-exact"):
        site.require(mode="nearest")
    given = m.size or m.scale_factor
    given = list(given) if isinstance(given, Sequence) else [given] * len(space)
    times = [size / n for size, n in zip(given, space, strict=False)] if m.size else given
    if not space or len(given) != len(space) or not all(n and n >= 1 and n % 1 == 0 for n in times):
        raise mistake(f"only a whole factor for each spatial axis of {list(site.x.shape)} is supported")
    return composites.repeated(site.draft, site.x, [1, *map(int, times)], site.name)


def _batch_norm(site: Site) -> Value:
    if site.module.running_mean is None:
        raise mistake("without running statistics, a row's values depend on the rest of its batch")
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
        raise mistake(f"it normalizes {list(shape)}, but rows have the shape {list(site.x.shape)}")
    fields = {key: array.reshape(-1) for key, array in site.arrays(gamma="weight", beta="bias").items()}
    return composites.over_axes(
        site.draft,
        site.x,
        range(rank - len(shape), rank),
        lambda x: site.draft.layer("layernorm", x, name=site.name, epsilon=site.module.eps, **fields),
    )


def _flatten(site: Site) -> Value:
    first, last, shape = site.axis(site.module.start_dim), site.axis(site.module.end_dim), site.x.shape
    return site.draft.reshape(
        site.x, [*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]]
    )


def _unflatten(site: Site) -> Value:
    axis, sizes, shape = site.axis(site.module.dim), site.module.unflattened_size, site.x.shape
    split = composites.completed(sizes, shape[axis])
    return site.draft.reshape(site.x, [*shape[:axis], *split, *shape[axis + 1 :]])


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


def _prelu(site: Site) -> Value:
    slopes = site.arrays(slopes="weight")["slopes"].reshape(-1, *[1] * (len(site.x.shape) - 1))
    return composites.prelu(site.draft, site.x, slopes, site.name)


def _threshold(site: Site) -> Value:
    site.require(value=0)
    return composites.above(site.draft, site.x, site.module.threshold, site.name)


def _hard_tanh(site: Site) -> Value:
    bounds = {"min": site.module.min_val, "max": site.module.max_val}
    return site.layer("clip", **{key: value for key, value in bounds.items() if not math.isinf(value)})


def _simple(type: str) -> Callable[[Site], Value]:
    if type in composites.ACTIVATIONS:
        return lambda s: composites.ACTIVATIONS[type](s.draft, s.x, s.name)
    return lambda s: s.activate(type)


_BOTH_RANKS: dict[str, Callable[[Site], Value]] = {
    "Conv": _conv,
    **dict.fromkeys(("MaxPool", "AvgPool"), _pool),
    **dict.fromkeys(("AdaptiveMaxPool", "AdaptiveAvgPool"), _adaptive_pool),
    **dict.fromkeys(("ZeroPad", "ConstantPad"), _pad),
    "BatchNorm": _batch_norm,
    "InstanceNorm": _instance_norm,
    "Dropout": lambda s: s.x,
}
_MODULES: dict[str, Callable[[Site], Value]] = {
    **{f"{kind}{rank}d": converter for kind, converter in _BOTH_RANKS.items() for rank in (1, 2)},
    **dict.fromkeys(("Identity", "Dropout", "AlphaDropout", "FeatureAlphaDropout"), lambda s: s.x),
    **{
        kind: _simple(kind.lower())
        for kind in ("ReLU", "Sigmoid", "Tanh", "SELU", "SiLU", "Softsign", "Mish")
    },
    "Hardsigmoid": _simple("hard_sigmoid"),
    "Hardswish": _simple("hard_swish"),
    "LogSigmoid": _simple("log_sigmoid"),
    "Tanhshrink": _simple("tanh_shrink"),
    "Linear": lambda s: _weighted(s, "dense"),
    "Upsample": _upsample,
    "SyncBatchNorm": _batch_norm,
    "GroupNorm": lambda s: _group_norm(s, s.module.num_groups),
    "LayerNorm": _layer_norm,
    "Flatten": _flatten,
    "Unflatten": _unflatten,
    "LeakyReLU": lambda s: s.activate("leaky_relu", slope=s.module.negative_slope),
    "RReLU": lambda s: s.activate("leaky_relu", slope=(s.module.lower + s.module.upper) / 2),
    "PReLU": _prelu,
    "ELU": lambda s: s.activate("elu", alpha=s.module.alpha),
    "CELU": lambda s: _stretched(s, "elu", 1 / s.module.alpha if s.module.alpha else math.inf),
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
