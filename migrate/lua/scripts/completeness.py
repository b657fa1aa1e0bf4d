"""Decides whether a script that has stopped had finished its model, from the code that did not run.

Until that code starts to train, it may use the model only in ways that are known to leave it as it
is. From then on, only adding, removing, wrapping and assigning count as changes. Functions and
fields are matched by name alone, which errs on the side of a change.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tree_sitter import Node

from migrate.lua.index import Index
from migrate.lua.syntax import (
    LOADERS,
    ancestors,
    assigned,
    declaration_of,
    descendants,
    dotted,
    field_of,
    is_function,
    is_local,
    node_text,
    parameters_of,
    parts_of,
    tree_of,
)

_RESHAPING = ("add", "insert", "remove", "replace")
_TRAINING = ("backward", "updateParameters", "updateGradParameters")
# These give something other than the model, and those give the model or a part of it.
_READING = (
    *("forward", "updateOutput", "updateGradInput", "accGradParameters", "zeroGradParameters"),
    *("getParameters", "parameters", "size", "clone", "forget", "__tostring__", *_TRAINING),
)
_PASSING_ON = ("cuda", "float", "double", "type", "training", "evaluate", "clearState", "get")
_ONLY_LOOKING = (
    "print",
    "tostring",
    "type",
    "assert",
    "torch.save",
    "torch.type",
    "torch.typename",
)
_TENSORS = ("weight", "bias", "gradWeight", "gradBias")
_RESULTS = ("output", "gradInput")
_OPTIMISERS = (
    *("sgd", "adam", "adagrad", "adadelta", "adamax", "rmsprop", "rprop", "nag", "lbfgs"),
    *("cg", "asgd"),
)
_LOOPS = ("for_statement", "while_statement", "repeat_statement")


@dataclass(frozen=True)
class Frame:
    file: Path
    line: int
    # The first line of its function, or 0 for the file itself.
    first: int


class _Change(Exception):
    def __init__(self, node: Node) -> None:
        self.line = node.start_point.row + 1


class Rest:
    """`parts` are the names of the model and of its layers, `holders` of tables that hold one."""

    def __init__(
        self,
        index: Index,
        key: str,
        parts: Sequence[str],
        holders: Sequence[str],
        files: Sequence[Path],
    ) -> None:
        # The files that the script has loaded, or turns out to load.
        self._files = list(files)
        self._index, self._name = index, key.rpartition(".")[2]
        self._parts, self._holders = {*parts, self._name}, set(holders)
        self._is_training = False
        # The names that the code itself gives to the model, and the function that has been entered.
        self._learnt: set[str] = set()
        self._entered: Node | None = None
        self._walked: set[tuple[Path, int, int]] = set()
        self._running: set[tuple[Path, int]] = set()
        self._file = Path()
        self._named_functions: dict[tuple[Path, str], list[tuple[Path, Node]]] = {}

    def first_change(self, frames: Sequence[Frame], *, is_training: bool) -> str | None:
        """The place of a line that may still change the model. The frames go from the inside."""
        self._is_training = is_training
        try:
            for number, frame in enumerate(frames):
                self._file, statements = frame.file, _statements_left(frame)
                # The first statement is in the middle of a call, whose rest has been looked at.
                self._running = {(x.file, x.first) for x in frames[:number]}
                for statement in statements:
                    self._walk(statement)
                    self._running = set()
        except _Change as change:
            return f"{self._index.shown(self._file)}:{change.line}"
        return None

    def _walk(self, node: Node) -> None:
        if node.type == "function_declaration":
            return
        if node.type == "function_definition" and _name_of(node) is not None:
            return  # it is looked at where it is used
        if node.type == "function_call" and _optimises(node):
            self._is_training = True
        for child in node.named_children:
            self._walk(child)
        if node.type == "function_call":
            self._call(node)
        elif node.type == "assignment_statement":
            self._assignment(node)
        elif (name := _variable_or_field(node)) is not None:
            if (name in self._parts or name in self._holders) and not self._is_unrelated(node):
                self._use(node, is_part=name in self._parts)
            elif not _is_callee(node):
                self._enter(name, is_member=node.type != "identifier")

    def _call(self, call: Node) -> None:
        callee = field_of(call, "name")
        name = _last_name(callee)
        if dotted(callee) in LOADERS:
            self._load(call)
        elif name is not None and name not in (*_READING, *_PASSING_ON):
            self._enter(name, is_member=callee.type != "identifier")
        if callee.type == "method_index_expression" and name in _TRAINING:
            self._is_training = True

    def _load(self, call: Node) -> None:
        """Walk the file that is loaded. If its name is computed, that may be any."""
        given = parts_of(field_of(call, "arguments"))
        if any(first == 0 for _, first in self._running):
            return
        if given and given[0].type == "string":
            name = node_text(given[0]).strip("'\"[]").removesuffix(".lua")
            for path in self._index.find("module", name, self._file)[:1]:
                self._files.append(path)
                self._named_functions.clear()
                self._visit(path, _tree(path))
        elif not self._is_training:
            raise _Change(call)

    def _functions(self, name: str) -> list[tuple[Path, Node]]:
        """Those of this name in the present file, or else in the others that may run."""
        key = self._file, name
        if key not in self._named_functions:
            own = [(self._file, x) for x in _functions_in(self._file) if _name_of(x) == name]
            self._named_functions[key] = own or [
                (path, node)
                for path in dict.fromkeys([*self._files, *self._index.find("global", name)])
                for node in _functions_in(path)
                if _name_of(node) == name and not _is_local_function(node)
            ]
        return self._named_functions[key]

    def _enter(self, name: str, *, is_member: bool) -> None:
        for path, function in self._functions(name):
            if is_member and path not in self._files:
                continue
            body = function.child_by_field_name("body")
            if body is not None and (path, function.start_point.row + 1) not in self._running:
                self._visit(path, body)

    def _visit(self, path: Path, body: Node) -> None:
        """Each body is walked again when more names have turned out to lead to the model."""
        mark = path, body.start_byte, len(self._learnt)
        if mark not in self._walked:
            self._walked.add(mark)
            outer = self._file, self._entered
            self._file, self._entered = path, body.parent or body
            self._walk(body)
            self._file, self._entered = outer

    def _learn(self, name: str, *, is_part: bool) -> None:
        (self._parts if is_part else self._holders).add(name)
        self._learnt.add(name)

    def _is_unrelated(self, node: Node) -> bool:
        """Whether it is a local of a call that has yet to start, and is never given the model."""
        if node.type != "identifier" or self._entered is None or node_text(node) in self._learnt:
            return False
        declaration = declaration_of(node)
        return declaration is not None and self._entered in (declaration, *ancestors(declaration))

    def _assignment(self, statement: Node) -> None:
        """The model's own variable may be given only the model itself, cast perhaps."""
        for target, value in assigned(statement):
            if _last_name(target) != self._name or is_local(statement) or value is None:
                continue
            if self._is_unrelated(target):
                continue
            makes_layers = any(dotted(x) in ("nn", "cudnn") for x in descendants(value))
            if makes_layers if self._is_training else _last_name(_subject(value)) != self._name:
                raise _Change(statement)

    def _use(self, node: Node, *, is_part: bool) -> None:
        """Follow the value of an expression that is, or holds, a part of the model."""
        parent = node.parent
        assert parent is not None
        if parent.type == "method_index_expression":
            self._method(parent, is_part=is_part)
        elif parent.type == "dot_index_expression":
            # A weight that is only put into a table is on its way to a plot or a file.
            is_shown = (
                _last_name(parent) in _TENSORS and parent.parent and parent.parent.type == "field"
            )
            if is_part and _last_name(parent) not in _RESULTS and not is_shown:
                self._use(parent, is_part=True)
        elif parent.type in ("bracket_index_expression", "parenthesized_expression"):
            self._use(parent, is_part=is_part or parent.type == "bracket_index_expression")
        elif parent.type == "binary_expression" and parent.children[1].type in ("and", "or"):
            self._use(parent, is_part=is_part)
        elif parent.type == "field" and parent.parent is not None:
            if (name := _name_of(node)) is not None:
                self._learn(name, is_part=is_part)
            self._use(parent.parent, is_part=False)
        elif parent.type == "arguments" and parent.parent is not None:
            self._argument(parent.parent, parts_of(parent).index(node), is_part=is_part)
        elif parent.type == "expression_list":
            if (name := _name_of(node)) is not None:
                self._learn(name, is_part=is_part)
            elif not _is_result_of_file(parent):
                self._doubt(node)
        elif parent.type == "function_call":
            self._doubt(node)
        elif _is_assigned_field(node, self._parts | self._holders):
            if _last_name(node) in (*_TENSORS, "train"):
                self._doubt(node)
            else:
                raise _Change(node)

    def _method(self, callee: Node, *, is_part: bool) -> None:
        name, call = _last_name(callee), callee.parent
        assert name is not None and call is not None
        if name in _RESHAPING and is_part and _last_name(parts_of(callee)[0]) not in _TENSORS:
            raise _Change(callee)
        if name in _PASSING_ON:
            self._use(call, is_part=True)
        elif name not in _READING:
            self._argument(call, -1, is_part=is_part)

    def _argument(self, call: Node, position: int, *, is_part: bool) -> None:
        callee = field_of(call, "name")
        is_method = callee.type == "method_index_expression"
        if dotted(callee) in _ONLY_LOOKING or _optimises(call):
            return
        if is_method and _last_name(callee) == "add" and is_part and position >= 0:
            self._doubt(call)
        functions = [node for _, node in self._functions(_last_name(callee) or "?")]
        if not functions:
            self._doubt(call)
        for function in functions:
            for name in parameters_of(function)[position + is_method :][:1]:
                self._learn(name, is_part=is_part)

    def _doubt(self, node: Node) -> None:
        if not self._is_training:
            raise _Change(node)


def _tree(path: Path) -> Node:
    return tree_of(path.read_bytes())


@functools.lru_cache(maxsize=256)
def _functions_of(data: bytes) -> list[Node]:
    return list(filter(is_function, descendants(tree_of(data))))


def _functions_in(path: Path) -> list[Node]:
    return _functions_of(path.read_bytes())


def _statements_left(frame: Frame) -> list[Node]:
    """The one that is running, those after it, and the loops around it."""
    node, row = _tree(frame.file), frame.line - 1
    for function in _functions_in(frame.file) if frame.first else ():
        if function.start_point.row + 1 == frame.first and function.end_point.row >= row:
            node = function
    left: list[Node] = []
    while True:
        blocks = [node] if node.type == "chunk" else _blocks_of(node)
        around = [x for x in blocks if x.start_point.row <= row <= x.end_point.row]
        statements = [x for x in parts_of(around[0]) if x.end_point.row >= row] if around else []
        if not statements:
            return [node, *left]
        loop = [node] if node.type in _LOOPS else []
        node, left = statements[0], [*statements[1:], *loop, *left]


def _blocks_of(statement: Node) -> list[Node]:
    arms = [x for x in parts_of(statement) if x.type in ("elseif_statement", "else_statement")]
    return [x for part in (statement, *arms) for x in parts_of(part) if x.type == "block"]


def _last_name(node: Node) -> str | None:
    if node.type in ("dot_index_expression", "method_index_expression"):
        node = parts_of(node)[-1]
    return node_text(node) if node.type == "identifier" else None


def _variable_or_field(node: Node) -> str | None:
    """The name that an expression reads: `a`, or the `b` of `a.b`."""
    parent = node.parent
    if node.type == "identifier" and parent is not None:
        is_member = parent.type in ("dot_index_expression", "method_index_expression")
        if is_member and parts_of(parent)[0] != node:
            return None
        is_key = parent.type == "field" and parent.child_by_field_name("value") != node
        if is_key or parent.type == "parameters":
            return None
    return _last_name(node) if node.type in ("identifier", "dot_index_expression") else None


def _is_assigned_field(node: Node, handles: set[str]) -> bool:
    """Whether a field of the model is assigned, and not a variable that holds the model."""
    is_target = node.parent is not None and node.parent.type == "variable_list"
    return is_target and _last_name(node) not in handles


def _is_result_of_file(values: Node) -> bool:
    is_returned = values.parent is not None and values.parent.type == "return_statement"
    return is_returned and not any(map(is_function, ancestors(values)))


def _is_callee(node: Node) -> bool:
    return node.parent is not None and node.parent.type == "function_call"


def _name_of(value: Node) -> str | None:
    """The variable or field that a value or a function is given to."""
    if value.type == "function_declaration":
        return _last_name(field_of(value, "name"))
    parent = value.parent
    if parent is not None and parent.type == "field":
        key = parent.child_by_field_name("name")
        return None if key is None else _last_name(key)
    statement = parent.parent if parent is not None and parent.type == "expression_list" else None
    pairs = assigned(statement) if statement is not None else []
    return next((_last_name(target) for target, given in pairs if given == value), None)


def _is_local_function(function: Node) -> bool:
    return is_local(function) or any(x.type == "variable_declaration" for x in ancestors(function))


def _subject(value: Node) -> Node:
    """The `net` of `net:cuda():evaluate()`."""
    while value.type == "function_call" and parts_of(value)[0].type == "method_index_expression":
        value = parts_of(parts_of(value)[0])[0]
    return value


def _optimises(call: Node) -> bool:
    owner, _, name = (dotted(field_of(call, "name")) or "").partition(".")
    return owner == "optim" and name in _OPTIMISERS
