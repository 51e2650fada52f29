"""Arguments and options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click
from click.shell_completion import CompletionItem

F = TypeVar("F", bound=Callable[..., Any])


def _complete_network(ctx: click.Context, param: click.Parameter, typed: str) -> list[CompletionItem]:
    if typed.startswith("example:") or (len(typed) > 3 and "example:".startswith(typed)):
        from nnspec.formats.examples import PREFIX, examples

        return [CompletionItem(PREFIX + name) for name in examples() if (PREFIX + name).startswith(typed)]
    return [CompletionItem(typed, type="file")]


def network_argument(name: str = "net", **settings: Any) -> Callable[[F], F]:
    """A network's file or `example:NAME`, passed on as the text that `nnspec.load` takes."""
    return click.argument(name, shell_complete=_complete_network, **settings)


OUTPUT_PATH = click.Path(path_type=Path, readable=False)

force_option = click.option("--force", is_flag=True, help="Overwrite an input or an existing network.")
seed_option = click.option("--seed", type=int, metavar="N", help="Override the spec's seed.")
loss_option = click.option("--loss", metavar="NAME", help="Override the spec's loss.")
