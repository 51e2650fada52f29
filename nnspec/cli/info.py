import click

from nnspec.cli.common import network_argument
from nnspec.cli.loading import Loading, loading_options


@click.command("info")
@network_argument()
@loading_options
def command(net: str, loading: Loading) -> None:
    """Show a network's layers, sizes and fingerprint.

    The fingerprint is a SHA-256 of structure and values, the same for the seeded, explicit and npz forms.

    \b
    Example:
      nnspec info example:divisible_by_3
    """
    click.echo(loading.load(net).info())
