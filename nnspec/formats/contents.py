"""What goes into a saved file, whatever its format."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nnspec.arrays import in_dtype
from nnspec.backends import require_ieee_mode
from nnspec.compiler.graph import Node
from nnspec.compiler.record import read_record, recorded_shapes
from nnspec.compiler.weight_files import WeightFiles
from nnspec.editing import plain_spec
from nnspec.errors import InputError, NnspecError
from nnspec.ir.names import LOSS
from nnspec.layers.parameter import FileReference, serves_as
from nnspec.network import BaseNetwork
from nnspec.spec import ModelSpec
from nnspec.spec.model_spec import Init
from nnspec.spec.versions import lowest_version
from nnspec.trace import Trace, require_finite
from nnspec.typing import Array


@dataclass(frozen=True)
class Contents:
    network: BaseNetwork
    record: Mapping[str, Any] | None = None
    """A record in place of the network's own. An empty one leaves the file without."""
    explicit: bool = False
    """Whether seeded values, and those in other files, are written out."""
    name: str | None = None
    """A name in place of the spec's."""
    qdq: bool = False
    """Whether quantized ONNX has only QuantizeLinear and DequantizeLinear, and no operators on integers."""

    def __post_init__(self) -> None:
        require_ieee_mode()  # Or a subnormal number would be written as 0.
        if self.name is not None and not (isinstance(self.name, str) and self.name.strip()):
            raise InputError(f"a name is some text, such as `wake_word`, and not {self.name!r}")

    def data(self, destination: Path | None = None) -> dict[str, Any]:
        """The spec's keys and values. Parameters stay in their files where `destination` can reach them."""
        net, changed = self.network, self.parameters(destination)
        # What is given inside a block serves every turn, so it stays there unless one turn's must change.
        in_blocks = (node for node in net.layers if len(node.location) > 2)
        if any(self._differs(node, field, changed) for node in in_blocks for field in node.own_slots):
            spec = plain_spec(net, changed, record=None)
        else:
            layers: list[Any] = list(net.spec.layers)
            for node in (node for node in net.layers if len(node.location) == 2):
                index = int(node.location[1])
                layers[index] = layers[index].with_parameters(node.own_of(changed))
            spec = net.spec.model_copy(update={"layers": tuple(layers), "record": None})
        if self.explicit:
            # Only training, which shuffles its rows, still has a use for the seed.
            spec = spec.model_copy(
                update={"init": Init.model_construct(), "seed": spec.seed if spec.train else None}
            )
        is_reshaped = any(
            isinstance(changed.get(slot.name), FileReference)
            and node.layer.given_parameters()[field].shape != slot.shape
            for node in net.layers
            for field, slot in node.own_slots.items()
        )
        data = spec.written() | {
            "nnspec": 2 if is_reshaped else lowest_version(spec),
            "layout": spec.layout or "out_in",
        }
        data |= {"name": self.name} if self.name else {}
        data |= {"record": self.record_data()} | ({"init": None} if self.explicit else {})
        return {key: data[key] for key in ModelSpec.model_fields if data.get(key) is not None}

    def parameters(self, destination: Path | None) -> dict[str, Array | FileReference]:
        """What to write for the parameters that are arrays, lie in files, or are to be written out."""
        net, found = self.network, dict[str, Array | FileReference]()
        files = _Reach(net.origin.folder, destination) if destination and not self.explicit else None
        for node in net.layers:
            written = node.given.given_parameters()
            for field, slot in node.own_slots.items():
                given, values = written[field], net.weights[slot.name]
                if isinstance(given, FileReference):
                    found[slot.name] = (files and files.reference(given, values)) or values
                elif isinstance(given, np.ndarray) or (self.explicit and not isinstance(given, float)):
                    found[slot.name] = values
        return found

    def _differs(self, node: Node, field: str, changed: Mapping[str, Any]) -> bool:
        given, saved = node.given.given_parameters()[field], changed.get(node.slots[field].name)
        if isinstance(given, FileReference):
            return not isinstance(saved, FileReference) or saved != given
        return saved is not None and not isinstance(given, np.ndarray)

    def record_data(self) -> dict[str, Any] | None:
        network, record = self.network, self.network.spec.record
        values: Mapping[str, Array] | None = network.record
        if self.record is not None:
            if not isinstance(self.record, Mapping):
                raise InputError("a record is a trace; pass `record=net.trace(x)`")
            if isinstance(self.record, Trace):
                require_finite(self.record, network.names)
            record = network.spec.replace(record=dict(self.record) or None).record
            graph = network.sized(recorded_shapes(network.spec, record)).graph if record else network.graph
            values = read_record(record, graph) if record else None
            if values and isinstance(self.record, Trace) and self.record.source is not network.weights:
                _require_holds(network, values)
        if record is None or not values:
            return None
        tolerance = {} if record.tolerance is None else {"tolerance": record.tolerance}
        targets = [output.target for output in network.names.outputs if output.target in values]
        order = [name for name in values if name not in targets]
        at = order.index(LOSS) if LOSS in values else len(order)
        return tolerance | {name: values[name] for name in (*order[:at], *targets, *order[at:])}


def _require_holds(network: BaseNetwork, values: Mapping[str, Array]) -> None:
    own = network.replay({name: a for name, a in values.items() if network.names[name].is_given}, values)
    for name, array in values.items():
        if array.tobytes() != own[name].tobytes():
            raise InputError(
                f"this trace is patched or another network's, and its {name} does not hold here; "
                "record one that this network has made"
            )


class _Reach:
    """Which of a network's parameter files a spec at `destination` can still refer to."""

    def __init__(self, source: Path, destination: Path) -> None:
        self._source = WeightFiles(source)
        self._folder = Path(os.path.realpath(destination)).parent

    def reference(self, given: FileReference, values: Array) -> FileReference | None:
        try:
            path, stored = self._source.path(given), self._source.array(given)
        except NnspecError:
            return None
        unchanged = (
            serves_as(stored.shape, values.shape)
            and in_dtype(stored, values.dtype).tobytes() == values.tobytes()
        )
        if not unchanged or not path.is_relative_to(self._folder):
            return None
        if self._folder == self._source.folder:
            return given
        return given.model_copy(update={"file": path.relative_to(self._folder).as_posix()})
