"""Arguments and options that several commands share."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import click
from click.shell_completion import CompletionItem

F = TypeVar("F", bound=Callable[..., Any])


def complete_file(ctx: click.Context, param: click.Parameter, typed: str) -> list[CompletionItem]:
    """A file's name, or an example's."""
    if typed.startswith("example:") or (len(typed) > 3 and "example:".startswith(typed)):
        from nnspec.formats.examples import PREFIX, examples

        return [CompletionItem(PREFIX + name) for name in examples() if (PREFIX + name).startswith(typed)]
    return [CompletionItem(typed, type="file")]


def complete_word(module: str, words: str) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    """Completion from a list in a module that is imported only then."""
    return lambda ctx, param, typed: [w for w in getattr(import_module(module), words) if w.startswith(typed)]


def network_argument(name: str = "net", **settings: Any) -> Callable[[F], F]:
    """A network's file or `example:NAME`, passed on as the text that `nnspec.load` takes."""
    return click.argument(name, shell_complete=complete_file, **settings)


OUTPUT_PATH = click.Path(path_type=Path, readable=False)

force_option = click.option("--force", is_flag=True, help="Overwrite an input or an existing network.")
seed_option = click.option("--seed", type=int, metavar="N", help="Override the spec's seed.")
loss_option = click.option(
    "--loss",
    metavar="NAME",
    shell_complete=complete_word("nnspec.spec.ends", "LOSS_NAMES"),
    help="Override the spec's loss.",
)
