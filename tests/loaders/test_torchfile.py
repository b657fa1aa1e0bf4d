"""torchfile as the independent second reader, and as a source of values to adopt."""

import numpy as np
import pytest
import torch
import torchfile

import migrate
from migrate.loaders.objects import IdentityKey
from migrate.loaders.t7.torchfile import adopt
from migrate.loaders.tensors import is_storage
from tests.loaders.builders import BAD, GOOD, GOOD_TORCH7, assert_same

# Those of the plain files that torchfile reads correctly.
PLAIN = ["cudnn_model", "nn_sequential", "numbers", "root_tensor", "shared_storage", "strings"]
PLAIN += ["tensor_empty", "tensor_types", "tensor_views", "unknown_classes", "versionless"]


@pytest.mark.parametrize("name", PLAIN)
def test_both_readers_agree(name):
    path = GOOD / f"{name}.t7"
    assert_same(adopt(torchfile.load(path)), migrate.load(path))


@pytest.mark.parametrize("name", ["tensor_types", "tensor_views", "shared_storage"])
def test_elements_agree_without_our_conversion(name):
    ours = migrate.load(GOOD / f"{name}.t7")
    for key, array in torchfile.load(GOOD / f"{name}.t7").items():
        np.testing.assert_array_equal(ours[key.decode()].numpy(), array, strict=True)


def test_torchfile_reads_what_save_writes(tmp_path):
    migrate.save(tmp_path / "a.t7", {"x": torch.arange(6.0).view(2, 3).t(), "names": ["a", 2.5]})
    theirs = torchfile.load(tmp_path / "a.t7")
    assert theirs[b"x"].tolist() == [[0, 3], [1, 4], [2, 5]]
    assert theirs[b"names"] == [b"a", 2.5]


def test_ties_survive():
    adopted = adopt(torchfile.load(GOOD / "shared_storage.t7"))
    assert adopted["again"] is adopted["flat"]
    assert adopted["bias"].storage_offset() == 6
    assert (
        adopted["bias"].untyped_storage().data_ptr()
        == adopted["weight"].untyped_storage().data_ptr()
    )


def test_sizes_stay_storages():
    view = adopt(torchfile.load(GOOD / "nn_sequential.t7", utf8_decode_strings=True))["modules"][3]
    assert is_storage(view["size"])


def test_tables_as_keys_and_cycles(tmp_path):
    node = {"name": "a"}
    node["owner"] = graph = {"nodes": [node], IdentityKey(node): 1}
    migrate.save(tmp_path / "graph.t7", graph)
    assert_same(adopt(torchfile.load(tmp_path / "graph.t7")), graph)


def test_a_view_that_leaves_its_storage_is_refused():
    with pytest.raises(migrate.MigrateError, match="outside its storage"):
        adopt(torchfile.load(BAD / "view_too_long.t7"))


def test_a_class_that_torchfile_misreads_is_refused(tmp_path):
    migrate.save(tmp_path / "gpu.t7", migrate.load(GOOD / "nn_gpu.t7")[0])
    with pytest.raises(migrate.MigrateError, match=r"misreads the class 'nn\.GPU'"):
        adopt(torchfile.load(tmp_path / "gpu.t7"))


@pytest.mark.filterwarnings("ignore:.*unread data")
def test_our_own_values_come_back_unchanged():
    for value in map(migrate.load, GOOD_TORCH7):
        assert adopt(value) is value
