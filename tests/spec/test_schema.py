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
