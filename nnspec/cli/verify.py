import sys

import click

import nnspec
from nnspec.cli import BAD_INPUT, MISMATCH, report
from nnspec.cli.common import network_argument


@click.command("verify")
@network_argument("nets", nargs=-1, required=True, metavar="NET...")
def command(nets: tuple[str, ...]) -> None:
    """Validate networks and replay their records.

    Names the first value that differs. Exits with 1 if one does, and with 2 if a file is not valid.

    \b
    Example:
      nnspec verify example:mazur example:xor
    """
    status = 0
    for source in nets:
        try:
            result = nnspec.load(source).verify()
        except nnspec.NnspecError as error:
            report(error)
            status = BAD_INPUT
        else:
            click.echo(f"{source}: {'ok' if result else 'MISMATCH'}: {result}")
            status = max(status, 0 if result else MISMATCH)
    sys.exit(status)
