"""Ports every old-style Function of a project, each together with its callers or not at all."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from migrate.codemods import workers
from migrate.codemods.context import File
from migrate.codemods.discovery import Tree
from migrate.codemods.editing.imports import used_imports
from migrate.codemods.editing.spans import Edit, apply, with_line_ends_of
from migrate.codemods.findings import Match
from migrate.codemods.fixer import Fixer, is_suppressed, orphan_edits, record
from migrate.codemods.functions import call_sites
from migrate.codemods.functions.choice import Chooser, settings_of
from migrate.codemods.functions.classes import (
    FUNCTION,
    INPLACE_FUNCTION,
    Class,
    ancestry,
    is_lua_style,
    is_old_style,
    is_static,
    unbound_selves,
)
from migrate.codemods.functions.plan import CLONED, Form, PortPlan
from migrate.codemods.functions.uses import Instantiation, Uses, find_uses
from migrate.codemods.index.module import ParsedModule, syntax_error
from migrate.codemods.registry import Rule
from migrate.codemods.source import Source

_ENGINE_INTERNALS = frozenset(
    ("_do_forward", "_do_backward", "previous_functions", "next_functions", "register_hook")
) | {"num_inputs", "num_outputs", "requires_grad"}
_BY_HAND = (
    "Port it by hand: static `forward(ctx, ...)` and `backward(ctx, ...)`, called with `apply`."
)


class Porter:
    def __init__(self, rule: Rule, fixer: Fixer, sources: dict[Path, Source], tree: Tree) -> None:
        self._rule = rule
        self._fixer = fixer
        self._project = fixer.project
        self._sources = sources
        self._chooser = Chooser(self._project, cache(fixer.file), self._can_edit, tree.documents)

    def port(self) -> list[Source]:
        """Change the sources, and return those that were changed."""
        plans = list(self._plans())
        while True:
            by_file = _by_file(plans)
            sources = [self._sources[path] for path in by_file]
            results = dict(
                zip(by_file, workers.each(partial(self._rewritten, by_file), sources), strict=True)
            )
            broken = [path for path, result in results.items() if result is None]
            if not broken:
                break
            for plan in dict.fromkeys(p for path in broken for p in by_file[path]):
                self._say(plan.cls, f"Its port would not run. {_BY_HAND}", fixed=False)
                plans.remove(plan)
        for plan in plans:
            text = f"Now {plan.form.value}." + (f" {CLONED}" if plan.clones_output else "")
            self._say(plan.cls, text, fixed=True, notable=plan.clones_output)
        for path, rounds in results.items():
            source, once_used = self._sources[path], used_imports(self._project.module(path))
            for edits in rounds or ():
                source.change(edits)
            ported = self._fixer.file(ParsedModule(path, source.text))
            source.change(orphan_edits(source, ported, once_used))
        return [self._sources[path] for path in results]

    def _plans(self) -> Iterator[PortPlan]:
        for cls in self._roots():
            family, uses = self._family(cls)
            if not any(is_old_style(self._project, member) for member in family):
                continue
            plan = self._chooser.plan(cls, family, uses)
            if obstacle := _obstacle(plan):
                self._say(cls, f"{obstacle} {_BY_HAND}", fixed=False)
            else:
                yield plan

    def _roots(self) -> Iterator[Class]:
        """The classes that descend from Function directly, in files that may be changed."""
        project = self._project
        names = project.function_names
        for path in sorted({path for name in names for path in project.mentions(name)}):
            source, module = self._sources[path], project.module(path)
            for node in module.nodes(ast.ClassDef) if source.is_target else ():
                bases = {project.resolve(module, base) for base in node.bases}
                if bases & {FUNCTION, INPLACE_FUNCTION} and self._is_wanted(module, node):
                    yield Class(module, node)

    def _family(self, root: Class) -> tuple[list[Class], Uses]:
        family, uses = [root], Uses()
        for member in family:
            own = find_uses(self._project, member)
            family += [cls for cls in own.subclasses if cls not in family]
            uses.built += own.built
            uses.subclasses += own.subclasses
            uses.applied += own.applied
            uses.has_others |= own.has_others
        for member in family[:]:
            family += [c for c in ancestry(self._project, member.definition) if c not in family]
        return family, uses

    def _is_wanted(self, module: ParsedModule, node: ast.AST) -> bool:
        return not is_suppressed(self._sources[module.path], module, self._rule, Match(node, ""))

    def _can_edit(self, built: Instantiation) -> bool:
        is_target = self._sources[built.module.path].is_target
        return is_target and self._is_wanted(built.module, built.construction)

    def _say(self, cls: Class, text: str, *, fixed: bool, notable: bool = False) -> None:
        match = Match(
            cls.node, f"`{cls.node.name}` is an old-style Function. {text}", notable=notable
        )
        record(self._sources[cls.module.path], cls.module, self._rule, match, fixed=fixed)

    def _rewritten(
        self, by_file: dict[Path, list[PortPlan]], source: Source
    ) -> list[list[Edit]] | None:
        """Rounds of edits: the calls, which may stand inside a class, and then the classes."""
        import libcst

        from migrate.codemods.functions.writer import rewrite

        path, plans = source.path, by_file[source.path]
        module = self._project.module(path)
        classes = module.nodes(ast.ClassDef)
        rounds = [with_line_ends_of(module.text, self._calls(self._chooser.file(module), plans))]
        own = {p.cls.node: p for p in plans if p.cls.module is module}
        text = apply(module.text, rounds[0])
        try:
            file = self._fixer.file(ParsedModule(path, text))
            # A class inside another is changed first, and the text is then read again.
            for depth in sorted({_depth(plan.cls) for plan in own.values()}, reverse=True):
                nodes = [
                    n
                    for n in file.module.nodes(ast.ClassDef)
                    if _depth(Class(file.module, n)) == depth
                ]
                olds = [n for n in classes if _depth(Class(module, n)) == depth]
                edits = [
                    edit
                    for old, node in zip(olds, nodes, strict=True)
                    if old in own
                    for edit in rewrite(own[old], file, node)
                ]
                rounds.append(with_line_ends_of(text, [*file.imports.needed_by(edits), *edits]))
                text = apply(text, rounds[-1])
                file = self._fixer.file(ParsedModule(path, text))
        except (SyntaxError, libcst.ParserSyntaxError, libcst.CSTValidationError):
            return None
        has_new_fault = len(unbound_selves(file.module)) > len(unbound_selves(module))
        return None if has_new_fault or syntax_error(text) else rounds

    def _calls(self, file: File, plans: list[PortPlan]) -> list[Edit]:
        edits = []
        for plan in plans:
            for built in plan.uses.built if plan.form is Form.PLAIN else ():
                if built.module is file.module:
                    own = call_sites.to_apply(built, settings_of(plan, built) or [])
                    edits += [*file.rescue_comments(built.construction, own), *own]
        return edits


def _depth(cls: Class) -> int:
    return sum(isinstance(up, ast.ClassDef) for up in cls.module.ancestors(cls.node))


def _by_file(plans: list[PortPlan]) -> dict[Path, list[PortPlan]]:
    found: dict[Path, list[PortPlan]] = defaultdict(list)
    for plan in plans:
        callers = [built.module.path for built in plan.uses.built if plan.form is Form.PLAIN]
        for path in dict.fromkeys([plan.cls.module.path, *callers]):
            found[path].append(plan)
    return found


def _obstacle(plan: PortPlan) -> str | None:
    if plan.uses.applied and plan.form is not Form.PLAIN:
        return "It is also called through `apply`, which runs no constructor."
    if any(is_static(cls) and cls is not plan.cls for cls in plan.family):
        return "One of its subclasses is static already."
    if any(
        cls.module.contains(cls.node, n) for cls in plan.family for n in unbound_selves(cls.module)
    ):
        return "A method uses a `self` that it does not have."
    if any(cls.method("__call__") for cls in plan.family):
        return "It has a `__call__` of its own."
    written = {
        access.attr
        for cls in plan.family
        for method in cls.methods
        for access in cls.accesses(method)
        if isinstance(access.ctx, ast.Store)
    }
    if used := sorted(filter(plan.touches, _ENGINE_INTERNALS - written)):
        return f"It uses `{used[0]}` of the old autograd engine."
    for cls in filter(is_lua_style, plan.family):
        returns = (r for m in cls.methods if m.name == "backward" for r in cls.module.returns(m))
        if not any(statement.value for statement in returns):
            return "Its backward returns no gradient."
    return None
