"""The conformance set holds the released bits. A change that fails here breaks users' saved records."""

from pathlib import Path

import numpy as np
import pytest
import yaml
from c_exports import saved, selftest
from conformance import second_implementation
from hypothesis import given, settings
from random_integers import random_integer_spec
from random_networks import network, pick, random_rows, random_spec, random_targets, seeds

import nnspec
from nnspec.layers import kind
from nnspec.layers.integers.fields import ROUNDINGS

HERE = Path(__file__).parent
every_file = pytest.mark.parametrize(
    "path", sorted(HERE.glob("*/*.yaml")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)


def bits(trace):
    return {name: (values.shape, values.tobytes()) for name, values in trace.items()}


def read(path):
    return yaml.safe_load(path.read_text("utf-8"))


def replayed(spec):
    """The bits that the second implementation gives, and those of the record."""
    record = {name: np.array(values, spec["dtype"]) for name, values in spec["record"].items()}
    x = {key: record[f"input.{key}"] for key in spec.get("inputs", ())} or record["input"]
    targets = {key: record[name] for key in spec.get("outputs", ()) if (name := f"target.{key}") in record}
    found = second_implementation.trace(spec, x, targets or record.get("target"))
    return bits({name: found[name].astype(spec["dtype"]) for name in record}), bits(record)


@every_file
def test_the_record_verifies(path, engine):
    verification = nnspec.load(path, engine=engine).verify()
    assert verification, verification
    assert verification.checked and verification.tolerance is None


@every_file
def test_the_c_export_gives_the_record(path, tmp_path):
    assert selftest(saved(nnspec.load(path), tmp_path)) == 0


@every_file
def test_a_second_implementation_gives_the_record(path):
    found, record = replayed(read(path))
    assert found == record


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_a_record_tells_each_rounding_from_the_others(rounding):
    spec = read(HERE / "int8" / f"{rounding}.yaml")
    for other in ROUNDINGS:
        found, record = replayed(spec | {"rounding": other})
        assert (found == record) == (other == spec["rounding"] == rounding), other


@given(seeds)
def test_the_second_implementation_agrees_on_random_networks(seed):
    rng = np.random.default_rng(seed)
    net = network(spec := random_spec(rng, widest=4))
    x, target = random_rows(rng, net, 3), random_targets(rng, net, 3)
    assert bits(net.trace(x, target, gradients=True)) == bits(second_implementation.trace(spec, x, target))


def share_parameters(rng, spec, weights):
    """Give each parameter that passes a gradient on the values of an earlier one of its shape."""
    earlier = []
    for layer in spec["layers"]:
        own = {
            field: weights[name]
            for field in layer.get("parameters", kind(layer["type"]).parameter_fields)
            if (name := f"{layer['name']}.{field}") in weights
        }
        for field, array in own.items():
            ties = [tie for tie, shape in earlier if shape == array.shape]
            if ties and field not in ("mean", "std", "variance", "min", "max"):
                layer.get("parameters", layer)[field] = pick(rng, ties)
        for field, array in own.items():
            tie = {"same_as": f"{layer['name']}.{field}"}
            earlier += [(tie, array.shape)]
            earlier += [(tie | {"transpose": True}, array.swapaxes(0, 1).shape)] if array.ndim > 1 else []


@given(seeds)
def test_the_second_implementation_agrees_on_shared_parameters_and_several_losses(seed):
    rng = np.random.default_rng(seed)
    plain = network(spec := random_spec(rng, widest=2))
    x = random_rows(rng, plain, 3)
    share_parameters(rng, spec, plain.weights)
    values = [name for name in plain.trace(x) if "." in name]
    last = {"from": spec["layers"][-1]["name"], "loss": spec["loss"]}
    ends = [last, last, *({"from": pick(rng, values), "loss": pick(rng, ["mse", "mae"])} for _ in range(3))]
    spec["outputs"] = {f"y{n}": ends[place] for n, place in enumerate(rng.permutation(len(ends)))}
    net = network(spec)
    target = {key: rng.uniform(size=y.shape).astype(y.dtype) for key, y in net(x).items()}
    assert bits(net.trace(x, target, gradients=True)) == bits(second_implementation.trace(spec, x, target))


@pytest.mark.parametrize("rounding", ROUNDINGS)
@given(seeds)
@settings(max_examples=max(settings().max_examples // 10, 1))
def test_the_second_implementation_agrees_on_random_integer_networks(rounding, seed):
    rng = np.random.default_rng(seed)
    spec = random_integer_spec(rng, rounding) | {"dtype": pick(rng, ["float32", "float64"])}
    x = rng.normal(0, 2, (2, 2, 3, 4)).astype(spec["dtype"])
    assert bits(network(spec).trace(x)) == bits(second_implementation.trace(spec, x))
