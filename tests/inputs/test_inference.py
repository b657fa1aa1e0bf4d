"""The input follows from the layers' constraints. fixtures/golden/unaided has recorded cases."""

import json

import pytest
import torch

import migrate
from migrate.inputs.examples import choose_example, describe
from migrate.inputs.inference import candidates, problem
from migrate.shims.builder import build
from tests.converted import convert
from tests.lua import conv, holding, linear, lua, relu, sequential, view
from tests.replay import GOLDEN, Recording, assert_recorded


def inferred(source):
    example = choose_example(build(source, "model.t7"), "model.t7")
    return example and describe(example.value)


def pool(size=2):
    return lua("nn.SpatialMaxPooling", kW=size, kH=size, dW=size, dH=size)


def test_a_view_with_the_batch_size_in_it_fixes_the_batch():
    lenet = sequential(conv(1, 2, 5, padding=0), pool(), view(16, 2 * 12 * 12), linear(288, 3))
    assert inferred(lenet) == "16x1x28x28"


def test_no_row_of_the_input_is_ignored():
    """Inputs of 35 to 41 pixels all give 5 x 5."""
    assert inferred(sequential(conv(3, 2), pool(7), view(50), linear(50, 2))) == "2x3x35x35"


def test_the_levels_of_a_pyramid_are_solved_together():
    levels = holding("nn.ParallelTable", sequential(conv(3, 2), pool(4)), conv(3, 2))
    assert inferred(sequential(levels, lua("nn.CAddTable"))) == "[2x3x64x64, 2x3x16x16]"


def test_a_long_waveform():
    def strided(inputs):
        sizes = {"inputFrameSize": inputs, "outputFrameSize": 2, "kW": 10, "dW": 10}
        return lua("nn.TemporalConvolution", **linear(10 * inputs, 2).fields, **sizes)

    layers = strided(1), strided(2), strided(2), strided(2), view(14, numInputDims=2), linear(14, 2)
    assert inferred(sequential(*layers)) == "2x70000x1"


def test_it_gives_up_when_its_work_is_spent(monkeypatch):
    source = sequential(*(layer for _ in range(20) for layer in (conv(2, 2), relu())))
    assert inferred(source) == "2x2x64x64"
    monkeypatch.setattr(problem, "MAX_WORK", 10)
    assert inferred(source) is None


def test_one_run_confirms_it(monkeypatch):
    runs, trial_run = [], candidates.trial_run
    monkeypatch.setattr(candidates, "trial_run", lambda *args: runs.append(1) or trial_run(*args))
    source = sequential(conv(3, 2, 11, 4, 0), pool(3), conv(2, 2), view(72), linear(72, 2))
    assert inferred(source) == "2x3x79x79" and len(runs) == 1


def test_a_model_that_starts_by_flattening_takes_images_and_rows(tmp_path):
    model, _ = convert(sequential(lua("nn.Reshape", size=[784]), linear(784, 10)), tmp_path)
    images = torch.randn(3, 1, 28, 28)
    torch.testing.assert_close(model(images), model(images.flatten(1)))


def test_a_linear_layer_rejects_three_axes_as_torch7s_did():
    with pytest.raises(ValueError, match="3"):
        migrate.load_module(linear(4, 2))(torch.ones(2, 5, 4))


def test_join_table_takes_parts_of_mixed_ranks():
    maps, rows = torch.randn(2, 3, 1, 1), torch.randn(2, 4)
    joined = migrate.load_module(lua("nn.JoinTable", dimension=2))([maps, rows])
    assert torch.equal(joined, torch.cat([maps, rows[:, :, None, None]], dim=1))


@pytest.mark.parametrize(
    ("source", "shape"),
    [
        (lua("nn.LookupTable", weight=torch.ones(3, 2)), (2, 2, 2)),
        (lua("nn.SpatialUpSamplingNearest", scale_factor=2), (1, 2, 3, 4, 5)),
        (lua("nn.SpatialZeroPadding", pad_l=1, pad_r=1, pad_t=1, pad_b=1), (4, 4)),
    ],
)
def test_other_layers_reject_the_ranks_that_torch7_did(source, shape):
    with pytest.raises(ValueError, match=f"as in Torch7, and got {len(shape)}"):
        migrate.load_module(source)(torch.ones(shape))


@pytest.mark.parametrize("name", ["LayerNormalization.batch", "TemporalSubSampling.strided"])
def test_layers_whose_first_axis_is_no_plain_batch(name, tmp_path):
    recording = Recording.beside(GOLDEN / "layers" / f"{name}.t7")
    model, _ = convert(recording.path, tmp_path)
    assert json.loads((tmp_path / "out" / "report.json").read_text())["verified"]
    assert_recorded(model(recording.example), recording.values["output"])


def test_a_sum_of_a_list_does_not_sum_the_rows_of_a_tensor(tmp_path):
    for model in (
        migrate.load_module(lua("nn.CAddTable")),
        convert(lua("nn.CAddTable"), tmp_path)[0],
    ):
        with pytest.raises(TypeError, match="a list"):
            model(torch.ones(3, 4))
