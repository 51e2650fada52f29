"""The options with which commands take rows: --input, --target, and how to read their files."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from nnspec.cli.common import complete_file
from nnspec.errors import InputError
from nnspec.wording import counted

if TYPE_CHECKING:
    from nnspec import Network
    from nnspec.tables import Reader, Rows
    from nnspec.tables.columns import Labels
    from nnspec.typing import Array

_OPTIONS = [
    click.option(
        "--input",
        "inputs",
        multiple=True,
        metavar="X",
        shell_complete=complete_file,
        help='Rows such as "0,1;1,1", a file, or - for standard input. May repeat. Default: the record\'s.',
    ),
    click.option(
        "--target",
        metavar="T",
        shell_complete=complete_file,
        help="Rows, classes, a file, or columns of the input (NAME or column:NUMBER).",
    ),
    click.option(
        "--columns", metavar="LIST", help="The input's columns, by name or number, such as 2-5,age."
    ),
    click.option("--header/--no-header", default=None, help="Whether a file's first row holds names."),
    click.option("--delimiter", metavar="SIGN", help="What separates cells: a sign, tab or space."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--drop-missing", is_flag=True, help="Skip rows with an empty or non-numeric cell."),
]


@dataclass(frozen=True)
class RowArguments:
    inputs: tuple[str, ...]
    target: str | None
    columns: str | None
    header: bool | None
    delimiter: str | None
    decimal: str | None
    drop_missing: bool

    @property
    def sources(self) -> list[str]:
        """All that may be a file, for the rule on overwriting."""
        named = [*self.inputs, *([self.target] if self.target else [])]
        return named + [source.rpartition(":")[0] for source in named if ":" in source]

    def read(self, network: "Network", labels: "Labels | None" = None) -> "Rows":
        """All rows at once, in the network's shapes and dtype. Calls that share `labels` match their columns."""
        from nnspec.tables import Rows

        if not self.inputs:
            return self.recorded(network)
        rows = Rows.joined(self.reader(network, labels=labels))
        report_dropped(rows.dropped)
        return rows

    def reader(
        self, network: "Network", keep: tuple[str, ...] = (), labels: "Labels | None" = None
    ) -> "Reader":
        """The rows in blocks."""
        from nnspec.formats.examples import PREFIX, resolve
        from nnspec.rows import takes_classes
        from nnspec.tables import Options, Reader, Wanted
        from nnspec.tables.sources import split_words

        if self.target is not None:
            network.require_loss("--target")
        shape = network.output_shape
        columns = split_words(self.columns or "")
        kept = tuple(word for text in keep for word in split_words(text))
        inputs = [resolve(x) if isinstance(x, str) and x.startswith(PREFIX) else x for x in self.inputs]
        return Reader(
            inputs or [self._recorded_input(network)],
            Wanted(network.input_shape, network.input_names, network.dtype),
            Options(columns, kept, self.header, self.delimiter, self.decimal, self.drop_missing),
            self.target,
            Wanted(shape, network.output_names, classes=takes_classes(network.spec.loss, shape)),
            labels,
            functools.partial(click.echo, err=True),
        )

    def around(self, network: "Network", row: int, margin: int = 0) -> tuple[Any, Any]:
        """The `x` and `target` for `explain` and `draw`, each None where the record's will do."""
        from nnspec.views.explain.example import Candidates

        if self.inputs:
            reader = self.reader(network)
            given = Candidates.around(reader, row, margin)
            report_dropped(reader.dropped)
            return given, None
        if self.columns or self.target is not None:
            return None, self.recorded(network).target
        return None, None

    def recorded(self, network: "Network") -> "Rows":
        """The record's input, with --target or else the record's target."""
        from nnspec.tables import Rows

        if self.columns:
            raise InputError("--columns chooses from the file of --input; give one")
        if self.target is not None:
            return Rows.joined(self.reader(network))
        target = network.record.get("target") if network.record and network.spec.loss else None
        return Rows(self._recorded_input(network), target)

    def _recorded_input(self, network: "Network") -> "Array":
        if not network.record:
            size = " × ".join(map(str, network.input_shape))
            raise InputError(
                f"this network has no record to take the input from; give --input, with {size} value(s) a row"
            )
        return network.record["input"]


def row_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options to a command, which gets them as one `RowArguments` called `rows`."""

    @functools.wraps(command)
    def gathered(*arguments: Any, **options: Any) -> Any:
        rows = RowArguments(**{name: options.pop(name) for name in RowArguments.__dataclass_fields__})
        return command(*arguments, rows=rows, **options)

    decorated: Callable[..., Any] = gathered
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def report_dropped(count: int) -> None:
    if count:
        click.echo(f"skipped {counted(count, 'row')} with a missing value", err=True)
