"""The Tensor API, line by line against what real Torch7 gave."""

import functools
from pathlib import Path

import pytest
import torch

import migrate
from migrate.lua.scripts import run_script

FOLDER = Path(__file__).parents[2] / "fixtures/lua"
TENSOR_CALLS = (FOLDER / "tensor_calls.txt").read_text().splitlines()


@functools.cache
def recorded():
    return migrate.load(FOLDER / "calls.t7")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    driver = tmp_path_factory.mktemp("driver") / "driver.lua"
    driver.write_text(
        "local calls = require 'calls'\nreturn function(kind, line) return calls[kind](line) end"
    )
    script = run_script(driver, [FOLDER])
    request = script.repo.process.request
    return lambda *arguments: request("the call", "call", script.machine, list(arguments))


def assert_same(got, want):
    if isinstance(want, dict | list):
        assert len(got) == len(want)
        for key in want if isinstance(want, dict) else range(len(want)):
            assert_same(got[key], want[key])
    elif torch.is_tensor(want):
        assert got.shape == want.shape or not (got.numel() or want.numel())
        torch.testing.assert_close(got.double().flatten(), want.double().flatten())
    else:
        assert got == pytest.approx(want) and isinstance(got, bool) == isinstance(want, bool)


@pytest.mark.parametrize("line", TENSOR_CALLS)
def test_tensor_call(run, line):
    assert_same(run("tensor", line), recorded().get(line))
