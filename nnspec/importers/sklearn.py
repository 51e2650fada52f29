"""scikit-learn's MLPClassifier and MLPRegressor, alone or behind scalers in a Pipeline."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nnspec.errors import InputError
from nnspec.formats.stored import Stored

Layers = list[dict[str, Any]]

_ACTIVATIONS = {
    "logistic": "sigmoid",
    **{name: name for name in ("identity", "tanh", "relu", "softmax", "exp")},
}


def convert(estimator: Any) -> Stored:
    """A network that gives a classifier's `predict_proba`, or a regressor's `predict`."""
    steps = list(_steps(estimator))
    if not steps or _kind(steps[-1]) not in ("MLPClassifier", "MLPRegressor"):
        found = type(steps[-1] if steps else estimator).__name__
        raise InputError(
            f"from_sklearn takes an MLPClassifier or MLPRegressor, or a Pipeline that ends in one, not {found}"
        )
    *scalers, mlp = steps
    layers = [layer for scaler in scalers for layer in _scaler(scaler)] + _dense_layers(_fitted(mlp))
    data: dict[str, Any] = {"dtype": mlp.coefs_[0].dtype.name, "layout": "in_out"}
    data["input"] = {"shape": len(mlp.coefs_[0])}
    if hasattr(steps[0], "feature_names_in_"):
        data["input"]["names"] = [str(name) for name in steps[0].feature_names_in_]
    if _kind(mlp) == "MLPClassifier":
        if mlp.n_outputs_ == 1:
            # The network has one neuron, for the second class. The first has its complement, 1 − p.
            last = layers[-1]
            last["units"] = 2
            last |= {key: np.concatenate([-last[key], last[key]], axis=-1) for key in ("weights", "bias")}
        names = [str(label) for label in mlp.classes_]
        if len(set(names)) == layers[-1]["units"] and all(name.strip() for name in names):
            data["output"] = {"names": names}
    return Stored(data | {"layers": layers})


def _kind(step: Any) -> str | None:
    """The name of its class, if that is scikit-learn's own. A subclass could compute anything."""
    return type(step).__name__ if type(step).__module__.startswith("sklearn.") else None


def _steps(estimator: Any) -> Iterator[Any]:
    if _kind(estimator) == "Pipeline":
        for _, step in estimator.steps:
            yield from _steps(step)
    elif estimator is not None and not (isinstance(estimator, str) and estimator == "passthrough"):
        yield estimator


def _fitted(step: Any) -> Any:
    if not hasattr(step, "n_features_in_"):
        raise InputError(f"the {type(step).__name__} is not fitted; call its fit method first")
    return step


def _dense_layers(mlp: Any) -> Layers:
    hidden = len(mlp.coefs_) - 1
    names = [*(f"hidden{number + 1}" for number in range(hidden)), "output"]
    activations = [mlp.activation] * hidden + [mlp.out_activation_]
    if unknown := set(activations) - set(_ACTIVATIONS):
        raise InputError(f"{type(mlp).__name__}: the activation {unknown.pop()!r} is not supported")
    layers = [
        {"name": name, "units": len(bias), "weights": weights, "bias": bias}
        for name, weights, bias in zip(names, mlp.coefs_, mlp.intercepts_, strict=True)
    ]
    for layer, activation in zip(layers, activations, strict=True):
        if activation != "identity":
            layer["activation"] = _ACTIVATIONS[activation]
    return layers


def _normalize(mean: Any, std: Any) -> dict[str, Any]:
    return {"type": "normalize", "mean": 0.0 if mean is None else mean, "std": 1.0 if std is None else std}


_SCALERS: dict[str, Callable[[Any], dict[str, Any]]] = {
    "StandardScaler": lambda s: _normalize(s.mean_ if s.with_mean else None, s.scale_),
    "RobustScaler": lambda s: _normalize(s.center_, s.scale_),
    "MaxAbsScaler": lambda s: _normalize(None, s.scale_),
    "MinMaxScaler": lambda s: {"type": "scale", "factor": s.scale_, "shift": s.min_},
}


def _scaler(scaler: Any) -> Layers:
    kind = type(scaler).__name__
    if _kind(scaler) not in _SCALERS:
        raise InputError(f"the Pipeline's step {kind} is not supported; these are: {', '.join(_SCALERS)}")
    layers = [_SCALERS[kind](_fitted(scaler))]
    if getattr(scaler, "clip", False):
        low, high = getattr(scaler, "feature_range", (-1.0, 1.0))
        layers.append({"type": "clip", "min": low, "max": high})
    return layers
