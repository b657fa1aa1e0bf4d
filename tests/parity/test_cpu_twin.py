"""The CPU twin that `record` runs when Torch7 cannot load a GPU-saved file."""

import json
import re

import pytest

import migrate
from migrate.parity.sources.cpu_twin import NoTwin, make_cpu_twin
from migrate.shims.lookup import find_model
from tests.converted import saved
from tests.lua import lua
from tests.old_runtimes import TH, needs_torch7
from tests.replay import GOLDEN, Recording

RECURRENT = r"LSTM|GRU|RNN"
# The last has a twin, which only its recording shows to be unfaithful.
REFUSED = ["cudnn-SpatialCrossEntropyCriterion", "cudnn-VolumetricLogSoftMax", "cudnn-SoftMax-4d"]
TWINS = [
    path
    for pattern in ("*/cudnn-*.t7", "*/cunn-*.t7", "*/gpu-cudnn-*.t7", "models/*cudnn*.t7")
    for path in sorted(GOLDEN.glob(pattern))
    if path.stem not in REFUSED and not re.search(RECURRENT, path.stem)
]


@pytest.mark.parametrize("path", TWINS, ids=lambda path: path.stem)
def test_the_twin_has_no_gpu_class_and_computes_the_same(path, tmp_path):
    recording = Recording.beside(path)
    model = find_model(migrate.load(path), recording.key, path.name).source
    make_cpu_twin(model)
    twin = saved(model, tmp_path)
    assert not re.search(rb"V \d.{4}(cudnn\.|torch\.Cuda|nn\.DataParallel)", twin.read_bytes())
    recording.replay(migrate.load_module(twin))


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        (lua("cudnn.LSTM"), "no equivalent of cudnn.LSTM"),
        (lua("cudnn.ClippedReLU"), "lacks the field 'ceiling'"),
        (lua("nn.DataParallelTable"), "lacks the field 'modules'"),
        (lua("cudnn.SpatialSoftMax", mode="CUDNN_SOFTMAX_MODE_INSTANCE"), "whole image"),
        (lua("cudnn.VolumetricAveragePooling", padT=1), "padding or ceil mode"),
        (
            lua("cudnn.SpatialMaxPooling", kH=2, kW=2, dH=2, dW=2, padH=1, ceil_mode=True),
            "a last window",
        ),
    ],
)
def test_a_layer_that_nn_would_compute_otherwise_is_refused(layer, reason):
    with pytest.raises(NoTwin, match=reason):
        make_cpu_twin(layer)


@needs_torch7
@pytest.mark.parametrize("name", ["resnext-cudnn", "cunn-DataParallelTable"])
def test_torch7_records_the_twin_as_emulated(converted, run, tmp_path, name):
    port, out = converted(name), tmp_path / "old.safetensors"
    words = ["--th", TH, "--input", port.recording, "--format", "json"]
    assert json.loads(run("record", port.model, "-o", out, *words).stdout)["evidence"] == "emulated"
    report = migrate.assert_parity(out, port.folder)
    assert report.reference == "a recording from Torch7, emulated on a CPU twin of the file"
    assert [path.name for path in tmp_path.iterdir()] == [out.name]


@needs_torch7
@pytest.mark.parametrize("name", [*REFUSED, "cudnn-LSTM"])
def test_a_file_with_no_faithful_twin_is_not_recorded(run, tmp_path, name):
    path = next(GOLDEN.glob(f"*/{name}.t7"))
    words = ["--th", TH, "--input", path.with_suffix(".safetensors")]
    result = run("record", path, "-o", tmp_path / "old.safetensors", *words)
    assert result.exit_code == 2 and "no CPU twin can stand in" in result.stderr
    assert not list(tmp_path.iterdir())
