"""No command destroys its input, leaves work half done, or changes the caller's process."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from unittest import mock

import pytest
import torch
from click.testing import CliRunner
from safetensors.torch import save_file

import migrate
from migrate.cli import main
from tests.converted import saved
from tests.lua import linear, lua, sequential

# Runs the command line, and signals itself at one of its renames.
SIGNALLED = """
import itertools, os, runpy, signal, sys
number, when = int(sys.argv.pop(1)), int(sys.argv.pop(1))
# Under nohup it would be ignored.
signal.signal(number, signal.SIG_DFL)
count = itertools.count(1)
def signalling(event, _):
    if event == "os.rename" and next(count) == when:
        os.kill(os.getpid(), number)
sys.addaudithook(signalling)
runpy.run_module("migrate", run_name="__main__")
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(sequential(linear(5, 6), lua("nn.Tanh")), tmp_path)


def run(*words):
    return CliRunner().invoke(main, words, catch_exceptions=False)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def disk_full(*_, **__):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_no_output_replaces_an_input(tmp_path):
    migrate.convert("model.t7", "out")
    save_file({"input": torch.ones(2, 5)}, "x.safetensors")
    shutil.copy("model.t7", "weights.pth")
    before = contents(tmp_path)
    for command in [
        "check model.t7 out --html model.t7",
        "check model.t7 out --html out/model.py",
        "check model.t7 out --save-input out/weights.safetensors",
        "check model.t7 out --input x.safetensors --save-input x.safetensors",
        "diff x.safetensors x.safetensors --html x.safetensors",
        "convert weights.pth -o . --force --weights-format pth",
    ]:
        assert run(*command.split()).exit_code == 2, command
    with pytest.raises(migrate.MigrateError, match=r"model\.t7"):
        migrate.check("model.t7", "out").write_html("model.t7")
    assert before == contents(tmp_path)


@pytest.mark.skipif(os.name != "posix", reason="needs SIGHUP")
@pytest.mark.parametrize(
    ("name", "rename", "command"),
    [
        ("SIGTERM", 3, "codemod --write --from-torch 0.3"),
        ("SIGHUP", 3, "codemod --write --from-torch 0.3"),
        ("SIGTERM", 1, "convert model.t7 -o out"),
    ],
)
def test_a_signal_leaves_everything_as_it_was(tmp_path, name, rename, command):
    for i in range(5):
        (tmp_path / f"part{i}.py").write_text("import torch\nprint(torch.ones(2).sum().data[0])\n")
    before, number = contents(tmp_path), int(signal.Signals[name])
    words = [sys.executable, "-c", SIGNALLED, str(number), str(rename), *command.split()]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 128 + number and "Traceback" not in done.stderr
    assert contents(tmp_path) == before


def test_a_link_loop_is_bad_input(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    for command in ["convert model.t7 -o loop/out", "convert loop", "skeleton loop"]:
        result = run(*command.split())
        assert result.exit_code == 2 and "loop" in result.stderr, command


def test_a_full_disk_is_named_and_leaves_nothing(tmp_path):
    with mock.patch("pathlib.Path.write_text", disk_full):
        result = run("convert", "model.t7", "-o", "out")
    assert result.exit_code == 2 and "No space left" in result.stderr
    assert os.listdir() == ["model.t7"]


def test_a_full_temporary_folder_is_not_blamed_on_the_port(monkeypatch):
    monkeypatch.setattr("migrate.parity.capture.store._KEPT_IN_MEMORY", 0)
    monkeypatch.setattr("tempfile.TemporaryFile", disk_full)
    with pytest.raises(migrate.MigrateError, match=r"No space left.*TMPDIR"):
        migrate.check("model.t7", migrate.load_module("model.t7"))


def test_a_layer_may_refer_to_its_network(tmp_path):
    network = sequential(linear(3, 2), lua("nn.Unknown"))
    network["modules"][1]["owner"] = network
    saved(network, tmp_path)
    assert "nn.Unknown" in run("inspect", "model.t7").stdout
    assert run("skeleton", "model.t7").exit_code == 0


def test_convert_and_check_leave_the_random_generators_alone():
    state = torch.get_rng_state()
    with mock.patch("torch.cuda.manual_seed_all") as reseed:
        migrate.convert("model.t7", "out")
        migrate.check("model.t7", "out")
    assert not reseed.called and torch.equal(state, torch.get_rng_state())
