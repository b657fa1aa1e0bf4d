"""Private memory, read from /proc, which needs Linux."""

import re
import subprocess
import sys
import time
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
