"""The safe fixes change nothing in installed packages, which work as they are.

Each part is a project of its own, so that most have no sign of their age to protect them.
`MIGRATE_ALL_PACKAGES=1` takes everything that is installed, which needs some minutes.
"""

import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

from migrate import codemods

INSTALLED = Path(find_spec("torch").origin).parents[1]
# mpmath and sympy have leftovers of Python 2.
PARTS = [
    "fsspec",
    "jinja2",
    "mpmath",
    "sympy/plotting",
    "sympy/testing",
    "torch/autograd",
    "torch/distributions",
    "torch/nn",
    "torch/optim",
    "torch/utils/data",
]
IN_PYTHON_2 = "fissix"  # it ships its test data
if os.environ.get("MIGRATE_ALL_PACKAGES"):
    FOLDERS = [*INSTALLED.iterdir(), *(INSTALLED / "torch").iterdir()]
    PARTS = sorted(
        folder.relative_to(INSTALLED).as_posix()
        for folder in FOLDERS
        if folder.name != IN_PYTHON_2 and any(folder.rglob("*.py"))
    )


@pytest.mark.parametrize("part", PARTS)
def test_no_safe_fix_applies(part, tmp_path):
    files = list((INSTALLED / part).rglob("*.py"))
    for file in files:
        copy = tmp_path / file.relative_to(INSTALLED)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    report = codemods.run([tmp_path])
    assert report.files == len(files) > 0
    assert [(f.path.name, f.line, f.code) for f in report.findings if f.fixed] == []
    assert not report.rewrites
