import json
import sys

import click

from nnspec.cli import MISMATCH
from nnspec.cli.common import loss_option, network_argument, seed_option
from nnspec.cli.loading import Loading, loading_options
from nnspec.cli.rows import RowArguments, row_options


@click.command("compare")
@network_argument()
@click.argument("dump", type=click.Path(readable=False, allow_dash=True))
@row_options
@click.option(
    "--tolerance",
    type=float,
    metavar="T",
    help="Allow T · max(1, |value|), in place of what the dump's precision allows.",
)
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text", help="Default: text.")
@loading_options
@seed_option
@loss_option
def command(
    net: str,
    dump: str,
    rows: RowArguments,
    tolerance: float | None,
    form: str,
    loading: Loading,
    seed: int | None,
    loss: str | None,
) -> None:
    """Check another implementation's values and name its mistakes.

    DUMP holds any of a trace's names: as .npz, .json or .yaml, or as printed lines such as
    `hidden.pre: 0.1 0.2`, in a file or, with -, on standard input. Exits with 1 if there is a mistake.

    \b
    Example:
      ./port | nnspec compare example:mazur -
    """
    from nnspec.checks.compare import compare
    from nnspec.checks.compare.dump import read_dump, standard_input

    if dump == "-" and "-" in rows.sources:
        raise click.UsageError("standard input can hold the dump or the rows, but not both")
    network = loading.load(net, rows, seed=seed, loss=loss)
    x = target = None
    if rows.inputs or rows.columns:
        given = rows.read(network)
        x, target = given.input, given.target
    inputs = {} if x is None else network.given_inputs(x)[0]
    values = read_dump(standard_input() if dump == "-" else dump, network, inputs)
    if x is None and rows.targets:
        # Without --input, the targets go with the dump's own rows.
        dumped = [each for each in values.network.names.inputs if each.name in values.values]
        own = {each.name: values.values[each.name].array.reshape(-1, *each.shape) for each in dumped}
        target = (rows.beside(network, own) if own else rows.recorded(network)).target
    result = compare(network, values, x, target, tolerance)
    click.echo(json.dumps(result.data(), indent=2) if form == "json" else result)
    sys.exit(0 if result else MISMATCH)
