"""Recordings as the old side, and the recorders that make them."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

import migrate
from tests.converted import saved
from tests.lua import lua, sequential
from tests.old_runtimes import OLD_PYTHON, TH, needs_old_torch, needs_torch7
from tests.replay import GOLDEN

RECORDINGS = GOLDEN.parent / "recordings"
RANKING = GOLDEN.parent / "scenarios" / "ranking-loss"


def names(report):
    return [layer.name for layer in report.faults]


def rewritten(source, path, tensors=(), **metadata):
    with safe_open(source, "pt") as file:
        save_file(load_file(source) | dict(tensors), path, file.metadata() | metadata)
    return path


@pytest.fixture
def repo(tmp_path, monkeypatch):
    shutil.copy(RECORDINGS / "old_net.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("recording", "model", "legacy"),
    [
        ("torch7-resnet", "resnet-basic-training", "nn.SpatialConvolution"),
        ("torch7-text-cnn", "text-cnn", "nn.TemporalConvolution"),
    ],
)
def test_a_torch7_recording_names_a_layer_without_the_model(editable, recording, model, legacy):
    port, old = editable(model), RECORDINGS / f"{recording}.safetensors"
    report = migrate.assert_parity(old, port.folder)
    assert (report.reference, report.mode) == ("a recording from Torch7", "training")
    port.plant(port.name_of(legacy, 1), "layer.weight.data *= 1.02")
    assert names(migrate.check(old, port.folder)) == [port.name_of(legacy, 1)]


@pytest.mark.filterwarnings("ignore:Default grid_sample", "ignore::DeprecationWarning")
def test_a_repo_port_is_record_codemod_check(repo, run):
    recordings = [RECORDINGS / f"pytorch-{mode}.safetensors" for mode in ("eval", "train")]
    before = migrate.check(recordings[0], "old_net.py:Net")
    assert "Legacy autograd function" in str(before)
    # The recorded weights replace the initial ones, which NUM018 is about.
    assert (
        run("codemod", ".", "--write", "--from-torch", "1.0", "--ignore", "NUM018").exit_code == 0
    )
    for recording in recordings:
        report = migrate.assert_parity(recording, "old_net:Net(classes=5)")
        assert report.reference.startswith("a recording from PyTorch 1.0.1") and report.layers[6].ok
    source = repo / "old_net.py"
    source.write_text(source.read_text().replace("align_corners=True", "align_corners=False", 1))
    assert names(migrate.check(recordings[1], "old_net.py:Net")) == ["warp"]


def test_a_port_that_loads_its_own_weights_keeps_them(repo, run):
    recording = RECORDINGS / "pytorch-eval.safetensors"
    run("codemod", ".", "--write", "--from-torch", "1.0")
    tensors = load_file(recording)
    state = {key.split("/")[1]: x for key, x in tensors.items() if key.startswith(("par", "buf"))}
    torch.save(state | {"fc.bias": state["fc.bias"] + 1}, repo / "own.pt")
    (repo / "port.py").write_text(
        "import torch\nfrom old_net import Net\n"
        "def make():\n    net = Net()\n"
        "    net.load_state_dict(torch.load('own.pt'), strict=False)\n    return net\n"
    )
    assert names(migrate.check(recording, "port.py:make")) == ["fc"]
    assert names(migrate.check(recording, "old_net.py:Net", weights="own.pt")) == ["fc"]
    assert migrate.check(recording, "port.py:make", weights=recording).ok


class RankingLoss(nn.Module):
    """A port of the ranking loss whose pixels count from `first`."""

    def __init__(self, original, first):
        super().__init__()
        self.original, self.first = [original], first

    def forward(self, image, judgements):
        shift = self.first - 1
        return self.original[0](image.roll((shift, shift), (2, 3)), judgements)


@pytest.mark.parametrize("case", ["grey", "colour"])
def test_a_ranking_loss_that_counts_pixels_from_0_is_caught(case):
    recording, original = (
        RANKING / f"{case}.safetensors",
        migrate.load_module(RANKING / f"{case}.t7"),
    )
    assert migrate.check(recording, RankingLoss(original, first=1)).ok
    [fault] = migrate.check(recording, RankingLoss(original, first=0)).faults
    assert fault.legacy == "nn.WHDRHingeLossPara"
    assert [finding.subject for finding in fault.findings] == ["output", "input gradient"]


def test_a_recording_without_its_model_still_judges_the_whole(editable, tmp_path):
    port = editable("siamese")
    alone = shutil.copy(port.recording, tmp_path / "alone.safetensors")
    report = migrate.assert_parity(alone, port.folder)
    assert [run.title for run in report.runs] == ["Whole model", "After one training step"]
    port.plant(port.name_of("nn.Linear"), "layer.weight.requires_grad_(False)")
    assert "after one training step" in str(migrate.check(alone, port.folder))


def test_the_recording_outranks_the_shims(converted, tmp_path):
    port = converted("siamese")
    shutil.copy(port.model, tmp_path / "old.t7")
    output = {"output": load_file(port.recording)["output"] * 2}
    report = migrate.check(
        rewritten(port.recording, tmp_path / "old.safetensors", output), port.folder
    )
    assert not report.ok and "The shims differ from the recording" in report.notes[0]


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"format_version": "2"}, "a newer migrate"),
        ({"format_version": "one"}, "not a valid recording"),
        ({"layers": "[{}]"}, "not a valid recording"),
        ({"layers": "[[["}, "not a valid recording"),
    ],
)
def test_a_bad_recording_is_refused(tmp_path, metadata, message):
    path = rewritten(RECORDINGS / "pytorch-eval.safetensors", tmp_path / "bad", **metadata)
    with pytest.raises(migrate.MigrateError, match=message):
        migrate.check(path, nn.Tanh())


def test_a_cut_recording_is_refused(tmp_path):
    (tmp_path / "cut").write_bytes((RECORDINGS / "pytorch-eval.safetensors").read_bytes()[:-9])
    with pytest.raises(migrate.MigrateError, match="cut short"):
        migrate.check(tmp_path / "cut", nn.Tanh())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train": True}, "Record it again with --train"),
        ({"input": torch.ones(1)}, "its own input"),
    ],
)
def test_a_recording_cannot_be_run_differently(options, message):
    with pytest.raises(migrate.MigrateError, match=message):
        migrate.check(RECORDINGS / "pytorch-eval.safetensors", nn.Tanh(), **options)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Give a MODEL"),
        (["old_net.py:Net", "-o", "new"], "--python"),
        (["old_net.py:Net", "-o", "new", "--th", "th"], "--th does not go with it"),
        (["old_net.py:Net", "-o", "new", "--python", "no-such-python"], "no such program"),
        (["old_net.py:Net", "-o", "old_net.py", "--python", "python"], "is not a recording"),
        (["--script", "old_net.py"], "is not a recorder"),
        (["--script", "recorder.sh"], "name a .lua file"),
    ],
)
def test_record_refuses_bad_usage_and_harms_nothing(repo, run, words, message):
    result = run("record", *words)
    assert result.exit_code == 2 and message in result.stderr
    assert os.listdir() == ["old_net.py"]
    assert Path("old_net.py").read_bytes() == (RECORDINGS / "old_net.py").read_bytes()


@needs_torch7
@pytest.mark.parametrize("model", ["loadcaffe-vgg16", "nested-graphs", "siamese", "enet"])
def test_torch7_records_a_model(converted, run, tmp_path, model):
    port, out = converted(model), tmp_path / "old.safetensors"
    words = ["--th", TH, "--input", port.recording, "--train", "--format", "json"]
    assert json.loads(run("record", port.model, "-o", out, *words).stdout)["backward"]
    assert not migrate.assert_parity(out, port.folder).notes


@needs_torch7
def test_the_lua_script_stands_alone_and_takes_custom_classes(repo, run):
    Path("Twice.lua").write_text(
        "local Twice = torch.class('nn.Twice', 'nn.Module')\n"
        "function Twice:updateOutput(x) self.output = x * 2; return self.output end\n"
        "function Twice:updateGradInput(_, g) self.gradInput = g * 2; return self.gradInput end\n"
    )
    saved({"net": sequential(lua("nn.Twice"), lua("nn.Twice"))}, repo)
    assert run("record", "--script", "recorder.lua").exit_code == 0
    words = ["model.t7", "-o", "old.safetensors", "--key", "net", "--input-shape", "2,3"]
    refused = run("record", *words, "--th", TH)
    assert refused.exit_code == 2 and "does not know nn.Twice" in refused.stderr
    subprocess.run([TH, "recorder.lua", *words, "--require", "Twice.lua"], check=True)
    assert migrate.check("old.safetensors", lambda x: 2 * x * 2).ok
    assert migrate.check("old.safetensors", lambda x: 2 * x * 3).faults[0].legacy_path == "2"
    assert sorted(os.listdir()) == [
        "Twice.lua",
        "model.t7",
        "old.safetensors",
        "old_net.py",
        "recorder.lua",
    ]


@needs_torch7
def test_torch7_records_a_criterion(run, tmp_path):
    case, out = next(GOLDEN.glob("criteria/MSECriterion.*.t7")), tmp_path / "old.safetensors"
    run("record", case, "-o", out, "--th", TH, "--input", case.with_suffix(".safetensors"))
    assert migrate.assert_parity(out, migrate.load_module(case)).runs[0].gradient_error < 1e-6


@needs_old_torch
def test_old_pytorch_records_a_repo(repo, run):
    torch.save(torch.randn(3, 3, 8, 8), "x.pt")
    words = ["-o", "old.safetensors", "--python", OLD_PYTHON, "--input", "x.pt", "--train"]
    assert run("record", "old_net.py:Net(7)", *words).exit_code == 0
    run("codemod", ".", "--write", "--from-torch", "1.0")
    assert migrate.assert_parity("old.safetensors", "old_net.py:Net(7)").input == "3x3x8x8"


@needs_old_torch
def test_old_pytorch_records_a_function_and_reports_a_failure(repo, run):
    words = ["-o", "old.safetensors", "--python", OLD_PYTHON, "--input-shape", "2,3"]
    assert run("record", "old_net:ScaleGradient(0.5)", *words).exit_code == 0
    failed = run("record", "old_net:Net", *words)
    assert failed.exit_code == 2 and "it fails with RuntimeError" in failed.stderr
    assert migrate.check("old.safetensors", lambda x: (x + x.detach()) / 2).ok
    assert "new = old * 2" in str(migrate.check("old.safetensors", lambda x: x))


@needs_torch7
def test_a_target_that_is_a_path_may_travel_with_its_recording(repo, run):
    Path("Sized.lua").write_text(
        "local Sized = torch.class('nn.Sized', 'nn.Criterion')\n"
        "local function size(path) return #io.open(path):read('*a') end\n"
        "function Sized:updateOutput(x, path) return x:sum() * size(path) end\n"
        "function Sized:updateGradInput(x, path) return x:clone():fill(size(path)) end\n"
    )
    saved(lua("nn.Sized", gradInput=torch.empty(0)), repo)
    Path("rows.csv").write_text("1,2")
    words = ["--th", TH, "--require", "Sized.lua", "--input-shape", "4", "--target", "rows.csv"]
    assert run("record", "model.t7", "-o", "old.safetensors", *words).exit_code == 0
    os.mkdir("elsewhere")
    for name in ("old.safetensors", "rows.csv"):
        shutil.move(name, "elsewhere")
    migrate.assert_parity("elsewhere/old.safetensors", lambda x, f: x.sum() * os.path.getsize(f))
