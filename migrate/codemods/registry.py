"""The rules by code. A file in rules/ registers its own, so adding one touches nothing else."""

import inspect
import pkgutil
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from textwrap import dedent

from migrate.codemods.changes import Change
from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.index.project import Project
from migrate.codemods.versions import Age, Python
from migrate.errors import MigrateError

Check = Callable[[File], Iterator[Match]]
# Whether a rule applies to code of an age. If that is open, it reports and changes nothing.
When = Callable[[Age], bool | None]
# A file has to hold one of these for a rule to look at it. None may span two tokens.
Prefilter = Collection[str] | Callable[[Project], Collection[str]]

_RULES: dict[str, "Rule"] = {}


@dataclass(frozen=True)
class Example:
    """Shown by `--explain` and in the docs, and run by the tests. No `after`: only reported."""

    before: str
    after: str = ""
    from_torch: str = "0.3"
    needs_run: bool = False  # only `audit` finds it
    language: str = "python"


def always(_: Age) -> bool:
    """For what fails today, whatever it was written for."""
    return True


def unless_current(age: Age) -> bool:
    """For what is old in itself. A project that is known to be current is never touched."""
    return not age.torch.is_current


def if_old(age: Age) -> bool:
    """For what current code has too, with another meaning."""
    return age.torch.is_old


def if_before(change: Change) -> Callable[[Age], bool]:
    """For what current code has too, and had another meaning before the change."""
    return lambda age: age.torch.is_past and age.torch.predates(change) is not False


def unless_after(change: Change) -> When:
    """Like `if_before`, and where nothing shows how old the code is, findings are left open."""

    def when(age: Age) -> bool | None:
        if age.torch.is_current or age.torch.predates(change) is False:
            return False
        return True if age.torch.is_past else None

    return when


def if_python_2(age: Age) -> bool:
    return age.python is not Python.THREE


@dataclass(frozen=True)
class Rule:
    code: str
    name: str
    explanation: str
    example: Example
    check: Check | None = None  # None for a rule that the runner applies as a step of its own
    when: When = always
    prefilter: Prefilter = ()
    once: bool = False  # one finding speaks for the whole project: the first, or the first notable

    @property
    def summary(self) -> str:
        return self.explanation.partition("\n")[0]

    def can_match(self, text: str, age: Age, project: Project) -> bool:
        """Decided on the text alone, so that a file no rule can match is never indexed."""
        prefilter = self.prefilter(project) if callable(self.prefilter) else self.prefilter
        return self.when(age) is not False and any(word in text for word in prefilter)


def register(code: str, explanation: str, example: Example, *, module: str) -> Rule:
    """Register a rule that the runner or `audit` applies. It takes the name of its module."""
    if code in _RULES:
        raise ValueError(f"two rules have the code {code}")
    before, after = (dedent(text).strip("\n") for text in (example.before, example.after))
    name = module.rpartition(".")[2].replace("_", "-")
    example = replace(example, before=before, after=after)
    _RULES[code] = Rule(code, name, inspect.cleandoc(explanation), example)
    return _RULES[code]


def rule(
    code: str,
    example: Example,
    *,
    when: When,
    prefilter: Prefilter,
    once: bool = False,
) -> Callable[[Check], Check]:
    """Register a function that checks one file. Its docstring is the rule's explanation."""

    def decorate(check: Check) -> Check:
        described = register(code, check.__doc__ or "", example, module=check.__module__)
        _RULES[code] = replace(described, check=check, when=when, prefilter=prefilter, once=once)
        return check

    return decorate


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
