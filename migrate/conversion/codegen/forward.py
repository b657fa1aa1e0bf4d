"""Writes the body of a `forward`: nests short steps into expressions and names the rest."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from torch import nn

from migrate.conversion.ir.equivalence import Slot
from migrate.conversion.ir.literals import literal
from migrate.conversion.ir.nodes import (
    Block,
    Layer,
    Node,
    Op,
    Operand,
    Statement,
    Variable,
    variables,
)
from migrate.conversion.ir.regions import count_reads
from migrate.conversion.ir.settings import with_settings
from migrate.conversion.passes.names import RESERVED_VARIABLES, with_number
from migrate.support.python_source import identifier

# The longest expression that still fits a line beside its indentation and target.
MAX_WIDTH = 72
_PRECEDENCE = {"|": 2, "&": 3, "+": 4, "-": 4, "*": 5, "/": 5, "//": 5, "%": 5, "@": 5, "**": 7}
_COMPARISON, _UNARY, _ATOM = 1, 6, 8
_FUNCTION_FORMS = {nn.Sigmoid: "torch.sigmoid", nn.Tanh: "torch.tanh"}
_TEMPORARIES = ("x", "out", "y", "z")


def function_form(node: Node | Op) -> str | None:
    """The function that a `forward` calls in place of this module."""
    if isinstance(node, Layer) and not node.name:
        return _FUNCTION_FORMS.get(node.module_class)
    return None


@dataclass(frozen=True)
class _Text:
    source: str
    precedence: int = _ATOM


def forward_body(
    block: Block, parameters: list[str], reserved: set[str], attributes: dict[Slot, str]
) -> list[str]:
    """`reserved` are the module's global names. `attributes` hold the settings that vary."""
    return _Writer(block, parameters, reserved, attributes).lines()


class _Writer:
    def __init__(
        self, block: Block, parameters: list[str], reserved: set[str], attributes: dict[Slot, str]
    ) -> None:
        self.block = block
        self.attributes = attributes
        self.reads = count_reads(block.statements, block.result)
        self.producer = {target: s for s in block.statements for target in s.targets}
        self.reader = {variable: s for s in block.statements for variable in s.reads()}
        self.names = dict(zip(block.parameters, parameters, strict=True))
        self.taken = {*reserved, *RESERVED_VARIABLES, *self.names.values()}
        self.nested: set[Variable] = set()
        self.returned = set(variables(block.result))
        calls = [statement for statement, _ in block.calls()]
        self.preactivates = bool(calls) and "Norm" in _class_name(calls[0])

    def lines(self) -> list[str]:
        for statement in self.block.statements:
            self._nest_arguments(statement)
        returned = list(variables(self.block.result))
        self._nest_result(returned)
        written = [s for s in self.block.statements if s.targets[0] not in self.nested]
        reads = [self._named_reads(s.reads()) for s in written] + [self._named_reads(returned)]
        last_read = {variable: line for line, found in enumerate(reads) for variable in found}
        self._name_variables(written, reads, last_read)
        lines = [
            f"{', '.join(self.names[t] for t in s.targets)} = {self._statement(s).source}"
            for s in written
        ]
        result = self.block.result
        if isinstance(result, list | tuple):
            items = [self._operand(_as_tuples(item)).source for item in result]
            return [*lines, f"return {', '.join(items) if len(items) > 1 else _single(items)}"]
        return [*lines, f"return {self._operand(result).source}"]

    def _can_nest(self, variable: Variable) -> bool:
        producer = self.producer.get(variable)
        if producer is None or len(producer.targets) > 1:
            return False
        return self.reads[variable] == 1 and variable not in self.nested and not variable.name

    def _nest_result(self, returned: list[Variable]) -> None:
        """Of several outputs each gets a name, but for one beside states, indices and sizes."""
        if len(returned) == 1:
            is_new_state = returned[0].replaces and self.block.role == "cell"
            self.nested.update(y for y in returned if is_new_state or self._can_nest(y))
        elif sum(y.shape is not None and not (y.hint or y.replaces) for y in returned) == 1:
            for y in filter(self._can_nest, reversed(returned)):
                self.nested.add(y)
                if len(self._operand(returned).source) > MAX_WIDTH:
                    self.nested.remove(y)

    def _nest_arguments(self, statement: Statement) -> None:
        found = [v for v in statement.reads() if self._can_nest(v) and self._suits(statement, v)]
        self.nested.update(found)
        is_join = any(isinstance(argument, list) for argument in statement.args)
        for variable in sorted(found, key=lambda v: -len(self._operand(v).source)):
            if len(self._statement(statement).source) <= MAX_WIDTH:
                break
            if variable.shape is not None:
                self.nested -= set(found) if is_join else {variable}

    def _suits(self, reader: Statement, variable: Variable) -> bool:
        """A line holds one layer with weights, with the padding before and activation after it."""
        producer = self.producer[variable]
        if variable.shape is None or reader.callee == Op("unpack"):
            return True
        if isinstance(reader.callee, Op):
            is_main_path = self.block.role == "residual" and producer is not self.block.shortcut
            is_main_path = is_main_path and producer.args != self.block.parameters
            return not (
                is_main_path and reader.callee == Op("operator", "+") and _is_call(producer)
            )
        if _is_light(reader):
            starts_a_line = self.preactivates or "Pad" in _class_name(reader)
            if starts_a_line and self._holds(variable, _is_heavy):
                return False
            return not (self._holds(variable, _is_activation) and _is_activation(reader))
        return not self._holds(variable, _is_heavy) and not (
            _is_call(producer) and "pool" in producer.attribute
        )

    def _holds(self, variable: Variable, test: Callable[[Statement], bool]) -> bool:
        producer = self.producer[variable]
        inner = (v for v in producer.reads() if v in self.nested)
        return test(producer) or any(self._holds(v, test) for v in inner)

    def _named_reads(self, found: list[Variable]) -> list[Variable]:
        return [
            named
            for v in found
            for named in (self._named_reads(self.producer[v].reads()) if v in self.nested else [v])
        ]

    def _name_variables(
        self, written: list[Statement], reads: list[list[Variable]], last_read: dict[Variable, int]
    ) -> None:
        """A value that the next line reads reuses a name such as `x`. Others get their own."""
        busy_until = {name: last_read.get(v, -1) for v, name in self.names.items()}
        waiting: list[tuple[Variable, str]] = []
        heirs: list[tuple[Variable, Variable]] = []
        for line, statement in enumerate(written):
            for target in statement.targets:
                if target.replaces and last_read.get(target.replaces, line + 1) <= line:
                    heirs.append((target, target.replaces))
                    continue
                handed = [self.names.get(v, "") for v in reads[line]]
                free = [
                    name
                    for name in (*handed, *_TEMPORARIES)
                    if name in _TEMPORARIES and busy_until.get(name, -1) <= line
                ]
                waits = last_read.get(target, line) > line + 1 and self.block.role != "residual"
                if free and not waits and self._is_plain(target):
                    self.names[target] = free[0]
                    busy_until[free[0]] = max(last_read.get(target, 0), line + 1)
                else:
                    waiting.append((target, self._hint(statement, target)))
        counts, last = Counter(hint for _, hint in waiting), Counter[str]()
        for variable, hint in waiting:
            name = hint if counts[hint] == 1 else ""
            while not name or name in self.taken or name in _TEMPORARIES:
                last[hint] += 1
                name = with_number(hint, last[hint])
            self.taken.add(name)
            self.names[variable] = name
        for new, old in heirs:
            self.names[new] = self.names[old]

    def _is_plain(self, variable: Variable) -> bool:
        """Whether it needs no name of its own, unlike a branch, a gate or one of many outputs."""
        producer = self.producer[variable]
        is_one_of_many = variable in self.returned and len(self.returned) > 1
        twins = [t for t in producer.targets if t is not variable and t not in self.returned]
        has_twin = any(twin.shape and not twin.hint for twin in twins)
        is_special = variable.name or variable.hint or variable.shape is None
        is_special = is_special or self._is_branch(variable) or self._is_one_of_a_join(variable)
        is_special = is_special or (producer.calls(nn.Sigmoid) and self.reads[variable] > 1)
        return not (is_special or has_twin or (is_one_of_many and self.block.role == "other"))

    def _is_branch(self, variable: Variable) -> bool:
        return self.producer[variable].attribute.startswith(("branch", "shortcut"))

    def _is_one_of_a_join(self, variable: Variable) -> bool:
        reader = self.reader.get(variable)
        joins = reader is not None and reader.callee == Op("function", "torch.cat")
        return reader is not None and joins and len(reader.reads()) > 2

    def _hint(self, statement: Statement, target: Variable) -> str:
        reader = self.reader.get(target)
        if target.name:
            return identifier(target.name, self.taken)
        if target.hint:
            return target.hint
        if target.shape is None:
            return "items" if target.annotation.startswith("Sequence") else "size"
        if target in self.returned:
            return "output"
        if statement.callee == Op("unpack"):
            return "part"
        if statement.calls(nn.Sigmoid):
            return "gate"
        if statement.calls(nn.Embedding) or "one_hot" in self._statement(statement).source:
            return "embedded"
        if self._is_branch(target) or (
            isinstance(statement.callee, Node) and statement.callee.name
        ):
            return statement.attribute
        if reader is not None and reader.callee == Op("function", "torch.cat"):
            return "skip" if self.reads[target] > 1 else "branch"
        return "skip" if self.reads[target] > 1 and len(target.shape) > 2 else "hidden"

    def _operand(self, operand: Operand) -> _Text:
        if isinstance(operand, Variable):
            if operand in self.nested:
                return self._statement(self.producer[operand])
            return _Text(self.names.get(operand, "value"))
        if isinstance(operand, _Text):
            return operand
        source = literal(operand, lambda item: self._inner(item))
        return _Text(source, _UNARY if source.startswith("-") else _ATOM)

    def _inner(self, item: Operand) -> str:
        if isinstance(item, slice):
            return f"slice{self._operand((item.start, item.stop, item.step)).source}"
        return self._operand(item).source

    def _bracketed(self, operand: Operand, least: int) -> str:
        text = self._operand(operand)
        return text.source if text.precedence >= least else f"({text.source})"

    def _statement(self, statement: Statement) -> _Text:
        def setting(name: str, value: Operand) -> Operand:
            attribute = self.attributes.get((statement, name))
            return value if attribute is None else _Text(f"self.{attribute}")

        callee, args = statement.callee, with_settings(statement, setting)
        if isinstance(callee, Node):
            name = function_form(callee) or f"self.{statement.attribute}"
            return _Text(name + self._arguments(args, statement))
        if callee.kind == "function":
            return _Text(callee.name + self._arguments(args, statement))
        if callee.kind == "operator":
            return self._operator(callee.name, args)
        if callee.kind == "unpack":
            return self._operand(args[0])
        if callee.kind == "concatenate":
            return _Text(f"({', '.join(self._spread(args))})")
        subject = self._bracketed(args[0], _ATOM)
        if callee.kind == "index":
            parts = args[1] if isinstance(args[1], tuple) else [args[1]]
            return _Text(f"{subject}[{', '.join(map(self._subscript, parts))}]")
        call = self._arguments(args[1:], statement) if callee.kind == "method" else ""
        return _Text(f"{subject}.{callee.name}{call}")

    def _arguments(self, args: list[Operand], statement: Statement) -> str:
        keywords = [f"{name}={self._operand(v).source}" for name, v in statement.kwargs.items()]
        return f"({', '.join([*(self._operand(arg).source for arg in args), *keywords])})"

    def _operator(self, symbol: str, args: list[Operand]) -> _Text:
        if len(args) == 1:
            return _Text(symbol + self._bracketed(args[0], _UNARY + 1), _UNARY)
        level = _PRECEDENCE.get(symbol, _COMPARISON)
        groups_left = symbol != "**" and level != _COMPARISON
        left = self._bracketed(args[0], level if groups_left else level + 1)
        return _Text(f"{left} {symbol} {self._bracketed(args[1], level + 1)}", level)

    def _subscript(self, part: Operand) -> str:
        if not isinstance(part, slice):
            return self._operand(part).source
        bounds = [part.start, part.stop, *([] if part.step is None else [part.step])]
        return ":".join("" if bound is None else self._operand(bound).source for bound in bounds)

    def _spread(self, parts: list[Operand]) -> list[str]:
        items = []
        for part in parts:
            if not isinstance(part, Variable):
                items += [self._operand(item).source for item in part]
            elif part in self.nested and self.producer[part].callee == Op("concatenate"):
                items += self._spread(self.producer[part].args)
            else:
                items.append("*" + self._bracketed(part, _ATOM))
        return items if len(items) > 1 else [f"{items[0]},"]


def _single(items: list[str]) -> str:
    return f"({items[0]},)" if items else "()"


def _as_tuples(operand: Operand) -> Operand:
    return tuple(map(_as_tuples, operand)) if isinstance(operand, list | tuple) else operand


def _is_call(statement: Statement) -> bool:
    return isinstance(statement.callee, Node)


def _is_activation(statement: Statement) -> bool:
    layer = statement.callee
    return isinstance(layer, Layer) and layer.module_class.__module__.endswith(".activation")


def _class_name(statement: Statement) -> str:
    return statement.callee.module_class.__name__ if isinstance(statement.callee, Layer) else ""


def _is_light(statement: Statement) -> bool:
    """Whether a reader thinks of this layer as part of its neighbour."""
    kind = _class_name(statement)
    return _is_activation(statement) or any(part in kind for part in ("Norm", "Pad", "Flatten"))


def _is_heavy(statement: Statement) -> bool:
    return _is_call(statement) and not _is_light(statement)
