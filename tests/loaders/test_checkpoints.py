import argparse
import collections
import functools
import io
import pathlib
import pickle
import re
import sys
import zipfile

import numpy as np
import pytest
import torch

import migrate
from migrate import MigrateError
from migrate.loaders import content, limits
from tests.loaders.builders import GOOD, pickle_stream


def saved(value, **options):
    file = io.BytesIO()
    torch.save(value, file, **options)
    return file.getvalue()


def repacked(archive, change=lambda name, data: data):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as old, zipfile.ZipFile(file, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)), zipfile.ZIP_DEFLATED)
    return file.getvalue()


@pytest.fixture(params=[(z, p) for z in (True, False) for p in (2, 3, 4, 5)], ids=str)
def reload(request, load_bytes):
    options = dict(
        zip(("_use_new_zipfile_serialization", "pickle_protocol"), request.param, strict=True)
    )
    return lambda value: load_bytes(saved(value, **options))


def test_training_checkpoint(reload):
    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.randn(4, 2)).sum().backward()
    optimizer.step()
    loaded = reload({"model": model.state_dict(), "optimizer": optimizer.state_dict()})
    torch.testing.assert_close(loaded["model"], model.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(
        loaded["optimizer"]["state"], optimizer.state_dict()["state"], rtol=0, atol=0
    )
    assert loaded["optimizer"]["param_groups"] == optimizer.state_dict()["param_groups"]
    assert loaded["model"]._metadata == model.state_dict()._metadata


def test_tensors(reload):
    base = torch.arange(12.0)
    kinds = (torch.bfloat16, torch.bool, torch.complex64, torch.float16, torch.int8)
    tensors = [base, base.view(3, 4).t()[1:], base[3], torch.zeros(0, 3), *map(base.to, kinds)]
    tensors += [torch.tensor([1 + 2j]).conj(), torch.tensor([1 + 2j]).conj().imag]
    loaded = reload(tensors)
    torch.testing.assert_close(loaded, tensors, rtol=0, atol=0)
    assert loaded[1].stride() == (1, 4)
    assert loaded[1].untyped_storage().data_ptr() == loaded[0].untyped_storage().data_ptr()


def test_newer_element_types(load_bytes):
    tensors = [torch.arange(4).to(kind)[1:] for kind in (torch.uint16, torch.float8_e4m3fn)]
    loaded = load_bytes(saved(tensors))
    assert [(t.dtype, t.tolist()) for t in loaded] == [(t.dtype, [1, 2, 3]) for t in tensors]


def test_python_values(reload):
    values = [
        {1, "a"},
        frozenset([(1, 2)]),
        b"\xff",
        b"",
        bytearray(b"ab"),
        2**80,
        1j,
        None,
        (1, [2]),
    ]
    values += [collections.Counter("aab"), collections.defaultdict(list, a=[1]), torch.Size([2])]
    assert reload(values) == values
    assert reload([torch.device("cuda", 1), torch.float16]) == ["cuda:1", "torch.float16"]


def test_numpy_values(reload):
    grid = np.arange(24).reshape(2, 3, 4)
    arrays = [
        grid,
        grid.T,
        grid.transpose(1, 0, 2),
        grid.transpose(1, 2, 0),
        grid.astype(">f4"),
        grid > 2,
    ]
    arrays += [np.array(2.5), np.zeros((0, 2))]
    loaded = reload([arrays, arrays[0]])
    assert [(t.shape, t.tolist()) for t in loaded[0]] == [(a.shape, a.tolist()) for a in arrays]
    assert loaded[1] is loaded[0][0]
    others = [
        np.float32(0.5),
        np.int64(3),
        np.bool_(True),
        np.str_("é"),
        np.str_(""),
        np.array(["a", "bc"]),
    ]
    assert reload(others) == [0.5, 3, True, "é", "", ["a", "bc"]]
    assert reload(np.array([[{"a": 1}, None], [1, 2]], dtype=object).T) == [
        [{"a": 1}, 1],
        [None, 2],
    ]


def test_instances_become_records(reload):
    layer = torch.nn.Linear(2, 2)
    options = argparse.Namespace(
        lr=0.1, out=pathlib.PurePosixPath("runs"), act=torch.nn.functional.relu
    )
    loaded, arguments = reload([torch.nn.Sequential(layer, layer), options])
    first, second = loaded["_modules"].values()
    assert first is second
    assert first.typename == "torch.nn.modules.linear.Linear"
    assert torch.equal(first["_parameters"]["weight"], layer.weight)
    assert (arguments["lr"], arguments["out"].extras) == (0.1, ["runs"])
    assert arguments["act"] == "torch.nn.functional.relu"


@pytest.mark.parametrize(
    "kept", [torch.tanh, functools.partial(torch.nn.BatchNorm2d, affine=False), re.compile("a+")]
)
def test_a_function_or_pattern_on_a_module_does_not_hide_its_weights(reload, kept):
    layer = torch.nn.Linear(2, 2)
    layer.kept = kept
    loaded = reload(layer)
    assert torch.equal(loaded["_parameters"]["weight"], layer.weight)
    assert isinstance(loaded["kept"], str | migrate.TorchObject)


def test_python_2_array_is_a_tensor():
    mean = migrate.load(GOOD / "py2_checkpoint.pth.tar")["mean"]
    assert torch.equal(mean, torch.tensor([0.485, 0.456]))


def test_parameter_whose_data_is_an_argument(load_bytes):
    """PyTorch 0.1 called the class with the data, and gave the flags as state."""
    empty = b"ctorch._utils\n_rebuild_tensor\n(NK\x00))tR"
    body = b"\x80\x02ctorch.nn.parameter\nParameter\n" + empty + b"\x85R\x88\x89N\x87b."
    assert load_bytes(pickle_stream(body)).shape == (0,)


@pytest.mark.filterwarnings("error")
def test_bad_escape_in_a_name_where_warnings_are_errors(load_bytes):
    with pytest.raises(MigrateError, match="pickle is invalid"):
        load_bytes(pickle_stream(b"ctor\\ch\nSize\n."))


class TestNothingRuns:
    @pytest.mark.parametrize(
        "body",
        [
            b"cos\nmkdir\n(V%s\ntR.",
            b"(V%s\nios\nmkdir\n.",
            b"(cos\nmkdir\nV%s\no.",
            b"\x80\x04\x8c\x02os\x8c\x05mkdir\x93V%s\n\x85R.",
            b"ctorch._tensor\n_rebuild_from_type_v2\n(cos\nmkdir\nN(V%s\ntNtR.",
        ],
    )
    def test_every_spelling_of_a_call_is_refused(self, load_bytes, tmp_path, body):
        with pytest.raises(MigrateError, match=r"'os\.mkdir', which is not on the allow-list"):
            load_bytes(pickle_stream(body % bytes(tmp_path / "made")))
        assert not (tmp_path / "made").exists()

    def test_a_named_module_is_not_imported(self, load_bytes, tmp_path, monkeypatch):
        (tmp_path / "lost_project.py").write_text("class Net: pass")
        monkeypatch.syspath_prepend(tmp_path)
        record = load_bytes(
            pickle_stream(b"\x80\x02clost_project\nNet\n)\x81}V__class__\nK\x01sb.")
        )
        assert (record.typename, record.fields) == ("lost_project.Net", {"__class__": 1})
        assert "lost_project" not in sys.modules


class TestSmallFilesStaySmall:
    def test_a_large_memo_index(self, load_bytes):
        assert load_bytes(pickle_stream(b"K\x07r\xff\xff\xff\xff.")) == 7

    def test_a_string_that_claims_exabytes(self, load_bytes):
        with pytest.raises(MigrateError, match="cut short"):
            load_bytes(pickle_stream(b"\x8e" + (2**62).to_bytes(8, "little")))

    def test_bytearray_of_a_length(self, load_bytes):
        with pytest.raises(MigrateError, match="invalid"):
            load_bytes(pickle_stream(b"cbuiltins\nbytearray\n(I100000000000\ntR."))

    def test_a_key_that_doubles_at_each_level(self, load_bytes):
        with pytest.raises(MigrateError, match="key of more than"):
            load_bytes(pickle_stream(b"})" + b"2\x86" * 60 + b"Ns."))

    def test_one_argument_copied_over_and_over(self, load_bytes):
        argument = pickle.dumps((list(range(10_000)),), 2)[2:-1]
        body = b"cbuiltins\nset\nq\xf0" + argument + b"q\xf1" + b"h\xf0h\xf1R" * 5000 + b"."
        with pytest.raises(MigrateError, match="over and over"):
            load_bytes(pickle_stream(body))

    def test_zip_expansion(self, load_bytes, monkeypatch):
        archive = repacked(saved(torch.zeros(10**6)))
        assert load_bytes(archive).shape == (10**6,)
        monkeypatch.setattr(limits, "EXPANSION_ALLOWANCE", 1000)
        with pytest.raises(MigrateError, match="expands to more than the limit"):
            load_bytes(archive)


class TestZip:
    def test_mapped(self, load_bytes, monkeypatch):
        monkeypatch.setattr(content, "MAP_FROM_BYTES", 1)
        assert torch.equal(load_bytes(saved(torch.arange(10**5))), torch.arange(10**5))

    def test_big_endian(self, load_bytes):
        def swap(name, data):
            swapped = np.frombuffer(data, "f4").byteswap().tobytes() if "/data/" in name else data
            return b"big" if name.endswith("byteorder") else swapped

        assert load_bytes(repacked(saved(torch.tensor([1.5, 2 + 3j])), swap)).tolist() == [
            1.5,
            2 + 3j,
        ]

    def test_cut(self, load_bytes):
        with pytest.raises(MigrateError, match="cut short at byte 600"):
            load_bytes(saved(torch.ones(100))[:600])

    def test_changed_weight(self, load_bytes):
        archive = saved(torch.tensor(list(b"weights"), dtype=torch.uint8))
        with pytest.raises(MigrateError, match="checksum"):
            load_bytes(archive.replace(b"weights", b"heights"))

    def test_short_storage(self, load_bytes):
        archive = repacked(saved(torch.ones(4)), lambda name, d: d[:8] if "/data/" in name else d)
        with pytest.raises(MigrateError, match="does not have the 4 elements"):
            load_bytes(archive)


@pytest.mark.parametrize("size", [600, 2000, 5000])
def test_cut_tar(load_bytes, size):
    with pytest.raises(MigrateError, match=f"cut short at byte {size}"):
        load_bytes((GOOD / "pytorch_0_1_tar.pth").read_bytes()[:size])


@pytest.mark.parametrize("module", [b"UserString", b"UserList", b"UserDict"])
def test_python_3_4_misnamed_collections(load_bytes, module):
    state = collections.OrderedDict(bias=torch.tensor([3.0]))
    data = saved(state, _use_new_zipfile_serialization=False)
    loaded = load_bytes(data.replace(b"ccollections\n", b"c%s\n" % module))
    assert {name: value.tolist() for name, value in loaded.items()} == {"bias": [3]}
