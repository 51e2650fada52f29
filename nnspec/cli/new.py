import click


@click.command("new")
@click.argument("sizes", nargs=-1, required=True, type=click.IntRange(min=1))
@click.option(
    "--activation", default="sigmoid", show_default=True, metavar="NAME", help="For the hidden layers."
)
@click.option(
    "--output-activation", default="identity", show_default=True, metavar="NAME", help="For the last layer."
)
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
