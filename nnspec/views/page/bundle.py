"""JavaScript modules as one script, since a page that is a single file has nowhere to import from."""

import posixpath
import re
from collections.abc import Mapping
from importlib import resources
from pathlib import PurePosixPath

_IMPORT = re.compile(r'^import (\{[^}]*\}) from "([./\w]*?(\w+)\.js)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:const|class|function) (?:\{ )?([\w, ]*\w))", re.MULTILINE)


def resource(path: str) -> str:
    return resources.files(__package__).joinpath(path).read_text(encoding="utf-8")


def bundle(main: str, generated: Mapping[str, str]) -> str:
    """`main` and all that it imports, each in a scope of its own.

    The modules import by name and not in a circle, and no two files have the same name.
    """
    scopes: dict[str, str] = {}

    def add(path: PurePosixPath) -> None:
        source = generated.get(path.name) or resource(posixpath.normpath(path))
        for _, imported, stem in _IMPORT.findall(source):
            if stem not in scopes:
                add(path.parent / imported)
        exported = ", ".join(names for _, names in _EXPORT.findall(source))
        body = _EXPORT.sub(r"\1", _IMPORT.sub(r"const \1 = $\3;", source))
        scopes[path.stem] = f"const ${path.stem} = (() => {{\n{body}\nreturn {{ {exported} }};\n}})();\n"

    add(PurePosixPath(main))
    return "\n".join(scopes.values())
