"""A damaged .tflite file gives a network or an error of the reader's own, never one that was merely caught."""

import contextlib
import struct

import numpy as np
from fuzzing import generators
from tflite_recipes import IN_FLOAT, IN_INT8, Kitchen

import nnspec

RECIPES = [(kind, "int8") for kind in IN_INT8] + [(kind, "float32") for kind in IN_FLOAT]
NUMBERS = [0, 0, 1, 1, 2, 3, 4, 7, -1, -1, -2, -5, 127, 255, 1000, 2**16, 2**30, 2**31 - 1, -(2**31)]
REALS = [0.0, -1.0, 1e-45, 1e-30, 1e30, 3e38, float("inf"), float("nan")]
TYPES = ["float16", "float32", "float64", "int8", "uint8", "int16", "int32", "int64", "bool", "string"]


def with_damaged_bytes(file, random):
    data = bytearray(bytes(file))
    for _ in range(random.randint(1, 3)):
        place = random.randrange(len(data) // 4) * 4
        word = struct.pack("<i", random.choice(NUMBERS))
        new = random.choice(
            [word, word, word[:2], random.randbytes(1), struct.pack("<f", random.choice(REALS))]
        )
        data[place : place + len(new)] = new
    return data[: random.choice([None] * 9 + [random.randrange(len(data))])]


def with_damaged_meaning(file, random):
    """Sound tables that say the wrong things, which damage to bytes seldom leaves."""
    for _ in range(random.randint(1, 3)):
        tensor, place = random.choice(file.tensors), random.randrange(len(file.operators))
        _, inputs, outputs, options = file.operators[place]
        numbers = random.choice([inputs, inputs, outputs, file.inputs, tensor["shape"]])
        match random.randrange(8):
            case 0:
                start = random.randint(0, len(numbers))
                numbers[start : start + random.randint(0, 1)] = random.sample(
                    NUMBERS[:12], random.randint(0, 1)
                )
            case 1:
                tensor["shape"] = random.sample(tensor["shape"], len(tensor["shape"]))[random.randint(0, 1) :]
            case 2:
                tensor["dtype"] = random.choice(TYPES)
            case 3:
                tensor["scale"] = random.choice([None, [], [1, 2], *REALS])
                tensor["zero"], tensor["axis"] = random.choice(NUMBERS), random.choice(NUMBERS)
            case 4 if tensor.get("data") and tensor["dtype"] == "int32":
                values = np.frombuffer(tensor["data"][: len(tensor["data"]) // 4 * 4], np.int32).tolist()
                tensor["data"] = np.int32(
                    [random.choice([n, random.choice(NUMBERS)]) for n in values]
                ).tobytes()
            case 5 if plain := [
                name for name, value in options.items() if not isinstance(value, list | bool)
            ]:
                options[random.choice(plain)] = random.choice(NUMBERS[:13])
            case 6:
                file.operators[place] = (random.choice(RECIPES)[0], inputs, outputs, {})
            case 7:
                tensor["ShapeSignature"] = [-1] * random.randint(0, 5)
    return bytes(file)


def test_damaged_files(tmp_path):
    path, loaded = tmp_path / "model.tflite", 0
    for seed, random in generators(quick=600):
        kind, dtype = random.choice(RECIPES)
        damage = random.choice([with_damaged_bytes, with_damaged_meaning])
        path.write_bytes(damage(Kitchen(kind, seed, dtype), random))
        try:
            net = nnspec.load(path, engine="numpy")
        except nnspec.NnspecError as error:
            assert isinstance(error.__cause__, nnspec.NnspecError | None), f"seed {seed}: {error}"
            continue
        loaded += 1
        if sum(map(np.prod, [*net.inputs.values(), *net.outputs.values()])) < 10_000:
            with contextlib.suppress(nnspec.InputError):  # 1 may be no token.
                net(*map(np.ones, net.inputs.values()))
    assert loaded
