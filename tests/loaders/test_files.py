"""Paths, mapping, gzip, and files that are something else."""

import bz2
import gzip
import lzma
import os
import pickle

import pytest
import safetensors.torch
import torch

import migrate
from migrate import MigrateError
from migrate.loaders import content, limits
from tests.loaders.builders import GOOD, float_tensor, number


def test_missing_file(tmp_path):
    with pytest.raises(MigrateError, match=r"gone\.t7: no such file"):
        migrate.load(str(tmp_path / "gone.t7"))


def test_folder(tmp_path):
    with pytest.raises(MigrateError, match="is a folder"):
        migrate.load(tmp_path)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes here")
def test_a_pipe_is_neither_waited_for_nor_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(MigrateError, match="pipe"):
        migrate.load(tmp_path / "pipe")
    with pytest.raises(MigrateError, match="pipe"):
        migrate.save(tmp_path / "pipe", 1)
    assert (tmp_path / "pipe").is_fifo()


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        (bz2.compress(number(1)), "bzip2"),
        (lzma.compress(number(1)), "xz"),
        (gzip.compress(gzip.compress(number(1))), "gzip inside gzip"),
        (gzip.compress(b""), "empty"),
        (pickle.dumps({"a": 1}), "plain Python pickle"),
        (safetensors.torch.save({"a": torch.ones(1)}), "safetensors"),
        (b'\n<!-- sign in -->\n<HTML lang="en">', "HTML"),
        (b'{"error": "quota"}', "JSON"),
        (b"404: Not Found", "plain text"),
        (bytes(4096), "zero bytes"),
        (b"\xde\xad\xbe\xef", "de ad be ef"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_formats_are_named(load_bytes, data, kind):
    with pytest.raises(MigrateError, match=kind):
        load_bytes(data)


def test_gzip_expansion_is_limited(load_bytes, monkeypatch):
    packed = gzip.compress(float_tensor(1, [0] * 100_000))
    assert load_bytes(packed).shape == (100_000,)
    monkeypatch.setattr(limits, "EXPANSION_ALLOWANCE", 1000)
    with pytest.raises(MigrateError, match="expand to more than the limit"):
        load_bytes(packed)


def test_gzip_checksum_is_checked(load_bytes):
    packed = gzip.compress(number(1))
    with pytest.raises(MigrateError, match="gzip stream is invalid"):
        load_bytes(packed[:-8] + bytes(4) + packed[-4:])


def test_checkpoint_inside_gzip(load_bytes):
    assert load_bytes(gzip.compress((GOOD / "pytorch_named_ckpt.t7").read_bytes()))["epoch"] == 120


@pytest.fixture(params=["mapped", "read"])
def large(request, tmp_path, monkeypatch):
    if request.param == "mapped":
        monkeypatch.setattr(content, "MAP_FROM_BYTES", 1)
    migrate.save(tmp_path / "large.t7", torch.arange(100_000.0))
    return tmp_path / "large.t7"


def test_changing_a_tensor_leaves_its_file_alone(large):
    before = large.read_bytes()
    assert migrate.load(large).zero_().sum() == 0
    assert large.read_bytes() == before


def test_saving_over_a_loaded_file(large):
    loaded = migrate.load(large)
    migrate.save(large, [loaded])
    migrate.save(large, "short")
    assert torch.equal(loaded, torch.arange(100_000.0))


@pytest.mark.filterwarnings("ignore:.*unread data")
def test_every_format_reads_from_a_mapping(monkeypatch):
    expected = {path: type(migrate.load(path)) for path in GOOD.iterdir()}
    monkeypatch.setattr(content, "MAP_FROM_BYTES", 1)
    assert {path: type(migrate.load(path)) for path in GOOD.iterdir()} == expected
