"""Memory: that of tensors, and that of a process, which is read from /proc and so needs Linux."""

import re
import subprocess
import sys
import time
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path


def private_mb(process: int | str = "self") -> float:
    """0 for a process that has ended."""
    found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(found[1]) / 1000 if found else 0.0


def family_mb(process: int) -> float:
    """All that a process and its children hold. A page that they share counts once."""
    try:
        found = re.search(r"Pss:\s*(\d+)", Path(f"/proc/{process}/smaps_rollup").read_text())
        tasks = Path(f"/proc/{process}/task").glob("*/children")
        children = [int(child) for task in tasks for child in task.read_text().split()]
    except (FileNotFoundError, ProcessLookupError):  # it has just ended
        return 0.0
    return (int(found[1]) / 1000 if found else 0.0) + sum(map(family_mb, children))


def peak_mb(*words: object, measure: Callable[[int], float] = private_mb) -> float:
    """Run a command, and exit 1 if it fails."""
    process, peak = subprocess.Popen(list(map(str, words)), stdout=subprocess.DEVNULL), 0.0
    while process.poll() is None:
        peak = max(peak, measure(process.pid))
        time.sleep(0.002)
    if process.returncode:
        sys.exit(1)
    return peak


def peak_tensor_bytes(action: Callable[[], object]) -> int:
    """The most memory that new tensors held at once, from the allocator's own events."""
    from torch.profiler import ProfilerActivity, profile

    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as trace:
        action()
    events = [e for e in trace.profiler.kineto_results.events() if e.name() == "[memory]"]
    return max(accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())))
