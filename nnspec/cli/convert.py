from pathlib import Path

import click

from nnspec.cli.common import OUTPUT_PATH, force_option, network_argument, seed_option
from nnspec.cli.loading import Loading, loading_options


@click.command("convert")
@network_argument()
@click.argument("out", type=OUTPUT_PATH)
@click.option("--explicit", is_flag=True, help="Write out seeded values, and those in other files.")
@click.option(
    "--name", metavar="NAME", help="Override the spec's name, with which an export's functions begin."
)
@click.option("--qdq", is_flag=True, help="Write quantized ONNX in its QDQ form.")
@seed_option
@loading_options
@force_option
def command(
    net: str,
    out: Path,
    explicit: bool,
    name: str | None,
    qdq: bool,
    seed: int | None,
    loading: Loading,
    force: bool,
) -> None:
    """Save a network in another format.

    The suffix of OUT chooses it: .yaml, .json, .npz, .onnx, .c, .h or .mjs.

    \b
    Example:
      nnspec convert example:seeded_sigmoid weights.yaml --explicit
    """
    from nnspec.cli.overwriting import check_save

    network = loading.load(net, seed=seed)
    check_save(out, network, [net], force, recorded=bool(network.record), explicit=explicit, name=name)
    network.save(out, explicit=explicit, name=name, qdq=qdq)
