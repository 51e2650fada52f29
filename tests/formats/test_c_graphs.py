"""The C export of several inputs and outputs, shared parameters and free lengths."""

import re

import numpy as np
import pytest
from c_exports import called, saved, selftest
from exported_graphs import AGENT, TIED

import nnspec

RNG = np.random.default_rng(0)
ROWS = {"picture": RNG.normal(size=(3, 2, 3)), "speed": RNG.normal(size=(3, 2))}
TARGETS = {"action": ["left", "right", "left"], "value": [1, 2, 3]}
FREE = "{seed: 1, input: [2, null], layers: [{type: conv, filters: 3, kernel: 3, stride: 2, padding: same}]}"


def test_a_program_passes_each_input_and_output_on_its_own(tmp_path):
    net = nnspec.loads(AGENT)
    printed = called(
        saved(net, tmp_path),
        """float picture[AGENT_INPUT_PICTURE] = {1, 2, 3, 4, 5, 6}, speed[AGENT_INPUT_SPEED] = {-1, 0.5};
        float action[AGENT_OUTPUT_ACTION], value[AGENT_OUTPUT_VALUE], logits[2], again[1], seen[2];
        float work[AGENT_WORK];
        agent_run(picture, speed, action, value, logits, again, seen, work);
        printf("%.9g %.9g %.9g %.9g ", action[0], action[1], value[0], logits[0]);
        printf("%.9g %.9g %.9g %.9g ", logits[1], again[0], seen[0], seen[1]);""",
    )
    expected = np.concatenate(list(net([[1, 2, 3], [4, 5, 6]], [-1, 0.5]).values()))
    assert np.array(printed, np.float32).tobytes() == expected.tobytes()


@pytest.mark.parametrize("name", [None, "output.logits", "output.seen", "loss", "input.speed.grad"])
def test_the_selftest_checks_a_record_of_several_ends(name, tmp_path):
    net = nnspec.loads(AGENT)
    record = {key: np.array(values) for key, values in net.trace(ROWS, TARGETS, gradients=True).items()}
    if name:
        record[name].flat[-1] = np.nextafter(record[name].flat[-1], np.float32(99))
    assert selftest(saved(net, tmp_path, record=record)) == bool(name)


def test_gradients_without_a_loss(tmp_path):
    net = nnspec.loads(
        "{seed: 1, inputs: {a: 1, b: 1}, layers: [{type: formula, formula: a * sin(b)}, {units: 1}]}"
    )
    record = dict(net.trace({"a": [[1], [2]], "b": [[3], [4]]}, gradients=True))
    assert selftest(saved(net, tmp_path, record=record)) == 0
    record["dense1.weights.grad"] = record["dense1.weights.grad"] / 2
    assert selftest(saved(net, tmp_path, record=record)) == 1


def test_keys_that_c_cannot_tell_apart(tmp_path):
    net = nnspec.loads("""
        inputs: {a: 1, A: 2, a-: 3, 層: 4}
        layers: [{type: concat, name: input_a, from: [a, A, a-, 層]}]
        outputs: {層: input_a, 隠: input_a, work: input_a}
    """)
    assert selftest(saved(net, tmp_path)) == 0


@pytest.mark.parametrize("layout", ["out_in", "in_out"])
def test_a_shared_parameter_is_one_array(layout, tmp_path):
    net = nnspec.loads(f"layout: {layout}\n{TIED}")
    trace = net.trace(RNG.normal(size=(2, 4, 80)), RNG.normal(size=(2, 80)), gradients=True)
    path = saved(net, tmp_path, record=trace)
    assert selftest(path) == 0
    shipped = path.read_text("utf-8").partition("---- The self-test")[0]
    sizes = re.findall(r"static const nn_real \w+\[(\d+)\]", shipped)
    assert sorted(map(int, sizes)) == sorted(values.size for values in net.weights.values())


def test_a_free_length_is_the_records_or_the_given_one(tmp_path):
    net = nnspec.loads(FREE)
    with pytest.raises(nnspec.FileError, match=r"has a free length.*--shape 1,2,32"):
        saved(net, tmp_path)
    net.save(spec := tmp_path / "net.yaml", record=net.trace(np.ones((2, 5))))
    for length, network, record in (
        (5, nnspec.load(spec), None),
        (7, nnspec.load(spec), net.trace(np.ones((2, 7)))),
        (9, nnspec.load(spec, shapes=[(1, 2, 9)]), None),
    ):
        path = saved(network, tmp_path, record=record)
        assert selftest(path) == 0
        assert f"#define NET_INPUTS {2 * length}\n" in path.read_text("utf-8")
