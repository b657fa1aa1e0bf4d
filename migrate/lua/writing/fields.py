"""Writes a translation's constructor, and the `from_lua` that reads the saved fields for it."""

import ast
import re
from dataclasses import dataclass

from torch import Tensor

from migrate.loaders.objects import TorchObject
from migrate.lua.contents import Steps, at
from migrate.lua.ir.expressions import (
    code,
    fields_in,
    name,
    node_of,
    rewritten,
    substitution,
    text_of,
)
from migrate.lua.translate.failures import Untranslatable
from migrate.lua.translate.program import Attribute, Program, Role
from migrate.lua.translate.task import Subject, Task
from migrate.lua.writing.tidy import BODY
from migrate.shims.fields import Requirement

_GETTERS = {int: "integer", float: "number", str: "text"}


def dotted(path: Steps) -> str:
    if not all(type(step) is int or re.fullmatch(r"[A-Za-z_]\w*", str(step)) for step in path):
        raise Untranslatable("it reads a field whose name cannot be written")
    return ".".join(map(str, path))


@dataclass
class FieldsWriter:
    task: Task
    program: Program
    # The attributes that the class keeps.
    keys: list[str]

    def __post_init__(self) -> None:
        self.attributes = {key: self.program.attributes[key] for key in self.keys}
        # A setting that the code does not use needs no attribute, so its value stands for a test.
        self.assumed = [x for x in self.program.assumed if set(fields_in([x])) <= set(self.keys)]
        self.requirements = self._requirements()

    def _requirements(self) -> dict[str, Requirement]:
        """Those that reading the attributes does not check anyway."""
        found = dict(self.program.requirements) if self.task.subject is not Subject.FUNCTION else {}
        for key in fields_in(x for x in self.program.assumed if x not in self.assumed):
            saved = self.program.attributes[key].value
            assert isinstance(saved, int | float)
            found[self.program.attributes[key].path] = saved
        read = [x.path for x in self.attributes.values() if x.role is not Role.CONSTANT]
        for path, wanted in list(found.items()):
            is_implied = wanted is ... and any(
                path == other[: len(path)]
                for other in [*read, *found]
                if other in read or other != path
            )
            is_child = path in read and isinstance(wanted, str)
            if is_implied or is_child:
                del found[path]
        return {dotted(path): found[path] for path in sorted(found, key=str)}

    def settings(self) -> dict[str, bool | int | float | str]:
        """The saved values that are written into the code."""
        found = self.requirements.items()
        plain = {key: x for key, x in found if isinstance(x, bool | int | float | str)}
        classes = {
            dotted(path)
            for path, x in self.program.requirements.items()
            if _names_class(self.task, path, x)
        }
        return {key: x for key, x in plain.items() if key not in classes}

    def constructor(self) -> list[str]:
        parameters, body = ["self"], []
        for key, attribute in self.attributes.items():
            if attribute.role is Role.CONSTANT:
                body.append(_constant(key, attribute))
            elif isinstance(saved := attribute.value, Tensor):
                parameters.append(f"{key}_shape: tuple[int, ...]")
                body.append(self._tensor(key, saved))
            else:
                kind = type(saved).__name__ if attribute.role is Role.PLAIN else "nn.Module"
                parameters.append(f"{key}: {self._number_type(attribute) or kind}")
                is_frozen = key in self.program.choices.frozen
                body.append(f"self.{key} = {key}{'.requires_grad_(False)' if is_frozen else ''}")
        if not body:
            return []
        lines = (BODY + line for line in ["super().__init__()", *body])
        return [f"    def __init__({', '.join(parameters)}) -> None:", *lines, ""]

    def _number_type(self, attribute: Attribute) -> str | None:
        holding = self.program.lessons.carried.get(attribute.path)
        return "float" if holding and isinstance(holding.example, float) else None

    def _tensor(self, key: str, saved: Tensor) -> str:
        dtype = "" if saved.is_floating_point() else f", dtype={saved.dtype}"
        made = f"torch.zeros({key}_shape{dtype})"
        if not self.task.is_trained(saved):
            return f"self.register_buffer({key!r}, {made})"
        frozen = ", requires_grad=False" if key in self.program.choices.frozen else ""
        return f"self.{key} = nn.Parameter({made}{frozen})"

    def reader(self) -> list[str]:
        arguments, tensors = [], []
        for key, attribute in self.attributes.items():
            if attribute.role is Role.TENSOR:
                getter = f"lua.tensor({dotted(attribute.path)!r})"
                arguments.append(f"{key}_shape=tuple({getter}.shape)")
                tensors.append(f"{key}={getter}")
            elif attribute.role is not Role.CONSTANT:
                arguments.append(f"{key}={self._getter(attribute)}")
        if not (arguments or self.requirements):
            return []
        made = f"cls({', '.join(arguments)})"
        made = f"lua.fill({', '.join([made, *tensors])})" if tensors else made
        lines = []
        if self.requirements:
            pairs = (f"{key!r}: {_spelled(wanted)}" for key, wanted in self.requirements.items())
            lines.append(f"lua.require({{{', '.join(pairs)}}})")
        if self.assumed:
            tests = (rewritten(x, substitution({"self": name("layer")})) for x in self.assumed)
            reason = f"this translation is for {', '.join(self.conditions())}"
            lines += [f"layer = {made}", f"if not ({' and '.join(map(text_of, tests))}):"]
            lines.append(f"    raise Unsupported({reason!r})")
        lines.append("return layer" if self.assumed else f"return {made}")
        head = ["    @classmethod", "    def from_lua(cls, lua: Fields) -> Shim:"]
        return [*head, *(BODY + line for line in lines), ""]

    def _getter(self, attribute: Attribute) -> str:
        path, saved = dotted(attribute.path), attribute.value
        if attribute.role is Role.PARENT:
            assert isinstance(saved, TorchObject)
            return f"lua{f'.inside({path!r})' if path else ''}.parent({saved.typename!r})"
        getter = "number" if self._number_type(attribute) else _GETTERS.get(type(saved), "child")
        return f"lua.{getter}({path!r})"

    def conditions(self) -> list[str]:
        """The tests of the settings that the code takes for true."""

        def bare(node: ast.expr) -> ast.expr:
            return (
                name(node.attr) if isinstance(node, ast.Attribute) and fields_in([node]) else node
            )

        return [text_of(rewritten(test, bare)) for test in self.assumed]


def _names_class(task: Task, path: Steps, wanted: Requirement) -> bool:
    return isinstance(wanted, str) and isinstance(at(task.source, path), TorchObject)


def _spelled(wanted: Requirement) -> str:
    if isinstance(wanted, set | frozenset):
        return f"{{{', '.join(map(repr, sorted(wanted, key=str)))}}}" if wanted else "set()"
    return "..." if wanted is ... else text_of(node_of(wanted))


def _constant(key: str, attribute: Attribute) -> str:
    saved = attribute.value
    if isinstance(saved, Tensor):
        made = (
            code("torch.tensor({0})", saved.tolist()) if saved.numel() else code("torch.zeros(0)")
        )
        dtype = "" if saved.is_floating_point() else f".to({saved.dtype})"
        return f"self.register_buffer({key!r}, {text_of(made)}{dtype}, persistent=False)"
    if attribute.holds_tensor:
        return f"self.register_buffer({key!r}, None, persistent=False)"
    if isinstance(saved, dict):
        return f"self.{key} = {{}}"
    if saved is None or isinstance(saved, int | float | str | list):
        return f"self.{key} = {text_of(node_of(saved))}"
    return f"self.{key} = True"
