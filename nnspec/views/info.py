"""A network's summary."""

from nnspec.arrays import shape_text
from nnspec.network import BaseNetwork
from nnspec.wording import display_width, left_aligned, one_line

_WIDEST = 60


def info(network: BaseNetwork) -> str:
    spec = network.spec
    rows = [("layer", "type", "activation", "from", "shape", "parameters")]
    rows += ((given.key, "", "", "", shape_text(given.shape), "") for given in network.names.inputs)
    for node in network.layers:
        count = sum(slot.view.size for slot in node.slots.values())
        activation = "" if node.layer.activation.is_identity else str(node.layer.activation)
        sources = "" if node.sources == (rows[-1][0],) else ", ".join(node.sources)
        rows.append((node.name, node.layer.type, activation, sources, shape_text(node.shape), f"{count:,}"))
    facts = {
        "name": spec.name,
        "description": spec.description,
        "dtype": spec.dtype,
        "seed": spec.seed,
        "loss": spec.loss,
        "parameters": f"{sum(values.size for values in network.weights.values()):,}",
        "record": network.record
        and f"{len(network.record[network.names.inputs[0].name]):,} row(s), {len(network.record)} name(s)",
        "fingerprint": network.fingerprint,
    }
    lines = [f"{key:<12} {one_line(str(value))}" for key, value in facts.items() if value is not None]
    return "\n".join([*_table(rows), "", *lines])


def _table(rows: list[tuple[str, str, str, str, str, str]]) -> list[str]:
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    # A longer cell, such as the sources of a large concat, pushes aside only the rest of its own row.
    widths = [max(width for width in map(display_width, column) if width <= _WIDEST) for column in columns]
    return [
        "  ".join([*map(left_aligned, texts, widths), count.rjust(widths[-1])]).rstrip()
        for *texts, count in zip(*columns, strict=True)
    ]
