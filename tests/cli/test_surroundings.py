"""Closed and full streams, signals, a lack of threads, and the ways of Windows."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import click
import pytest

import nnspec
from nnspec.cli import main, verify

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and signals")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def run(words, folder, setup=""):
    """`words` are for a shell, and `setup` is Python that runs before the program."""
    script = f"import os, signal, threading\n{setup}\nfrom nnspec.__main__ import run; run()"
    command = ["sh", "-c", f'exec "$0" -c "$1" {words}', sys.executable, script]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return done.returncode, done.stderr


CLOSED, FULL = "error: standard output: it is closed\n", "error: standard output: No space left on device\n"


@linux_only
@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("--help >&-", (2, CLOSED)),
        ("eval example:xor --save net.yaml >&-", (2, CLOSED)),
        ("--help > /dev/full", (2, FULL)),
        ("--version > /dev/full", (2, FULL)),
        ("eval --help > /dev/full", (2, FULL)),
        ("--help > /dev/full 2>&1", (2, "")),
        ("--unknown 2> /dev/full", (2, "")),
        ("info absent.yaml 2>&-", (2, "")),
    ],
)
def test_streams_that_take_nothing(tmp_path, words, expected):
    assert run(words, tmp_path) == expected
    assert list(tmp_path.iterdir()) == []


@posix_only
def test_a_command_that_prints_nothing_needs_no_streams(tmp_path):
    assert run("convert example:xor net.yaml <&- >&- 2>&-", tmp_path) == (0, "")
    assert nnspec.load(tmp_path / "net.yaml").verify().checked


@posix_only
def test_help_into_a_closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-m", "nnspec", "--help"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@linux_only
@pytest.mark.parametrize(
    "start",
    [
        "threading.stack_size(2**60) or threading.Thread().start()",
        "os.putenv('RUST_MIN_STACK', str(2**60)) or __import__('polars').LazyFrame([1]).sum().collect()",
    ],
)
def test_no_thread_to_be_had(tmp_path, start):
    status, message = run(
        "info example:xor", tmp_path, f"import nnspec; nnspec.load = lambda *_, **__: {start}"
    )
    assert status == 2 and "error: the system will not start another thread" in message


@posix_only
@pytest.mark.parametrize("name", ["SIGHUP", "SIGTERM"])
def test_a_signal_during_a_save(tmp_path, name):
    setup = f"""
import nnspec.files
nnspec.files._nameless_file = lambda folder: None
signal.signal(signal.{name}, signal.SIG_DFL)
os.fsync = lambda _: signal.raise_signal(signal.{name})"""
    assert run("convert example:xor net.yaml", tmp_path, setup) == (130, "interrupted\n")
    assert list(tmp_path.iterdir()) == []


@posix_only
def test_under_nohup_a_hangup_is_ignored(tmp_path):
    setup = "signal.signal(signal.SIGHUP, signal.SIG_IGN); os.fsync = lambda _: signal.raise_signal(signal.SIGHUP)"
    assert run("convert example:xor net.yaml", tmp_path, setup) == (0, "")


@linux_only
def test_even_a_kill_leaves_nothing_behind(tmp_path):
    try:
        os.close(os.open(tmp_path, os.O_TMPFILE | os.O_RDWR))
    except OSError:
        pytest.skip("this file system has no nameless files")
    setup = "os.fsync = lambda _: signal.raise_signal(signal.SIGKILL)"
    assert run("convert example:xor net.yaml", tmp_path, setup) == (-signal.SIGKILL, "")
    assert list(tmp_path.iterdir()) == []


def test_on_windows_a_row_is_no_pattern(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("1").write_bytes(b"1,1\n")
    monkeypatch.setattr(click.core, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr(sys, "argv", ["nnspec", "eval", "example:xor", "--input", "[0,1]"])
    main(prog_name="nnspec", standalone_mode=False)
    assert capsys.readouterr().out == "xor\n1.0\n"


def test_on_windows_verify_takes_patterns(cli, monkeypatch):
    for name in ("a.yaml", "b[1].yaml"):
        cli("convert", "example:xor", name)
    monkeypatch.setattr(verify, "sys", SimpleNamespace(platform="win32", exit=sys.exit))
    lines = cli("verify", "*.yaml", "b[1].y?ml", "example:xor").stdout.splitlines()
    assert [line.partition(": ok")[0] for line in lines] == [
        "a.yaml",
        "b[1].yaml",
        "b[1].yaml",
        "example:xor",
    ]


def test_info_grows_in_step_with_a_concat():
    names = [f"branch{index}" for index in range(300)]
    layers = [{"name": name, "type": "flatten", "from": "input"} for name in names]
    spec = nnspec.ModelSpec(input=1, layers=[*layers, {"type": "concat", "from": names}])
    text = nnspec.Network(spec).info()
    assert ", ".join(names) in text and len(text) < 100 * len(names)
