"""Arguments and options that several commands share."""

import functools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import fields
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click
from click.shell_completion import CompletionItem

import nnspec

if TYPE_CHECKING:
    from nnspec.ir.names import Names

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


def complete_rows(ctx: click.Context, param: click.Parameter, typed: str) -> list[CompletionItem]:
    """`NAME=` for one of several inputs or targets, or else a file."""
    keys = []
    if typed.isidentifier() and (names := _typed_names(ctx)):
        is_target = "target" in str(param.name)
        ends = [each for each in names.outputs if each.loss] if is_target else names.inputs
        keys = [each.key for each in ends if len(ends) > 1 and each.key.startswith(typed)]
    return [CompletionItem(f"{key}=") for key in keys] or complete_file(ctx, param, typed)


def complete_output(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    names = _typed_names(ctx)
    return [each.key for each in (names.outputs if names else ()) if each.key.startswith(typed)]


def _typed_names(ctx: click.Context) -> "Names | None":
    """Those of the network that the command line names so far."""
    # click leaves the arguments unparsed while an option still waits for its value.
    source = ctx.params.get("net") or next(iter(ctx.params.get("nets") or ctx.args), None)
    try:
        with warnings.catch_warnings(action="ignore"):
            return nnspec.load(source).names if source else None
    except nnspec.NnspecError:
        return None


def gathered(group: type[Any], name: str, options: Sequence[Callable[[Any], Any]]) -> Callable[[F], F]:
    """Add the options to a command, which gets them as one dataclass `group` under `name`."""

    def decorate(command: F) -> Any:
        @functools.wraps(command)
        def gather(*arguments: Any, **given: Any) -> Any:
            own = group(**{field.name: given.pop(field.name) for field in fields(group)})
            return command(*arguments, **{name: own}, **given)

        return functools.reduce(lambda inner, option: option(inner), reversed(options), gather)

    return decorate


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
