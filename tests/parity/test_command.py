"""`migrate check` on the command line, and its reports."""

import json
import os
import sys
from html.parser import HTMLParser

import pytest
import torch
from torch import nn

import migrate
from tests.converted import saved
from tests.lua import linear, lua, sequential
from tests.replay import GOLDEN

PORT = """
from torch import nn
from helpers import activation

print("a port may print")

def build(width=4):
    return nn.Sequential(nn.Linear(3, width), activation())

def broken():
    return 1 / 0

number = 3
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    layer = linear(3, 4)
    saved({"a": sequential(layer, lua("nn.Tanh")), "b": linear(2, 2)}, tmp_path)
    state = {"module.0.weight": layer["weight"], "module.0.bias": layer["bias"]}
    torch.save({"state_dict": state, "epoch": 3}, "weights.pt")
    torch.save({"0.weight": torch.ones(2, 2), "extra": torch.ones(1)}, "other.pt")
    os.mkdir("ports")
    (tmp_path / "ports" / "mine.py").write_text(PORT)
    (tmp_path / "helpers.py").write_text("from torch.nn import Tanh as activation\n")


@pytest.mark.parametrize("new", ["ports/mine.py:build", "ports.mine:build(width=4)"])
def test_a_hand_port_is_loaded_with_its_weights(project, run, new):
    path = list(sys.path)
    result = run(
        "check", "model.t7", new, "--key", "a", "--weights", "weights.pt", "--format", "json"
    )
    report = json.loads(result.stdout)
    assert (result.exit_code, report["ok"], report["reference"]) == (0, True, "the Torch7 shims")
    layers = [(layer["name"], layer["legacy"], layer["ok"]) for layer in report["layers"]]
    assert layers == [("0", "nn.Linear", True), ("1", "nn.Tanh", True)]
    assert sys.path == path and "helpers" not in sys.modules and os.listdir("ports") == ["mine.py"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["nowhere"], "there is no such folder"),
        (["ports"], "has no model.py"),
        (["gone.py:build"], "there is no such file"),
        (["gone:build"], "No module named 'gone'"),
        (["ports/mine.py:missing"], "defines no missing"),
        (["ports/mine.py:broken"], "mine.py, line 11"),
        (["ports/mine.py:number"], "its type is int"),
        (["ports/mine.py:build(x)"], "must be literals"),
        (["ports/mine.py:build", "--weights", "other.pt"], "lacks 0.bias; has no place for extra"),
        (["ports/mine.py:build", "--input-shape", "2,9"], "does not accept the input 2x9"),
        (["ports/mine.py:build", "--map", "9=1"], "the port has no '9'"),
        (["ports/mine.py:build", "--device", "gpu"], "cannot be used"),
        (["ports/mine.py:build", "--tolerance", "nan"], "Give a number"),
        (["ports/mine.py:build", "--html", "no/such/folder.html"], "cannot write it"),
    ],
)
def test_bad_input_is_a_message(project, run, words, message):
    result = run("check", "model.t7", *words, "--key", "a")
    assert result.exit_code == 2 and message in result.stderr


def test_a_converted_folder_knows_its_key_and_its_numbering(run, tmp_path):
    model = GOLDEN / "models" / "torch-rnn-lstm.t7"
    assert run("convert", model, "-o", tmp_path / "out", "--zero-based").exit_code == 0
    for old in (model, model.with_suffix(".safetensors")):
        assert run("check", old, tmp_path / "out").exit_code == 0


def test_the_tree_opens_only_where_something_is_wrong(editable, run):
    port = editable("resnet-bottleneck")
    name = port.name_of("nn.SpatialConvolution", 7)
    port.plant(name, "layer.weight.data *= 1.02")
    result = run("check", port.model, port.folder)
    assert result.exit_code == 1 and result.stdout.count("WRONG") == 1
    assert result.stdout.endswith(f"Mismatch: 1 layer is wrong: {name}.\n")
    everything = run("check", port.model, port.folder, "--all").stdout
    assert result.stdout.count("\n") < 35 < len(port.layers) < everything.count("\n")


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.found = []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.found.append((tag, dict(attributes)))


def test_the_page_is_self_contained_and_names_stay_text(tmp_path):
    name, old, new = "<script>\x1b[2J", nn.Sequential(), nn.Sequential()
    old.add_module(name, nn.Tanh())
    new.add_module(name, nn.Sigmoid())
    report = migrate.check(old, new, torch.randn(2, 3, 200, 5))
    report.write_html(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    tags = Tags(page).found
    assert "&lt;script&gt;" in page and "\x1b" not in page + str(report)
    assert {"svg", "h1", "img"} <= {tag for tag, _ in tags} and not {"script", "link"} & dict(
        tags
    ).keys()
    sources = [attributes["src"] for _, attributes in tags if "src" in attributes]
    assert len(sources) == 3 and all(source.startswith("data:image/png") for source in sources)
