"""Writes the evaluated passes as a plug-in: a Shim, and a Function if the gradient is its own."""

import ast
import inspect
import re
import textwrap
from dataclasses import dataclass
from typing import Any

import torch

from migrate.lua.contents import Steps
from migrate.lua.translate.code import (
    Untranslatable,
    assign,
    code,
    name,
    names_in,
    text_of,
)
from migrate.lua.translate.helpers import HELPERS
from migrate.lua.translate.translator import Passes, Task
from migrate.lua.writing import idioms
from migrate.lua.writing.fields import FieldsWriter, dotted
from migrate.lua.writing.gradient import FunctionWriter
from migrate.lua.writing.guards import guards
from migrate.lua.writing.names import lines_of, named, plain_name
from migrate.lua.writing.statements import prune, rewritten
from migrate.lua.writing.tidy import tidied
from migrate.shims.values import is_table

IMPORTED = {
    "Any",
    "Criterion",
    "F",
    "Fields",
    "Pass",
    "Path",
    "Shim",
    "Tensor",
    "Unsupported",
    "Model",
}
_BODY = " " * 8


def plug_in(texts: list[str], *, stands_alone: bool = True) -> str:
    """The definitions, with what they need. Helpers are copied if the user is to keep it."""
    wanted = names_in(ast.parse("\n".join(texts)))
    helpers = [helper for key, helper in HELPERS.items() if key in wanted]
    found = [
        inspect.getsource(h) if stands_alone else f"from {h.__module__} import {h.__name__}"
        for h in helpers
    ]
    body = "\n\n".join([*found, *texts])
    used = names_in(ast.parse(body))

    def taking(module: str, *names: str) -> list[str]:
        names = tuple(name for name in names if name in used)
        return [f"from {module} import {', '.join(names)}"] * bool(names)

    lines = [
        *["import math"] * ("math" in used),
        *taking("pathlib", "Path"),
        *taking("typing", "Any"),
    ]
    lines += ["", "import torch" + "  # noqa: F401" * ("torch" not in used)]
    lines += [
        *["import torch.nn.functional as F"] * ("F" in used),
        *taking("torch", "Tensor", "nn"),
    ]
    lines += [
        "",
        *taking("migrate.shims", "Criterion", "Fields", "Shim", "Unsupported", "register"),
    ]
    return "\n".join([*lines, "", "", body])


@dataclass
class Written:
    name: str
    # The definitions, without the imports.
    text: str
    # Those of its lines that compute.
    body: list[str]
    # The fields that it keeps from one call to the next.
    state: list[Steps]
    # The settings that the code was written for.
    settings: dict[str, Any]
    asks_for_kind: bool


def _attributes_in(block: list[Any]) -> list[str]:
    nodes = (node for part in block for node in ast.walk(part) if isinstance(node, ast.Attribute))
    return list(
        dict.fromkeys(
            n.attr
            for n in nodes
            if getattr(n.value, "id", None) == "self" and isinstance(n.ctx, ast.Load)
        )
    )


class Writer:
    def __init__(self, task: Task, passes: Passes, class_name: str, title: str) -> None:
        self.task, self.passes, self.name, self.title = task, passes, class_name, title
        self.cx, self.attributes = passes.cx, passes.attributes
        self.fixed = dict(zip(passes.inputs, task.names, strict=True))
        self.state: list[str] = []
        self.fields = FieldsWriter(task, passes)

    def write(self, overwrites: bool) -> Written:
        function, forward = (
            FunctionWriter(self).write() if self.cx.plan.is_function else ([], self._plain())
        )
        used = [key for key in self.used if key in self.attributes]
        checks = lines_of(guards(self.task, self.passes, self.fixed), _BODY)
        settings = self.fields.settings()
        # A setting that the code does not use needs no field, so its value stands for the test.
        assumed = [
            test for test in self.cx.assumed.values() if set(_attributes_in([test])) <= set(used)
        ]
        for key in _attributes_in(
            [test for test in self.cx.assumed.values() if test not in assumed]
        ):
            settings[dotted(self.attributes[key].path)] = self.attributes[key].value
        base = "Criterion" if self.task.is_loss else "Shim"
        signature = ", ".join(
            f"{key}: {self._annotation(x)}"
            for key, x in zip(self.task.names, self.task.arguments, strict=True)
        )
        if self.task.is_loss and not any(
            re.search(r"(?<!\.)\btarget\b", line.partition("#")[0]) for line in (*checks, *forward)
        ):
            signature = f"{signature.partition(', target')[0]}, target: Any = None"
        returned = self._annotation(self.cx.example(self.passes.result))
        returned = "Any" if self.cx.plan.splits_modes else returned
        if self.task.source.typename == "function":
            function, forward = self._as_function(signature, returned, used, [*checks, *forward])
            signature, checks = ("inputs: list[Any]" if self.task.names[1:] else signature), []
        lines = [
            f"@register({self.task.source.typename!r})",
            f"class {self.name}({base}):",
            *self._docstring(settings, assumed, forward + function),
            "",
            *(["    samples = True", ""] if "rand" in "".join([*function, *forward]) else []),
            *self.fields.constructor(used),
            *self.fields.reader(used, settings, assumed, overwrites),
            f"    def forward(self, {signature}) -> {returned}:",
            *checks,
            *forward,
        ]
        state = [self.attributes[key].path for key in self.state]
        return Written(
            self.name,
            "\n".join([*function, *lines, ""]),
            [*function, *checks, *forward],
            state,
            settings,
            self.passes.asks_for_kind,
        )

    def _docstring(
        self, settings: dict[str, Any], assumed: list[Any], body: list[str]
    ) -> list[str]:
        facts = [
            f"{key} = {value}"
            for key, value in settings.items()
            if re.fullmatch(r"[\w.-]{1,20}", str(value), re.ASCII)
        ]
        facts += [text_of(test).replace("self.", "") for test in assumed]
        text = f"It is written for {', '.join(facts)}. " * bool(
            facts and self.task.source.typename != "function"
        )
        if any(re.search(r"(\.long\(\)|\bint\(.*\)) - 1\b", line) for line in body):
            text += "Labels and positions count from 1."
        if not (more := textwrap.wrap(text, 84)):
            return [f'    """{self.title}"""']
        return [f'    """{self.title}', "", *(f"    {line}" for line in more), '    """']

    def _as_function(
        self, signature: str, returned: str, used: list[str], body: list[str]
    ) -> tuple[list[str], list[str]]:
        """The code as a plain function, and the line of `forward` that calls it."""
        title = plain_name(self.name)
        title += "_" * (title in self.task.names)
        text = "\n".join(line.removeprefix("    ") for line in body)
        if self.state or "self.training" in text:
            raise Untranslatable("it keeps something from one call to the next")
        parameters = "".join(f", {key}: Any" for key in used)
        function = [
            f"def {title}({signature}{parameters}) -> {returned}:",
            f'    """{self.title}"""',
            text,
            "",
            "",
        ]
        arguments = [
            "*inputs" if self.task.names[1:] else self.task.names[0],
            *(f"self.{key}" for key in used),
        ]
        self.title = f"Calls `{title}`."
        return function, [f"{_BODY}return {title}({', '.join(arguments)})"]

    @staticmethod
    def _annotation(value: Any) -> str:
        return "Tensor" if torch.is_tensor(value) else "list[Any]" if is_table(value) else "Any"

    def with_state(self, ending: list[Any], reads: list[Any]) -> list[Any]:
        """A field that is read and then changed is stored again. Storing one may read another."""
        while True:
            stores = [self._store(key) for key in self.state]
            block = [
                *self.passes.forward,
                *(s for pair in stores for s in pair[:1]),
                *(s for pair in stores for s in pair[1:]),
                *ending,
            ]
            live = _attributes_in(prune([*block, *reads], set())[0])
            more = [key for key in self.passes.changes if key in live and key not in self.state]
            if not more:
                self.used = live
                return block
            self.state += more

    def _store(self, key: str) -> list[Any]:
        variable, value = self.cx.variable(key), self.passes.changes[key]
        target = ast.Attribute(name("self"), key, ast.Store())
        if self.fields.is_trained(self.attributes[key]):
            target = code("{0}.data", target)
        is_tensor = torch.is_tensor(self.cx.example(value))
        template = (
            "{0}.item()"
            if is_tensor and self.attributes[key].kind == "number"
            else "{0}.detach()"
            if is_tensor
            else "{0}"
        )
        return [assign(variable, value), assign(target, code(template, name(variable)))]

    def _plain(self) -> list[str]:
        result = self.cx.variable()
        self.passes.forward.append(assign(result, self.passes.result))
        block = self.with_state([ast.Return(name(result))], [])
        block, fixed = tidied(block, self.cx), dict(self.fixed)
        if self.task.source.typename == "function":  # its fields are further arguments
            own = {key: self.cx.variable(key) for key in self.used}
            fixed |= {variable: key for key, variable in own.items()}
            block = rewritten(
                block,
                lambda n: (
                    name(own[n.attr])
                    if _attributes_in([n]) == [getattr(n, "attr", None)]
                    and text_of(n.value) == "self"
                    else n
                ),
            )
        else:
            block = idioms.unpacked(block, self.passes.inputs[0], self.cx)
        return lines_of(named(block, self.cx.hints, fixed), _BODY)
