"""Picks the file from which a global is taken, or says why none can be picked.

A file that the user names goes first. Otherwise all the files that set the global must agree.
"""

import enum
import functools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tree_sitter import Node

from migrate.lua.index import PASSES, Index
from migrate.lua.syntax import (
    LOADERS,
    ancestors,
    assigned,
    clean_source,
    declaration_of,
    descendants,
    dotted,
    field_of,
    is_function,
    is_local,
    node_text,
    parts_of,
    root_of,
    sign_of,
    tree_of,
)
from migrate.support.text import listed, shortened

# The methods that run as a model does. What they assign is its state.
_OF_A_RUN = (*PASSES, "training", "evaluate", "forget", "resetStates", "clearState", "type")
_OF_CONSTANTS = (
    *("number", "string", "string_content", "escape_sequence", "true", "false", "nil"),
    *("unary_expression", "binary_expression", "parenthesized_expression"),
)


class Form(enum.Enum):
    CONSTANT = enum.auto()
    TABLE = enum.auto()
    # A function, or what another file returns.
    CODE = enum.auto()
    COMPUTED = enum.auto()


@dataclass(frozen=True)
class Assignment:
    file: Path
    statement: Node
    # None for a further result of a call.
    value: Node | None

    @property
    def form(self) -> Form:
        value = self.value
        if value is None:
            return Form.COMPUTED
        if value.type == "table_constructor":
            return Form.TABLE
        is_loaded = value.type == "function_call" and dotted(field_of(value, "name")) in LOADERS
        if is_function(value) or is_loaded:
            return Form.CODE
        is_constant = all(node.type in _OF_CONSTANTS for node in descendants(value))
        return Form.CONSTANT if is_constant else Form.COMPUTED

    @property
    def text(self) -> str:
        """Its value without layout or comments. Of a table, only the items that have no name."""
        if self.value is None:
            return "one of several results"
        if self.form is Form.TABLE:
            items = (_tokens(x) for x in parts_of(self.value) if _field_name(x) is None)
            return f"{{{', '.join(items)}}}"
        return _tokens(self.value)

    @property
    def fields(self) -> dict[str, Node]:
        items = parts_of(self.value) if self.form is Form.TABLE else []
        return {name: field_of(x, "value") for x in items if (name := _field_name(x))}

    @property
    def always_runs(self) -> bool:
        """An empty table counts wherever it is made, since it is only a home for names."""
        is_empty = self.form is Form.TABLE and not parts_of(self.value)
        around = {node.type for node in ancestors(self.statement)}
        return is_empty or around <= {"chunk", "block", "do_statement"}


@dataclass(frozen=True)
class Choice:
    """What the sandbox is to do: `none`, `unknown`, `constant`, `table` or `code`."""

    kind: str
    reason: str | None = None
    # A constant's text, or else the file to run, and a table's named fields.
    text: str | None = None
    file: str | None = None
    keys: list[str] = field(default_factory=list)
    # The place to tell the user of.
    source: str | None = None


class Definitions:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._sources: dict[Path, bytes] = {}
        self._known: dict[str, list[Assignment]] = {}

    def choose(
        self, name: str, *, for_script: bool, asker: Path | None, started: Collection[Path]
    ) -> Choice:
        """`asker` is the file that reads it, and `started` has the files that have been run."""
        found = self._assignments(name)
        if for_script:
            if any(x.file in started for x in found):
                return Choice("none")  # the script sets it later, so it is nil until then
            found = [x for x in found if self._concerns_script(name, x)]
        named = [x for x in found if x.file in self._index.named]
        own = [x for x in found if x.file == asker and x.form is Form.CODE]
        found = named[-1:] or own[-1:] or found
        if not for_script and not named and (place := self._indirect_write(name, bool(found))):
            return Choice("unknown", f"{place} may set it")
        if not found:
            return Choice("none")
        first = found[0]
        if reason := self._doubt(name, found, is_named=bool(named), for_script=for_script):
            return Choice("unknown", reason)
        source = self._place(first)
        if first.form is Form.CONSTANT:
            return Choice("constant", text=first.text, source=source)
        if first.form is Form.TABLE:
            keys = self._keys(name)
            is_data = first.text != "{}"
            return Choice(
                "table", file=str(first.file), keys=keys, source=source if is_data else None
            )
        is_told = first.form is Form.COMPUTED or for_script
        return Choice("code", file=str(first.file), source=source if is_told else None)

    def changed_fields(self, name: str, home: Path) -> list[tuple[str, str, bool]]:
        """The fields of a class or a module that other files set, each with such a place and
        whether it is set to a function."""
        found = {}
        for path in (path for path in self._index.files if path != home):
            if name.rpartition(".")[2].encode() not in self._source(path):
                continue
            for statement in _assignments_in(self._source(path)):
                for target, value in assigned(statement):
                    owner, _, key = (_global_name(target) or "").rpartition(".")
                    one = Assignment(path, statement, value)
                    if owner == name and not _is_in_pass(statement):
                        found[key] = key, self._place(one), one.form is Form.CODE
        return list(found.values())

    def changed_variables(self, path: Path) -> list[tuple[str, str]]:
        """A file's top-level locals and their fields, if a function that is no pass assigns them
        and is a constructor, or is called by another file. Each comes with that place."""
        found = {}
        for statement in _assignments_in(self._source(path)):
            function = next(filter(is_function, reversed(list(ancestors(statement)))), None)
            name = function and function.child_by_field_name("name")
            if function is None or name is None or is_local(function):
                continue
            method = node_text([name, *parts_of(name)][-1])
            for target, value in assigned(statement):
                declaration = declaration_of(root_of(target))
                is_top = declaration is not None and is_local(declaration)
                is_top = is_top and not any(map(is_function, ancestors(declaration or target)))
                one = Assignment(path, statement, value)
                is_data = is_top and dotted(target) and one.form is not Form.CODE
                if is_data and method not in _OF_A_RUN and self._is_called(method, path):
                    found[node_text(target)] = self._place(one)
        return list(found.items())

    def _is_called(self, method: str, home: Path) -> bool:
        call = re.compile(rb"\b%s\s*[({'\"]" % re.escape(method.encode()))
        others = (path for path in self._index.files if path != home)
        return method == "__init" or any(call.search(self._source(path)) for path in others)

    def files_with_tensor_method(self, name: str) -> list[Path]:
        """Those that define a method of this name and mention tensors, if they do so alike."""
        word = re.escape(name.encode())
        defines = re.compile(
            rb"function\s+[\w.]+[.:]%s\b|[.]%s\s*=[^=]|rawset\b.*['\"]%s['\"]" % (word, word, word)
        )
        on_tensors = re.compile(rb"getmetatable|torch\s*\[|\w*Tensor\s*[.:]\s*%s\b" % word)
        texts = {path: self._source(path) for path in self._index.files}
        found = {x: path for path, x in texts.items() if defines.search(x) and on_tensors.search(x)}
        named = [path for path in found.values() if path in self._index.named]
        return named or list(found.values())

    def _doubt(
        self, name: str, found: list[Assignment], *, is_named: bool, for_script: bool
    ) -> str | None:
        first = found[0]
        for one in found:
            if not one.always_runs:
                return f"{self._place(one)} sets it only if that line runs"
            if one.text != first.text and Form.CODE in (one.form, first.form):
                places = listed([self._place(first), self._place(one)])
                return f"{places} define it in different ways. Name the right file with --lua FILE"
            if one.text != first.text:
                a, b = (f"`{shortened(x.text)}` in {self._place(x)}" for x in (first, one))
                return f"it is {a}, and {b}"
        if first.form is Form.COMPUTED and len({x.file for x in found}) > 1:
            return f"{listed([self._place(x) for x in found], 2)} compute it as they run"
        is_setting = first.form is not Form.CODE and (first.form is not Form.TABLE or first.fields)
        if for_script and is_setting and not is_named:
            return f"{self._place(first)} sets it, and the script does not run that file"
        owner, _, key = name.rpartition(".")
        tables = self._assignments(owner) if owner and not is_named else []
        if any(key in x.fields for x in tables):
            for table in tables:
                if key not in table.fields and table.file not in {x.file for x in found}:
                    return f"{self._place(first)} sets it, and {self._place(table)} does not"
        return None

    def _indirect_write(self, name: str, is_set: bool) -> str | None:
        """A place that assigns it under another name: `_G[key]`, or a function's parameter."""
        owner, _, key = name.rpartition(".")
        sources = {path: self._source(path) for path in self._index.files}
        if owner and is_set:
            passed = re.compile(rb"[(,]\s*%s\s*[,)]" % re.escape(owner.encode()))
            is_exposed = any(map(passed.search, sources.values()))
        else:
            listed_key = re.compile(
                rb"[{,;]\s*%s\s*=|['\"]-*%s['\"]" % ((re.escape(key.encode()),) * 2)
            )
            is_exposed = not (owner or is_set) and any(map(listed_key.search, sources.values()))
        for path, source in sources.items() if is_exposed else ():
            for statement in (
                _assignments_in(source) if (key if owner else "_G").encode() in source else ()
            ):
                for target, _ in assigned(statement):
                    if (
                        _is_field_of_parameter(target, key)
                        if owner
                        else _is_computed_global(target)
                    ):
                        return self._place(Assignment(path, statement, None))
        return None

    def _concerns_script(self, name: str, one: Assignment) -> bool:
        """A global that some function assigns is mostly a variable that lacks its `local`."""
        return "." in name or not any(map(is_function, ancestors(one.statement)))

    def _place(self, one: Assignment) -> str:
        return f"{self._index.shown(one.file)}:{one.statement.start_point.row + 1}"

    def _source(self, path: Path) -> bytes:
        if path not in self._sources:
            self._sources[path] = clean_source(path.read_bytes())
        return self._sources[path]

    def _keys(self, name: str) -> list[str]:
        """The fields of a table, in its constructors and where they are assigned one by one."""
        keys = [key for one in self._assignments(name) for key in one.fields]
        pattern = re.compile(rb"\b%s\.(\w+)\s*=[^=]" % re.escape(name.encode()))
        for path in self._index.files:
            keys += (key.decode() for key in pattern.findall(self._source(path)))
        return list(dict.fromkeys(keys))

    def _assignments(self, name: str) -> list[Assignment]:
        """Those of a dotted name, also as a field in a constructor, in the order of the files."""
        if name not in self._known:
            owner, _, key = name.rpartition(".")
            found = [
                Assignment(table.file, table.statement, table.fields[key])
                for table in (self._assignments(owner) if owner else ())
                if key in table.fields
            ]
            found += (one for path in self._index.files for one in self._in_file(path, name))
            order = {path: number for number, path in enumerate(self._index.files)}
            self._known[name] = sorted(found, key=lambda x: (order[x.file], x.statement.start_byte))
        return self._known[name]

    def _in_file(self, path: Path, name: str) -> Iterator[Assignment]:
        source, word = self._source(path), name.rpartition(".")[2].encode()
        if word not in source:
            return
        word = re.escape(word)
        pattern = rb"\b(%s)\b[\w\s,.]*=(?!=)|function\s+[\w.:]*\b(%s)\s*\(" % (word, word)
        for match in re.finditer(pattern, source):
            node = tree_of(source).descendant_for_byte_range(*match.span(match.lastindex or 0))
            for statement in ancestors(node) if node is not None else ():
                if statement.type in ("assignment_statement", "function_declaration"):
                    for target, value in [] if is_local(statement) else assigned(statement):
                        is_here = node is not None and target.end_byte == node.end_byte
                        if is_here and _global_name(target) == name and not _is_in_pass(statement):
                            yield Assignment(path, statement, _without_default(value, name))
                    break


@functools.lru_cache(maxsize=256)
def _assignments_in(source: bytes) -> list[Node]:
    nodes = descendants(tree_of(source))
    kinds = "assignment_statement", "function_declaration"
    return [x for x in nodes if x.type in kinds and not is_local(x)]


def _tokens(node: Node) -> str:
    if node.type == "string" or not node.children:
        return node_text(node)
    return " ".join(_tokens(child) for child in node.children if child.type != "comment")


def _field_name(item: Node) -> str | None:
    """The `a` of `a = 1` in a table's constructor."""
    first = item.children[0]
    return node_text(first) if item.child_count > 1 and first.type == "identifier" else None


def _global_name(target: Node) -> str | None:
    """The dotted name that is assigned, also through an alias such as `local L = nn.Linear`."""
    name, root = dotted(target), root_of(target)
    if name is None:
        return None
    declaration = declaration_of(root)
    if declaration is None:
        return name.removeprefix("_G.")
    for variable, value in assigned(declaration) if target != root else ():
        if node_text(variable) == node_text(root) and value is not None:
            alias = dotted(value)
            if value.type == "function_call":
                callee, given = dotted(parts_of(value)[0]), node_text(field_of(value, "arguments"))
                text = given.strip("()'\" ").removesuffix(".lua")
                if callee == "torch.getmetatable":
                    alias = text
                elif callee in LOADERS:  # a module goes by the name of its file
                    alias = re.split("[./]", text)[-1]
            return alias and alias + name.removeprefix(node_text(root))
    return None


def _is_field_of_parameter(target: Node, key: str) -> bool:
    root = root_of(target)
    if node_text(root) == "self" or dotted(target) != f"{node_text(root)}.{key}":
        return False
    declaration = declaration_of(root)
    return declaration is not None and is_function(declaration)


def _is_computed_global(target: Node) -> bool:
    return target.type == "bracket_index_expression" and dotted(parts_of(target)[0]) == "_G"


def _without_default(value: Node | None, name: str) -> Node | None:
    """The `{}` of `name = name or {}`."""
    is_either = value is not None and value.type == "binary_expression"
    if value is not None and is_either and sign_of(value).type == "or":
        left, right = parts_of(value)
        return right if dotted(left) == name else value
    return value


def _is_in_pass(statement: Node) -> bool:
    """What a pass assigns is the layer's state, and no setting."""
    names = (x.child_by_field_name("name") for x in ancestors(statement) if is_function(x))
    return any(node_text(parts_of(x)[-1]) in PASSES for x in names if x and parts_of(x))
