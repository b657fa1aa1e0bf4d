"""Lets a test read as before and after."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path
from textwrap import dedent

import pytest

from migrate import codemods

IMPORTS = """\
import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.autograd import Function, Variable
"""
START = "# The code under test:\n"


def tidy(code):
    return dedent(code).strip("\n") + "\n"


def write(folder, files):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else tidy(content).encode())


def contents(folder):
    files = (path for path in sorted(Path(folder).rglob("*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@contextmanager
def project(files):
    """Work inside a new folder that holds the files."""
    before = Path.cwd()
    with tempfile.TemporaryDirectory() as folder:
        write(folder, files)
        os.chdir(folder)
        try:
            yield Path(folder)
        finally:
            os.chdir(before)


def rewrite(select, code, *, torch="0.3", unsafe=True, beside=None):
    """The code after the usual imports, rewritten, and the findings left open in it."""
    files = {"main.py": IMPORTS + START + tidy(code), **(beside or {})}
    options = {"select": [select], "from_torch": torch, "unsafe_fixes": unsafe}
    with project(files) as folder:
        report = codemods.run(write=True, **options)
        assert not codemods.run(**options).changed, "a second run would change it again"
        result = (folder / "main.py").read_text("utf-8").partition(START)[2]
    return result, report.open_findings


def assert_changes(select, before, after, **options):
    assert rewrite(select, before, **options)[0].lstrip("\n") == tidy(after)


def assert_unchanged(select, code, **options):
    assert rewrite(select, code, **options) == (tidy(code), [])


def assert_reports(select, code, **options):
    """The code stays, with an open finding on just the lines that end in `# here`."""
    result, findings = rewrite(select, code, **options)
    lines = (IMPORTS + START + result).splitlines()
    assert result == tidy(code)
    assert findings
    assert {finding.line for finding in findings} == {
        number for number, line in enumerate(lines, 1) if line.endswith("# here")
    }


def table(cases):
    """Parametrize `code` and `case` from a list of cases for each rule's code."""
    rows = [
        pytest.param(code, case, id=f"{code}-{index}")
        for code, listed in cases.items()
        for index, case in enumerate(listed)
    ]
    return pytest.mark.parametrize(("code", "case"), rows)
