"""Choosing an engine, and moving to the native one once the work has come to repay compiling."""

import importlib.util
import os
import sys
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from nnspec.backends.ieee import require_ieee_mode
from nnspec.backends.reference import ReferenceEngine
from nnspec.errors import InputError, NnspecError, quoted
from nnspec.ir.steps import Dot, Program, Scatter, Step, work
from nnspec.typing import Array

if TYPE_CHECKING:
    from nnspec.backends.native import NativeEngine

# Rough seconds, measured on a server of 2023. They decide nothing but when to compile.
_NUMPY_STEP, _NUMPY_PRODUCT, _NUMPY_OPERATION = 20e-6, 1e-9, 0.6e-9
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
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return engine, int(threads or cores)


class Runner:
    """Runs one program, from any number of threads."""

    def __init__(self, program: Program, engine: str, threads: int) -> None:
        self.program = program
        self.native: NativeEngine | None = None
        self._engine, self._threads = engine, threads
        self._spent = 0.0
        self._lock = threading.Lock()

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
        return (self.native or self._reference).bind(arrays, batch)

    def expect(self, calls: int, rows: int) -> None:
        """Compile if the time spent so far, with that of work to come of `rows` in all, would have repaid it."""
        if self._engine == "numpy":
            return
        steps = len(self.program.steps)
        coming = calls * steps * _NUMPY_STEP + rows * self._seconds_a_row
        loading = 0 if "llvmlite.binding" in sys.modules else _IMPORT_LLVM
        if self._engine == "native" or self._spent + coming > loading + _COMPILE_KERNELS + steps * _PLAN_STEP:
            from nnspec.backends.native import NativeEngine

            with self._lock:
                self.native = self.native or NativeEngine(self.program, self._threads)

    @cached_property
    def _reference(self) -> ReferenceEngine:
        return ReferenceEngine(self.program)

    @cached_property
    def _seconds_a_row(self) -> float:
        return sum(work(step) * self._seconds_each(step) for step in self.program.steps)

    def _seconds_each(self, step: Step) -> float:
        if isinstance(step, Dot | Scatter):
            return _NUMPY_PRODUCT
        return _NUMPY_OPERATION * (2 + step.formula.operations(self.program.dtype))
