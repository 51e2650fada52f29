"""Streams: callables that keep a state from one frame to the next. Each serves one thread at a time."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnspec.arrays import in_one_array
from nnspec.backends import require_ieee_mode
from nnspec.errors import InputError, quoted, suggestion
from nnspec.network import BaseNetwork
from nnspec.rows.ends import as_inputs
from nnspec.rows.tokens import require_tokens
from nnspec.streaming.frames import Frames
from nnspec.typing import Array

_FIRST_WINDOW = 32
_CALLS_TO_COME = 4
"""For each frame so far. Streams tend to be long, so they repay compiling early."""


class Stream:
    """`stream(frame)` gives that step's output. A batch of frames advances as many sequences side by side."""

    def __init__(self, network: BaseNetwork) -> None:
        self._frames = frames = Frames(network)
        self._network = frames.network
        self._parts = [
            part._replace(shape=frames.shapes[part.name], labels=None) for part in frames.network.input_parts
        ]
        self._arrays: dict[str, Array] = {}
        self._usual_place: Array = np.empty(0)
        self._usual_steps: float = 0
        self._is_compiled, self._calls = False, 0
        self._use(_FIRST_WINDOW)
        self.reset()

    def reset(self) -> None:
        """Start another sequence."""
        self.steps = 0
        """How many frames it has taken since."""

    @property
    def state(self) -> list[Array]:
        """A copy of what it keeps, rows first."""
        return [self._arrays[name].copy() for name in self._frame.state] if self.steps else []

    def __deepcopy__(self, _: object = None) -> "Stream":
        """One that goes on from here by itself. Compiled code holds addresses, so no array may be shared."""
        twin = object.__new__(Stream)
        vars(twin).update(vars(self), _usual_steps=0)
        if self.steps:
            twin._allocate(self._rows)
        return twin

    __copy__ = __deepcopy__

    def __call__(self, frame: Any, *others: Any) -> Any:
        place = self._usual_place
        is_usual = type(frame) is np.ndarray and 0 < self.steps < self._usual_steps and not others
        if is_usual and frame.dtype is place.dtype and frame.shape == place.shape:
            place[...] = frame
        else:
            self._accept((frame, *others) if others else frame)
        require_ieee_mode()
        self._run()
        if tokens := self._frame.graph.tokens:
            require_tokens(self._arrays, tokens)  # Before the state moves on.
        self._state[...] = self._next_state
        self.steps += 1
        results = self._results
        return results[0][1].copy() if len(results) == 1 else {key: each.copy() for key, each in results}

    def _accept(self, frame: Any) -> None:
        """Check a frame and put it in place. Arrays that are like it can then go straight there."""
        given, is_one = as_inputs(frame, self._parts, self._network.dtype)
        rows, kept = len(next(iter(given.values()))), self._frame.kept
        if self.steps == kept.most_steps:
            raise InputError(f"the network has positions for {self.steps:,} steps; reset() the stream")
        if self.steps and rows != self._rows:
            raise InputError(f"the stream has {self._rows} row(s), not {rows}; reset() it to start others")
        # This frame would push the first out of the state, and a later one may still need it.
        if not kept.is_bounded and self.steps + 1 == kept.window != kept.most_steps:
            self._use(min(2 * kept.window, kept.most_steps or 2 * kept.window))
            self._allocate(rows)
        elif not self.steps:
            self._arrays = {}
            self._allocate(rows)
        if not self._is_compiled:
            self._calls += _CALLS_TO_COME
            self._runner.expect(self._calls, self._calls * rows)
            self._run = self._runner.repeated(self._arrays, rows)
            self._is_compiled = self._runner.native is not None

        def shaped(name: str) -> Array:
            return self._arrays[name].reshape((() if is_one else (rows,)) + self._frames.shapes[name])

        for name, values in given.items():
            self._usual_place = shaped(name)
            self._usual_place[...] = values.reshape(self._usual_place.shape)
        self._results = [(each.key, shaped(each.name)) for each in self._network.names.outputs]
        kept = self._frame.kept
        steps = (kept.most_steps or math.inf) if kept.is_bounded else kept.window - 1
        self._usual_steps = steps if self._is_compiled and len(given) == 1 else 0

    def _use(self, window: int) -> None:
        self._frame = self._frames.program(window)
        self._runner = self._network.runner_for(self._frame.program)

    def _allocate(self, rows: int) -> None:
        """Any state there is keeps its place at the end, since a wider window reaches further back."""
        program, state, dtype = self._frame.program, self._frame.state, self._network.dtype
        arrays = {
            name: np.zeros((rows, *view.shape), view.buffer.dtype) for name, view in program.inputs.items()
        }
        for name in state.keys() & self._arrays.keys():
            arrays[name][tuple(slice(-n, None) for n in self._arrays[name].shape)] = self._arrays[name]
        self._state, before = in_one_array({name: arrays[name] for name in state}, dtype)
        self._next_state, after = in_one_array(
            {following: arrays[name] for name, following in state.items()}, dtype
        )
        self._arrays, self._rows = arrays | program.new_outputs(rows) | before | after, rows
        self._is_compiled = False


class Carrying:
    """A stream over a model that passes its state in and out. The state starts as zeros."""

    def __init__(self, network: BaseNetwork, carry: Mapping[str, str]) -> None:
        self._network, self._carry = network, dict(carry)
        inputs, outputs = network.inputs, network.outputs
        for output, key in carry.items():
            for name, known, what in ((output, outputs, "output"), (key, inputs, "input")):
                if name not in known:
                    fix = suggestion(name, known)
                    raise InputError(
                        f"carry leads from outputs to inputs, and there is no {what} {quoted(name)}; {fix}"
                    )
            sizes = [
                None if None in shape else math.prod(filter(None, shape))
                for shape in (outputs[output], inputs[key])
            ]
            if None in sizes or sizes[0] != sizes[1]:
                raise InputError(
                    f"the output {output} is {list(outputs[output])}, but the input {key} is {list(inputs[key])}"
                )
        self._shapes = {key: tuple(filter(None, inputs[key])) for key in carry.values()}
        self._parts = [part for part in network.input_parts if part.key not in self._shapes]
        if len(self._shapes) < len(carry) or not self._parts:
            raise InputError("carry must fill each input at most once, and leave one for the frames")
        self.reset()

    def reset(self) -> None:
        """Start another sequence."""
        self.state: dict[str, Array] = {}
        """What the carried inputs get next, rows first."""

    def __call__(self, frame: Any, *others: Any) -> Any:
        network = self._network
        given, is_one = as_inputs((frame, *others) if others else frame, self._parts, network.dtype)
        rows = len(next(iter(given.values())))
        zeros = {
            key: np.zeros((rows, *shape), network.dtype)
            for key, shape in self._shapes.items()
            if key not in self.state
        }
        found = network(given | zeros | self.state)
        found = found if isinstance(found, dict) else dict.fromkeys(network.outputs, found)
        self.state = {
            key: found[output].reshape(rows, *self._shapes[key]).copy() for output, key in self._carry.items()
        }
        shown = {
            key: a[0] if is_one else a
            for key, a in found.items()
            if key not in self._carry or len(found) == len(self._carry)
        }
        return shown if len(shown) > 1 else shown.popitem()[1]
