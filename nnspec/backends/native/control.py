"""The kernels that run other kernels: for each tile, for each turn of a scan, and on several threads.

A list of calls is their number, and for each its kernel, its length in words and its own arguments.
"""

import ctypes
import sys
from dataclasses import dataclass

from nnspec.backends.native.code import Code, Operand

STOP, TILE, MAY_REPEAT, GIVE_WAY, IS_RUNNING, ON_OFFER, CALLS = range(7)
"""The first words of the `Driver`'s arguments, which every kernel gets as `%stop`."""
_NEXT, _DONE, _PARTS, _TABLE = range(4)
"""Those of a `Share`."""
_PATIENCE = 1000
"""How often an idle helper gives way before it leaves. That takes a few tenths of a millisecond."""


def give_way() -> int:
    """The address of the system's function that lets another thread run."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@dataclass(frozen=True)
class Driver:
    """Runs every call for one tile of rows after another.

    Whole tiles are quicker to move. So where rows may be done twice, the last tile reaches back into the one before.
    """

    def write(self, code: Code) -> None:
        code.parameters.remove("ptr %stop")
        tile, end = code.word("%arguments", TILE), code.plus("%row", "%rows")
        _publish(code, "%arguments", IS_RUNNING, 1)
        whole = code(f"icmp sge i64 {code.times('%rows', code.word('%arguments', MAY_REPEAT))}, {tile}")
        latest = code(f"select i1 {whole}, i64 {code.minus(end, tile)}, i64 {end}")
        with code.each("%row", end, tile) as start:
            row = code.least(start, latest)
            _run_calls(code, CALLS, row, code.least(tile, code.minus(end, row)), "%arguments")
        _publish(code, "%arguments", IS_RUNNING, 0)


@dataclass(frozen=True)
class Repeat:
    """Runs some calls again and again, and moves their addresses on in between.

    Arguments: the turns; the length and address of a table of the arguments that move, and how far; the calls.
    """

    def write(self, code: Code) -> None:
        turns, count, table = code.argument(), code.argument(), code.argument("ptr")

        def move(times: Operand) -> None:
            with code.each(0, count) as index:
                place, distance = code.entry(table, index, 2)
                argument = code.at("%arguments", place)
                moved = code.plus(code.word(argument, 0), code.times(distance, times))
                code.do(f"store i64 {moved}, ptr {argument}")

        with code.each(0, turns):
            code.heed_stop()
            _run_calls(code, 3, "%row", "%rows", "%stop")
            move(1)
        move(code.minus(0, turns))


@dataclass(frozen=True)
class Share:
    """Offers some calls to helpers, and takes them itself until none is left. So it needs no helper to come.

    Arguments: the next call to take; how many are done; their number; a table of where each begins; the calls.
    """

    def write(self, code: Code) -> None:
        _publish(code, "%arguments", _DONE, 0)
        _publish(code, "%arguments", _NEXT, 0)
        _publish(code, "%stop", ON_OFFER, code("ptrtoint ptr %arguments to i64"))
        _take_parts(code, "%arguments", "%stop")
        with code.forever() as leave_if:
            done, parts = _look(code, "%arguments", _DONE), code.word("%arguments", _PARTS)
            leave_if(code(f"icmp eq i64 {done}, {parts}"))
            _give_way(code, "%stop")


@dataclass(frozen=True)
class Help:
    """Takes what a `Driver` with the same arguments offers. It stays a little longer, in case that runs again."""

    def write(self, code: Code) -> None:
        code.parameters.remove("ptr %stop")
        with code.forever() as leave_if:
            with code.each(0, _PATIENCE):
                offer = _look(code, "%arguments", ON_OFFER)
                with code.each(0, code.least(offer, 1)):
                    _take_parts(code, code(f"inttoptr i64 {offer} to ptr"), "%arguments")
                _give_way(code, "%arguments")
            leave_if(code(f"icmp eq i64 {_look(code, '%arguments', IS_RUNNING)}, 0"))


def _run_calls(code: Code, first: int, row: str, rows: str, stop: str) -> None:
    def call(_: str, carried: list[str]) -> list[str]:
        (head,) = carried
        _call(code, head, row, rows, stop)
        return [code.at(head, code.word(head, 1), 8)]

    code.accumulate(code.word("%arguments", first), "ptr", [code.at("%arguments", 8 * first + 8)], call)


def _call(code: Code, head: str, row: Operand, rows: Operand, stop: str) -> None:
    kernel, arguments = code.word(head, 0, "ptr"), code.at(head, 16)
    code.do(f"call void {kernel}(ptr {arguments}, i64 {row}, i64 {rows}, ptr {stop})")


def _take_parts(code: Code, share: str, stop: str) -> None:
    parts = code.word(share, _PARTS)
    with code.forever() as leave_if:
        leave_if(code(f"icmp sge i64 {_look(code, share, _NEXT)}, {parts}"))
        part = _count(code, share, _NEXT)
        leave_if(code(f"icmp sge i64 {part}, {parts}"))
        _call(code, code.at(share, code.word(code.word(share, _TABLE, "ptr"), part)), 0, 0, stop)
        _count(code, share, _DONE)


def _give_way(code: Code, arguments: str) -> None:
    code(f"call i32 {code.word(arguments, GIVE_WAY, 'ptr')}()")


def _publish(code: Code, words: str, index: int, value: Operand) -> None:
    code.do(f"store atomic i64 {value}, ptr {code.at(words, 8 * index)} release, align 8")


def _look(code: Code, words: str, index: int) -> str:
    return code(f"load atomic i64, ptr {code.at(words, 8 * index)} acquire, align 8")


def _count(code: Code, words: str, index: int) -> str:
    return code(f"atomicrmw add ptr {code.at(words, 8 * index)}, i64 1 acq_rel")
