"""What a module is called with: shapes or tensors, perhaps in tuples and dicts, and flags."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from nnspec.errors import InputError
from nnspec.layers.fields import integers
from nnspec.layers.model import Invalid
from nnspec.typing import Shape

_MOST_ATTEMPTS = 16


@dataclass(frozen=True)
class Input:
    name: str
    shape: Shape
    """One row's, or the example's with its batch."""
    example: Tensor | None = None

    def row_shape(self, axis: int) -> Shape:
        return self.shape if self.example is None else self.shape[:axis] + self.shape[axis + 1 :]

    def invented(self, axis: int, rows: int, dtype: str) -> Tensor:
        """A batch of any values that the module is likely to take, and other ones for other `rows`."""
        shape = (*self.row_shape(axis)[:axis], rows, *self.row_shape(axis)[axis:])
        if self.example is not None and not self.example.is_floating_point():
            return torch.zeros(shape, dtype=self.example.dtype)
        return torch.rand(shape, dtype=getattr(torch, dtype), generator=torch.Generator().manual_seed(rows))

    def given(self, axis: int, rows: int, dtype: str) -> Tensor:
        assert self.example is not None
        batch = self.example.index_select(axis, torch.arange(rows) % self.shape[axis])
        return batch.to(getattr(torch, dtype)) if batch.is_floating_point() else batch


class Arguments:
    def __init__(self, module: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._module = module
        self.inputs: list[Input] = []
        names = _parameter_names(module) + [""] * len(args)
        self._args = [self._parsed(item, name) for item, name in zip(args, names, strict=False)]
        self._kwargs = {key: self._parsed(item, key) for key, item in kwargs.items()}
        if not self.inputs:
            raise InputError("give one row's shape, without the batch, for each input")
        examples = [given.example for given in self.inputs if given.example is not None]
        groups = (module.parameters(), module.buffers(), examples)
        kinds = ({tensor.dtype for tensor in group if tensor.is_floating_point()} for group in groups)
        self.dtype = "float64" if torch.float64 in next(filter(None, kinds), ()) else "float32"

    def filled(self, tensors: Sequence[Tensor]) -> tuple[list[Any], dict[str, Any]]:
        by_input = dict(zip(map(id, self.inputs), tensors, strict=True))
        args, kwargs = tree_map_only(Input, lambda given: by_input[id(given)], (self._args, self._kwargs))
        return args, kwargs

    def batch_axes(self) -> Iterator[Shape]:
        """Where each input may have its batch: first, or second as PyTorch's sequence modules would have it."""
        sequential = any(
            isinstance(own, nn.RNNBase | nn.RNNCellBase) or getattr(own, "batch_first", None) is False
            for own in self._module.modules()
        )
        choices = [(0, 1) if sequential and given.row_shape(0) else (0,) for given in self.inputs]
        return islice(product(*choices), _MOST_ATTEMPTS)

    def rows(self, axes: Sequence[int]) -> int:
        if any(given.example is None for given in self.inputs):
            raise InputError("give the module's inputs as tensors or arrays, each with its batch axis")
        count, *others = {given.shape[axis] for given, axis in zip(self.inputs, axes, strict=True)}
        if others or not count:
            raise InputError(
                "the inputs must have the same number of rows, and at least one"
            ) from ValueError()
        return count

    def _parsed(self, item: Any, name: str) -> Any:
        if item is None or isinstance(item, bool):
            return item
        if isinstance(item, Mapping):
            return {key: self._parsed(part, str(key)) for key, part in item.items()}
        if isinstance(item, list | tuple) and any(isinstance(part, list | tuple | Tensor) for part in item):
            parts = [self._parsed(part, name and f"{name}{place}") for place, part in enumerate(item, 1)]
            return parts if isinstance(item, list) else tuple(parts)
        if isinstance(item, Tensor | np.ndarray):
            example = item.detach().cpu() if isinstance(item, Tensor) else torch.tensor(item.copy())
            if not example.ndim:
                raise InputError(f"an example for {name or 'an input'} needs a batch axis")
            self.inputs.append(Input(name, tuple(example.shape), example))
        else:
            try:
                is_empty = isinstance(item, list | tuple) and not item
                self.inputs.append(Input(name, () if is_empty else integers(item, 1)))
            except Invalid as error:
                raise InputError(f"an input's shape is one row's, without the batch: {error}") from None
        return self.inputs[-1]


def _parameter_names(module: nn.Module) -> list[str]:
    if isinstance(module, torch.jit.ScriptModule):
        return [argument.name for argument in module.forward.schema.arguments[1:]]
    parameters = inspect.signature(module.forward).parameters.values()
    return [own.name for own in parameters if own.kind in (own.POSITIONAL_ONLY, own.POSITIONAL_OR_KEYWORD)]
