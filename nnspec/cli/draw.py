from pathlib import Path

import click

from nnspec.cli.common import OUTPUT_PATH, force_option, loss_option, network_argument, seed_option
from nnspec.cli.loading import Loading, loading_options
from nnspec.cli.rows import RowArguments, row_options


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
    gradients: bool,
    digits: int | None,
    loading: Loading,
    seed: int | None,
    loss: str | None,
    force: bool,
) -> None:
    """Draw a network with its weights and one row's values.

    In an .html page a reader picks a row, and points at a neuron to see its sum.

    \b
    Example:
      nnspec draw example:xor --input 0,1 --output xor.svg
    """
    from nnspec.cli.overwriting import check_output
    from nnspec.views.draw.page import MOST_ROWS

    network = loading.load(net, rows, seed=seed, loss=loss)
    check_output(output, network, [net, *rows.sources], force)
    network.draw(output, *rows.around(network, row, MOST_ROWS), row=row, digits=digits, gradients=gradients)
