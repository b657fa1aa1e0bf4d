"""The ops on a GPU beside CUDA kernels, and a converted ResNet-50 beside a hand-written one.

Usage: python -m benchmarks.gpu

It needs torchvision. FlowNet2's `correlation_cuda` and `resample2d_cuda` are peers if they can be
imported. It exits 1 if a target is missed.
"""

import statistics
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.conversion import networks_to_time
from benchmarks.gpu_cases import Case, cases
from benchmarks.timing import Row, best, print_rows, seconds

MOST_TIME, MOST_MEAN_TIME, MOST_MEMORY = 1.0, 0.8, 1.5
SECONDS_PER_RUN = 0.02
IMAGES = (32, 3, 224, 224)

Action = Callable[[], object]


def repeated(action: Action, count: int) -> None:
    for _ in range(count):
        action()
    torch.cuda.synchronize()


def milliseconds(*actions: Action, repeats: int = 5) -> list[float]:
    """The wall-clock time of one call in a run of many, so the time of Python counts too."""
    counts = []
    for action in actions:
        repeated(action, 2)
        counts.append(max(int(SECONDS_PER_RUN / seconds(partial(repeated, action, 1))), 2))
    runs = [partial(repeated, *pair) for pair in zip(actions, counts, strict=True)]
    return [1000 * t / count for t, count in zip(best(*runs, repeats=repeats), counts, strict=True)]


def peak_bytes(action: Action) -> int:
    """The most that a call holds at once, with its results and without its inputs."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    action()
    return torch.cuda.max_memory_allocated() - before


def both_passes(function: Callable[..., Tensor], inputs: Sequence[Tensor], seed: Tensor) -> object:
    return torch.autograd.grad(function(*inputs), inputs, seed)


def passes(case: Case) -> list[list[Action]]:
    """Our call and the peer's: forward, and then with backward if there is one."""
    found: list[list[Action]] = [[partial(f, *case.inputs) for f in (case.ours, case.theirs)]]
    if case.inputs:
        graded = [tensor.detach().requires_grad_() for tensor in case.inputs]
        seed = torch.randn_like(case.ours(*case.inputs))
        found.append([partial(both_passes, f, graded, seed) for f in (case.ours, case.theirs)])
    return found


def time_ops() -> bool:
    """Prints a table, and tells whether every target is met."""
    columns = ["Op", "Peer", "Forward", "Ratio", "Memory", "With backward", "Ratio", "Memory"]
    print(f"| {' | '.join(columns)} |\n" + "| --- " * len(columns) + "|")
    times, memories = [], []
    for case in cases():
        cells = [case.what, case.peer]
        for actions in passes(case):
            ours, theirs = milliseconds(*actions)
            memory = peak_bytes(actions[0]) / peak_bytes(actions[1])
            cells += [f"{ours:.3g} ms", f"{ours / theirs:.2f}", f"{memory:.2f}"]
            if case.has_target:
                times.append(ours / theirs)
                memories.append(memory)
        print(f"| {' | '.join(cells + [''] * (len(columns) - len(cells)))} |", flush=True)
    mean = statistics.geometric_mean(times)
    print(f"\nThe geometric mean of the time ratios is {mean:.2f}.\n")
    return max(times) <= MOST_TIME and mean <= MOST_MEAN_TIME and max(memories) <= MOST_MEMORY


def time_resnet() -> list[Row]:
    x = torch.randn(IMAGES, device="cuda")
    with (
        tempfile.TemporaryDirectory() as folder,
        networks_to_time("ResNet-50", Path(folder)) as models,
        torch.no_grad(),
    ):
        runs = [partial(model.cuda(), x) for model in models]
        hand, converted, shims = milliseconds(*runs, repeats=30)
    return [
        Row("converted ResNet-50, inference", "a hand-written model", converted, hand, 1.03, "ms"),
        Row("ResNet-50 on the shims, inference", "a hand-written model", shims, hand, 1.10, "ms"),
    ]


def main() -> int:
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a GPU, and torch sees none.")
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    are_ops_fast = time_ops()
    return print_rows(time_resnet()) or int(not are_ops_fast)


if __name__ == "__main__":
    sys.exit(main())
