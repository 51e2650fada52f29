"""What goes into a saved file, whatever its format."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nnspec.arrays import rounded
from nnspec.backends import require_ieee_mode
from nnspec.compiler.record import read_record
from nnspec.compiler.weight_files import WeightFiles
from nnspec.errors import InputError, NnspecError
from nnspec.layers.parameter import FileReference
from nnspec.network import BaseNetwork
from nnspec.spec import FORMAT_VERSION, ModelSpec
from nnspec.trace import Trace, require_finite
from nnspec.typing import Array


@dataclass(frozen=True)
class Contents:
    network: BaseNetwork
    record: Mapping[str, Any] | None = None
    """A record in place of the network's own. An empty one leaves the file without."""
    explicit: bool = False
    """Whether seeded values, and those in other files, are written out."""

    def __post_init__(self) -> None:
        require_ieee_mode()  # Or a subnormal number would be written as 0.

    def data(self, destination: Path | None = None) -> dict[str, Any]:
        """The spec's keys and values. Parameters stay in their files where `destination` can reach them."""
        net = self.network
        data = net.spec.written() | {"nnspec": FORMAT_VERSION, "layout": net.spec.layout or "out_in"}
        data["record"] = self.record_data()
        files = _Reach(net.origin.folder, destination) if destination and not self.explicit else None
        for index, node in enumerate(net.layers):
            layer, entry = net.spec.layers[index], data["layers"][index]
            for field in node.slots:
                given, values = getattr(layer, field), net.weights[f"{node.name}.{field}"]
                if isinstance(given, FileReference):
                    reference = files.reference(given, values) if files else None
                    entry[field] = reference or values
                elif isinstance(given, np.ndarray) or (self.explicit and not isinstance(given, float)):
                    entry[field] = values
            # Putting them in anew brings the parameters to the end, in their usual order.
            entry |= {field: entry.pop(field) for field in layer.parameter_fields if field in entry}
        if self.explicit:
            # Only training, which shuffles its rows, still has a use for the seed.
            data |= {"init": None, "seed": net.spec.seed if net.spec.train else None}
        return {key: data[key] for key in ModelSpec.model_fields if data.get(key) is not None}

    def record_data(self) -> dict[str, Any] | None:
        spec = self.network.spec
        values: Mapping[str, Array] | None = self.network.record
        if self.record is not None:
            if not isinstance(self.record, Mapping):
                raise InputError("a record is a trace; pass `record=net.trace(x)`")
            if isinstance(self.record, Trace):
                require_finite(self.record, self.network.names)
            spec = spec.replace(record=dict(self.record) or None)
            values = read_record(spec, self.network.graph)
        if spec.record is None or values is None:
            return None
        tolerance = {} if spec.record.tolerance is None else {"tolerance": spec.record.tolerance}
        order = ["input", *(name for name in values if name != "target")]
        if "target" in values:
            order.insert(order.index("loss") if "loss" in values else len(order), "target")
        return tolerance | {name: values[name] for name in order}


class _Reach:
    """Which of a network's parameter files a spec at `destination` can still refer to."""

    def __init__(self, source: Path, destination: Path) -> None:
        self._source = WeightFiles(source)
        self._folder = Path(os.path.realpath(destination)).parent

    def reference(self, given: FileReference, values: Array) -> dict[str, str] | None:
        try:
            path, stored = self._source.path(given), self._source.array(given)
        except NnspecError:
            return None
        unchanged = (
            stored.shape == values.shape and rounded(stored, values.dtype).tobytes() == values.tobytes()
        )
        if not unchanged or not path.is_relative_to(self._folder):
            return None
        if self._folder == self._source.folder:
            return dict(given.written())
        return {**given.written(), "file": path.relative_to(self._folder).as_posix()}
