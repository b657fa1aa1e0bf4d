"""What this process may use: its cores, its garbage collector and its signals."""

import gc
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Windows has no SIGHUP.
TERMINATING_SIGNALS = [getattr(signal, n) for n in ("SIGTERM", "SIGHUP") if hasattr(signal, n)]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def collector_paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _Terminated(KeyboardInterrupt):
    """Unwinds the stack as Ctrl-C does, so that the same clean-up runs."""


@contextmanager
def cleaning_up_on_termination() -> Iterator[None]:
    """Let SIGTERM and SIGHUP interrupt the block, and then exit with the usual status.

    A signal that the program handles or ignores, as under `nohup`, is left alone.
    """
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        # A second signal must not cut the clean-up short.
        if len(received) == 1:
            raise _Terminated

    is_main = threading.current_thread() is threading.main_thread()
    taken = [n for n in TERMINATING_SIGNALS if is_main and signal.getsignal(n) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
        if received:
            raise SystemExit(128 + received[0]) from None
