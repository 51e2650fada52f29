"""An ATen operator with its arguments, as its schema reads them."""

from typing import Any

import torch
from torch.utils._pytree import tree_leaves

_COMPOSITE = torch.DispatchKey.CompositeImplicitAutograd


class Call:
    def __init__(self, func: Any, args: Any, kwargs: dict[str, Any]) -> None:
        self.func, self.args, self.kwargs = func, args, kwargs
        arguments, own = func._schema.arguments, func.overloadpacket.__name__
        given = dict(zip((argument.name for argument in arguments), args, strict=False)) | kwargs
        self.named = {a.name: given.get(a.name, a.default_value) for a in arguments if not a.is_out}
        self.positional = [self.named[a.name] for a in arguments if not a.kwarg_only]
        self.options = {a.name: self.named[a.name] for a in arguments if a.kwarg_only and not a.is_out}
        changed = [given.get(a.name) for a in arguments if a.alias_info and a.alias_info.is_write]
        is_view = torch.Tag.inplace_view in func.tags
        self.written = [] if is_view else [item for item in tree_leaves(changed) if item is not None]
        self.in_place = bool(self.written) and own.endswith("_")
        self.name = own.removesuffix("_") if self.in_place and not own.endswith("__") else own
        if self.name == "embedding":  # A shape alone does not say that its input holds whole numbers.
            self.args = (args[0], args[1].long(), *args[2:])
        if func.namespace != "aten":
            self.name = f"{func.namespace}.{own}"

    @property
    def is_composite(self) -> bool:
        return bool(torch._C._dispatch_has_kernel_for_dispatch_key(self.func.name(), _COMPOSITE))

    def broken_down(self) -> Any:
        """Its result by way of the operators that it is made of. `decompose` would prefer an exporter's version."""
        return self.func._op_dk(_COMPOSITE, *self.args, **self.kwargs)

    def run(self, others: dict[str, Any] | None = None) -> Any:
        """Its result; or what it gives, elsewhere, with others for some of its first arguments."""
        if others is None:
            return self.func(*self.args, **self.kwargs)
        func = self.func.overloadpacket if self.written else self.func
        return func(
            *(others.get(key, item) for key, item in zip(self.named, self.positional, strict=False)),
            **self.options,
        )
