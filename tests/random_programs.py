"""Random programs of steps, on views that no layer would make: offset, overlapping, reversed and repeating."""

import math

import numpy as np

from nnspec.ir.autodiff import differentiate
from nnspec.ir.builder import Builder
from nnspec.ir.memory import View
from nnspec.ir.program import Program
from nnspec.ir.steps import Origin
from nnspec.numerics import activations, basic, fixed_point
from nnspec.numerics.expression import at_least, at_most, where
from nnspec.numerics.formula import Formula

UNARY = [basic.copy, basic.square, activations.tanh, activations.sigmoid]
BINARY = [basic.add, basic.subtract, basic.multiply]
KINDS = ["map", "fold", "dot", "gather", "pad", "concat", "scan"]


class RandomProgram:
    """From the inputs `x` and `i` (some small whole numbers) and a few parameters to `y` and its sum."""

    def __init__(self, rng, dtype="float64", kinds=KINDS, steps=4, longest=9):
        self.rng, self.longest = rng, longest
        self.builder = Builder(Origin("first"), np.dtype(dtype))
        self.inputs = {
            "x": self.builder.new((int(rng.integers(1, 8 * longest)),)),
            "i": self.builder.new((5,)),
        }
        self.values, self.parameters = [self.inputs["x"]], []
        for number in range(steps):
            self.builder.origin = Origin(f"layer{number // 2}")
            self.values.append(getattr(self, f"_{rng.choice(kinds)}")())
        # Every value counts towards the result, each cell with a weight of its own.
        weighted = [
            self.builder.dot(flat(value), self._constant(value.buffer.size)) for value in self.values[1:]
        ]
        self.y, self.total = flat(self.values[-1]), weighted[0]
        for term in weighted[1:]:
            self.total = self.builder.map(basic.add, self.total, term)

    def forward(self):
        outputs = {"y": self.y, "total": self.total}
        return Program(
            self.builder.dtype, self.inputs, self.builder.constants, list(self.builder.steps), outputs
        )

    def with_gradients(self):
        """Also `dx`, and `d0`, `d1`, ... for the parameters, of those that the total depends on."""
        forward, back = self.forward(), Builder(Origin("back"), self.builder.dtype)
        wanted = {"dx": self.inputs["x"], **{f"d{n}": view for n, view in enumerate(self.parameters)}}
        seeds = [(self.total, back.copy(1.0))]
        found = differentiate(back, forward.steps, seeds, [view.buffer for view in wanted.values()])
        outputs = forward.outputs | {
            n: view.on(found[view.buffer]) for n, view in wanted.items() if view.buffer in found
        }
        whole = Program(
            forward.dtype, self.inputs, forward.constants | back.constants, forward.steps + back.steps, {}
        )
        return whole.cut(self.inputs, outputs)

    def rows(self, count, bad_indices=False):
        indices = self.rng.choice(
            [0, 1, 2, -1, 3, 0.5, 1e30, np.nan] if bad_indices else [0, 1, 2], (count, 5)
        )
        x = self.rng.uniform(-1, 1, (count, self.inputs["x"].size))
        return {"x": x.astype(self.builder.dtype), "i": indices.astype(self.builder.dtype)}

    def _shape(self, least=0, most=2):
        lengths = self.rng.integers(1, 5, self.rng.integers(least, most + 1)).tolist()
        if lengths and self.rng.random() < 0.6:
            lengths[self.rng.integers(len(lengths))] = int(self.rng.integers(1, self.longest + 1))
        return tuple(lengths)

    def _constant(self, size):
        return self.builder.constant(self.rng.uniform(-1, 1, size))

    def _any(self, shape):
        """Some cells of a value, of a parameter that is already in use, or of a new one."""
        pool = self.values if self.rng.random() < 0.6 else self.parameters
        if not pool or (pool is self.parameters and self.rng.random() < 0.6):
            self.parameters.append(self._constant(math.prod(shape) + int(self.rng.integers(3))))
            pool = self.parameters[-1:]
        return self._view(pool[self.rng.integers(len(pool))].buffer, shape)

    def _view(self, buffer, shape):
        rng, strides, room = self.rng, [0] * len(shape), buffer.size - 1
        packed = 1
        for axis in rng.permutation(len(shape)) if rng.random() < 0.5 else reversed(range(len(shape))):
            stride = int(rng.choice([packed, packed, packed, 0, 1, 2, -packed, rng.integers(7)]))
            if abs(stride) * (shape[axis] - 1) <= room:
                strides[axis], room = stride, room - abs(stride) * (shape[axis] - 1)
                packed *= shape[axis] if stride else 1
        view = View(buffer, shape, tuple(strides))
        return view._replace(offset=int(rng.integers(room + 1)) - view.span[0])

    def _out(self, shape, dtype=None):
        """A new buffer with its axes in any order, and some of them reversed."""
        order = self.rng.permutation(len(shape)) if self.rng.random() < 0.4 else range(len(shape))
        out = self.builder.new(tuple(shape[axis] for axis in order), dtype).transpose(
            np.argsort(order).tolist()
        )
        return out.flip(0) if shape and self.rng.random() < 0.15 else out

    def _map(self):
        shape, formulas = self._shape(most=3), [*UNARY, *BINARY, basic.scale]
        formula = formulas[self.rng.integers(len(formulas))]
        return self.builder.map(formula, *(self._any(shape) for _ in formula.arguments), out=self._out(shape))

    def _fold(self):
        shape, window = self._shape(), self._shape(least=1)
        formula, start = [(basic.add, 0.0), (basic.maximum, -math.inf), (basic.minimum, math.inf)][
            self.rng.integers(3)
        ]
        return self.builder.fold(
            formula, start, self._any(shape + window), axes=len(window), out=self._out(shape)
        )

    def _dot(self):
        shape, terms = self._shape(most=3), self._shape(least=1)
        # As in a product of matrices, each factor is the same along some axes.
        left, right = (
            self._any(tuple(n if self.rng.random() < 0.6 else 1 for n in shape) + terms) for _ in "ab"
        )
        bias = self._any(shape) if self.rng.random() < 0.6 else None
        return self.builder.dot(left, right, bias, len(terms), self._out(shape))

    def _gather(self):
        shape, chosen = self._shape(), self._shape()
        axis = int(self.rng.integers(len(shape) + 1))
        source = (
            self.inputs["i"]
            if self.rng.random() < 0.6
            else self.builder.constant(self.rng.integers(3, size=7))
        )
        return self.builder.take(
            self._any((*shape[:axis], 3, *shape[axis:])), self._view(source.buffer, chosen), axis
        )

    def _pad(self):
        shape = self._shape(least=1)
        return self.builder.pad(self._any(shape), [(1, int(self.rng.integers(3)))], 0.5)

    def _concat(self):
        shape = self._shape(least=1)
        out = self.builder.new((2, *shape))
        for part in range(2):
            self.builder.copy(self._any(shape), out=out.at(part))
        return out

    def _scan(self):
        """A recurrence, forwards or backwards, with a gate and a second state that only decays."""
        builder, turns, units = (
            self.builder,
            int(self.rng.integers(1, 6)),
            int(self.rng.integers(1, self.longest + 1)),
        )
        states = [builder.new((turns + 1, units)) for _ in range(2)]
        states = [state.flip(0) for state in states] if self.rng.random() < 0.3 else states
        (h, new_h), (c, new_c) = ((state.narrow(0, 0, turns), state.narrow(0, 1, turns)) for state in states)
        for state in states:
            builder.copy(self._any((units,)), out=state.at(0))
        weights, driven, decay = (
            self._any((units, units)),
            self._any((turns, units)),
            self._any((turns, units)),
        )
        with builder.scan():
            gate = builder.map(activations.tanh, builder.dot(weights, h.repeat(1, (1,)), driven))
            builder.map(basic.multiply, c, decay, out=new_c)
            builder.map(basic.scale, gate, h, new_c, out=new_h)
        return states[0]


@Formula
def scrambled(a, b, c):
    """The integer operations that no layer uses much, on values on both sides of 32 bits."""
    count = b & 15
    wide = where(a < c, abs(a) << count, -(c << count)) / at_least(abs(b), 1)
    return at_most(at_least((wide ^ a * b) >> (c & 47) | where(a.equals(b), a.like(70000), 3) * 3, -128), 127)


class IntegerProgram(RandomProgram):
    """From the integers `x` to every value that a layer gives. Within a layer there are values that nothing keeps."""

    def __init__(self, rng, dtype="float32", steps=5, longest=9):
        self.rng, self.longest = rng, longest
        self.builder = Builder(Origin("first"), np.dtype(dtype))
        self.inputs = {"x": self.builder.new((int(rng.integers(1, 8 * longest)),), self._bytes())}
        self.values, self.parameters = [self.inputs["x"]], []
        for number in range(steps):
            self.builder.origin = Origin(f"layer{number}")
            kind = rng.choice(["map", "join", "fold", "dot", "window", "gather", "real"])
            self.values.append(getattr(self, f"_{kind}")())

    def forward(self):
        outputs = {f"y{n}": flat(value) for n, value in enumerate(self.values[1:])}
        return Program(self.builder.dtype, self.inputs, self.builder.constants, self.builder.steps, outputs)

    def rows(self, count, bad_indices=False):
        dtype, size = self.inputs["x"].buffer.dtype, self.inputs["x"].size
        return {"x": self._integers((count, size), dtype)}

    def _bytes(self):
        return np.dtype(self.rng.choice(["int8", "uint8"]))

    def _integers(self, shape, dtype):
        """Often the extremes, at which a sum or a product first overflows."""
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        ends, any_ = self.rng.choice([low, high], shape), self.rng.integers(low, high + 1, shape)
        return np.where(self.rng.random(shape) < 0.2, ends, any_).astype(dtype)

    def _constant(self, size, dtype=None):
        dtype = np.dtype(dtype or self._bytes())
        return self.builder.constant(self._integers(size, dtype), dtype)

    def _between(self, low, high, shape=()):
        """One number, or a list along the last axis."""
        values = self.rng.integers(low, high + 1, shape[-1:] if self.rng.random() < 0.5 else ())
        return self.builder.constant(values, np.dtype(np.int32))

    def _ends(self, dtype):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return self._between(low, high), self._between(low, low + 1), self._between(high, high)

    def _narrowed(self, wide):
        ways = [fixed_point.requantize, fixed_point.requantize_ties_up]
        wide = wide if self.rng.random() < 0.3 else View.of(wide.buffer, wide.shape)
        shape, dtype = wide.shape, self._bytes()
        shifts = [(-12, -6), (-12, -6), (-9, 0), (-3, 3), (-31, 30)][self.rng.integers(5)]
        factor = self._between(2**30, 2**31 - 1, shape), self._between(*shifts, shape)
        return self.builder.map(
            self.rng.choice(ways), wide, *factor, *self._ends(dtype), out=self._out(shape, dtype)
        )

    def _wide(self, shape):
        return self._out(shape, np.dtype(np.int32))

    def _map(self):
        shape = self._shape(most=3)
        if self.rng.random() < 0.3:
            return self._narrowed(self.builder.copy(self._constant(shape, "int32"), out=self._wide(shape)))
        out = self._out(shape, np.dtype(self.rng.choice(["int8", "int16", "int32"])))
        found = self.builder.map(scrambled, *(self._any(shape) for _ in "abc"), out=out)
        return self._narrowed(found)

    def _join(self):
        shape, builder = self._shape(most=3), self.builder
        a, b = (
            builder.map(self.rng.choice(BINARY), self._any(shape), self._any(shape), out=self._wide(shape))
            for _ in "ab"
        )
        return self._narrowed(builder.map(basic.subtract, a, b))

    def _folded(self, values, axes):
        if self.rng.random() < 0.5:
            return self.builder.max(values, axes)
        total = self.builder.fold(basic.add, 7, values, axes=axes, out=self._wide(values.shape[:-axes]))
        dtype = self._bytes()
        return self.builder.map(
            fixed_point.average, total, self._between(1, 9), *self._ends(dtype)[1:], dtype=dtype
        )

    def _fold(self):
        shape, window = self._shape(), self._shape(least=1)
        return self._folded(self._any(shape + window), len(window))

    def _dot(self):
        shape, terms = self._shape(most=3), self._shape(least=1)
        left, right = (
            self._any(tuple(n if self.rng.random() < 0.6 else 1 for n in shape) + terms) for _ in "ab"
        )
        bias = self._between(-9999, 9999, shape) if self.rng.random() < 0.6 else None
        return self._narrowed(self.builder.dot(left, right, bias, len(terms), self._wide(shape)))

    def _window(self):
        rng, x = self.rng, self._any((2, 3, int(self.rng.integers(3, self.longest + 1))))
        padded = self.builder.pad(x, rng.integers(0, 3, (2, 2)).tolist(), int(rng.choice([0, 5, 127])))
        windows = padded.windows(rng.integers(1, 4, 2).tolist(), rng.integers(1, 3, 2).tolist(), (1, 1))
        if rng.random() < 0.4:
            return self._folded(windows, 2)
        weights = self._constant((3, 1, 1, 2, *windows.shape[-2:]), rng.choice(["int8", "int16"]))
        return self._narrowed(self.builder.dot(weights, windows.move_axis(0, 2), axes=3))

    def _gather(self):
        """A byte chooses from a table that may be too short for it."""
        places = self._any(self._shape())
        places = self.builder.copy(places) if self.rng.random() < 0.5 else places
        return self.builder.take(self._constant(self.rng.choice([100, 256])), places, 0)

    def _real(self):
        builder, dtype = self.builder, self._bytes()
        real = builder.map(fixed_point.dequantize, self._any(self._shape()), 0.37, self._between(-9, 9))
        formula = self.rng.choice([fixed_point.quantize, fixed_point.quantize_ties_even])
        return builder.map(formula, real, 0.74, *self._ends(dtype), dtype=dtype)


def flat(view):
    return View.of(view.buffer, (view.buffer.size,))


def bits(array):
    """The sign and payload of a NaN are outside the promise."""
    return array.shape, array.dtype, np.where(np.isnan(array), np.nan, array).tobytes()
