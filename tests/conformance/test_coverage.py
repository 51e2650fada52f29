"""Whatever the format gains fails here until a file of the conformance set has it."""

from functools import cache
from pathlib import Path

import pytest

import nnspec
from nnspec.layers import kind, kind_names
from nnspec.layers.activation import Activation
from nnspec.layers.formulas.functions import FUNCTIONS, OPERATORS
from nnspec.layers.formulas.tree import Call
from nnspec.layers.integers.fields import ROUNDINGS
from nnspec.layers.layer import Layer
from nnspec.layers.parameter import INITIALIZER_NAMES, Initializer, SameAs
from nnspec.spec.blocks import Block
from nnspec.spec.ends import LOSS_NAMES

WITHOUT_BITS = {"name", "description", "source", "license", "output", "train", "counter"}
both_dtypes = pytest.mark.parametrize("folder", ["float32", "float64"])


@cache
def networks(folder):
    return [nnspec.load(path) for path in (Path(__file__).parent / folder).glob("*.yaml")]


def layers(*nets):
    return [node.given for net in nets for node in net.layers]


def unstated(model, instances):
    return set(model.model_fields).difference(*(each.model_fields_set for each in instances))


@both_dtypes
def test_every_key_of_a_spec_and_of_a_block(folder):
    specs = [net.spec for net in networks(folder)]
    assert {spec.dtype for spec in specs} == {folder}
    assert unstated(nnspec.ModelSpec, specs) - WITHOUT_BITS == {"rounding"}
    blocks = [entry for spec in specs for entry in spec.layers if isinstance(entry, Block)]
    assert unstated(Block, blocks) <= WITHOUT_BITS


@both_dtypes
@pytest.mark.parametrize("name", kind_names())
def test_every_kind_with_each_option_and_choice(name, folder):
    own = [layer for layer in layers(*networks(folder), *networks("int8")) if layer.type == name]
    assert name in ("quantize", "dequantize", *(layer.type for layer in layers(*networks(folder))))
    assert own and unstated(kind(name), own) <= set(Layer.model_fields)
    for field, schema in kind(name).model_json_schema()["properties"].items():
        if "enum" in schema:
            assert {getattr(layer, field) for layer in own} == set(schema["enum"]), field


@both_dtypes
def test_every_activation_and_loss(folder):
    assert {layer.activation.type for layer in layers(*networks(folder))} == set(Activation.defaults)
    assert {net.spec.loss for net in networks(folder)} == {*LOSS_NAMES, None}


@both_dtypes
def test_every_function_and_operator_of_a_formula(folder):
    parts = [
        part for layer in layers(*networks(folder)) if layer.type == "formula" for part in layer.tree.walk()
    ]
    assert {part.function for part in parts if isinstance(part, Call)} == {*FUNCTIONS, *OPERATORS}


@both_dtypes
def test_every_initializer_and_way_to_share(folder):
    given = [value for layer in layers(*networks(folder)) for value in layer.given_parameters().values()]
    assert {value.type for value in given if isinstance(value, Initializer)} == set(INITIALIZER_NAMES)
    for model in (Initializer, SameAs):
        assert not unstated(model, [value for value in given if isinstance(value, model)])


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_every_integer_kind_and_activation_in_each_rounding(rounding):
    own = layers(*(net for net in networks("int8") if net.spec.rounding == rounding))
    assert {layer.type for layer in own} == {name for name in kind_names() if kind(name).integer_form}
    assert {layer.activation.type for layer in own} == set(Activation.defaults)
