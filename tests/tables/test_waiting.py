"""Pipes that stall, and systems without a thread to spare."""

import os
import signal
import subprocess
import sys
import threading

import pytest
from table_files import as_if_large, write

from nnspec.tables import read_rows


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("inputs", [["-"], ["in.csv", "-"]])
def test_ctrl_c_is_heard_on_a_stalled_pipe(inputs):
    rows = b"1.25,2.5\n" * 200
    write(rows * 20)
    script = (
        "import signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from table_files import as_if_large; from nnspec.tables import read_rows\n"
        "with as_if_large(1000): read_rows(sys.argv[1:])"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    command = [sys.executable, "-c", script, *inputs]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, env=environment) as child:
        child.stdin.write(rows * 60)  # More than a pipe holds, so the child is reading when this returns.
        child.stdin.flush()
        with pytest.raises(subprocess.TimeoutExpired):
            child.wait(1)
        child.send_signal(signal.SIGINT)
        assert child.wait(60) == -signal.SIGINT


def test_text_is_read_without_threads(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    monkeypatch.setattr("polars.read_csv", None)
    with as_if_large(600):
        rows = read_rows(write("".join(f"{n},1\n" for n in range(999))), header=False)
    assert rows.input[:, 0].tolist() == list(range(999))
