import numpy as np
import pytest
import torch

import migrate
from migrate import MigrateError
from migrate.loaders.limits import MAX_NESTING
from migrate.loaders.objects import IdentityKey
from tests.loaders.builders import GOOD, GOOD_TORCH7, assert_same, float_tensor, sequence, string


def test_bytes_are_those_of_torch7(tmp_path):
    migrate.save(tmp_path / "a.t7", [torch.tensor([1, 2.5]), "é"])
    expected = sequence(1, float_tensor(2, [1, 2.5]), string("é".encode()))
    assert (tmp_path / "a.t7").read_bytes() == expected


@pytest.mark.filterwarnings("ignore:.*unread data")
@pytest.mark.parametrize("path", GOOD_TORCH7, ids=lambda path: path.name)
def test_loaded_values_are_written_back(round_trip, path):
    loaded = migrate.load(path)
    assert_same(round_trip(loaded), loaded)


@pytest.mark.parametrize("make", [torch.arange, np.arange])
def test_views_keep_their_storage(round_trip, make):
    flat = make(12)
    whole, view = round_trip([flat, flat[2:10].reshape(2, 4).T])
    assert (view.stride(), view.storage_offset()) == ((1, 4), 2)
    whole[3] = -1
    assert view.tolist() == [[2, 6], [-1, 7], [4, 8], [5, 9]]


@pytest.mark.parametrize(
    ("value", "dtype", "elements"),
    [
        (torch.tensor(2.5), torch.float32, [2.5]),
        (torch.tensor([True, False]), torch.uint8, [1, 0]),
        (torch.ones(2, requires_grad=True) * 3, torch.float32, [3, 3]),
        (torch.nn.Parameter(torch.ones(1)), torch.float32, [1]),
        (torch.tensor([1.5], dtype=torch.bfloat16), torch.float32, [1.5]),
        (torch.tensor([1 + 2j]).conj().imag, torch.float32, [-2]),
        (torch.eye(2).to_sparse(), torch.float32, [[1, 0], [0, 1]]),
        (torch.zeros(0, 3), torch.float32, []),
        (np.array([65535], np.uint16), torch.int32, [65535]),
        (np.array([2**63 - 1], np.uint64), torch.int64, [2**63 - 1]),
        (np.arange(3, dtype=">f8"), torch.float64, [0, 1, 2]),
        (np.arange(3.0)[::-1], torch.float64, [2, 1, 0]),
        (np.asfortranarray([[1.0, 2], [3, 4]])[1], torch.float64, [3, 4]),
        (np.frombuffer(b"ab", np.uint8), torch.uint8, [97, 98]),
        (np.array(7, np.int16), torch.int16, [7]),
    ],
)
def test_exact_conversions(round_trip, value, dtype, elements):
    loaded = round_trip(value)
    assert (loaded.dtype, loaded.tolist()) == (dtype, elements)


def test_temporary_copies_are_not_mistaken_for_one_another(round_trip):
    loaded = round_trip([np.full(4, n)[::-1] for n in range(50)])
    assert [int(tensor[0]) for tensor in loaded] == list(range(50))


def test_python_values(round_trip):
    value = {"t": (1, 2), "n": np.float32(0.5), "b": np.bool_(True), "none": None, "e": []}
    assert round_trip(value) == {"t": [1, 2], "n": 0.5, "b": True, "e": {}}
    assert round_trip({1: "a", IdentityKey(True): "b"}) == {1: "a", IdentityKey(True): "b"}


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (2**53 + 1, "exactly"),
        (10**400, "exactly"),
        ({1}, "nothing like a set"),
        ([1, None], "cannot hold None"),
        ({(1, 2): 3}, "Lua keys"),
        ({float("nan"): 3}, "Lua keys"),
        ({"a": 1, b"a": 2}, "the same in Lua"),
        ("\ud800", "not valid Unicode"),
        (torch.ones(1, dtype=torch.complex64), "view_as_real"),
        (torch.ones(1, device="meta"), "meta"),
        (np.array([2**63], np.uint64), "beyond"),
        (np.array(["a"]), "no tensor form"),
        (np.ma.array([1], mask=[True]), "masked"),
        (torch.nn.ReLU(), "state_dict"),
        (migrate.load(GOOD / "py2_checkpoint.pth.tar")["args"], "argparse.Namespace"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isascii() else "",
)
def test_a_refusal_names_the_place_and_keeps_the_old_file(tmp_path, value, cause):
    path = tmp_path / "a.t7"
    path.write_bytes(b"old")
    with pytest.raises(MigrateError, match=rf"a\.t7: cannot save value\['x'\]\[1\]: .*{cause}"):
        migrate.save(path, {"x": [0, value]})
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_what_can_be_saved_can_be_loaded_however_deep(round_trip):
    value = "leaf"
    for _ in range(MAX_NESTING):
        value = [value]
    assert_same(round_trip(value), value)
    with pytest.raises(MigrateError, match=r"cannot save .* levels deep"):
        round_trip([value])


def test_missing_folder(tmp_path):
    with pytest.raises(MigrateError, match="cannot write it"):
        migrate.save(tmp_path / "gone" / "a.t7", 1)
