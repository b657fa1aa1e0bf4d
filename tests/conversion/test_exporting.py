"""`--export`."""

import onnxruntime
import pytest
import torch
from click.testing import CliRunner

from migrate.cli import main
from tests.converted import saved
from tests.lua import conv, relu, sequential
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
