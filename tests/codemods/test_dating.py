"""The evidence of a version outside the code, and what an open range means."""

import os
import subprocess

import pytest

from migrate import codemods
from migrate.codemods.dating.pins import from_pin
from migrate.codemods.dating.readme import from_readme
from migrate.codemods.versions import spell_range
from tests.codemods.tools import (
    IMPORTS,
    assert_changes,
    assert_reports,
    assert_unchanged,
    contents,
    project,
    write,
)

WARP = IMPORTS + "F.grid_sample(x, grid).sum().item()"


def assumed():
    return codemods.run().to_json()["assumed"]


def commit(day):
    stamp = f"{day}T12:00:00Z"
    environment = os.environ | {"GIT_AUTHOR_DATE": stamp, "GIT_COMMITTER_DATE": stamp}
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@b.c", "-c", "commit.gpgsign=false"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Work"]):
        subprocess.run([*git, *command], env=environment, check=True, capture_output=True)


@pytest.mark.parametrize(
    ("files", "version"),
    [
        ({"requirements.txt": "numpy\r\ntorch==0.3.1\r\n".encode("utf-16")}, "0.3.1"),
        ({"requirements.txt": "torch==0.3.1".encode("utf-32")}, "0.3.1"),
        ({"requirements.txt": "torch==0.3.1".encode("utf-8-sig")}, "0.3.1"),
        ({"requirements.txt": b"# caf\xe9\nTorch==0.3.1"}, "0.3.1"),
        ({"requirements.txt": "torch[opt]==1.7.1+cu110 \\\n  --hash=sha256:12"}, "1.7.1"),
        ({"requirements.txt": "torch>=1.2,!=1.3.0,<1.10"}, "1.2 to 1.9"),
        ({"requirements.txt": "torch==1.*"}, "1.0 to 1.13"),
        ({"requirements.txt": "torch===1.4.0"}, "1.4.0"),
        ({"requirements.txt": "torch @ file:///w/torch-1.1.0-cp37.whl"}, "1.1.0"),
        ({"requirements.txt": "torch==1.4.0;os_name=='a'\ntorch==1.6.0"}, "1.4 to 1.6.0"),
        ({"requirements.txt": "-r deps/a.txt", "deps/a.txt": "-r a.txt\ntorch==1.2.0"}, "1.2.0"),
        ({"requirements.txt": "pytorch=0.4.1=py36_0"}, "0.4.1"),
        ({"requirements.txt": "torch==1.1.0", "setup.py": "f(['torch>=1.0'])"}, "1.1.0"),
        ({"setup.cfg": "[options]\ninstall_requires = torch<1.0"}, "0.4 or older"),
        ({"setup.py": "print 'a'\nf(requires='''\nnumpy\ntorch (>=1.8)\n''')"}, "1.8 or newer"),
        ({"environment.yaml": "dependencies:\n- pytorch::pytorch=1.10"}, "1.10"),
        ({"env.yml": "dependencies:\n- pytorch 1.4.*\n- pytorch-lightning=0.7"}, "1.4"),
        ({"environment.yml": "dependencies:\n- pip:\n  - 'torch==1.5.1'"}, "1.5.1"),
        ({"pyproject.toml": "[project]\ndependencies = ['torch~=1.9.0']"}, "1.9"),
        ({"pyproject.toml": "[tool.poetry.dependencies]\ntorch = {version = '1.8.1'}"}, "1.8.1"),
        ({"requirements.txt": "torch\ntorch-scatter==1.1\n# torch==1.0"}, None),
        ({"setup.py": "setup(description='A port of torch 1.0 code')"}, None),
        ({"pyproject.toml": "torch = ["}, None),
    ],
)
def test_a_pin_is_read_as_its_installer_reads_it(tmp_path, files, version):
    write(tmp_path, files)
    found = from_pin(tmp_path)
    assert (found and spell_range(found)) == version


@pytest.mark.parametrize(
    ("text", "version"),
    [
        ("    conda install pytorch==1.1.0 -c pytorch", "1.1.0"),
        ("* [PyTorch 0.3.1](http://pytorch.org/)", "0.3.1"),
        ("Tested with [PyTorch](http://pytorch.org) v0.4.1.", "0.4.1"),
        ("**PyTorch**: 1.10.x", "1.10"),
        ("PyTorch 0.4.1 or 1.0, and CUDA 9.0", "0.4.1 to 1.0"),
        ("Use PyTorch 1.0.\nThe paper used pytorch-0.3.", "0.3 to 1.0"),
        ("pytorch >= 0.4", "0.4 or newer"),
        ("PyTorch 1.6+", "1.6 or newer"),
        ("PyTorch 1.2 or later", "1.2 or newer"),
        ("torch==1.7.1+cu110", "1.7.1"),
        ("PyTorch 0.3. It does not work on PyTorch 0.4", "0.3"),
        ("torchvision 0.2.1, gpytorch 0.3, Torch7, https://a.b/tree/pytorch-1.0", None),
        ("| PyTorch | 1.2% | 0.35 |", None),
    ],
)
def test_a_readme(tmp_path, text, version):
    write(tmp_path, {"README.md": text})
    found = from_readme(tmp_path)
    assert (found and spell_range(found)) == version


@pytest.mark.parametrize(
    ("files", "start"),
    [
        ({}, "1.1: the version in README.md"),
        ({"requirements.txt": "torch>=2"}, "2.0 or newer"),
        ({"new.py": "import torch\ntorch.compile(f)"}, "2.0 or newer"),
        ({"README.md": "PyTorch 2.1", "a.py": IMPORTS + "torch.gesv(b, a)"}, "0.4 to 1.1"),
    ],
)
def test_a_pin_and_the_code_outrank_a_readme(files, start):
    with project({"main.py": WARP, "README.md": "Needs PyTorch 1.1", **files}):
        assert assumed()[0].startswith(f"Assumed PyTorch {start}")


def test_the_last_commit_to_the_code_dates_the_files_in_git():
    with project({"main.py": WARP}) as folder:
        commit("2019-03-01")
        write(folder, {"README.md": "Archived."})
        commit("2024-01-01")
        write(folder, {"mine.py": WARP})
        assert "0.4 to 1.0" in assumed()[0] and "2019-03-01" in assumed()[0]
        assert codemods.run(write=True).to_json()["changed"] == ["main.py"]
        commit("2025-01-01")
        assert "0.4 to 1.0" in assumed()[0]


@pytest.mark.parametrize(
    ("day", "code", "version"),
    [
        ("2024-01-01", "", "0.4 or newer"),
        ("2001-01-01", "", "0.4 or newer"),
        ("2019-03-01", "torch.compile(f)", "2.0 or newer"),
        ("2021-04-01", "torch.cuda.amp.autocast()", "1.6 to 1.8"),
    ],
)
def test_a_date_counts_only_where_it_can_be_right(day, code, version):
    with project({"main.py": f"{WARP}\n{code}"}):
        commit(day)
        assert assumed()[0].startswith(f"Assumed PyTorch {version}:")


@pytest.mark.parametrize(
    ("code", "version"),
    [
        ("torch.rfft(x, 1)", "0.4 to 1.7"),
        ("from torch._six import inf", "0.4 to 1.13"),
        ("try:\n    from torch._six import inf\nexcept ImportError:\n    pass", "0.4 or newer"),
        ("torch.rfft(x, 1), torch.autocast('cpu')", "1.10 or newer"),
    ],
)
def test_what_a_later_release_removed(code, version):
    with project({"main.py": f"{WARP}\n{code}"}):
        assert assumed()[0].startswith(f"Assumed PyTorch {version}:")


def test_an_open_range_is_said_and_ordinary_code_is_quiet():
    code = """
optimizer = torch.optim.Adam(nn.BatchNorm1d(4).parameters())
optimizer.zero_grad()
loss = model(x.masked_fill(mask, 0), index // 4, torch.load(path))
print(loss.item() / count, image.byte())
"""
    with project({"main.py": IMPORTS + code}) as folder:
        before = contents(folder)
        report = codemods.run(write=True, unsafe_fixes=True).to_json()
        assert (report["findings"], contents(folder)) == ([], before)
        assert "range is open" in report["assumed"][1]


@pytest.mark.parametrize(
    ("select", "code"),
    [
        ("NUM003", "beam = scores.topk(5)[1] / 4  # here"),
        ("NUM004", "level = x.gt(0) + x.gt(2)  # here"),
        ("NUM004", "keep = ~torch.ones(3).byte()  # here"),
        ("NUM004", "mask = ones.byte()\nf(mask)\ny = x.masked_fill(given, 0)  # here"),
        ("NUM006", "holder.data.resize_(3)  # here"),
        ("API009", "hits = ranked.t().eq(labels)[:5].view(-1)  # here"),
    ],
)
def test_in_an_open_range_what_depends_on_the_release_is_reported(select, code):
    assert_reports(select, f"loss.item()\n{code}", torch=None, unsafe=False)


@pytest.mark.parametrize(
    ("select", "last", "first_without", "before", "after"),
    [
        ("NUM002", "1.3", "1.4", "F.grid_sample(x, g)", "F.grid_sample(x, g, align_corners=True)"),
        ("NUM003", "1.5", "1.7", "x.long() / 2", "torch.div(x.long(), 2, rounding_mode='trunc')"),
        ("NUM003", "1.2", "1.3", "x.long() / 2.", "torch.div(x.long(), 2, rounding_mode='trunc')"),
        (
            "NUM003",
            "1.12",
            "1.13",
            "x.long() // 2",
            "torch.div(x.long(), 2, rounding_mode='trunc')",
        ),
        (
            "NUM004",
            "1.13",
            "2.1",
            "x.masked_fill(m.byte(), 0)",
            "x.masked_fill(m.byte().bool(), 0)",
        ),
        ("NUM004", "1.1", "1.2", "k = x.ge(1)\nk[i] = 2", "k = x.ge(1).byte()\nk[i] = 2"),
        ("NUM008", "1.13", "2.0", "net.zero_grad()", "net.zero_grad(set_to_none=False)"),
        ("API009", "1.6", "1.12", "x.t().eq(y).view(-1)", "x.t().eq(y).reshape(-1)"),
    ],
)
def test_a_rule_ends_with_its_change(select, last, first_without, before, after):
    assert_changes(select, before, after, torch=last)
    assert_unchanged(select, before, torch=first_without)


def test_a_fraction_that_was_cast_to_an_integer():
    code = """
        votes = torch.LongTensor([0, 1, 2])
        a = votes >= 1.5  # here
        b = votes > 1.5
        c = votes ** 0.5  # here
        d = votes % 2.5  # here
        e = votes.float() >= 1.5
    """
    assert_reports("NUM003", code, torch="1.0")
    assert_unchanged("NUM003", code, torch="1.8")


def test_a_module_dict_is_sorted_only_if_it_was():
    sort = "nn.ModuleDict(sorted({k: f() for k in names}.items()))"
    assert_changes("NUM023", "nn.ModuleDict({k: f() for k in names})", sort, torch="1.6")
    assert_unchanged("NUM023", "nn.ModuleDict({k: f() for k in names})", torch="1.7")
    assert_unchanged("NUM023", "nn.ModuleDict({'a': a, 'b': b}), nn.ModuleDict(x)", torch="1.6")


def test_an_element_that_is_kept_while_its_tensor_changes():
    code = "state = torch.ones(2)\nstate.mul_(2)\nhistory.append(state[0]{})"
    assert_changes("NUM014", code.format(""), code.format(".item()"))
    assert_unchanged("NUM014", code.format(""), torch="0.4")
    assert_unchanged("NUM014", "state = torch.ones(2)\nhistory.append(state[0])")


def test_a_sum_of_losses_that_is_indexed_in_numpy():
    code = """
        total = 0
        total += loss.data
        mean = torch.sqrt(total / 2).cpu().numpy()[0]  # here
        first = torch.sigmoid(scores.data).cpu().numpy()[0]
    """
    assert_reports("API004", code)


def test_a_returned_input_is_followed_through_several_functions():
    code = """
        class Tap(Function):
            @staticmethod
            def forward(ctx, x):
                return x{}

        def tap(x):
            return Tap.apply(x)

        def twice(x):
            y = tap(x * 2)
            return y

        twice(x).relu_()
    """
    assert_changes("FN009", code.format(""), code.format(".clone()"), torch="1.8")


def test_a_resize_of_data_is_mended_though_the_pin_was_raised_past_it():
    assert_changes("NUM006", "v.data.resize_(3)", "v.data = v.data.resize_(3)", torch="1.2")
