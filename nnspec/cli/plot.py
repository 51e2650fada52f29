from pathlib import Path

import click

from nnspec.cli.common import OUTPUT_PATH, force_option, network_argument, seed_option
from nnspec.cli.loading import Loading, loading_options
from nnspec.cli.rows import RowArguments, row_options


def _ranges(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[tuple[float, float]]:
    try:
        ends = (text.replace("−", "-").replace(":", ",").split(",") for text in texts)
        return [(float(low), float(high)) for low, high in ends]
    except ValueError:
        raise click.BadParameter(
            "give two numbers, as in --range -3,3; repeat it for a second axis"
        ) from None


@click.command("plot")
@network_argument()
@click.option("--output", type=OUTPUT_PATH, metavar="FILE", required=True, help="An .svg or .png file.")
@click.option(
    "--over",
    multiple=True,
    metavar="NAMES",
    help="One or two of the input's values, by name or by index from 0. Default: all, of up to two.",
)
@click.option(
    "--range",
    "ranges",
    multiple=True,
    metavar="LOW,HIGH",
    callback=_ranges,
    help="For all axes, or repeated for each. Default: round the rows, or -3,3.",
)
@click.option(
    "--layer", "layers", multiple=True, metavar="NAME", help="Add a panel for each unit. May repeat."
)
@row_options
@click.option(
    "--row",
    type=int,
    default=1,
    metavar="N",
    help="The row, counted from 1, that gives the other values. Default: 1.",
)
@loading_options
@seed_option
@force_option
def command(
    net: str,
    output: Path,
    over: tuple[str, ...],
    ranges: list[tuple[float, float]],
    layers: tuple[str, ...],
    rows: RowArguments,
    row: int,
    loading: Loading,
    seed: int | None,
    force: bool,
) -> None:
    """Plot what a network computes.

    One input value gives a curve, and two give a map with its class boundaries. The rows lie on top.

    \b
    Example:
      nnspec plot example:xor --layer hidden --output xor.svg
    """
    from nnspec.checks.behaviour import scored
    from nnspec.cli.overwriting import check_output
    from nnspec.cli.rows import report_dropped
    from nnspec.tables import Rows
    from nnspec.views.draw import picture_suffix

    picture_suffix(output)
    network = loading.load(net, rows, seed=seed)
    check_output(output, network, [net, *rows.sources], force)
    if rows.inputs:
        given = Rows.joined(rows.reader(network, scored=scored(network)))
        report_dropped(given.dropped)
        x, target = given.input, given.target
    else:
        x, target = rows.around(network, row)
    known = {label for each in network.names.inputs for label in each.labels or ()}
    names = [name.strip() for text in over for name in ([text] if text in known else text.split(","))]
    network.plot(output, x, target, over=names or None, range=ranges or None, row=row, layer=layers)
