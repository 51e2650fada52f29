"""Running a module without leaving a mark on it."""

import copy
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nnspec import limits
from nnspec.errors import InputError


@contextmanager
def borrowed(module: nn.Module) -> Iterator[nn.Module]:
    """The module after `eval()`, with copies of its tensors. Whatever is done to it is undone afterwards."""
    _check(module)
    holder, copies = nn.ModuleList([module]), _Copies()
    saved = [(own, dict(vars(own))) for own in holder.modules() if not _is_script(own)]
    switched_on = [c for own in module.modules() if not own.training for c in own.children() if c.training]
    generators = random.getstate(), np.random.get_state()
    try:
        for own, attributes in saved:
            vars(own).update({key: copies.of(value) for key, value in attributes.items()})
        if module.training:
            with suppress(NotImplementedError):  # An exported program has its mode built in.
                holder.eval()
        for own in switched_on:  # Someone chose that after `eval()`.
            if not _is_script(own):
                own.training = True
        with _as_for_export(), torch.random.fork_rng(devices=[]):
            yield holder[0]
    finally:
        random.setstate(generators[0])
        np.random.set_state(generators[1])
        for own, attributes in saved:
            vars(own).clear()
            vars(own).update(attributes)


@contextmanager
def _as_for_export() -> Iterator[None]:
    """Libraries then leave out their fused operators, and the short cuts that look at values."""
    compiler, fused = torch.compiler, torch.backends.mha
    before = compiler.is_compiling(), compiler.is_exporting(), fused.get_fastpath_enabled()
    with compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext():
        try:
            compiler._is_compiling_flag = compiler._is_exporting_flag = True
            fused.set_fastpath_enabled(False)
            yield
        finally:
            compiler._is_compiling_flag, compiler._is_exporting_flag = before[:2]
            fused.set_fastpath_enabled(before[2])


def _is_script(value: Any) -> bool:
    return isinstance(value, torch.jit.ScriptModule)


def _check(module: nn.Module) -> None:
    level, depth = [module], 0
    while level := list({id(child): child for own in level for child in own.children()}.values()):
        limits.NESTING.check(depth := depth + 1, "the module")
    tensors = [*module.parameters(), *module.buffers()]
    if any(map(nn.parameter.is_lazy, tensors)):
        raise InputError("the module has lazy layers without weights yet; run it once first")
    limits.PARAMETERS.check(sum(tensor.numel() for tensor in tensors), "the module")
    if any(tensor.is_meta or tensor.layout != torch.strided for tensor in tensors):
        raise InputError("the module has tensors that are sparse or on the meta device; load plain weights")
    found = {tensor.dtype for tensor in tensors if tensor.is_floating_point() or tensor.is_complex()}
    if other := found - {torch.float32, torch.float64}:
        raise InputError(f"the module computes in {other.pop()}; convert it with .float() first")


class _Copies:
    """Copies of attributes, on the CPU. What was one tensor, or shared its memory, still is or does."""

    def __init__(self) -> None:
        self._made: dict[int, Any] = {}
        self._storages: dict[Any, Any] = {}

    def of(self, value: Any) -> Any:
        if id(value) not in self._made:
            self._made[id(value)] = value  # For a list that holds itself
            self._made[id(value)] = self._copy(value)
        return self._made[id(value)]

    def _copy(self, value: Any) -> Any:
        if type(value) is list:
            return [self.of(item) for item in value]
        if isinstance(value, dict) and type(value).__module__ in ("builtins", "collections"):
            (found := copy.copy(value)).clear()
            for key, item in value.items():
                found[key] = self.of(item)
            return found
        if _is_script(value):  # Its attributes are out of Python's reach.
            return copy.deepcopy(value)
        if (
            not isinstance(value, Tensor)
            or value.layout != torch.strided
            or value.is_quantized
            or value.is_meta
        ):
            return value
        if (storage := value.untyped_storage()) not in self._storages:
            self._storages[storage] = torch.UntypedStorage(storage.nbytes()).copy_(storage)
        found = torch.empty(0, dtype=value.dtype)
        found.set_(self._storages[storage], value.storage_offset(), value.shape, value.stride())
        return nn.Parameter(found, value.requires_grad) if isinstance(value, nn.Parameter) else found
