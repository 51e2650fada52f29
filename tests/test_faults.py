"""Whatever goes wrong while writing, the old file stays whole and no partial one takes its name."""

import errno
import os
import stat
import subprocess
import sys

import pytest

import nnspec
from nnspec import files

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and signals")


@pytest.fixture
def old(tmp_path):
    (path := tmp_path / "net.yaml").write_bytes(b"old")
    return path


@pytest.mark.parametrize(
    ("fault", "raised"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), nnspec.FileError),
        (KeyboardInterrupt(), KeyboardInterrupt),
    ],
)
@pytest.mark.parametrize("suffix", [".yaml", ".json", ".npz", ".onnx", ".c"])
def test_a_fault_at_the_last_moment(tmp_path, monkeypatch, fault, raised, suffix):
    def fail(descriptor):
        raise fault

    (path := tmp_path / f"net{suffix}").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        nnspec.load("example:xor").save(path)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {path.name: b"old"}


@posix_only
def test_a_disk_that_fills_up(old):
    limit = "from resource import *; setrlimit(RLIMIT_FSIZE, (500, 500)); from nnspec.cli import main; main()"
    command = [sys.executable, "-B", "-c", limit, "convert", "example:residual", old, "--force", "--explicit"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (2, f"error: {old}: cannot write it: file too large\n")
    assert [file.read_bytes() for file in old.parent.iterdir()] == [b"old"]


def test_a_kill_in_mid_write(old):
    script = (
        "import os, sys, pathlib, nnspec.files as f\nwith f.replacing(pathlib.Path(sys.argv[1])) as file:\n"
    )
    done = subprocess.run(
        [sys.executable, "-c", script + " file.write(b'new'); file.flush(); os._exit(9)", old]
    )
    assert (done.returncode, old.read_bytes()) == (9, b"old")


@posix_only
def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [sys.executable, "-m", "nnspec", "new", "2", "1"], stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_missing_folder(tmp_path):
    with pytest.raises(nnspec.FileError, match="folder does not exist"):
        files.write_text(tmp_path / "missing" / "net.yaml", "new")


@pytest.mark.skipif(os.name != "posix" or os.geteuid() == 0, reason="needs permissions that bind")
@pytest.mark.parametrize("locked", [".", "net.yaml"])
def test_read_only(old, locked):
    (old.parent / locked).chmod(0o500)
    with pytest.raises(nnspec.FileError, match="cannot write"):
        files.write_text(old, "new")
    (old.parent / locked).chmod(0o700)
    assert old.read_bytes() == b"old"


@posix_only
def test_permissions_and_links_are_kept(old, symlink):
    old.chmod(0o640)
    symlink(link := old.with_name("link.yaml"), old)
    files.write_text(link, "new")
    assert (link.is_symlink(), old.read_bytes(), stat.S_IMODE(old.stat().st_mode)) == (True, b"new", 0o640)
