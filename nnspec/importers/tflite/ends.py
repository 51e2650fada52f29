"""A model's inputs and outputs: their names, which are wanted, and the shapes of the inputs."""

import re
from collections.abc import Sequence

from nnspec.errors import FreeShapes, InputError, quoted
from nnspec.importers.choosing import chosen
from nnspec.importers.tflite.model import Model, Tensor
from nnspec.importers.tidying import end_names
from nnspec.ir.names import OUTPUT
from nnspec.typing import Shape


def end_name(model: Model, number: int) -> str:
    return model.aliases.get(number) or re.sub(r"^serving_default_|:0$", "", model.tensors[number].name)


def chosen_outputs(model: Model, wanted: Sequence[str] | None) -> dict[str, int]:
    names = end_names([end_name(model, number) for number in model.outputs], OUTPUT)
    every = dict(zip(names, model.outputs, strict=True))
    return chosen(every, wanted, {model.tensors[number].name: name for name, number in every.items()})


def input_shapes(model: Model, inputs: list[int], given: Sequence[Shape] | None) -> list[Shape]:
    tensors = [model.tensors[number] for number in inputs]
    if given is None:
        # The converter writes 1 for a free length, which is right for the batch alone.
        if any(axis and x.shape[axis : axis + 1] == (1,) for x in tensors for axis in x.free):
            raise FreeShapes({end_name(model, n): _declared(model.tensors[n]) for n in inputs})
        return [tensor.shape for tensor in tensors]
    if len(given) == len(model.inputs):
        given = [given[model.inputs.index(number)] for number in inputs]
    if len(given) != len(tensors):
        raise InputError(f"the model has {len(tensors)} inputs, but {len(given)} shapes are given")
    for tensor, shape in zip(tensors, given, strict=True):
        declared = _declared(tensor)
        if len(shape) != len(declared) or any(
            n not in (None, m) for n, m in zip(declared, shape, strict=True)
        ):
            own = ", ".join("?" if n is None else str(n) for n in declared)
            raise InputError(f"the input {quoted(tensor.name)} has the shape [{own}], not {list(shape)}")
    return [tuple(shape) for shape in given]


def _declared(tensor: Tensor) -> list[int | None]:
    return [None if axis in tensor.free else n for axis, n in enumerate(tensor.shape)]
