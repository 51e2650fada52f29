"""A PyTorch module, or Sequentials of them, as it computes after `eval()`. The module is never run."""

import sys
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from nnspec import limits
from nnspec.errors import InputError, SpecError
from nnspec.formats.stored import Stored
from nnspec.importers.draft import Draft
from nnspec.importers.torch.layers import LEFT_OUT, MODULES
from nnspec.importers.torch.site import Module, Site
from nnspec.layers.fields import integers
from nnspec.layers.model import Invalid

_BEHAVIOUR = ("forward", "__call__", "_call_impl", "_conv_forward", "__iter__")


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
    draft = Draft(_dtype(torch, [step for _, _, step in steps]))
    x = draft.add_input(shape)
    for path, kind, step in steps:
        name = None if all(part.isdecimal() for part in path) else "_".join(path)
        since = len(draft.entries)
        try:
            x = MODULES[kind](Site(draft, step, kind, x, name))
            if name and kind not in LEFT_OUT:
                x = draft.named(x, name, since, chosen=not path[-1].isdecimal())
        except SpecError as error:
            raise _refusal(path, step, str(error)) from None
    return Stored(draft.data(x))


def _refusal(path: tuple[str, ...], module: Module, cause: str) -> InputError:
    kind = type(module).__name__
    return InputError(f"module {'.'.join(path)} ({kind}): {cause}" if path else f"{kind}: {cause}")


def _leaves(
    nn: Any, module: Module, path: tuple[str, ...], trusted: bool = True
) -> Iterator[tuple[tuple[str, ...], str, Module]]:
    """The modules that compute, in order, each with its path and the class of torch.nn that it acts as.

    `trusted` is whether a module in training mode is so only because `eval()` has yet to be called.
    """
    limits.NESTING.check(len(path), "the module")
    own = (base for base in type(module).__mro__ if getattr(nn, base.__name__, None) is base)
    base = next((base for base in own if base.__name__ in MODULES or base is nn.Sequential), None)
    if base is None:
        cause = "this kind of module is not supported; use a Sequential of plain layers, or export to ONNX"
        raise _refusal(path, module, cause)
    for method in _BEHAVIOUR:
        if _overrides(module, base, method):
            raise _refusal(
                path, module, f"it has a {method} of its own, which cannot be read; export to ONNX"
            )
    everywhere = nn.modules.module
    hooks = (everywhere._global_forward_hooks, everywhere._global_forward_pre_hooks)
    if any((module._forward_hooks, module._forward_pre_hooks, *hooks)):
        raise _refusal(path, module, "it has a forward hook, which could change its values; remove the hook")
    if module.training and nn.utils.parametrize.is_parametrized(module):
        raise _refusal(path, module, "its parametrization may change in training; call eval() first")
    trusted = trusted and not any(_overrides(module, base, method) for method in ("train", "eval"))
    trusted = trusted and not hasattr(type(module), "training")
    if module.training and not trusted and _trains_otherwise(module, base.__name__):
        raise _refusal(
            path,
            module,
            "it stays in training mode, where its values are random or depend on the batch; "
            "call eval() first, and replace any module that this leaves on",
        )
    if base is nn.Sequential:
        for name, child in module._modules.items():  # `named_children` leaves out one that runs twice.
            yield from _leaves(nn, child, (*path, name), trusted and module.training)
    else:
        yield path, base.__name__, module


def _overrides(module: Module, base: type, method: str) -> bool:
    return method in vars(module) or getattr(type(module), method, None) != getattr(base, method, None)


def _trains_otherwise(module: Module, kind: str) -> bool:
    if "Dropout" in kind:
        return bool(module.p)
    return kind == "RReLU" or getattr(module, "running_mean", None) is not None


def _dtype(torch: Any, modules: list[Module]) -> str:
    tensors = [tensor for module in modules for tensor in (*module.parameters(), *module.buffers())]
    limits.PARAMETERS.check(sum(tensor.numel() for tensor in tensors), "the module")
    if any(tensor.is_meta or tensor.layout != torch.strided for tensor in tensors):
        raise InputError("the module has tensors that are sparse or on the meta device; load plain weights")
    found = {tensor.dtype for tensor in tensors if tensor.is_floating_point() or tensor.is_complex()}
    if other := found - {torch.float32, torch.float64}:
        raise InputError(f"the module computes in {other.pop()}; convert it with .float() first")
    return "float64" if torch.float64 in found else "float32"
