"""One call of an operator: what its conversion works with, and the tables of conversions."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from torch import Tensor

from nnspec.errors import quoted, spec_error
from nnspec.importers.torch.ledger import Batch, Flow, Ledger, MixesRows
from nnspec.importers.torch.naming import Names
from nnspec.importers.value import Value

Function = TypeVar("Function", bound=Callable[..., Any])


class Table(dict[str, Callable[..., Any]]):
    """Functions by the name of an ATen operator. They take its arguments in its order, with defaults filled in."""

    def __call__(self, *operators: str) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            self.update(dict.fromkeys(operators, function))
            return function

        return register


converts = Table()
"""These take a `Site` first, and give `NotImplemented` to have it rewritten, or else for each result a flow,
an error, or `None` if they have placed it themselves."""
rewrites = Table()
"""These spell an operator with others, on tensors, or give `NotImplemented` to leave that to PyTorch."""


class Site:
    def __init__(self, ledger: Ledger, names: Names, operator: Any, result: Any) -> None:
        self.ledger, self.draft, self.names = ledger, ledger.draft, names
        self.operator, self.result = operator, result

    def flow(self, tensor: Tensor) -> Flow:
        if not self.ledger.depends(tensor):
            raise spec_error("its input is a constant and its weights are not, which is not supported")
        return self.ledger.read(tensor)

    def applied(self, tensor: Tensor, layer: Callable[[Value], Value]) -> Flow:
        flow = self.flow(tensor)
        return flow.holding(layer(flow.value))

    def arrays(self, **tensors: Tensor | None) -> dict[str, Any]:
        """Those of a layer's parameters that it has, under a spec's names."""
        for field, tensor in tensors.items():
            if self.ledger.depends(tensor):
                self.ledger.read(tensor)  # An earlier refusal says more.
                raise spec_error(f"its {field} must not depend on the input")
        return {field: self.ledger.array(tensor) for field, tensor in tensors.items() if tensor is not None}

    def weighted(self, type: str, x: Value, weight: Tensor, bias: Tensor | None, **fields: Any) -> Value:
        arrays = {"bias": False} | self.arrays(weights=weight, bias=bias)
        return self.draft.layer(type, x, name=self.names.of_owner(weight), **fields, **arrays)

    def operands(self, *items: Any, whole: int = 0) -> tuple[list[Any], Batch]:
        """One row of each of some tensors that broadcast, as a value or an array. Numbers stay as they are.

        An axis that was only expanded has the length 1 again, unless it is among the last `whole`.
        """
        items = tuple(_unexpanded(item, whole) if isinstance(item, Tensor) else item for item in items)
        flows = {
            place: self.ledger.read(item) for place, item in enumerate(items) if self.ledger.depends(item)
        }
        batch, *others = {flow.batch for flow in flows.values()}
        if others:
            raise MixesRows
        return [
            flows[place].value
            if place in flows
            else self.row(item, batch)
            if isinstance(item, Tensor)
            else item
            for place, item in enumerate(items)
        ], batch

    def row(self, constant: Tensor, batch: Batch) -> Any:
        """What a constant is to each row of a tensor that it broadcasts against."""
        array = self.ledger.array(constant)
        if array.ndim < -batch.axis:
            return array
        if array.shape[batch.axis] > 1:
            return batch.one_row(array)
        return array.squeeze(batch.axis) if batch.share == 1 else array

    def items(self, tensor: Tensor, rank: int, layer: Callable[[Value], Value]) -> Flow:
        """Apply a layer to the last `rank` axes. Where a row holds several such items, each gets a tied copy."""
        x = self._outside(tensor, rank)
        shape, draft = x.value.shape[-rank:], self.draft
        if x.value.size == math.prod(shape):
            return x.holding(layer(draft.reshape(x.value, shape)))
        stack = draft.reshape(x.value, [x.value.size // math.prod(shape), *shape])
        results = [layer(draft.take(stack, place, 0)) for place in range(stack.shape[0])]
        return x.holding(draft.along("concat", *results, axis=0))

    def planes(self, tensor: Tensor, rank: int, layer: Callable[[Value], Value]) -> Flow:
        """Apply a layer to the last `rank` axes, with all the others as its channels."""
        x = self._outside(tensor, rank)
        shape = x.value.shape
        return x.holding(layer(self.draft.reshape(x.value, [math.prod(shape[:-rank]), *shape[-rank:]])))

    def _outside(self, tensor: Tensor, rank: int) -> Flow:
        """Its flow, if the batch lies outside the last `rank` axes."""
        if (x := self.flow(tensor)).batch.axis >= -rank:
            raise MixesRows
        return x


def require(option: str, given: Any, supported: Any) -> None:
    if np.any(np.not_equal(given, supported)):
        shown = given[0] if isinstance(given, Sequence) and len(set(given)) == 1 else given
        raise spec_error(f"the option {option} = {quoted(shown)} is not supported")


def _unexpanded(tensor: Tensor, whole: int) -> Tensor:
    for axis, stride in enumerate(tensor.stride()[: tensor.ndim - whole]):
        tensor = tensor if stride else tensor.narrow(axis, 0, 1)
    return tensor
