import sys

import click

import nnspec
from nnspec.cli import MISMATCH
from nnspec.cli.common import network_argument

_ABSENT = "."
"""What git gives as the mode of a file that one side lacks."""


@click.command("diff")
@network_argument("nets", nargs=-1, required=True, metavar="NET NET")
@click.option("--git", is_flag=True, help="Take the arguments that git gives a diff driver, and exit with 0.")
def command(nets: tuple[str, ...], git: bool) -> None:
    """Show how two networks differ.

    Lists changes of structure, and for each parameter how many values changed and the largest change. The two
    may be in any formats. Exits with 1 if they differ.

    \b
    Example:
      nnspec diff before.yaml after.onnx
    """
    if git:
        click.echo(_for_git(nets))
        return
    if len(nets) != 2:
        raise click.UsageError(f"give two networks, not {len(nets)}")
    result = nnspec.load(nets[0]).diff(nets[1])
    click.echo(result)
    sys.exit(0 if result else MISMATCH)


def _for_git(arguments: tuple[str, ...]) -> str:
    if len(arguments) == 1:
        return f"nnspec diff {arguments[0]}\nunmerged"
    if len(arguments) not in (7, 8, 9):
        raise click.UsageError("--git is for git's own call; see docs/diff.md")
    path, old, _, old_mode, new, _, new_mode, *renamed = arguments
    try:
        if _ABSENT in (old_mode, new_mode):
            change, file = ("added", new) if old_mode == _ABSENT else ("removed", old)
            body = f"{change}\n{nnspec.load(file).info()}"
        else:
            body = str(nnspec.load(old).diff(new))
    except nnspec.NnspecError as error:
        # git would stop at a failure, and a folder's other .npz files need not be networks.
        body = f"changed, but cannot be compared: {error}"
    return f"nnspec diff {' -> '.join([path, *renamed[:1]])}\n{body}"
