"""`migrate diff`, and the causes that it and `check` name."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

import migrate
from migrate.numerics.causes import likely_cause
from tests.replay import GOLDEN

GROUPED = GOLDEN.parent / "scenarios" / "grouped-conv"


def test_the_grouped_convolution_is_shifted_by_two_rows(run, tmp_path):
    files = [GROUPED / f"output-{name}.t7" for name in ("good", "shifted", "rounding")]
    shifted = run("diff", files[0], files[1], "--html", tmp_path / "diff.html")
    assert shifted.exit_code == 1 and "moved 2 rows down" in shifted.stdout
    assert (tmp_path / "diff.html").read_text().count("<img") == 3
    rounding = run("diff", files[0], files[2])
    assert rounding.exit_code == 0 and "rounding only" in rounding.stdout


CHANGES = {
    "moved 3 columns left": lambda x: x.roll(-3, 3),
    "moved 1 row down and 2 columns right": lambda x: F.pad(x, (2, -2, 1, -1)),
    "moved 1 along axis 1 forward": lambda x: x.roll(1, 1),
    "new = old.permute(0, 1, 3, 2)": lambda x: x.mT,
    "new = old.permute(0, 2, 3, 1)": lambda x: x.permute(0, 2, 3, 1),
    "as between RGB and BGR": lambda x: x.flip(1),
    "axis 3 is reversed": lambda x: x.flip(3),
    "a constant scale: new = old * 255": lambda x: x * 255,
    "a constant scale: new = old * 0.0039216": lambda x: x / 255,
    "a constant offset: new = old - 0.5": lambda x: x - 0.5,
    "new = old * 2 - 1": lambda x: x * 2 - 1,
    "offset for each index of axis 1": lambda x: x - torch.tensor([1, 2, 4]).view(3, 1, 1),
    "only the border is wrong, 2 elements deep": lambda x: F.pad(x[..., 2:-2, 2:-2], [2] * 4),
    "lacks 1 row and 1 column at the end": lambda x: x[..., :-1, :-1],
    "the same values, shaped 2x432": lambda x: x.flatten(1),
    "the same values in another order": lambda x: x.flatten()[torch.randperm(864)].view_as(x),
    "rounding only: the old values, rounded to bfloat16": lambda x: x.bfloat16().float(),
}


@pytest.mark.parametrize("cause", CHANGES)
def test_a_cause_is_named(cause):
    old = torch.randn(2, 3, 12, 12)
    assert cause in likely_cause(old, CHANGES[cause](old), 1e-4)


@pytest.mark.parametrize("cause", [cause for cause in CHANGES if "border" not in cause])
def test_a_cause_that_leaves_an_element_unexplained_is_not_named(cause):
    old = torch.randn(2, 3, 12, 12)
    new = CHANGES[cause](old).clone()
    new[tuple(size // 2 for size in new.shape)] *= -7
    assert likely_cause(old, new, 1e-4) is None


def test_no_pattern_is_read_into_noise_or_flat_data():
    flat = torch.ones(1, 1, 8, 8)
    spotted = flat.clone()
    spotted[0, 0, 0, 3] = 2
    assert likely_cause(flat, spotted, 1e-4) is None
    assert likely_cause(torch.randn(1), torch.randn(1), 1e-4) is None
    for shape in [(2,), (3,), (2, 2), (5, 3), (2, 3, 9, 9)] * 20:
        assert likely_cause(torch.randn(shape), torch.randn(shape), 1e-4) is None


def diff(run, *words):
    result = run("diff", *words, "--format", "json")
    return result.exit_code, json.loads(result.stdout)


def test_formats_can_be_mixed_and_the_printed_tolerance_passes(run, tmp_path):
    old = torch.arange(12.0).view(3, 4)
    new = old.clone()
    new[1, 2] += 0.123
    np.save(tmp_path / "a.npy", old.numpy())
    save_file({"anything": new}, tmp_path / "b.safetensors")
    files = tmp_path / "a.npy", tmp_path / "b.safetensors"
    text = run("diff", *files).stdout
    assert "1 of 12 elements wrong; a tolerance of 0.012 would pass" in text
    assert "worst at [1, 2]: old 6, new 6.123" in text
    assert [run("diff", *files, "--tolerance", t).exit_code for t in (0.012, 0.011)] == [0, 1]


def test_nested_values_are_compared_by_name(run, tmp_path):
    x, nan = torch.randn(3), torch.tensor([1, torch.nan, torch.inf])
    migrate.save(tmp_path / "a.t7", {"out": [x, {"loss": 0.5}], "odd": nan, "gone": x, "id": "a"})
    torch.save({"out": (x, {"loss": torch.tensor(0.75)}), "odd": nan, "id": "a"}, tmp_path / "b.pt")
    status, report = diff(run, tmp_path / "a.t7", tmp_path / "b.pt")
    verdicts = {entry["name"]: entry["ok"] for entry in report["tensors"]}
    assert verdicts == {"out/0": True, "out/1/loss": False, "odd": True, "gone": False, "id": True}
    assert status == 1 and not report["ok"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([1.0, 2.0], [1.0, np.nan]),
        ([np.inf, 2.0], [-np.inf, 2.0]),
        ([2**60], [2**60 + 1]),
        ([0.0], [1e-9]),
    ],
)
def test_what_no_scale_excuses(run, tmp_path, old, new):
    np.save(tmp_path / "a.npy", old)
    np.save(tmp_path / "b.npy", new)
    status, report = diff(run, tmp_path / "a.npy", tmp_path / "b.npy")
    assert status == 1 and report["tensors"][0]["finding"]["wrong"] == 1


def test_comparing_nothing_is_refused(run, tmp_path):
    migrate.save(tmp_path / "a.t7", {"name": "text", "empty": torch.empty(0)})
    status, report = diff(run, tmp_path / "a.t7", tmp_path / "a.t7")
    assert status == 2 and "no numbers to compare" in report["error"]
