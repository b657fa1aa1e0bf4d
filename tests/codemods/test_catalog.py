"""The rules' own examples, and the page that is made of them."""

from pathlib import Path

import pytest

from migrate.codemods import catalog, registry
from tests.codemods.tools import assert_changes, rewrite

RULES = [rule for rule in registry.all_rules() if rule.example.language == "python"]
NEEDS_A_PACKAGE = "PY004"  # see test_python2_rules.py


@pytest.mark.parametrize(
    "rule",
    [r for r in RULES if r.code != NEEDS_A_PACKAGE and not r.example.needs_run],
    ids=lambda r: r.code,
)
def test_example(rule):
    example = rule.example
    select, beside = rule.code, {}
    if rule.code.startswith("PY"):
        select, beside = f"PY001,{rule.code}", {"old.py": "print 'two'"}
    if example.after:
        assert_changes(
            select, example.before, example.after, torch=example.from_torch, beside=beside
        )
    else:
        _, findings = rewrite(select, example.before, torch=example.from_torch)
        assert [finding.code for finding in findings] == [rule.code]


def test_the_page_of_rules_is_current():
    page = Path(__file__).parents[2] / "docs" / "codemod-rules.md"
    assert page.read_text("utf-8") == catalog.markdown() + "\n", (
        "run: python -m migrate.codemods > docs/codemod-rules.md"
    )


def test_a_code_is_given_out_once():
    with pytest.raises(ValueError, match="two rules"):
        registry.register("FN001", "Again.", registry.Example("pass"), module="again")
