import importlib
import os
import platform
import sys
import tempfile
from importlib.metadata import version

import llvmlite.binding as llvm

PARTS = ("batches", "models", "traces", "files", "tables", "training", "everything")
LIBRARIES = ("numpy", "llvmlite", "onnxruntime", "torch", "polars", "pandas", "scikit-learn", "pyyaml")

files = [word for word in sys.argv[1:] if word.partition("@")[0].endswith((".onnx", ".tflite"))]
chosen = [word for word in sys.argv[1:] if word not in files] if sys.argv[1:] else PARTS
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
if files:
    importlib.import_module("benchmarks.published").run(files)
