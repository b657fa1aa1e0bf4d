"""Starting the sandbox, indexing a repo, translating, and the speed of what is translated.

Usage: python -m benchmarks.lua
"""

import runpy
import statistics
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import migrate
from benchmarks.memory import family_mb, peak_mb
from benchmarks.timing import Row, best, print_rows, seconds
from migrate.lua.index import Index
from migrate.lua.porting.porter import Porter
from migrate.lua.scripts import run_script

EXAMPLES = Path(__file__).parents[1] / "docs" / "examples" / "lua"
LINES = 100_000


def gram(layer: Any, x: Tensor) -> Tensor:
    maps = x.flatten(2)
    return torch.bmm(maps, maps.transpose(1, 2)) / maps.size(2)


def gate(layer: Any, x: Tensor) -> Tensor:
    [weight] = layer.parameters()
    return x * weight.sigmoid()


class Ternary(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return torch.where(x.abs() < 0.5, 0, x.sign())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad.clamp(-1, 1)


# How each is built, a small input to translate on, a large one to time, and a port by hand.
LAYERS: dict[str, tuple[list[int], list[int], Callable[[Any, Tensor], Tensor]]] = {
    "nn.Gram()": ([2, 3, 4, 4], [8, 128, 32, 32], gram),
    "nn.Gate(2048, 0.1):float()": ([2, 2048], [512, 2048], gate),
    "nn.Ternary(0.5)": ([2, 4], [512, 2048], lambda _, x: Ternary.apply(x)),
}


def both_passes(run: Callable[[Tensor], Tensor], x: Tensor) -> None:
    run(x.detach().requires_grad_()).sum().backward()


def starting() -> Iterator[Row]:
    layer, x = (
        migrate.TorchObject("nn.Ternary", {"gap": 0.5, "output": torch.empty(0)}),
        torch.ones(2),
    )
    ours, theirs = best(
        lambda: migrate.load_module(layer, lua=EXAMPLES)(x),
        lambda: migrate.load_module(migrate.TorchObject("nn.Tanh"))(x),
    )
    yield Row("what a Lua layer adds to a first call", "the limit", ours - theirs, 0.5, 1)


def indexing(folder: Path) -> Iterator[Row]:
    text = (EXAMPLES / "layers.lua").read_text()
    for number in range(LINES // text.count("\n") + 1):
        (folder / f"{number}.lua").write_text(text.replace("'nn.G", f"'nn.G{number}"))
    ours, theirs = best(
        lambda: Index.of([folder]), lambda: [path.read_text() for path in folder.iterdir()]
    )
    yield Row(f"index {LINES:,} lines", "reading the files", ours, theirs, None)
    yield Row(f"index {LINES:,} lines", "the limit", ours, 3, 1)


def translating(folder: Path) -> Iterator[Row]:
    times = []
    for number, (made, (small, large, by_hand)) in enumerate(LAYERS.items()):
        (path := folder / "model.lua").write_text(f"require 'layers'; return {made}")
        script = run_script(path, [EXAMPLES])
        porter = Porter(script.repo, made, torch.float32)
        times.append(seconds(partial(porter.port_model, script.layers(path), [torch.randn(small)])))
        migrate.convert(path, out := folder / str(number), example=torch.randn(small), lua=EXAMPLES)
        model, x = runpy.run_path(str(out / "model.py"))["load_model"](), torch.randn(large)
        torch.testing.assert_close(model(x), by_hand(model, x))
        passes = (partial(both_passes, run, x) for run in (model, partial(by_hand, model)))
        ours, theirs = best(*passes, repeats=60)
        yield Row(f"`{made.partition('(')[0]}`, both passes", "a port by hand", ours, theirs, 1.2)
    yield Row(
        "translate and prove a class, the median", "the limit", statistics.median(times), 1, 1
    )


NET = """
require 'swish'
return nn.Sequential()
   :add(nn.SpatialConvolution(3, 64, 3, 3, 1, 1, 1, 1)):add({}())
   :add(nn.SpatialMaxPooling(2, 2))
   :add(nn.SpatialConvolution(64, 64, 3, 3, 1, 1, 1, 1)):add(nn.ReLU())
   :add(nn.SpatialAveragePooling(8, 8, 8, 8)):float()
"""
SWISH = """
local Swish = torch.class('nn.Swish', 'nn.Module')
function Swish:updateOutput(input)
   self.gate = torch.sigmoid(input)
   return self.output:cmul(input, self.gate)
end
function Swish:updateGradInput(input, gradOutput)
   self.gradInput:resizeAs(input):fill(1):add(-1, self.gate):cmul(self.output):add(self.gate)
   return self.gradInput:cmul(gradOutput)
end
"""


def converting(folder: Path) -> Iterator[Row]:
    """The whole command at 224 pixels, with one elementwise Lua layer and with a stock one."""
    (repo := folder / "repo").mkdir()
    (repo / "swish.lua").write_text(SWISH)
    commands = []
    for layer, more in (("nn.Swish", ["--lua", repo]), ("nn.Tanh", [])):
        (script := folder / "net.lua").write_text(NET.format(layer))
        migrate.save(saved := folder / f"{layer}.t7", run_script(script, [repo]).model)
        options = ["--input-shape", "1,3,224,224", "-o", folder / layer, "--force", *more]
        commands.append([sys.executable, "-m", "migrate", "convert", saved, *options])
    runs = (partial(subprocess.run, words, check=True, capture_output=True) for words in commands)
    ours, theirs = best(*runs)
    yield Row("convert a net at 224 pixels", "a stock layer", ours, theirs, None)
    yield Row("what its Lua layer adds", "the limit", ours - theirs, 3, 1)
    ours, theirs = (peak_mb(*words, measure=family_mb) for words in commands)
    yield Row("its peak memory, with the sandbox", "a stock layer", ours, theirs, 1.5, "MB")


def main() -> int:
    warnings.simplefilter("ignore", migrate.MigrateWarning)
    with tempfile.TemporaryDirectory() as repo, tempfile.TemporaryDirectory() as scratch:
        rows = [*starting(), *indexing(Path(repo)), *translating(Path(scratch))]
        return print_rows([*rows, *converting(Path(scratch))])


if __name__ == "__main__":
    sys.exit(main())
