import click

import nnspec
from nnspec.cli.common import network_argument


@click.command("info")
@network_argument()
def command(net: str) -> None:
    """Show a network's layers, sizes and fingerprint.

    The fingerprint is a SHA-256 of structure and values, the same for the seeded, explicit and npz forms.

    \b
    Example:
      nnspec info example:divisible_by_3
    """
    click.echo(nnspec.load(net).info())
