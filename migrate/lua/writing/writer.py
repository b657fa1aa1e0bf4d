"""Writes the evaluated passes as a plug-in: a Shim, and a Function if the gradient is its own."""

import ast
import inspect
import re
import textwrap
from dataclasses import dataclass
from typing import Any

import torch

from migrate.lua.contents import Steps
from migrate.lua.writing import idioms
from migrate.lua.writing.gradient import FunctionWriter
from migrate.lua.writing.names import lines_of, named, plain_name
from migrate.lua.writing.statements import prune, rewritten
from migrate.lua.writing.tidy import tidied
from migrate.lua.translate.code import (
    Expression,
    Untranslatable,
    assign,
    code,
    name,
    names_in,
    node_of,
    statement,
    text_of,
)
from migrate.lua.translate.instance import Attribute
from migrate.lua.translate.helpers import HELPERS
from migrate.lua.translate.tables import Length
from migrate.lua.translate.translator import Passes, Task, kind_test, leaf_nodes
from migrate.shims.values import is_table

IMPORTED = {"Any", "Criterion", "F", "Fields", "Pass", "Path", "Shim", "Tensor", "Unsupported", "Model"}
_BODY = " " * 8


def plug_in(texts: list[str], *, stands_alone: bool = True) -> str:
    """The definitions, with what they need. Helpers are copied if the user is to keep it."""
    wanted = names_in(ast.parse("\n".join(texts)))
    helpers = [helper for key, helper in HELPERS.items() if key in wanted]
    found = [inspect.getsource(h) if stands_alone else f"from {h.__module__} import {h.__name__}" for h in helpers]
    body = "\n\n".join([*found, *texts])
    used = names_in(ast.parse(body))

    def taking(module: str, *names: str) -> list[str]:
        names = tuple(name for name in names if name in used)
        return [f"from {module} import {', '.join(names)}"] * bool(names)

    lines = [*["import math"] * ("math" in used), *taking("pathlib", "Path"), *taking("typing", "Any")]
    lines += ["", "import torch" + "  # noqa: F401" * ("torch" not in used)]
    lines += [*["import torch.nn.functional as F"] * ("F" in used), *taking("torch", "Tensor", "nn")]
    lines += ["", *taking("migrate.shims", "Criterion", "Fields", "Shim", "Unsupported", "register")]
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


def _dotted(path: Steps) -> str:
    if not all(type(step) is int or re.fullmatch(r"[A-Za-z_]\w*", str(step)) for step in path):
        raise Untranslatable("it reads a field whose name cannot be written")
    return ".".join(map(str, path))


class Writer:
    def __init__(self, task: Task, passes: Passes, class_name: str, title: str) -> None:
        self.task, self.passes, self.name, self.title = task, passes, class_name, title
        self.cx, self.attributes = passes.cx, passes.attributes
        self.fixed = dict(zip(passes.inputs, task.names, strict=True))
        self.state: list[str] = []

    def write(self, overwrites: bool) -> Written:
        function, forward = FunctionWriter(self).write() if self.cx.plan.is_function else ([], self._plain())
        used = [key for key in self.used if key in self.attributes]
        checks = lines_of(self._checks(), _BODY)
        settings = self._settings()
        # A setting that the code does not use needs no field, so its value stands for the test.
        assumed = [test for test in self.cx.assumed.values() if set(_attributes_in([test])) <= set(used)]
        for key in _attributes_in([test for test in self.cx.assumed.values() if test not in assumed]):
            settings[_dotted(self.attributes[key].path)] = self.attributes[key].value
        base = "Criterion" if self.task.is_loss else "Shim"
        signature = ", ".join(
            f"{key}: {self._annotation(x)}"
            for key, x in zip(self.task.names, self.task.arguments, strict=True)
        )
        returned = self._annotation(self.cx.example(self.passes.result))
        returned = "Any" if self.cx.plan.splits_modes else returned
        if self.task.source.typename == "function":
            function, forward = self._as_function(signature, returned, used, [*checks, *forward])
            signature, checks = ("inputs: list[Any]" if self.task.names[1:] else signature), []
        lines = [
            f"@register({self.task.source.typename!r})",
            f"class {self.name}({base}):",
            *self._docstring(settings, assumed),
            "",
            *(["    samples = True", ""] if "rand" in "".join([*function, *forward]) else []),
            *self._constructor(used),
            *self._from_lua(used, settings, assumed, overwrites),
            f"    def forward(self, {signature}) -> {returned}:",
            *checks,
            *forward,
        ]
        state = [self.attributes[key].path for key in self.state]
        return Written(self.name, "\n".join([*function, *lines, ""]), [*function, *checks, *forward], state, settings, self.passes.asks_for_kind)

    def _docstring(self, settings: dict[str, Any], assumed: list[Any]) -> list[str]:
        facts = [f"{key} = {value}" for key, value in settings.items() if re.fullmatch(r"[\w.-]{1,20}", str(value), re.ASCII)]
        facts += [text_of(test).replace("self.", "") for test in assumed]
        if not facts or self.task.source.typename == "function":
            return [f'    """{self.title}"""']
        more = textwrap.wrap(f"It is written for {', '.join(facts)}.", 84)
        return [f'    """{self.title}', "", *(f"    {line}" for line in more), '    """']

    def _as_function(self, signature: str, returned: str, used: list[str], body: list[str]) -> tuple[list[str], list[str]]:
        """The code as a plain function, and the line of `forward` that calls it."""
        title = plain_name(self.name)
        title += "_" * (title in self.task.names)
        text = "\n".join(line.removeprefix("    ") for line in body)
        if self.state or "self.training" in text:
            raise Untranslatable("it keeps something from one call to the next")
        parameters = "".join(f", {key}: Any" for key in used)
        function = [f"def {title}({signature}{parameters}) -> {returned}:", f'    """{self.title}"""', text, "", ""]
        arguments = ["*inputs" if self.task.names[1:] else self.task.names[0], *(f"self.{key}" for key in used)]
        self.title = f"Calls `{title}`."
        return function, [f"{_BODY}return {title}({', '.join(arguments)})"]

    @staticmethod
    def _annotation(value: Any) -> str:
        return "Tensor" if torch.is_tensor(value) else "list[Any]" if is_table(value) else "Any"

    def _is_trained(self, attribute: Attribute) -> bool:
        return attribute.kind == "tensor" and attribute.value.data_ptr() in self.task.parameters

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
        if self._is_trained(self.attributes[key]):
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
            block = rewritten(block, lambda n: name(own[n.attr]) if _attributes_in([n]) == [getattr(n, "attr", None)] and text_of(n.value) == "self" else n)
        else:
            block = idioms.unpacked(block, self.passes.inputs[0], self.cx)
        return lines_of(named(block, self.cx.hints, fixed), _BODY)

    def _checks(self) -> list[Any]:
        """The code is written for these ranks and lengths."""
        tests = []
        if self.passes.asks_for_kind and not self.cx.plan.splits_targets:
            test = code(f"not {kind_test(self.task.arguments[1])}", name("target"))
            tests.append((test, "this translation is for another kind of target"))
        lengths = {cause for cause in self.cx.folded if isinstance(cause, Length)}
        for variable, given in zip(self.passes.inputs, self.task.arguments, strict=True):
            own = name(self.fixed[variable])
            for length in sorted(
                length for length in lengths if re.fullmatch(rf"{variable}(\[\d+\])*", length.code)
            ):
                node = code(length.code.replace(variable, own.id))
                tests.append(
                    (
                        code("len({0}) != {1}", node, length.length),
                        f"{text_of(node)} must have {length.length} items",
                    )
                )
            is_spread = self.cx.plan.is_function and variable == self.passes.inputs[0]
            is_checked = any(length.code == variable for length in lengths)
            if is_table(given) and (is_spread or self.cx.plan.checks_lengths) and not is_checked:
                tests.append((code("len({0}) != {1}", own, len(given)), f"{own.id} must have {len(given)} items"))
            if self.cx.plan.checks_ranks or self.cx.asked_rank:
                is_guessed = self.task.is_loss and variable == self.passes.inputs[1]
                for node, x in leaf_nodes(own, given)[: not is_guessed]:
                    if torch.is_tensor(x):
                        tests.append(
                            (
                                code("{0}.dim() != {1}", node, x.dim()),
                                f"{text_of(node)} must have {x.dim()} axes",
                            )
                        )
        return [
            ast.If(test, [statement("raise ValueError({0})", text)], []) for test, text in tests
        ]

    def _settings(self) -> dict[str, Any]:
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
                found[_dotted(path)] = value
        return found

    def _constructor(self, used: list[str]) -> list[str]:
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
                if self._is_trained(attribute)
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

    def _from_lua(self, used: list[str], settings: dict[str, Any], assumed: list[Any], overwrites: bool) -> list[str]:
        arguments, tensors = [], []
        for key in used:
            attribute = self.attributes[key]
            path = _dotted(attribute.path)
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
        lines = ["    @classmethod", "    def from_lua(cls, lua: Fields) -> Shim:"]
        if settings:
            lines += [
                f"{_BODY}for name, value in {text_of(ast.Dict(list(map(node_of, settings)), list(map(node_of, settings.values()))))}.items():",
                f"{_BODY}    if lua.raw(name, None) != value:",
                f'{_BODY}        raise Unsupported(f"this translation is for {{name}} = {{value!r}}")',
            ]
        made = f"lua.fill({', '.join([made, *tensors])})" if tensors else made
        if not assumed:
            return [*lines, f"{_BODY}return {made}", ""]
        test = " and ".join(map(text_of, assumed)).replace("self.", "layer.")
        return [
            *lines,
            f"{_BODY}layer = {made}",
            f"{_BODY}if not ({test}):",
            f"{_BODY}    raise Unsupported({'this translation is for ' + test.replace('layer.', '')!r})",
            f"{_BODY}return layer",
            "",
        ]
