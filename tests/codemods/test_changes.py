"""Holds the table of changes to what each release of torch gave."""

import json
import runpy
from pathlib import Path

import pytest

from migrate.codemods import registry
from migrate.codemods.changes import Change
from migrate.codemods.versions import from_option, parse_release

FOLDER = Path(__file__).parents[2] / "fixtures" / "torch_releases"
CALLS = runpy.run_path(str(FOLDER / "calls.py"))
HEADINGS, is_close = CALLS["read"](), CALLS["is_close"]
RECORDED = json.loads((FOLDER / "results.json").read_text("utf-8"))
RELEASES = [parse_release(release) for release in RECORDED["releases"]]
MEASURED = [
    change
    for change in Change
    if parse_release(change.release) > RELEASES[0] and change is not Change.PYTHON_2
]


def under(heading):
    return [call for call in HEADINGS if HEADINGS[call] == heading]


def results(call):
    """What the call gave on each release, from the first that could run it."""
    changed_in = {parse_release(key): value for key, value in RECORDED["calls"][call].items()}
    found, last = {}, "raises"
    for release in RELEASES:
        last = changed_in.get(release, last)
        if found or last != "raises":
            found[release] = last
    return found


def old(call):
    return next(iter(results(call).values()))


def today(call):
    return results(call)[RELEASES[-1]]


def last_with_old_result(call):
    return max(release for release, result in results(call).items() if is_close(result, old(call)))


@pytest.mark.parametrize("change", MEASURED, ids=lambda change: change.name)
def test_a_change_has_the_release_that_running_shows(change):
    last_before = max(release for release in RELEASES if release < parse_release(change.release))
    calls = under(change.name)
    assert max(map(last_with_old_result, calls)) == last_before
    # What raises may have begun to earlier. Other numbers must all date from this release.
    for call in calls:
        assert today(call) == "raises" or last_with_old_result(call) == last_before, call


def test_schedulers_were_chained_in_one_early_release():
    change = Change.CHAINED_SCHEDULERS
    for release in [release for release in RELEASES if release < (2, 0, 0)]:
        version = from_option(".".join(map(str, release)))
        for call in under(change.name):
            assert version.predates(change) == is_close(results(call)[release], old(call))


def test_the_other_calls_are_under_the_right_heading():
    others = {"unchanged", "changed and changed back", "not in the table"}
    assert set(HEADINGS.values()) == others | {change.name for change in MEASURED}
    for call in under("unchanged"):
        assert all(is_close(result, old(call)) for result in results(call).values()), call
    for call in under("changed and changed back"):
        assert is_close(today(call), old(call)), call


def test_the_installed_torch_gives_what_the_newest_recorded_one_gave():
    """A failure here is a new change, which the table needs."""
    calls = [call for call in HEADINGS if HEADINGS[call] != "not in the table"]
    assert [call for call in calls if not is_close(CALLS["result_of"](call), today(call))] == []


def test_each_change_is_reported_under_a_rule():
    codes = {rule.code for rule in registry.all_rules()}
    assert {change.code for change in Change} <= codes
