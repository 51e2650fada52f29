"""A damaged .nnet file gives a network or an error of the reader's own, never one that was merely caught."""

import re

import numpy as np
from fuzzing import generators

import nnspec

FILES = [
    b"// Comment\n2,2,1,2,\n2,2,1,\n0,\n-1,0,\n3,8,\n1,4,10,\n2,4,100,\n1,2,\n-1,.5,\n.25,\n0,\n2,-4,\n1,\n",
    b"2\n1, 2, 1\n0\n0\n0\n0\n0\n1\n-1e-2\n0.25\n0\n2, -4\n1\n",
]
TOKENS = [
    *b"0 1 2 3 -1 -0.0 0.5 1e308 -1e308 1e999 1e-320 inf -inf nan 20001 99999999 1_0 0x1 e , ,, ; //".split(),
    *(b"", b" ", b"\n", b"\r", b"\t", b"\0", b"\xff\xfe", b"\xef\xbb\xbf", b"\xe2\x88\x921", b"9" * 5000),
]


def test_damaged_files(tmp_path):
    path, loaded = tmp_path / "model.nnet", 0
    for seed, random in generators(quick=500):
        pieces = re.split(rb"([,\n])", random.choice(FILES))
        for _ in range(random.randint(1, 3)):
            start = random.randint(0, len(pieces))
            new = random.choice([[random.choice(TOKENS)], [random.choice(TOKENS)], pieces[start:][:4], []])
            pieces[start : start + random.choice([0, 1, 1, 1, 4, 99])] = new
        path.write_bytes(b"".join(pieces))
        try:
            net = nnspec.load(path, engine="numpy")
        except nnspec.NnspecError as error:
            assert error.__cause__ is None, f"seed {seed}: {error}"
        else:
            assert net(np.ones(net.input_shape)).shape == net.output_shape
            loaded += 1
    assert loaded
