"""`migrate convert`, as its user meets it."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from torch.testing import assert_close

import migrate
from migrate.cli import main
from migrate.conversion import batch
from migrate.conversion.codegen.weights import WeightPlan
from migrate.conversion.jobs import Job
from migrate.conversion.output import folder as folders
from migrate.loaders.objects import TorchObject
from migrate.shims.layers.linear import Linear
from tests.converted import load_converted, saved
from tests.lua import conv, fork, linear, lua, relu, residual, sequential, view
from tests.replay import GOLDEN

RESNET = GOLDEN / "models" / "resnet-basic.t7"
OWN = ["model.py", "report.json", "weights.safetensors"]


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    return CliRunner().invoke(main, ["convert", *map(str, arguments)], catch_exceptions=False)


def listing(folder):
    return sorted(path.name for path in folder.iterdir())


def test_no_flags_give_a_verified_folder_and_the_lines_that_load_it(tmp_path):
    result = run(RESNET)
    assert result.exit_code == 0
    assert listing(tmp_path / "resnet-basic_pytorch") == OWN
    assert re.search(r"verified: largest error .* against the Torch7 shims", result.stdout)
    assert result.stdout.endswith("from model import load_model\n    model = load_model()\n")


def test_json_is_the_stored_report_with_the_paths(tmp_path):
    printed = json.loads(run(RESNET, "-o", "out", "--format", "json").stdout)
    stored = json.loads((tmp_path / "out" / "report.json").read_text())
    assert printed == stored | {"source": str(RESNET), "folder": "out"}
    assert (stored["format_version"], stored["verified"]) == (1, True)
    first = {"name": "conv1", "legacy": "nn.SpatialConvolution", "legacy_path": "1"}
    assert stored["layers"][0] == first


def test_cached_outputs_count_as_evidence():
    result = run(GOLDEN / "models" / "cached-text-cnn.t7")
    assert "layers verified: 15 confirmed, 0 contradicted, 0 untested by" in result.stdout


def test_the_rest_of_the_checkpoint_is_kept(tmp_path):
    model = sequential(linear(3, 2))
    model["transform"] = {"mean": [0.5, 0.25]}
    saved({"net": model, "vocab": {"a": 1}}, tmp_path)
    assert run("model.t7", "-o", "out").exit_code == 0
    extras = json.loads((tmp_path / "out" / "extras.json").read_text())["value"]
    assert extras == {"net": {"transform": {"mean": [0.5, 0.25]}}, "vocab": {"a": 1}}


def test_several_models_ask_for_a_key(tmp_path):
    saved({"G": linear(3, 2), "D": linear(2, 1)}, tmp_path)
    refusal = run("model.t7")
    assert refusal.exit_code == 2 and "--key" in refusal.stderr
    assert run("model.t7", "--key", "D").exit_code == 0
    assert load_converted(tmp_path / "model_pytorch")(torch.ones(1, 2)).shape == (1, 1)


def test_unsupported_layers_leave_nothing(tmp_path):
    saved(sequential(lua("nn.Odd", name="\x1b[31m")), tmp_path)
    result = run("model.t7", "-o", "deep/out")
    assert result.exit_code == 2 and "migrate skeleton" in result.stderr
    assert "\x1b" not in result.stderr
    assert listing(tmp_path) == ["model.t7"]


def test_without_an_input_it_says_so_and_names_the_flag(tmp_path):
    # No input of over five axes is inferred.
    saved(residual(lua("nn.Transpose", permutations=[[6, 7]])), tmp_path)
    result = run("model.t7")
    assert result.exit_code == 0
    assert "not verified" in result.stdout and "--input-shape" in result.stdout
    first_note = result.stdout.partition("Note: ")[2]
    assert first_note.startswith("No input was found, so model.py is long")
    assert "No input was found" in Path("model_pytorch/model.py").read_text().splitlines()[2]
    again = run("model.t7", "--force", "--input-shape", "2,1,1,1,1,3,3").stdout
    assert "model.py verified" in again and "Note" not in again


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--input-shape", "2,5,32,32"], "fails in nn.SpatialConvolution at 1"),
        (["--input-shape", "2,three"], "not a shape"),
        (["--input-shape", "2,3,999999999,999999999"], "a smaller one"),
        (["--input", "missing.npy"], "missing.npy"),
        (["--input", "a.npy", "--input-shape", "2,3"], "Leave one out"),
        (["-o", str(RESNET)], "not a folder"),
        (["-o", f"{RESNET}/below"], "cannot write"),
    ],
)
def test_bad_flags_are_explained(flags, message, tmp_path):
    result = run(RESNET, *flags)
    assert result.exit_code == 2 and message in result.stderr
    assert listing(tmp_path) == []


def test_a_recording_gives_the_input():
    path = GOLDEN / "models" / "adain-decoder.t7"
    assert "from input 12x3x4" in run(path, "--input", path.with_suffix(".safetensors")).stdout


def test_a_mismatch_exits_1_and_raises_in_python(tmp_path, monkeypatch):
    monkeypatch.setattr(Linear, "forward", lambda self, x: x @ self.weight.T)
    path = saved(linear(3, 2), tmp_path)
    result = run(path)
    assert result.exit_code == 1 and "differs" in result.stdout
    assert "load_model" not in result.stdout
    with pytest.raises(migrate.MigrateError, match="differs"):
        migrate.convert(path, "other")


def test_force_replaces_only_its_own_files(tmp_path):
    saved({"net": linear(3, 2), "epoch": 1}, tmp_path)
    run("model.t7", "-o", "out")
    (tmp_path / "out" / "notes.txt").write_text("mine")
    refusal = run(RESNET, "-o", "out")
    assert refusal.exit_code == 2 and "--force" in refusal.stderr
    assert run(RESNET, "-o", "out", "--force").exit_code == 0
    assert listing(tmp_path / "out") == ["model.py", "notes.txt", *OWN[1:]]


def test_force_removes_the_weights_of_an_earlier_checkpoint(tmp_path):
    torch.save({name: torch.nn.Linear(2, 2).state_dict() for name in ("netG", "netD")}, "gan.pth")
    run("gan.pth", "-o", "out")
    assert "weights.netG.safetensors" in listing(tmp_path / "out")
    run(RESNET, "-o", "out", "--force")
    assert listing(tmp_path / "out") == OWN


def test_an_interrupt_leaves_no_folder(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(WeightPlan, "write", interrupt)
    assert run(RESNET).exit_code == 130
    assert listing(tmp_path) == []


def test_a_failure_while_replacing_restores_the_old_files(tmp_path, monkeypatch):
    run(saved(linear(3, 2), tmp_path), "-o", "out")
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    replace, moves = folders.os.replace, iter(range(100))

    def failing(source, target):
        if next(moves) == len(before) + 1:
            raise OSError(28, "No space left on device")
        replace(source, target)

    monkeypatch.setattr(folders.os, "replace", failing)
    assert "No space left" in run(RESNET, "-o", "out", "--force").stderr
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before


def test_pth_weights_keep_their_ties(tmp_path):
    first = linear(3, 3)
    path = saved(sequential(first, relu(), linear(3, 3, weight=first["weight"])), tmp_path)
    assert run(path, "-o", "out", "--weights-format", "pth").exit_code == 0
    assert listing(tmp_path / "out") == ["model.py", "report.json", "weights.pth"]
    model = load_converted(tmp_path / "out")
    assert model.fc1.weight is model.fc2.weight
    assert_close(model.fc2.weight.data, first["weight"])


def test_lists_that_double_at_every_layer_are_refused(tmp_path):
    saved(sequential(*(fork(lua("nn.Identity"), lua("nn.Identity")) for _ in range(60))), tmp_path)
    result = run("model.t7")
    assert result.exit_code == 2 and "refused" in result.stderr


def test_a_layer_that_would_need_terabytes_is_not_run(tmp_path):
    blow_up = lua("nn.SpatialUpSamplingNearest", scale_factor=100_000)
    result = run(saved(sequential(conv(3, 3), blow_up), tmp_path))
    assert result.exit_code == 0 and "too much memory" in result.stdout


def test_a_billion_windows_are_refused(tmp_path):
    result = run(saved(lua("nn.SpatialAdaptiveMaxPooling", W=10**9, H=2), tmp_path))
    assert result.exit_code == 2 and "at most" in result.stderr


def test_a_search_that_no_volume_satisfies_ends_without_a_verdict(tmp_path):
    window = {name + axis: 1 for name in "kd" for axis in "TWH"}
    pool = lua("nn.VolumetricAveragePooling", **window)
    result = run(saved(sequential(pool, lua("nn.Select", dimension=7, index=1)), tmp_path))
    assert result.exit_code == 0 and "not verified" in result.stdout


@pytest.mark.parametrize("parallel", [False, True])
def test_many_files_get_a_folder_each_and_a_bad_one_stops_nothing(parallel, tmp_path, monkeypatch):
    monkeypatch.setattr(batch, "MIN_PARALLEL_FILES", 1 if parallel else 100)
    monkeypatch.setattr(batch, "usable_cores", lambda: 2)
    for name in "ab":
        (tmp_path / name).mkdir()
        saved(sequential(view(3), linear(3, 2)), tmp_path / name)
    saved(TorchObject("nn.Unknown"), tmp_path, "bad.t7")
    result = run("a/model.t7", "bad.t7", "b/model.t7", "-o", "out")
    assert result.exit_code == 2
    assert listing(tmp_path / "out") == ["a_model_pytorch", "b_model_pytorch"]
    assert result.stdout.endswith("2 verified, 1 failed\n")


def test_files_that_do_not_fit_the_budget_together_take_turns(tmp_path, monkeypatch):
    monkeypatch.setattr(batch, "_worker", lambda _: started.append(1) or ThreadPoolExecutor(1))
    monkeypatch.setattr(batch, "_convert", lambda job, _: job)
    jobs = [Job(tmp_path / name, tmp_path) for name in "abc"]
    for budget, workers in ((batch.WORKER_BYTES, 1), (2 * batch.WORKER_BYTES, 2)):
        started = []
        assert set(dict(batch._in_parallel(jobs, None, 3, budget))) == set(jobs)
        assert len(started) == workers


def test_all_models_of_a_checkpoint_get_a_folder_each(tmp_path):
    nets = {"G": sequential(linear(3, 2)), "../D": sequential(linear(2, 1)), "g": lua("nn.Unknown")}
    saved({"nets": nets, "loss": lua("nn.MSECriterion"), "epoch": 3}, tmp_path)
    assert "--all-models" in run("model.t7").stderr
    result = run("model.t7", "--all-models")
    assert result.exit_code == 2 and result.stdout.endswith("2 verified, 1 failed\n")
    assert "error in nets.g" in result.stdout and "model.t7 (nets.G)" in result.stdout
    assert listing(tmp_path / "model_pytorch") == ["nets..._D", "nets.G"]
    assert migrate.check("model.t7", "model_pytorch/nets.G").ok


def test_all_models_whose_keys_read_alike_are_converted(tmp_path):
    nets = {1: linear(2, 1), "1": linear(2, 2), "a.b": linear(2, 3), "a": {"b": linear(2, 4)}}
    saved(nets, tmp_path)
    assert run("model.t7", "--all-models").stdout.endswith("4 verified\n")
    folders = [tmp_path / "model_pytorch" / name for name in ("1", "1_2", "a.b", "a.b_2")]
    assert [len(load_converted(x)(torch.ones(1, 2))[0]) for x in folders] == [1, 2, 3, 4]
    assert all(migrate.check("model.t7", folder).ok for folder in folders)
    assert migrate.load_module("model.t7", "1#2").out_features == 2


def test_all_models_of_a_file_that_is_one_model(tmp_path):
    saved(sequential(linear(3, 2)), tmp_path)
    assert "model.py verified" in run("model.t7", "--all-models").stdout
    assert "does not go with --key" in run("model.t7", "--all-models", "--key", "1").stderr
