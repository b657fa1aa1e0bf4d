import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import migrate
from migrate import MigrateError
from migrate.loaders.tensor_files import load_tensors, read_safetensors
from tests.loaders.builders import GOOD

X = torch.arange(6.0).view(2, 3)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "no-extension"


def write_numpy(path, save, *arrays, **named):
    with path.open("wb") as file:
        save(file, *arrays, **named)


@pytest.mark.parametrize("save", [migrate.save, lambda path, value: torch.save(value, path)])
def test_torch_files(path, save):
    save(path, {"input": [X, [X.t(), 3]]})
    torch.testing.assert_close(load_tensors(path), {"input": [X, [X.t(), 3]]}, rtol=0, atol=0)


@pytest.mark.parametrize(
    "array", [X.numpy(), X.numpy().T, X.numpy().astype(">f4"), np.array(2), np.zeros((0, 3))]
)
def test_npy(path, array):
    write_numpy(path, np.save, array)
    loaded = load_tensors(path)
    assert (loaded.shape, loaded.tolist()) == (array.shape, array.tolist())


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(path, save):
    write_numpy(path, save, **{"x": X.numpy(), "y/0": X.numpy().T})
    torch.testing.assert_close(load_tensors(path), {"x": X, "y": [X.t()]}, rtol=0, atol=0)


def test_safetensors_keys_fold_into_lists(path):
    tensors = {f"input/{n}": torch.tensor(n) for n in range(11)}
    tensors |= {"input/11/0": torch.tensor(11), "gaps/1": torch.tensor(1), "a.0": torch.tensor(2)}
    save_file(tensors, path, {"mode": "eval"})
    expected = {"input": [*range(11), [11]], "gaps": {"1": 1}, "a.0": 2}
    assert read_safetensors(path) == (expected, {"mode": "eval"})
    assert load_tensors(path) == expected


def test_clashing_keys(path):
    save_file({"input": X, "input/0": X.clone()}, path)
    with pytest.raises(MigrateError, match="clashes"):
        load_tensors(path)


def test_cut_safetensors(path):
    save_file({"input": X}, path)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(MigrateError, match="cut short"):
        load_tensors(path)


def test_not_safetensors():
    with pytest.raises(MigrateError, match="not a safetensors file"):
        read_safetensors(GOOD / "root_tensor.t7")


def test_pickled_npy(path):
    write_numpy(path, np.save, np.array([{}]))
    with pytest.raises(MigrateError, match="not numbers"):
        load_tensors(path)


def test_npy_that_claims_terabytes(path):
    header = {"descr": "<f4", "fortran_order": False, "shape": (10**12,)}
    write_numpy(path, np.lib.format.write_array_header_1_0, header)
    with pytest.raises(MigrateError, match="cut short"):
        load_tensors(path)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("nn_sequential.t7", "nn.Sequential', not tensors"),
        ("cycles.t7", "hold themselves"),
        ("tensor_expanded_huge.t7", "far more data"),
    ],
)
def test_files_that_are_no_tree_of_tensors(name, cause):
    with pytest.raises(MigrateError, match=cause):
        load_tensors(GOOD / name)


def test_lists_that_double_at_each_level(path):
    value = [1]
    for _ in range(60):
        value = [value, value]
    migrate.save(path, value)
    with pytest.raises(MigrateError, match="far more data"):
        load_tensors(path)
