"""Weighs a class against its uses across the project, and settles its form."""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from migrate.codemods.context import File
from migrate.codemods.functions import call_sites
from migrate.codemods.functions.classes import CONTEXT_API, Class, inputs_of
from migrate.codemods.functions.plan import (
    Form,
    PortPlan,
    can_be_static,
    has_starting_value,
    is_set_first,
    returned_views,
    stored_by_constructor,
    study,
)
from migrate.codemods.functions.uses import (
    Instantiation,
    Uses,
    changes_results_in_place,
    is_put_among_modules,
    is_touched_from_outside,
)
from migrate.codemods.index.callers import defaults
from migrate.codemods.index.module import ParsedModule, last_name
from migrate.codemods.index.project import Definition, Project
from migrate.codemods.index.tensors import TORCH_ONLY
from migrate.codemods.versions import PACKAGING_FILES

_NOT_THE_LIBRARY = re.compile(r"test|example|demo|bench|prof")


@dataclass
class Chooser:
    project: Project
    file: Callable[[ParsedModule], File]
    can_edit: Callable[[Instantiation], bool]
    documents: list[Path]

    def plan(self, cls: Class, family: list[Class], uses: Uses) -> PortPlan:
        file = self.file(cls.module)
        plan = study(file, cls, family, uses)
        plan.is_module = any(map(is_put_among_modules, uses.built))
        plan.once_differentiable = bool(self.project.mentions("create_graph"))
        # The parts of a tuple are left to FN009.
        views = [
            v for v in returned_views(file, cls) if isinstance(cls.module.parent(v), ast.Return)
        ]
        plan.clones_output = bool(views) and changes_results_in_place(self.project, uses)
        if not can_be_static(plan):
            return plan
        stored = stored_by_constructor(cls)
        if stored is not None and self._can_be_plain(plan, stored):
            plan.form, plan.stored = Form.PLAIN, stored
        elif self._can_move_passes(plan):
            plan.form = Form.OWNER
        return plan

    def _can_be_plain(self, plan: PortPlan, stored: dict[str, ast.expr]) -> bool:
        cls, uses = plan.cls, plan.uses
        forward, init = cls.method("forward"), cls.method("__init__")
        assert forward
        members = [s for s in cls.node.body if not isinstance(s, ast.Expr | ast.Pass)]
        passes = (forward, init, cls.method("backward"))
        if (
            not uses.are_only_calls(self.project)
            or plan.is_inplace_function
            or any(m not in passes for m in members)
        ):
            return False
        known = {*stored, *plan.forward.writes, *plan.backward.writes, *CONTEXT_API}
        if cls.node.decorator_list or not plan.forward.reads | plan.backward.reads <= known:
            return False
        parameters = inputs_of(init) if init else []
        if parameters and (forward.args.vararg or forward.args.defaults):
            return False
        return (
            _fits_ported_callers(plan)
            and all(self._can_become_apply(plan, built) for built in uses.built)
            and not any(self._holds_tensor(cls, attribute) for attribute in stored)
            and not self._has_unseen_callers(cls, uses)
        )

    def _can_become_apply(self, plan: PortPlan, built: Instantiation) -> bool:
        forward, construction = plan.cls.method("forward"), built.construction
        assert forward
        if not built.call:  # `relu = Relu()` can become `relu = Relu.apply`
            has_keywords = any(call.keywords for call in built.local_calls(self.project))
            return not plan.cls.method("__init__") and not has_keywords and self.can_edit(built)
        extra = settings_of(plan, built)
        if extra is None or built.call.keywords or not self.can_edit(built):
            return False
        has_star = any(isinstance(node, ast.Starred) for node in built.call.args)
        if extra and not has_star and len(built.call.args) != len(inputs_of(forward)):
            return False
        # A tensor in `apply` would make the output need a gradient, which it did not.
        arguments = [*construction.args, *(keyword.value for keyword in construction.keywords)]
        return not any(self.file(built.module).value(node).is_tensor for node in arguments)

    def _holds_tensor(self, cls: Class, attribute: str) -> bool:
        accesses = [a for m in cls.methods for a in cls.accesses(m) if a.attr == attribute]
        is_state = sum(isinstance(access.ctx, ast.Store) for access in accesses) > 1
        return not is_state and any(
            cls.module.attribute_of(access) in {*TORCH_ONLY, "data", "size", "sum", "index_add_"}
            for access in accesses
        )

    def _has_unseen_callers(self, cls: Class, uses: Uses) -> bool:
        """Whether the docs or a notebook call it, or an installable package offers it to others."""
        name, root = cls.node.name, self.project.root
        if name in self._called_in_documents:
            return True
        if name.startswith("_") or not any((root / file).exists() for file in PACKAGING_FILES):
            return False
        if uses.applied:
            return False
        callers = (built.module.path.relative_to(root).as_posix() for built in uses.built)
        is_exported = any(
            path.name == "__init__.py" and cls.module.path.is_relative_to(path.parent)
            for path in self.project.mentions(name)
        )
        return is_exported or all(map(_NOT_THE_LIBRARY.search, callers))

    @cached_property
    def _called_in_documents(self) -> set[str]:
        names: set[str] = set()
        for path in self.documents:
            try:
                text = path.read_text("utf-8", errors="replace")
            except OSError:
                continue
            own = re.findall(r"\bclass (\w+)", text)  # a tutorial's copy of a class is not a caller
            names |= set(re.findall(r"\b(\w+)\(", text)).difference(own)
        return names

    def _can_move_passes(self, plan: PortPlan) -> bool:
        cls = plan.cls
        if any(
            has_starting_value(cls, name) and not is_set_first(cls, name) for name in plan.state
        ):
            return False  # carried from one call to the next
        if plan.uses.are_only_calls(self.project):
            return True
        shared = (*plan.state, "saved_tensors")
        if any(is_touched_from_outside(self.project, cls, name) for name in shared):
            return False
        return not self._called_by_hand & {cls.definition, None}

    @cached_property
    def _called_by_hand(self) -> set[Definition | None]:
        """The classes whose passes are called as methods; None if one is of unknown class."""
        found: set[Definition | None] = set()
        for name in ("forward", "backward"):
            for path in self.project.mentions(name):
                file = self.file(self.project.module(path))
                for node in file.module.named(name):
                    if not isinstance(node, ast.Attribute) or file.name(node):
                        continue
                    owner = file.value(node.value)
                    is_super = last_name(getattr(node.value, "func", None)) == "super"
                    if isinstance(owner.cls, Definition):
                        found.add(owner.cls)
                    elif name == "forward" and owner.kind == "unknown" and not is_super:
                        found.add(None)
        return found


def _fits_ported_callers(plan: PortPlan) -> bool:
    """Whether the callers that already use `apply` pass what the plain form takes."""
    methods = [method for name in ("forward", "__init__") if (method := plan.cls.method(name))]
    most = sum(len(inputs_of(method)) for method in methods)
    least = most - sum(len(method.args.defaults) for method in methods)
    calls = (module.call_of(attribute) for module, attribute in plan.uses.applied)
    return all(call and least <= len(call.args) <= most for call in calls)


def settings_of(plan: PortPlan, built: Instantiation) -> list[str] | None:
    init = plan.cls.method("__init__")
    return call_sites.settings(
        built, inputs_of(init) if init else [], defaults(init) if init else {}
    )
