"""Every recording of real Torch7, on converted code."""

import subprocess

import pytest
import torch
from ruff.__main__ import find_ruff_bin

import migrate
from tests.converted import load_converted
from tests.pretend_gpu import pretend_gpu
from tests.replay import Recording, recordings, replay_or_expect_warning

pytestmark = pytest.mark.filterwarnings("ignore::migrate.MigrateWarning")


def assert_lint_free(folder):
    command = [find_ruff_bin(), "check", "--isolated", "--no-cache", "--output-format=concise"]
    done = subprocess.run([*command, folder / "model.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def replay_on(device, path, folder):
    recording = Recording.beside(path)

    def build():
        # A warning that the recording calls for comes with the conversion.
        if not (folder / "model.py").exists() or "wrong" in recording.meta.get("note", ""):
            migrate.convert(path, folder, recording.key, recording.example, force=True)
        return load_converted(folder)

    spread = recording.meta["kind"] == "module"
    replay_or_expect_warning(recording, build, spread=spread, device=torch.device(device))


@pytest.mark.parametrize("path", recordings())
def test_converted_code_computes_what_torch7_did(path, tmp_path):
    replay_on("cpu", path, tmp_path)
    assert_lint_free(tmp_path)
    with pretend_gpu():
        replay_on("cuda", path, tmp_path)


@pytest.mark.cuda
@pytest.mark.parametrize("path", recordings())
def test_converted_code_computes_the_same_on_a_gpu(path, tmp_path):
    replay_on("cuda", path, tmp_path)


@pytest.mark.parametrize("path", recordings("models/*.t7"))
def test_models_convert_and_verify_with_no_help(path, tmp_path):
    assert migrate.convert(path, tmp_path)["verified"]
    recording, model = Recording.beside(path), load_converted(tmp_path)
    if path.stem == "adain-decoder":
        with pytest.raises(ValueError, match="batch axis"):
            model(recording.example)
    else:
        recording.replay(model, spread=True)
    assert "Table(" not in (tmp_path / "model.py").read_text()
