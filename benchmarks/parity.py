"""Measure `migrate check` on ResNet-152 beside one training pass of each side.

    python -m benchmarks.parity [--repeats N]

Every program runs in a fresh process, and what the imports alone cost is taken off. Private memory
is read from /proc, so the script needs Linux. It exits 1 if a check fails or misses a target.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

import migrate
from benchmarks import networks
from benchmarks.memory import peak_mb
from benchmarks.timing import Row, best, print_rows

START = """
import sys, torch, migrate.parity.check
old, new = sys.argv[1:]
sys.path.insert(0, new)
from model import load_model
torch.manual_seed(0)
def images(count): return torch.randn(count, 3, 224, 224)
"""
PASS = "{}.train()(images({})).sum().backward()"
PROGRAMS = {
    "imports": "pass",
    **{f"old on {n}": PASS.format("migrate.load_module(old)", n) for n in (2, 4)},
    **{f"new on {n}": PASS.format("load_model()", n) for n in (2, 4)},
    "given": "migrate.assert_parity(old, new, images(4), train=True)",
    # The first probe has two images.
    "probes": "migrate.assert_parity(old, new, train=True)",
    # Other kernels give other bits, so the old side's tensors have to be kept.
    "other kernels": "port = load_model().to(memory_format=torch.channels_last)\n"
    "migrate.assert_parity(old, port, images(4), train=True)",
}


def rows(old: Path, new: Path, repeats: int) -> Iterator[Row]:
    peaks = defaultdict(list)

    def run(name: str) -> None:
        peaks[name].append(peak_mb(sys.executable, "-c", START + PROGRAMS[name], old, new))

    times = best(*(partial(run, name) for name in PROGRAMS), repeats=repeats)
    figures = {
        "s": dict(zip(PROGRAMS, times, strict=True)),
        "MB": {name: min(found) for name, found in peaks.items()},
    }

    def row(what: str, name: str, images: int, target: float | None, unit: str) -> Row:
        net = {name: value - figures[unit]["imports"] for name, value in figures[unit].items()}
        passes = net[f"old on {images}"] + net[f"new on {images}"]
        return Row(what, f"two passes on {images} images", net[name], passes, target, unit)

    for what, name, images, target in [
        ("a given input", "given", 4, 2.5),
        ("its own probes", "probes", 2, 8),
        ("a given input, and a port that rounds otherwise", "other kernels", 4, None),
    ]:
        yield row(what, name, images, target, "s")
        yield row("its peak private memory", name, images, target and 1, "MB")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        old, new = Path(folder, "resnet152.t7"), Path(folder, "out")
        migrate.save(old, networks.lua_resnet(networks.RESNET152))
        migrate.convert(old, new, verify=False)
        return print_rows(rows(old, new, repeats))


if __name__ == "__main__":
    sys.exit(main())
