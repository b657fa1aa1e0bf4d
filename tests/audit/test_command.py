"""The command around the run. Each run starts a Python with torch, so a script holds many cases."""

import json
import signal
import subprocess
import sys
from functools import partial
from textwrap import dedent

import pytest
from click.testing import CliRunner

from migrate.cli import main

DRIVER = """
    import os, sys, torch
    sys.path.insert(0, os.getcwd())
    import model

    assert sys.argv[1:] == ["--format", "-x"]
    os.chdir("/")
    torch.tensor([3]) / 2
    net = model.build()
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    while True:
        loss = net(torch.ones(1, 1, device="cuda:0").to("cuda").cuda()).sum()
        loss.backward()
        optimizer.step()
        print("step", model.show(loss))
"""
MODEL = """\
# -*- coding: latin-1 -*-
import torch

def build():
\ttorch.cuda.set_device(0)
\ttorch.cuda.FloatTensor(1).type('torch.cuda.LongTensor')
\treturn torch.nn.Linear(1, 1).cuda().to(torch.device('cuda'))

def show(loss):
\treturn 'é', loss.data[0]  # é
"""
STOPS = """
    import argparse, torch

    torch.ones(2).sum()[0]
    torch.save(argparse.Namespace(), "options.pt")
    torch.load("options.pt")
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


def audit(*arguments):
    return CliRunner().invoke(main, ["audit", *arguments], catch_exceptions=False)


def test_the_diff_covers_only_the_project_and_the_run_ends_after_its_steps(here, capfd):
    before = MODEL.replace("\n", "\r\n").encode("latin-1")
    (here / "model.py").write_bytes(before)
    (here / "json.py").write_text("1 / 0")
    (here.parent / "driver.py").write_text(dedent(DRIVER))
    result = audit("--from-torch", "0.4.1", "--steps", "2", "../driver.py", "--format", "-x")
    assert result.exit_code == 1
    assert "executes your code" in result.stderr
    assert capfd.readouterr().err.count("step (") == 2
    shown = " ".join(result.stdout_bytes.decode("latin-1").split())
    assert "model.py:10: API004 [fixable]" in shown
    assert "driver.py:8: NUM003 Before" in shown and "outside the project" in shown
    assert "ended after 2 steps" in shown
    assert (here / "model.py").read_bytes() == before
    assert not (here / "__pycache__").exists()

    subprocess.run(["git", "apply"], input=result.stdout_bytes, check=True)
    assert (here / "model.py").read_bytes() == before.replace(b"data[0]", b"item()")
    assert 'from-torch = "0.4.1"' in (here / "migrate.toml").read_text()


def test_a_file_is_not_unpickled_without_consent_and_what_ran_before_is_mended(here):
    (here / "migrate.toml").write_text('from-torch = "0.3"\nfrom-python = "3"\n')
    (here / "a.py").write_text(dedent(STOPS))
    result = audit("--write", "--format", "json", "a.py")
    report = json.loads(result.stdout)
    stopped = report["stopped"]
    assert (stopped["path"], stopped["line"], stopped["code"]) == ("a.py", 6, "API010")
    assert "--unsafe-fixes" in stopped["message"]
    assert (result.exit_code, report["ok"], report["script_status"]) == (1, False, 1)
    assert (here / "a.py").read_text() == dedent(STOPS).replace("[0]", ".item()")


def test_the_codemod_explains_an_error_that_is_no_habit_of_a_call(here):
    (here / "a.py").write_text("import torch\nfrom torch.utils.ffi import create_extension\n")
    stopped = json.loads(audit("--from-torch", "0.3", "--format", "json", "a.py").stdout)["stopped"]
    assert (stopped["line"], stopped["code"]) == (2, "EXT001")
    assert stopped["error"].startswith("ModuleNotFoundError")


def test_an_error_is_not_put_down_to_a_change_of_numbers(here):
    tie = "torch.zeros(2, requires_grad=True).max().item()"
    (here / "a.py").write_text(f"import torch\n{tie}\ntorch.optim.Adam([])\n")
    report = json.loads(audit("--from-torch", "0.4", "--format", "json", "a.py").stdout)
    assert (report["stopped"]["line"], report["stopped"]["code"], report["findings"]) == (
        3,
        None,
        [],
    )


def test_ctrl_c_ends_the_script_and_keeps_its_edits(here):
    press = "os.kill(os.getppid(), signal.SIGINT)\nsignal.raise_signal(signal.SIGINT)\n"
    (here / "a.py").write_text(f"import os, signal, torch\ntorch.ones(1).sum()[0]\n{press}")
    command = [sys.executable, "-m", "migrate", "audit", "--write", "--from-torch", "0.3", "a.py"]
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job does not
    assert subprocess.run(command, capture_output=True, preexec_fn=listen).returncode == 1
    assert "torch.ones(1).sum().item()" in (here / "a.py").read_text()


def test_what_cannot_be_audited_is_refused(here):
    (here / "requirements.txt").write_text("torch==2.1")
    (here / "a.py").write_text("")
    for script, message in [("missing.py", "not a Python script"), ("a.py", "--from-torch")]:
        result = audit(script)
        assert (result.exit_code, message in result.stderr) == (2, True)
