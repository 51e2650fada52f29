import json
import sys

import click

from nnspec.cli import MISMATCH
from nnspec.cli.common import network_argument
from nnspec.cli.loading import Loading, loading_options
from nnspec.cli.rows import RowArguments, row_options_without_record


@click.command("diff")
@network_argument("nets", nargs=-1, required=True, metavar="NET NET")
@click.option(
    "--tolerance",
    type=float,
    metavar="X",
    help="Pass if no parameter differs by more; with --input, if no output does.",
)
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text", help="Default: text.")
@click.option("--git", is_flag=True, help="Take the arguments that git gives a diff driver, and exit with 0.")
@row_options_without_record
@loading_options
def command(
    nets: tuple[str, ...], rows: RowArguments, tolerance: float | None, form: str, git: bool, loading: Loading
) -> None:
    """Show how two networks differ.

    Lists changes of structure, and for each parameter how many values changed and the largest change. The two
    may be in any formats. Exits with 1 if they differ.

    With --input it also runs both, and shows each layer's drift, the classes that
    changed and, with --target, the accuracy. It then exits with 1 if their outputs differ.

    \b
    Examples:
      nnspec diff before.yaml after.onnx
      nnspec diff float.yaml int8.yaml --input test.csv --target label --tolerance 0.05
    """
    if git:
        from nnspec.cli.git_driver import report

        click.echo(report(nets))
        return
    if len(nets) != 2:
        raise click.UsageError(f"give two networks, not {len(nets)}")
    if not rows.inputs and (rows.targets or rows.columns):
        raise click.UsageError(
            f"--{'target' if rows.targets else 'columns'} goes with --input; give that too"
        )
    from nnspec.checks.behaviour import leading
    from nnspec.checks.diff import diff

    old, new = (loading.load(net, rows) for net in nets)
    result = diff(old, new, rows.scored_blocks(leading(old, new)) if rows.inputs else None, tolerance)
    click.echo(json.dumps(result.data(), indent=2, ensure_ascii=False) if form == "json" else result)
    sys.exit(0 if result else MISMATCH)
