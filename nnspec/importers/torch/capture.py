"""From a module and its arguments to a spec, or to its own values under the spec's names."""

import dataclasses
import hashlib
import pickle
import random
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from nnspec.errors import InputError, LimitError, NnspecError, SpecError
from nnspec.formats.stored import Stored
from nnspec.importers import freezing
from nnspec.importers.draft import Draft
from nnspec.importers.torch.arguments import Arguments, Input
from nnspec.importers.torch.borrowing import borrowed
from nnspec.importers.torch.ledger import Batch, Flow, Ledger, MixesRows
from nnspec.importers.torch.naming import Names
from nnspec.importers.torch.recorder import Guard, Recorder
from nnspec.importers.value import Value
from nnspec.ir.names import INPUT, OUTPUT, qualified
from nnspec.typing import Array

T = TypeVar("T")


class _Run(NamedTuple):
    data: dict[str, Any]
    values: dict[str, Array]


def convert(module: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Stored:
    def attempt(own: nn.Module, arguments: Arguments, axes: Sequence[int]) -> Stored:
        # Whatever reaches the spec past the operators, such as the number of rows, differs in a second run.
        first = _digest(_run(own, arguments, axes, 2, Input.invented).data)
        data = _run(own, arguments, axes, 3, Input.invented).data
        if _digest(data) != first:
            raise InputError(
                f"{type(module).__name__}: two calls computed different things: it uses the number of rows in "
                "its batch, keeps state between calls, or computes outside PyTorch"
            )
        if _treats_one_row_apart(own, arguments, axes):
            raise InputError(
                f"{type(module).__name__}: a row by itself gives other values than in a batch; "
                "remove the branch on the batch's size"
            )
        return Stored(data)

    return _with_batch_axes(module, Arguments(module, args, kwargs), attempt)


def trace(module: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Array]:
    def attempt(own: nn.Module, arguments: Arguments, axes: Sequence[int]) -> dict[str, Array]:
        rows = arguments.rows(axes)
        values = _run(own, arguments, axes, max(rows, 2), Input.given).values  # One row would hide its axis.
        return {name: np.array(array[:rows]) for name, array in values.items()}

    return _with_batch_axes(module, Arguments(module, args, kwargs), attempt)


def _with_batch_axes(
    module: nn.Module, arguments: Arguments, attempt: Callable[[nn.Module, Arguments, Sequence[int]], T]
) -> T:
    """The first attempt that works. Failing that, an error that a wrong axis cannot have caused, if there is one."""
    errors = []
    for axes in arguments.batch_axes():
        try:
            with borrowed(module) as own:
                return attempt(own, arguments, axes)
        except InputError as error:
            errors.append(error)
    raise min(
        errors,
        key=lambda e: isinstance(e.__cause__, MixesRows) or not isinstance(e.__cause__, SpecError | None),
    )


def _run(
    module: nn.Module, arguments: Arguments, axes: Sequence[int], rows: int, tensor_of: Callable[..., Tensor]
) -> _Run:
    draft = Draft(arguments.dtype)
    ledger = Ledger(draft, rows, keeps_values=tensor_of is Input.given)
    ledger.learned.update(parameter.untyped_storage() for parameter in module.parameters())
    names = Names(module, ledger)
    recorder, generators = Recorder(ledger, names), _generators()
    try:
        with torch.inference_mode():
            tensors = []
            for given, axis in zip(arguments.inputs, axes, strict=True):
                x = draft.add_input(given.row_shape(axis) or [1], given.name)
                tensors.append(tensor := tensor_of(given, axis, rows, arguments.dtype))
                ledger.place(tensor, Flow(x, Batch(axis - tensor.ndim, tuple(range(rows)))))
            args, kwargs = arguments.filled(tensors)
            with warnings.catch_warnings(action="ignore"), Guard(recorder), recorder:
                result = module(*args, **kwargs)
            if recorder.stopped:
                raise recorder.stopped
            if _generators() != generators:
                raise names.refusal(
                    "it draws random numbers from Python or NumPy, and sampling is not supported"
                )
            outputs = {key: _output(ledger, tensor) for key, tensor in _results(result, ())}
            if not outputs:
                raise names.refusal(f"it returns {type(result).__name__}, and no tensor")
            data = draft.data(outputs)
    except (InputError, LimitError):
        raise
    except NnspecError as error:
        raise names.refusal(str(error)) from error
    except Exception as error:
        shapes = " and ".join(str(list(x.shape)) for x in draft.inputs)
        cause = f"it fails on a batch of {rows} rows of shape {shapes}: {type(error).__name__}: {error}"
        raise recorder.stopped or names.refusal(cause, error) from error
    finally:
        names.close()
    data |= freezing.recipe(draft, data, ledger.is_learned, ("dense", "conv", "conv_transpose", "embedding"))
    return _Run(data, _named_values(ledger, data, list(outputs.values())))


def _treats_one_row_apart(module: nn.Module, arguments: Arguments, axes: Sequence[int]) -> bool:
    """As with `if len(x) > 1`. One row hides its axis from the ledger, so only the results can tell."""

    def results(rows: int) -> list[Tensor]:
        inputs = zip(arguments.inputs, axes, strict=True)
        args, kwargs = arguments.filled(
            [torch.cat([given.invented(axis, 1, arguments.dtype)] * rows, axis) for given, axis in inputs]
        )
        return [tensor.double().nan_to_num(0, 0, 0) for _, tensor in _results(module(*args, **kwargs), ())]

    with torch.inference_mode(), warnings.catch_warnings(action="ignore"):
        try:
            pairs = list(zip(results(1), results(2), strict=True))
        except Exception:  # Such as after a `squeeze()`. It then gives nothing that could differ.
            return False
    for alone, twice in pairs:
        # Sorting spares knowing where a result has its batch, and the margin is far past any rounding.
        own, both = alone.flatten().sort().values, twice.flatten().sort().values[::2]
        if twice.numel() == 2 * len(own) > 0 and (own - both).abs().max() > both.abs().max() / 100 + 1e-4:
            return True
    return False


def _generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


def _results(result: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Tensor]]:
    """Each tensor with the keys that lead to it, or with its place if there are none."""
    if isinstance(result, Tensor):
        is_named = any(not key.isdecimal() for key in path)
        yield "_".join(path) if is_named else OUTPUT + "_".join(path), result
        return
    if isinstance(result, Mapping):
        parts = list(result.items())
    elif isinstance(result, list | tuple):
        keys = getattr(result, "_fields", getattr(result, "__match_args__", range(1, len(result) + 1)))
        parts = list(zip(keys, result, strict=True))
    elif dataclasses.is_dataclass(result):
        parts = [(field.name, getattr(result, field.name)) for field in dataclasses.fields(result)]
    elif result is None:
        parts = []
    else:
        raise InputError(f"the module returns a {type(result).__name__}; wrap it in one that returns tensors")
    for key, part in parts:
        yield from _results(part, (*path, str(key)))


def _output(ledger: Ledger, tensor: Tensor) -> Value:
    if ledger.depends(tensor):
        flow = ledger.read(tensor)
        if not flow.batch.is_in_order:
            raise MixesRows
        return flow.value
    array, draft = ledger.array(tensor), ledger.draft
    # Such as a policy's log_std, which may have been repeated for each row.
    if array.shape[:1] == (ledger.rows,) and (array == array[0]).all() and array.ndim > 1:
        array = array[0]
    return draft.constant(array)


def _named_values(ledger: Ledger, data: Mapping[str, Any], outputs: Sequence[Value]) -> dict[str, Array]:
    if ledger.values is None:
        return {}
    draft, values = ledger.draft, ledger.values
    found = {
        qualified(INPUT, key): values[x.source]
        for key, x in zip(data.get("inputs", [None]), draft.inputs, strict=True)
    }
    found |= {name: values[number] for number, name in sorted(draft.trace_names.items()) if number in values}
    for key, x in zip(data.get("outputs", [None]), outputs, strict=True):
        if x.source in values:
            rows = values[x.source].reshape(-1, *x.view).transpose(0, *(axis + 1 for axis in x.axes))
            found[qualified(OUTPUT, key)] = rows.reshape(len(rows), *x.shape or [1])
    return found


def _digest(data: Any) -> Any:
    """Equal for equal specs."""
    if isinstance(data, Mapping):
        return [(key, _digest(item)) for key, item in data.items()]
    if isinstance(data, list | tuple):
        return [_digest(item) for item in data]
    if isinstance(data, np.ndarray):
        return data.shape, hashlib.sha256(np.ascontiguousarray(data).data).digest()
    return repr(data)
