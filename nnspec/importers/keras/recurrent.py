"""Embeddings and recurrent layers."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nnspec.errors import quoted, spec_error
from nnspec.importers.keras import activations, masks, merging
from nnspec.importers.keras.calls import flat
from nnspec.importers.keras.config import Layer
from nnspec.importers.keras.roles import separate_gates
from nnspec.importers.keras.site import Converter, Site, Tensor
from nnspec.importers.value import Value
from nnspec.typing import Array


class _Kind(NamedTuple):
    type: str
    gates: str
    states: tuple[str, ...]


_RNN, _GRU = _Kind("rnn", "h", ("last",)), _Kind("gru", "zrn", ("last",))
_LSTM = _Kind("lstm", "ifgo", ("last", "last_cell"))
CELLS = {"SimpleRNNCell": _RNN, "LSTMCell": _LSTM, "GRUCell": _GRU}
_WITH_OWN_CELL = {"SimpleRNN": _RNN, "LSTM": _LSTM, "GRU": _GRU, "CuDNNLSTM": _LSTM, "CuDNNGRU": _GRU}
_FOR_TRAINING_OR_SPEED = (
    *("dropout", "recurrent_dropout", "dropout_W", "dropout_U", "unit_forget_bias"),
    *("unroll", "implementation", "consume_less", "use_cudnn", "enable_caching_device"),
)


def _embedding(site: Site) -> Tensor:
    options, draft = site.options, site.draft
    units = options.count("units" if site.version < (2, 0) else "output_dim")
    options.pass_over("dropout")
    table = site.weight("embeddings", (options.count("input_dim"), units))
    y = draft.reshape(draft.layer("embedding", site.x, name=site.name, weights=table), (*site.x.shape, units))
    is_masked = options.flag("mask_zero", False)
    return Tensor(y, mask=draft.formula("x != 0", f"{site.name}_mask", x=site.x) if is_masked else None)


def _cells(site: Site) -> list[tuple[Site, _Kind]]:
    """A recurrent layer's cells, from the first to take the input."""
    if site.layer.kind in _WITH_OWN_CELL:
        return [(site, _WITH_OWN_CELL[site.layer.kind])]
    if site.layer.kind != "RNN":
        raise spec_error(f"it wraps {quoted(site.layer.kind)}, which is no recurrent layer")
    site.options.pass_over("cell")
    cell = site.layer.parts["cell"]
    cells = list(cell.parts.values()) if cell.kind == "StackedRNNCells" else [cell]
    if not cells or any(cell.kind not in CELLS for cell in cells):
        raise spec_error(f"its cells must be {', '.join(CELLS)}, or one stack of those")
    return [(site.inside(cell), CELLS[cell.kind]) for cell in cells]


def _parameters(site: Site, kind: _Kind, features: int) -> dict[str, Any]:
    """Matrices have a row for each unit of each gate."""
    units, count = site.options.count("units"), len(kind.gates)
    folder, rows = "" if site.layer.kind in CELLS else "cell/", count * units
    if gates := separate_gates(site.layer):

        def stacked(role: str, *inputs: int) -> Array:
            order = "ifco" if kind is _LSTM else gates
            return np.concatenate([site.weight(f"{role}_{gate}", (*inputs, units)).T for gate in order])

        return {
            "weights": stacked("W", features),
            "recurrent_weights": stacked("U", units),
            "bias": stacked("b"),
        }
    kernel = site.weight(f"{folder}kernel", (features, rows))
    recurrent = site.weight(f"{folder}recurrent_kernel", (units, rows))
    if site.layer.kind.startswith("CuDNN"):  # Each gate's block holds the cells of its transpose.
        found = {
            "weights": np.concatenate([block.reshape(units, features) for block in np.hsplit(kernel, count)]),
            "recurrent_weights": np.concatenate(np.hsplit(recurrent, count)),
        }
        bias = site.weight("cell/bias", (2 * rows,))
        return found | {"bias": bias[:rows], "recurrent_bias": bias[rows:]}
    found = {"weights": kernel.T, "recurrent_weights": recurrent.T}
    if not site.options.flag("use_bias", True):
        return found | {"bias": False}
    if kind is _GRU and site.options.flag("reset_after", False):
        return found | dict(
            zip(("bias", "recurrent_bias"), site.weight(f"{folder}bias", (2, rows)), strict=True)
        )
    return found | {"bias": site.weight(f"{folder}bias", (rows,))}


def _fields(site: Site, kind: _Kind, features: int) -> dict[str, Any]:
    fields = _parameters(site, kind, features)
    site.options.pass_over(*_FOR_TRAINING_OR_SPEED)
    if site.layer.kind.startswith("CuDNN"):
        return fields | {"gates": kind.gates}
    fields["activation"] = activations.of_cell(site, "activation", "tanh")
    if kind is not _RNN:
        gate = activations.of_cell(site, "recurrent_activation", "sigmoid")
        fields |= {"gates": kind.gates, "gate_activation": gate}
    return fields | ({"reset_after": site.options.flag("reset_after", False)} if kind is _GRU else {})


def _run(
    site: Site, starts: list[Value], turned: bool = False, zeroes: bool = False
) -> tuple[Value, list[Value]]:
    """The result and the last states. `turned` and `zeroes` are what a Bidirectional asks of its layers."""
    draft, options, sequence = site.draft, site.options, site.tensors[0]
    if len(sequence.value.shape) != 2:
        raise spec_error(f"it needs steps and features, but is given {list(sequence.value.shape)}")
    cells, reverse = _cells(site), options.flag("go_backwards", False)
    keeps_all, gives_states = options.flag("return_sequences", False), options.flag("return_state", False)
    zeroes |= options.flag("zero_output_for_mask", False)
    options.pass_over("stateful", *_FOR_TRAINING_OR_SPEED)
    if starts and len(starts) != (needed := sum(len(kind.states) for _, kind in cells)):
        raise spec_error(f"it has {needed} state(s), but is given {len(starts)}")
    if cells[1:] and site.version < (2, 3) and (starts or gives_states):
        raise spec_error(
            "releases until 2.2 differ on the order of a stack's states; save it with a later one"
        )
    common = {"reverse": reverse} | ({"mask": sequence.mask} if sequence.mask else {})
    shown = _shown_steps(site, zeroes, bool(starts), reverse)
    flips = keeps_all and reverse != turned
    y, states, used = sequence.value, list[Value](), 0
    for number, (cell, kind) in enumerate(cells, 1):
        is_last, own = number == len(cells), starts[used:][: len(kind.states)]
        part = cell.layer.stem if cells[1:] else "states"
        name = site.name if is_last and not (shown or flips) else f"{site.name}_{part}"
        fields = common | _fields(cell, kind, y.shape[-1])
        cell.options.refuse_unread()
        if own:
            fields["state"] = own if own[1:] else own[0]
        y = draft.layer(kind.type, y, name=name, keep="all" if keeps_all or not is_last else "last", **fields)
        used += len(kind.states)
        states += [draft.part(y, state) for state in kind.states if gives_states]
    if shown:
        shown = shown if keeps_all else draft.take(shown, 0 if reverse else -1, 0)
        y = masks.zeroed(site, y, shown, site.name)
    if flips:
        y = site.taken(y, 0, y.shape[0], np.flip)
    return y, states


def _shown_steps(site: Site, zeroes: bool, has_start: bool, reverse: bool) -> Value | None:
    """The steps at which Keras gives the state and not zeros, unless that makes no difference.

    A masked step repeats the output before it, and before the first there are zeros, whatever the state.
    """
    mask = masks.by_step(site, site.tensors[0])
    if not mask or zeroes:
        return mask
    if not has_start:
        return None
    latch = {"weights": np.ones((1, 1)), "recurrent_weights": np.zeros((1, 1)), "bias": False}
    name = f"{site.name}_started"
    return site.draft.layer(
        "rnn", mask, name=name, mask=mask, reverse=reverse, activation="identity", **latch
    )


def _starts(site: Site) -> list[Value]:
    """Keras 2 lists the first states among the inputs."""
    given = [item for item in flat(site.keywords.get("initial_state")) if item is not None]
    if not all(isinstance(item, Tensor) for item in given):
        raise site.keywords.unsupported("initial_state")
    return site.inputs[1:] or [item.value for item in given]


def _heeding(site: Site) -> Site:
    """Given first states, Keras 3 passes a mask on but heeds it only if the call states it."""
    if site.version >= (3, 0) and _starts(site) and not site.keywords.get("mask"):
        return replace(site, tensors=[replace(site.tensors[0], mask=None)])
    return site


def _results(site: Site, layer: Layer, sequences: list[Value], states: list[Value]) -> list[Tensor]:
    mask = site.tensors[0].mask
    mask = mask if mask and layer.options.get("return_sequences") and masks.survives_wrappers(site) else None
    return [Tensor(y, mask=mask) for y in sequences] + [Tensor(state) for state in states]


def _recurrent(site: Site) -> list[Tensor]:
    y, states = _run(_heeding(site), _starts(site))
    return _results(site, site.layer, [y], states)


def _bidirectional(site: Site) -> list[Tensor]:
    starts, (forward, backward) = _starts(site), site.layer.parts.values()
    site.options.pass_over("layer", "backward_layer", "merge_mode")
    # TensorFlow's Keras began to give zeros at masked steps, and Keras on its own never did.
    since = (2, 2) if site.layer.writer.is_bundled else (2, 4)
    zeroes, half = site.version >= since and bool(forward.options.get("return_sequences")), len(starts) // 2
    (a, first), (b, second) = (
        replace(_heeding(site).inside(layer), name=f"{site.name}_{way}").run(
            partial(_run, starts=own, turned=layer is backward, zeroes=zeroes)
        )
        for layer, way, own in ((forward, "forward", starts[:half]), (backward, "backward", starts[half:]))
    )
    match site.options.given.get("merge_mode", "concat"):
        case "concat":
            merged = [merging.concatenated(site, [a, b], -1)]
        case "sum" | "mul" as mode:
            merged = [merging.joined(site, "add" if mode == "sum" else "multiply", [a, b], site.name)]
        case "ave":
            merged = [merging.average(site, [a, b])]
        case None:
            merged = [a, b]
        case _:
            raise site.options.unsupported("merge_mode")
    return _results(site, forward, merged, first + second)


LAYERS: dict[str, Converter] = {
    "Embedding": _embedding,
    **dict.fromkeys((*_WITH_OWN_CELL, "RNN"), _recurrent),
    "Bidirectional": _bidirectional,
}
