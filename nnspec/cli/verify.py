import glob
import sys
from collections.abc import Iterator
from dataclasses import replace

import click

import nnspec
from nnspec.cli import BAD_INPUT, MISMATCH, report
from nnspec.cli.common import network_argument
from nnspec.cli.loading import Loading, loading_options

require_option = click.option(
    "--require",
    multiple=True,
    metavar="NAMES",
    help="What must be there: names of a trace or of layers, with commas between them, or all, or gradients.",
)


@click.command("verify")
@network_argument("nets", nargs=-1, required=True, metavar="NET...")
@require_option
@loading_options
def command(nets: tuple[str, ...], require: tuple[str, ...], loading: Loading) -> None:
    """Validate networks and replay their records.

    Names the first value that differs. Exits with 1 if one does or what is required is missing,
    and with 2 if a file is not valid.

    \b
    Example:
      nnspec verify example:mazur example:xor
    """
    status = 0
    for source in expanded(nets):
        try:
            result = _with_record(source, loading).verify(require=require or None)
        except nnspec.NnspecError as error:
            report(error)
            status = BAD_INPUT
        else:
            click.echo(f"{source}: {'ok' if result else 'MISMATCH' if result.first else 'FAILED'}: {result}")
            status = max(status, 0 if result else MISMATCH)
    sys.exit(status)


def _with_record(source: str, loading: Loading) -> "nnspec.Network":
    """Another rounding would drop the very values that are to be checked under it."""
    network = loading.load(source)
    if loading.rounding is None:
        return network
    record = replace(loading, rounding=None).load(source).spec.record
    return network.derive(network.spec.replace(record=record))


def expanded(patterns: tuple[str, ...]) -> Iterator[str]:
    """Windows leaves `*` and `?` to the program. There a bracket is part of a name."""
    for pattern in patterns:
        found = glob.glob(pattern.replace("[", "[[]"), recursive=True) if sys.platform == "win32" else []  # noqa: PTH207
        yield from sorted(found) or [pattern]
