import json
import sys

import click

from nnspec.cli import BAD_INPUT, MISMATCH
from nnspec.cli.common import loss_option, network_argument, seed_option
from nnspec.cli.loading import Loading, loading_options
from nnspec.cli.rows import RowArguments, row_options
from nnspec.cli.verify import expanded, require_option
from nnspec.errors import NnspecError
from nnspec.wording import escaped


@click.command("compare")
@network_argument()
@click.argument(
    "dumps", nargs=-1, required=True, metavar="DUMP...", type=click.Path(readable=False, allow_dash=True)
)
@require_option
@click.option(
    "--tolerance",
    type=float,
    metavar="T",
    help="Allow T · max(1, |value|), in place of what the dump's precision allows.",
)
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text", help="Default: text.")
@row_options
@loading_options
@seed_option
@loss_option
def command(
    net: str,
    dumps: tuple[str, ...],
    require: tuple[str, ...],
    rows: RowArguments,
    tolerance: float | None,
    form: str,
    loading: Loading,
    seed: int | None,
    loss: str | None,
) -> None:
    """Check another implementation's values and name its mistakes.

    DUMP holds any of a trace's names: as .npz, .json or .yaml, or as printed lines such as
    `hidden.pre: 0.1 0.2`, in a file or, with -, on standard input. Exits with 1 if there is a mistake,
    or if the output, or what is required, is not checked. Several dumps get a line each.

    \b
    Example:
      ./port | nnspec compare example:mazur -
    """
    from nnspec.checks.compare import Comparison, compare
    from nnspec.checks.compare.dump import read_dump, standard_input
    from nnspec.checks.requirements import required_names

    if dumps.count("-") + ("-" in rows.sources) > 1 and "-" in dumps:
        raise click.UsageError("standard input can hold the dump or the rows, but not both")
    network = loading.load(net, rows, seed=seed, loss=loss)
    required = required_names(require, network.names) if require else None
    given = rows.read(network) if rows.inputs or rows.columns else None
    x, inputs = (given.input, network.given_inputs(given.input)[0]) if given else (None, {})

    def compared(source: str) -> Comparison:
        dump = read_dump(standard_input() if source == "-" else source, network, inputs)
        target = given.target if given else None
        if not given and rows.targets:  # Without --input, the targets go with the dump's own rows.
            dumped = [each for each in dump.network.names.inputs if each.name in dump.values]
            own = {each.name: dump.values[each.name].array.reshape(-1, *each.shape) for each in dumped}
            target = (rows.beside(network, own) if own else rows.recorded(network)).target
        return compare(network, dump, x, target, tolerance, required)

    if len(sources := list(expanded(dumps))) == 1:
        result = compared(sources[0])
        click.echo(json.dumps(result.data(), indent=2) if form == "json" else result)
        sys.exit(0 if result else MISMATCH)
    status, reports = 0, []
    for source in sources:
        try:
            result = compared(source)
            line, data, status = result.summary, result.data(), max(status, 0 if result else MISMATCH)
        except NnspecError as error:
            problem = str(error).removeprefix(f"{source}: ")
            line, data, status = f"error: {problem}", {"error": problem}, BAD_INPUT
        reports.append({"dump": source, **data})
        if form == "text":
            click.echo(escaped(f"{source}: {line}"))
    if form == "json":
        click.echo(json.dumps(reports, indent=2))
    sys.exit(status)
