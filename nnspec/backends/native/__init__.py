"""The native engine: a few kinds of kernel compiled with LLVM, and a table of calls that runs a program on them.

Kernels know no sizes, so a deep network compiles no longer than a shallow one, and networks share them.
Every SIMD lane holds a sum of its own and adds in order, which is why the bits are NumPy's.
"""

from nnspec.backends.native.engine import NativeEngine

__all__ = ["NativeEngine"]
