"""Models from the scripts that define them."""

import pytest
import torch

import migrate
from tests.converted import load_converted
from tests.lua_repos import EXAMPLES, command, write

pytestmark = pytest.mark.filterwarnings("ignore:.*untrained")

TRAINING = """
    require 'cunn'; local threads = require 'threads'
    local loader = threads.Threads(4)
    local net = nn.Sequential():add(nn.Linear(3, 2))
    critic = nn.Linear(2, 1):cuda()
    local flat = net:getParameters()
    flat:fill(0.5)
    net:add(nn.Tanh())
    while true do nn.MSECriterion():backward(net:forward(torch.ones(3)), torch.ones(2)) end
"""


def test_a_key_names_a_local_in_the_middle_of_training(tmp_path):
    model = migrate.load_module(write(tmp_path / "train.lua", TRAINING), "net")
    torch.testing.assert_close(model(torch.ones(3).double()), torch.full([2], 2.0).double().tanh())


def test_without_a_key_the_models_are_listed(tmp_path):
    result = command("convert", write(tmp_path / "train.lua", TRAINING), "-o", tmp_path / "out")
    assert result.exit_code == 2
    assert "critic  nn.Linear" in result.stderr and "net  nn.Sequential" in result.stderr


def test_arguments_are_the_scripts_own_and_it_says_untrained(tmp_path):
    result = command("convert", EXAMPLES / "model.lua", "-o", tmp_path, "--", "-planes", 2)
    assert result.exit_code == 0 and "model.py verified" in result.stdout
    assert "It is untrained" in (tmp_path / "model.py").read_text()
    assert next(load_converted(tmp_path).parameters()).shape == (2, 3, 3, 3)


def test_a_flat_vector_fills_the_model_in_torch7s_order(tmp_path):
    script = write(
        tmp_path / "m.lua",
        "return nn.Sequential():add(nn.Linear(2, 1)):add(nn.BatchNormalization(1))",
    )
    migrate.save(tmp_path / "flat.t7", torch.arange(1.0, 6))
    result = command("convert", script, "--weights", tmp_path / "flat.t7", "-o", tmp_path / "out")
    assert "no batch-norm statistics" in result.stdout and "untrained" not in result.stdout
    assert load_converted(tmp_path / "out")(torch.ones(1, 2)).item() == pytest.approx(29, 1e-4)
    assert (
        command("check", script, tmp_path / "out", "--weights", tmp_path / "flat.t7").exit_code == 0
    )
    assert "Give the flat vector" in command("check", script, tmp_path / "out").stderr
    with pytest.raises(migrate.MigrateError, match=r"it has 4 values, .* has 5 parameters"):
        migrate.load_module(script, weights=torch.ones(4))


@pytest.mark.parametrize("before", ["", "rnn:getParameters()"])
def test_a_clone_that_parameters_leaves_out_gets_the_weights_too(tmp_path, before):
    cell = "nn.Recurrent(1, nn.Linear(1, 1), nn.Linear(1, 1), nn.Identity())"
    source = f"rnn = nn.Sequencer({cell}) {before} return rnn"
    model = migrate.load_module(write(tmp_path / "m.lua", source), weights=torch.arange(1.0, 6))
    assert [y.item() for y in model([torch.ones(1, 1)] * 2)] == [6, 34]


def test_a_criterion_as_a_node(tmp_path):
    """nngraph wraps it in an nn.ModuleFromCriterion there."""
    source = "local x, y = nn.Identity()(), nn.Identity()()\n"
    source += "return nn.gModule({x, y}, {nn.MSECriterion(){x, y}})"
    pair = [torch.tensor([[1.0, 3]]), torch.zeros(1, 2)]
    migrate.convert(write(tmp_path / "m.lua", source), tmp_path / "out", example=pair)
    assert load_converted(tmp_path / "out")(*pair).tolist() == [5]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("local m = nn.Linear(2, 2)\nm:frob()\nreturn m", r"m.lua:2: .*frob"),
        ("\nreturn nn.Linear(2, 2", r"m.lua:2: "),
        ("return nn.Missing(2)", r"m.lua:1: neither the sandbox nor the script defines nn.Missing"),
        ("return nn.Linear(require('hdf5').open('x').width, 2)", "hdf5"),
    ],
)
def test_an_error_names_its_place(tmp_path, source, message):
    with pytest.raises(migrate.MigrateError, match=message):
        migrate.load_module(write(tmp_path / "m.lua", source))


def test_what_torch7s_lua_allowed(tmp_path):
    source = """
        local M = {}
        local Maker = torch.class('tools.Maker', M)
        function Maker:make(size) return nn.Linear -- the bracket may follow
            (size, 2LL) end
        return M.Maker():make(3)"""
    assert migrate.load_module(write(tmp_path / "m.lua", source)).weight.shape == (2, 3)
