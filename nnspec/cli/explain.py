from pathlib import Path

import click

from nnspec.cli.common import OUTPUT_PATH, force_option, loss_option, network_argument, seed_option
from nnspec.cli.loading import Loading, loading_options
from nnspec.cli.rows import RowArguments, row_options


def _picture(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    if path and path.suffix.lower() not in (".svg", ".png"):
        raise click.BadParameter("name an .svg or a .png file to draw it in, as in --picture net.png")
    return path


@click.command("explain")
@network_argument()
@row_options
@click.option("--row", type=int, default=1, metavar="N", help="Which row, counted from 1. Default: 1.")
@click.option("--layer", multiple=True, metavar="NAME", help="Only this layer, at more length. May repeat.")
@click.option(
    "--neuron",
    multiple=True,
    metavar="INDEX",
    help="Only this neuron, in full: an index from 0, such as 2 or 0,3,3, or an output's name. May repeat.",
)
@click.option("--gradients", is_flag=True, help="Add the backward pass. A loss needs a target.")
@click.option(
    "--rate", type=float, metavar="R", help="Add the backward pass and the weights' update at this rate."
)
@click.option("--worksheet", is_flag=True, help="Leave the results blank.")
@click.option(
    "--picture",
    type=OUTPUT_PATH,
    metavar="FILE",
    callback=_picture,
    help="Draw the network in this .svg or .png file, and include it. LaTeX needs a .png.",
)
@click.option("--digits", type=int, default=6, metavar="N", help="Significant digits. Default: 6.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "markdown", "latex"]),
    help="Default: by the suffix of --output, or else text.",
)
@click.option("--output", type=OUTPUT_PATH, metavar="FILE", help="Write a .txt, .md or .tex file.")
@loading_options
@seed_option
@loss_option
@force_option
def command(
    net: str,
    rows: RowArguments,
    row: int,
    layer: tuple[str, ...],
    neuron: tuple[str, ...],
    gradients: bool,
    rate: float | None,
    worksheet: bool,
    picture: Path | None,
    digits: int,
    form: str | None,
    output: Path | None,
    loading: Loading,
    seed: int | None,
    loss: str | None,
    force: bool,
) -> None:
    """Show one row's worked sums, neuron by neuron.

    A target adds the loss, and --gradients the chain rule with its numbers.

    \b
    Example:
      nnspec explain example:mazur --input 0.05,0.1 --target 0.01,0.99 --gradients
    """
    network = loading.load(net, rows, seed=seed, loss=loss)
    for path in filter(None, (output, picture)):
        from nnspec.cli.overwriting import check_output

        check_output(path, network, [net, *rows.sources], force)
    x, target = rows.around(network, row)
    explanation = network.explain(
        x,
        target,
        row=row,
        layer=list(layer),
        neuron=list(neuron),
        gradients=gradients,
        digits=digits,
        rate=rate,
        worksheet=worksheet,
        picture=picture or False,
    )
    if output is None:
        click.echo(getattr(explanation, form or "text")())
    else:
        explanation.save(output, form)
