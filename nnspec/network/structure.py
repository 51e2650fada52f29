"""What a network is: a spec with its weights, and its graph for each set of free lengths."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self, TypeVar

from nnspec.backends import Settings, require_ieee_mode
from nnspec.backends.threads import preparing
from nnspec.compiler.compile import compile_spec
from nnspec.compiler.graph import Graph, Node
from nnspec.compiler.lengths import filled, free_shape, require_same_parameters, sample_graphs
from nnspec.compiler.record import read_record, recorded_shapes
from nnspec.compiler.weight_files import file_references, read_weight_files
from nnspec.compiler.weights import make_weights
from nnspec.compiler.wiring import Wiring, wire
from nnspec.errors import InputError, SpecError
from nnspec.ir.names import INPUT, Names, qualified
from nnspec.layers.state import StreamState
from nnspec.spec import ModelSpec
from nnspec.trace import Trace
from nnspec.typing import Array, DType, FreeShape, Shape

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


class Structure:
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
    _sized: dict[tuple[Shape, ...], Self] | None
    """With free lengths, the networks for those that were last in use."""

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
        vars(self)["graph"] = graph

    def compile(self, shapes: Sequence[Shape], streams: Mapping[str, StreamState] | None = None) -> Graph:
        """Another graph over the same weights."""
        graph = compile_spec(self.spec, self.wiring, self._from_files, shapes, streams)
        require_same_parameters(self.samples[0], graph)
        return graph

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(
            "a network is immutable; make another by `net.replace(weights=...)`, or from `net.spec.replace(...)`"
        )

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
                # Sharing `known` would make a cycle, in which the weights outlive the network.
                vars(found := object.__new__(type(self))).update(vars(self), _sized={})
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


def _only(ends: Collection[T], what: str) -> T:
    if len(ends) != 1:
        raise InputError(f"the network has {len(ends)} {what}s; `{what}s` has the shape of each")
    return next(iter(ends))
