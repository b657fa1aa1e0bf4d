"""What release 9f836f4 stored still opens, and what it documented still runs.

test_released.py has what holds for every release. The folder's generate.lua wrote the Torch7 files.
"""

import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import migrate

RELEASE = Path(__file__).parents[1] / "fixtures/released/9f836f4"
SURFACE = json.loads((RELEASE / "surface.json").read_text())
TRUTH = migrate.load(RELEASE / "truth.t7")
WITH_LUA = ("--lua", RELEASE / "lua", "--input-shape", "2,4")
pytestmark = pytest.mark.filterwarnings("ignore::migrate.MigrateWarning")


def run(*arguments, cwd=None):
    command = [sys.executable, "-B", "-m", "migrate", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def report(command, *arguments, cwd=None):
    found = json.loads(run(command, "--format", "json", *arguments, cwd=cwd))
    assert set(SURFACE["json"][command]) <= set(found)
    return found


def model_in(folder):
    return runpy.run_path(str(folder / "model.py"))["load_model"]()


def assert_is_gain(model):
    torch.testing.assert_close(model(TRUTH["input"]), TRUTH["output"])


def test_a_recording_of_old_pytorch_still_checks_a_port():
    port = runpy.run_path(str(RELEASE / "old_net.py"))["build"]()
    recording = RELEASE / "pytorch.safetensors"
    assert migrate.check(recording, port, weights=recording).ok


@pytest.mark.parametrize("folder", ["translated", "from_script"])
def test_translated_folders_still_run_and_check(folder):
    assert_is_gain(model_in(RELEASE / folder))
    assert migrate.check(
        RELEASE / "gain.t7", RELEASE / folder, TRUTH["input"], lua=[RELEASE / "lua"]
    ).ok


def test_a_folder_remembers_its_key_and_a_saved_input_is_taken():
    given = "--input", RELEASE / "input.safetensors"
    assert report("check", RELEASE / "checkpoint.t7", RELEASE / "from_checkpoint", *given)["ok"]


def test_a_translated_plugin_still_converts(tmp_path):
    plugin = "--plugin", RELEASE / "translated_plugin.py"
    assert report("convert", RELEASE / "gain.t7", *plugin, *WITH_LUA, "-o", tmp_path)["verified"]
    assert_is_gain(model_in(tmp_path))


def test_lua_and_scripts_from_python(tmp_path):
    hosted = migrate.load_module(RELEASE / "gain.t7", lua=[RELEASE / "lua"])
    hosted.load_state_dict(torch.load(RELEASE / "hosted_state.pt"))
    assert_is_gain(hosted)
    script, flat = RELEASE / "lua" / "net.lua", RELEASE / "flat.t7"
    made = migrate.convert(script, tmp_path, "net", TRUTH["input"], weights=flat)
    stored = json.loads((RELEASE / "translated" / "report.json").read_text())
    assert set(stored["lua"][0]) <= set(made["lua"][0])
    assert_is_gain(model_in(tmp_path))


def test_pickles_still_open():
    x = torch.randn(2, 3, 32, 32)
    stored = migrate.load_upgraded(RELEASE / "shims.pt", weights_only=False)
    assert torch.equal(stored(x), migrate.load_module(RELEASE / "model.t7")(x))
    norm, *_, model, table = torch.load(RELEASE / "objects.pt", weights_only=False)
    assert norm(torch.ones(1, 4, 2, 2)).unique().tolist() == [2]
    assert isinstance(model, migrate.TorchObject) and table.sizes == [1, 2.5]
    assert_is_gain(migrate.load_module(model, lua=[RELEASE / "lua"]))


def test_data_files_keep_their_format(tmp_path):
    assert migrate.load(RELEASE / "saved.t7")["name"] == "café"
    migrate.convert(RELEASE / "saved.t7", tmp_path)
    old, new = (json.loads((f / "data.json").read_bytes()) for f in (RELEASE / "data", tmp_path))
    assert new == old


def test_all_models_and_load_weights(tmp_path):
    run("convert", RELEASE / "checkpoint.t7", "--all-models", "-o", tmp_path)
    port, x = torch.nn.Linear(4, 3), torch.ones(2, 4)
    migrate.load_weights(port, RELEASE / "checkpoint.t7", "second")
    torch.testing.assert_close(model_in(tmp_path / "second")(x), port(x))


def test_recorded_settings_are_still_read(tmp_path):
    shutil.copyfile(RELEASE / "settings.toml", tmp_path / "migrate.toml")
    (tmp_path / "a.py").write_text(
        "import torch.nn.functional as F\n\ndef f(x, g):\n    return F.grid_sample(x, g)\n"
    )
    assert "migrate.toml" in " ".join(report("codemod", "--write", cwd=tmp_path)["assumed"])
    assert "align_corners=True" in (tmp_path / "a.py").read_text()
    assert report("audit", "a.py", cwd=tmp_path)["ok"]


def test_other_reports_keep_their_keys():
    report("inspect", RELEASE / "gain.t7")
    report("diff", RELEASE / "flat.t7", RELEASE / "flat.t7")
