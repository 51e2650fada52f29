"""The processor that code is built for, and the kernels that have been compiled for it."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from nnspec.backends.native.code import Code
from nnspec.backends.native.kernels import Kernel
from nnspec.backends.threads import preparing


class Target:
    def __init__(self, cpu: str, features: str) -> None:
        """`cpu` and `features` are LLVM's names, such as `x86-64` and `+avx2`."""
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        present = set(features.split(","))
        self.vector_bytes = 64 if "+avx512f" in present else 32 if "+avx2" in present else 16
        is_x86 = llvm.get_process_triple().startswith("x86")
        self.registers = 16 if is_x86 and self.vector_bytes < 64 else 32
        # On Zen 4 a broadcast takes a multiplier's turn, unless it is a multiply's own operand from memory.
        self.shares_broadcasts = cpu != "znver4"
        self._cpu, self._features = cpu, features
        self._addresses: dict[Kernel, int] = {}
        self._machine_code: list[Any] = []  # Kept so that it is never freed.

    def addresses(self, kernels: Iterable[Kernel]) -> dict[Kernel, int]:
        """Where each kernel's code is. Those that are new are compiled together."""
        wanted = list(kernels)
        with preparing:
            if new := [kernel for kernel in wanted if kernel not in self._addresses]:
                self._addresses.update(zip(new, self._compile(new), strict=True))
            return {kernel: self._addresses[kernel] for kernel in wanted}

    def _compile(self, kernels: list[Kernel]) -> list[int]:
        try:
            llvm.check_jit_execution()
        except OSError:  # LLVM would not notice, and the first call would crash.
            raise PermissionError("this process may not run machine code that it has made") from None
        functions, declarations = [], set()
        for number, kernel in enumerate(kernels):
            kernel.write(code := Code())
            functions.append(code.function(f"kernel{number}"))
            declarations |= code.declarations
        module = llvm.parse_assembly("\n".join([*sorted(declarations), *functions]))
        module.triple = llvm.get_process_triple()
        machine = llvm.Target.from_triple(module.triple).create_target_machine(
            self._cpu, self._features, opt=2, jit=True
        )
        engine = llvm.create_mcjit_compiler(module, machine)
        engine.finalize_object()
        self._machine_code.append(engine)
        return [engine.get_function_address(f"kernel{number}") for number in range(len(kernels))]


@cache
def host() -> Target:
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot tell on every system, and then builds for the plainest processor.
        return Target("generic", "")
    return Target(llvm.get_host_cpu_name(), features)
