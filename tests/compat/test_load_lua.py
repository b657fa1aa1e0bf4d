import copy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import migrate
from migrate.loaders.tensor_files import read_safetensors
from migrate.loaders.tensors import mark_as_storage
from tests.lua import holding, lua, sequential

GOLDEN = Path(__file__).parents[2] / "fixtures/golden"


@pytest.fixture
def load(tmp_path):
    torch.manual_seed(0)

    def save_and_load(value, **options):
        migrate.save(tmp_path / "old.t7", value)
        return migrate.load_lua(tmp_path / "old.t7", **options)

    return save_and_load


def linear(inputs, outputs, **fields):
    return lua(
        "nn.Linear", weight=torch.randn(outputs, inputs), bias=torch.randn(outputs), **fields
    )


def perceptron():
    return sequential(linear(3, 4), lua("nn.Tanh"), linear(4, 2))


def twin_of(model):
    """The perceptron in today's PyTorch, made the way that style transfer scripts do it."""
    twin = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
    for index in (0, 2):
        twin[index].weight = nn.Parameter(model.get(index).weight.float().clone())
        twin[index].bias = nn.Parameter(model.modules[index].bias.clone())
    return twin


def test_tables_have_attributes(load):
    table = {"opt": {"lr": 0.1, "layers": [1, 2]}, "empty": {}, "set": lua("Set", size=3)}
    table["self"] = table
    loaded = load(table, long_size=8)
    assert (loaded.opt.lr, loaded["opt"].layers, loaded.empty) == (0.1, [1, 2], [])
    assert loaded.missing is None
    assert {loaded: 1}[loaded.self] == 1
    assert (loaded.set.torch_typename(), loaded.set.size) == ("Set", 3)
    assert copy.deepcopy(loaded).opt.lr == 0.1


def test_the_heuristics_can_be_turned_off(load):
    loaded = load([7, 8], list_heuristic=False, int_heuristic=False)
    assert repr(dict(loaded)) == "{1.0: 7.0, 2.0: 8.0}"


@pytest.mark.filterwarnings("ignore:.*counts ids and labels from 1")
@pytest.mark.parametrize(
    "name",
    ["models/siamese", "models/char-rnn-lstm", "layers/SpatialBatchNormalization.train"],
)
def test_a_step_on_flat_parameters_matches_torch7(name):
    recorded, about = read_safetensors(GOLDEN / f"{name}.safetensors")
    model = migrate.load_lua(GOLDEN / f"{name}.t7")
    for step in filter(None, about.get("key", "").split(".")):
        model = getattr(model, step)
    model.training() if about["mode"] == "train" else model.evaluate()
    weights, gradients = model.flattenParameters()
    close = {"rtol": 1e-3, "atol": 1e-4}
    assert_close(model.forward(recorded["input"]), recorded["output"], **close)
    model.backward(recorded["input"], recorded["grad_output"])
    weights.add_(gradients, alpha=-float(about["step_size"]))
    model.evaluate()
    assert_close(model.forward(recorded["input"]), recorded["output_after_step"], **close)


def test_a_training_loop_matches_sgd(load):
    loaded = load({"model": perceptron(), "loss": lua("nn.MSECriterion", sizeAverage=True)})
    model, criterion, x, target = loaded.model, loaded.loss, torch.randn(5, 3), torch.randn(5, 2)
    twin = twin_of(model)
    optimizer = torch.optim.SGD(twin.parameters(), lr=0.1)
    for _ in range(3):
        with torch.no_grad():
            loss = criterion.forward(model.forward(x), target)
            model.zeroGradParameters()
            model.backward(x, criterion.backward(model.output, target))
            model.updateParameters(0.1)
        optimizer.zero_grad()
        expected = F.mse_loss(twin(x), target)
        expected.backward()
        optimizer.step()
        assert isinstance(loss, float) and loss == pytest.approx(expected.item())
    weights, gradients = model.parameters()
    assert_close(weights, [item.data for item in twin.parameters()])
    assert_close(gradients, [item.grad for item in twin.parameters()])
    assert_close(model.get(2).gradBias, twin[2].bias.grad)


def test_gradients_accumulate_and_scale(load):
    layer, x, ones = load(linear(3, 2)), torch.randn(1, 3), torch.ones(1, 2)
    assert_close(layer.updateGradInput(x, ones), ones @ layer.weight)
    layer.accGradParameters(x, ones)
    layer.backward(x, ones, 0.5)
    assert layer.gradBias.tolist() == [1.5, 1.5]


def test_each_layer_has_its_output_and_gradient(load):
    model, x, seed = load(perceptron()), torch.randn(5, 3), torch.randn(5, 2)
    assert not model.forward(x).requires_grad and not x.requires_grad
    model.backward(x, seed)
    assert_close(model.get(1).output, twin_of(model)[:2](x).data)
    assert_close(model.get(2).gradInput, seed @ model.get(2).weight)
    for index in (2, 1, 0):
        seed = model.get(index).backward(model.get(index - 1).output if index else x, seed)
    assert_close(seed, model.gradInput)


def test_a_branch_never_shows_the_gradient_of_all_branches(load):
    branches = holding("nn.ConcatTable", linear(3, 3), lua("nn.Identity"))
    model, x = load(sequential(branches, lua("nn.CAddTable"))), torch.randn(2, 3)
    model.backward(x, x)
    branch = model.get(0).get(0)
    assert_close(model.get(0).gradInput, x + x @ branch.weight)
    with pytest.raises(migrate.MigrateError, match="other layers read its input"):
        _ = branch.gradInput
    assert_close(branch.backward(x, x), x @ branch.weight)


def test_backward_uses_the_mask_of_forward_and_the_saved_mode(load):
    dropouts = [lua("nn.Dropout", p=0.5, v2=True, train=train) for train in (True, False)]
    model, ones = load(sequential(*dropouts)), torch.ones(200)
    assert set(model.forward(ones).tolist()) == {0, 2}
    assert_close(model.backward(ones, ones), model.output)
    with pytest.raises(migrate.MigrateError, match="another input"):
        model.backward(2 * ones, ones)
    model.evaluate()
    assert not model.get(0).train
    assert_close(model.forward(ones), ones)


@pytest.mark.parametrize(("name", "steps"), [("Sequential.shared", 2), ("MapTable.shared_used", 1)])
def test_shared_weights_take_as_many_steps_as_in_torch7(name, steps):
    model = migrate.load_lua(GOLDEN / f"layers/{name}.t7")
    (weight, *_), (gradient, *_) = model.parameters()
    weight.zero_()
    gradient.fill_(1)
    model.updateParameters(-1)
    assert weight.unique().tolist() == [steps]


def test_layers_look_as_they_did_to_converter_scripts(load):
    window = {"kW": 3, "kH": 3, "dW": 1, "dH": 1, "padW": 1, "padH": 1}
    convolution = lua("nn.SpatialConvolutionMM", weight=torch.randn(2, 9), **window)
    view = lua("nn.View", size=mark_as_storage(torch.tensor([8])), numElements=8)
    threshold = lua("nn.Threshold", threshold=0, val=3)
    model = load(sequential(holding("nn.Concat", convolution, dimension=2), threshold, view))
    assert [type(layer).__name__ for layer in model.modules] == ["Concat", "Threshold", "View"]
    assert (model.get(0).dimension, model.get(1).value, model.get(2).size) == (1, 3, (8,))
    [found], [parent] = model.findModules("nn.SpatialConvolutionMM")
    assert (found.weight.shape, found.bias, found.padW) == ((2, 9), None, 1)
    assert parent is model.get(0) and not hasattr(model.get(1), "weight")
    assert len(model) == model.size() == 3 and "(1): nn.Threshold" in repr(model)


def test_edits_take_effect(load):
    model, x = load(perceptron()), torch.randn(5, 3)
    model.get(0).weight.zero_()
    model.get(0).bias = torch.ones(4)
    del model.modules[1]
    model.get(1).weight = torch.ones(2, 4)
    model.get(1).bias = None
    assert model.forward(x).unique().tolist() == [4]
    model.add(load(lua("nn.MulConstant", constant_scalar=2)))
    model.get(2).constant_scalar = 3
    assert model.forward(x).unique().tolist() == [12]


def test_an_option_that_the_file_lacks_can_be_set(load):
    pooling = load(lua("nn.SpatialMaxPooling", kW=2, kH=2, dW=2, dH=2))
    pooling.ceil_mode = True
    assert pooling.forward(torch.ones(1, 1, 3, 3)).shape == (1, 1, 2, 2)


def test_a_clone_is_independent_and_types_change(load):
    model, x = load(perceptron()), torch.randn(5, 3)
    expected = model.forward(x)
    clone = model.clone().double()
    model.get(2).weight.zero_()
    assert (model.type(), clone.type()) == ("torch.FloatTensor", "torch.DoubleTensor")
    assert_close(clone.forward(x.double()).float(), expected)
    assert clone.clearState().get(0).output.numel() == 0


def test_it_runs_on_the_device(load, device):
    model, x = load(perceptron()), torch.randn(5, 3, device=device)
    model = model.cuda() if device.type == "cuda" else model.float()
    assert model.backward(x, model.forward(x)).device == model.get(0).gradWeight.device == x.device


def test_models_of_one_file_keep_their_shared_parts(load):
    model = perceptron()
    loaded = load({"first": model["modules"][0], "model": model, "twin": linear(3, 4)})
    assert loaded.first is loaded.model.get(0)
    loaded.model.forward(torch.ones(1, 3))
    assert loaded.first.output.shape == (1, 4)


def test_a_weight_in_another_layout_is_never_stale(load):
    sizes = {"inputFrameSize": 3, "outputFrameSize": 2, "kW": 2, "dW": 1}
    saved = lua("nn.TemporalConvolution", weight=torch.randn(2, 6), bias=torch.randn(2), **sizes)
    layer, x = load(saved), torch.randn(1, 4, 3)
    assert_close(layer.weight, saved["weight"])
    layer.backward(x, layer.forward(x))
    with pytest.raises(migrate.MigrateError, match="another layout"):
        _ = layer.weight
    layer = load(saved)
    layer.weight.zero_()
    with pytest.raises(migrate.MigrateError, match="changed in place"):
        layer.forward(x)


def test_unknown_classes_are_opt_in_and_never_run(load):
    saved, x = sequential(linear(3, 2), lua("nn.Mine", gain=2)), torch.ones(1, 3)
    with pytest.raises(migrate.MigrateError, match=r"nn\.Mine at 2"):
        load(saved)
    model = load(saved, unknown_classes=True)
    mine = model.get(1)
    assert (type(mine).__name__, mine._typename, mine._obj.gain) == ("TorchObject", "nn.Mine", 2)
    with pytest.raises(migrate.MigrateError, match=r"nn\.Mine cannot run"):
        model.forward(x)
    model.remove(1)
    assert model.forward(x).shape == (1, 2)


def test_ids_come_with_a_warning(load):
    with pytest.warns(migrate.MigrateWarning, match="from 1"):
        table = load(lua("nn.LookupTable", weight=torch.eye(3)))
    assert table.forward(torch.tensor([1])).tolist() == [[1, 0, 0]]


@pytest.mark.parametrize(
    ("case", "field"),
    [
        ("packages/rnn-SeqLSTM", "userPrevOutput"),
        ("packages/rnn-SeqLSTM", "h0"),
        ("packages/rnn-SeqLSTM", "userNextGradCell"),
        ("packages/cudnn-LSTM", "hiddenInput"),
    ],
)
def test_a_state_that_would_be_ignored_is_refused(case, field):
    layer = migrate.load_lua(GOLDEN / f"{case}.t7")
    with pytest.raises(migrate.MigrateError, match=f"'{field}' cannot be assigned"):
        setattr(layer, field, torch.ones(2, 4))
