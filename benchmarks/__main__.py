import importlib
import os
import platform
import sys
import tempfile
from importlib.metadata import version

import llvmlite.binding as llvm

PARTS = ("forward", "traces", "files", "tables", "training", "everything")
LIBRARIES = ("numpy", "llvmlite", "onnxruntime", "torch", "polars", "pandas", "scikit-learn", "pyyaml")

chosen = sys.argv[1:] or PARTS
if unknown := set(chosen) - set(PARTS):
    sys.exit(f"there is no part {unknown.pop()}; choose from {', '.join(PARTS)}")

print(f"{llvm.get_host_cpu_name()}, {os.cpu_count()} cores, Python {platform.python_version()}")
print(", ".join(f"{name} {version(name)}" for name in LIBRARIES))
with tempfile.TemporaryDirectory() as bytecode:
    # Every timed process finds compiled modules, as it would after `pip install`.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = bytecode
    for part in chosen:
        importlib.import_module(f"benchmarks.{part}").run()
