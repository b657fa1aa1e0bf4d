"""Every file in fixtures/formats, against the expectations recorded beside it."""

import functools
import json
import operator

import pytest
import torch

import migrate
from migrate.loaders.load import load_file
from tests.loaders.builders import BAD, FORMATS, GOOD

GOOD_CASES = json.loads((FORMATS / "good.json").read_text("utf-8"))
BAD_CASES = json.loads((FORMATS / "bad.json").read_text("utf-8"))


def at(root, path):
    return functools.reduce(operator.getitem, path, root)


@pytest.mark.filterwarnings("ignore:.*several_objects.*unread data")
@pytest.mark.filterwarnings("error:.*(?<!several_objects.t7). [0-9]+ bytes of unread")
@pytest.mark.parametrize("name", GOOD_CASES)
def test_good_file(name):
    root = migrate.load(GOOD / name)
    for check in GOOD_CASES[name]["checks"]:
        found = at(root, check["path"])
        match check:
            case {"value": value}:
                assert found == value if value == value else found != found
            case {"bytes": digits}:
                assert found == bytes.fromhex(digits)
            case {"class": typename}:
                assert found.typename == typename
            case {"same_as": path}:
                assert found is at(root, path)
            case {"shares_storage_with": path}:
                assert (
                    found.untyped_storage().data_ptr()
                    == at(root, path).untyped_storage().data_ptr()
                )
            case _:
                spec = check["tensor"]
                flat = torch.tensor(spec["values"], dtype=getattr(torch, spec["dtype"]))
                expected = flat.view(spec["shape"])
                torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("name", BAD_CASES)
def test_bad_file(name, capsys):
    with pytest.raises(migrate.MigrateError) as caught:
        migrate.load(BAD / name)
    file, _, cause = str(caught.value).partition(": ")
    assert file == str(BAD / name)
    assert any(word in cause.lower() for word in BAD_CASES[name]["message_mentions_any"])
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("name", "description"),
    [
        ("nn_sequential.t7", "Torch7 binary"),
        ("long4_model.t7", "Torch7 binary, 4-byte longs"),
        ("big_endian.t7", "Torch7 binary, big-endian"),
        ("gzipped.t7.gz", "Torch7 binary, gzip"),
        ("ascii_model.t7", "Torch7 ASCII"),
        ("ascii_crlf.t7", "Torch7 ASCII, CRLF line ends"),
        ("pytorch_named_ckpt.t7", "PyTorch pickle stream"),
        ("pytorch_0_1_tar.pth", "PyTorch 0.1 tar"),
    ],
)
def test_format_is_described(name, description):
    loaded = load_file(GOOD / name)
    assert (loaded.format, loaded.is_pytorch) == (description, description.startswith("PyTorch"))


def test_size_is_that_of_the_expanded_content():
    assert load_file(GOOD / "gzipped.t7.gz").size > 3 * (GOOD / "gzipped.t7.gz").stat().st_size


def test_unread_data_is_a_warning():
    with pytest.warns(migrate.MigrateWarning, match="69 bytes of unread data"):
        assert load_file(GOOD / "several_objects.t7").unread_bytes == 69


def test_class_source_is_kept_as_text():
    sources = load_file(GOOD / "py2_whole_module.pth").sources
    assert sources["__main__.Net"] == "class Net(Module):\n    pass\n"
