"""Damaged YAML and npz files raise nothing but NnspecError. NNSPEC_FUZZ_SECONDS makes the runs longer."""

import contextlib
import io
import re
import zipfile

import numpy as np
import pytest
from exported_graphs import AGENT, TIED, TRANSFORMER
from fuzz.families import FAMILIES
from fuzzing import generators
from random_networks import network, random_rows, random_spec, random_targets

import nnspec
from nnspec.formats.examples import examples

pytestmark = pytest.mark.filterwarnings("ignore::nnspec.NnspecWarning")

_WORDS = """
0 -1 1 2 3 7 -0.0 1e39 1e308 1e999 .nan 1e-320 3e38 1/3 1/0 99999999999 9223372036854775807 null true false same
[] {} [[]] [1] [[1]] [null] [0,1] [[0,1],[1]] [a] {a:1} {type:[1]} *a input output loss uniform he_normal
softmax dense conv add concat pad max_pool record target tolerance from file key name names shape
block repeat layers inputs outputs same_as transpose formula x parameters constant take indices lstm attention mask
state tokens positions quantize dequantize quantized scale zero_point uint8 rounding onnx weight_scale
"""
TOKENS = [
    *"[]{}:,-#&*!|>'\"%@`?\t\n\r\0\x85\u2028\ufeff\u00a0",
    *_WORDS.split(),
    *("&a ", "<<: ", "!!int ", "!!str ", "--- ", "? ", '"\\ud800"', '"\\0"', "{file: x.npy}"),
    *("9" * 400, str([1.5] * 70)),
]


@pytest.fixture(scope="module")
def networks():
    found = [nnspec.load(path) for path in examples().values()]
    for rng in map(np.random.default_rng, range(40)):
        net = network(random_spec(rng, widest=3))
        trace = net.trace(random_rows(rng, net, 1), random_targets(rng, net, 1), gradients=True)
        found.append(nnspec.loads(net.dumps(record=trace if len(found) % 3 == 0 else None)))
    for rng in map(np.random.default_rng, range(4)):
        found += [network(FAMILIES[name](rng)) for name in ("recurrent", "attention", "decoder", "integers")]
    return found + [nnspec.loads(text) for text in (AGENT, TIED, TRANSFORMER)] * 3


def damaged_text(rng, text):
    words = re.findall(r"[\w.+-]+|\s+|.", text)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(len(words))
        brackets = [i for i in range(at, min(at + 40, len(words))) if words[i] in "]}"]
        span = brackets[0] + 1 - at if words[at] in "[{" and brackets else rng.choice([0, 1, 1, 1, 3])
        words[at : at + span] = [rng.choice(rng.choice([TOKENS, words]))]
    return "".join(words)


def use(load):
    """Whether it loaded. What loads must also run, and save as itself."""
    with contextlib.suppress(nnspec.NnspecError):
        net = load()
        names = net.names
        if sum(names.views[name].size for name in (*names.forward, *names.parameters)) < 20_000:
            net.verify(), net.info()
            x = {each.key: np.ones((1, *each.shape)) for each in names.inputs}
            targets = {each.key: np.ones((1, *each.shape)) for each in names.outputs if each.loss}
            trace = net.trace(x, targets or None)
            saved = net.dumps(record=trace)
            try:
                assert nnspec.loads(saved).fingerprint == net.fingerprint
            except nnspec.NnspecError as error:
                raise AssertionError(saved) from error
        return True
    return False


def test_yaml(networks):
    texts, outcomes = [net.dumps() for net in networks], set()
    for _, rng in generators(600):
        text = damaged_text(rng, rng.choice(texts))
        outcomes.add(use(lambda text=text: nnspec.loads(text, engine="numpy")))
    assert outcomes == {True, False}


def damaged_bytes(rng, data):
    at = rng.randrange(len(data))
    return (
        data[:at]
        + rng.randbytes(count := rng.choice([1, 1, 4]))
        + data[at + rng.choice([count, count, 0, 99]) :]
    )


def test_npz(networks, tmp_path):
    path, archives, outcomes = tmp_path / "net.npz", [], set()
    for net in networks:
        net.save(path)
        archives.append(path.read_bytes())
    for seed, rng in generators(300):
        path.write_bytes((repacked if seed % 3 else damaged_bytes)(rng, rng.choice(archives)))
        outcomes.add(use(lambda: nnspec.load(path, engine="numpy")))
    assert outcomes == {True, False}


def repacked(rng, data):
    """Damage inside the archive, where its checksums do not catch it."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name, stream = rng.choice(list(members)), io.BytesIO()
    if rng.random() < 0.5:
        members[name] = damaged_bytes(rng, members[name])
    else:
        array = np.load(io.BytesIO(members[name]))
        others = [
            np.zeros(rng.choice([(), 0, (2, 1), array.shape]), kind)
            for kind in ("f2", "?", "U2", "c8", "i1,f4", "g")
        ]
        np.save(stream, damaged_text(rng, str(array)) if name == "spec.npy" else rng.choice(others))
        members[name], stream = stream.getvalue(), io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()
