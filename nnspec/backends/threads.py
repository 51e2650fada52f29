"""Sharing work among threads, in a way that survives forks, interruptions and a system that has none to give."""

import math
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from queue import SimpleQueue

preparing = threading.RLock()
"""Held while anything is imported, planned or compiled for a first call. A fork waits for it, since the child
would otherwise inherit half-made state, and locks whose owner it does not have."""

_POLL = 0.2
"""On Windows a wait without a time limit does not hear Ctrl-C."""
_JOBS_AT_ONCE = 4
"""How many jobs may have threads on loan. On a busy machine those linger, and each new job would start more."""


class _Helper:
    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._busy = threading.Lock()
        self._error: BaseException | None = None
        self._retired = False
        threading.Thread(target=self._serve, name="nnspec", daemon=True).start()

    def _serve(self) -> None:
        while not self._retired:
            try:
                self._jobs.get()()
            except BaseException as error:
                self._error = error
            self._busy.release()

    def begin(self, job: Callable[[], None]) -> None:
        self._busy.acquire()
        self._jobs.put(job)

    def lend(self, job: Callable[[], None]) -> None:
        """Nobody waits for it, so it finds its own way back."""

        def and_return() -> None:
            try:
                job()
            finally:
                _lent.remove(job)
                _idle.append(self)

        self._busy.acquire()
        try:
            _lent.append(job)
        finally:  # Even after Ctrl-C, or the job would count as lent for good.
            self._jobs.put(and_return)

    def retire(self) -> None:
        """End the thread once its job has."""
        self._retired = True
        if self._busy.acquire(blocking=False):
            self._jobs.put(lambda: None)

    def wait(self) -> None:
        while not self._busy.acquire(timeout=_POLL):
            pass
        self._busy.release()
        if error := self._error:
            raise error


_idle: list[_Helper] = []
_lent: list[Callable[[], None]] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=preparing.acquire, after_in_parent=preparing.release, after_in_child=preparing.release
    )
    os.register_at_fork(after_in_child=_idle.clear)
    os.register_at_fork(after_in_child=_lent.clear)


def usable_cores() -> int:
    """Those that the process may run on, or as many as its container's share of time keeps busy."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _quota() or cores)


@cache
def _quota(root: Path = Path("/sys/fs/cgroup")) -> int | None:
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # The other version of cgroups, or `max` for no limit.
            time, period = (int(word) for name in files for word in (root / name).read_text("ascii").split())
            return math.ceil(time / period) if time > 0 else None
    return None


def together(job: Callable[[], None], threads: int, cancel: Callable[[], None], listen: bool) -> None:
    """Run `job` on so many threads at once, or on as many as can be had. It must share out the work itself.

    With `listen` the calling thread takes no part, and so stays free to hear signals. After any error `cancel`
    is called, to make the other threads finish soon.
    """
    helpers = _hire(threads if listen else threads - 1)
    try:
        for helper in helpers:
            helper.begin(job)
        if not (listen and helpers):
            job()
        for helper in helpers:
            helper.wait()
    except BaseException:
        cancel()
        for helper in helpers:
            helper.retire()
        raise
    _idle.extend(helpers)


def lend(job: Callable[[], None], threads: int) -> None:
    """Have up to so many other threads at `job`, counting those that still are, and do not wait for them."""
    if (missing := threads - _lent.count(job)) > 0:
        for helper in _hire(min(missing, _JOBS_AT_ONCE * threads - len(_lent))):
            helper.lend(job)


def _hire(count: int) -> list[_Helper]:
    helpers: list[_Helper] = []
    while len(helpers) < count:
        try:
            helpers.append(_idle.pop())
        except IndexError:
            try:
                helpers.append(_Helper())
            except RuntimeError:  # The system has no thread to give, or Python is shutting down.
                break
    return helpers
