import json
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from torch import nn

import migrate
from migrate.cli import main
from tests.lua import holding, lua, sequential

FORMATS = Path(__file__).parents[2] / "fixtures/formats"


def run(path, *options):
    return CliRunner().invoke(main, ["inspect", str(path), *options], catch_exceptions=False)


@pytest.fixture
def inspect(tmp_path):
    def save_and_inspect(value, *options):
        migrate.save(tmp_path / "old.t7", value)
        return run(tmp_path / "old.t7", *options)

    return save_and_inspect


def linear(inputs, outputs, **fields):
    return lua("nn.Linear", weight=torch.ones(outputs, inputs), bias=torch.ones(outputs), **fields)


def model_of(result):
    [model] = json.loads(result.stdout)["models"]
    return model


@pytest.mark.parametrize("path", sorted((FORMATS / "good").iterdir()), ids=lambda path: path.name)
def test_every_good_file_is_described_briefly(path):
    result = run(path)
    assert result.exit_code == 0
    assert 3 <= len(result.stdout.splitlines()) <= 120
    assert json.loads(run(path, "--format", "json", "--all").stdout)["ok"]


@pytest.mark.parametrize("path", sorted((FORMATS / "bad").iterdir()), ids=lambda path: path.name)
def test_every_bad_file_is_refused(path):
    assert run(path).exit_code == 2


def test_shapes_are_worked_out_and_ties_count_once(inspect):
    first = linear(3, 3)
    tied = lua("nn.Linear", weight=first["weight"])
    model = model_of(inspect(sequential(first, tied, first, linear(3, 5)), "--format", "json"))
    assert (model["parameters"], model["outputs_cached"]) == (32, False)
    rows = [(row["path"], row["parameters"], row["same_as"]) for row in model["layers"][1:]]
    assert rows == [("1", 12, None), ("2", 9, None), ("3", 12, "1"), ("4", 20, None)]
    assert (model["guessed_input"], model["layers"][0]["output"]) == ("2x3", "2x5")


def test_cached_outputs_are_shown(inspect):
    text = inspect(sequential(linear(3, 5, output=torch.ones(7, 5)))).stdout
    assert "7x5" in text and "weight 5x3, bias 5" in text and "Outputs are cached." in text


def test_unsupported_classes_are_information(inspect):
    mine = holding("nn.Mine", linear(2, 2), gain=torch.ones(4), gradGain=torch.ones(4))
    result = inspect(sequential(mine))
    assert result.exit_code == 0
    assert "nn.Mine at 1: there is no shim" in result.stdout and "migrate skeleton" in result.stdout
    model = model_of(inspect(sequential(mine), "--format", "json"))
    assert [row["path"] for row in model["layers"]] == ["", "1", "1.1"]
    assert model["parameters"] == 10


def test_a_key_narrows_the_view(inspect):
    table = {"net": sequential(lua("nn.Tanh"), sequential(linear(2, 3))), "opt": {"rate": 0.25}}
    assert "Model at net.2: nn.Sequential, 2 modules, 9" in inspect(table, "--key", "net.2").stdout
    text = inspect(table, "--key", "opt").stdout
    assert "rate: 0.25" in text and "nn." not in text
    result = inspect(table, "--key", "nope")
    assert result.exit_code == 2 and "nothing at 'nope'" in result.stderr


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_long_model_is_cut_short_unless_all_is_asked_for(inspect, wrapped):
    model = sequential(*(lua("nn.Tanh", output=torch.ones(1)) for _ in range(1000)))
    model = sequential(model) if wrapped else model
    text = inspect(model).stdout
    assert 40 < len(text.splitlines()) < 70 and "nn.Tanh x1000" in text and "more" in text
    assert len(inspect(model, "--all").stdout.splitlines()) > 1000


def test_a_large_table_is_cut_short(inspect):
    text = inspect({"vocab": {f"word{i}": i for i in range(20_000)}, "size": 3}).stdout
    assert len(text.splitlines()) < 20 and "and 19,990 more" in text and "size: 3" in text


def test_shared_tables_are_opened_once(inspect):
    table = {}
    for _ in range(30):
        table = {"a": table, "b": table}
    assert len(inspect(table, "--all").stdout.splitlines()) < 70


def test_containers_that_share_children_exponentially_are_refused(inspect):
    model = lua("nn.Tanh")
    for _ in range(40):
        model = sequential(model, model)
    assert inspect(model).exit_code == 2


def test_a_much_repeated_container_is_listed_once(inspect):
    model = linear(2, 2)
    for _ in range(4):
        model = sequential(model, model)
    found = model_of(inspect(model, "--format", "json"))
    assert (len(found["layers"]), found["parameters"], found["guessed_input"]) == (9, 6, "2x2")


@pytest.mark.parametrize("typename", ["nn.Linear", "nn.Mine"])
def test_a_stride_0_weight_is_refused(inspect, typename):
    result = inspect(sequential(lua(typename, weight=torch.ones(1, 1).expand(10**6, 10**6))))
    assert result.exit_code == 2 and "stride 0" in result.stderr


def test_text_from_the_file_cannot_drive_the_terminal(inspect):
    text = inspect({"a\x1b[2J\nModel": lua("nn.\x1b[2J", name="[bold]\n")}).stdout
    assert "\x1b" not in text and "\nModel:" not in text


def test_a_pytorch_checkpoint_shows_modules_and_state_dicts(tmp_path):
    model = nn.DataParallel(nn.Sequential(nn.Linear(2, 3), nn.Sequential(nn.Linear(3, 1))))
    torch.save({"net": model, "best": model.state_dict()}, tmp_path / "old.pth")
    result = run(tmp_path / "old.pth", "--format", "json")
    assert [row["parameters"] for row in model_of(result)["layers"]] == [13, 13, 9, 4, 4]
    assert json.loads(result.stdout)["state_dicts"] == [
        {"key": "best", "tensors": 4, "elements": 13}
    ]
    assert "It needs __main__." in run(FORMATS / "good/py2_whole_module.pth").stdout
