"""One project holds every case, since each audit starts a Python with torch."""

import json
import runpy
import warnings
from pathlib import Path

import pytest
from click.testing import CliRunner

from migrate.audit.habits import HABITS
from migrate.cli import main
from migrate.codemods import registry
from migrate.codemods.changes import Change
from tests.audit.cases import CASES, HEAD, WITH_HELPERS

RELEASES = Path(__file__).parents[2] / "fixtures" / "torch_releases"
CALLS = runpy.run_path(str(RELEASES / "calls.py"))
RESULTS = json.loads((RELEASES / "results.json").read_text("utf-8"))["calls"]

# No single call shows these, so they have no habit.
UNTOLD = {
    "shown by a name in the source, which the codemod reads": """
        TENSOR_TYPE VARIABLES VOLATILE GRADIENT_NORM PYTHON_2 FFI SIX LAPACK_NAMES LINEAR_ALGEBRA
        FOURIER ZERO_GRADIENTS DOWNLOAD_HELPERS INTERNALS STFT_ARGUMENTS""",
    "a matter of random draws, reported once by the codemod": "BATCH_NORM_SCALE",
    "told where the tensor is used, as another change": "BOOL_DATA TENSOR_FLOOR_DIVISION",
    "shown by how a scheduler is made, which the codemod reads": """
        RESUMED_EPOCH RESUMED_RATE SECOND_SCHEDULER""",
}
TOLD = {habit.change for habit in HABITS} - {None}
# The helpers of calls.py stand outside the project, so nothing in them is edited.
IN_HELPERS = ("rates(", "trained(")
# What the old release gave here is lost only in the way that it prints.
PRINTS_OTHERWISE = ("str(m.tolist())", "isinstance(m, B)", "train('yes')")

RUNNER = """
import glob, runpy, warnings
warnings.simplefilter("ignore")
names = runpy.run_path({calls!r})["NAMES"]
for path in sorted(glob.glob("case_*.py")):
    runpy.run_path(path)
for path in sorted(glob.glob("call_*.py")):
    try:
        runpy.run_path(path, names)
    except Exception:
        pass
"""


def first_result(call):
    """The first release that could run a call, and what it gave."""
    return next((release, r) for release, r in RESULTS[call].items() if r != "raises")


MEASURED = [call for call, heading in CALLS["read"]().items() if heading in {c.name for c in TOLD}]


def audit():
    options = ["--write", "--unsafe-fixes", "--format", "json"]
    result = CliRunner().invoke(main, ["audit", *options, "run.py"], catch_exceptions=False)
    return json.loads(result.stdout)


@pytest.fixture
def audited(tmp_path, monkeypatch):
    """The project after one audit, and the report."""
    folder = tmp_path
    monkeypatch.chdir(folder)
    settings = ['from-torch = "1.0"', 'from-python = "3"', "[files]"]
    for name, case in (CASES | WITH_HELPERS).items():
        (folder / f"case_{name}.py").write_text(HEAD + case.before + "\n")
        age = f'from-torch = "{case.torch}", from-python = "{case.python}"'
        settings.append(f'"case_{name}.py" = {{{age}}}')
    for index, call in enumerate(MEASURED):
        *statements, last = call.split(" ; ")
        (folder / f"call_{index}.py").write_text(HEAD + "\n".join([*statements, f"r = {last}\n"]))
        settings.append(f'"call_{index}.py" = {{from-torch = "{first_result(call)[0]}"}}')
    (folder / "migrate.toml").write_text("\n".join(settings) + "\n")
    (folder / "run.py").write_text(RUNNER.format(calls=str(RELEASES / "calls.py")))
    report = audit()
    assert report["script_status"] == 0, report["stopped"]
    return folder, report


def left_open(report, name):
    return tuple(f["code"] for f in report["findings"] if f["path"] == name and not f["fixed"])


def result_of(path, names=None):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return CALLS["shown"](runpy.run_path(str(path), names)["r"])


def test_each_case_gets_its_edits_and_the_old_result(audited, subtests):
    folder, report = audited
    for name, case in (CASES | WITH_HELPERS).items():
        with subtests.test(name):
            path, expected = folder / f"case_{name}.py", case.before
            for old, new in case.edits.items():
                assert expected.count(old) == 1, old
                expected = expected.replace(old, new)
            assert path.read_text().endswith(f"\n{expected}\n")
            assert name in WITH_HELPERS or path.read_text() == f"{HEAD}{expected}\n"
            assert left_open(report, path.name) == case.left_open
            assert CALLS["is_close"](result_of(path), CALLS["shown"](case.r))

    with subtests.test("a recorded call gives the old result, is named, or raises"):
        for index, call in enumerate(MEASURED):
            path = folder / f"call_{index}.py"
            if left_open(report, path.name) or any(
                w in call for w in IN_HELPERS + PRINTS_OTHERWISE
            ):
                continue
            try:
                result = result_of(path, CALLS["NAMES"])
            except (RuntimeError, ValueError, TypeError):
                assert path.name not in report["changed"], call
                continue
            assert CALLS["is_close"](result, first_result(call)[1]), call

    with subtests.test("each measured change is named"):
        messages = " ".join(finding["message"] for finding in report["findings"])
        headings = {CALLS["read"]()[call] for call in MEASURED}
        unnamed = {name for name in headings if Change[name].description not in messages}
        assert unnamed == set()

    with subtests.test("a second run changes nothing"):
        again = audit()
        assert (again["changed"], again["settings"], again["script_status"]) == ([], [], 0)


def test_every_change_that_a_run_can_tell_has_a_habit():
    untold = {Change[name] for names in UNTOLD.values() for name in names.split()}
    assert set(Change) - TOLD == untold


def test_each_habit_has_advice_and_the_code_of_a_rule():
    of_python = {habit.code for habit in HABITS if not habit.change}
    assert of_python <= {rule.code for rule in registry.all_rules()}
    assert all(habit.message.rstrip().endswith(".") for habit in HABITS)
