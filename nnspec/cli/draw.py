from pathlib import Path

import click

from nnspec.cli.common import OUTPUT_PATH, force_option, loss_option, network_argument, seed_option
from nnspec.cli.loading import Loading, loading_options
from nnspec.cli.rows import RowArguments, row_options
from nnspec.errors import InputError


@click.command("draw")
@network_argument()
@click.option(
    "--output", type=OUTPUT_PATH, metavar="FILE", required=True, help="An .svg, .png or .html file."
)
@row_options
@click.option(
    "--row",
    type=int,
    default=1,
    metavar="N",
    help="Which row, counted from 1; a page also offers those round it. Default: 1.",
)
@click.option("--label", metavar="COLUMN", help="The column of the input by which a page lists its rows.")
@click.option("--gradients", is_flag=True, help="Add the backward pass. A loss needs a target.")
@click.option(
    "--digits",
    type=int,
    metavar="N",
    help="Significant digits of the neurons, the weights, the loss and a page's sums.",
)
@loading_options
@seed_option
@loss_option
@force_option
def command(
    net: str,
    output: Path,
    rows: RowArguments,
    row: int,
    label: str | None,
    gradients: bool,
    digits: int | None,
    loading: Loading,
    seed: int | None,
    loss: str | None,
    force: bool,
) -> None:
    """Draw a network with its weights and one row's values.

    An .html page runs the network: a reader changes the input or a weight, and sees any sum.

    \b
    Example:
      nnspec draw example:xor --input 0,1 --output xor.svg
    """
    from nnspec.cli.overwriting import check_output
    from nnspec.views.page.rows import MOST_ROWS

    if label and not rows.inputs:
        raise InputError("--label names a column in the file of --input; give one")
    keep = (label,) if label else ()
    network = loading.load(net, rows, keep, seed=seed, loss=loss)
    check_output(output, network, [net, *rows.sources], force)
    margin = MOST_ROWS if output.suffix.lower() == ".html" else 0
    x, target = rows.around(network, row, margin, keep)
    labels = x.labels if label else None
    network.draw(output, x, target, row=row, digits=digits, gradients=gradients, labels=labels)
