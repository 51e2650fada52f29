"""The options that say how to load a network: --only-output, --shape and --rounding."""

import re
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import click

import nnspec
from nnspec.cli.common import complete_output, complete_word, gathered
from nnspec.errors import FreeShapes

if TYPE_CHECKING:
    from nnspec.cli.rows import RowArguments


def _shapes(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> list[tuple[int, ...]]:
    shapes = [re.split(r"\s*[,x×]\s*", text.strip("[]() ,")) for text in texts]
    for text, lengths in zip(texts, shapes, strict=True):
        if not all(re.fullmatch(r"[1-9][0-9]{0,17}", length) for length in lengths):
            raise click.BadParameter(f"{text!r} is not a shape; give its lengths, such as 1,4000")
    return [tuple(map(int, lengths)) for lengths in shapes]


_OPTIONS = [
    click.option(
        "--only-output",
        "outputs",
        multiple=True,
        metavar="NAME",
        shell_complete=complete_output,
        help="Keep this output, and drop what only the others need. May repeat.",
    ),
    click.option(
        "--shape",
        "shapes",
        multiple=True,
        metavar="1,N...",
        callback=_shapes,
        help="Fix free lengths: a shape for a batch of one. Give one for each input.",
    ),
    click.option(
        "--rounding",
        metavar="NAME",
        shell_complete=complete_word("nnspec.layers.integers.fields", "ROUNDINGS"),
        help="Round integers as tflite_micro, litert, litert_reference or onnx does.",
    ),
]


@dataclass(frozen=True)
class Loading:
    outputs: tuple[str, ...]
    shapes: list[tuple[int, ...]]
    rounding: str | None

    def load(
        self, source: str, rows: "RowArguments | None" = None, keep: tuple[str, ...] = (), **overrides: Any
    ) -> "nnspec.Network":
        """`rows` settle the shapes that a foreign file leaves free. `keep` names columns that are no input."""
        load = partial(nnspec.load, source, outputs=self.outputs or None, rounding=self.rounding, **overrides)
        try:
            return load(shapes=self.shapes or None)
        except FreeShapes as error:
            if self.shapes or not (shapes := rows and rows.shapes(error.inputs, keep)):
                raise
        return load(shapes=shapes)


loading_options = gathered(Loading, "loading", _OPTIONS)
