"""All that a call on tensors does, against real Torch7, and the calls that are refused."""

import functools
from pathlib import Path

import pytest
import torch

import migrate
from migrate.errors import MigrateWarning
from migrate.lua.scripts import run_script
from tests.sandbox.test_torch7_calls import assert_same

FOLDER = Path(__file__).parents[2] / "fixtures/lua/effects"
CASES = (FOLDER / "cases.txt").read_text().splitlines()
# What Torch7 draws after `torch.manualSeed(1)`.
FIRST_DRAWS = [0.4170219984371215, 0.99718480813317, 0.7203244892880321, 0.9325573612004519]


@functools.cache
def recorded():
    return migrate.load(FOLDER / "effects.t7")


def effects_of(lines, folder):
    """A script runs the lines, so that each type of float keeps its own precision."""
    driver = folder / "driver.lua"
    calls = ", ".join(f"run[==[{line} ]==]" for line in lines)
    driver.write_text(
        f"require 'nn'\nlocal run, model = require 'effects', nn.Identity()\n"
        f"model.found = {{{calls}}}\nreturn model"
    )
    return dict(zip(lines, run_script(driver, [FOLDER]).model["found"], strict=True))


@pytest.fixture(scope="module")
def effects(tmp_path_factory):
    return effects_of(CASES, tmp_path_factory.mktemp("driver"))


@pytest.mark.parametrize("line", CASES)
def test_a_call_does_what_it_did_in_torch7(effects, line):
    got, want = effects[line], recorded()[line]
    assert got["next_draw"] == want["next_draw"]
    assert_same(got, want)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("m:add(m:t())", "overlapping view"),
        ("m:mm(m, p)", "overlapping view"),
        ("m:addmm(m, p)", "overlapping view"),
        ("a:sum(a, 2)", "overlapping view"),
        ("a:index(a, 2, l[1])", "overlapping view"),
        ("a:indexCopy(2, l[1], a)", "overlapping view"),
        ("a:repeatTensor(a, 1, 2)", "overlapping view"),
        ("m:gt(m:t(), 0)", "overlapping view"),
        ("torch.cat({a, b}, 0)", "no dimension 0"),
        ("a[{1, 1, 1}]", "too many indices"),
        ("a:split(1.5, 2)", "pieces of 1.5"),
        ("a:random(-1, 1)", "overflowed in Torch7"),
        ("torch.multinomial(torch.Tensor{1, 0}, 2)", "more classes than have odds"),
        ("torch.multinomialAliasSetup(v)", "torch.multinomialAliasSetup, which the sandbox"),
        ("torch.setRNGState(y)", "5048 bytes, not 6"),
        ("torch.FloatStorage('weights.bin')", "torch.FloatStorage over a file"),
        ("torch.MemoryFile():readInt()", "File:readInt, which the sandbox"),
        ("torch.MemoryFile():seek(9)", "File:seek"),
        ("torch.MemoryFile():writeObject(a, nil, print)", "File:writeObject with a hook"),
        ("torch.Timer():time().real < 1", "the time of a torch.Timer is not known"),
        ("debug.getregistry()", "debug.getregistry, which the sandbox"),
        ("setfenv(1, {})", "setfenv, which the sandbox has only"),
        ("torch.newmetatable('x')", "torch.newmetatable, which the sandbox"),
    ],
)
def test_a_call_is_refused_by_name(tmp_path, line, cause):
    with pytest.raises(migrate.MigrateError, match=cause):
        effects_of([line], tmp_path)


def test_a_draw_on_the_gpu_leaves_the_stream_of_the_cpu_alone(tmp_path):
    line = "torch.CudaTensor(3):uniform(); return torch.uniform()"
    found = effects_of([line], tmp_path)[line]
    assert found["returned"] == pytest.approx(FIRST_DRAWS[:1])


def test_a_draw_on_a_seeded_gpu_is_named(tmp_path):
    script = tmp_path / "model.lua"
    script.write_text(
        "require 'cunn'\ncutorch.manualSeed(1)\nlocal net = nn.Linear(2, 2):cuda()\n"
        "net.weight:normal()\nreturn net"
    )
    with pytest.warns(MigrateWarning) as caught:
        migrate.load_module(script)
    assert f"seeded GPU at {script}:4," in " ".join(str(note.message) for note in caught)


def layer(tmp_path, forward, top=""):
    script = tmp_path / "model.lua"
    script.write_text(
        f"require 'nn'\n{top}\nlocal Own = torch.class('nn.Own', 'nn.Module')\n"
        f"function Own:updateOutput(input)\n{forward}\nreturn self.output\nend\nreturn nn.Own()"
    )
    return migrate.load_module(script)


def test_a_pass_that_seeds_draws_from_torch7s_stream_from_then_on(tmp_path):
    own = layer(
        tmp_path,
        "if input[1] == 1 then torch.manualSeed(1) end\nself.output = torch.rand(2)",
    )
    drawn = [own(torch.full((2,), first, dtype=torch.float64)) for first in (1, 0)]
    assert torch.cat(drawn).tolist() == pytest.approx(FIRST_DRAWS)


def test_a_seed_at_the_top_of_a_file_holds_for_its_locals_but_not_for_passes(tmp_path):
    top = "torch.manualSeed(1)\nlocal fixed = torch.rand(2)"
    own = layer(tmp_path, "self.output = torch.cat(fixed, torch.rand(2))", top)
    torch.manual_seed(3)
    noise = torch.rand(2, dtype=torch.float64).tolist()
    torch.manual_seed(3)
    found = own(torch.ones(2, dtype=torch.float64))
    assert found.tolist() == pytest.approx([*FIRST_DRAWS[:2], *noise])


def test_a_pass_can_draw_the_same_numbers_again(tmp_path):
    own = layer(
        tmp_path,
        "local state = torch.getRNGState()\nself.output = torch.rand(2)\n"
        "torch.setRNGState(state)\nself.output:csub(torch.rand(2))",
    )
    assert own(torch.ones(2, dtype=torch.float64)).tolist() == [0, 0]


def test_a_layer_keeps_the_generator_that_it_was_built_with(tmp_path):
    top = (
        "local Own = torch.class('nn.Own', 'nn.Module')\nfunction Own:__init()\n"
        "self.generator = torch.Generator()\ntorch.manualSeed(self.generator, 1)\n"
        "torch.rand(self.generator, 2)\nend"
    )
    own = layer(tmp_path, "self.output = torch.rand(self.generator, 2)", top)
    assert own(torch.ones(2, dtype=torch.float64)).tolist() == pytest.approx(FIRST_DRAWS[2:])
