"""The options with which commands take rows: --input, --target, and how to read their files."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import click

from nnspec.cli.common import complete_rows, gathered
from nnspec.errors import InputError
from nnspec.wording import counted

if TYPE_CHECKING:
    from nnspec import Network
    from nnspec.checks.behaviour import Block
    from nnspec.ir.names import Output
    from nnspec.tables import Feed, Options, Reader, Rows, Wanted
    from nnspec.tables.columns import Labels
    from nnspec.typing import Array, FreeShape, Shape


def _input_option(ending: str) -> Any:
    return click.option(
        "--input",
        "inputs",
        multiple=True,
        metavar="[NAME=]X",
        shell_complete=complete_rows,
        help=f'Rows such as "0,1;1,1", a file, or - for standard input. May repeat.{ending}',
    )


_OPTIONS = [
    click.option(
        "--target",
        "targets",
        multiple=True,
        metavar="[NAME=]T",
        shell_complete=complete_rows,
        help="Rows, classes, a file, columns of the input (NAME or column:NUMBER), or input itself.",
    ),
    click.option(
        "--columns", metavar="LIST", help="The input's columns, by name or number, such as 2-5,age."
    ),
    click.option("--header/--no-header", default=None, help="Whether a file's first row holds names."),
    click.option("--delimiter", metavar="SIGN", help="What separates cells: a sign, tab or space."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--drop-missing", is_flag=True, help="Skip rows with an empty or non-numeric cell."),
    click.option("--quantize", is_flag=True, help="Take real numbers for an input of integers."),
]


@dataclass(frozen=True)
class RowArguments:
    inputs: tuple[str, ...]
    targets: tuple[str, ...]
    columns: str | None
    header: bool | None
    delimiter: str | None
    decimal: str | None
    drop_missing: bool
    quantize: bool

    @property
    def sources(self) -> list[str]:
        """All that may be a file, for the rule on overwriting."""
        named = [*self.inputs, *self.targets]
        named += [source.partition("=")[2] for source in named if "=" in source]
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
        self,
        network: "Network",
        keep: tuple[str, ...] = (),
        labels: "Labels | None" = None,
        scored: "Sequence[Output]" = (),
    ) -> "Reader":
        """The rows in blocks. The targets are for the outputs `scored`, or else for those with a loss."""
        from nnspec.cli.naming import feeds

        shapes = network.inputs
        ends = [
            replace(
                _wanted(network, each.name, shapes[each.key], each.labels),
                tokens=each.tokens,
                quantized=given.quantized,
                quantize=functools.partial(_quantized, network, each.name),
            )
            for each, given in zip(network.names.inputs, network.spec.every_input.values(), strict=True)
        ]
        return self._reader(network, feeds(self.inputs, ends), keep, labels, scored)

    def scored_blocks(self, network: "Network") -> "Iterator[Block]":
        """Inputs with targets that need no loss, since they only judge the outputs."""
        from nnspec.checks.behaviour import scored

        reader = self.reader(network, scored=scored(network))
        yield from ((block.input, block.target) for block in reader if block)
        report_dropped(reader.dropped)

    def beside(self, network: "Network", inputs: Mapping[str, "Array"]) -> "Rows":
        """Inputs of (rows, *shape) that are at hand under their names in a trace, with --target."""
        from nnspec.tables import Feed, Rows

        ends = (_wanted(network, name, rows.shape[1:], None) for name, rows in inputs.items())
        return Rows.joined(self._reader(network, [Feed((inputs[end.name],), (end,)) for end in ends]))

    def _reader(
        self,
        network: "Network",
        inputs: "list[Feed]",
        keep: tuple[str, ...] = (),
        labels: "Labels | None" = None,
        scored: "Sequence[Output]" = (),
    ) -> "Reader":
        from nnspec.cli.naming import feeds
        from nnspec.tables import Reader

        targets = []
        if self.targets:
            if not scored:
                network.require_loss("--target")
            ends = [_wanted_target(network, each) for each in scored or network.names.outputs if each.loss]
            targets = feeds(self.targets, ends)
        return Reader(inputs, targets, self._options(keep), labels, functools.partial(click.echo, err=True))

    def _options(self, keep: tuple[str, ...]) -> "Options":
        from nnspec.tables import Options
        from nnspec.tables.sources import split_words

        columns, kept = split_words(self.columns or ""), tuple(w for text in keep for w in split_words(text))
        return Options(
            columns, kept, self.header, self.delimiter, self.decimal, self.drop_missing, self.quantize
        )

    def shapes(self, declared: Mapping[str, "FreeShape"], keep: tuple[str, ...]) -> "list[Shape] | None":
        """What the first row makes of the shapes that a foreign file declares, if it can be read twice."""
        from nnspec.cli.naming import feeds
        from nnspec.importers.tidying import end_names
        from nnspec.ir.names import INPUT
        from nnspec.tables import Feed, Reader, Wanted
        from nnspec.tables.sources import is_file, is_pipe

        if not self.inputs or any(x == "-" or (is_file(x) and is_pipe(x)) for x in self.sources):
            return None
        # A free first axis is the batch, unless no other axis could be what keeps the file from being read.
        batches = (1, None) if any(None in shape[1:] for shape in declared.values()) else (1,)
        batched = [len(shape) > 1 and shape[0] in batches for shape in declared.values()]
        keys = end_names(list(declared), INPUT) if len(declared) > 1 else [None]
        ends = [
            Wanted(shape[has_batch:] or (1,), key=key)
            for key, shape, has_batch in zip(keys, declared.values(), batched, strict=True)
        ]
        aside = [Feed((text.rpartition("=")[2],), ()) for text in self.targets]
        with closing(iter(Reader(feeds(self.inputs, ends), aside, self._options(keep)))) as blocks:
            first = next(blocks).inputs
        found = zip(ends, batched, declared.values(), strict=True)
        return [((1,) * has_batch + first[end.name].shape[1:])[: len(own)] for end, has_batch, own in found]

    def around(
        self, network: "Network", row: int, margin: int = 0, label: tuple[str, ...] = ()
    ) -> tuple[Any, Any]:
        """The `x` and `target` for `explain` and `draw`, each None where the record's will do."""
        from nnspec.tables.rows import around
        from nnspec.views.explain.example import Excerpt

        if self.inputs:
            reader = self.reader(network, label)
            given, skipped = around(reader, row, margin)
            report_dropped(reader.dropped)
            labels = [*map(", ".join, zip(*given.kept.values(), strict=True))]
            return Excerpt(given.input, given.target, skipped, labels), None
        if self.columns or self.targets:
            return None, self.recorded(network).target
        return None, None

    def recorded(self, network: "Network") -> "Rows":
        """The record's input, with --target or else the record's target."""
        from nnspec.rows import free_shape_text
        from nnspec.tables import Rows

        if self.columns:
            raise InputError("--columns chooses from the file of --input; give one")
        if not (record := network.record):
            sizes = " and ".join(map(free_shape_text, network.inputs.values()))
            raise InputError(
                f"this network has no record to take the input from; give --input, with {sizes} value(s) a row"
            )
        names = network.names
        inputs = {each.name: record[each.name] for each in names.inputs}
        if self.targets:
            return self.beside(network, inputs)
        has_targets = all(name in record for name in names.targets)
        return Rows(inputs | {name: record[name] for name in names.targets if has_targets})


def _wanted(
    network: "Network", name: str, shape: "FreeShape", labels: tuple[str, ...] | None, loss: str | None = None
) -> "Wanted":
    """`name` is an input's or a target's in a trace."""
    from nnspec.rows import takes_classes
    from nnspec.tables import Wanted

    entry = network.names[name]
    key = None if name == entry.kind else entry.owner
    return Wanted(shape, labels, network.dtype, takes_classes(loss, shape), entry.kind, key)


def _quantized(network: "Network", name: str, reals: "Array") -> "Array":
    from nnspec.checks.behaviour import as_taken

    return as_taken(network, name, reals)


def _wanted_target(network: "Network", output: "Output") -> "Wanted":
    from nnspec.rows import takes_step_classes

    shape = network.outputs[output.key]
    wanted = _wanted(network, output.target, shape, output.labels, output.loss)
    if takes_step_classes(output) and shape[0] != 1:
        # Only the input's length tells a row of classes from a flat row of weights.
        return replace(wanted, shape=(None,), tokens=output.tokens, spelled_out=shape)
    return wanted


row_options = gathered(RowArguments, "rows", [_input_option(" Default: the record's."), *_OPTIONS])
row_options_without_record = gathered(RowArguments, "rows", [_input_option(""), *_OPTIONS])


def report_dropped(count: int) -> None:
    if count:
        click.echo(f"skipped {counted(count, 'row')} with a missing value", err=True)
