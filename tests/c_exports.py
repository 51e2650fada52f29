"""Building and running a C export."""

import shutil
import subprocess

import pytest

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
CROSS = "aarch64-linux-gnu-gcc"
FOR_ARM = "--target=aarch64-linux-gnu"


def require(program):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")


def build(compiler, *arguments):
    require(compiler)
    return subprocess.run([compiler, *STRICT, *map(str, arguments)], capture_output=True, encoding="utf-8")


def run(path, compiler, *flags):
    program, emulator = path.with_suffix(".exe"), ["qemu-aarch64"] * (compiler == CROSS or FOR_ARM in flags)
    if emulator:
        require(emulator[0])
    built = build(compiler, *flags, *["-static"] * len(emulator), path, "-o", program)
    assert built.returncode == 0, built.stderr
    return subprocess.run([*emulator, program], capture_output=True)


def selftest(path, compiler="gcc", *flags):
    done = run(path, compiler, "-DNNSPEC_SELFTEST", *flags)
    assert done.stdout.splitlines()[-1].startswith(b"FAILED" if done.returncode else b"ok"), done.stdout
    return done.returncode


def saved(net, folder, **settings):
    net.save(folder / "net.c", **settings)
    return folder / "net.c"


def called(path, body, compiler="gcc"):
    """What a program prints that has these statements for its `main`."""
    (caller := path.with_name("caller.c")).write_text(
        f'#include <stdio.h>\n#define NNSPEC_DECLARE_ONLY\n#include "{path.name}"\nint main(void) {{\n{body}\n}}\n',
        encoding="utf-8",
    )
    done = run(caller, compiler, "-fsanitize=address,undefined,float-cast-overflow", path)
    assert done.returncode == 0 and not done.stderr, done.stderr
    return done.stdout.split()
