import json

import jsonschema
import numpy as np
import pytest
import yaml
from hypothesis import given
from random_networks import KINDS, network, random_spec, seeds

from nnspec.formats.examples import examples
from nnspec.spec.schema import json_schema

SCHEMA = json_schema()
VALIDATOR = jsonschema.Draft202012Validator(SCHEMA)


def test_it_is_a_schema_that_offers_every_choice():
    VALIDATOR.check_schema(SCHEMA)
    assert all(
        f'"{word}"' in json.dumps(SCHEMA) for word in (*KINDS, "gelu_tanh", "he_normal", "half_sse", "adam")
    )


@pytest.mark.parametrize("name", examples())
def test_it_accepts_the_examples(name):
    VALIDATOR.validate(yaml.safe_load(examples()[name].read_text("utf-8")))


@given(seeds)
def test_it_accepts_what_is_saved(seed):
    VALIDATOR.validate(yaml.safe_load(network(random_spec(np.random.default_rng(seed), depth=2)).dumps()))


@pytest.mark.parametrize(
    "layer", [{"unit": 3}, {"units": "3"}, {"activation": "rleu"}, {"filters": 3}, {"type": "x"}]
)
def test_it_flags_mistakes(layer):
    assert not VALIDATOR.is_valid({"input": 2, "layers": [layer]})


@pytest.mark.parametrize(
    "text",
    [
        "{nnspec: 2, source: a paper, license: MIT, input: [null, 8]}",
        "{input: {shape: [2, null], tokens: abc}}",
        "{inputs: {a: [null], b: {names: [x]}}, outputs: {y: d.pre, z: {from: d, names: [u], loss: mse}}}",
        "{input: 1, layers: [{weights: [[1/2, 1]], bias: -1/3, activation: {type: elu, alpha: 1/2}}]}",
        "{input: 1, layers: [{weights: {same_as: d.weights, transpose: true}}]}",
        "{input: 1, layers: [{weights: {file: w.csv, header: false, slice: ':, 0'}, bias: {file: b.json, slice: 1}}]}",
        "{input: 1, layers: [{weights: {type: uniform, low: -3, high: 3, decimals: 0}}]}",
        "{input: 1, layers: [{type: block, repeat: 2, counter: n, layers: [{type: block, layers: [{units: 1}]}]}]}",
        "{input: 1, layers: [{type: formula, formula: a * x, parameters: {a: 1, b: {value: ones, shape: [2]}}}]}",
        "{inputs: {a: 1}, record: {input.a: [[1]], target.y: [left], loss: 1}}",
    ],
)
def test_it_accepts_version_2(text):
    VALIDATOR.validate({"layers": [{"units": 1}]} | yaml.safe_load(text))


@pytest.mark.parametrize(
    "ends",
    [{}, {"input": 1, "inputs": {"a": 1}}, {"input": 1, "output": {"names": ["a"]}, "outputs": {"y": "d"}}],
)
def test_it_wants_each_end_in_one_way(ends):
    assert not VALIDATOR.is_valid({"layers": [{"units": 1}], **ends})
