"""The rules in words: `--explain`, and the page of rules in the docs."""

from dataclasses import dataclass
from textwrap import indent
from typing import Any

from rich.console import Console

from migrate.codemods import registry
from migrate.codemods.changes import Change
from migrate.codemods.registry import Rule
from migrate.codemods.report import FORMAT_VERSION

_INTRODUCTION = """\
# Codemod rules

Each rule of [`migrate codemod`](codemod.md), as `migrate codemod --explain CODE` prints it. The
examples take the usual imports for granted (`torch`, `nn`, `F`, `np`, `Function`, `Variable`), and
show the result with `--unsafe-fixes`. This page is generated from the rules:
`python -m migrate.codemods > docs/codemod-rules.md`.
"""


@dataclass(frozen=True)
class Explanation:
    rules: list[Rule]
    exit_status: int = 0

    def to_json(self) -> dict[str, Any]:
        rules = [
            {
                "code": rule.code,
                "name": rule.name,
                "explanation": rule.explanation,
                "before": rule.example.before,
                "after": rule.example.after or None,
            }
            for rule in self.rules
        ]
        return {"version": FORMAT_VERSION, "rules": rules}

    def show(self, console: Console) -> None:
        if len(self.rules) > 1:
            width = max(len(rule.name) for rule in self.rules)
            for rule in self.rules:
                console.print(f"{rule.code:6}  {rule.name:{width}}  {rule.summary}")
            return
        (rule,) = self.rules
        console.print(f"{rule.code} {rule.name}", style="bold")
        console.print(f"\n{rule.explanation}")
        if changes := _changes(rule):
            console.print(f"\n{changes}")
        for title, code in _examples(rule):
            console.print(f"\n{title}\n\n{indent(code, '    ')}")


def explain(code: str) -> Explanation:
    """Describe one rule, or list those that a prefix or `all` stands for."""
    return Explanation(registry.matching([code]) or registry.all_rules())


def markdown() -> str:
    rules = registry.all_rules()
    lines = [_INTRODUCTION, "| Code | Name | About |", "| --- | --- | --- |"]
    lines += [f"| [{r.code}](#{r.code.lower()}-{r.name}) | {r.name} | {r.summary} |" for r in rules]
    for rule in rules:
        lines += ["", f"## {rule.code} {rule.name}", "", rule.explanation]
        if changes := _changes(rule):
            lines += ["", changes]
        for title, code in _examples(rule):
            lines += ["", title, "", f"```{rule.example.language}", code, "```"]
    return "\n".join(lines)


def _changes(rule: Rule) -> str:
    return "\n".join(f"- {change.description}" for change in Change if change.code == rule.code)


def _examples(rule: Rule) -> list[tuple[str, str]]:
    example = rule.example
    if example.needs_run:
        return [("Found by `migrate audit`:", example.before)]
    if not example.after:
        return [("Reported:", example.before)]
    return [
        (f"Before, for PyTorch {example.from_torch}:", example.before),
        ("After:", example.after),
    ]
