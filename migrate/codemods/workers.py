"""Spreads work on files over all cores."""

import multiprocessing
import signal
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

from migrate.codemods.source import Source
from migrate.support.process import TERMINATING_SIGNALS, usable_cores

T = TypeVar("T")

# Below this many characters, starting processes costs more than it saves.
WORTH_SHARING = 100_000

_job: tuple[Callable[[Source], Any], list[Source]]


def each(work: Callable[[Source], T], sources: list[Source]) -> list[T]:
    """The results in order. `work` may run in a copy of this process, so only they come back.

    Workers are forked. They inherit the project index, and unlike spawned ones they do not start
    by importing from the working directory, which is the user's repo.
    """
    count = min(usable_cores(), len(sources))
    is_small = sum(len(source.text) for source in sources) < WORTH_SHARING
    if count < 2 or is_small or "fork" not in multiprocessing.get_all_start_methods():
        return [work(source) for source in sources]
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _start, (work, sources))
    try:
        # The longest first, so that none is left to run alone at the end.
        order = sorted(range(len(sources)), key=lambda index: -len(sources[index].text))
        results = dict(zip(order, pool.map(_do, order), strict=True))
        return [results[index] for index in range(len(sources))]
    finally:
        pool.shutdown(cancel_futures=True)


def _start(work: Callable[[Source], Any], sources: list[Source]) -> None:
    global _job
    _job = work, sources
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C for all
    for number in TERMINATING_SIGNALS:
        signal.signal(number, signal.SIG_DFL)  # a worker has nothing to clean up


def _do(index: int) -> Any:
    work, sources = _job
    return work(sources[index])
