"""Timing in turns, and printing Markdown tables."""

import math
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

Job = Callable[[], object]


def best_seconds(jobs: Mapping[str, Job], turns: int = 7, threads: int = 2) -> dict[str, float]:
    """Each job's best time for one call. They take turns, so that a busy moment of the machine falls on all."""
    best = dict.fromkeys(jobs, math.inf)
    calls = dict.fromkeys(jobs, 1)
    shortest_turn = 0.002 if threads == 1 else 0.03  # Sleeping cores are slow to wake.
    for _ in range(turns):
        for name, job in jobs.items():
            if threads > 1:
                _wait_until_idle()
            start = time.perf_counter()
            for _ in range(calls[name]):
                job()
            seconds = (time.perf_counter() - start) / calls[name]
            best[name], calls[name] = min(best[name], seconds), math.ceil(shortest_turn / seconds)
    return best


def _wait_until_idle() -> None:
    """Peers' threads spin for a while after a call, and would take a core from whoever comes next."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            return


def python(folder: Path, *arguments: object) -> Job:
    """A whole process."""
    command = [sys.executable, *map(str, arguments)]
    return lambda: subprocess.run(command, cwd=folder, check=True, capture_output=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|" + "---|" * len(cells))


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def duration(seconds: float) -> str:
    scale, unit = (1e6, "µs") if seconds < 0.9995e-3 else (1e3, "ms") if seconds < 0.9995 else (1, "s")
    return f"{seconds * scale:.3g} {unit}"


def ratios(seconds: Mapping[str, float]) -> list[str]:
    """Our time, which comes first, then how many times as fast as each peer that is."""
    ours, *peers = seconds.values()
    return [duration(ours), *(times(peer / ours) for peer in peers)]


def times(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 2 else 1}f}x"


def against_the_best(ours: Job, peers: Mapping[str, Job], threads: int = 1) -> tuple[float, float]:
    """Our time, and how many times as fast that is as the fastest peer."""
    seconds = best_seconds({"nnspec": ours, **peers}, 10, threads)
    own = seconds.pop("nnspec")
    return own, min(seconds.values()) / own
