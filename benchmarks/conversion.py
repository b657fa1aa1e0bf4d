"""Time `migrate convert` and its result beside their peers, and print a Markdown table.

    python -m benchmarks.conversion [--only NAME]

Times are wall-clock, so use a quiet machine. Each figure is the best of several alternating runs.
Private memory is read from /proc, so the script needs Linux. It exits 1 if a target is missed.
"""

import argparse
import functools
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import nn

import migrate
from benchmarks import networks
from benchmarks.memory import peak_mb
from benchmarks.timing import Row, best, print_rows
from migrate.conversion.output.verify import imported

INFERENCE_REPEATS = 60
IMAGES = (2, 3, 224, 224)
MIGRATE = [sys.executable, "-m", "migrate"]
NETWORKS = {
    "ResNet-50": lambda: (
        networks.lua_resnet(networks.RESNET50),
        networks.resnet(networks.RESNET50),
    ),
    "VGG-19": lambda: (networks.lua_vgg19(), networks.vgg19()),
}


def command(*words: object) -> Callable[[], object]:
    return lambda: subprocess.run(list(map(str, words)), check=True, stdout=subprocess.DEVNULL)


import_torch = command(sys.executable, "-c", "import torch")


def large_file(folder: Path) -> Iterator[Row]:
    migrate.save(file := folder / "vgg19.t7", networks.lua_vgg19())
    convert = [*MIGRATE, "convert", file, "-o", folder / "out", "--force", "--no-verify"]
    ours, torch_time, copy_time = best(
        command(*convert), import_torch, lambda: shutil.copyfile(file, folder / "copy")
    )
    what = f"convert a {file.stat().st_size / 1e9:.1f} GB VGG-19 with `--no-verify`"
    yield Row(what, "`import torch` and copying the file", ours, torch_time + copy_time, 1.5)
    weights = (folder / "out" / "weights.safetensors").stat().st_size / 1e6
    yield Row("its peak private memory", "the weights", peak_mb(*convert), weights, 1.2, "MB")


def verification(folder: Path) -> Iterator[Row]:
    migrate.save(file := folder / "resnet152.t7", networks.lua_resnet(networks.RESNET152))
    model, x = networks.resnet(networks.RESNET152).eval(), torch.randn(1, *IMAGES[1:])
    ours, torch_time, pass_time = best(
        command(*MIGRATE, "convert", file, "-o", folder / "out", "--force"),
        import_torch,
        lambda: model(x).sum().backward(),
    )
    peer = "`import torch` and a forward and backward pass on one image"
    yield Row("convert and verify ResNet-152", peer, ours, torch_time + pass_time, 4)


def depth(folder: Path) -> Iterator[Row]:
    def converter(layers: int) -> Callable[[], object]:
        migrate.save(file := folder / f"{layers}.t7", networks.lua_graph(layers))
        return lambda: migrate.convert(file, folder / "out", force=True)

    deep, shallow = best(converter(1000), converter(100))
    yield Row("convert a 1,000-layer graph, in process", "a 100-layer one", deep, shallow, 12)


@contextmanager
def networks_to_time(name: str, folder: Path) -> Iterator[list[nn.Module]]:
    """One of `NETWORKS` three times: written by hand, converted, and on the shims."""
    source, by_hand = NETWORKS[name]()
    migrate.save(file := folder / "model.t7", source)
    migrate.convert(file, folder / "out", force=True, verify=False)
    with imported(folder / "out") as module:
        yield [by_hand.eval(), module.load_model(), migrate.load_module(file)]


def inference(folder: Path) -> Iterator[Row]:
    x = torch.randn(IMAGES)
    for name in NETWORKS:
        with networks_to_time(name, folder) as models, torch.no_grad():
            runs = [functools.partial(model, x) for model in models]
            hand, converted, shims = best(*runs, repeats=INFERENCE_REPEATS)
        yield Row(f"converted {name}, inference", "a hand-written model", converted, hand, 1.03)
        yield Row(f"{name} on the shims, inference", "a hand-written model", shims, hand, 1.10)


def start_up(_: Path) -> Iterator[Row]:
    ours, torch_time = best(command(*MIGRATE, "--help"), import_torch)
    yield Row("`migrate --help`", "`import torch`", ours, torch_time, 0.2)


def main() -> int:
    cases = {case.__name__: case for case in (large_file, verification, depth, inference, start_up)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=cases)
    only = parser.parse_args().only

    def rows() -> Iterator[Row]:
        for case in [cases[only]] if only else cases.values():
            with tempfile.TemporaryDirectory() as folder:
                yield from case(Path(folder))

    return print_rows(rows())


if __name__ == "__main__":
    sys.exit(main())
