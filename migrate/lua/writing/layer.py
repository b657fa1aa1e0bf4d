"""Writes a program as a Shim, with a Function if its gradient is its own."""

import ast
import re
import textwrap
from dataclasses import dataclass

import torch

from migrate.lua.contents import objects_in
from migrate.lua.ir.expressions import (
    code,
    field_name,
    fields_in,
    name,
    node_of,
    own_field,
    text_of,
)
from migrate.lua.ir.liveness import live_before, pruned
from migrate.lua.ir.printing import INDENT, lines_of
from migrate.lua.ir.statements import (
    Block,
    Do,
    Effect,
    If,
    Return,
    all_heads,
    code_in,
    effects_of,
    with_expressions,
)
from migrate.lua.translate.failures import Untranslatable
from migrate.lua.translate.instance.inputs import leaf_nodes
from migrate.lua.translate.program import Program, Role
from migrate.lua.translate.task import Subject, Task
from migrate.lua.writing.fields import FieldsWriter
from migrate.lua.writing.function import FunctionWriter, nested
from migrate.lua.writing.guards import guards
from migrate.lua.writing.passes.idioms import unpacked
from migrate.lua.writing.passes.names import plain_name
from migrate.lua.writing.passes.sigmoids import with_sigmoids
from migrate.lua.writing.tidy import BODY, body_of, tidied
from migrate.shims.base import Sharing
from migrate.shims.input_hints import Expected, InputHint
from migrate.shims.values import is_table
from migrate.support.python_source import first_free


@dataclass(frozen=True)
class Translation:
    name: str
    # The definitions, without their imports. The class is the last, and is not yet registered.
    helpers: str
    definition: str
    # The lines of its `forward`.
    forward: list[str]
    settings: dict[str, bool | int | float | str]
    # The inner layers that stay in one mode, and whether that is training.
    fixed_modes: dict[str, bool]

    def text(self, typename: str | None) -> str:
        """Registered for the Lua class, if one is given."""
        decorator = "" if typename is None else f"@register({typename!r})\n"
        return f"{self.helpers}{decorator}{self.definition}"


@dataclass(frozen=True)
class MemoryUse:
    """How the Lua's output related to its input's memory, and whether each call made a new one."""

    sharing: Sharing = "copies"
    allocates: bool = False


class LayerWriter:
    def __init__(
        self, task: Task, program: Program, name: str, title: str, memory: MemoryUse
    ) -> None:
        self.task, self.program, self.name, self.title = task, program, name, title
        self.memory = memory
        if program.written_inputs and memory.sharing == "slices":
            raise Untranslatable("it writes into its input, which others read, and returns a part")
        self.names = dict(zip(program.inputs, task.names, strict=True))
        self.fields = FieldsWriter(
            task, program, [*dict.fromkeys([*program.used, *program.results, *program.spare])]
        )

    def write(self) -> Translation:
        helpers, forward = self._forward()
        checks = guards(self.task, self.program)
        signature, returned = self._signature(forward, checks), self._returned()
        if self.task.subject is Subject.FUNCTION:
            helpers, body = self._as_function(forward, checks, signature, returned)
            signature = "inputs: list[Any]" if self.task.names[1:] else signature
        else:
            body = [
                *(lines_of(checks, BODY) if checks else []),
                *body_of(forward, self.program, self.names),
            ]
        base = "Criterion" if self.task.subject is Subject.CRITERION else "Shim"
        lines = [
            f"class {self.name}({base}):",
            *self._docstring(),
            "",
            *self._declarations(),
            *self.fields.constructor(),
            *self.fields.reader(),
            *self._expects(),
            *self._train(),
            *self._forget(),
            f"    def forward(self, {signature}) -> {returned}:",
            *body,
            "",
        ]
        return Translation(
            self.name,
            "".join(f"{line}\n" for line in helpers),
            "\n".join(lines),
            body,
            self.fields.settings(),
            self._fixed_modes(),
        )

    def _forward(self) -> tuple[list[str], Block]:
        program = self.program
        if program.backward is not None:
            lines, block, output, written = FunctionWriter(
                self.task, program, program.backward, self.name
            ).write()
            return lines, [*block, Return(self._with_written(output, written))]
        block = [
            *program.forward,
            Return(self._with_written(program.result, program.written_inputs)),
        ]
        block = tidied(with_sigmoids(pruned(block)), program)
        is_layer = self.task.subject is not Subject.FUNCTION
        return [], unpacked(block, program.inputs[0], program) if is_layer else block

    def _with_written(self, output: ast.expr, written: dict[int, ast.expr]) -> ast.expr:
        """The output, and if the Lua wrote into its input, what other layers then find there."""
        if self.task.replaces_sums:
            output = code("from_cleared_sums({0}, self)", output)
        if not written:
            return output
        given = self.task.arguments[0]
        leaves = enumerate(leaf_nodes(name(self.program.inputs[0]), given))
        after = (
            code("overwritten({0}, {1})", x, written[i]) if i in written else x
            for i, (x, _) in leaves
        )
        return node_of([output, nested(given, after)])

    def _signature(self, forward: Block, checks: Block) -> str:
        pairs = zip(self.task.names, self.task.arguments, strict=True)
        parts = [f"{key}: {_annotation(x)}" for key, x in pairs]
        read = live_before(forward) | live_before(checks)
        if self.task.subject is Subject.CRITERION and read.isdisjoint(
            {self.program.inputs[1], "target"}
        ):
            parts[1] = "target: Any = None"
        return ", ".join(parts)

    def _returned(self) -> str:
        if self.program.written_inputs:
            return "list[Any]"
        if self.program.choices.splits_modes:
            return "Any"
        return _annotation(self.program.examples.of(self.program.result))

    def _docstring(self) -> list[str]:
        program, settings = self.program, self.fields.settings().items()
        facts = [
            f"{key} = {x}" for key, x in settings if re.fullmatch(r"[\w.-]{1,20}", str(x), re.ASCII)
        ]
        facts += self.fields.conditions()
        remarks = [
            (facts, f"It is written for {', '.join(facts)}."),
            (program.ids or program.gives_ids, "Labels and positions count from 1."),
            (program.state, f"A call leaves {_listed(program.state)} for later calls."),
            (program.results, f"It leaves {_listed(program.results)} for you to read."),
            (program.spare, f"No pass uses {_listed(program.spare)}."),
            (
                program.written_inputs,
                "The Lua wrote into its input, which comes back after the output.",
            ),
        ]
        more = textwrap.wrap(" ".join(text for holds, text in remarks if holds), 84)
        if not more or self.task.subject is Subject.FUNCTION:
            return [f'    """{self.title}"""']
        return [f'    """{self.title}', "", *(f"    {line}" for line in more), '    """']

    def _declarations(self) -> list[str]:
        """What the converter has to know."""
        lines = []
        if Effect.DRAWS in effects_of(pruned(self.program.forward)):
            lines.append("samples = True")
        sharing = "rewrites" if self.program.written_inputs else self.memory.sharing
        if sharing != "copies":
            lines.append(f"sharing = {sharing!r}")
        if self.program.written_inputs and self.memory.sharing == "views":
            lines.append("returns_input = True")
        if self.memory.allocates and self.task.has_siblings:
            lines.append("buffering = 'allocates'")
        if self.program.gives_ids:
            lines.append("gives_ids = True")
        return [*(INDENT + line for line in lines), ""] if lines else []

    def _expects(self) -> list[str]:
        if self.program.ids is None:
            return []
        return [
            "    def expects(self, after: Any) -> Any:",
            f"{BODY}return {_hint(self.program.ids)}",
            "",
        ]

    def _method(self, *names: str) -> Block:
        for key in self.program.methods_on_mode.intersection(names):
            # A converted model is loaded in evaluation mode, whichever it was saved in.
            if effects_of(pruned(self.program.methods[key])):
                raise Untranslatable(f"its `{key}` changes a field, and asks for the mode before")
        blocks = (pruned(self.program.methods.get(key, [])) for key in names)
        return [statement for block in blocks if effects_of(block) for statement in block]

    def _train(self) -> list[str]:
        """The author's `training` and `evaluate`, and the inner layers that those do not reach."""
        block: Block = []
        for key, mode in self._fixed_modes().items():
            block.append(Do(code("{0}.train()" if mode else "{0}.eval()", own_field(key))))
        training, evaluating = self._method("training"), self._method("evaluate")
        if code_in(training) or code_in(evaluating):
            block.append(If(name("mode"), training, evaluating))
        if not block:
            return []
        block = [Do(code("super().train(mode)")), *block, Return(name("self"))]
        head = "    def train(self, mode: bool = True) -> nn.Module:"
        return [head, *body_of(tidied(block, self.program), self.program, {}), ""]

    def _fixed_modes(self) -> dict[str, bool]:
        children = (key for key, x in self.fields.attributes.items() if x.role is Role.CHILD)
        return {key: mode for key in children if (mode := self._fixed_mode(key)) is not None}

    def _fixed_mode(self, key: str) -> bool | None:
        """The mode that an inner layer stays in, whatever the layer itself is set to."""
        parts = {id(layer) for _, layer in objects_in(self.program.attributes[key].value)}
        paths = (path for path, layer in objects_in(self.task.source) if id(layer) in parts)
        found = {self.task.modes[path] for path in paths if path in self.task.mode_sensitive}
        if len(found) != 1:
            return None
        evaluating, training = found.pop()
        return training if evaluating == training else None

    def _forget(self) -> list[str]:
        if not (block := self._method("forget", "resetStates")):
            return []
        return [
            "    def forget(self) -> None:",
            *body_of(tidied(block, self.program), self.program, {}),
            "",
        ]

    def _as_function(
        self, forward: Block, checks: Block, signature: str, returned: str
    ) -> tuple[list[str], list[str]]:
        """The code as a plain function, and the line of `forward` that calls it."""
        program, keys = self.program, self.fields.keys
        if program.state or "training" in fields_in(all_heads(forward)):
            raise Untranslatable("it keeps something from one call to the next")
        own = {key: program.variables.new(key) for key in keys}
        forward = with_expressions(
            forward, lambda x: name(own[key]) if (key := field_name(x) or "") in own else x
        )
        names = dict(self.names)
        for key, variable in own.items():
            names[variable] = first_free(key, names.values())
        title = plain_name(self.name)
        title += "_" if title in self.task.names else ""
        parameters = "".join(f", {names[variable]}: Any" for variable in own.values())
        function = [
            f"def {title}({signature}{parameters}) -> {returned}:",
            f'    """{self.title}"""',
            *(lines_of(checks, INDENT) if checks else []),
            *body_of(forward, program, names, INDENT),
            "",
            "",
        ]
        first = "*inputs" if self.task.names[1:] else self.task.names[0]
        self.title = f"Calls `{title}`."
        arguments = ", ".join([first, *(text_of(own_field(key)) for key in keys)])
        return function, [f"{BODY}return {title}({arguments})"]


def _listed(keys: list[str]) -> str:
    return ", ".join(f"`{key}`" for key in keys)


def _annotation(value: object) -> str:
    if torch.is_tensor(value):
        return "Tensor"
    return "list[Any]" if is_table(value) else "Any"


def _hint(hint: InputHint) -> str:
    if isinstance(hint, list):
        return f"[{', '.join(map(_hint, hint))}]"
    return f"Expected(ids={hint.ids})" if isinstance(hint, Expected) else "None"
