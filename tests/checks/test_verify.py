import numpy as np
import pytest
from hypothesis import given
from random_networks import network, pick, random_rows, random_spec, random_targets, seeds

import nnspec
from nnspec.formats.examples import examples


@pytest.mark.parametrize("name", examples())
def test_every_example_has_a_record_that_holds(name):
    result = nnspec.load(f"example:{name}").verify()
    assert result
    assert result.checked


@given(seeds)
def test_one_ulp_is_found_and_named(seed):
    rng = np.random.default_rng(seed)
    net = network(random_spec(rng))
    trace = net.trace(random_rows(rng, net, 2), random_targets(rng, net, 2), gradients=True)
    name = pick(rng, [name for name in trace if name not in ("input", "target")])
    values, index = trace[name].copy(), tuple(int(rng.integers(length)) for length in trace[name].shape)
    values[index] = np.nextafter(values[index], values.dtype.type(np.inf))
    result = nnspec.loads(net.dumps(record={**trace, name: values})).verify()
    assert not result
    assert (result.first.name, result.first.index, result.differing) == (name, index, 1)


@pytest.mark.parametrize(
    ("x", "recorded", "tolerance", "holds"),
    [
        (0.5, 0.509, 0.01, True),
        (0.5, 0.511, 0.01, False),
        (200, 201.9, 0.01, True),
        (200, 202.1, 0.01, False),
        (0.0, -0.0, 0, True),
        (0.0, -0.0, None, False),
        (1e308, 1e308, 1e9, True),
    ],
)
def test_tolerance(x, recorded, tolerance, holds):
    record = {"input": [x], "output": [recorded], "tolerance": tolerance}
    assert bool(network({"input": 1, "layers": [{"type": "flatten"}], "record": record}).verify()) == holds


def test_an_overflow_never_passes_as_close():
    record = {"input": [1e308], "output": [1], "tolerance": 1}
    assert not network({"input": 1, "layers": [{"type": "scale", "factor": 9}], "record": record}).verify()


def test_a_record_must_have_what_is_required(cli, tmp_path):
    net = nnspec.load("example:mazur")
    net.save(tmp_path / "ends.yaml", record=net.trace([0.05, 0.1], names=["input", "output"]))
    assert nnspec.load(tmp_path / "ends.yaml").verify(require="output")
    result = cli("verify", str(tmp_path / "ends.yaml"), "--require", "all", status=1)
    assert "incomplete: hidden.out not recorded" in result.stdout
    assert not network({"input": 1, "layers": [{"units": 1}], "seed": 1}).verify(require="output")
