"""Measure `migrate check` on ResNet-152 beside one training pass of each side.

    python -m benchmarks.parity [--batch N]

Memory is the growth of a fresh process's private memory, read from /proc, so the script needs
Linux. It exits 1 if the check fails or needs more memory than the two passes together.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import torch

import migrate
from benchmarks import networks
from benchmarks.memory import peak_private_mb

TARGET = 1.0
START = "import sys, torch, migrate.parity.check; old, new, batch = sys.argv[1:]; "
IMAGES = "torch.randn(int(batch), 3, 224, 224)"
PASS = f"; model.train()({IMAGES}).sum().backward()"
PROGRAMS = {
    "imports": "pass",
    "old": "model = migrate.load_module(old)" + PASS,
    "new": "sys.path.insert(0, new); from model import load_model; model = load_model()" + PASS,
    "check": f"migrate.assert_parity(old, new, {IMAGES}, train=True)",
}


def measure(program: str, *arguments: object) -> tuple[float, float]:
    """Peak private megabytes, and seconds."""
    started = time.perf_counter()
    peak = peak_private_mb(sys.executable, "-c", START + program, *arguments)
    return peak, time.perf_counter() - started


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=4)
    batch = parser.parse_args().batch
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        old, new = Path(folder, "resnet152.t7"), Path(folder, "out")
        migrate.save(old, networks.lua_resnet(networks.RESNET152))
        migrate.convert(old, new, verify=False)
        found = {name: measure(program, old, new, batch) for name, program in PROGRAMS.items()}
    print("| What | Peer | migrate | Peer's | Ratio | Target |\n" + "| --- " * 6 + "|")
    ratios = []
    for column, (what, unit, target) in enumerate([("memory", "MB", TARGET), ("time", "s", "-")]):
        net = {name: figures[column] - found["imports"][column] for name, figures in found.items()}
        ours, theirs = net["check"], net["old"] + net["new"]
        ratios.append(ours / theirs)
        print(
            f"| check ResNet-152 on {batch} images, {what} | a training pass of each side "
            f"| {ours:.0f} {unit} | {theirs:.0f} {unit} | {ours / theirs:.2f} | {target} |"
        )
    return int(ratios[0] > TARGET)


if __name__ == "__main__":
    sys.exit(main())
