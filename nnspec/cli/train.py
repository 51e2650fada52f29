import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import nnspec
from nnspec.cli.common import (
    OUTPUT_PATH,
    complete_rows,
    force_option,
    loss_option,
    network_argument,
    seed_option,
)
from nnspec.cli.loading import Loading, loading_options
from nnspec.cli.rows import RowArguments, row_options
from nnspec.errors import FileError, InputError

if TYPE_CHECKING:
    from nnspec.tables.columns import Labels
    from nnspec.training import Epoch


@click.command("train")
@network_argument()
@click.option(
    "--save", type=OUTPUT_PATH, metavar="OUT", required=True, help="Where the trained network goes."
)
@click.option("--optimizer", type=click.Choice(["sgd", "adam"]), help="Default: adam.")
@click.option("--rate", type=float, help="The learning rate. Default: 0.001 for adam, 0.01 for sgd.")
@click.option("--momentum", type=float, help="For sgd. Default: 0.")
@click.option("--epochs", type=int, help="Passes over the rows. Default: 100.")
@click.option("--batch", type=int, help="Rows in each step. Default: 32.")
@click.option(
    "--freeze",
    multiple=True,
    metavar="NAME",
    help="Leave this layer, block or parameter as it is. May repeat.",
)
@click.option(
    "--validation", type=float, metavar="SHARE", help="Hold out this share of the rows, such as 0.2."
)
@click.option(
    "--validation-input",
    multiple=True,
    metavar="[NAME=]X",
    shell_complete=complete_rows,
    help="Other rows to validate on, read like --input.",
)
@click.option(
    "--validation-target",
    multiple=True,
    metavar="[NAME=]T",
    shell_complete=complete_rows,
    help="Their targets. Default: the columns of --target.",
)
@click.option("--curve", type=OUTPUT_PATH, metavar="FILE", help="Draw the loss by epoch, as .svg or .png.")
@row_options
@loading_options
@seed_option
@loss_option
@force_option
def command(
    net: str,
    rows: RowArguments,
    save: Path,
    freeze: tuple[str, ...],
    validation_input: tuple[str, ...],
    validation_target: tuple[str, ...],
    curve: Path | None,
    loading: Loading,
    seed: int | None,
    loss: str | None,
    force: bool,
    **settings: Any,
) -> None:
    """Fit a network's weights to rows and their targets.

    Options override the spec's `train:` settings. The same spec and data always give the same file.

    \b
    Example:
      nnspec train example:mazur --optimizer sgd --rate 0.5 --epochs 1 --save stepped.yaml
    """
    from nnspec import files

    network = loading.load(net, rows, seed=seed, loss=loss)
    if network.names.scalings:
        raise InputError(
            f"{net}: a quantized network cannot be trained; train the float one, then quantize it again"
        )
    held = _validation_rows(rows, validation_input, validation_target, settings["validation"])
    _check_destinations(network, [net, *rows.sources, *(held.sources if held else ())], save, curve, force)
    network.require_loss("training")
    labels: Labels = {}
    data = rows.read(network, labels)
    if held:
        other = held.read(network, labels)
        settings["validation"] = (other.input, other.target)

    progress, frozen = _Progress(), [name.strip() for text in freeze for name in text.split(",")]
    try:
        trained = network.train(data.input, data.target, freeze=frozen or None, on_epoch=progress, **settings)
    finally:
        progress.close()
    with files.together():
        trained.save(save)
        if curve:
            from nnspec.views.draw import draw_curves

            draw_curves(progress.curves(), curve)
    click.echo(f"epoch {progress.epochs[-1].number}: {progress.epochs[-1]}")


def _validation_rows(
    rows: RowArguments, inputs: tuple[str, ...], targets: tuple[str, ...], share: float | None
) -> RowArguments | None:
    if not inputs:
        if targets:
            raise InputError("--validation-target goes with --validation-input; give that too")
        return None
    if share is not None:
        raise InputError("give either --validation or --validation-input")
    if not targets and any(map(os.path.isfile, replace(rows, inputs=()).sources)):
        raise InputError(
            "--target is a file, so the validation rows need their own; give --validation-target"
        )
    return replace(rows, inputs=inputs, targets=targets or rows.targets)


def _check_destinations(
    network: "nnspec.Network", sources: list[str], save: Path, curve: Path | None, force: bool
) -> None:
    """Before the work, which could be long."""
    from nnspec.cli.overwriting import check_output, check_replace

    check_replace(save, network, sources, force)
    if curve:
        from nnspec.views.draw import picture_suffix

        picture_suffix(curve)
        check_output(curve, network, sources, force)
    for path in filter(None, (save, curve)):
        if not os.access(path.absolute().parent, os.W_OK):
            raise FileError(f"{path}: cannot write it: its folder does not exist, or is read-only")


class _Progress:
    """Keeps every epoch, and shows a bar on a terminal."""

    def __init__(self) -> None:
        self.epochs: list[Epoch] = []
        self._bar: Any = None

    def __call__(self, epoch: "Epoch") -> None:
        self.epochs.append(epoch)
        if self._bar is None and sys.stderr.isatty():
            self._bar = click.progressbar(
                length=epoch.epochs,
                file=sys.stderr,
                width=10,
                bar_template="[%(bar)s] %(info)s",  # Short enough for 80 columns; a line that wraps is left behind.
                show_eta=False,
                show_percent=False,
                item_show_func=lambda shown: shown and str(shown),
                update_min_steps=max(1, epoch.epochs // 200),
            )
        if self._bar is not None:
            self._bar.update(1, epoch)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.render_finish()

    def curves(self) -> dict[str, list[float]]:
        held = [epoch.validation_loss for epoch in self.epochs if epoch.validation_loss is not None]
        return {"training": [epoch.loss for epoch in self.epochs]} | ({"validation": held} if held else {})
