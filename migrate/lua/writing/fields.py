"""Writes a translation's constructor, and the `from_lua` that reads the saved fields for it."""

import ast
import re
from typing import Any

from migrate.lua.contents import Steps
from migrate.lua.translate.code import Untranslatable, node_of, text_of
from migrate.lua.translate.instance import Attribute
from migrate.lua.translate.tables import Length
from migrate.lua.translate.translator import Passes, Task

_BODY = " " * 8


def dotted(path: Steps) -> str:
    if not all(type(step) is int or re.fullmatch(r"[A-Za-z_]\w*", str(step)) for step in path):
        raise Untranslatable("it reads a field whose name cannot be written")
    return ".".join(map(str, path))


class FieldsWriter:
    def __init__(self, task: Task, passes: Passes) -> None:
        self.task, self.cx, self.attributes = task, passes.cx, passes.attributes

    def is_trained(self, attribute: Attribute) -> bool:
        return attribute.kind == "tensor" and attribute.value.data_ptr() in self.task.parameters

    def settings(self) -> dict[str, Any]:
        found = {}
        for path in sorted((c for c in self.cx.folded if not isinstance(c, Length)), key=str):
            value: Any = self.task.source
            for step in path:
                value = (
                    value[step - 1]
                    if isinstance(value, list)
                    else value.get(step)
                    if hasattr(value, "get")
                    else None
                )
            if isinstance(value, bool | int | float | str) and path[-1] != "_type":
                found[dotted(path)] = value
        return found

    def constructor(self, used: list[str]) -> list[str]:
        parameters, body = [], []
        for key in used:
            attribute = self.attributes[key]
            if attribute.kind != "tensor":
                kind = "nn.Module" if attribute.kind != "number" else type(attribute.value).__name__
                parameters.append(f"{key}: {kind}")
                body.append(f"self.{key} = {key}")
                continue
            parameters.append(f"{key}_shape: tuple[int, ...]")
            dtype = (
                "" if attribute.value.is_floating_point() else f", dtype={attribute.value.dtype}"
            )
            made = f"torch.zeros({key}_shape{dtype})"
            frozen = ", requires_grad=False" if key in self.cx.plan.frozen else ""
            body.append(
                f"self.{key} = nn.Parameter({made}{frozen})"
                if self.is_trained(attribute)
                else f"self.register_buffer({key!r}, {made})"
            )
        body += [
            f"self.{key}.requires_grad_(False)"
            for key in used
            if key in self.cx.plan.frozen and self.attributes[key].kind != "tensor"
        ]
        head = [
            f"    def __init__(self, {', '.join(parameters)}) -> None:",
            f"{_BODY}super().__init__()",
        ]
        return [*head, *(_BODY + line for line in body), ""] if used else []

    def reader(
        self, used: list[str], settings: dict[str, Any], assumed: list[Any], overwrites: bool
    ) -> list[str]:
        arguments, tensors = [], []
        for key in used:
            attribute = self.attributes[key]
            path = dotted(attribute.path)
            if attribute.kind == "tensor":
                arguments.append(f"{key}_shape=tuple(lua.tensor({path!r}).shape)")
                tensors.append(f"{key}=lua.tensor({path!r})")
            elif attribute.kind == "parent":
                arguments.append(f"{key}=lua.parent({attribute.value.typename!r})")
            else:
                getter = (
                    "child"
                    if attribute.kind == "child"
                    else "integer"
                    if type(attribute.value) is int
                    else "number"
                )
                arguments.append(f"{key}=lua.{getter}({path!r})")
        made = f"cls({', '.join(arguments)})" + ".overwriting(True)" * overwrites
        if made == "cls()" and not settings:
            return []
        lines = ["    @classmethod", "    def from_lua(cls, lua: Fields) -> Shim:"]
        if settings:
            table = ast.Dict(list(map(node_of, settings)), list(map(node_of, settings.values())))
            refusal = 'raise Unsupported(f"this translation is for {name} = {value!r}")'
            lines += [
                f"{_BODY}for name, value in {text_of(table)}.items():",
                f"{_BODY}    if lua.raw(name, None) != value:",
                f"{_BODY}        {refusal}",
            ]
        made = f"lua.fill({', '.join([made, *tensors])})" if tensors else made
        if not assumed:
            return [*lines, f"{_BODY}return {made}", ""]
        test = " and ".join(map(text_of, assumed)).replace("self.", "layer.")
        reason = f"this translation is for {test.replace('layer.', '')}"
        return [
            *lines,
            f"{_BODY}layer = {made}",
            f"{_BODY}if not ({test}):",
            f"{_BODY}    raise Unsupported({reason!r})",
            f"{_BODY}return layer",
            "",
        ]
