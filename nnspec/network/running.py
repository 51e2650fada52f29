"""What a network is given, and what it computes from that."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy import ndarray

from nnspec.arrays import rounded
from nnspec.backends import Runner
from nnspec.backends.threads import preparing
from nnspec.compiler.graph import Graph
from nnspec.compiler.losses import FINAL_ACTIVATIONS
from nnspec.compiler.overflow import OVERFLOW, watching_overflow
from nnspec.errors import InputError, suggestion
from nnspec.ir.names import LOSS, ROW_COUNT
from nnspec.ir.program import Program
from nnspec.network.repeats import Repeats
from nnspec.network.structure import Structure
from nnspec.rows import as_target
from nnspec.rows.ends import Part, as_inputs, as_patch, shared_out
from nnspec.rows.tokens import require_tokens
from nnspec.trace import MeanLoss, Trace, in_reals
from nnspec.typing import Array, DType

if TYPE_CHECKING:
    from nnspec.compiler.gradients import Backward


class BaseNetwork(Structure):
    _runners: dict[tuple[tuple[str, ...], tuple[str, ...]], Runner]
    _backwards: "dict[tuple[str, ...], Backward]"
    _calls: Repeats
    _traces: Repeats

    def _use(self, graph: Graph) -> None:
        super()._use(graph)
        # With free lengths, each kind of call keeps a plan of its own alive.
        dtype, most = graph.names[graph.names.inputs[0].name].dtype, 256 if self._sized is None else 16
        vars(self).update(
            _runners={}, _backwards={}, _calls=Repeats(dtype, most), _traces=Repeats(dtype, most)
        )

    # What it is given

    @property
    def input_parts(self) -> list[Part]:
        shapes = self.inputs
        return [
            Part(each.key, each.name, shapes[each.key], each.labels, each.tokens, self.names[each.name].dtype)
            for each in self.names.inputs
        ]

    def given_inputs(self, x: Any) -> tuple[dict[str, Array], bool]:
        """Each input as (rows, *shape) under its name in a trace, and whether they were one row on its own."""
        given, is_one = as_inputs(x, self.input_parts, self.dtype)
        require_tokens(given, self.graph.tokens)
        return given, is_one

    def given_targets(self, target: Any, rows: int) -> dict[str, Array]:
        """A target for each output that has a loss, as rows like the output, with classes spelled out."""
        self.require_loss("a target")
        if rows == 0:
            raise InputError("a loss is a mean over rows, so it needs at least one")
        outputs = [output for output in self.names.outputs if output.loss]
        values = shared_out(target, [Part(o.key, o.target, o.shape, o.labels) for o in outputs], "target")
        return {
            output.target: as_target(value, rows, output, self.dtype)
            for output, value in zip(outputs, values, strict=True)
        }

    def require_loss(self, user: str) -> None:
        if not self.names.scoring:
            raise InputError(
                f"{user} needs a loss; give --loss, or add a line such as `loss: mse` to the spec"
            )

    # What it computes

    def __call__(self, x: Any, *others: Any) -> Any:
        """The output for one row or for a batch of rows, as a new array; of several, a mapping of them."""
        if others:
            if len(self.names.inputs) == 1:
                raise InputError(
                    f"the network takes one input, not {1 + len(others)}; pass its rows as one array"
                )
            x = (x, *others)
        calls = self._calls
        # The usual case is looked up here, since another call in between would add a tenth to the time.
        call = calls.by_kind.get(x.shape) if type(x) is ndarray and x.dtype is calls.dtype else None
        output = call(x) if call else calls.run(x)
        return self._outputs(x) if output is None else output

    def _outputs(self, x: Any) -> Any:
        given, is_one = self.given_inputs(x)
        network, outputs = self.sized_for(given), self.names.outputs
        keys, names = [each.key for each in outputs], tuple(each.name for each in outputs)
        runner, found = network._run(given, names)
        # Two outputs may be the same values, but never the same array.
        is_shared = len({output.source for output in outputs}) < len(outputs)
        arrays = [found[name].copy() if is_shared else found[name] for name in names]
        arrays = [rows[0] for rows in arrays] if is_one else arrays

        def by_key(arrays: list[Array]) -> dict[str, Array]:
            return dict(zip(keys, arrays, strict=True))

        if runner.native:
            finish = by_key if keys[1:] else None
            self._calls.learn(x, self.input_parts, given, runner, names, is_one, self.graph.tokens, finish)
        return by_key(arrays) if keys[1:] else arrays[0]

    def trace(
        self,
        x: Any,
        target: Any = None,
        *,
        gradients: bool = False,
        names: Iterable[str] | None = None,
        patch: Mapping[str, Any] | None = None,
        real: bool = False,
    ) -> Trace:
        """Every layer's values for the rows of `x`, or only those of `names`.

        A target adds `target` and `loss`, and `gradients` adds the loss's gradients. `patch` has other values
        for some names, from which the network goes on. `real` gives what integers stand for.
        """
        is_plain = target is None and names is None and not (gradients or patch or real)
        trace: Trace | None = self._traces.run(x) if is_plain else None
        if trace is not None:
            return trace
        given = self.given_inputs(x)[0]
        network, rows = self.sized_for(given), len(next(iter(given.values())))
        table = network.names
        available = list(table.forward)
        if gradients and not table.scalings and target is None and table.objective in (None, LOSS):
            other = "" if table.scoring else ", or an output that is one number"
            raise InputError(f"gradients are those of the loss, which needs a target{other}; give one")
        if target is not None:
            given |= network.given_targets(target, rows)
            available += table.scoring
        available += table.gradients if gradients else ()
        if patch:
            bypassed = [o.source for o in table.outputs if o.loss in FINAL_ACTIVATIONS and o.target in given]
            given |= as_patch(patch, table, rows, bypassed)
        trace = network.replay(given, available if names is None else _chosen(names, available))
        if is_plain:
            self._learn_trace(x, network, given, available)
        return in_reals(trace, table, self.dtype) if real and table.scalings else trace

    def _learn_trace(self, x: Any, network: Self, given: dict[str, Array], names: list[str]) -> None:
        computed, weights = tuple(name for name in names if name not in given), self.weights

        def finish(arrays: list[Array]) -> Trace:
            return Trace(dict(zip(names, arrays, strict=True)), None, weights)

        if (runner := network.runner(tuple(given), computed)).native:
            self._traces.learn(x, self.input_parts, given, runner, names, False, self.graph.tokens, finish)

    def replay(self, given: Mapping[str, Array], names: Iterable[str], coming: int = 0) -> Trace:
        """The values of `names` as they follow from `given`: any trace values of (rows, *shape) that suffice.

        If about `coming` rows are to be replayed alike, they may repay compiling at once.
        """
        if self._sized is not None and (network := self.sized_for(given)) is not self:
            return network.replay(given, names, coming)
        names = list(names)
        computed = tuple(name for name in names if name not in given)
        found = self._run(given, computed, coming)[1] if computed else {}
        row_losses = found.get(LOSS)
        if row_losses is not None:
            found[LOSS] = MeanLoss().add(row_losses).value
        values = {
            name: given[name].copy() if name in given else _narrowed(found[name], self.dtype)
            for name in names
        }
        return Trace(values, row_losses, None if self._patched(given) else self.weights)

    def _run(
        self, given: Mapping[str, Array], wanted: tuple[str, ...], coming: int = 0
    ) -> tuple[Runner, dict[str, Array]]:
        tokens, inputs, rows = self.graph.tokens, dict(given), len(next(iter(given.values())))
        # Tokens that a layer computes can be checked only once it has.
        computed = (
            name
            for name in tokens
            if name not in wanted and name not in given and not self.names[name].is_given
        )
        runner = self.runner(tuple(given), (*wanted, *computed))
        if coming:
            runner.expect(calls=1, rows=coming)
        if ROW_COUNT in runner.program.inputs:
            inputs[ROW_COUNT] = np.full(rows, rows, self.dtype)
        found = runner.run(inputs, rows)
        require_tokens(inputs | found, tokens)
        return runner, found

    def runner(self, given: tuple[str, ...], wanted: tuple[str, ...]) -> Runner:
        """The runner that computes the trace names `wanted` from those `given`."""
        if (given, wanted) not in self._runners:
            with preparing:
                self._runners.setdefault((given, wanted), self.new_runner(self.weights, given, wanted))
        return self._runners[given, wanted]

    def new_runner(self, weights: Mapping[str, Array], given: Sequence[str], wanted: Sequence[str]) -> Runner:
        """A runner over other weights, which it reads in place on every run. Gradients also need `ROW_COUNT`."""
        program = self.graph.program(weights)
        if OVERFLOW in wanted:
            program = watching_overflow(self.graph, program)
        if not all(name in program.outputs for name in wanted):
            program, given = self._backward(self._patched(given)).after(program), [*given, ROW_COUNT]
        views = {**self.names.views, **program.inputs, **program.outputs}
        inputs, outputs = ({name: views[name] for name in ends} for ends in (given, wanted))
        return self.runner_for(program.cut(inputs, outputs))

    def runner_for(self, program: Program) -> Runner:
        return Runner(program, *self._engine)

    @property
    def backward(self) -> "Backward":
        return self._backward(())

    def _backward(self, patched: tuple[str, ...]) -> "Backward":
        if patched not in self._backwards:
            from nnspec.compiler.gradients import backward

            self._backwards[patched] = backward(self.graph, patched)
        return self._backwards[patched]

    def _patched(self, given: Iterable[str]) -> tuple[str, ...]:
        return tuple(name for name in given if not self.names[name].is_given)


def _narrowed(values: Array, dtype: DType) -> Array:
    """Sums over rows come in float64."""
    return rounded(values, dtype) if values.dtype.kind == "f" else values


def _chosen(names: Iterable[str], available: list[str]) -> list[str]:
    chosen, known = [names] if isinstance(names, str) else list(dict.fromkeys(names)), set(available)
    for name in chosen:
        if name not in known:
            raise InputError(f"this trace has no {name!r}; {suggestion(name, available)}")
    return chosen
