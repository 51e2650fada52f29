"""Imports point one way, and a command loads only what it needs."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "nnspec"
ORDER = """__main__ cli __init__ api views checks quantizing training suffixes exporters importers formats
streaming editing network trace compiler tables rows backends spec layers ir arrays
numerics files signatures limits errors wording typing""".split()  # noqa: SIM905
LIBRARIES = {
    "click",
    "numpy",
    "pydantic",
    "yaml",
    "llvmlite",
    "polars",
    "chardet",
    "onnx",
    "h5py",
    "openpyxl",
}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            modules = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            continue
        for package, _, rest in (module.partition(".") for module in modules):
            if package == "nnspec" and rest != "__version__":
                yield part if (part := rest.partition(".")[0]) in ORDER else "__init__"


def test_imports_point_one_way():
    upward = [
        f"{path.relative_to(PACKAGE)} imports {part}"
        for path in PACKAGE.rglob("*.py")
        for part in imported_parts(path)
        if ORDER.index(part) < ORDER.index(path.relative_to(PACKAGE).parts[0].removesuffix(".py"))
    ]
    assert upward == []


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--help"], {"click"}),
        (["eval", "example:xor", "--input", "0,1", "--layers"], {"click", "numpy", "pydantic", "yaml"}),
        (["verify", "example:conv"], {"click", "numpy", "pydantic", "yaml"}),
    ],
)
def test_what_a_command_loads(arguments, expected, monkeypatch):
    monkeypatch.delenv("NNSPEC_ENGINE", raising=False)
    script = (
        "import atexit, json, sys; atexit.register(lambda: print(json.dumps(list(sys.modules)), file=sys.stderr));"
        "from nnspec.cli import main; main()"
    )
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, check=True)
    assert LIBRARIES.intersection(json.loads(done.stderr)) == expected
