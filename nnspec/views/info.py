"""A network's summary."""

from collections import defaultdict
from typing import Any

import numpy as np

from nnspec.arrays import shape_text
from nnspec.compiler.lengths import free_shape
from nnspec.errors import NnspecError
from nnspec.exporters.c import footprint
from nnspec.ir.names import OUT, qualified
from nnspec.ir.steps import Dot, operations, work
from nnspec.network import BaseNetwork
from nnspec.numerics.text import number_texts
from nnspec.rows import free_shape_text
from nnspec.views.explain.definitions import wording_of
from nnspec.views.explain.example import ends_with_its_output
from nnspec.wording import counted, in_columns, one_line


class Summary(str):
    """Text that IPython shows as its lines, without quotes."""

    __slots__ = ()

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(self)


def info(network: BaseNetwork) -> str:
    spec, table = network.spec, network.names
    outputs: defaultdict[str, list[str]] = defaultdict(list)
    for output in () if ends_with_its_output(network) else table.outputs:
        part = table[output.source].part
        outputs[output.layer].append(output.key if part in (None, OUT) else f"{output.key} ({part})")

    def row(name: str, kind: str, activation: str, sources: str, value: str, *rest: str) -> tuple[str, ...]:
        shape = free_shape_text(free_shape(network.samples, value))
        return (
            name,
            kind,
            activation,
            sources,
            shape,
            *_integers(network, value),
            ", ".join(outputs[name]),
            *rest,
        )

    rows: list[tuple[str, ...]] = [
        (
            "layer",
            "type",
            "activation",
            "from",
            "shape",
            "dtype",
            "scale",
            "zero point",
            "output",
            "shares",
            "parameters",
        )
    ]
    rows += (
        row(each.key, "input" if table.inputs[1:] else "", "", "", each.name, "", "") for each in table.inputs
    )
    previous = None if table.inputs[1:] else table.inputs[0].key
    for node in network.layers:
        own = node.own_slots
        activation = "" if node.layer.activation.is_identity else str(node.layer.activation)
        sources = "" if node.sources == (previous,) else ", ".join(node.sources) or "(nothing)"
        shared = ", ".join(slot.name for field, slot in node.slots.items() if field not in own)
        traits = ", ".join(wording_of(network, node).traits)
        kind = f"{node.layer.type} ({traits})" if traits else node.layer.type
        count = f"{sum(slot.view.size for slot in own.values()):,}"
        rows.append(row(node.name, kind, activation, sources, qualified(node.name, OUT), shared, count))
        previous = node.name
    losses = (f"{o.loss} of {o.key}" if table.outputs[1:] else o.loss for o in table.outputs if o.loss)
    facts = {
        "name": spec.name,
        "description": spec.description,
        "source": spec.source,
        "license": spec.license,
        "dtype": spec.dtype,
        "rounding": spec.rounding,
        "seed": spec.seed,
        "loss": " + ".join(losses) or None,
        "parameters": f"{sum(values.size for values in network.weights.values()):,}",
        "multiply-adds": _multiply_adds(network),
        "C export": _c_export(network),
        "record": network.record
        and f"{counted(len(network.record[table.inputs[0].name]), 'row')}, {counted(len(network.record), 'name')}",
        "fingerprint": network.fingerprint,
    }
    lines = [f"{key:<13} {one_line(str(value))}" for key, value in facts.items() if value is not None]
    return "\n".join([*in_columns(rows), "", *lines])


def _integers(network: BaseNetwork, value: str) -> tuple[str, str, str]:
    """The dtype, scale and zero point, in a network that has any."""
    names = network.names
    dtype = names[value].dtype.name if names.scalings else ""
    if (scaling := names.scalings.get(value)) is None:
        return dtype, "", ""
    return dtype, number_texts(np.array(scaling.scale, np.float32))[0], str(scaling.zero_point)


def _c_export(network: BaseNetwork) -> str | None:
    try:
        ram, flash = footprint(network)
    except NnspecError:  # It has a free length, and cannot stream.
        return None
    return f"{ram:,} bytes of RAM, and {flash:,} of flash besides the code"


def _multiply_adds(network: BaseNetwork) -> str:
    steps = operations(step for node in network.layers for step in node.steps)
    count = f"{sum(work(step) for step in steps if isinstance(step, Dot)):,} a row"
    shapes = " and ".join(shape_text(each.shape) for each in network.names.inputs)
    return f"{count} of {shapes}" if network.spec.has_free_lengths else count
