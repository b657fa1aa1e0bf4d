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


def peak_private_mb(*words: object) -> float:
    """Run a command, and exit 1 if it fails."""
    process, peak = subprocess.Popen(list(map(str, words)), stdout=subprocess.DEVNULL), 0.0
    while process.poll() is None:
        peak = max(peak, private_mb(process.pid))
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
