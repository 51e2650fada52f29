"""A spec made ready to run. `nnspec.Network` adds files, checks and views on top of this."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from nnspec.arrays import rounded
from nnspec.backends import Runner, Settings, require_ieee_mode
from nnspec.backends.threads import preparing
from nnspec.compiler.compile import compile_spec
from nnspec.compiler.graph import Graph, Node
from nnspec.compiler.lengths import filled, free_shape, require_same_parameters, sample_graphs
from nnspec.compiler.losses import FINAL_ACTIVATIONS
from nnspec.compiler.overflow import OVERFLOW, watching_overflow
from nnspec.compiler.record import read_record, recorded_shapes
from nnspec.compiler.weight_files import file_references, read_weight_files
from nnspec.compiler.weights import make_weights
from nnspec.compiler.wiring import Wiring, wire
from nnspec.errors import InputError, SpecError, suggestion
from nnspec.ir.names import INPUT, LOSS, ROW_COUNT, Names, qualified
from nnspec.ir.program import Program
from nnspec.layers.state import StreamState
from nnspec.rows import as_target
from nnspec.rows.ends import Part, as_inputs, as_patch, shared_out
from nnspec.rows.tokens import require_tokens
from nnspec.spec import ModelSpec
from nnspec.trace import MeanLoss, Trace, in_reals
from nnspec.typing import Array, DType, FreeShape, Shape

if TYPE_CHECKING:
    from nnspec.compiler.gradients import Backward

T = TypeVar("T")
_MOST_SIZES = 32


@dataclass(frozen=True)
class Origin:
    """Where a spec came from."""

    folder: Path
    """What its `file:` parameters are relative to."""
    text: str | None = None
    """The YAML as its author wrote it, which saving keeps."""
    overridden: tuple[str, ...] = ()
    """The keys whose values are no longer those of the text."""


_State = tuple[ModelSpec, Origin, Mapping[str, Array] | None, Settings]


class BaseNetwork:
    spec: ModelSpec
    graph: Graph
    """With free lengths, it is for those of the record, if there is one. `sized` gives a network for others."""
    samples: tuple[Graph, ...]
    """The graph; with free lengths, those at two lengths, which show what follows them."""
    weights: Mapping[str, Array]
    """Each parameter's read-only array, by names such as `hidden1.weights`, in the spec's layout."""
    record: Trace | None
    origin: Origin
    wiring: Wiring
    _from_files: Mapping[str, Array]
    _settings: Settings
    _engine: tuple[str, int]
    _runners: dict[tuple[tuple[str, ...], tuple[str, ...]], Runner]
    _backwards: "dict[tuple[str, ...], Backward]"
    _sized: dict[tuple[Shape, ...], Self] | None
    """With free lengths, the networks for those that were last in use."""
    _shortcut: Callable[[Any], Array | None] | None
    """The native engine's quickest way for a few rows. It gives `None` for what it cannot take."""
    _trace_shortcut: Callable[[Any], Trace | None] | None

    def __init__(
        self,
        spec: ModelSpec,
        *,
        folder: str | os.PathLike[str] = ".",
        engine: str | None = None,
        threads: int | None = None,
    ) -> None:
        if not isinstance(spec, ModelSpec):
            raise InputError(
                f"a Network takes a ModelSpec, not {type(spec).__name__}; for a file use nnspec.load"
            )
        self.__setstate__((spec, Origin(Path(folder).absolute()), None, Settings(engine, threads)))

    def __getstate__(self) -> _State:
        return self.spec, self.origin, self._from_files, self._settings

    def __setstate__(self, state: _State) -> None:
        require_ieee_mode()
        spec, origin, from_files, settings = state
        wiring, shapes = wire(spec), [given.row_shape for given in spec.every_input.values()]
        from_files = read_weight_files(wiring.layers, origin.folder) if from_files is None else from_files
        compile = partial(compile_spec, spec, wiring, from_files)
        recorded = recorded_shapes(spec, spec.record) if spec.record else None
        if spec.has_free_lengths:
            samples = sample_graphs(shapes, compile, recorded)
        else:
            samples = (compile([filled(shape, 1) for shape in shapes]),)
        vars(self).update(
            spec=spec,
            samples=samples,
            weights=MappingProxyType(make_weights(spec, samples[0])),
            origin=origin,
            wiring=wiring,
            _from_files=from_files,
            _settings=settings,
            _engine=settings.resolved(),
            _sized={} if spec.has_free_lengths else None,
        )
        self._use(self.compile(recorded) if recorded and spec.has_free_lengths else samples[0])
        vars(self)["record"] = (
            Trace(read_record(spec.record, self.graph), source=self.weights) if spec.record else None
        )

    def _use(self, graph: Graph) -> None:
        vars(self).update(graph=graph, _runners={}, _backwards={}, _shortcut=None, _trace_shortcut=None)

    def compile(self, shapes: Sequence[Shape], streams: Mapping[str, StreamState] | None = None) -> Graph:
        """Another graph over the same weights."""
        graph = compile_spec(self.spec, self.wiring, self._from_files, shapes, streams)
        require_same_parameters(self.samples[0], graph)
        return graph

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("a network is immutable; make another from `net.spec.replace(...)`")

    def __repr__(self) -> str:
        name = f" {self.spec.name!r}" if self.spec.name else ""
        shapes = " -> ".join(
            ", ".join(str(list(shape)) for shape in ends.values()) for ends in (self.inputs, self.outputs)
        )
        return f"<Network{name} {shapes}, {len(self.graph.nodes)} layers, {self.dtype}>"

    @classmethod
    def build(
        cls,
        spec: ModelSpec,
        origin: Origin,
        settings: Settings,
        from_files: Mapping[str, Array] | None = None,
    ) -> Self:
        network = object.__new__(cls)
        network.__setstate__((spec, origin, from_files, settings))
        return network

    def derive(self, spec: ModelSpec) -> Self:
        """A network for a spec made from this one's, whose parameters in files keep their names and arrays."""
        still = (qualified(placed.name, field) for placed, field, _ in file_references(wire(spec).layers))
        return self.build(
            spec, Origin(self.origin.folder), self._settings, {name: self._from_files[name] for name in still}
        )

    # What it is

    @property
    def layers(self) -> tuple[Node, ...]:
        return tuple(self.graph.nodes.values())

    @property
    def names(self) -> Names:
        return self.graph.names

    @property
    def dtype(self) -> DType:
        return self.graph.dtype

    @property
    def inputs(self) -> dict[str, FreeShape]:
        """One row's shape for each input, in order. `None` is a length that the rows settle."""
        return {key or INPUT: given.row_shape for key, given in self.spec.every_input.items()}

    @property
    def outputs(self) -> dict[str, FreeShape]:
        return {output.key: free_shape(self.samples, output.name) for output in self.names.outputs}

    @property
    def input_shape(self) -> Any:
        return _only(self.inputs.values(), "input")

    @property
    def output_shape(self) -> Any:
        return _only(self.outputs.values(), "output")

    @property
    def input_names(self) -> tuple[str, ...] | None:
        return _only(self.names.inputs, "input").labels

    @property
    def output_names(self) -> tuple[str, ...] | None:
        return _only(self.names.outputs, "output").labels

    @cached_property
    def fingerprint(self) -> str:
        """SHA-256 of the structure and the values: the same for the seeded, explicit and npz forms."""
        from nnspec.compiler.fingerprint import fingerprint

        return fingerprint(self.spec, self.samples, self.weights)

    def sized(self, shapes: Iterable[Shape]) -> Self:
        """The same network with its graph, and so its names' shapes, for inputs of these shapes."""
        shapes, known = tuple(shapes), self._sized
        if known is None or shapes == tuple(each.shape for each in self.names.inputs):
            return self
        with preparing:
            if (found := known.pop(shapes, None)) is None:
                try:
                    graph = self.compile(shapes)
                except SpecError as error:
                    given = " and ".join(str(list(shape)) for shape in shapes)
                    raise InputError(f"the network cannot take rows of shape {given}: {error}") from None
                vars(found := object.__new__(type(self))).update(vars(self))
                found._use(graph)
            known[shapes] = found
            if len(known) > _MOST_SIZES:
                del known[next(iter(known))]
        return found

    def sized_for(self, given: Mapping[str, Array]) -> Self:
        """`sized` for inputs of (rows, *shape) under their names in a trace, as a record holds them."""
        return (
            self
            if self._sized is None
            else self.sized(given[each.name].shape[1:] for each in self.names.inputs)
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
        if (shortcut := self._shortcut) is not None and not others and (output := shortcut(x)) is not None:
            return output
        given, is_one = self.given_inputs((x, *others) if others else x)
        if others and len(given) == 1:
            raise InputError(
                f"the network takes one input, not {1 + len(others)}; pass its rows as one array"
            )
        found = self.sized_for(given)._outputs(given)
        found = {key: rows[0] for key, rows in found.items()} if is_one else found
        return found if len(found) > 1 else found.popitem()[1]

    def _outputs(self, given: dict[str, Array]) -> dict[str, Array]:
        outputs, rows = self.names.outputs, next(iter(given.values()))
        if self._shortcut is not None and (output := self._shortcut(rows)) is not None:
            return {outputs[0].key: output}
        runner, found = self._run(given, tuple(output.name for output in outputs))
        if (
            runner.native
            and self._shortcut is None
            and len(given) == len(outputs) == 1
            and not self.graph.tokens
        ):
            vars(self)["_shortcut"] = runner.native.shortcut()
        # Two outputs may be the same values, but never the same array.
        is_shared = len({output.source for output in outputs}) < len(outputs)
        return {each.key: found[each.name].copy() if is_shared else found[each.name] for each in outputs}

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
        if is_plain and (shortcut := self._trace_shortcut) and (trace := shortcut(x)) is not None:
            return trace
        given = self.given_inputs(x)[0]
        network, rows = self.sized_for(given), len(next(iter(given.values())))
        table = network.names
        available = list(table.forward)
        if gradients and target is None and table.objective in (None, LOSS):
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
        if (
            is_plain
            and network is self
            and not self._trace_shortcut
            and len(given) == 1
            and not self.graph.tokens
        ):
            self._prepare_trace_shortcut()
        return in_reals(trace, table, self.dtype) if real and table.scalings else trace

    def _prepare_trace_shortcut(self) -> None:
        source, *computed = self.names.forward
        if native := self.runner((source,), tuple(computed)).native:
            arrays, weights, entry = native.shortcut(as_list=True), self.weights, self.names[source]
            shape, dtype = entry.shape, entry.dtype

            def shortcut(x: Any) -> Trace | None:
                if type(x) is not np.ndarray or x.dtype is not dtype or (found := arrays(x)) is None:
                    return None
                return Trace(
                    {source: x.reshape(-1, *shape).copy(), **dict(zip(computed, found, strict=True))},
                    None,
                    weights,
                )

            vars(self)["_trace_shortcut"] = shortcut

    def replay(self, given: Mapping[str, Array], names: Iterable[str]) -> Trace:
        """The values of `names` as they follow from `given`: any trace values of (rows, *shape) that suffice."""
        if self._sized is not None and (network := self.sized_for(given)) is not self:
            return network.replay(given, names)
        names = list(names)
        computed = tuple(name for name in names if name not in given)
        found = self._run(given, computed)[1] if computed else {}
        row_losses = found.get(LOSS)
        if row_losses is not None:
            found[LOSS] = MeanLoss().add(row_losses).value
        values = {
            name: given[name].copy() if name in given else _narrowed(found[name], self.dtype)
            for name in names
        }
        return Trace(values, row_losses, None if self._patched(given) else self.weights)

    def _run(self, given: Mapping[str, Array], wanted: tuple[str, ...]) -> tuple[Runner, dict[str, Array]]:
        tokens, inputs, rows = self.graph.tokens, dict(given), len(next(iter(given.values())))
        # Tokens that a layer computes can be checked only once it has.
        computed = (
            name
            for name in tokens
            if name not in wanted and name not in given and not self.names[name].is_given
        )
        runner = self.runner(tuple(given), (*wanted, *computed))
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


def _only(ends: Collection[T], what: str) -> T:
    if len(ends) != 1:
        raise InputError(f"the network has {len(ends)} {what}s; `{what}s` has the shape of each")
    return next(iter(ends))


def _chosen(names: Iterable[str], available: list[str]) -> list[str]:
    chosen, known = [names] if isinstance(names, str) else list(dict.fromkeys(names)), set(available)
    for name in chosen:
        if name not in known:
            raise InputError(f"this trace has no {name!r}; {suggestion(name, available)}")
    return chosen
