import json
from collections import OrderedDict
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from migrate.conversion.output.checkpoint import convert_checkpoint
from migrate.errors import MigrateError
from migrate.loaders import load as loading
from migrate.loaders.objects import PickledObject
from tests.conversion.data_reader import read_data

GOOD = Path(__file__).parents[2] / "fixtures/formats/good"


def network():
    return nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 3))


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@pytest.fixture
def convert(tmp_path, out):
    def run(value, key=None):
        torch.save(value, tmp_path / "old.pth", _use_new_zipfile_serialization=False)
        written = convert_checkpoint(loading.load_file(tmp_path / "old.pth"), out, "old.pth", key)
        assert set(written.files) == {path.name for path in out.iterdir()}
        return written

    return run


def assert_holds(path, model):
    torch.testing.assert_close(load_file(path), dict(model.state_dict()), rtol=0, atol=0)


def test_a_bare_state_dict_gives_only_weights(convert, out):
    model = network()
    assert list(convert(nn.DataParallel(model).state_dict()).files) == ["weights.safetensors"]
    assert_holds(out / "weights.safetensors", model)


def test_the_rest_of_a_checkpoint_is_kept_and_the_usage_runs(convert, out):
    model = network()
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.randn(4, 3)).sum().backward()
    optimizer.step()
    stats = {"mean": torch.ones(3), "std": torch.ones(3)}
    saved = {"epoch": 7, "net": model.state_dict(), "opt": optimizer.state_dict(), "stats": stats}
    names = {"FOLDER": str(out), "model": network()}
    exec("\n".join(convert(saved).usage), names)
    assert_holds(out / "weights.safetensors", names["model"])
    assert names["extras"]["epoch"] == 7
    extras = read_data(out, "extras")
    torch.testing.assert_close(extras["net"], dict(model.state_dict()))
    torch.testing.assert_close(extras["opt"]["state"], saved["opt"]["state"])
    assert extras["opt"]["param_groups"] == saved["opt"]["param_groups"]


def test_entries_beside_the_weights_go_to_the_extras(convert, out):
    model = network()
    convert({**model.state_dict(), "epoch": 3})
    assert_holds(out / "weights.safetensors", model)
    assert read_data(out, "extras")["epoch"] == 3


def test_a_whole_module_gives_what_its_state_dict_would(convert, out):
    model = network()
    model[2].weight = model[0].weight
    model.register_buffer("scratch", torch.ones(2), persistent=False)
    written = convert({"model": nn.DataParallel(model), "state": model.state_dict()})
    assert_holds(out / "weights.safetensors", model)
    assert any("2.weight = 0.weight" in note for note in written.notes)
    assert [tensor.tolist() for tensor in load_file(out / "extras.safetensors").values()] == [
        [1, 1]
    ]


def test_only_data_parallel_loses_its_name(convert, out):
    convert(nn.Sequential(OrderedDict(module=nn.Sequential(nn.DataParallel(nn.PReLU())))))
    assert list(load_file(out / "weights.safetensors")) == ["module.0.weight"]


def test_several_state_dicts_each_get_a_file(convert, out):
    first, second = network(), network()
    convert({"G": first.state_dict(), "../D": second.state_dict()})
    assert_holds(out / "weights.G.safetensors", first)
    assert_holds(out / "weights..._D.safetensors", second)


def test_a_key_chooses_one_and_the_other_is_kept(convert, out):
    first, second = network(), network()
    convert({"nets": [first.state_dict(), second.state_dict()]}, key="nets.2")
    assert_holds(out / "weights.safetensors", second)
    torch.testing.assert_close(read_data(out, "extras")["nets"][0], dict(first.state_dict()))


def test_a_wrong_key_lists_the_right_ones(convert):
    with pytest.raises(MigrateError, match=r"no state dict at 'x'.*--key: G$"):
        convert({"G": network().state_dict()}, key="x")


def test_a_file_without_weights_is_data(convert, out):
    assert convert({"losses": [0.5, 0.25]}).kind == "data"
    assert json.loads((out / "data.json").read_text())["value"] == {"losses": [0.5, 0.25]}


def test_embedded_source_is_written_as_text(out):
    loaded = loading.load_file(GOOD / "py2_whole_module.pth")
    convert_checkpoint(loaded, out, "old.pth", None)
    text = (out / "source.txt").read_text()
    assert text.startswith("# __main__.")
    assert all(source.strip() in text for source in loaded.sources.values())


def test_an_expanded_weight_is_refused(convert):
    with pytest.raises(MigrateError, match="expanded"):
        convert({"weight": torch.ones(1).expand(10**6, 10**6)})


@pytest.mark.parametrize("depth", [0, 40], ids=["cycle", "exponential"])
def test_modules_without_end_are_refused(depth, out):
    module = PickledObject("Net", {"_parameters": {"w": torch.ones(1)}, "_modules": {}})
    if not depth:
        module["_modules"]["self"] = module
    for _ in range(depth):
        module = PickledObject("Net", {"_parameters": {}, "_modules": {"a": module, "b": module}})
    with pytest.raises(MigrateError, match="refused"):
        convert_checkpoint(loading.LoadedFile(module, "", True, 99), out, "old.pth", None)
