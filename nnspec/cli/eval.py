import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

import nnspec
from nnspec.cli.common import OUTPUT_PATH, force_option, loss_option, network_argument, seed_option
from nnspec.cli.loading import Loading, loading_options
from nnspec.cli.rows import RowArguments, report_dropped, row_options
from nnspec.errors import InputError

if TYPE_CHECKING:
    from nnspec.ir.names import Output
    from nnspec.tables import Reader, Rows

_PROGRESS_STEPS = 1000


@click.command("eval")
@network_argument()
@row_options
@click.option("--layers", is_flag=True, help="Show every layer's values.")
@click.option(
    "--gradients", is_flag=True, help="Add the gradients of the loss, or of an output that is one number."
)
@click.option("--class", "classes", is_flag=True, help="Add each row's winning class.")
@click.option("--real", is_flag=True, help="Show the real numbers that integers stand for.")
@click.option("--keep", multiple=True, metavar="LIST", help="Copy these columns of the input to the results.")
@click.option(
    "--output",
    type=OUTPUT_PATH,
    metavar="FILE",
    help="Write the results to .csv, .tsv, .json, .jsonl, .parquet, .xlsx, .npy or .npz.",
)
@click.option(
    "--format", type=click.Choice(["table", "csv", "json"]), help="Default: a table on a terminal, else CSV."
)
@click.option(
    "--save", type=OUTPUT_PATH, metavar="OUT", help="Write the network with the trace as its record."
)
@click.option(
    "--explicit", is_flag=True, help="With --save: write out seeded values, and those in other files."
)
@loading_options
@seed_option
@loss_option
@force_option
def command(
    net: str,
    rows: RowArguments,
    layers: bool,
    gradients: bool,
    classes: bool,
    real: bool,
    keep: tuple[str, ...],
    output: Path | None,
    format: str | None,
    save: Path | None,
    explicit: bool,
    loading: Loading,
    seed: int | None,
    loss: str | None,
    force: bool,
) -> None:
    """Run a network on rows of input.

    --target adds the loss and, for classes, the accuracy. CSV and JSON results are exact; the table is rounded.

    \b
    Examples:
      nnspec eval example:divisible_by_3 --input 0,1,1,1,0 --layers --save shared.yaml
      nnspec eval net.yaml --input flowers.csv --keep id --class --output results.csv
      nnspec eval agent.yaml --input picture=frame.npy --input speed=1,2
    """
    from nnspec.files import together
    from nnspec.tables import Rows, results
    from nnspec.views.evaluation import Evaluation

    network = loading.load(net, rows, keep, seed=seed, loss=loss)
    output = None if output == Path("-") else output
    if output:
        format = results.file_format(output, format)
    elif format is None:
        format = "table" if sys.stdout.isatty() else "csv"
    _check_destinations(network, [net, *rows.sources], output, save, explicit, force)
    if keep and not rows.inputs:
        raise InputError("--keep copies columns from the file of --input; give one")

    scored = _scored(network, bool(rows.targets), needs_loss=bool(save or gradients or not rows.inputs))
    reader = rows.reader(network, keep, scored=scored) if rows.inputs else None
    blocks: Iterable[Rows] = [rows.recorded(network)] if reader is None else reader
    streams_to_screen = not output and format == "csv" and sys.stdout.isatty()
    if reader and sys.stderr.isatty() and not streams_to_screen:
        blocks = _with_progress(reader)
    evaluation = Evaluation(network, scored, layers=layers, gradients=gradients, classes=classes, real=real)
    with together():
        if save or gradients:
            found, trace = evaluation.at_once(Rows.joined(blocks))
            if save:
                network.save(save, record=trace, explicit=explicit)
        else:
            found = evaluation.in_blocks(blocks)
        if output:
            results.write_file(found, output, format)
        else:
            results.write_stream(found, sys.stdout.buffer, format)
            sys.stdout.flush()

    report_dropped(reader.dropped if reader else 0)
    if evaluation.loss and (output or (format == "csv" and evaluation.rows > 1)):
        click.echo(f"loss: {evaluation.loss}", err=True)
    for each, accuracy in evaluation.accuracies.items():
        if accuracy.choices > 1:
            click.echo(f"accuracy{f' of {each.key}' * (len(scored) > 1)}: {accuracy}", err=True)


def _scored(network: "nnspec.Network", has_targets: bool, needs_loss: bool) -> "list[Output]":
    """The outputs that --target is for: those with a loss or, in a classifier that has none, all."""
    if not has_targets:
        return []
    from nnspec.checks.behaviour import scored
    from nnspec.checks.classes import chooses_class

    outputs = network.names.outputs
    if needs_loss or not any(chooses_class(network, each) for each in outputs):
        network.require_loss("--target")
    return [each for each in outputs if each.loss] or scored(network)


def _check_destinations(
    network: "nnspec.Network",
    sources: list[str],
    output: Path | None,
    save: Path | None,
    explicit: bool,
    force: bool,
) -> None:
    if explicit and not save:
        raise InputError("--explicit is for the file of --save; give one")
    if not (output or save):
        return
    from nnspec.cli.overwriting import check_output, check_save

    if output and save and output.resolve() == save.resolve():
        raise InputError(f"{output}: --output and --save name the same file; give each its own")
    if output:
        check_output(output, network, sources, force)
    if save:
        check_save(save, network, sources, force, recorded=True, explicit=explicit)


def _with_progress(reader: "Reader") -> Iterator["Rows"]:
    """A bar appears if there is more than one block, and the input's size is known."""
    with ExitStack() as stack:
        bar = None
        for block in reader:
            if bar is None and 0 < block.done < 1:
                bar = stack.enter_context(click.progressbar(length=_PROGRESS_STEPS, file=sys.stderr))
            yield block
            if bar is not None:
                bar.update(round(block.done * _PROGRESS_STEPS) - bar.pos)
