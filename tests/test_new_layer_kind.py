"""The walk-through in docs/architecture.md: one new file gives a kind of layer that all commands know."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import nnspec

SPEC = """
input: 4
layers: [{type: unit_length, name: norm, gamma: [1, 2, 3, 4], activation: tanh}]
loss: half_sse
"""
COMMANDS = """
eval net.yaml --input 1,-2,0.5,3 --target 0,0,0,0 --gradients --save net.yaml
eval net.yaml --layers --gradients --output trace.json
convert net.yaml net.npz
verify net.npz
diff net.yaml net.npz
compare net.yaml trace.json
explain net.yaml --gradients
draw net.yaml --output net.html
train net.yaml --epochs 2 --save trained.yaml
convert net.yaml net.c
schema
"""
SCRIPT = """
import sys
from click.testing import CliRunner
from nnspec.cli import main
for line in sys.argv[1].strip().splitlines():
    result = CliRunner().invoke(main, line, catch_exceptions=False)
    assert result.exit_code == 0, (line, result.output)
assert '"unit_length"' in result.stdout
"""


def expected(x):
    return np.tanh(x / np.sqrt(np.sum(x * x) + 1e-5) * [1, 2, 3, 4])


def test_one_file_is_enough(tmp_path, engine, monkeypatch):
    page = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text("utf-8")
    package = shutil.copytree(Path(nnspec.__file__).parent, tmp_path / "nnspec")
    source = re.search(r'title="unit_length.py"\n(.*?)```', page, re.DOTALL)[1]
    (package / "layers" / "kinds" / "unit_length.py").write_text(source, "utf-8")
    (tmp_path / "net.yaml").write_text(SPEC, "utf-8")
    monkeypatch.setenv("NNSPEC_ENGINE", engine)
    subprocess.run([sys.executable, "-c", SCRIPT, COMMANDS], cwd=tmp_path, check=True)

    trace, x = json.loads((tmp_path / "trace.json").read_bytes()), np.array([1, -2, 0.5, 3])
    slopes = [np.sum(expected(x + h) ** 2 - expected(x - h) ** 2) / 4e-6 for h in np.eye(4) * 1e-6]
    np.testing.assert_allclose(trace["output"], [expected(x)], rtol=1e-14)
    np.testing.assert_allclose(trace["input.grad"], [slopes], atol=1e-8)
