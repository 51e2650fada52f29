from functools import partial

import click

from nnspec.cli.common import complete_word

_activation_option = partial(
    click.option,
    show_default=True,
    metavar="NAME",
    shell_complete=complete_word("nnspec.layers.activation", "ACTIVATION_NAMES"),
)


@click.command("new")
@click.argument("sizes", nargs=-1, required=True, type=click.IntRange(min=1))
@_activation_option("--activation", default="sigmoid", help="For the hidden layers.")
@_activation_option("--output-activation", default="identity", help="For the last layer.")
@click.option("--seed", default=42, show_default=True, metavar="N", help="For the weights.")
def command(sizes: tuple[int, ...], activation: str, output_activation: str, seed: int) -> None:
    """Print a commented spec to start from.

    SIZES are the number of inputs, and then of each dense layer's neurons.

    \b
    Example:
      nnspec new 5 3 3 2 --output-activation softmax > net.yaml
    """
    from nnspec.views.template import template

    click.echo(template(sizes, activation, output_activation, seed), nl=False)
