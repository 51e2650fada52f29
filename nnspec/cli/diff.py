import sys

import click

from nnspec.cli import MISMATCH
from nnspec.cli.common import network_argument
from nnspec.cli.loading import Loading, loading_options


@click.command("diff")
@network_argument("nets", nargs=-1, required=True, metavar="NET NET")
@click.option("--git", is_flag=True, help="Take the arguments that git gives a diff driver, and exit with 0.")
@loading_options
def command(nets: tuple[str, ...], git: bool, loading: Loading) -> None:
    """Show how two networks differ.

    Lists changes of structure, and for each parameter how many values changed and the largest change. The two
    may be in any formats. Exits with 1 if they differ.

    \b
    Example:
      nnspec diff before.yaml after.onnx
    """
    if git:
        from nnspec.cli.git_driver import report

        click.echo(report(nets))
        return
    if len(nets) != 2:
        raise click.UsageError(f"give two networks, not {len(nets)}")
    result = loading.load(nets[0]).diff(loading.load(nets[1]))
    click.echo(result)
    sys.exit(0 if result else MISMATCH)
