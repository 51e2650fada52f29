"""The conformance set holds the released bits. A change that fails here breaks users' saved records."""

from pathlib import Path

import numpy as np
import pytest
import yaml
from conformance import integers, second_implementation
from hypothesis import given, settings
from random_integers import random_integer_spec
from random_networks import (
    ACTIVATIONS,
    KINDS,
    LOSSES,
    network,
    random_rows,
    random_spec,
    random_targets,
    seeds,
)

import nnspec
from nnspec.layers import kind, kind_names
from nnspec.layers.integers.fields import ROUNDINGS
from nnspec.layers.parameter import INITIALIZER_NAMES, Initializer

HERE = Path(__file__).parent
every_file = pytest.mark.parametrize(
    "path", sorted(HERE.glob("float*/*.yaml")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)


def bits(trace):
    return {name: (values.shape, values.tobytes()) for name, values in trace.items()}


@every_file
def test_the_record_verifies(path, engine):
    verification = nnspec.load(path, engine=engine).verify()
    assert verification, verification
    assert verification.checked and verification.tolerance is None


@every_file
def test_a_second_implementation_gives_the_record(path):
    spec = yaml.safe_load(path.read_text("utf-8"))
    record = {name: np.array(values, spec["dtype"]) for name, values in spec["record"].items()}
    assert bits(second_implementation.trace(spec, record["input"], record["target"])) == bits(record)


@given(seeds)
def test_the_second_implementation_agrees_on_random_networks(seed):
    rng = np.random.default_rng(seed)
    net = network(spec := random_spec(rng, widest=4))
    x, target = random_rows(rng, net, 3), random_targets(rng, net, 3)
    assert bits(net.trace(x, target, gradients=True)) == bits(second_implementation.trace(spec, x, target))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_set_covers_the_format(dtype):
    specs = [nnspec.load(path).spec for path in (HERE / dtype).glob("*.yaml")]
    layers = [layer for spec in specs for layer in spec.layers]
    parameters = [getattr(layer, field) for layer in layers for field in layer.parameter_fields]
    assert {spec.dtype for spec in specs} == {dtype}
    assert {layer.type for layer in layers} == set(KINDS)
    assert {layer.activation.type for layer in layers} == set(ACTIVATIONS)
    assert {value.type for value in parameters if isinstance(value, Initializer)} == set(INITIALIZER_NAMES)
    assert {spec.loss for spec in specs} == set(LOSSES)


def integer_file(rounding):
    return HERE / "int8" / f"{rounding}.yaml"


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_the_integer_record_verifies(rounding, engine):
    test_the_record_verifies(integer_file(rounding), engine)


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_a_second_implementation_gives_the_integer_record_by_its_rounding_alone(rounding):
    spec = yaml.safe_load(integer_file(rounding).read_text("utf-8"))
    record = {name: np.array(values, np.float32) for name, values in spec["record"].items()}
    for other in ROUNDINGS:
        found = integers.trace(spec | {"rounding": other}, record["input"])
        same = bits({name: values.astype(np.float32) for name, values in found.items()}) == bits(record)
        assert same == (other == spec["rounding"] == rounding), other


@pytest.mark.parametrize("rounding", ROUNDINGS)
@given(seeds)
@settings(max_examples=max(settings().max_examples // 10, 1))
def test_the_second_implementation_agrees_on_random_integer_networks(rounding, seed):
    rng = np.random.default_rng(seed)
    spec, x = random_integer_spec(rng, rounding), rng.normal(0, 2, (2, 2, 3, 4)).astype(np.float32)
    assert bits(network(spec).trace(x)).items() >= bits(integers.trace(spec, x)).items()


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_the_set_covers_the_integer_kinds(rounding):
    layers = nnspec.load(integer_file(rounding)).spec.layers
    assert {layer.type for layer in layers} >= {name for name in kind_names() if kind(name).integer_form}
