"""The layers of nn and nngraph, line by line against what real Torch7 built and computed."""

import functools
from pathlib import Path

import pytest
import torch

import migrate
from migrate.lua.repo import Repo

FOLDER = Path(__file__).parents[2] / "fixtures/lua"
LINES = (FOLDER / "layer_calls.txt").read_text().splitlines()
# Torch7 failed at some of these, and there the sandbox may go on.
MAY_BE_MISSING = ("training", "strided", "weightsAfterStep")


@functools.cache
def recorded():
    return migrate.load(FOLDER / "layers.t7")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs a line as a script would: with its own types of tensors, and on Torch7's stream."""
    driver = tmp_path_factory.mktemp("driver") / "driver.lua"
    driver.write_text("return require('layers').run")
    repo = Repo([FOLDER, driver], classes={})
    machine = repo.open({}, torch.float64, False, 1)
    repo.process.request("the driver", "script", machine, str(driver), None, False)
    return lambda line: repo.process.request("the line", "call", machine, [line])


def by_path(value, path=""):
    if isinstance(value, list) and value:
        value = dict(enumerate(value, 1))
    if not isinstance(value, dict) or not value:
        return {path: "empty" if isinstance(value, dict | list) else value}
    return {
        inner: leaf for key in value for inner, leaf in by_path(value[key], f"{path}/{key}").items()
    }


@pytest.mark.parametrize("line", LINES)
def test_layer(run, line):
    got, want = run(line), recorded()[line]
    got = {key: value for key, value in got.items() if key in want or key not in MAY_BE_MISSING}
    got["variations"] = {key: got["variations"].get(key) for key in want["variations"]}
    # One line computes in float32.
    precision = 1e-6 if "float()" in line else 1e-7
    assert by_path(got) == {
        path: pytest.approx(value, precision, precision) if isinstance(value, float) else value
        for path, value in by_path(want).items()
    }
