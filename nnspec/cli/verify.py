import glob
import sys
from collections.abc import Iterator

import click

import nnspec
from nnspec.cli import BAD_INPUT, MISMATCH, report
from nnspec.cli.common import network_argument
from nnspec.cli.loading import Loading, loading_options


@click.command("verify")
@network_argument("nets", nargs=-1, required=True, metavar="NET...")
@loading_options
def command(nets: tuple[str, ...], loading: Loading) -> None:
    """Validate networks and replay their records.

    Names the first value that differs. Exits with 1 if one does, and with 2 if a file is not valid.

    \b
    Example:
      nnspec verify example:mazur example:xor
    """
    status = 0
    for source in _expanded(nets) if sys.platform == "win32" else nets:
        try:
            result = loading.load(source).verify()
        except nnspec.NnspecError as error:
            report(error)
            status = BAD_INPUT
        else:
            click.echo(f"{source}: {'ok' if result else 'MISMATCH'}: {result}")
            status = max(status, 0 if result else MISMATCH)
    sys.exit(status)


def _expanded(patterns: tuple[str, ...]) -> Iterator[str]:
    """Windows leaves `*` and `?` to the program. There a bracket is part of a name."""
    for pattern in patterns:
        yield from sorted(glob.glob(pattern.replace("[", "[[]"), recursive=True)) or [pattern]  # noqa: PTH207
