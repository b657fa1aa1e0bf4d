"""`migrate codemod` as a tool: options, output, and what it does to files."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from rich.console import Console

from migrate import MigrateError, codemods
from migrate.cli import main
from migrate.codemods import runner, workers
from tests.codemods.tools import contents, write

ROOT = Path(__file__).parents[2]
OLD = b"import torch\nramp = torch.linspace(0, 1)\n"
NEW = b"import torch\nramp = torch.linspace(0, 1, steps=100)\n"
GONE = b"import torch\ntorch.pstrf(a)\n"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    folder = tmp_path / "repo"
    write(folder, {"a.py": OLD})
    monkeypatch.chdir(folder)
    return folder


def codemod(*arguments):
    return CliRunner().invoke(main, ["codemod", *arguments], catch_exceptions=False)


def as_json(*arguments):
    return json.loads(codemod("--format", "json", *arguments).stdout)


def test_prints_a_diff_and_changes_nothing(here):
    result = codemod()
    assert result.exit_code == 0
    assert result.stdout.startswith("--- a/a.py\n+++ b/a.py\n")
    assert "Would make 1 rewrite in 1 of 1 file" in result.stderr
    assert contents(here) == {"a.py": OLD}


def test_write_keeps_the_mode(here):
    (here / "a.py").chmod(0o750)
    assert codemod("--write").exit_code == 0
    assert contents(here) == {"a.py": NEW}
    assert (here / "a.py").stat().st_mode & 0o777 == 0o750


def test_check(here):
    result = codemod("--check")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "a.py:2:8: API013" in result.stderr
    write(here, {"a.py": NEW})
    assert codemod("--check").exit_code == 0


def test_an_open_finding_fails_the_run(here):
    write(here, {"b.py": GONE})
    result = codemod("--write")
    assert result.exit_code == 1
    assert "b.py:2:1: EXT005" in result.stderr


def test_lines_count_in_the_file_as_it_was(here):
    code = """
        import torch
        from torch.autograd import Function, Variable
        print 'start'
        class Factor(Function):
            def __init__(self, k):
                self.k = k
            def forward(self, x):
                y = net(Variable(x, volatile=True))
                return torch.pstrf(y * self.k)
        z = Factor(2)(torch.pstrf(a))
        """
    write(here, {"a.py": code})
    places = {(f["code"], f["line"], f["column"], f["fixed"]) for f in as_json()["findings"]}
    assert {("PY001", 3, 6, True), ("FN001", 4, 1, True), ("API003", 8, 17, True)} < places
    assert {("EXT005", 9, 16, False), ("EXT005", 10, 15, False)} < places


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_git_applies_the_diff(here):
    awkward = {
        "crlf.py": OLD.replace(b"\n", b"\r\n"),
        "no end.py": b"import torch\nif 1:\n\tramp = torch.linspace(0, 1)  # " + b"long " * 40,
        "sub/lätin.py": b"# coding: latin-1\n# \xe9\x0c\x1b\n" + OLD,
        "bom.py": b"\xef\xbb\xbf" + OLD,
    }
    write(here, awkward)
    twin = shutil.copytree(here, here.parent / "twin")
    subprocess.run(["git", "apply"], input=codemod().stdout_bytes, cwd=twin, check=True)
    assert len(as_json("--write")["changed"]) == 5
    assert contents(twin) == contents(here)


def test_a_terminal_gets_no_control_characters(here, capsys):
    class Terminal(io.TextIOWrapper):
        def isatty(self):
            return True

    write(here, {"a.py": b"# \x1b]0;title\x07\n" + OLD, "\x1b[2J.py": GONE})
    screen = Terminal(io.BytesIO(), write_through=True)
    codemods.run().show(Console(file=screen, color_system=None))
    shown = screen.buffer.getvalue().decode() + capsys.readouterr().err
    assert "\\x1b]0;title\\x07" in shown
    assert "\\x1b[2J.py" in shown
    assert "\x1b" not in shown


@pytest.mark.parametrize(
    ("arguments", "codes"),
    [
        (["--select", "API"], {"API013"}),
        (["--select", "api013,EXT005"], {"API013", "EXT005"}),
        (["--select", "lost-defaults"], {"API013"}),
        (["--ignore", "EXT", "--ignore", "NUM"], {"API013"}),
        (["--exclude", "sub/"], {"API013"}),
        (["--exclude", "*.py"], set()),
        (["sub"], {"EXT005"}),
    ],
)
def test_choosing_rules_and_files(here, arguments, codes):
    write(here, {"sub/b.py": GONE})
    assert {finding["code"] for finding in as_json(*arguments)["findings"]} == codes


@pytest.mark.parametrize(
    ("comment", "is_heeded"),
    [
        ("ignore", True),
        ("ignore[API013, NUM]", True),
        ("ignore[API]", True),
        ("ignore[NUM001]", False),
        ("ignored", False),
    ],
)
def test_suppression(here, comment, is_heeded):
    write(here, {"a.py": f"import torch\ntorch.linspace(\n    0, 1)  # migrate: {comment}"})
    assert bool(as_json()["findings"]) != is_heeded


def test_suppression_of_a_line_and_of_a_file(here):
    write(here, {"a.py": OLD + b"torch.logspace(0, 1)  # migrate: ignore\n"})
    write(here, {"b.py": b"# migrate: ignore-file\nprint 'a'\n" + GONE})
    assert [(f["path"], f["line"]) for f in as_json()["findings"]] == [("a.py", 2)]


def test_what_git_ignores_and_environments_are_skipped(here):
    files = {
        ".gitignore": "build/\n*_old.py\n!keep_old.py\n[",
        "sub/.gitignore": "/b.py",
        "env/pyvenv.cfg": "",
    }
    names = ["build/a.py", "x_old.py", "keep_old.py", "sub/b.py", "sub/deep/b.py", "env/a.py"]
    write(here, files | dict.fromkeys(names, OLD))
    assert as_json()["changed"] == ["a.py", "keep_old.py", "sub/deep/b.py"]
    assert as_json("x_old.py", "build")["changed"] == ["build/a.py", "x_old.py"]


def test_links_are_not_followed(here):
    write(here.parent, {"outside/b.py": OLD})
    (here / "folder").symlink_to(here.parent / "outside")
    (here / "b.py").symlink_to(here.parent / "outside" / "b.py")
    assert as_json("--write")["changed"] == ["a.py"]
    assert as_json("--write", "b.py")["changed"] == []
    assert contents(here.parent / "outside") == {"b.py": OLD}


@pytest.mark.parametrize(
    ("data", "line"),
    [
        (b"x = 1\ny = (2 3)\n", 2),
        (b"print 'a'\nx = 1\ny = (2 3)\n", 3),
        (b"x = '\xe9'\n", 1),
        (b"# coding: nonsense\n", 1),
        (b"x = 1\x00\n", 1),
        (b"x = " + b"(" * 500 + b")" * 500, 1),
    ],
)
def test_a_file_that_cannot_be_parsed_is_named_and_skipped(here, data, line):
    write(here, {"b.py": data})
    findings = as_json("--write")["findings"]
    assert [(f["code"], f["line"]) for f in findings if f["path"] == "b.py"] == [("ERR001", line)]
    assert contents(here) == {"a.py": NEW, "b.py": data}


def test_python_2_is_not_half_rewritten(here):
    write(here, {"a.py": b"print 'a'\n" + OLD})
    report = as_json("--ignore", "PY001")
    assert (report["changed"], [f["code"] for f in report["findings"]]) == ([], ["ERR001"])


def test_a_rewrite_that_would_not_compile_is_left_open(here):
    write(here, {"a.py": b"import torch\ntext = f'{torch.symeig(a)}'\ntorch.linspace(0, 1)\n"})
    fixed = {finding["code"]: finding["fixed"] for finding in as_json()["findings"]}
    assert fixed == {"API007": sys.version_info >= (3, 12), "API013": True}


def test_a_failed_write_changes_no_file(here, monkeypatch):
    write(here, {"b.py": OLD, "c.py": OLD})
    replace = os.replace

    def fail_on_b(source, target):
        if Path(target).name == "b.py":
            raise OSError(28, "No space left on device")
        replace(source, target)

    monkeypatch.setattr(os, "replace", fail_on_b)
    result = codemod("--write")
    assert result.exit_code == 2
    assert "b.py: cannot write it" in result.stderr
    assert contents(here) == dict.fromkeys(["a.py", "b.py", "c.py"], OLD)


def test_an_edit_made_during_the_run_is_not_lost(here, monkeypatch):
    port = runner.port_functions

    def edit_meanwhile(*arguments):
        write(here, {"a.py": GONE})
        return port(*arguments)

    monkeypatch.setattr(runner, "port_functions", edit_meanwhile)
    with pytest.raises(MigrateError, match="changed during the run"):
        codemods.run(write=True)
    assert contents(here) == {"a.py": GONE}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing"], "missing: no such file"),
        (["notes.md"], "not a Python file"),
        (["--select", "XYZ"], "no rule has this code"),
        (["--explain", "XYZ"], "no rule has this code"),
        (["--write", "--check"], "Give one of them"),
    ],
)
def test_bad_usage(here, arguments, message):
    write(here, {"notes.md": ""})
    result = codemod(*arguments)
    assert result.exit_code == 2
    assert message in result.stderr


def test_explain():
    assert "set_to_none=False" in codemod("--explain", "NUM008").stdout
    assert "NUM008  zero-grad" in codemod("--explain", "all").stdout
    assert as_json("--explain", "FN001")["rules"][0]["name"] == "old-function"


def test_workers_give_what_one_process_gives(here, monkeypatch):
    for name in ("py2-implicit-relative-import", "fn-inheritance", "own-api-masks"):
        shutil.copytree(ROOT / "fixtures" / "codemod" / name, here / name)
    alone = codemods.run()
    monkeypatch.setattr(workers, "WORTH_SHARING", 0)
    shared = codemods.run()
    assert (shared.diff(), shared.findings) == (alone.diff(), alone.findings)


def test_imports_neither_torch_nor_the_users_code(here):
    shutil.copytree(ROOT / "fixtures" / "codemod" / "py2-statements", here, dirs_exist_ok=True)
    trap = "open('imported', 'w')\n" + "# filler, so that workers start\n" * 1000
    names = ["libcst", "fissix", "difflib", "pickle", "multiprocessing", "click", "torch"]
    write(here, {f"{name}.py": trap for name in names})
    command = [sys.executable, "-X", "importtime", "-m", "migrate", "codemod"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "_RepeatFunction.apply" in done.stdout
    assert "| torch" not in done.stderr.replace("  ", "")
    assert not (here / "imported").exists()


def test_the_pre_commit_hook_runs_the_command(here):
    hook = (ROOT / ".pre-commit-hooks.yaml").read_text("utf-8")
    entry, arguments = (re.search(rf"{key}: \[?([^]\n]*)", hook)[1] for key in ("entry", "args"))
    assert CliRunner().invoke(main, [*entry.split()[1:], arguments, "a.py"]).exit_code == 0
    assert contents(here) == {"a.py": NEW}
