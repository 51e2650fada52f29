"""One module: what its conversion works with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from nnspec.errors import quoted, spec_error
from nnspec.importers.draft import Draft
from nnspec.importers.value import Value

Module = Any


@dataclass(frozen=True)
class Site:
    draft: Draft
    module: Module
    kind: str
    x: Value
    name: str | None

    def layer(self, type: str, **fields: Any) -> Value:
        return self.draft.layer(type, self.x, name=self.name, **fields)

    def weighted(self, type: str, **fields: Any) -> Value:
        arrays = {"bias": False} | self.arrays(weights="weight", bias="bias")
        return self.layer(type, **fields, **arrays)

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
                raise spec_error(f"the option {option} = {quoted(given)} is not supported")

    def axis(self, dim: int) -> int:
        if not -len(self.x.shape) <= dim <= len(self.x.shape) or dim == 0:
            raise spec_error(f"dim = {dim} must be an axis of one row, not the batch's")
        return dim - 1 if dim > 0 else dim + len(self.x.shape)

    def per_axis(self, value: Any) -> list[Any]:
        """An option of a 1d or 2d module for each spatial axis."""
        rank = int(self.kind[-2])
        if len(self.x.shape) != rank + 1:
            raise spec_error(f"it needs rows with {rank + 1} axes, channels first, not {list(self.x.shape)}")
        values = list(value) if isinstance(value, Sequence) else [value]
        return values * (rank // len(values))


Converter = Callable[[Site], Value]
