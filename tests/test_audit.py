"""`migrate audit`. Each run starts a Python with torch, so one script holds many cases."""

import json
import re
from textwrap import dedent

import pytest
import torch
from click.testing import CliRunner

from migrate.audit.habits import habit_behind
from migrate.cli import main

DIFFERS = """
    import os, sys
    import torch
    import torch.nn.functional as F
    from layers import Twice

    assert sys.argv[1:] == ["--format", "-x"]
    os.chdir("/")
    column, row, ids = torch.ones(3, 1), torch.ones(3), torch.tensor([-3, 4])
    for _ in range(2):
        column + row  # NUM016
    torch.nn.MSELoss()(column, row)  # NUM015
    ids / 2  # NUM003
    ids // 2  # NUM003
    ids * 0.5  # NUM003
    (row > 0) + (row > 1)  # NUM004
    (row > 0).numpy()  # NUM004
    image = torch.ones(1, 1, 2, 2)
    F.grid_sample(image, torch.ones(1, 2, 2, 2))  # NUM002
    torch.nn.Upsample(scale_factor=2, mode="bilinear")(image)  # NUM001
    torch.arange(3)  # NUM009

    column + torch.ones(2), column + column, row[None] + row, row / 2, ids.abs() // 2
    torch.div(ids, 2, rounding_mode="trunc"), torch.arange(3).long(), ids.sum() * 0.5
    F.interpolate(image, scale_factor=2), F.interpolate(image, 4, None, "bilinear", True)
    ids / 2  # migrate: ignore[NUM003]
    print("mine")
    Twice.apply(torch.ones(2, 2, requires_grad=True)).sum().backward()
"""
LAYERS = """
    import torch

    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return 2 * x

        @staticmethod
        def backward(ctx, grad):
            grad.long() / 2  # NUM003
            return 2 * grad.reshape(-1)
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def audit(*arguments):
    return CliRunner().invoke(main, ["audit", *arguments], catch_exceptions=False)


def test_each_line_is_named_once_and_so_is_the_habit_that_stops_the_script(here, capfd):
    files = {"train.py": dedent(DIFFERS), "layers.py": dedent(LAYERS), "json.py": "1 / 0"}
    for name, text in files.items():
        (here / name).write_text(text)
    result = audit("--format", "json", "train.py", "--format", "-x")
    report = json.loads(result.stdout)
    assert [(f["path"], f["line"], f["code"]) for f in report["findings"]] == sorted(
        (name, number, mark[1])
        for name, text in files.items()
        for number, line in enumerate(text.splitlines(), 1)
        if (mark := re.search(r"# (NUM\d+)", line))
    )
    stopped = report["stopped"]
    assert (stopped["path"], stopped["line"], stopped["code"]) == ("layers.py", 12, "FN011")
    assert (result.exit_code, report["ok"], report["script_status"]) == (1, False, 1)
    assert "executes your code" in result.stderr
    assert "mine" in capfd.readouterr().err


def test_the_recorded_version_decides_what_differs(here):
    (here / "migrate.toml").write_text('from-torch = "0.4"')
    (here / "a.py").write_text("import torch\ntorch.ones(3, 1) + torch.ones(3)\nexit(0)")
    result = audit("a.py")
    assert result.exit_code == 0
    assert "Code that did not run was not checked" in result.stdout


def test_what_cannot_be_audited_is_refused(here):
    (here / "requirements.txt").write_text("torch==2.1")
    (here / "a.py").write_text("")
    for script, message in [("missing.py", "not a Python script"), ("a.py", "--from-torch")]:
        result = audit(script)
        assert (result.exit_code, message in result.stderr) == (2, True)


def leaf(*shape):
    return torch.ones(shape, requires_grad=True)


@pytest.mark.parametrize(
    ("code", "fails"),
    [
        ("API004", lambda: leaf(2).sum()[0]),
        ("API004", lambda: torch.cat([leaf(2).sum()])),
        ("API009", lambda: (leaf(2, 3).t() * 2).view(-1)),
        ("API017", lambda: leaf(2).sum().backward(torch.ones(1))),
        ("API018", lambda: torch.nn.BatchNorm2d(2)(leaf(2, 2))),
        ("API019", lambda: torch.optim.lr_scheduler.StepLR(None, 1, verbose=True)),
        ("FN008", lambda: leaf(2).resize_(1)),
        ("NUM003", lambda: leaf(2)[torch.arange(2) / 2]),
        ("NUM004", lambda: 1 - (leaf(2) > 0)),
        ("NUM004", lambda: leaf(2).masked_fill(torch.ones(2).byte(), 0)),
        ("NUM014", lambda: {1: 2}[torch.tensor(1)]),
        ("NUM015", lambda: torch.nn.BCELoss()(leaf(2, 1), torch.ones(2))),
        ("NUM016", lambda: leaf(2, 3) + leaf(3, 2)),
        ("PY005", lambda: filter(None, [1])[0]),
        ("PY006", lambda: leaf(4).view(4 / 2, 2)),
        ("PY006", lambda: range(4 / 2)),
        (None, lambda: 1 / 0),
    ],
)
def test_the_habit_behind_a_real_error(code, fails):
    with pytest.raises(Exception) as caught:
        fails()
    assert (habit_behind(f"{caught.typename}: {caught.value}") or [None])[0] == code
