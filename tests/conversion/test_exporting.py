"""`--export`."""

import itertools

import onnxruntime
import pytest
import torch
from click.testing import CliRunner
from torch.testing import assert_close

import migrate
from migrate.cli import main
from migrate.conversion.output import exporters
from tests.converted import saved
from tests.lua import conv, linear, lua, relu, residual, sequential, view
from tests.replay import GOLDEN, Recording, assert_recorded


def export(path, folder, *formats):
    flags = [word for kind in formats for word in ("--export", kind)]
    return CliRunner().invoke(main, ["convert", str(path), "-o", str(folder), *flags])


@pytest.mark.parametrize("name", ["resnet-basic-training", "nested-graphs", "text-cnn"])
def test_both_exports_run_at_any_batch_size(name, tmp_path):
    recording = Recording.beside(GOLDEN / "models" / f"{name}.t7")
    result = export(recording.path, tmp_path, "pt2", "onnx")
    assert "model.pt2 verified" in result.stdout and "model.onnx verified" in result.stdout
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert {entry.shape[0] for entry in session.get_inputs()} == {"batch"}


def test_exports_give_what_torch7_did_on_one_sample(tmp_path):
    recording = Recording.beside(GOLDEN / "models" / "dcgan-discriminator.t7")
    export(recording.path, tmp_path, "pt2", "onnx")
    x, expected = recording.example[:1], recording.values["output"][:1]
    assert_recorded(torch.export.load(tmp_path / "model.pt2").module()(x), expected)
    [y] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": x.numpy()})
    assert_recorded(y, expected)


def test_the_layer_that_the_exporter_lacks_is_named(tmp_path):
    # onnxruntime has no convolution in float64.
    wide = conv(3, 2)
    wide["weight"], wide["bias"] = wide["weight"].double(), wide["bias"].double()
    result = export(saved(sequential(relu(), wide), tmp_path), tmp_path / "out", "onnx")
    assert result.exit_code == 2 and "cannot handle conv1 (Conv2d)" in result.stderr
    assert not (tmp_path / "out").exists()


def test_a_model_with_state_is_refused(tmp_path):
    result = export(GOLDEN / "models" / "torch-rnn-lstm.t7", tmp_path, "pt2")
    assert result.exit_code == 2 and "keeps state" in result.stderr


def both_exports(source, folder):
    """Functions that run model.pt2 and model.onnx, the ONNX session, and what convert said."""
    result = export(source, folder, "pt2", "onnx")
    assert "model.pt2 verified" in result.stdout and "model.onnx verified" in result.stdout
    session = onnxruntime.InferenceSession(folder / "model.onnx")

    def run_onnx(x):
        return torch.from_numpy(session.run(None, {session.get_inputs()[0].name: x.numpy()})[0])

    return [torch.export.load(folder / "model.pt2").module(), run_onnx], session, result.stdout


def test_height_and_width_stay_free_where_the_model_leaves_them_so(tmp_path):
    pool = lua("nn.SpatialMaxPooling", kW=2, kH=2, dW=2, dH=2, ceil_mode=True)
    source = sequential(conv(3, 4, stride=2), relu(), pool, conv(4, 3))
    runners, session, said = both_exports(saved(source, tmp_path), tmp_path / "out")
    assert "free axes: batch, height, width" in said
    assert session.get_inputs()[0].shape == ["batch", 3, "height", "width"]
    assert [entry.name for entry in session.get_outputs()] == ["output"]
    for run, size in itertools.product(runners, [(1, 3, 21, 30), (2, 3, 130, 9)]):
        x = torch.randn(size)
        assert_close(run(x), migrate.load_module(source)(x))


def test_the_length_of_a_sequence_stays_free(tmp_path):
    sizes = {"inputFrameSize": 4, "outputFrameSize": 5, "kW": 2, "dW": 1}
    temporal = lua("nn.TemporalConvolution", **linear(8, 5).fields, **sizes)
    source = sequential(lua("nn.LookupTable", weight=torch.randn(9, 4)), temporal)
    runners, session, _ = both_exports(saved(source, tmp_path), tmp_path / "out")
    assert session.get_inputs()[0].shape == ["batch", "time"]
    for run in runners:
        ids = torch.randint(1, 10, (1, 50))
        assert_close(run(ids), migrate.load_module(source)(ids))


def test_a_size_that_a_linear_layer_fixes_is_not_free(tmp_path):
    source = sequential(conv(3, 2), view(32), linear(32, 2))
    _, session, _ = both_exports(saved(source, tmp_path), tmp_path / "out")
    assert session.get_inputs()[0].shape == ["batch", 3, 4, 4]


def test_the_states_of_a_step_network_have_their_names(tmp_path):
    export(GOLDEN / "models" / "char-rnn-lstm.t7", tmp_path, "onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert [entry.name for entry in session.get_inputs()] == ["ids", "c1", "h1", "c2", "h2"]
    names = [entry.name for entry in session.get_outputs()]
    assert names == ["next_c1", "next_h1", "next_c2", "next_h2", "output"]


def test_a_size_that_must_survive_halvings_is_free_in_steps(tmp_path):
    def level(*inner):
        pool = lua("nn.SpatialMaxPooling", kW=2, kH=2, dW=2, dH=2)
        up = lua("nn.SpatialUpSamplingNearest", scale_factor=2)
        return residual(sequential(pool, *inner, up))

    source = sequential(conv(3, 2, stride=2), level(level(conv(2, 2))))
    runners, _, said = both_exports(saved(source, tmp_path), tmp_path / "out")
    assert "height (a multiple of 8)" in said
    for run in runners:
        x = torch.randn(1, 3, 24, 104)
        assert_close(run(x), migrate.load_module(source)(x))


def test_an_lstm_does_not_fix_the_length(tmp_path):
    lstm = lua(
        "nn.SeqLSTM",
        weight=torch.randn(7, 12) / 3,
        bias=torch.randn(12),
        inputsize=4,
        hiddensize=3,
        outputsize=3,
        batchfirst=True,
    )
    source = sequential(lua("nn.LookupTable", weight=torch.randn(9, 4)), lstm)
    runners, _, _ = both_exports(saved(source, tmp_path), tmp_path / "out")
    for run in runners:
        ids = torch.randint(1, 10, (1, 30))
        assert_close(run(ids), migrate.load_module(source)(ids))


def test_an_export_that_cannot_keep_the_sizes_free_says_so(tmp_path, monkeypatch):
    def lacking(_):
        raise ModuleNotFoundError("as in an older torch")

    monkeypatch.setattr(exporters, "_with_free_sizes", lacking)
    result = export(saved(sequential(conv(3, 2)), tmp_path), tmp_path / "out", "pt2")
    assert "model.pt2 verified" in result.stdout
    assert "model.pt2 takes only the sizes of 2x3x64x64" in result.stdout
