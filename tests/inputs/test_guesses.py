"""Code that is written for a guessed input takes the real one too."""

import json

import pytest
import torch
from torch.testing import assert_close

import migrate
from tests.converted import convert, load_converted
from tests.lua import conv, fork, holding, linear, lua, relu, residual, sequential, view
from tests.lua_repos import class_of, command, saved_model

pytestmark = pytest.mark.filterwarnings("ignore::migrate.MigrateWarning")

TANH, SIGMOID = lua("nn.Tanh"), lua("nn.Sigmoid")


def concat(*layers):
    return holding("nn.Concat", *layers, dimension=2)


def temporal(inputs, outputs):
    sizes = {"inputFrameSize": inputs, "outputFrameSize": outputs, "kW": 1, "dW": 1}
    return lua("nn.TemporalConvolution", **linear(inputs, outputs).fields, **sizes)


def batch_norm(planes):
    fields = {"running_mean": torch.zeros(planes), "running_var": torch.ones(planes)}
    return lua("nn.SpatialBatchNormalization", eps=1e-5, **fields)


def pooling():
    return lua("nn.SpatialMaxPooling", kW=2, kH=2, dW=2, dH=2)


SHORT = {
    "a slice for each layer of a Parallel": (
        (3, 2, 4, 3),
        holding("nn.Parallel", TANH, SIGMOID, inputDimension=2, outputDimension=2),
        lua("nn.Add", bias=torch.randn(8, 3)),
    ),
    "the rank that nInputDims names": (
        (2, 3, 4, 5),
        lua("nn.CReLU", nInputDims=3),
        lua("nn.Mean", dimension=1, nInputDims=3),
        lua("nn.Reshape", size=[20]),
        linear(20, 2),
    ),
    "channels that are known after a join": ((2, 2, 6, 6), concat(TANH, SIGMOID), batch_norm(4)),
    "a bias for each element of a sample": (
        (3, 1, 7, 7),
        batch_norm(1),
        lua("nn.Add", bias=torch.randn(1, 7, 7)),
    ),
    "a batch for a Reshape": (
        (3, 2),
        lua("nn.LookupTable", weight=torch.randn(9, 4)),
        lua("nn.Squeeze"),
        lua("nn.Reshape", size=[8]),
        linear(8, 3),
    ),
    "a batch of three axes for a PReLU": (
        (3, 4),
        lua("nn.LookupTable", weight=torch.randn(9, 5)),
        lua("nn.PReLU", weight=torch.rand(4), nOutputPlane=4),
        lua("nn.Reshape", size=[20]),
        linear(20, 3),
    ),
    "no probe whose batch a PReLU takes for channels": (
        (3, 2),
        lua("nn.LookupTable", weight=torch.randn(9, 5)),
        lua("nn.PReLU", weight=torch.rand(2), nOutputPlane=2),
        temporal(5, 3),
    ),
    "ranks that share their code": (
        (2, 4, 3, 2),
        concat(TANH, SIGMOID),
        lua("nn.Reshape", size=[48]),
        linear(48, 3),
    ),
}


def converted_unaided(source, x, folder):
    model, code = convert(source, folder)
    assert json.loads((folder / "out/report.json").read_text())["verified"]
    assert_close(model(x), migrate.load_module(source)(x))
    return model, code


@pytest.mark.parametrize("name", SHORT)
def test_short_code_takes_the_real_input(name, tmp_path):
    shape, *layers = SHORT[name]
    x = torch.randint(1, 10, shape) if "LookupTable" in layers[0].typename else torch.randn(shape)
    _, code = converted_unaided(sequential(*layers), x, tmp_path)
    assert "class Container" not in code


def test_the_guess_has_no_axis_of_1_that_the_model_would_lose(tmp_path):
    layers = concat(TANH, SIGMOID), lua("nn.Squeeze"), lua("nn.CReLU", nInputDims=3), conv(4, 2)
    converted_unaided(sequential(*layers), torch.randn(2, 1, 6, 6), tmp_path)


def test_ranks_that_need_other_code_are_all_taken(tmp_path):
    """The softmax is over the first axis of three, and over the second of two or four."""
    source = sequential(concat(TANH, lua("nn.SoftMax")), lua("nn.Reshape", size=[24]))
    model, code = converted_unaided(source, torch.randn(2, 12), tmp_path)
    for x in (torch.randn(2, 3, 4), torch.randn(2, 3, 2, 2)):
        assert_close(model(x), migrate.load_module(source)(x))
    assert "No layer fixes the input's rank" in code


def test_a_rank_that_no_layer_was_built_for_is_still_refused(tmp_path):
    model, _ = convert(sequential(conv(3, 2), pooling(), lua("nn.SoftMax")), tmp_path)
    with pytest.raises(ValueError, match="expected a 4-D input"):
        model(torch.ones(3, 8, 8))


@pytest.mark.parametrize(
    ("first", "moved", "example", "other"),
    [
        (temporal(4, 2), view(3, -1, numInputDims=2), (2, 3, 4), (2, 6, 4)),
        (temporal(4, 2), lua("nn.Transpose", permutations=[[2, 3]]), (2, 2, 4), (2, 1, 4)),
        (conv(1, 2), lua("nn.Transpose", permutations=[[3, 4]]), (2, 1, 4, 4), (2, 1, 3, 5)),
    ],
)
def test_shapes_that_are_equal_by_chance_are_paired_in_order(
    first, moved, example, other, tmp_path
):
    source = sequential(first, residual(sequential(TANH, moved)))
    model, _ = convert(source, tmp_path, example=torch.randn(example))
    x = torch.randn(other)
    assert_close(model(x), migrate.load_module(source)(x))


def test_shapes_that_are_equal_at_every_size_need_no_reshape(tmp_path):
    turn = lua("nn.Transpose", permutations=[[3, 4]])
    branches = fork(sequential(turn, conv(2, 2, 3, 2), relu(), turn), conv(2, 2, 1, 2, 0))
    _, code = convert(sequential(branches, lua("nn.CAddTable")), tmp_path)
    assert "reshape_as" not in code


WRAPPER = class_of(
    "self.output = self.words:forward(input); return self.output",
    start="self.words = nn.LookupTable(11, 4)",
    more="function Own:parameters() return self.words:parameters() end",
)
INDEXER = class_of(
    "self.output = input[1] + self.rows:index(1, input[2]); return self.output",
    start="self.rows = torch.randn(11, 4)",
)


def converted_with_lua(source, folder, *flags):
    path, repo = saved_model(folder, source)
    result = command("convert", path, "--lua", repo, "-o", folder / "out", *flags)
    assert result.exit_code == 0, result.output
    return load_converted(folder / "out"), migrate.load(path)


def test_ids_are_found_through_a_class_of_the_authors(tmp_path):
    model, saved = converted_with_lua(WRAPPER, tmp_path)
    assert "ids from 1 to 11" in (tmp_path / "out/model.py").read_text()
    assert_close(model(torch.tensor([[11, 1]])), saved["words"]["weight"][[10, 0]].unsqueeze(0))
    assert migrate.check(tmp_path / "model.t7", tmp_path / "out", lua=[tmp_path / "repo"]).ok


def test_a_shape_is_enough_for_ids_that_must_be_a_long_tensor(tmp_path):
    shapes = "--input-shape", "3,4", "--input-shape", "3"
    model, saved = converted_with_lua(INDEXER, tmp_path, *shapes)
    x = torch.zeros(2, 4, dtype=saved["rows"].dtype)
    assert_close(model(x, torch.tensor([11, 1])), saved["rows"][[10, 0]])
