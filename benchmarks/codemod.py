"""Times `migrate codemod` against TorchFix on one repo, and against itself on longer input.

    python benchmarks/codemod.py TORCHFIX REPO [--runs 3]

TORCHFIX is the `torchfix` executable, from an environment of its own. Neither tool changes REPO.
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

COPIES = 10
# Every statement of this needs a rewrite.
FUNCTION = """

def run{}(x, model):
    x = Variable(x, volatile=True)
    y = model(F.upsample(x, scale_factor=2, mode='bilinear'))
    print y.sum().data[0]
    return F.sigmoid(y)
"""


class Timing(NamedTuple):
    wall: float
    cpu: float


def timed(command: list[str], folder: Path) -> Timing:
    before, start = cpu_of_children(), time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    timing = Timing(time.perf_counter() - start, cpu_of_children() - before)
    # Both tools exit with 1 when they have findings, as does Python after a crash.
    has_crashed = command[0] == sys.executable and "Traceback" in done.stderr
    if done.returncode not in (0, 1) or has_crashed:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
    return timing


def cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def copy_sources(repo: Path, to: Path) -> int:
    """Copy the Python and its pins, and return the number of lines."""
    for path in [*repo.rglob("*.py"), *repo.rglob("requirements*.txt")]:
        target = to / path.relative_to(repo)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)
    return sum(path.read_bytes().count(b"\n") for path in to.rglob("*.py"))


def long_file(folder: Path, lines: int) -> Path:
    folder.mkdir()
    head = "import torch.nn.functional as F\nfrom torch.autograd import Variable\n"
    functions = map(FUNCTION.format, range(lines // FUNCTION.count("\n")))
    (folder / "long.py").write_text(head + "".join(functions))
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("torchfix", type=Path)
    parser.add_argument("repo", type=Path)
    parser.add_argument("--runs", type=int, default=3, help="the fastest of them counts")
    args = parser.parse_args()
    ours = [sys.executable, "-m", "migrate", "codemod", "."]
    peer = [str(args.torchfix.absolute()), "--select", "ALL", "."]

    with tempfile.TemporaryDirectory() as scratch:
        one, many = Path(scratch, "one"), Path(scratch, "many")
        lines = copy_sources(args.repo, one)
        if not lines:
            sys.exit(f"{args.repo} holds no Python.")
        for index in range(COPIES):
            shutil.copytree(one, many / f"copy{index}")
        rows = [
            ("`torchfix --select ALL`", lines, peer, one),
            ("`migrate codemod`", lines, ours, one),
            (f"`migrate codemod`, {COPIES} copies", lines * COPIES, ours, many),
        ]
        rows += [
            (
                "`migrate codemod`, one file",
                count,
                ours,
                long_file(Path(scratch, str(count)), count),
            )
            for count in (2_000, 20_000)
        ]
        # Taking turns spreads any other load over all of them.
        rounds = [
            [timed(command, folder) for *_, command, folder in rows] for _ in range(args.runs)
        ]

    best = [min(timings) for timings in zip(*rounds, strict=True)]
    peer_per_line = best[0].wall / lines
    print(f"{args.repo.name}, {os.cpu_count()} cores, fastest of {args.runs}\n")
    print("| Tool | Lines | Wall (s) | CPU (s) | Lines per second, TorchFix = 1 |")
    print("| --- | --- | --- | --- | --- |")
    for (name, count, *_), (wall, cpu) in zip(rows, best, strict=True):
        print(
            f"| {name} | {count:,} | {wall:.1f} | {cpu:.1f} | {peer_per_line * count / wall:.1f} |"
        )


if __name__ == "__main__":
    main()
