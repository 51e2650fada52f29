"""The command line. Each command is a module here that imports only click until it runs."""

import errno
import importlib
import io
import os
import signal
import sys
import warnings
from collections import Counter
from typing import Any, NoReturn

import click

from nnspec import __version__
from nnspec.errors import NnspecError, suggestion
from nnspec.wording import escaped

COMMANDS = (
    "eval",
    "verify",
    "explain",
    "draw",
    "compare",
    "diff",
    "train",
    "convert",
    "new",
    "info",
    "examples",
    "schema",
)
MISMATCH, BAD_INPUT, INTERRUPTED, CLOSED_PIPE = 1, 2, 130, 141


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f"{__name__}.{cmd_name}").command if cmd_name in COMMANDS else None

    def resolve_command(self, ctx: click.Context, args: list[str]) -> tuple[Any, Any, list[str]]:
        if args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            ctx.fail(f"No such command {args[0]!r}; {suggestion(args[0], COMMANDS)}")
        name, command, rest = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            _refuse_repeats(click.Context(command, ctx, name), rest)
        return name, command, rest

    def invoke(self, ctx: click.Context) -> Any:
        """The one place where errors become messages and exit statuses."""
        _prepare_streams()
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that a half-written file is removed.
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: click.echo(f"warning: {message}", err=True)
                try:
                    return super().invoke(ctx)
                finally:
                    sys.stdout.flush()
        except NnspecError as error:
            report(error)
            sys.exit(BAD_INPUT)
        except click.UsageError as error:
            options = error.ctx.command.params if error.ctx else []
            if "extra argument" in error.message and any("--input" in option.opts for option in options):
                fix = 'give rows without spaces, as in --input "0,1;1,1"'
                raise click.UsageError(f"{error.message}; {fix}", error.ctx) from None
            raise
        except MemoryError:
            report("out of memory; use fewer rows at a time, or a smaller network")
            sys.exit(BAD_INPUT)
        except KeyboardInterrupt:
            click.echo("interrupted", err=True)
            sys.exit(INTERRUPTED)
        except OSError as error:
            if _is_closed_pipe(error):
                _abandon_output(CLOSED_PIPE)
            report(f"{error.filename or 'standard output'}: {error.strerror or error}")
            _abandon_output(BAD_INPUT)


def report(error: object) -> None:
    for line in str(error).split("\n"):
        click.echo(f"error: {escaped(line)}", err=True)


def _refuse_repeats(ctx: click.Context, args: list[str]) -> None:
    # click would keep the last value without a word.
    given = Counter(ctx.command.make_parser(ctx).parse_args(list(args))[2])
    for option, count in given.items():
        if count > 1 and isinstance(option, click.Option) and not option.multiple:
            ctx.fail(f"{'/'.join(option.opts + option.secondary_opts)} is given {count} times; give it once")


def _prepare_streams() -> None:
    """Files and pipes get the same bytes on every system; a console gets what it can show."""
    for stream in (sys.stdout, sys.stderr):
        if not isinstance(stream, io.TextIOWrapper):
            continue
        if stream.isatty():
            stream.reconfigure(errors="replace")
        else:
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")


def _is_closed_pipe(error: OSError) -> bool:
    on_windows = sys.platform == "win32" and error.errno == errno.EINVAL and error.filename is None
    return isinstance(error, BrokenPipeError) or on_windows


def _abandon_output(status: int) -> NoReturn:
    # Python would try once more to flush at exit, and complain.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(status)


@click.group("nnspec", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="nnspec", message="%(prog)s %(version)s")
def main() -> None:
    """Neural networks as readable files that give the same bits on every machine.

    NET is a .yaml, .json, .npz, .onnx, .keras, .h5 or .nnet file, or example:NAME.

    \b
    Example:
      nnspec eval example:xor --input "0,1;1,1" --layers
    """
