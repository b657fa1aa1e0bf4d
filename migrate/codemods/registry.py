"""The rules by code. A file in rules/ registers its own, so adding one touches nothing else."""

import inspect
import pkgutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from textwrap import dedent

from migrate.codemods.file import File
from migrate.codemods.findings import Match
from migrate.errors import MigrateError

Check = Callable[[File], Iterator[Match]]

_RULES: dict[str, "Rule"] = {}


@dataclass(frozen=True)
class Example:
    """Shown by `--explain` and in the docs, and run by the tests. No `after`: only reported."""

    before: str
    after: str = ""
    from_torch: str = "0.3"


@dataclass(frozen=True)
class Rule:
    code: str
    name: str
    explanation: str
    example: Example
    needles: tuple[str, ...] = ()  # a file with none of these cannot match, and is not parsed
    check: Check | None = None  # None for a rule that the runner applies as a step of its own

    @property
    def summary(self) -> str:
        return self.explanation.partition("\n")[0]


def register(code: str, explanation: str, example: Example, *, module: str) -> Rule:
    """Register a rule that is a step of the runner."""
    return _add(code, module, explanation, example)


def rule(code: str, example: Example, *, needles: Iterable[str]) -> Callable[[Check], Check]:
    """Register a function that checks one file. Its docstring is the rule's explanation."""

    def decorate(check: Check) -> Check:
        _add(code, check.__module__, check.__doc__ or "", example, tuple(needles), check)
        return check

    return decorate


def _add(
    code: str,
    module: str,
    explanation: str,
    example: Example,
    needles: tuple[str, ...] = (),
    check: Check | None = None,
) -> Rule:
    if code in _RULES:
        raise ValueError(f"two rules have the code {code}")
    before, after = (dedent(text).strip("\n") for text in (example.before, example.after))
    name = module.rpartition(".")[2].replace("_", "-")
    example = Example(before, after, example.from_torch)
    _RULES[code] = Rule(code, name, inspect.cleandoc(explanation), example, needles, check)
    return _RULES[code]


@cache
def all_rules() -> list[Rule]:
    package = import_module("migrate.codemods.rules")
    for found in pkgutil.iter_modules(package.__path__):
        import_module(f"{package.__name__}.{found.name}")
    return [_RULES[code] for code in sorted(_RULES)]


def matching(patterns: Iterable[str]) -> list[Rule]:
    """The rules that codes, prefixes or names stand for. Each pattern may be a list with commas."""
    found: set[str] = set()
    for pattern in filter(None, (part.strip() for text in patterns for part in text.split(","))):
        prefix = "" if pattern.upper() == "ALL" else pattern.upper()
        codes = {r.code for r in all_rules() if r.code.startswith(prefix) or r.name == pattern}
        if not codes:
            raise MigrateError(
                f"{pattern}: no rule has this code or prefix. "
                "`migrate codemod --explain all` lists them."
            )
        found |= codes
    return [r for r in all_rules() if r.code in found]
