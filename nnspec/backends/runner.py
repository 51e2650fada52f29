"""Choosing an engine, and moving to the native one once the work has come to repay compiling."""

import importlib.util
import os
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from nnspec import limits
from nnspec.backends.ieee import require_ieee_mode
from nnspec.backends.reference import ReferenceEngine
from nnspec.backends.threads import preparing, usable_cores
from nnspec.errors import InputError, NnspecError, quoted
from nnspec.ir.check import check
from nnspec.ir.program import Program
from nnspec.ir.steps import Map, Scan, Step, cost, operations, work
from nnspec.typing import Array, DType

if TYPE_CHECKING:
    from nnspec.backends.native import NativeEngine

# Rough seconds, measured on a server of 2023. They decide nothing but when to compile.
_NUMPY_STEP, _NUMPY_CALL, _NUMPY_OPERATION = 20e-6, 2e-6, 0.8e-9
_IMPORT_LLVM, _COMPILE_KERNELS, _PLAN_STEP = 0.06, 0.08, 60e-6


@dataclass(frozen=True)
class Settings:
    """What a caller asks for. Where it is `None`, the environment decides, or else nnspec."""

    engine: str | None = None
    threads: int | None = None

    def resolved(self) -> tuple[str, int]:
        engine = self.engine or os.environ.get("NNSPEC_ENGINE", "").strip().lower() or "auto"
        if engine not in ("auto", "numpy", "native"):
            raise InputError(
                f"the engine (NNSPEC_ENGINE) must be numpy, native or auto, not {quoted(engine)}"
            )
        threads = str(os.environ.get("NNSPEC_THREADS", "") if self.threads is None else self.threads).strip()
        if threads and not (threads.isdecimal() and len(threads) < 5 and int(threads) > 0):
            raise InputError(f"threads (NNSPEC_THREADS) must be from 1 to 9999, not {quoted(threads)}")
        if engine != "numpy" and "llvmlite" not in sys.modules and not importlib.util.find_spec("llvmlite"):
            if engine == "native":
                raise NnspecError("the native engine needs llvmlite: run `pip install llvmlite`")
            engine = "numpy"
        return engine, int(threads or usable_cores())


class Runner:
    """Runs one program, from any number of threads."""

    def __init__(self, program: Program, engine: str, threads: int) -> None:
        steps = list(operations(program.steps))
        limits.ROW_WORK.check(sum(map(work, steps)), "this computation")
        check(program)
        self.program = program
        self.native: NativeEngine | None = None
        self._engine, self._threads = engine, threads
        self._reference: ReferenceEngine | None = None
        self._spent = 0.0
        self._seconds_a_call = sum(_numpy_overhead(step, program.dtype) for step in program.steps)
        self._seconds_a_row = sum(map(cost, steps)) * _NUMPY_OPERATION
        self._seconds_to_compile = _COMPILE_KERNELS + len(steps) * _PLAN_STEP

    def run(self, inputs: Mapping[str, Array], rows: int) -> dict[str, Array]:
        """`inputs` are arrays of (rows, *shape) in the program's dtype."""
        if self.native is None:
            self.expect(calls=1, rows=rows)
        plain = {
            name: a if a.flags.c_contiguous and a.flags.aligned else a.copy() for name, a in inputs.items()
        }
        outputs = self.program.new_outputs(rows)
        began = time.perf_counter()
        self.bind(plain | outputs, rows)(0, rows)
        self._spent += time.perf_counter() - began
        return outputs

    def bind(self, arrays: Mapping[str, Array], batch: int) -> Callable[[int, int], None]:
        """For contiguous inputs and outputs that are used many times: a function of (start, stop) that fills
        those rows of the outputs, about `batch` at a time, and adds to the sums over rows."""
        require_ieee_mode()
        if native := self.native:
            try:
                return native.bind(arrays, batch)
            except PermissionError as error:
                if self._engine == "native":
                    raise NnspecError(f"{error}; use the numpy engine, which has the same bits") from None
                self._engine, self.native = "numpy", None
        self._reference = self._reference or ReferenceEngine(self.program)
        return self._reference.bind(arrays, batch)

    def repeated(self, arrays: Mapping[str, Array], rows: int) -> Callable[[], None]:
        """The quickest way to fill all rows of the same arrays again and again, from one thread at a time."""
        fill = self.bind(arrays, rows)
        return (self.native and self.native.repeated(arrays, rows)) or partial(fill, 0, rows)

    def expect(self, calls: int, rows: int) -> None:
        """Compile if the time spent so far, with that of work to come of `rows` in all, would have repaid it."""
        if self._engine == "numpy":
            return
        coming = calls * self._seconds_a_call + rows * self._seconds_a_row
        loading = 0 if "llvmlite.binding" in sys.modules else _IMPORT_LLVM
        if self._engine == "native" or self._spent + coming > loading + self._seconds_to_compile:
            with preparing:
                from nnspec.backends.native import NativeEngine

                self.native = self.native or NativeEngine(self.program, self._threads)


def _numpy_overhead(step: Step, dtype: DType) -> float:
    """What a step takes however few its values are."""
    if isinstance(step, Scan):
        return step.turns * sum(_numpy_overhead(operation, dtype) for operation in step.body)
    return _NUMPY_STEP + (step.formula.operations(dtype) * _NUMPY_CALL if isinstance(step, Map) else 0)
