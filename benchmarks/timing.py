"""Repeated timings, and the table that sets each figure beside its peer's."""

import math
import random
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

REPEATS = 5


class Row(NamedTuple):
    what: str
    peer: str
    ours: float
    theirs: float
    target: float | None
    unit: str = "s"


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def best(*actions: Callable[[], object], repeats: int = REPEATS) -> list[float]:
    """The order is shuffled, since each run leaves the allocator and the caches to the next."""
    times, order = dict.fromkeys(actions, math.inf), random.Random(0)
    for _ in range(repeats):
        for action in order.sample(actions, len(actions)):
            times[action] = min(times[action], seconds(action))
    return list(times.values())


def print_rows(rows: Iterable[Row]) -> int:
    """As Markdown. The exit status is 1 if a target is missed."""
    print("| What | Peer | migrate | Peer's | Ratio | At most |\n" + "| --- " * 6 + "|")
    missed = False
    for row in rows:
        ratio = row.ours / row.theirs
        missed |= ratio > (row.target or math.inf)
        digits = ".0f" if row.unit == "MB" else ".3g"
        figures = [f"{value:{digits}} {row.unit}" for value in (row.ours, row.theirs)]
        cells = [row.what, row.peer, *figures, f"{ratio:.2f}", f"{row.target or ''}"]
        print(f"| {' | '.join(cells)} |", flush=True)
    return int(missed)
