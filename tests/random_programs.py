"""Random programs of steps, on views that no layer would make: offset, overlapping, reversed and repeating."""

import math

import numpy as np

from nnspec.ir.autodiff import differentiate
from nnspec.ir.builder import Builder
from nnspec.ir.memory import View
from nnspec.ir.program import Program
from nnspec.ir.steps import Origin
from nnspec.numerics import activations, basic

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

    def _out(self, shape):
        """A new buffer with its axes in any order, and some of them reversed."""
        order = self.rng.permutation(len(shape)) if self.rng.random() < 0.4 else range(len(shape))
        out = self.builder.new(tuple(shape[axis] for axis in order)).transpose(np.argsort(order).tolist())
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


def flat(view):
    return View.of(view.buffer, (view.buffer.size,))


def bits(array):
    """The sign and payload of a NaN are outside the promise."""
    return array.shape, array.dtype, np.where(np.isnan(array), np.nan, array).tobytes()
