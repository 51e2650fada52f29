"""The command line. Each command is a module here that imports only click until it runs."""

import errno
import importlib
import io
import os
import re
import signal
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, TextIO

import click

from nnspec import __version__
from nnspec.errors import NnspecError, suggestion
from nnspec.wording import escaped

COMMANDS = (
    "eval",
    "verify",
    "explain",
    "draw",
    "plot",
    "compare",
    "diff",
    "train",
    "quantize",
    "convert",
    "new",
    "info",
    "examples",
    "schema",
)
MISMATCH, BAD_INPUT, INTERRUPTED, CLOSED_PIPE = 1, 2, 130, 141
_NO_THREAD = re.compile(r"can't start new thread|(could not|failed to) spawn .*thread")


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

    def main(self, *arguments: Any, **settings: Any) -> Any:
        _prepare_streams()
        _interrupt_on_signals()
        settings["windows_expand_args"] = False  # click would take the row [0,1] for a pattern of file names.
        with _reported():
            return super().main(*arguments, **settings)

    # click's `main` has its own answer to a closed pipe and to Ctrl-C, so its two steps answer first.

    def make_context(self, *arguments: Any, **settings: Any) -> click.Context:
        with _reported():
            return super().make_context(*arguments, **settings)

    def invoke(self, ctx: click.Context) -> Any:
        with _reported(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            return super().invoke(ctx)


@contextmanager
def _reported() -> Iterator[None]:
    """The one place where errors become messages and exit statuses."""
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except NnspecError as error:
        _fail(error)
    except click.UsageError as error:
        options = error.ctx.command.params if error.ctx else []
        if "extra argument" in error.message and any("--input" in option.opts for option in options):
            fix = 'give rows without spaces, as in --input "0,1;1,1"'
            raise click.UsageError(f"{error.message}; {fix}", error.ctx) from None
        raise
    except MemoryError:
        _fail("out of memory; use fewer rows at a time, or a smaller network")
    except KeyboardInterrupt:
        _say("interrupted")
        sys.exit(INTERRUPTED)
    except OSError as error:
        _abandon(sys.stdout)
        if _is_closed_pipe(error):
            _abandon(sys.stderr)
            sys.exit(CLOSED_PIPE)
        cause = "it is closed" if error.errno == errno.EBADF else error.strerror or error
        _fail(f"{error.filename or 'standard output'}: {cause}")
    except BaseException as error:  # A panic in polars is no `Exception`.
        if not _NO_THREAD.search(str(error)):
            raise
        _fail("the system will not start another thread; raise its limit on processes or on memory")


def _fail(error: object) -> NoReturn:
    report(error)
    sys.exit(BAD_INPUT)


def report(error: object) -> None:
    for line in str(error).split("\n"):
        _say(f"error: {escaped(line)}")


def _say(line: str) -> None:
    try:
        click.echo(line, err=True)
    except OSError:  # The exit status must still be told.
        _abandon(sys.stderr)


def _refuse_repeats(ctx: click.Context, args: list[str]) -> None:
    # click would keep the last value without a word.
    given = Counter(ctx.command.make_parser(ctx).parse_args(list(args))[2])
    for option, count in given.items():
        if count > 1 and isinstance(option, click.Option) and not option.multiple:
            ctx.fail(f"{'/'.join(option.opts + option.secondary_opts)} is given {count} times; give it once")


def _interrupt_on_signals() -> None:
    """Unwind as on Ctrl-C, so that a half-written file is removed. What nohup ignores stays ignored."""
    for name in ("SIGTERM", "SIGHUP", "SIGBREAK"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)


def _prepare_streams() -> None:
    """Files and pipes get the same bytes on every system; a console gets what it can show."""
    # A closed stream gets a stand-in, or the next file to be opened would take its descriptor.
    # Standard output's refuses every write, since results must not vanish without a word.
    stand_ins = {"stdin": (os.O_RDONLY, "r"), "stdout": (os.O_RDONLY, "w"), "stderr": (os.O_WRONLY, "w")}
    for name, (access, mode) in stand_ins.items():
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, access), mode, encoding="utf-8"))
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


def _abandon(stream: TextIO) -> None:
    # Python would try once more to flush at exit, and complain.
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@click.group("nnspec", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="nnspec", message="%(prog)s %(version)s")
def main() -> None:
    """Neural networks as readable files that give the same bits on every machine.

    NET is a .yaml, .json, .npz, .onnx, .tflite, .keras, .h5 or .nnet file, or example:NAME.

    \b
    Example:
      nnspec eval example:xor --input "0,1;1,1" --layers
    """
