"""The weights' update in a worked sum, and what a notebook shows."""

import re
from types import SimpleNamespace

import numpy as np
import pytest

import nnspec
from nnspec.formats.examples import examples


def updates(text):
    """Each `new` cell's value, by layer."""
    return {
        (section.split()[0], name): float(value.replace("−", "-"))
        for section in text.split("Update of layer ")[1:]
        for name, value in re.findall(r"new (\S+\]) = .* = (\S+)$", section, re.MULTILINE)
    }


def test_the_update_has_mazurs_published_weights():
    found = updates(nnspec.load("example:mazur").explain(rate=0.5, digits=12).text())
    published = {
        "hidden": [0.149780716, 0.19956143, 0.24975114, 0.29950229],
        "output": [0.35891648, 0.408666186, 0.511301270, 0.561370121],
    }
    for layer, weights in published.items():
        assert [found[layer, f"W[{i}][{j}]"] for i, j in np.ndindex(2, 2)] == pytest.approx(weights, abs=1e-8)


@pytest.mark.parametrize(("layout", "rule"), [("out_in", "∂L/∂z · xᵀ"), ("in_out", "xᵀ · ∂L/∂z")])
def test_the_update_is_trains_step_in_either_layout(layout, rule):
    layer = "{name: h, units: 2, activation: tanh}"
    net = nnspec.loads(
        f"{{seed: 3, dtype: float32, layout: {layout}, input: 3, layers: [{layer}], loss: mse}}"
    )
    x, target = [[0.3, -1, 2]], [[0.5, -0.5]]
    text = net.explain(x, target, rate=0.1, digits=17).text()
    trained, found = (
        net.train(x, target, optimizer="sgd", rate=0.1, epochs=1).weights["h.weights"],
        updates(text),
    )
    assert [np.float32(found["h", f"W[{i}][{j}]"]) for i, j in np.ndindex(trained.shape)] == list(
        trained.flat
    )
    assert f"∂L/∂W = {rule}\n" in text


def test_every_example_with_gradients_has_an_update_in_each_format():
    for net in (nnspec.load(f"example:{name}") for name in examples()):
        if (
            net.record
            and net.names.trainable
            and net.names.targets
            and set(net.names.targets) <= set(net.record)
        ):
            sums = net.explain(rate=0.1)
            assert all("Update of layer" in text for text in (sums.text(), sums.markdown(), sums.latex()))


@pytest.mark.parametrize("rate", ["0", "-1", "nan", "inf"])
def test_a_rate_is_positive(cli, rate):
    assert "a positive number" in cli("explain", "example:mazur", "--rate", rate, status=2).output


def shown(value):
    texts = []
    value._repr_pretty_(SimpleNamespace(text=texts.append), False)
    return "".join(texts)


def test_a_trace_and_a_summary_show_themselves():
    net = nnspec.load("example:xor")
    assert "hidden.out: 1×2\n  [[2. 1.]]" in shown(net.trace([1, 1]))
    assert shown(net.info()) == net.info() and isinstance(net.info(), str)
    deep = nnspec.loads(f"{{seed: 1, input: 3, layers: {[{'units': 3}] * 100}}}").trace(np.ones((500, 3)))
    assert "... 62 more ..." in shown(deep) and len(shown(deep).splitlines()) < 400


def test_a_picture_has_the_digits_that_are_asked_for():
    picture = nnspec.load("example:mazur").draw(digits=4)
    assert ">0.5933<" in picture.svg() and 'sigmoid(0.3775) = 0.5933"' in picture.html()
    with pytest.raises(nnspec.NnspecError, match="digits must be"):
        nnspec.load("example:mazur").draw(digits=0)
