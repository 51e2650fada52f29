"""A spec made ready to run. `nnspec.Network` adds files, checks and views on top of this."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from nnspec.arrays import rounded
from nnspec.backends import Runner, Settings, require_ieee_mode
from nnspec.backends.threads import preparing
from nnspec.compiler.compile import compile_spec
from nnspec.compiler.graph import Graph, Node
from nnspec.compiler.overflow import OVERFLOW, watching_overflow
from nnspec.compiler.record import read_record
from nnspec.compiler.weight_files import read_weight_files
from nnspec.compiler.weights import make_weights
from nnspec.errors import InputError, suggestion
from nnspec.ir.names import INPUT, LOSS, OUTPUT, ROW_COUNT, TARGET, Names
from nnspec.rows import as_rows, as_target
from nnspec.spec import ModelSpec
from nnspec.trace import MeanLoss, Trace
from nnspec.typing import Array, DType, Shape

if TYPE_CHECKING:
    from nnspec.compiler.gradients import Backward


@dataclass(frozen=True)
class Origin:
    """Where a spec came from."""

    folder: Path
    """What its `file:` parameters are relative to."""
    text: str | None = None
    """The YAML as its author wrote it, which saving keeps."""
    overridden: tuple[str, ...] = ()
    """The keys whose values are no longer those of the text."""


class BaseNetwork:
    spec: ModelSpec
    graph: Graph
    weights: Mapping[str, Array]
    """Each parameter's read-only array, by names such as `hidden1.weights`, in the spec's layout."""
    record: Trace | None
    origin: Origin
    _from_files: Mapping[str, Array]
    _settings: Settings
    _engine: tuple[str, int]
    _runners: dict[tuple[tuple[str, ...], tuple[str, ...]], Runner]
    _shortcut: Callable[[Any], Array | None] | None
    """The native engine's quickest way for a few rows. It gives `None` for what it cannot take."""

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
        origin = Origin(Path(folder).absolute())
        self.__setstate__((spec, origin, read_weight_files(spec, origin.folder), Settings(engine, threads)))

    def __getstate__(self) -> tuple[ModelSpec, Origin, Mapping[str, Array], Settings]:
        return self.spec, self.origin, self._from_files, self._settings

    def __setstate__(self, state: tuple[ModelSpec, Origin, Mapping[str, Array], Settings]) -> None:
        require_ieee_mode()
        spec, origin, from_files, settings = state
        graph = compile_spec(spec, from_files)
        weights, record = make_weights(spec, graph), read_record(spec, graph)
        vars(self).update(
            spec=spec,
            graph=graph,
            weights=MappingProxyType(weights),
            record=record and Trace(record),
            origin=origin,
            _from_files=from_files,
            _settings=settings,
            _engine=settings.resolved(),
            _runners={},
            _shortcut=None,
        )

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("a network is immutable; make another from `net.spec.replace(...)`")

    def __repr__(self) -> str:
        name = f" {self.spec.name!r}" if self.spec.name else ""
        shapes = f"{list(self.input_shape)} -> {list(self.output_shape)}"
        return f"<Network{name} {shapes}, {len(self.layers)} layers, {self.dtype}>"

    @classmethod
    def build(cls, spec: ModelSpec, origin: Origin, settings: Settings) -> Self:
        network = object.__new__(cls)
        network.__setstate__((spec, origin, read_weight_files(spec, origin.folder), settings))
        return network

    def derive(self, spec: ModelSpec) -> Self:
        """A network for a changed spec, with this one's folder and choice of engine."""
        return self.build(spec, Origin(self.origin.folder), self._settings)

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
    def input_shape(self) -> Shape:
        return self.names.inputs[0].shape

    @property
    def output_shape(self) -> Shape:
        return self.names.outputs[0].shape

    @property
    def input_names(self) -> tuple[str, ...] | None:
        return self.spec.input.names

    @property
    def output_names(self) -> tuple[str, ...] | None:
        return self.spec.output.names if self.spec.output else None

    @cached_property
    def fingerprint(self) -> str:
        """SHA-256 of the structure and the values: the same for the seeded, explicit and npz forms."""
        from nnspec.compiler.fingerprint import fingerprint

        return fingerprint(self.spec, self.graph, self.weights)

    def __call__(self, x: Any) -> Array:
        """The output for one row or for a batch of rows, as a new array."""
        if (shortcut := self._shortcut) is not None and (output := shortcut(x)) is not None:
            return output
        rows, is_one = self.input_rows(x)
        if shortcut is None or (output := shortcut(rows)) is None:
            runner = self.runner((INPUT,), (OUTPUT,))
            output = runner.run({INPUT: rows}, len(rows))[OUTPUT]
            if runner.native and shortcut is None:
                vars(self)["_shortcut"] = runner.native.shortcut()
        return output[0] if is_one else output

    def trace(
        self, x: Any, target: Any = None, *, gradients: bool = False, names: Iterable[str] | None = None
    ) -> Trace:
        """Every layer's values for the rows of `x`, or only those of `names`.

        A target adds `target` and `loss`, and `gradients` adds the loss's gradients.
        """
        given = {INPUT: self.input_rows(x)[0]}
        available = list(self.names.forward)
        if gradients and target is None:
            raise InputError("gradients are those of the loss, which needs a target; give one")
        if target is not None:
            given[TARGET] = self.target_rows(target, len(given[INPUT]))
            available += [*self.names.scoring, *(self.names.gradients if gradients else ())]
        wanted = available if names is None else _chosen(names, available)
        return self.replay(given, wanted)

    def input_rows(self, x: Any) -> tuple[Array, bool]:
        """The input as (rows, *shape), and whether it was one row on its own."""
        return as_rows(x, self.input_shape, self.dtype, names=self.input_names)

    def require_loss(self, user: str) -> None:
        if self.spec.loss is None:
            raise InputError(
                f"{user} needs a loss; give --loss, or add a line such as `loss: mse` to the spec"
            )

    def target_rows(self, target: Any, rows: int) -> Array:
        """A target as rows like the output, with classes spelled out."""
        self.require_loss("a target")
        if rows == 0:
            raise InputError("a loss is a mean over rows, so it needs at least one")
        return as_target(target, rows, self.output_shape, self.dtype, self.output_names, self.spec.loss)

    def replay(self, given: Mapping[str, Array], names: Iterable[str]) -> Trace:
        """The values of `names` as they follow from `given`: any trace values of (rows, *shape) that suffice."""
        names, rows = list(names), len(next(iter(given.values())))
        computed = tuple(name for name in names if name not in given)
        inputs, found = dict(given), {}
        if computed:
            runner = self.runner(tuple(given), computed)
            if ROW_COUNT in runner.program.inputs:
                inputs[ROW_COUNT] = np.full(rows, rows, self.dtype)
            found = runner.run(inputs, rows)
        row_losses = found.get(LOSS)
        if row_losses is not None:
            found[LOSS] = MeanLoss().add(row_losses).value
        values = {
            name: given[name].copy() if name in given else rounded(found[name], self.dtype) for name in names
        }
        return Trace(values, row_losses)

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
            program, given = self.backward.after(program), [*given, ROW_COUNT]
        views = {**self.names.views, **program.inputs, **program.outputs}
        return Runner(
            program.cut(*({name: views[name] for name in ends} for ends in (given, wanted))), *self._engine
        )

    @cached_property
    def backward(self) -> "Backward":
        from nnspec.compiler.gradients import backward

        return backward(self.graph)


def _chosen(names: Iterable[str], available: list[str]) -> list[str]:
    chosen, known = [names] if isinstance(names, str) else list(dict.fromkeys(names)), set(available)
    for name in chosen:
        if name not in known:
            raise InputError(f"this trace has no {name!r}; {suggestion(name, available)}")
    return chosen
