"""Specs as YAML."""

from pathlib import Path

from nnspec.files import read_text
from nnspec.formats.loading import located
from nnspec.formats.stored import Stored
from nnspec.formats.yaml.parser import parse


def read(path: Path) -> Stored:
    return read_string(read_text(path, keep_line_ends=True))


def read_string(text: str) -> Stored:
    text = text.removeprefix("\ufeff")
    with located(None, text):
        return Stored(parse(text)[0], text)
