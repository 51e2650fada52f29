import os
import subprocess
import sys
from pathlib import Path

import pytest

IN_A_TEST = "def test_one():\n    pytest.skip({!r})"


@pytest.mark.parametrize(
    ("source", "fails"),
    [
        (IN_A_TEST.format("needs AVX-512"), False),
        (IN_A_TEST.format("needs clang"), True),
        ("pytest.importorskip('not_installed')", True),
    ],
)
def test_only_an_unexpected_skip_fails(tmp_path, source, fails):
    (tmp_path / "test_it.py").write_text(f"import pytest\n{source}", "utf-8")
    variables = {"PYTHONPATH": str(Path(__file__).parent), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "expected_skips", "--strict-skips"]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True)
    assert (done.returncode != 0, b"unexpected skip: " in done.stdout) == (fails, fails)
