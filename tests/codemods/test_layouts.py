"""Every rule's cases, laid out in other ways, give the same code and lose no comment."""

import ast
import re
from collections import Counter

import pytest

from migrate import codemods
from migrate.codemods import registry
from migrate.codemods.index.module import syntax_error
from tests.codemods import test_api_rules, test_number_rules, test_python2_rules, test_repo_rules
from tests.codemods.layouts import LAYOUTS
from tests.codemods.test_projects import CASES, FIXTURES
from tests.codemods.tools import IMPORTS, contents, project, tidy


def cases_of_rules():
    for rule in registry.all_rules():
        example = rule.example
        found = [(example.from_torch, example.before)]
        for tests in (test_api_rules, test_python2_rules):
            found += [("0.3", case[0]) for case in tests.CHANGES.get(rule.code, ())]
        for tests in (test_number_rules, test_repo_rules):
            found += [case[:2] for case in tests.CHANGES.get(rule.code, ())]
        yield pytest.param(rule.code, found, id=rule.code)


def outcome(files, **options):
    """Each file's syntax tree, the findings, and the comments that a layout put in."""
    with project(files) as folder:
        report = codemods.run(write=True, unsafe_fixes=True, **options)
        texts = {name: data for name, data in contents(folder).items() if name.endswith(".py")}
    trees = {name: ast.unparse(ast.parse(data)) for name, data in texts.items()}
    findings = Counter((f.code, f.fixed) for f in report.findings)
    return trees, findings, set(re.findall(rb"# note \d+", b"".join(texts.values())))


def assert_layout_does_not_matter(texts, others, **options):
    trees, findings, _ = outcome({**others, **texts}, **options)
    for layout in LAYOUTS:
        laid_out = {name: layout(text) for name, text in texts.items()}
        notes = set(re.findall(rb"# note \d+", "".join(laid_out.values()).encode()))
        assert outcome({**others, **laid_out}, **options) == (trees, findings, notes)


@pytest.mark.parametrize(("code", "cases"), list(cases_of_rules()))
def test_rule(code, cases):
    is_python = code.startswith("PY")
    others = {"old.py": "print 'two'"} if is_python else {}
    for torch, before in cases:
        # `print >> f` parses by chance: it is a statement, and cannot be put in brackets.
        if not syntax_error(text := IMPORTS + tidy(before)) and "print >>" not in text:
            select = [code, "PY001"] if is_python else [code]
            assert_layout_does_not_matter(
                {"main.py": text}, others, select=select, from_torch=torch
            )


def parses(name):
    paths = (FIXTURES / name).rglob("*.py")
    return not name.startswith("file-") and not any(
        syntax_error(p.read_text("utf-8")) for p in paths
    )


@pytest.mark.parametrize("name", list(filter(parses, CASES)))
def test_project(name):
    files = contents(FIXTURES / name)
    texts = {path: data.decode() for path, data in files.items() if path.endswith(".py")}
    assert_layout_does_not_matter(texts, files)
