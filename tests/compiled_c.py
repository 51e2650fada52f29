"""Programs as C, compiled together and called through ctypes."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest

from nnspec.backends.source.c.printer import Printer, has_integers
from nnspec.backends.source.lowering import lower
from nnspec.backends.source.variables import Variables
from nnspec.exporters.c import guards
from nnspec.exporters.c.entry import Entry, functions, real_dtype


def compiled(programs, folder, *flags):
    """For each program, a function from its inputs, rows first, to its outputs."""
    if not shutil.which("gcc"):
        pytest.skip("needs gcc")
    path = folder / "programs.c"
    path.write_text(source({f"program{i}": program for i, program in enumerate(programs)}), "utf-8")
    strict = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic"]
    subprocess.run(
        ["gcc", *strict, *flags, "-shared", "-fPIC", path, "-o", folder / "programs.so"], check=True
    )
    library = ctypes.CDLL(str(folder / "programs.so"))
    return [_caller(library, f"program{i}", program) for i, program in enumerate(programs)]


def _caller(library, name, program):
    def call(inputs):
        rows, size = len(next(iter(inputs.values()))), ctypes.c_long.in_dll(library, f"{name}_bytes").value
        outputs = program.new_outputs(rows)
        for row in range(rows):
            work = np.full(size + 64, 0xFF, np.uint8)  # As reals, these are NaN.
            arrays = [np.ascontiguousarray(inputs[key][row : row + 1]) for key in program.inputs]
            for key, view in program.outputs.items():
                arrays.append(outputs[key] if view.buffer.role == "total" else outputs[key][row:])
            library[name](*(ctypes.c_void_p(array.ctypes.data) for array in (*arrays, work)))
            assert (work[size:] == 0xFF).all(), "it wrote past its workspace"
        return outputs

    return call


def source(programs):
    """C for any programs of one dtype. Each becomes a function of its name, with `NAME_bytes` of workspace.

    A call computes one row, and adds it to any totals.
    """
    real = real_dtype(programs.values())
    printer, pieces = Printer(real, guards.NAMES), [guards.opening(real)]
    for name, program in programs.items():
        entry = Entry(printer, name, lower(program, Variables({}), lends=True))
        pieces += functions(printer, entry.routine, name, lambda origin: origin.layer, entry.calls)
        count = 1 if has_integers(entry.routine) else sum(entry.routine.workspace.values())
        size = f"const long {name}_bytes = {count} * sizeof({entry.work_type});\n"
        pieces += [entry.work_definition(), entry.definition(), size]
    return "".join(pieces) + guards.closing(real)
