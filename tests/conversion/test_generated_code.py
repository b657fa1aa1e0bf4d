"""How model.py reads, and what it promises beyond the recorded input."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from ruff.__main__ import find_ruff_bin
from torch.testing import assert_close

import migrate
from migrate.shims.values import mapped
from tests.converted import convert, saved
from tests.lua import conv, fork, holding, linear, lua, relu, residual, sequential, view
from tests.replay import GOLDEN, Recording, assert_recorded

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
IMAGES = torch.randn(3, 4, 9, 7, generator=torch.Generator().manual_seed(0))


def model_path(name):
    return GOLDEN / "models" / f"{name}.t7"


def assert_like_shims(model, source, x):
    assert_close(model(x), migrate.load_module(source)(x))


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_the_reviewed_examples_are_current(example, tmp_path):
    _, source = convert(model_path(example.stem), tmp_path)
    assert source == example.read_text("utf-8"), "run `make generated`, and review the diff"
    checked = [find_ruff_bin(), "format", "--check", "--isolated", "--no-cache", example]
    assert subprocess.run(checked, capture_output=True).returncode == 0


@pytest.mark.parametrize(
    ("name", "most"),
    [("resnet-bottleneck", 130), ("loadcaffe-vgg16", 100), ("stacked-hourglass", 220)],
)
def test_the_code_is_short(name, most, tmp_path):
    assert len(convert(model_path(name), tmp_path)[1].splitlines()) <= most


def test_another_process_writes_the_same_bytes(tmp_path):
    command = [sys.executable, "-m", "migrate", "convert", model_path("enet"), "-o", tmp_path / "a"]
    subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": "7"}, check=True)
    migrate.convert(model_path("enet"), tmp_path / "b")
    for name in ("model.py", "weights.safetensors"):
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()


def dense_layer(channels):
    body = sequential(relu(), conv(channels, 2))
    return holding("nn.Concat", lua("nn.Identity"), body, dimension=2)


REPEATED = {
    "residual": lambda _: [residual(sequential(conv(4, 4), relu(), conv(4, 4)))],
    "unwrapped": lambda _: [
        *residual(sequential(conv(4, 4), relu(), conv(4, 4)))["modules"],
        relu(),
    ],
    "plain": lambda _: [conv(4, 4), relu()],
    "dense": lambda i: [dense_layer(4 + 2 * i)],
}


@pytest.mark.parametrize("unit", REPEATED.values(), ids=REPEATED)
def test_the_file_does_not_grow_with_depth(unit, tmp_path):
    lengths = []
    for depth in (12, 40):
        source = sequential(*(layer for i in range(depth) for layer in unit(i)))
        model, code = convert(source, tmp_path, force=True)
        assert_like_shims(model, source, IMAGES)
        lengths.append(len(code.splitlines()))
    assert lengths[0] == lengths[1]


def test_a_residual_block_reads_as_a_sum(tmp_path):
    assert "return x + self.conv1(x)" in convert(residual(conv(4, 4)), tmp_path)[1]


def test_padding_stands_with_the_convolution_that_it_is_for(tmp_path):
    _, code = convert(model_path("texture-nets-johnson"), tmp_path)
    assert "out = self.norm2(self.conv2(self.pad(out)))" in code


def test_the_authors_names_are_kept_and_stay_text(tmp_path):
    names = ["conv1_1", "3a/1x1", "class", "forward", "x = 1\nimport os", "conv1_1", "größe"]
    source = sequential(*(conv(4, 4, name=name) for name in names))
    path = saved(source, tmp_path, 'a"""\\N.t7')
    model, _ = convert(path, tmp_path)
    assert [name for name, _ in model.layers.named_children()] == [
        *("conv1_1_1", "layer_3a_1x1", "class_", "forward_"),
        *("x_1_import_os", "conv1_1_2", "groe"),
    ]
    assert_like_shims(model, source, IMAGES)


def test_the_names_of_inputs_and_sums_are_kept(tmp_path):
    inputs = [lua("nn.Identity", name=name) for name in ("prev c", "torch")]
    source = sequential(holding("nn.ParallelTable", *inputs), lua("nn.CAddTable", name="next_c"))
    model, code = convert(source, tmp_path, example=[IMAGES, IMAGES])
    assert "next_c = prev_c + torch_" in code
    assert_close(model(prev_c=IMAGES, torch_=IMAGES), 2 * IMAGES)


def test_layers_that_move_the_channels_back_and_forth_do_it_once(tmp_path):
    def temporal():
        sizes = {"inputFrameSize": 4, "outputFrameSize": 4, "kW": 2, "dW": 1}
        return lua("nn.TemporalConvolution", **linear(8, 4).fields, **sizes)

    source = sequential(temporal(), relu(), temporal(), lua("nn.Tanh"), temporal())
    model, code = convert(source, tmp_path)
    assert code.count("transpose") == 2
    assert_like_shims(model, source, IMAGES[:, :, :, 0].transpose(1, 2))


def test_another_rank_is_refused_and_other_sizes_work(tmp_path):
    source = sequential(conv(4, 2), lua("nn.SoftMax"))
    model, _ = convert(source, tmp_path)
    assert_like_shims(model, source, IMAGES)
    with pytest.raises(ValueError, match="batch axis"):
        model(IMAGES[0])


def test_where_nothing_fixes_the_rank_every_rank_works(tmp_path):
    source = sequential(fork(relu(True), lua("nn.SoftMax")), lua("nn.CAddTable"))
    model, _ = convert(source, tmp_path)
    for x in (IMAGES, IMAGES[0], IMAGES[0, 0]):
        assert_like_shims(model, source, x)


def test_inputs_are_never_broadcast_against_each_other(tmp_path):
    column, vector = torch.ones(4, 1), torch.arange(4.0)
    model, _ = convert(lua("nn.CAddTable"), tmp_path)
    assert_close(model(column, vector), vector[:, None] + 1)
    scored = holding("nn.ParallelTable", linear(1, 1), lua("nn.Identity"))
    model, _ = convert(sequential(scored, lua("nn.CAddTable")), tmp_path, force=True)
    with pytest.raises(ValueError, match="batch axis"):
        model(column, vector)


def test_slices_of_any_number_come_back(tmp_path):
    source = sequential(conv(4, 2), lua("nn.SplitTable", dimension=3))
    assert len(convert(source, tmp_path)[0](IMAGES)) == 9


@pytest.mark.parametrize(("height", "width"), [(5, 5), (3, 7), (1, 101)])
def test_the_input_size_is_found_from_a_linear_layer(height, width, tmp_path):
    count = 2 * height * width
    source = sequential(conv(4, 2, stride=2), view(count), linear(count, 3))
    assert migrate.convert(saved(source, tmp_path), tmp_path / "out")["verified"]


def test_a_batch_of_one_that_loses_its_axis_is_reported(tmp_path):
    source = sequential(view(6), linear(6, 2))
    with pytest.warns(migrate.MigrateWarning, match="one sample at a time"):
        model, _ = convert(source, tmp_path, example=torch.ones(1, 2, 3))
    assert model(torch.ones(1, 2, 3)).shape == (2,)


def test_a_model_that_mixes_types_takes_its_old_input(tmp_path):
    wide = linear(3, 2, weight=torch.ones(2, 3).double(), bias=torch.ones(2).double())
    source = sequential(linear(3, 3), wide)
    assert_like_shims(convert(source, tmp_path)[0], source, torch.ones(2, 3))


@pytest.mark.filterwarnings("ignore::migrate.MigrateWarning")
@pytest.mark.parametrize(
    "name",
    [
        "models/text-cnn",
        "models/torch-rnn-lstm",
        "layers/LookupTable.max_norm",
        "packages/rnn-language-model",
    ],
)
def test_zero_based_models_take_ids_from_zero(name, tmp_path):
    recording = Recording.beside(GOLDEN / f"{name}.t7")
    model, code = convert(recording.path, tmp_path, example=recording.example, zero_based=True)
    assert_recorded(model(recording.example - 1), recording.values["output"])
    assert "ids from 0" in code


def test_zero_based_shifts_only_the_ids_among_several_inputs(tmp_path):
    recording = Recording.beside(model_path("char-rnn-lstm"))
    model, code = convert(recording.path, tmp_path, zero_based=True)
    ids, *states = recording.example
    assert_recorded(model(ids - 1, *states), recording.values["output"])
    assert "- 1" not in code


def test_zero_based_criteria_take_labels_from_zero(tmp_path):
    recording = Recording.beside(GOLDEN / "criteria" / "ClassNLLCriterion.weights.t7")
    model, _ = convert(recording.path, tmp_path, zero_based=True)
    labels = mapped(lambda target: target - 1, recording.values["target"])
    assert_recorded(model(recording.example, labels), recording.values["output"])


def test_zero_based_models_give_ids_from_zero(tmp_path):
    recording = Recording.beside(GOLDEN / "packages" / "dpnn-ArgMax.t7")
    model, _ = convert(recording.path, tmp_path, example=recording.example, zero_based=True)
    assert_close(model(recording.example), recording.example.argmax(1))


def test_a_bug_in_a_shim_is_not_taken_for_code_that_cannot_be_traced(tmp_path, monkeypatch):
    monkeypatch.setattr("migrate.shims.layers.linear.Linear.lower", lambda self, x: len(None))
    with pytest.raises(TypeError, match="NoneType"):
        convert(lua("nn.Linear", weight=torch.ones(2, 3)), tmp_path)
