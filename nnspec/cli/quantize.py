from pathlib import Path

import click

from nnspec.cli.common import OUTPUT_PATH, force_option, network_argument, seed_option
from nnspec.cli.loading import Loading, loading_options
from nnspec.cli.rows import RowArguments, row_options_without_record
from nnspec.errors import InputError


@click.command("quantize")
@network_argument()
@click.option("--save", type=OUTPUT_PATH, metavar="OUT", required=True, help="Write the quantized network.")
@row_options_without_record
@loading_options
@seed_option
@force_option
def command(
    net: str, rows: RowArguments, save: Path, loading: Loading, seed: int | None, force: bool
) -> None:
    """Make a network of 8-bit integers from a float one.

    The scales are fitted to the rows of --input. Shows each layer's range and signal-to-noise ratio, how many
    classes changed and, with --target, the accuracy. Unless --rounding gives another, the rounding is onnx for an
    .onnx file, and else tflite_micro.

    \b
    Example:
      nnspec quantize example:xor --input "0,0;0,1;1,0;1,1" --save xor_int8.yaml
    """
    from nnspec.checks.behaviour import behaviour
    from nnspec.cli.overwriting import check_replace
    from nnspec.quantizing import quantize, require_integer_form

    network = loading.load(net, rows, seed=seed)
    rounding = loading.rounding or ("onnx" if save.suffix.lower() == ".onnx" else "tflite_micro")
    check_replace(save, network, [net, *rows.sources], force)
    require_integer_form(network, rounding)
    if not rows.inputs:
        raise InputError("quantizing needs rows like those that the network will meet; give --input")
    blocks = list(rows.scored_blocks(network))  # They are needed twice, and may come from a pipe.
    quantized, sources = quantize(network, (x for x, _ in blocks), rounding)
    report = behaviour(network, quantized, blocks, lambda *_: sources)
    quantized.save(save)
    click.echo(report)
