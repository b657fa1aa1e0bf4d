"""The CPU time of inferring a model's input, beside one run of the model on shapes alone.

Usage: python -m benchmarks.inference
"""

import sys
import time
from collections.abc import Callable

import torch

from benchmarks.networks import chain, conv, lua, lua_graph, lua_resnet, lua_vgg19, relu, weighted
from benchmarks.timing import REPEATS, Row, print_rows
from migrate.inputs.examples import choose_example
from migrate.inputs.trial import trial_run
from migrate.loaders.objects import TorchObject
from migrate.shims.builder import build

MOST_SECONDS = 2


def without_an_input() -> TorchObject:
    """Its last two layers contradict each other, so that every choice before them is revised."""
    towers = [chain(*(x for _ in range(25) for x in (conv(4, 4, 3), relu()))) for _ in range(6)]
    end = (
        lua("View", size=[-1], numInputDims=3),
        weighted("Linear", 5, 64),
        weighted("Linear", 2, 7),
    )
    return chain(lua("ParallelTable", modules=towers), lua("CAddTable"), *end)


def cpu_seconds(action: Callable[[], object]) -> float:
    times = []
    for _ in range(REPEATS):
        started = time.process_time()
        action()
        times.append(time.process_time() - started)
    return min(times)


def row(what: str, source: TorchObject) -> Row:
    built = build(source, what, copy=False)
    example = choose_example(built, what)
    x = example.value if example else [torch.empty(2, 4, 4, 4, device="meta")] * 6
    ours = cpu_seconds(lambda: choose_example(built, what))
    return Row(
        what, "one run on shapes", ours, cpu_seconds(lambda: trial_run(built.model, x)), None
    )


def main() -> int:
    rows = [
        row("VGG-19", lua_vgg19()),
        row("ResNet-152", lua_resnet((3, 8, 36, 3))),
        row("a 1,000-layer graph", lua_graph(1000)),
        row("giving up on 300 layers with six inputs", without_an_input()),
    ]
    print_rows(rows)
    return int(any(found.ours > MOST_SECONDS for found in rows))


if __name__ == "__main__":
    sys.exit(main())
