"""The small languages inside a spec: each gives the right result or an NnspecError. See `fuzzing.py`."""

import json
from contextlib import suppress
from fractions import Fraction

import numpy as np
import pytest
from fuzz.test_specs import damaged_text
from fuzzing import generators

import nnspec
from nnspec.editing import plain_spec
from nnspec.layers.formulas.parser import parse

pytestmark = pytest.mark.filterwarnings("ignore::nnspec.NnspecWarning")


def attempt(action, *arguments, **keywords):
    with suppress(nnspec.NnspecError):
        return action(*arguments, **keywords)
    return None


def soup(rng, words, most):
    return "".join(rng.choices(words, k=rng.randint(1, most)))


def loaded(data, **settings):
    """By way of text. What loads is saved as itself."""
    if net := attempt(nnspec.loads, json.dumps(data, ensure_ascii=False), engine="numpy", **settings):
        assert nnspec.loads(net.dumps()).fingerprint == net.fingerprint, data
    return net


def test_formulas():
    odd = [*"`.,eE_ \n²×−≤٣é\u0301\0", "x.pre", "`x`", "1e999", "1e-999", "where(", "elu(", "pi", "input"]
    usual = [*"xxxx()+-*/<", "**", "==", "2", "0.5", "abs(", "max(x,", ")"]
    accepted = 0
    for seed, rng in generators(3000):
        text = soup(rng, usual + odd * (seed % 2), 9)
        if not (net := loaded({"input": 1, "layers": [{"type": "formula", "formula": text}]})):
            continue
        accepted += 1
        assert parse(str(parse(text))) == parse(text), text
        found = net([1.5])
        with suppress(ArithmeticError, SyntaxError, TypeError):  # Python has other rules for those.
            expected = eval(text, {"x": 1.5}) if seed % 2 == 0 else np.nan
            if not isinstance(expected, complex) and np.isfinite(float(expected)):
                assert found == pytest.approx(float(expected)), text
    assert accepted


def test_fractions():
    accepted = 0
    for _, rng in generators(1500):
        text = soup(rng, [*"0123456789//.-+− e_٣", "9" * 39, "0" * 39], 6)
        value = rng.choice([text, [text], [1, text], [[text], [text]]])
        if net := loaded({"input": 1, "layers": [{"type": "constant", "value": value}]}):
            accepted += 1
            above, below = map(Fraction, text.replace("−", "-").split("/"))
            assert net([0]).flat[-1] == float(above / below), text
    assert accepted


def _entries(rng, depth):
    def name():
        return rng.choice(
            ["a", "a", "b", "b", "x", "input", "input", "a_0_a", "a_0", "block1", "dense1", "a.pre"]
        )

    def entry():
        kinds = [
            {"units": 2, "activation": "tanh"},
            {"weights": {"same_as": f"{name()}.weights"}},
            {"type": "add", "from": [name(), "input"]},
            {"type": "formula", "formula": f"x * {name()}"},
            {"type": "formula", "formula": f"{name()} + a", "parameters": {"a": "uniform"}},
            {"type": "rnn", "units": 2, **rng.choice([{}, {"state": name()}])},
        ]
        if depth and rng.random() < 0.5:
            kinds = [{"type": "block", "repeat": rng.randint(1, 2), "layers": _entries(rng, depth - 1)}]
        return {key: name() for key, p in (("name", 0.4), ("from", 0.15)) if rng.random() < p} | rng.choice(
            kinds
        )

    return [entry() for _ in range(rng.randint(1, 3))]


def test_blocks():
    """Written out, as training and `cut` write them, they are the same network."""
    accepted, x = 0, [[0.5, -1]]
    for _, rng in generators(600):
        data = {"seed": 1, "layout": "out_in", "input": [1, 2], "layers": _entries(rng, 2)}
        if not (net := loaded(data)):
            continue
        accepted += 1
        for other in (nnspec.loads(net.dumps(explicit=True)), net.derive(plain_spec(net, {}))):
            assert other.fingerprint == net.fingerprint, data
        last = rng.choice(net.layers).name
        if part := attempt(net.cut, stop=last):
            assert nnspec.loads(part.dumps())(x).tobytes() == net.trace(x)[f"{last}.out"].tobytes(), data
    assert accepted


def _from_file(folder, reference):
    net = loaded({"input": 1, "layers": [{"type": "constant", "value": reference}]}, folder=folder)
    return net and net([0])


def test_slices(tmp_path):
    whole, accepted = np.arange(60.0).reshape(3, 4, 5), 0
    np.save(tmp_path / "w.npy", whole)
    (tmp_path / "w.json").write_text(json.dumps(whole.tolist()))
    for _, rng in generators(600):
        text = soup(rng, [*"0123:::,,- ", *"._+[٣", "9" * 30, "..."][: rng.choice([11, 99])], 7)
        found = _from_file(tmp_path, {"file": rng.choice(["w.npy", "w.json"]), "slice": text})
        if found is not None:
            accepted += 1
            with suppress(SyntaxError):  # Python takes no 01.
                expected = eval(f"whole[{text}]", {"whole": whole})
                assert found.tolist() == np.atleast_1d(expected).tolist(), text
    assert accepted


def test_parameter_files(tmp_path):
    texts = {
        "w.csv": ["1,2\n3,4\n", "a;b\n1,5;2\n3;4\n", '"","a"\n"r",1e3\n', "1 2 3\n"],
        "w.json": [
            '{"h": [{"w": [[1, 2], [3, 4]]}, {"w": [1, "1/2"]}]}',
            "[[[1.5, 2]], [3]]",
            '{"w": [1, 2]}',
        ],
    }
    outcomes = set()
    for _, rng in generators(500):
        name = rng.choice(list(texts))
        text = damaged_text(rng, rng.choice(texts[name]))
        (tmp_path / name).write_text(text, rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16"]))
        more = rng.choice([{}, {}, {"key": "h.0.w"}, {"key": "h.1.w"}, {"slice": "0"}, {"header": False}])
        found = _from_file(tmp_path, {"file": name, **more})
        assert found is None or np.isfinite(found).all(), text
        outcomes.add(found is None)
    assert outcomes == {True, False}


def test_tokens():
    letters, accepted = [*"ab1 ,;\n'#é\u0301", "null", "-", "0", "."], 0
    for _, rng in generators(500):
        words = list(dict.fromkeys(soup(rng, letters, rng.choice([1, 3])) for _ in range(4)))
        layer = {"type": "embedding", "weights": [[n] for n in range(20)]}
        given = rng.choice([words, words, "".join(words)])
        if not (net := loaded({"input": {"shape": [None], "tokens": given}, "layers": [layer]})):
            continue
        accepted += 1
        tokens = net.spec.input.tokens
        numbers = rng.choices(range(len(tokens)), k=rng.randint(2, 4))
        assert net([tokens[n] for n in numbers]).ravel().tolist() == numbers, tokens
        text = soup(rng, letters + words, 4)
        found = attempt(net, rng.choice([text, [text], [text, 1], [[text], [text]], np.array([text]), ""]))
        assert found is None or found.max() < len(tokens), (tokens, text)
    assert accepted
