"""Uses each dependency once, through the commands. `make test-lowest` runs this on old ones."""

import json
import os
from importlib.metadata import version

import pytest
import torch
from click.testing import CliRunner
from packaging.version import Version
from PIL import Image

from migrate.cli import main
from tests.converted import load_converted, saved
from tests.lowest import lowest_versions
from tests.lua import conv, relu, sequential
from tests.lua_repos import class_of, saved_model, write

OLD_CODE = """\
from torch.autograd import Function


class Double(Function):
    def forward(self, x):
        print "doubling"
        return 2 * x

    def backward(self, grad):
        return 2 * grad
"""


def run(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.skipif("MIGRATE_TEST_LOWEST" not in os.environ, reason="only in `make test-lowest`")
def test_the_lowest_versions_are_those_in_use():
    for name, floor in lowest_versions().items():
        assert Version(version(name)) == Version(floor), name


def test_a_model_is_inspected_converted_and_checked(tmp_path):
    saved(sequential(conv(3, 2), relu()), tmp_path)
    Image.new("RGB", (8, 6), (200, 90, 10)).save("photo.png")
    assert "nn.SpatialConvolution" in run("inspect", "model.t7")
    assert "model.py verified" in run("convert", "model.t7", "--input", "photo.png")
    assert "Parity" in run("check", "model.t7", "model_pytorch", "--html", "report.html")


def test_a_model_is_exported_to_onnx(tmp_path):
    saved(sequential(conv(3, 2), relu()), tmp_path)
    assert "model.onnx verified" in run("convert", "model.t7", "--export", "onnx")


def test_lua_is_translated(tmp_path):
    source = class_of("self.output = input * 2; return self.output", "return gradOutput * 2")
    path, repo = saved_model(tmp_path, source)
    run("convert", path, "--lua", repo, "--input-shape", "2,3", "-o", "out")
    assert json.loads((tmp_path / "out/report.json").read_text())["verified"]
    assert load_converted(tmp_path / "out")(torch.ones(1, 2)).tolist() == [[2, 2]]


def test_old_code_is_rewritten(tmp_path):
    old = write(tmp_path / "double.py", OLD_CODE)
    write(tmp_path / ".gitignore", "ignored.py\n")
    ignored = write(tmp_path / "ignored.py", OLD_CODE)
    run("codemod", "--write", "--from-torch", "0.3")
    assert 'print("doubling")' in old.read_text() and "@staticmethod" in old.read_text()
    assert ignored.read_text() == OLD_CODE
