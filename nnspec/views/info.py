"""A network's summary."""

from collections import defaultdict

from nnspec.compiler.lengths import free_shape
from nnspec.ir.names import OUT, qualified
from nnspec.network import BaseNetwork
from nnspec.rows import free_shape_text
from nnspec.views.explain.definitions import wording_of
from nnspec.views.explain.example import ends_with_its_output
from nnspec.wording import display_width, left_aligned, one_line

_WIDEST = 60


def info(network: BaseNetwork) -> str:
    spec, table = network.spec, network.names
    outputs: defaultdict[str, list[str]] = defaultdict(list)
    for output in () if ends_with_its_output(network) else table.outputs:
        part = table[output.source].part
        outputs[output.layer].append(output.key if part in (None, OUT) else f"{output.key} ({part})")

    def row(name: str, kind: str, activation: str, sources: str, value: str, *rest: str) -> tuple[str, ...]:
        shape = free_shape_text(free_shape(network.samples, value))
        return name, kind, activation, sources, shape, ", ".join(outputs[name]), *rest

    rows: list[tuple[str, ...]] = [
        ("layer", "type", "activation", "from", "shape", "output", "shares", "parameters")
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
        "seed": spec.seed,
        "loss": " + ".join(losses) or None,
        "parameters": f"{sum(values.size for values in network.weights.values()):,}",
        "record": network.record
        and f"{len(network.record[table.inputs[0].name]):,} row(s), {len(network.record)} name(s)",
        "fingerprint": network.fingerprint,
    }
    lines = [f"{key:<12} {one_line(str(value))}" for key, value in facts.items() if value is not None]
    return "\n".join([*_table(rows), "", *lines])


def _table(rows: list[tuple[str, ...]]) -> list[str]:
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    # A longer cell, such as the sources of a large concat, pushes aside only the rest of its own row.
    widths = [max(width for width in map(display_width, column) if width <= _WIDEST) for column in columns]
    return [
        "  ".join([*map(left_aligned, texts, widths), count.rjust(widths[-1])]).rstrip()
        for *texts, count in zip(*columns, strict=True)
    ]
