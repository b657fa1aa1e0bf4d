"""One visit to a site in the user's code, with its real arguments."""

import ast
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import torch

from migrate.audit import syntax
from migrate.audit.records import Site
from migrate.audit.syntax import Key
from migrate.codemods.index.module import ParsedModule, last_name
from migrate.codemods.source import Source
from migrate.codemods.versions import TorchVersion

Function = Callable[..., object]
_LONGEST_SEARCHED = 8  # a longer sequence is data, and not a shape or an index


@dataclass(frozen=True)
class Script:
    """A file that runs."""

    source: Source
    module: ParsedModule
    torch: TorchVersion
    floors: bool | None  # whether `/` between integers rounded down; None if that is open
    is_python_2: bool | None
    is_editable: bool


@dataclass(eq=False)
class Place:
    """A site, and what the run has learnt about it."""

    script: Script
    node: ast.AST
    site: Site
    # The name and types of visits that showed nothing, and that need no look unless they raise.
    quiet: set[object] = field(default_factory=set)
    # If it calls a `partial` or a stored method: how many positional arguments that supplies.
    supplied: int | None = None

    @property
    def parent(self) -> ast.AST:
        return self.script.module.parent(self.node)

    def is_wrapped_in(self, function: str) -> bool:
        """Whether the site stands inside a call of that function."""
        around = self.script.module.ancestors(self.node)
        return any(isinstance(up, ast.Call) and last_name(up.func) == function for up in around)


@dataclass(frozen=True)
class Call:
    """`a + b`, `a.add(b)` and `torch.add(a, b)` all have the name `add` and the same arguments."""

    place: Place
    name: str
    function: Function
    arguments: tuple[object, ...]
    keywords: Mapping[str, object] = field(default_factory=dict)
    has_receiver: bool = False  # the first argument is the `a` of `a.add(b)`
    is_in_place: bool = False
    layer: torch.nn.Module | None = None  # the module that is called
    owner: object = None  # the `x` of `x.data.method_(...)`

    def run(self) -> object:
        return self.function(*self.arguments, **self.keywords)

    def key(self, position: int, name: str = "") -> Key:
        """Where an argument stands, which may be given by position or by name."""
        return (name,) if name in self.keywords else (position,)

    def get(self, position: int, name: str = "") -> object:
        """An argument, or None if it is not given."""
        if position < len(self.arguments):
            return self.arguments[position]
        return self.keywords.get(name)

    def tensor(self, position: int, name: str = "") -> torch.Tensor | None:
        value = self.get(position, name)
        return value if isinstance(value, torch.Tensor) else None

    def tensors(self) -> Iterator[tuple[Key, torch.Tensor]]:
        for key, value in self.operands():
            if isinstance(value, torch.Tensor):
                yield key, value

    def setting(self, position: int, name: str) -> object:
        """An option of a function, or the attribute that holds it in a layer."""
        return self.get(position, name) if self.layer is None else getattr(self.layer, name, None)

    def operands(self) -> Iterator[tuple[Key, object]]:
        for position, value in enumerate(self.arguments):
            yield (position,), value
        for name, value in self.keywords.items():
            yield (name,), value

    def parts(self, *start: int | str) -> Iterator[tuple[Key, object]]:
        """The operands, or one of them, with short tuples, lists and slices taken apart."""
        for key, value in self.operands():
            if not start or key == start:
                yield from _parts(key, value)

    def at(self, key: Key) -> object:
        first, *steps = key
        value = self.keywords[first] if isinstance(first, str) else self.arguments[first]
        for step in steps:
            value = _members(value)[step]
        return value

    def with_value(self, key: Key, value: object) -> "Call":
        first = key[0]
        if isinstance(first, str):
            new = _with_part(self.keywords.get(first), key[1:], value)
            return replace(self, keywords={**self.keywords, first: new})
        arguments = list(self.arguments)
        arguments[first] = _with_part(arguments[first], key[1:], value)
        return replace(self, arguments=tuple(arguments))

    def node(self, key: Key) -> ast.expr | None:
        if self.place.supplied and isinstance(key[0], int):
            return None
        return syntax.operand(self.place.script.module, self.place.node, key, self.has_receiver)

    def can_repeat(self, key: Key) -> bool:
        return syntax.is_repeatable(self.node(key))

    @property
    def next_step(self) -> str:
        """`name`, if the result is used as `result.name`."""
        return self.place.script.module.attribute_of(self.place.node)


def _members(value: object) -> dict[int | str, object]:
    if isinstance(value, slice):
        return {name: getattr(value, name) for name in syntax.SLICE_PARTS}
    return dict(enumerate(value)) if isinstance(value, tuple | list) else {}


def _parts(key: Key, value: object) -> Iterator[tuple[Key, object]]:
    is_short = isinstance(value, tuple | list) and len(value) <= _LONGEST_SEARCHED
    if (is_short or isinstance(value, slice)) and len(key) < 3:
        for step, member in _members(value).items():
            yield from _parts((*key, step), member)
    else:
        yield key, value


def _with_part(whole: object, steps: Key, value: object) -> object:
    if not steps:
        return value
    members = _members(whole)
    members[steps[0]] = _with_part(members[steps[0]], steps[1:], value)
    if isinstance(whole, slice):
        return slice(*members.values())
    return list(members.values()) if isinstance(whole, list) else tuple(members.values())
