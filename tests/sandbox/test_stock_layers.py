"""Stock layers inside scripts and inside an author's layer. The values are real Torch7's."""

import pytest
import torch

import migrate
from migrate.lua.scripts import run_script
from tests.converted import load_converted
from tests.lua_repos import class_of, gradient_of, randn, saved_model, translated, write

pytestmark = pytest.mark.filterwarnings("ignore::migrate.MigrateWarning")

X = torch.tensor([[1.0, -2.0, 3.0], [-4.0, 5.0, 6.0]], dtype=torch.float64)


def model_of(folder, text):
    return run_script(write(folder / "model.lua", f"require 'nngraph'\n{text}"), []).model


def failure_of(folder, text):
    with pytest.raises(migrate.MigrateError) as caught:
        model_of(folder, text)
    return str(caught.value)


# A trial pass, and how many numbers it took from the CPU's generator in Torch7.
TRIALS = {
    "nn.Sequencer(nn.Dropout()):forward{torch.ones(2, 3), torch.ones(2, 3)}": 12,
    "nn.TotalDropout():forward(torch.ones(2, 3))": 1,
    "nn.SpatialUniformCrop(2, 2):forward(torch.ones(3, 1, 4, 4))": 6,
    "nn.Dropout():cuda():forward(torch.ones(2, 3):cuda())": 0,
    "local x, net = torch.ones(2, 3), nn.Dropout(); net:backward(x, net:forward(x))": 6,
}


@pytest.mark.parametrize("trial", TRIALS)
def test_a_layer_built_after_a_trial_pass_goes_on_in_the_stream(tmp_path, trial):
    script = "torch.manualSeed(3)\n%s\nreturn nn.Linear(2, 2)"
    after_trial = model_of(tmp_path, script % trial)
    after_draws = model_of(tmp_path, script % f"for i = 1, {TRIALS[trial]} do torch.uniform() end")
    assert torch.equal(after_trial["weight"], after_draws["weight"])


def test_a_script_can_read_the_mask_of_a_dropout(tmp_path):
    text = "torch.manualSeed(1); local net = nn.Dropout(); net:forward(torch.ones(4))\n"
    model = model_of(tmp_path, text + "return nn.Constant(net.noise)")
    assert model["value"].tolist() == [2, 0, 0, 0]


@pytest.mark.parametrize(
    "layer", ["nn.SpatialUniformCrop(2, 2, {1, 1.5})", "nn.Dropout(0.5, false, false, true)"]
)
def test_a_trial_pass_whose_draws_are_not_known_is_refused(tmp_path, layer):
    text = f"require 'rnn'; {layer}:forward(torch.ones(1, 1, 5, 5))"
    assert "Call evaluate()" in failure_of(tmp_path, text)


def test_the_fourth_argument_of_the_rnn_packages_dropout_does_not_make_it_sample(tmp_path):
    text = "require 'rnn'; return nn.Dropout(0.5, false, false, true)"
    assert torch.equal(migrate.load_module(write(tmp_path / "model.lua", text))(X), X)


def test_an_lstm_draws_its_input_gate_before_its_forget_gate(tmp_path):
    text = """
    require 'rnn'; torch.manualSeed(1)
    return nn.Constant(nn.LSTM(1, 1, nil, false):getParameters():narrow(1, 1, 6))
    """
    expected = [0.865115, -0.999771, -0.743751, -0.165956, 0.994370, 0.440649]
    assert model_of(tmp_path, text)["value"].tolist() == pytest.approx(expected, abs=1e-6)


def test_a_language_model_hands_a_sequencer_the_whole_sequence(tmp_path):
    text = """
    require 'rnn'; torch.manualSeed(1)
    local net = nn.BiSequencerLM(nn.Sequencer(nn.FastLSTM(1, 1)))
    return nn.Constant(net:forward{torch.ones(1, 1), torch.ones(1, 1), torch.ones(1, 1)}[3][1])
    """
    expected = [0.069159, 0.000000]
    assert model_of(tmp_path, text)["value"].tolist() == pytest.approx(expected, abs=1e-6)


def test_a_hosted_dropout_draws_as_pytorch_does(tmp_path):
    source = class_of("return self.drop:forward(input)", start="self.drop = nn.Dropout()")
    path, repo = saved_model(tmp_path, source)
    model = migrate.load_module(path, lua=[repo]).eval()
    x = randn(4, 5)
    torch.manual_seed(0)
    expected = torch.nn.functional.dropout(x)
    torch.manual_seed(0)
    torch.testing.assert_close(model(x), expected)


@pytest.mark.parametrize(
    ("parent", "heir"),
    [
        ("HardTanh", "Clamp(0, 1)"),
        ("Sum", "Mean(1)"),
        ("BatchNormalization", "SpatialBatchNormalization(1)"),
    ],
)
def test_a_change_to_a_parents_pass_reaches_the_class_that_inherited_it(tmp_path, parent, heir):
    text = f"function nn.{parent}:updateOutput(x) return x * 3 end\n"
    text += f"return nn.Constant(nn.{heir}:forward(torch.ones(1)))"
    assert model_of(tmp_path, text)["value"].tolist() == [3]


def test_one_cache_keeps_sharing_over_several_casts(tmp_path):
    text = """
    local a, b, cache = nn.Linear(2, 2), nn.Linear(2, 2), {}
    b.bias:set(a.bias)
    a:type('torch.FloatTensor', cache); b:type('torch.FloatTensor', cache)
    a.bias:fill(3)
    return b
    """
    assert model_of(tmp_path, text)["bias"].tolist() == [3, 3]


def test_shared_clones_of_a_map_table_take_one_step(tmp_path):
    text = """
    local net = nn.MapTable(nn.Mul())
    local x = {torch.Tensor{1}, torch.Tensor{2}}
    net:forward(x); net.module.weight:fill(1); net:zeroGradParameters()
    net:backward(x, x); net:updateParameters(1)
    return net.module
    """
    assert model_of(tmp_path, text)["weight"].tolist() == [-4]


def test_a_cross_entropy_hands_a_changed_setting_to_its_inner_criterion(tmp_path):
    text = """
    local loss = nn.CrossEntropyCriterion(); loss.sizeAverage = false
    loss:updateOutput(torch.zeros(2, 3), torch.Tensor{1, 2})
    return loss.nll
    """
    assert model_of(tmp_path, text)["sizeAverage"] is False


def test_one_hot_gives_the_type_that_the_layer_was_cast_to(tmp_path):
    text = "return nn.Constant(nn.OneHot(3):float():forward(torch.LongTensor{2}))"
    assert model_of(tmp_path, text)["value"].dtype == torch.float32


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "local x = nn.Identity()()\nnn.Tanh()(x)\nreturn nn.gModule({x}, {nn.Abs()(x)})",
            "the node made at [model.lua]:3_ leads to no output",
        ),
        (
            "local x = nn.Identity()(); local a = x:split(2); return nn.gModule({x}, {a})",
            "leads to no output",
        ),
        ("local x = nn.Identity()(); nn.gModule({x}, {x, nil, x})", "output 2 is nil"),
        ("nn.CAddTable(){nn.Identity()(), nn.Tanh()}", "input 2 is nn.Tanh, and not a node"),
        ("local x = nn.Identity()(); nn.CMulTable(){x, x}", "the same input twice"),
        ("nn.Tanh(){misspelt}", "a module takes one node"),
        ("nn.NaN(nn.Log(), 4):forward(torch.Tensor{-1})", "nn.NaN(4) @ nn.Log has a NaN"),
        ("nn.utils.addSingletonDimension(torch.ones(2), 3)", "cannot get a new one at 3"),
        ("nn.Cosine(2, 2):backwardUpdate(torch.ones(2), torch.ones(2), 1)", "a wrong step"),
    ],
)
def test_what_torch7_rejected_or_got_wrong_is_an_error(tmp_path, text, message):
    assert message in failure_of(tmp_path, text)


def test_a_graph_that_nests_and_splits_lists_of_one_converts(tmp_path):
    text = """
    require 'nngraph'
    local x = nn.Identity()()
    return nn.gModule({x}, {nn.Tanh()(nngraph.nest{nn.Abs()(x)}:split(1))})
    """
    script = write(tmp_path / "model.lua", text)
    names = {layer.typename for layer in run_script(script, []).model["modules"]}
    assert {"nngraph.JustTable", "nngraph.JustElement"} <= names
    migrate.convert(script, tmp_path / "out", example=X)
    torch.testing.assert_close(load_converted(tmp_path / "out")(X), X.abs().tanh())


# An inner layer, a forward pass that shows where its output lies, and the result.
FORWARDS = {
    "a slice is a copy": (
        "nn.Narrow(2, 1, 2)",
        "local x = input:clone(); return self.inner:forward(x):mul(2):sum(2):expandAs(x) + x",
        X[:, :2].sum(1, keepdim=True) * 2 + X,
    ),
    "a transpose is a copy": (
        "nn.Transpose{1, 2}",
        "local x = input:clone(); self.inner:forward(x):zero(); return x",
        X,
    ),
    "a view has one output": (
        "nn.View(-1)",
        "local a = self.inner:forward(input * 2); return a + self.inner:forward(input * 3)",
        X.flatten() * 6,
    ),
    "an in-place layer has one output": (
        "nn.ReLU(true)",
        "local a = self.inner:forward(input * 2); return a + self.inner:forward(input * 3)",
        X.relu() * 6,
    ),
    "a called layer has one output": (
        "nn.Unsqueeze(1)",
        "local a = self.inner:forward(input * 2); return a + self.inner:forward(input * 3)",
        X[None] * 6,
    ),
}


@pytest.mark.parametrize("name", FORWARDS)
def test_a_translation_knows_where_an_output_lies(tmp_path, name):
    inner, forward, expected = FORWARDS[name]
    model, _, _ = translated(tmp_path, class_of(forward, start=f"self.inner = {inner}"), X)
    torch.testing.assert_close(model(X), expected)


@pytest.mark.parametrize(
    ("inner", "slope"), [("nn.ReLU(true)", X > 0), ("nn.ELU(1, true)", X.clamp(max=0).exp())]
)
def test_a_translation_knows_that_an_in_place_layer_overwrites_its_gradient(tmp_path, inner, slope):
    source = class_of(
        "self.x = input:clone(); self.output = self.inner:forward(self.x):clone()\n"
        "return self.output",
        "local gradient = gradOutput:clone()\n"
        "self.gradInput = self.inner:updateGradInput(self.x, gradient) + gradient\n"
        "return self.gradInput",
        start=f"self.inner = {inner}",
    )
    model, _, _ = translated(tmp_path, source, X)
    torch.testing.assert_close(gradient_of(model, X), 2 * slope.double())
