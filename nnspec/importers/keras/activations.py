"""Keras's activations, by name and as layers, with each version's own defaults."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from nnspec.errors import quoted, spec_error
from nnspec.importers import composites
from nnspec.importers.keras.config import is_own
from nnspec.importers.keras.site import Site, Tensor
from nnspec.importers.value import Value

_ALWAYS: dict[str, Any] = {
    **{name: name for name in ("linear", "relu", "relu6", "elu", "selu", "silu", "swish", "mish")},
    **{name: name for name in ("sigmoid", "tanh", "softplus", "softsign", "softmax", "log_softmax")},
    "exponential": "exp",
    "softmax_v2": "softmax",
    "log_softmax_v2": "log_softmax",
    "hard_sigmoid": {"type": "hard_sigmoid", "slope": 0.2},
}
# Earlier, these names stood for the user's own functions, whose formulas vary.
_SINCE_2_4 = _ALWAYS | {"gelu": "gelu", "leaky_relu": {"type": "leaky_relu", "slope": 0.2}}
_SINCE_3 = _SINCE_2_4 | {
    **{name: name for name in (*composites.ACTIVATIONS, "hard_sigmoid", "hard_swish")},
    "hard_silu": "hard_swish",
    "celu": "elu",
    "sparse_sigmoid": {"type": "hard_sigmoid", "slope": 0.5},
}


def _spelled(site: Site, given: str) -> Any:
    is_latest = site.version >= (3, 0) or site.layer.is_operation  # An operation's name is never a user's.
    known = _SINCE_3 if is_latest else _SINCE_2_4 if site.version >= (2, 4) else _ALWAYS
    if given not in known:
        raise spec_error(f"the activation {quoted(given)} is not supported")
    return known[given]


def _function_name(given: Any) -> str:
    if not isinstance(given, dict):
        return str(given)
    # Outside keras.activations, `gelu` may be either of the two.
    if not is_own(given) or given.get("config") == "gelu":
        raise spec_error(f"the activation {quoted(given.get('config'))} is defined by code, which is not run")
    return str(given.get("config"))


def of_cell(site: Site, key: str, default: str) -> Any:
    """An activation that is an option of a recurrent layer, as a spec spells it."""
    found = _spelled(site, _function_name(site.options.get(key, default)))
    if isinstance(found, str) and found in composites.ACTIVATIONS:
        raise site.options.unsupported(key)
    return found


def by_name(site: Site, x: Value, given: str, name: str | None) -> Value:
    found = _spelled(site, given)
    if isinstance(found, str) and found in composites.ACTIVATIONS:
        return composites.ACTIVATIONS[found](site.draft, x, name)
    return site.draft.activate(x, found, name)


def activated(site: Site, x: Value, name: str | None = None) -> Value:
    """Apply the layer's `activation` option: a name, a function, or a whole layer."""
    given = site.options.get("activation", "linear")
    if inner := site.layer.activation:
        if inner.kind not in LAYERS or inner.kind == "PReLU":
            raise spec_error(f"{quoted(inner.kind)} is not supported as an activation")
        return replace(site.inside(inner), tensors=[Tensor(x)], name=name or inner.name).run(
            LAYERS[inner.kind]
        )
    return by_name(site, x, _function_name(given), name)


def _relu(site: Site) -> Value:
    draft, x, options = site.draft, site.x, site.options
    slope, threshold = options.number("negative_slope", 0.0), options.number("threshold", 0.0)
    top = None if options.get("max_value") is None else options.number("max_value")
    if min(threshold, top or 0) < 0:
        raise options.unsupported("threshold" if threshold < 0 else "max_value")
    if not threshold and not slope and top is not None:
        return draft.cellwise("clip", x, site.name, min=0.0, max=top)
    if not threshold and top is None:
        return draft.activate(x, {"type": "leaky_relu", "slope": slope} if slope else "relu", site.name)
    above = "x" if top is None else "min(x, top)"
    below = "0" if not slope else "slope * (x - threshold)" if threshold else "slope * x"
    text = f"where(x <= threshold, {below}, {above})"
    return draft.formula(text, site.name, x=x, top=top, slope=slope, threshold=threshold)


def leaky_relu(site: Site, default: float = 0.3) -> Value:
    slope = site.options.number("negative_slope", site.options.number("alpha", default))
    return site.draft.activate(site.x, {"type": "leaky_relu", "slope": slope}, site.name)


def _elu(site: Site) -> Value:
    return site.draft.activate(site.x, {"type": "elu", "alpha": site.options.number("alpha", 1.0)}, site.name)


def _prelu(site: Site) -> Value:
    options, shape = site.options, site.x.shape
    unshared = options.get("shared_axes") in (None, [], [None])
    shared = [] if unshared else options.axes("shared_axes", len(shape))
    slopes = site.weight("alpha", tuple(1 if axis in shared else n for axis, n in enumerate(shape)))
    return composites.prelu(site.draft, site.x, slopes, site.name)


def _softmax(site: Site) -> Value:
    draft, axes = site.draft, site.options.axes("axis", len(site.x.shape))
    return composites.over_axes(draft, site.x, axes, lambda x: draft.activate(x, "softmax", site.name))


LAYERS: dict[str, Callable[[Site], Value]] = {
    "Activation": lambda site: activated(site, site.x, site.name),
    "ReLU": _relu,
    "LeakyReLU": leaky_relu,
    "PReLU": _prelu,
    "ELU": _elu,
    "Softmax": _softmax,
    "ThresholdedReLU": lambda site: composites.above(
        site.draft, site.x, site.options.number("theta", 1.0), site.name
    ),
}
