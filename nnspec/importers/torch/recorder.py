"""Watching a module run, and adding each operator that touches its input to a draft.

In inference mode PyTorch shows an operator such as `linear` or `lstm` whole, before it breaks it down. So one that
has a layer becomes that layer, and any other is rewritten, by us or by PyTorch, until its parts have.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from nnspec.errors import InputError, SpecError, spec_error
from nnspec.importers.torch import operators as operators
from nnspec.importers.torch.call import Call
from nnspec.importers.torch.ledger import CONSTANT, Flow, Ledger
from nnspec.importers.torch.naming import Names
from nnspec.importers.torch.site import Site, converts, rewrites

_MOVING = """cat stack clone copy _unsafe_view flip roll repeat index _unsafe_index index_select gather index_put
index_copy slice_scatter select_scatter pixel_shuffle pixel_unshuffle channel_shuffle reflection_pad1d
reflection_pad2d replication_pad1d replication_pad2d upsample_nearest1d upsample_nearest2d _upsample_nearest_exact1d
_upsample_nearest_exact2d""".split()  # noqa: SIM905
"""Operators that copy cells and compute nothing."""
_MOVED = ("self", "input", "tensors", "src", "source", "values")
_BLIND = """empty_like zeros_like ones_like full_like new_empty new_empty_strided new_zeros new_ones new_full zero
fill _is_all_true _assert_async _assert_tensor_metadata result_type is_same_size
size sym_size stride numel sym_numel dim is_contiguous is_floating_point is_complex""".split()  # noqa: SIM905
"""Operators that read only a shape or a type, or serve only PyTorch's own assertions."""
_WRAPPERS = ("conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d")
"""These only call another operator, and cost too much to be run twice."""
_ESCAPES = {"numpy", "tolist", "__array__", "__dlpack__", "__float__", "__int__", "__index__"}
_BUILDERS = {"tensor", "as_tensor", "asarray", "new_tensor"}
_EXACT = (torch.float32, torch.float64, torch.int32, torch.int64, torch.bool)


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, ledger: Ledger, names: Names) -> None:
        super().__init__()
        self.ledger, self.names = ledger, names
        self.stopped: InputError | None = None
        """A refusal that stands even if the module catches it."""
        self._outer: list[str] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or the first call would spend seconds on importing the compiler.

    def stop(self, operator: str) -> NoReturn:
        self.stopped = self.stopped or self.names.refusal(
            f"{operator} hands a tensor's values to Python, and control flow on values cannot be copied; "
            "write it with tensors, as in torch.where"
        )
        raise self.stopped

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            call = Call(func, args, kwargs or {})
        state = torch.get_rng_state() if torch.Tag.nondeterministic_seeded in func.tags else None
        self._outer.append(call.name)
        try:
            with torch._C.DisableTorchFunction():
                result = self._record(call)
                self._pass_on_learning(call, result)
                if state is not None and (
                    call.named.get("generator") or not state.equal(torch.get_rng_state())
                ):
                    self._refuse(result, self._randomness())
                return result
        finally:
            self._outer.pop()

    def _pass_on_learning(self, call: Call, result: Any) -> None:
        ledger = self.ledger
        constants = [item for item in tree_leaves(call.named) if not ledger.depends(item)]
        if call.name not in _BLIND and any(storage in ledger.learned for storage in _storages(constants)):
            ledger.learned.update(_storages(result))

    def _record(self, call: Call) -> Any:
        ledger, func = self.ledger, call.func
        read = [item for item in tree_leaves(call.named) if ledger.depends(item)]
        if not read or (call.name in _BLIND and not ledger.depends(call.named.get("value"))):
            result = call.run()
            for tensor in call.written:
                ledger.write(tensor, CONSTANT)
            if call.name == "embedding":
                ledger.tables[result.untyped_storage()] = call.args[0], self.names.current
            return result
        if call.name == "_pack_padded_sequence":
            raise self.names.refusal("packed sequences are not supported; pass the padded batch")
        if call.name in _WRAPPERS:
            with self:
                return call.broken_down()
        result = call.written[0] if call.in_place else call.run()
        if torch.Tag.inplace_view in func.tags:
            return result
        if result is not None and not all(isinstance(item, Tensor) for item in tree_leaves(result)):
            self.stop(f"`{self._outer[0].replace('is_nonzero', 'bool')}`")
        try:
            return self._convert(call, result)
        except (SpecError, InputError) as error:
            if self.stopped:
                raise
            masks = [item for item in read if item.dtype == torch.bool or call.name != "index"]
            if torch.Tag.dynamic_output_shape in func.tags and masks:
                self.stop(f"the shape of the result of `{call.name}`")
            refusal = error if isinstance(error, InputError) else self._refusal(error)
            self._refuse(result := call.run() if call.in_place else result, refusal)
            return result

    def _convert(self, call: Call, result: Any) -> Any:
        """Note what `result` is. An operator that works in place has yet to be run."""
        ledger, func = self.ledger, call.func
        if convert := converts.get(call.name):
            flows = convert(Site(ledger, self.names, func, result), *call.positional, **call.options)
            if flows is not NotImplemented:
                if (dtype := tree_leaves(result)[0].dtype) not in _EXACT:
                    raise spec_error(f"computing in {dtype} is not supported")
                result = call.run() if call.in_place else result
                flows = [flows] if isinstance(flows, Flow) else flows
                for tensor, flow in zip(tree_leaves(result), flows, strict=True):
                    if isinstance(flow, Flow):
                        ledger.place(tensor, flow)
                    elif flow:
                        ledger.refuse(tensor, self._refusal(flow))
                return result
        if rewrite := rewrites.get(call.name):
            with self:
                found = rewrite(*call.positional, **call.options)
                if found is not NotImplemented:
                    return call.written[0].copy_(found) if call.written else found
        if call.name in _MOVING:
            return self._move(call, result)
        with self:
            found = call.broken_down() if call.is_composite else NotImplemented
            if found is NotImplemented and not func.is_view and func in decomposition_table:
                found = decomposition_table[func](*call.args, **call.kwargs)
        if found is not NotImplemented:
            return found
        if not func.is_view:
            raise spec_error("this operator is not supported")
        return result

    def _move(self, call: Call, result: Tensor) -> Tensor:
        ledger = self.ledger
        others = {key: item for key, item in call.named.items() if key not in _MOVED}
        for index in filter(ledger.depends, tree_leaves(others)):
            ledger.read(index)  # An earlier refusal says more.
            raise spec_error("indices that depend on the input are not supported in this form")
        if others.get("accumulate"):
            raise spec_error("the option accumulate = True is not supported")
        moved = {key: item for key, item in call.named.items() if key in _MOVED}
        if not all(torch.can_cast(item.dtype, result.dtype) for item in tree_leaves(moved)):
            raise spec_error(f"writing other numbers into a tensor of {result.dtype} is not supported")
        if result.dtype not in _EXACT and any(item.dtype != result.dtype for item in tree_leaves(moved)):
            raise spec_error(f"computing in {result.dtype} is not supported")
        shadows = tree_map_only(Tensor, lambda tensor: ledger.cells(tensor).clone(), moved)
        cells = call.run(shadows)
        result = call.run() if call.in_place else result
        ledger.write(result, cells)
        self._pass_on_learning(call, result)
        if call.name in ("cat", "stack") and ledger.depends(result):
            with suppress(SpecError, InputError):  # Later reshapes then act on the whole, not on each part.
                ledger.place(result, ledger.read(result))
        return result

    def _refusal(self, error: SpecError) -> InputError:
        refusal = self.names.refusal(f"{self._outer[0].strip('_')}: {error}")
        refusal.__cause__ = error
        return refusal

    def _randomness(self) -> InputError:
        if self.names.module.training:
            return self.names.training_refusal()
        fix = (
            "pass training=self.training"
            if "dropout" in self._outer[0]
            else "take the mean or the mode instead"
        )
        return self.names.refusal(
            f"{self._outer[0]} draws random numbers, and sampling is not supported; {fix}"
        )

    def _refuse(self, result: Any, error: InputError) -> None:
        for tensor in tree_leaves(result):
            if isinstance(tensor, Tensor):
                self.ledger.refuse(tensor, error)


def _storages(items: Any) -> list[Any]:
    tensors = (
        item for item in tree_leaves(items) if isinstance(item, Tensor) and item.layout == torch.strided
    )
    return [tensor.untyped_storage() for tensor in tensors]


class Guard(TorchFunctionMode):  # type: ignore[misc]
    """Catches the ways out of PyTorch that pass no operator."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name in _ESCAPES or name in _BUILDERS:
            leaving = args if name in _ESCAPES else [item for item in args if isinstance(item, list | tuple)]
            with torch._C._DisableTorchDispatch():
                if any(map(self.recorder.ledger.depends, tree_leaves(leaving))):
                    self.recorder.stop(f"`{name.strip('_')}`")
        return func(*args, **kwargs or {})
