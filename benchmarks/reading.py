"""Time `migrate.load` beside torchfile, and print a Markdown table.

    python -m benchmarks.reading [--quick]

Each load runs several times in a fresh process, and the least CPU time counts, so other work on the
machine matters little. The inputs are built in a temporary folder, one at a time; the largest is
1.1 GB.
Private memory is read from /proc, so the script needs Linux.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torchfile

from benchmarks import t7_inputs
from benchmarks.memory import private_mb
from migrate.loaders.load import load

REPEATS = 3
# "Linear" leaves room for caches and the garbage collector.
TENFOLD_LIMIT = 15
# With today's NumPy, torchfile fails on a list of tensors unless it leaves it a dict.
NO_LISTS = partial(torchfile.load, use_list_heuristic=False)


class Cost(NamedTuple):
    seconds: float
    private_mb: float


class Case(NamedTuple):
    name: str
    build: Callable[[Path], None]
    max_ratio: float | None = None
    max_private_mb: float | None = None
    # The name of the case that this one is ten times the size of.
    tenfold_of: str | None = None
    peer: Callable[[Path], object] | None = torchfile.load


CASES = [
    Case("VGG-19 with gradients", t7_inputs.vgg19_with_gradients, 0.05, 50),
    Case("table of 1M entries", partial(t7_inputs.vocabulary, entries=10**6), 0.8),
    Case("100k small tensors", partial(t7_inputs.small_tensors, count=10**5), peer=NO_LISTS),
    Case(
        "1M small tensors",
        partial(t7_inputs.small_tensors, count=10**6),
        tenfold_of="100k small tensors",
        peer=NO_LISTS,
    ),
    Case("50 MB of ASCII", partial(t7_inputs.ascii_floats, megabytes=50), peer=None),
    Case(
        "500 MB of ASCII",
        partial(t7_inputs.ascii_floats, megabytes=500),
        tenfold_of="50 MB of ASCII",
        peer=None,
    ),
]


def cost_here(reader: Callable[[Path], object], path: Path) -> Cost:
    memory, started = private_mb(), time.process_time()
    _kept_while_measuring = reader(path)
    return Cost(time.process_time() - started, private_mb() - memory)


def cost(reader: Callable[[Path], object], path: Path) -> Cost:
    """That of the fastest of several runs."""
    costs = []
    for _ in range(REPEATS):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            costs.append(pool.submit(cost_here, reader, path).result())
    return min(costs)


def measure(case: Case, earlier: dict[str, Cost]) -> tuple[list[str], bool]:
    """The cells of the case's row, and whether its targets are met."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "input.t7"
        case.build(path)
        size = path.stat().st_size
        ours = earlier[case.name] = cost(load, path)
        peer = cost(case.peer, path) if case.peer else None
    targets = {}
    if peer and case.max_ratio:
        targets[f"ratio at most {case.max_ratio}"] = ours.seconds <= case.max_ratio * peer.seconds
    if case.max_private_mb:
        targets[f"at most {case.max_private_mb} MB"] = ours.private_mb <= case.max_private_mb
    if case.tenfold_of:
        growth = ours.seconds / earlier[case.tenfold_of].seconds
        targets[f"linear ({growth:.1f} times the row above)"] = growth <= TENFOLD_LIMIT
    cells = [
        case.name,
        f"{size / 1e6:.0f} MB",
        f"{ours.seconds:.3f} s, {ours.private_mb:.0f} MB",
        f"{peer.seconds:.3f} s, {peer.private_mb:.0f} MB" if peer else "cannot read it",
        f"{ours.seconds / peer.seconds:.3f}" if peer else "",
        "; ".join(f"{name}: {'met' if met else 'MISSED'}" for name, met in targets.items()),
    ]
    return cells, all(targets.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="leave out the tenfold inputs")
    quick = parser.parse_args().quick
    print("| Input | Size | migrate: CPU time, private memory | torchfile | Time ratio | Target |")
    print("| --- " * 6 + "|")
    costs: dict[str, Cost] = {}
    all_met = True
    for case in CASES:
        if not (quick and case.tenfold_of):
            cells, met = measure(case, costs)
            print(f"| {' | '.join(cells)} |", flush=True)
            all_met &= met
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
