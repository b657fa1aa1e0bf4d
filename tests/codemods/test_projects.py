"""Whole projects: rewritten, run, and held to what they printed on the old PyTorch."""

import json
import shutil
from pathlib import Path

import pytest

from migrate import codemods
from tests.codemods.tools import contents

FIXTURES = Path(__file__).parents[2] / "fixtures" / "codemod"
CASES = {
    path.parent.name: json.loads(path.read_bytes()) for path in sorted(FIXTURES.glob("*/case.json"))
}


def expecting(outcome):
    names = [name for name, case in CASES.items() if case["expect"] == outcome]
    assert names
    return pytest.mark.parametrize("name", names)


@pytest.fixture
def folder(name, tmp_path, monkeypatch):
    copy = shutil.copytree(FIXTURES / name, tmp_path / "project")
    monkeypatch.chdir(copy)
    return copy


def roughly(value):
    if isinstance(value, dict):
        return {key: roughly(item) for key, item in value.items()}
    if isinstance(value, list):
        return [roughly(item) for item in value]
    return pytest.approx(value, rel=1e-5, abs=1e-6) if isinstance(value, float) else value


@expecting("rewritten")
def test_prints_its_old_numbers(name, folder, run_main):
    before = contents(folder)
    report = codemods.run(write=True)
    again = codemods.run(write=True)
    assert not again.rewrites
    assert sorted(f.code for f in again.open_findings) == sorted(
        f.code for f in report.open_findings
    )
    if any("--unsafe-fixes" in finding.message for finding in report.open_findings):
        codemods.run(write=True, unsafe_fixes=True)

    assert run_main(folder) == roughly(json.loads(before["expected.json"]))
    for path in before:
        new = (folder / path).read_bytes()
        assert new.startswith(b"\xef\xbb\xbf") == before[path].startswith(b"\xef\xbb\xbf")
        assert new.count(b"\r\n") == (new.count(b"\n") if b"\r\n" in before[path] else 0)
        assert new.endswith(b"\n") == before[path].endswith(b"\n")
        if b"\n\t" in before[path] and b"\n " not in before[path]:
            assert b"\n " not in new


@expecting("reported")
def test_is_reported(name, folder):
    findings = codemods.run(write=True).to_json()["findings"]
    places = {
        f"{finding['path']}:{finding['line']}" for finding in findings if not finding["fixed"]
    }
    assert places & {CASES[name]["at"], *CASES[name].get("also_at", ())}


@expecting("unchanged")
def test_is_left_alone(name, folder):
    before = contents(folder)
    assert not codemods.run(write=True, unsafe_fixes=True).findings
    assert contents(folder) == before
