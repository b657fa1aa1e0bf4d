"""Correlation at FlowNetC's size, forward and backward, beside a plain loop with autograd.

Usage: python -m benchmarks.correlation [--device cuda] [--repeats 3]
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.memory import peak_tensor_bytes
from migrate.shims import Correlation

FEATURES = (1, 256, 48, 64)
REACH, STEP = 20, 2

Layer = Callable[[Tensor, Tensor], Tensor]


def plain_loop(a: Tensor, b: Tensor) -> Tensor:
    height, width = a.shape[2:]
    padded = F.pad(b, [REACH] * 4)
    shifts = range(0, 2 * REACH + 1, STEP)
    costs = [
        (a * padded[..., y : y + height, x : x + width]).mean(1) for y in shifts for x in shifts
    ]
    return torch.stack(costs, 1)


def both_passes(layer: Layer, device: str) -> list[Tensor]:
    """The output and both gradients. Everything is allocated here, so that it is all counted."""
    torch.manual_seed(0)
    a, b = (torch.empty(FEATURES, device=device).uniform_().requires_grad_() for _ in range(2))
    output = layer(a, b)
    gradients = torch.autograd.grad(output, (a, b), torch.rand_like(output))
    if output.is_cuda:
        torch.cuda.synchronize()
    return [output.detach(), *gradients]


def seconds(layer: Layer, device: str) -> float:
    start = time.perf_counter()
    both_passes(layer, device)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    layers = {"plain loop": plain_loop, "`Correlation`": Correlation(REACH, 1, REACH, 1, STEP)}

    expected, actual = (both_passes(layer, options.device) for layer in layers.values())
    torch.testing.assert_close(actual, expected)
    floor = sum(tensor.nbytes for tensor in expected)
    rounds = [
        [seconds(layer, options.device) for layer in layers.values()]
        for _ in range(options.repeats)
    ]
    best = [min(times) for times in zip(*rounds, strict=True)]

    print(
        "| Forward and backward | Seconds | Speed / plain loop | Peak memory / inputs and output |"
    )
    print("| --- | ---: | ---: | ---: |")
    for (name, layer), taken in zip(layers.items(), best, strict=True):
        memory = peak_tensor_bytes(partial(both_passes, layer, options.device)) / floor
        print(f"| {name} | {taken:.3f} | {best[0] / taken:.1f}x | {memory:.1f}x |")


if __name__ == "__main__":
    main()
