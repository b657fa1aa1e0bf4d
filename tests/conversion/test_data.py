import json
import math
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file

from migrate.conversion.output.data import convert_data, write_data
from migrate.errors import MigrateError
from migrate.loaders import load as loading
from migrate.loaders.objects import IdentityKey, LuaFunction, TorchObject
from migrate.loaders.tensors import is_storage
from tests.conversion.data_reader import read_data
from tests.lua import lua, sequential

GOOD = Path(__file__).parents[2] / "fixtures/formats/good"


def plain(value):
    return value.value if isinstance(value, IdentityKey) else value


def parts_of(value):
    if isinstance(value, dict):
        pairs = sorted(value.items(), key=lambda pair: isinstance(plain(pair[0]), bool))
        return [plain(part) for pair in pairs for part in pair]
    return list(vars(value).values() if isinstance(value, TorchObject | LuaFunction) else value)


def raw_bytes(tensor):
    return bytes(tensor.new_empty(tensor.shape).copy_(tensor).untyped_storage())


def assert_same(first, second):
    """Equal values, and tables shared in the same places."""
    twins, pending = {}, [(first, second)]
    while pending:
        old, new = pending.pop()
        if isinstance(old, torch.Tensor):
            assert (old.dtype, old.shape, is_storage(old)) == (
                new.dtype,
                new.shape,
                is_storage(new),
            )
            assert raw_bytes(old) == raw_bytes(new)
        elif isinstance(old, set | frozenset):
            assert (type(old), old) == (type(new), new)
        elif not isinstance(old, dict | list | tuple | TorchObject | LuaFunction):
            assert repr(old) == repr(new)
        elif id(old) in twins and not isinstance(old, tuple):
            assert twins[id(old)] is new
        else:
            twins[id(old)] = new
            assert isinstance(old, type(new))
            pending.extend(zip(parts_of(old), parts_of(new), strict=True))


def round_trip(value, folder):
    write_data(value, folder, "data", "in.t7")
    assert_same(value, read_data(folder, "data"))
    return json.loads((folder / "data.json").read_bytes())["value"]


@pytest.mark.filterwarnings("ignore::migrate.errors.MigrateWarning")
@pytest.mark.parametrize(
    "name", sorted({path.name for path in GOOD.iterdir()} - {"tensor_expanded_huge.t7"})
)
def test_every_good_file_comes_back(name, tmp_path):
    loaded = loading.load_file(GOOD / name)
    written = convert_data(loaded, tmp_path, name)
    assert set(written.files) == {path.name for path in tmp_path.iterdir()}
    assert_same(loaded.value, read_data(tmp_path, "data"))


SCALARS = st.one_of(
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.binary(max_size=4),
    st.text(st.characters(exclude_categories=()), max_size=4),
    st.sampled_from(["$type", "~/~1", "x" * 300, "y" * 200]),
)
VALUES = st.recursive(
    SCALARS | st.none() | st.complex_numbers() | st.frozensets(SCALARS, max_size=3),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(SCALARS, inner),
    max_leaves=12,
)


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(VALUES, VALUES)
def test_any_value_comes_back(tmp_path_factory, value, shared):
    round_trip([value, {"a/b": [shared]}, [[shared]]], tmp_path_factory.mktemp("data"))


def test_ordinary_data_is_plain_json(tmp_path):
    value = {"vocab": {"$": 1, "é": 2}, "mean": [0.5, 0.25], "opt": {"gpu": True, "dir": "cv"}}
    assert round_trip(value, tmp_path) == value
    assert [path.name for path in tmp_path.iterdir()] == ["data.json"]


def test_numbers_that_json_lacks(tmp_path):
    written = round_trip([math.nan, -math.inf, -0.0, 2**70], tmp_path)
    assert written[1] == {"$type": "float", "text": "-inf"}


def test_tensors_are_named_by_their_place(tmp_path):
    data = torch.arange(6.0).view(3, 2)
    value = {
        "train": {"x": data[:2], "same": data[:2]},
        "train.x": data.t(),
        "list": [data[2]],
        "by_id": {7: lua("Set", y=data)},
        "__metadata__": torch.ones(1),
    }
    assert round_trip(value, tmp_path)["list"][0]["values"] == [4.0, 5.0]
    names = set(load_file(tmp_path / "data.safetensors"))
    assert names == {"train.x", "train.x#2", "list.0", "by_id.7.y", "__metadata__#1"}


@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint16", "bfloat16", "float8_e5m2", "complex64", "complex128"]
)
def test_every_type_of_tensor(dtype, shape, tmp_path):
    round_trip((torch.rand(shape) * 9).to(getattr(torch, dtype)), tmp_path)


def test_deep_nesting_and_exponential_sharing_stay_small(tmp_path):
    value = []
    for _ in range(15_000):
        value = [value, value]
    round_trip(value, tmp_path)
    assert (tmp_path / "data.json").stat().st_size < 15_000 * 700


def test_a_repeated_text_is_written_once(tmp_path):
    text = "x" * 100_000
    round_trip([{text: text} for _ in range(100)], tmp_path)
    assert (tmp_path / "data.json").stat().st_size < 2 * len(text)


def test_modules_are_only_named(tmp_path):
    write_data({"net": sequential(lua("nn.Linear", weight=torch.ones(2, 2)))}, tmp_path, "x", "f")
    value = json.loads((tmp_path / "x.json").read_text())["value"]
    assert value == {"net": {"$type": "module", "class": "nn.Sequential"}}


@pytest.mark.parametrize(
    "value",
    [torch.ones(1).expand(10**6, 10**6), list(torch.ones(10**5 + 999).unfold(0, 10**5, 1))],
    ids=["stride 0", "overlapping"],
)
def test_tensors_far_larger_than_their_storage_are_refused(value, tmp_path):
    with pytest.raises(MigrateError, match=r"in\.t7: refused.*expanded"):
        write_data(value, tmp_path, "data", "in.t7")
    assert not list(tmp_path.iterdir())


def test_a_modest_expansion_is_written_out(tmp_path):
    round_trip(torch.arange(3.0).view(3, 1, 1).expand(3, 24, 24), tmp_path)


def test_the_usage_lines_run(tmp_path):
    loaded = loading.LoadedFile({"mean": torch.ones(3), "n": 2}, "Torch7 binary", False, 100)
    names = {"FOLDER": str(tmp_path)}
    exec("\n".join(convert_data(loaded, tmp_path, "in.t7").usage), names)
    assert names["data"]["n"] == 2
    assert names["tensors"]["mean"].tolist() == [1, 1, 1]
