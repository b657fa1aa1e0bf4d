"""Writes a plug-in for the unknown classes of a file, with only `forward` left to fill in."""

import re
import shlex
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rich.console import Console
from torch import Tensor

from migrate.errors import MigrateError
from migrate.inputs.options import SourceOptions
from migrate.loaders.describe import describe
from migrate.loaders.objects import TorchObject
from migrate.models import is_script
from migrate.plugins.field_roles import Role, roles
from migrate.plugins.findings import Findings, unknown_layers
from migrate.shims.base import Shim
from migrate.support.files import is_among, replacing
from migrate.support.python_source import formatted, identifier
from migrate.support.terminal import one_line
from migrate.support.text import counted, listed, shortened

_PLAIN = SourceOptions()

HEADER = '''"""Layers of your own, for `migrate --plugin`.

Write each `forward` after the class's `updateOutput` in Lua; autograd gives the
gradients. Do not change the input in place. Tables are lists, and axes count from 0
here but from 1 in the fields. Classes are copied into model.py, so use only torch,
the standard library and this file.
"""
'''
# The annotation of the constructor's argument, and the expression that reads it.
_READERS = {
    Role.PARAMETER: ("tuple[int, ...]", "tuple(lua.tensor({}).shape)"),
    Role.BUFFER: ("tuple[int, ...]", "tuple(lua.tensor({}).shape)"),
    Role.CHILD: ("nn.Module", "lua.child({})"),
    Role.CHILDREN: ("list[nn.Module]", "lua.children({})"),
    Role.FLAG: ("bool", "lua.flag({})"),
    Role.INTEGER: ("int", "lua.integer({})"),
    Role.NUMBER: ("float", "lua.number({})"),
    Role.TEXT: ("str", "lua.text({})"),
    Role.INTEGERS: ("tuple[int, ...]", "lua.integers({})"),
    Role.NUMBERS: ("tuple[float, ...]", "tuple(lua.raw({}))"),
}
_TENSORS = (Role.PARAMETER, Role.BUFFER)
_WIDER = {Role.INTEGER: Role.NUMBER, Role.INTEGERS: Role.NUMBERS, Role.BUFFER: Role.PARAMETER}
_IMPORTED = {"torch", "nn", "register", "Criterion", "Fields", "Shim"}
_RESERVED = {*dir(Shim()), *_IMPORTED, "self", "cls", "lua", "super", "forget", "l", "I", "O"}
_BUILT_IN = {"tuple", "list", "int", "float", "str", "bool", "classmethod", "NotImplementedError"}


@dataclass(frozen=True)
class Skeleton:
    source: Path
    out: Path
    key: str | None
    # Lua class name to Python class name.
    classes: dict[str, str]
    translated: list[str]
    lua: tuple[Path, ...]
    exit_status: int = 0

    def to_json(self) -> dict[str, Any]:
        return {
            "ok": True,
            "file": str(self.out) if self.classes else None,
            "classes": self.classes,
            **({"translated": self.translated} if self.lua or self.translated else {}),
        }

    def show(self, console: Console) -> None:
        if not self.classes:
            console.print(one_line(f"{self.source}: every class has a shim. Nothing was written."))
            return
        classes = counted(len(self.classes), "class", "classes")
        console.print(one_line(f"Wrote {self.out} with {classes}: {listed([*self.classes], 20)}"))
        command = ["migrate", "convert", str(self.source), "--plugin", str(self.out)]
        command += ["--key", self.key] if self.key else []
        command += [word for folder in self.lua for word in ("--lua", str(folder))]
        left = [name for name in self.classes if name not in self.translated]
        task = (
            f"Write the `forward` of {listed(left, 20)}"
            if self.translated
            else "Write each `forward`"
        )
        task = one_line(task) if left else "All are translated. Edit them as you like"
        console.print(f"{task}, then run:\n\n    {one_line(shlex.join(command))}")


def write_skeleton(path: Path, out: Path, options: SourceOptions = _PLAIN) -> Skeleton:
    """Write a class for each unknown one in the model at the key, or in any model of the file."""
    if is_among(out, [path]):
        raise MigrateError(f"{out}: that is the model itself. Name a Python file with -o.")
    if out.exists() and not options.force:
        raise MigrateError(f"{out}: it exists. Name another file with -o, or pass --force.")
    if options.lua or is_script(path):
        from migrate.plugins.translations import translations

        found = translations(path, options)
    else:
        found = Findings(unknown_layers(path, options.key))
    taken = _IMPORTED | _BUILT_IN | set(found.names.values())
    drafts = [
        _Draft(
            name, _free_name(name.rpartition(".")[2], taken), layers, found.remarks.get(name, [])
        )
        for name, layers in found.unknown.items()
    ]
    if drafts or found.code:
        with replacing(out) as scratch:
            scratch.write_bytes(formatted(_render(drafts, found.code)).encode())
    classes = found.names | {draft.typename: draft.name for draft in drafts}
    return Skeleton(path, out, options.key, classes, list(found.names), options.lua)


def _free_name(text: str, taken: set[str]) -> str:
    """A name that is free, which is then added to `taken`."""
    name = identifier(text, taken)
    if name in taken:
        name = f"{name}{len(taken)}"
    taken.add(name)
    return name


def _remark(text: str) -> str:
    """Text from the file, fit for a comment."""
    return shortened(re.sub(r"[^ -~]|(?<=noq)a|#", "?", text), 76)


@dataclass(frozen=True)
class _Member:
    """A field that becomes an argument and an attribute."""

    lua_name: str
    name: str
    argument: str
    role: Role
    optional: bool
    examples: list[Any]

    def declared(self) -> str:
        return f"{self.argument}: {_READERS[self.role][0]}" + (" | None" if self.optional else "")

    def read(self) -> str:
        reader = _READERS[self.role][1].format(ascii(self.lua_name))
        return f"{reader} if {self.lua_name!a} in lua else None" if self.optional else reader

    def stored(self) -> str:
        value = self.argument
        if self.role in _TENSORS:
            dtype = self.examples[0].dtype
            value = f"torch.empty({value}{'' if dtype.is_floating_point else f', dtype={dtype}'})"
        if self.role in (Role.PARAMETER, Role.CHILDREN):
            value = f"nn.{'Parameter' if self.role is Role.PARAMETER else 'ModuleList'}({value})"
        if self.optional and value != self.argument:
            value = f"None if {self.argument} is None else {value}"
        if self.role is Role.BUFFER:
            return f"self.register_buffer({self.name!r}, {value})"
        return f"self.{self.name} = {value}"

    def shown(self) -> str:
        values = dict.fromkeys(map(self._example, self.examples))
        return _remark(f"self.{self.name}: {' or '.join(values)}")

    def _example(self, value: Any) -> str:
        if self.role in (Role.INTEGERS, Role.NUMBERS):
            return repr(tuple(value if isinstance(value, list) else value.tolist()))
        if self.role in (Role.CHILD, Role.CHILDREN):
            children = value if isinstance(value, list) else [value]
            return listed([child.typename for child in children])
        return describe(value)


@dataclass
class _Draft:
    """One class, drawn from all its instances."""

    typename: str
    name: str
    layers: list[TorchObject]
    lua: list[str]
    members: list[_Member] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    overwrites: bool = False

    def __post_init__(self) -> None:
        seen: dict[str, list[tuple[Role, Any]]] = defaultdict(list)
        for layer in self.layers:
            for name, role in roles(layer).items():
                seen[name].append((role, layer[name]))
        self.overwrites = seen.pop("inplace", None) is not None
        taken = _RESERVED | _BUILT_IN
        for name, uses in sorted(seen.items()):
            self._add(name, uses, taken)

    @property
    def is_criterion(self) -> bool:
        is_loss = isinstance(self.layers[0].get("output"), int | float)
        return is_loss or "Criterion" in self.typename

    def _add(self, lua_name: str, uses: list[tuple[Role, Any]], taken: set[str]) -> None:
        kept = [(role, value) for role, value in uses if role is not Role.SCRATCH]
        kinds = {role for role, _ in kept}
        kinds = {role for role in kinds if _WIDER.get(role) not in kinds}
        if len(kinds) != 1 or Role.OTHER in kinds or self._repeats_children(lua_name):
            is_empty = isinstance(uses[0][1], Tensor) and not uses[0][1].numel()
            if not (is_empty or lua_name.startswith("grad") or lua_name == "modules"):
                self.left_out.append(_remark(f"{lua_name}: {describe(uses[0][1])}"))
            return
        role = kinds.pop()
        name = _free_name("layers" if lua_name == "modules" else lua_name, taken)
        argument = _free_name(f"{name}_shape", taken) if role in _TENSORS else name
        optional = len(kept) < len(self.layers) and role is not Role.FLAG
        examples = [value for _, value in kept]
        self.members.append(_Member(lua_name, name, argument, role, optional, examples))

    def _repeats_children(self, name: str) -> bool:
        """Lua needs `modules` only to find the parameters of children that have names."""
        return name == "modules" and all(
            {id(child) for child in layer[name]} <= set(map(id, layer.fields.values()))
            for layer in self.layers
            if isinstance(layer.get(name), list)
        )

    def lines(self) -> list[str]:
        base, inputs = ("Criterion", "x, target") if self.is_criterion else ("Shim", "x")
        methods = [*self._constructor(), *self._reader()]
        methods += [f"def forward(self, {inputs}):", *_indented(self._body())]
        return [f"@register({self.typename!a})", f"class {self.name}({base}):", *_indented(methods)]

    def _constructor(self) -> list[str]:
        if not self.members:
            return []
        arguments = ", ".join(member.declared() for member in self.members)
        body = ["super().__init__()", *(member.stored() for member in self.members)]
        return [f"def __init__(self, {arguments}):", *_indented(body)]

    def _reader(self) -> list[str]:
        if not self.members and not self.overwrites:
            return []
        call = f"cls({', '.join(f'{member.argument}={member.read()}' for member in self.members)})"
        if self.overwrites:
            call += '.overwriting(lua.flag("inplace"))'
        tensors = ", ".join(
            f"{member.name}=lua.{'optional_tensor' if member.optional else 'tensor'}"
            f"({member.lua_name!a})"
            for member in self.members
            if member.role in _TENSORS
        )
        body = [f"layer = {call}", f"return lua.fill(layer, {tensors})"]
        body = body if tensors else [f"return {call}"]
        return ["@classmethod", "def from_lua(cls, lua: Fields):", *_indented(body)]

    def _body(self) -> list[str]:
        shown = [member.shown() for member in self.members]
        if "output" in self.layers[0] and getattr(self.layers[0]["output"], "ndim", 0) > 1:
            shown.append(f"its last output: {describe(self.layers[0]['output'])}")
        sections = {"In this file:": shown, "Left out as scratch, or unreadable:": self.left_out}
        remarks = [f"# {_remark(line)}".rstrip() for line in self.lua]
        remarks += [
            f"# {line}"
            for title, lines in sections.items()
            for line in ([title, *(f"  {line}" for line in lines)] if lines else [])
        ]
        return [*remarks, f'raise NotImplementedError("write {self.name}.forward")']


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _render(drafts: list[_Draft], translated: str) -> str:
    classes = [line for draft in drafts for line in draft.lines()]
    if translated:
        from migrate.lua.writing.plug_in import plug_in

        return "\n".join([HEADER, plug_in([translated, "\n".join(classes)]), ""])
    used = {member.role for draft in drafts for member in draft.members}
    names = {"Criterion" if draft.is_criterion else "Shim" for draft in drafts} | {"register"}
    if any(draft.members or draft.overwrites for draft in drafts):
        names.add("Fields")
    # Each `forward` is likely to need it.
    lines = [HEADER, "import torch" + ("" if used & set(_TENSORS) else "  # noqa: F401")]
    if used & {Role.PARAMETER, Role.CHILD, Role.CHILDREN}:
        lines.append("from torch import nn")
    lines += ["", f"from migrate.shims import {', '.join(sorted(names))}"]
    return "\n".join([*lines, *classes, ""])
