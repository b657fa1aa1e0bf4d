"""What an earlier release offered still works, and what it stored still opens."""

import inspect
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import migrate
from migrate import ops, shims

RELEASES = sorted(
    path.parent for path in (Path(__file__).parents[1] / "fixtures/released").glob("*/surface.json")
)
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def run(*arguments, cwd=None):
    command = [sys.executable, "-B", "-m", "migrate", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def surface(release):
    return json.loads((release / "surface.json").read_text())


def test_commands_keep_their_flags(release):
    for command, flags in surface(release)["commands"].items():
        words = run(command, "--help").replace(",", " ").split()
        assert set(flags) <= set(words), command


def test_rule_codes_remain(release):
    listed = run("codemod", "--explain", "all")
    assert [code for code in surface(release)["rules"] if code not in listed] == []


def test_functions_keep_their_arguments(release):
    known = surface(release)
    assert all(hasattr(migrate, name) for name in known["names"])
    assert all(hasattr(shims, name) for name in known["shims"])
    for owner, functions in ((migrate, known["functions"]), (ops, known.get("ops", {}))):
        for name, arguments in functions.items():
            now = inspect.signature(getattr(owner, name)).parameters
            assert [argument for argument in now if argument in arguments] == arguments, name


def test_a_recording_still_checks_a_converted_folder(release):
    report = migrate.check(release / "recording.safetensors", release / "converted")
    assert report.ok and len(report.to_json()["layers"]) > 50


def test_a_plugin_still_converts(release, tmp_path):
    plugin, out = release / "layers.py", tmp_path / "out"
    printed = run(
        "convert", release / "custom.t7", "--plugin", plugin, "-o", out, "--format", "json"
    )
    assert json.loads(printed)["verified"]


def test_pickled_shims_still_run(release):
    x = torch.randn(2, 3, 32, 32)
    stored = torch.load(release / "shims.pt", weights_only=False)
    assert torch.equal(stored(x), migrate.load_module(release / "model.t7")(x))


def test_every_name_in_its_pickles_still_resolves(release):
    """In a fresh process, where unpickling is the first to import the package."""
    program = (
        "import io, pickle, sys\n"
        "for line in sys.stdin: pickle.Unpickler(io.BytesIO()).find_class(*line.strip().split(':'))"
    )
    names = (release / "pickled_names.txt").read_text()
    done = subprocess.run(
        [sys.executable, "-c", program], input=names, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
