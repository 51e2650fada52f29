"""Keras files made with h5py alone, laid out as each version of Keras lays them out."""

import io
import json
import zipfile
from dataclasses import dataclass, field

import h5py
import numpy as np


@dataclass
class Layer:
    kind: str
    name: str
    options: dict
    weights: dict = field(default_factory=dict)
    calls: list = field(default_factory=list)

    def on(self, *sources, **keywords):
        """Add a call. A source is a layer's name, a (name, call) pair, a (name, call, output) triple, or a constant."""
        self.calls.append((sources, keywords))
        return self


def layer(kind, name, weights=None, **options):
    return Layer(kind, name, {"name": name, "trainable": True, **options}, weights or {})


def operation(kind, name, **options):
    return Layer(kind, name, {"name": name, **options})


def input_layer(shape, name="in"):
    return Layer("InputLayer", name, {"name": name, "batch_input_shape": [None, *shape]})


def dense(name, kernel, bias, **options):
    return layer("Dense", name, {"kernel": kernel, "bias": bias}, units=len(bias), **options)


def sequential(*layers, name="model", weights=None, **options):
    return layer("Sequential", name, weights, layers=list(layers), **options)


def functional(*layers, name="model", weights=None, output=None, inputs=None):
    inputs = inputs or [[item.name, 0, 0] for item in layers if item.kind == "InputLayer"]
    ends = {"input_layers": inputs, "output_layers": output or [[layers[-1].name, 0, 0]]}
    return layer("Functional", name, weights, layers=list(layers), **ends)


def description(item, version):
    options = dict(item.options)
    if "layers" in options:
        options["layers"] = [description(inner, version) for inner in options["layers"]]
    if item.kind == "Sequential" and version < "2.2":
        options = options["layers"]
    nodes = [_node(sources, keywords, version) for sources, keywords in item.calls]
    return {"class_name": item.kind, "config": options} | ({"inbound_nodes": nodes} if nodes else {})


def _node(sources, keywords, version):
    places = [
        [s, 0, 0] if isinstance(s, str) else [*s, 0][:3] if isinstance(s, tuple) else s for s in sources
    ]
    if version < "3":
        return [
            [*p, keywords] if isinstance(p, list) else ["_CONSTANT_VALUE", -1, p, keywords] for p in places
        ]
    tensors = [tensor(*p) if isinstance(s, str | tuple) else s for s, p in zip(sources, places, strict=True)]
    return {"args": tensors, "kwargs": keywords}


def tensor(name, call=0, output=0):
    """A layer's result, as Keras 3 names it."""
    return {"class_name": "__keras_tensor__", "config": {"keras_history": [name, call, output]}}


def save_h5(path, model, version="2.15.0", backend="tensorflow", **storage):
    """A nested model's `weights` are those of all its layers, in the order that the file is to have."""
    with h5py.File(path, "w") as file:
        file.attrs.update(keras_version=version, model_config=json.dumps(description(model, version)))
        groups = file.create_group("model_weights")
        if version >= "2":
            groups.attrs["backend"] = backend
        groups.attrs["layer_names"] = [item.name.encode() for item in model.options["layers"]]
        for item in model.options["layers"]:
            group, suffix = groups.create_group(item.name), ":0" * (backend == "tensorflow")
            names = [f"{item.name}/{role}{suffix}" for role in item.weights]
            group.attrs["weight_names"] = [name.encode() for name in names]
            for name, values in zip(names, item.weights.values(), strict=True):
                group.create_dataset(name, data=values, **storage)
    return path


def save_archive(path, config, arrays, version="3.5.0", method=zipfile.ZIP_STORED):
    """`arrays` has each layer's weights under its path in the archive, such as `layers/dense_1`."""
    weights = io.BytesIO()
    with h5py.File(weights, "w") as file:
        for folder, values in arrays.items():
            for index, array in enumerate(values):
                file[f"{folder}/vars/{index}"] = array
    with zipfile.ZipFile(path, "w", method) as archive:
        archive.writestr("metadata.json", json.dumps({"keras_version": version}))
        archive.writestr("config.json", json.dumps(config))
        archive.writestr("model.weights.h5", weights.getvalue())
    return path


def random_arrays(seed):
    generator = np.random.default_rng(seed)
    return lambda *shape: generator.normal(size=shape)


class _Subscripts:
    """`subscript[:, 0]` is that subscript as a file holds it."""

    def __getitem__(self, key):
        if isinstance(key, tuple):
            return [self[part] for part in key]
        if isinstance(key, slice):
            return {"start": key.start, "stop": key.stop, "step": key.step}
        return {"class_name": "__ellipsis__"} if key is ... else key


subscript = _Subscripts()
