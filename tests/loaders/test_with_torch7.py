"""Torch7 itself reads what `save` writes, and we read what it writes."""

import subprocess

import numpy as np
import pytest
import torch

import migrate
from tests.loaders.builders import GOOD
from tests.old_runtimes import TH, needs_torch7

pytestmark = needs_torch7


@pytest.fixture
def torch7(tmp_path):
    def run(script, *paths, mode="binary"):
        """Run the body of a Lua function and load what it returns."""
        result = tmp_path / "result.t7"
        (tmp_path / "run.lua").write_text(
            f"require 'nngraph'\nlocal function main(...)\n{script}\nend\n"
            f"torch.save(arg[1], main(arg[2], arg[3]), '{mode}')"
        )
        command = [TH, tmp_path / "run.lua", result, *paths]
        subprocess.run(command, check=True, timeout=60)
        return migrate.load(result)

    return run


@pytest.mark.parametrize("mode", ["binary", "ascii"])
def test_inputs_arrive(torch7, tmp_path, mode):
    flat = torch.arange(6.0)
    value = {"flat": flat, "view": flat.view(2, 3).t(), "mask": flat > 3, "array": np.eye(2)}
    value |= {"list": ["é", -0.5, False], "half": flat.half(), "empty": torch.zeros(0)}
    migrate.save(tmp_path / "in.t7", value)
    script = """
        local v = torch.load((...))
        v.flat:add(1)
        return {v.view, v.mask:sum(), v.array:trace(), v.list, v.half:float():sum(), v.empty:dim()}
    """
    view, *rest = torch7(script, tmp_path / "in.t7", mode=mode)
    assert view.tolist() == [[1, 4], [2, 5], [3, 6]]
    assert rest == [2, 2, ["é", -0.5, False], 15, 0]


@pytest.mark.parametrize(
    ("name", "input"),
    [
        ("nn_sequential.t7", "torch.randn(2, 1, 2, 2):float()"),
        ("nngraph_residual.t7", "torch.randn(2)"),
    ],
)
def test_a_rewritten_model_computes_the_same(torch7, tmp_path, name, input):
    migrate.save(tmp_path / name, migrate.load(GOOD / name))
    script = f"""
        local a, b = ...
        local x = {input}
        return {{torch.load(a):forward(x), torch.load(b):forward(x)}}
    """
    original, rewritten = torch7(script, GOOD / name, tmp_path / name)
    assert original.numel()
    assert torch.equal(original, rewritten)


def test_functions_and_generators_still_work(torch7, tmp_path):
    script = """
        local scale, generator = 3, torch.Generator()
        torch.manualSeed(generator, 5)
        local unused = torch.deserialize(torch.serialize(generator))
        return {function(x) return x * scale end, unused, torch.random(generator)}
    """
    function, generator, drawn = torch7(script, mode="ascii")
    migrate.save(tmp_path / "in.t7", [function, generator])
    script = "local v = torch.load((...)) return {v[1](2), torch.random(v[2])}"
    assert torch7(script, tmp_path / "in.t7") == [6, drawn]


def test_timer(torch7):
    timer, after = torch7("return {torch.Timer(), 'after'}")
    assert (timer.typename, after) == ("torch.Timer", "after")
