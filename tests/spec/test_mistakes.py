"""Each mistake in a spec gets one message, with its line, its cause and a way out."""

import numpy as np
import pytest

import nnspec


def problems(text):
    with pytest.raises(nnspec.SpecError) as raised:
        nnspec.loads(text)
    return raised.value.problems


def with_layers(*layers, top="input: 2"):
    """A spec whose first layer is on line 4."""
    return f"seed: 1\n{top}\nlayers:\n" + "".join(f"  - {layer}\n" for layer in layers)


IMAGE = "input: [2, 4, 4]"


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("input: 2\nlayers:\n  - {units:3}", 3, "space after the colon"),
        ("input: 2\nlayers:\n  - units:3", 3, "space after the colon"),
        ("input: 2\nlayers:\n\t- units: 3", 3, "tab"),
        ("input:\u00a02\nlayers: [{units: 2}]", 2, "no-break"),
        ("```yaml\ninput: 2\n```", 1, "```"),
        ("input: 2\nlayers: [{units: 2}\nseed: 1", 2, "missing comma, colon, bracket"),
        ("input: 2\nseed: 1\ninput: 3", 3, "twice, on lines 1 and 3"),
        ("input: 2\nlayers: &a [*a]", 2, "complete &a"),
        ("input: 2\n---\ninput: 3", 2, "second document"),
        ("input: 2\nname: \x07", 2, "U+0007"),
        ("input: !!float abc", 1, "not a !!float"),
        ("input: !!python/object/apply:os.getcwd []", 1, "tag"),
        ("# nothing\n", 1, "no spec"),
        ("- 1", 1, "expected keys"),
        ("input: 2\nnnspec: 3\nnew_key: 1", 2, "format version 3"),
        ("nnspec: true\n" + with_layers("units: 1"), 1, "whole number, not true"),
        (with_layers("units: 1", top="input: [None, 2]"), 2, "no batch axis"),
        (with_layers("units: 1", top="input: {shape: 2, names: [a, a]}"), 2, "twice"),
        (with_layers("units: 1", top="input: {shape: 2, names: [a]}"), 2, "1 name(s) for 2"),
        (with_layers("units: 1").replace("seed: 1", "seed: 18446744073709551616"), 1, "at most"),
        (with_layers("units: 1").replace("seed: 1", "seed: " + "9" * 5000), 1, "whole number"),
        (with_layers("units: 1").replace("seed: 1", ""), 1, "needs a seed"),
        (with_layers("units: true"), 4, "whole number, not true"),
        (with_layers('units: "3"'), 4, "without quotes"),
        (with_layers("units: 2\n    bias:"), 5, "no value"),
        (with_layers("units: 2\n    activaton: relu"), 5, "did you mean 'activation'"),
        (with_layers("{units: 2, activation: ReLU}"), 4, "did you mean 'relu'"),
        (with_layers("{units: 2, activation: {type: elu, slope: 2}}"), 4, "it takes alpha"),
        (with_layers("{units: 2, activation: {type: elu, alhpa: 2}}"), 4, "did you mean 'alpha'"),
        (with_layers("{units: 2, activation: {type: softmax, axis: 1}}"), 4, "no axis 1"),
        (with_layers("{units: 2, bias: {type: uniform, low: 2}}"), 4, "above high"),
        (with_layers("{units: 2, bias: [1 2]}"), 4, "commas between"),
        (with_layers("{units: 2, bias: 1:30}"), 4, "expected a number"),
        (with_layers("{units: 2, bias: 2024-13-45}"), 4, "expected a number"),
        (with_layers("{units: 2, bias: true}"), 4, "not true"),
        (with_layers("{units: 2, bias: [1, true]}"), 4, "not true"),
        (with_layers("{units: 2, bias: [1, .nan]}"), 4, "finite"),
        (with_layers("{units: 2, bias: [1, 1e999]}"), 4, "finite"),
        (with_layers("{units: 3, bias: [[1], [2]]}"), 4, "needs [3]"),
        (with_layers("weights:\n    - [1, 2]\n    - [3]"), 6, "first row has 2"),
        (with_layers("weights: [[1, 1e39]]") + "dtype: float32", 4, "too large for float32"),
        (with_layers("weights: [[1, 2, 3], [4, 5, 6]]"), 4, "fits when transposed"),
        (with_layers("weights: [[1, 2], [4, 5]]"), 1, "layout: out_in"),
        (with_layers("activation: relu"), 4, "add units"),
        (with_layers("type: conv2d"), 4, "did you mean 'conv'"),
        (with_layers("{units: 1, name: a.b}"), 4, "only letters"),
        (with_layers("{units: 1, name: loss}"), 4, "taken"),
        (with_layers("{units: 1, name: output}", "units: 1"), 4, "only the last"),
        (with_layers("{units: 1, name: dense2}", "units: 1"), 5, "earlier layer is called"),
        (with_layers("{units: 1, name: é}", "{units: 1, name: e\u0301}"), 5, "earlier layer is called"),
        (with_layers("units: 1", "{units: 1, from: input}"), 4, "no layer reads it"),
        (with_layers("{units: 1, from: dense2}", "units: 1"), 4, "does not come before"),
        (with_layers("units: 1", "{units: 1, from: dens1}"), 5, "did you mean 'dense1'"),
        (with_layers("units: 3", "{type: add, from: [input, dense1]}"), 5, "cannot join"),
        (with_layers("type: add"), 4, "two or more"),
        (with_layers("{type: conv, filters: 1, kernel: 1}"), 4, "reshape"),
        (with_layers("{type: conv, filters: 1, kernel: 5}", top=IMAGE), 4, "add padding"),
        (with_layers("{type: conv, filters: 3, kernel: 1, groups: 2}", top=IMAGE), 4, "must divide"),
        (with_layers("{type: max_pool, size: 2, padding: 2}", top=IMAGE), 4, "nothing but padding"),
        (with_layers("{type: max_pool, stride: 2}", top=IMAGE), 4, "global"),
        (with_layers("{type: reshape, shape: [3, -1]}", top=IMAGE), 4, "does not hold the 32"),
        (with_layers("{type: transpose, axes: [0, 0, 1]}", top=IMAGE), 4, "once"),
        (with_layers("{type: slice, stop: 3}"), 4, "no part of"),
        (with_layers("{type: normalize, mean: 0, std: [1, 0]}"), 4, "zero"),
        (with_layers("{type: clip, min: 1, max: 0}"), 4, "above max"),
        (with_layers("{type: batchnorm, variance: -1}"), 4, "above zero"),
        (with_layers("{type: scale, factor: he_normal}"), 4, "only dense and conv"),
        (with_layers("units: 2") + "loss: cross_entropy", 5, "needs softmax"),
        (with_layers("units: 2") + "output: {names: [a]}", 5, "has 2 values"),
        (with_layers("units: 2") + "record:\n  input: [1, 2]\n  outptu: [1, 2]", 7, "did you mean 'output'"),
        (with_layers("units: 2") + "record:\n  input: [1, 2]\n  output: [[1, 2], [3, 4]]", 7, "2 row(s)"),
        (with_layers("units: 2") + "record:\n  input: [1, 2]\n  loss: 1", 7, "needs `target`"),
        (with_layers("units: 2") + "record:\n  output: [1, 2]", 5, "required"),
    ],
)
def test_one_mistake_gives_one_located_message(text, line, words):
    (problem,) = problems(text)
    assert (problem.line, words in str(problem)) == (line, True), problem


def test_several_mistakes_are_reported_together(tmp_path):
    path = tmp_path / "net.yaml"
    path.write_text(
        with_layers("{name: first, units: 0}", "{units: 1, activation: rleu}") + "los: mse", "utf-8"
    )
    with pytest.raises(nnspec.SpecError) as raised:
        nnspec.load(path)
    assert str(raised.value).splitlines() == [
        f"{path}:4: layer first: units: must be at least 1",
        f"{path}:5: layer dense2: activation: unknown activation 'rleu'; did you mean 'relu'?",
        f"{path}:6: los: unknown key; did you mean 'loss'?",
    ]


def test_messages_stay_short():
    assert len(problems(with_layers(f"weights: {[['x'] * 500] * 100}"))) == 1
    with pytest.raises(nnspec.SpecError) as raised:
        nnspec.loads(with_layers(*["units: x"] * 100))
    assert str(raised.value).splitlines()[20:] == ["... and 80 more"]


@pytest.mark.parametrize(
    "array", [np.ones((1, 2), complex), np.array([["1", "2"]]), np.zeros((1, 2), "M8[s]")]
)
def test_arrays_of_other_things_than_numbers(array):
    with pytest.raises(nnspec.SpecError, match="expected real numbers"):
        nnspec.ModelSpec(input=2, layers=[{"weights": array}])


def test_replace_validates():
    with pytest.raises(nnspec.SpecError, match="seed"):
        nnspec.load("example:xor").spec.replace(seed=-1)


@pytest.mark.parametrize("layer", ["type: relu", "type: ReLU", "relu"])
def test_an_activation_in_place_of_a_layer(layer):
    (problem,) = problems(with_layers("units: 2", layer))
    assert problem.line == 5
    assert "`activation: relu`" in problem.cause


@pytest.mark.parametrize(
    "name", ["sign", "relu6", "prelu", "celu", "hardtanh", "log_sigmoid", "softmin", "tan"]
)
def test_another_function_is_no_misspelling(name):
    (problem,) = problems(with_layers(f"{{units: 2, activation: {name}}}"))
    assert "choose from" in problem.cause
    assert "step" in problem.cause


@pytest.mark.parametrize(
    ("layer", "meant"),
    [
        ("activation: LeakyReLU", "leaky_relu"),
        ("activation: sigmod", "sigmoid"),
        ("activation: tahn", "tanh"),
        ("type: MaxPool2d", "max_pool"),
        ("type: Linear", "dense"),
    ],
)
def test_another_spelling(layer, meant):
    assert f"did you mean {meant!r}" in problems(with_layers(layer))[0].cause


@pytest.mark.parametrize(
    ("fields", "nested"),
    [
        ("weights: [[1, 0], [0, 1]]", True),
        ("weights: [[[1, 0], [0, 1]]]", True),
        ("weights: [[[[1, 0], [0, 1]]]]", False),
        ("filters: 1, kernel: [2, 2]", False),
    ],
)
def test_an_image_without_its_channel_axis(fields, nested):
    (problem,) = problems(with_layers(f"{{type: conv, {fields}}}", top="input: [3, 3]"))
    assert "[1, 3, 3]" in problem.cause
    assert ("[1, 1, 2, 2]" in problem.cause) == nested
