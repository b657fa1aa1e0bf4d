"""Models from the scripts that define them."""

import pytest
import torch

import migrate
from tests.converted import load_converted
from tests.lua_repos import EXAMPLES, class_of, command, write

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
        ("return nn.Missing(2)", r"m.lua:1: .* nor a --lua folder defines nn.Missing"),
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
            (size, 2) end
        return M.Maker():make(3)"""
    assert migrate.load_module(write(tmp_path / "m.lua", source)).weight.shape == (2, 3)


def scaling(tmp_path, source, key=None, **options):
    """What the script's model multiplies by."""
    model = migrate.load_module(write(tmp_path / "repo/m.lua", source), key, **options)
    return model(torch.ones(1, dtype=torch.float64)).item()


STOPPED = "model = nn.Sequential():add(nn.MulConstant(2))\n{}\ntorch.load('absent.t7')\n{}"


@pytest.mark.parametrize(
    ("before", "rest"),
    [
        ("", "model:add(nn.Tanh())"),
        ("", "model = nn.Sequential():add(model)"),
        ("", "model = torch.load('best.t7')"),
        ("", "model.modules[1].constant_scalar = 3"),
        ("", "model:get(1).constant_scalar = 3"),
        ("", "model:apply(function(m) m.constant_scalar = 3 end)"),
        ("", "local other = model\nother:remove()"),
        ("", "require('surgery').finish(model)"),
        ("", "dofile('head.lua')"),
        ("local function finish(net)\nnet:add(nn.Tanh())\nend", "finish(model)"),
        ("function finish()\nmodel:add(nn.Tanh())\nend", "pcall(finish)"),
        ("local inner = nn.Sequential(); model:add(inner)", "inner:add(nn.Tanh())"),
        ("local nets = {first = model}", "for _, x in pairs(nets) do x:add(nn.Tanh()) end"),
        ("local nets = {model}", "nets[1]:add(nn.Tanh())"),
        ("for i = 1, 2 do\nmodel:add(nn.Tanh())", "end"),
        ("optim = require 'optim'; optim.sgd()", "model:add(nn.Tanh())"),
        ("os.exit(1)", "model:add(nn.Tanh())"),
    ],
)
def test_a_stop_before_the_model_is_whole_is_an_error(tmp_path, before, rest):
    write(tmp_path / "repo/head.lua", "model:add(nn.Tanh())")
    with pytest.raises(migrate.MigrateError, match="stopped before it had finished model"):
        scaling(tmp_path, STOPPED.format(before, rest), "model")


@pytest.mark.parametrize(
    ("before", "rest"),
    [
        ("", "model = model:cuda(); print(model); torch.save('m.t7', model:clearState())"),
        ("local function test(net)\nreturn net:forward(x)\nend", "test(model)"),
        ("", "local other = nn.Sequential():add(nn.Tanh())\nreturn model, other"),
        ("", "optim.sgd(f, model:getParameters()); model:apply(function(m) m.step = 1 end)"),
        ("if true then\nmodel:add(nn.Identity())", "end"),
        ("local function main()\nmodel:add(nn.Identity())", "end\nmain()"),
    ],
)
def test_a_stop_after_the_model_is_whole_is_a_note(tmp_path, before, rest):
    with pytest.warns(migrate.MigrateWarning, match="as it was when the script stopped"):
        assert scaling(tmp_path, STOPPED.format(before, rest), "model") == 2


@pytest.mark.parametrize(
    ("source", "key", "settings"),
    [
        ("return function(opt) return nn.MulConstant(opt.gain) end", None, {"opt.gain": 6}),
        ("return function(config) return nn.MulConstant(config.gain) end", None, {"opt.gain": 6}),
        ("return function(opt) return nn.MulConstant(opt.gain) end", None, {"gain": 6}),
        ("return function(a, b) return nn.MulConstant(a * b) end", None, {"b": 2, "a": 3}),
        ("function make() return nn.MulConstant(opt.gain) end", None, {"opt": {"gain": 6}}),
        ("return {make = function() return nn.MulConstant(6), nn.AbsCriterion() end}", None, {}),
        ("function a() end\nfunction b() return nn.MulConstant(6) end", "b", {}),
        ("function a() return nn.Tanh(), nn.MulConstant(6) end", "a.2", {}),
    ],
)
def test_a_function_that_builds_the_model_is_called(tmp_path, source, key, settings):
    assert scaling(tmp_path, source, key, settings=settings) == 6


def test_the_fields_that_a_function_lacked_are_listed(tmp_path):
    source = "return function(opt) return nn.Linear(opt.width * 2, opt.classes or 10) end"
    script = write(tmp_path / "m.lua", source)
    result = command("convert", script, "-o", tmp_path / "out")
    assert result.exit_code == 2 and "these settings: opt.width." in result.stderr
    result = command("convert", script, "-o", tmp_path / "out", "--set", "opt.width=2")
    assert result.exit_code == 0 and "opt.classes" in result.stdout
    assert next(load_converted(tmp_path / "out").parameters()).shape == (10, 4)


def test_a_setting_that_the_script_replaces_is_an_error(tmp_path):
    with pytest.raises(migrate.MigrateError, match=r"it sets opt\.gain itself"):
        scaling(tmp_path, "opt = {gain = 2} return nn.Mul()", settings={"opt.gain": 6})


NORMED = """return nn.Sequential():add(nn.Linear(1, 1))
   :add(nn.BatchNormalization(1, 0, 0.1, false)):add(nn.BatchNormalization(1, 0, 0.1, false))"""
ONE, FOUR, FLAT = torch.ones(1), torch.full([1], 4.0), torch.tensor([8.0, 3])


@pytest.mark.parametrize(
    "beside",
    [
        {"running_mean": [ONE, 0 * ONE], "running_var": [FOUR, 1 * ONE], "mean": torch.ones(2)},
        {"bn": [{"mean": ONE, "var": FOUR}, {"mean": 0 * ONE, "var": 1 * ONE}]},
        {"bnMeans": torch.tensor([1.0, 0]), "bnVars": torch.tensor([4.0, 1])},
    ],
)
def test_statistics_beside_the_vector_are_taken(tmp_path, beside):
    migrate.save(tmp_path / "w.t7", {"params": FLAT, "config": {"depth": 2}, **beside})
    script = write(tmp_path / "m.lua", NORMED.replace(", 0,", ", 1e-12,"))
    with pytest.warns(migrate.MigrateWarning, match="The batch-norm statistics are `"):
        model = migrate.load_module(script, weights=tmp_path / "w.t7")
    assert model(torch.ones(1, 1)).item() == pytest.approx(5)


def test_of_two_vectors_that_fit_one_has_to_be_named(tmp_path):
    migrate.save(tmp_path / "w.t7", {"best": FLAT, "last": 2 * FLAT, "gradients": 0 * FLAT})
    script = write(tmp_path / "m.lua", "return nn.Linear(1, 1)")
    with pytest.raises(migrate.MigrateError, match="Name one with --weights-key"):
        migrate.load_module(script, weights=tmp_path / "w.t7")
    assert migrate.load_module(script, weights=tmp_path / "w.t7", weights_key="last")(ONE) == 22


def test_what_other_files_install_is_found(tmp_path):
    write(tmp_path / "repo/layers/Twice.lua", class_of("return input:doubled()", name="nn.Twice"))
    write(tmp_path / "repo/kit.lua", "function torch.DoubleTensor:doubled() return self * 2 end")
    write(tmp_path / "repo/util.lua", "function scaled(m) return m:add(nn.MulConstant(3)) end")
    with pytest.warns(migrate.MigrateWarning, match="`scaled` from util.lua:1"):
        assert scaling(tmp_path, "return scaled(nn.Sequential():add(nn.Twice()))") == 6


TRIPLED = "function nn.Abs:updateOutput(x) return self.output:abs(x):mul(3) end"


@pytest.mark.filterwarnings("ignore::migrate.MigrateWarning")
@pytest.mark.parametrize(
    ("start", "expected"), [("", 1), ("require 'patch'", 3), (f"do {TRIPLED} end", 3)]
)
def test_a_stock_class_is_changed_only_by_what_the_script_has_run(tmp_path, start, expected):
    write(tmp_path / "repo/patch.lua", TRIPLED)
    assert scaling(tmp_path, f"{start}\nreturn nn.Abs()") == expected


@pytest.mark.parametrize("change", ["model.modules[1] = nn.Tanh()", "model:get(1).scalar = 3"])
def test_a_change_during_training_is_an_error(tmp_path, change):
    with pytest.raises(migrate.MigrateError, match="stopped before it had finished"):
        scaling(tmp_path, STOPPED.format("require('optim').sgd()", change), "model")


def test_connections_that_are_drawn_without_a_seed_do_not_go_with_weights(tmp_path):
    made = "return nn.SpatialConvolutionMap(nn.tables.random(9, 9, 1), 1, 1)"
    with pytest.raises(migrate.MigrateError, match="`connTable` is drawn anew in each run"):
        migrate.load_module(write(tmp_path / "m.lua", made), weights=torch.ones(18))
    seeded = write(tmp_path / "m.lua", f"torch.manualSeed(1) {made}")
    assert migrate.load_module(seeded, weights=torch.ones(18))(torch.ones(9, 1, 1)).sum() == 18


def test_options_that_were_saved_with_the_vector_are_compared(tmp_path):
    migrate.save(tmp_path / "w.t7", {"params": FLAT, "opt": {"act": "Tanh", "width": 1}})
    source = "local opt = {act = 'ReLU', width = 1}\nreturn nn.Linear(1, opt.width)"
    with pytest.warns(migrate.MigrateWarning, match=r": opt.act = 'Tanh' \(here 'ReLU'\)\."):
        migrate.load_module(write(tmp_path / "m.lua", source), weights=tmp_path / "w.t7")


def test_a_setting_may_be_an_expression(tmp_path):
    settings = {"lib": "@nn", "opt.gains": "@torch.Tensor{2, 4}"}
    assert scaling(tmp_path, "return lib.MulConstant(opt.gains:sum())", settings=settings) == 6


def test_the_notes_in_a_report_hold_no_folder_of_the_machine(tmp_path):
    script = write(tmp_path / "m.lua", STOPPED.format("paths.filep(paths.concat('best.t7'))", ""))
    result = command("convert", script, "--key", "model", "-o", tmp_path / "out")
    report = (tmp_path / "out/report.json").read_text()
    assert result.exit_code == 0 and "at m.lua:3" in report and "exist: best.t7" in report
    assert str(tmp_path) not in report
