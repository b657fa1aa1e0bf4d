"""A layer whose saved `accGradParameters` is an empty function is frozen."""

import pytest
import torch

import migrate
from migrate.loaders.objects import LuaFunction
from migrate.loaders.t7.bytecode import is_empty_function
from tests.converted import convert
from tests.lua import linear, sequential

# What each runtime's string.dump gave for `function() end` and for `function(s) s.n=1 end`.
DUMPS = {
    "LuaJIT 2.0": (
        "1b4c4a0100023d66100000010000000102010047000100000000",
        "1b4c4a0100023d662000010200010003080100270101003a01000047000100066e000000730000040000",
    ),
    "LuaJIT 2.1": (
        "1b4c4a0208023d6610000001000000010201004b000100000000",
        "1b4c4a0208023d662000010200010003080100290101003d0100004b000100066e000000730000040000",
    ),
    "Lua 5.1": (
        "1b4c7561510001040804080003000000000000003d6600010000000100000000000002010000001e008000"
        "000000000000000001000000010000000000000000000000",
        "1b4c7561510001040804080003000000000000003d66000100000001000000000100020200000009404080"
        "1e008000020000000402000000000000006e0003000000000000f03f000000000200000001000000010000"
        "000100000002000000000000007300000000000100000000000000",
    ),
    "Lua 5.2": (
        "1b4c7561520001040804080019930d0a1a0a0100000001000000000002010000001f008000000000000000"
        "00000000000003000000000000003d660001000000010000000000000000000000",
        "1b4c7561520001040804080019930d0a1a0a0100000001000000010002020000000a4040801f0080000200"
        "00000402000000000000006e0003000000000000f03f000000000000000003000000000000003d66000200"
        "000001000000010000000100000002000000000000007300000000000200000000000000",
    ),
}
EMPTY = LuaFunction(bytes.fromhex(DUMPS["LuaJIT 2.1"][0]))


@pytest.mark.parametrize("runtime", DUMPS)
def test_an_empty_body_is_told_from_the_bytes(runtime):
    empty, other = map(bytes.fromhex, DUMPS[runtime])
    assert is_empty_function(empty)
    assert not any(is_empty_function(other[:end]) for end in range(len(other) + 1))


def test_the_layer_is_frozen_in_converted_code_too(tmp_path):
    source = sequential(linear(3, 4, accGradParameters=EMPTY), linear(4, 2))
    for model in (migrate.load_module(source), convert(source, tmp_path)[0]):
        assert [p.requires_grad for p in model.parameters()] == [False, False, True, True]


def test_weights_that_another_layer_trains_are_not_frozen():
    weight = torch.eye(3)
    source = sequential(
        linear(3, 3, weight=weight, accGradParameters=EMPTY), linear(3, 3, weight=weight)
    )
    with pytest.warns(migrate.MigrateWarning, match="may have been trained"):
        assert all(p.requires_grad for p in migrate.load_module(source).parameters())
