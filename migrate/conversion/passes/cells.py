"""Finds the steps of LSTMs, GRUs and plain RNNs that were built by hand, and makes each a module.

Before:  c2 = sigmoid(f) * c + sigmoid(i) * tanh(g); h2 = sigmoid(o) * tanh(c2)
After:   h, c = self.lstm(x, (h, c))
"""

import itertools
from collections import defaultdict, deque
from collections.abc import Iterator

from torch import nn

from migrate.conversion.ir.nodes import (
    Block,
    Layer,
    Node,
    Op,
    Program,
    Scope,
    Statement,
    Variable,
    all_nodes,
    substitute,
    variables,
)
from migrate.conversion.ir.regions import CAT, PRODUCT, SUM, count_reads, inputs_of, outputs_of
from migrate.conversion.passes.simplify import drop_unread, simplify, tidy_constants
from migrate.conversion.passes.stock_cells import Cell, Expressions, stock_calls

_DIFFERENCE = Op("operator", "-")


def make_cells(program: Program) -> None:
    drop_unread(program)
    tidy_constants(program)
    finder = _Finder(program)
    if not (cells := list(finder.cells())):
        return
    calls = stock_calls(cells, finder.statements)
    cells = [cell for cell in cells if cell in calls or cell.kind != "RNN"]
    _name_states(cells, finder, program)
    replaced: dict[Statement, list[Statement]] = {}
    for cell in cells:
        replaced |= {statement: [] for statement in cell.statements}
        replaced[cell.statements[-1]] = [calls.get(cell) or _own_class(cell)]
    program.body.rewrite(lambda statement: replaced.get(statement, [statement]))


class _Finder(Expressions):
    def __init__(self, program: Program) -> None:
        super().__init__(list(program.body.statements()))
        self.reads = count_reads(self.statements, program.result)
        self.returned = set(variables(program.result))
        # The model's inputs, in order.
        self.inputs = list(program.parameters)
        for statement in self.statements:
            if statement.callee == Op("index") and statement.args[0] in self.inputs:
                self.inputs.append(statement.targets[0])
        # In an unrolled net, each step's state is the next one's. This has the h of each c or h.
        self.computed: dict[Variable, Variable] = {}
        self.taken: set[Statement] = set()

    def cells(self) -> Iterator[Cell]:
        for statement in self.statements:
            y = statement.targets[0]
            for cell in itertools.chain(self._lstm(y), self._gru(y), self._rnn(y)):
                if self._delimit(cell):
                    self.computed |= dict.fromkeys(cell.states.values(), y)
                    self.taken.update(cell.statements)
                    yield cell
                    break

    def _is_state(self, x: Variable, like: Variable) -> bool:
        return x.shape == like.shape and (x in self.inputs or x in self.computed)

    def _lstm(self, y: Variable) -> Iterator[Cell]:
        for output, squashed in self.either_way(y, PRODUCT):
            if not (self.is_gate(output) and (c_next := self._next_memory(squashed))):
                continue
            for kept, added in self.either_way(c_next, SUM):
                for (forget, c), (gate, candidate) in itertools.product(
                    self.either_way(kept, PRODUCT), self.either_way(added, PRODUCT)
                ):
                    if self._is_state(c, y) and self.is_gate(forget) and self.is_gate(gate):
                        gates = {
                            "input": gate,
                            "forget": forget,
                            "cell": candidate,
                            "output": output,
                        }
                        if (h := self._hidden_state(forget, c)) is not None:
                            is_usual = self.argument_of(squashed, nn.Tanh) is c_next
                            yield Cell("LSTM", {h: y, c: c_next}, gates, is_usual)

    def _next_memory(self, x: Variable) -> Variable | None:
        """What is squashed into h, perhaps after a norm."""
        while (statement := self.producer.get(x)) is not None and statement.is_link:
            x = statement.args[0]
        return x

    def _hidden_state(self, gate: Variable, c: Variable) -> Variable | None:
        """The state beside `c` that the gate reads most directly. An input may be as wide."""
        if c in self.computed:
            return self.computed[c]
        distance, pending = {gate: 0}, deque([gate])
        while pending:
            x = pending.popleft()
            if x in self.producer and x not in self.inputs and x not in self.computed:
                fresh = [v for v in self.producer[x].reads() if v not in distance]
                distance |= dict.fromkeys(fresh, distance[x] + 1)
                pending += fresh
        states = [x for x in self.inputs if x in distance and x is not c and x.shape == c.shape]
        place = self.inputs.index
        return min(
            states, key=lambda x: (distance[x], abs(place(x) - place(c)), -place(x)), default=None
        )

    def _gru(self, y: Variable) -> Iterator[Cell]:
        for first, second in self.either_way(y, SUM):
            for gate, gated in self.either_way(first, PRODUCT):
                # gate * a + (1 - gate) * b, or b + gate * (a - b)
                ends = [
                    (gated, other)
                    for rest, other in self.either_way(second, PRODUCT)
                    if self.operands(rest, _DIFFERENCE) == [1, gate]
                ]
                if (pair := self.operands(gated, _DIFFERENCE)) and pair[1] is second:
                    ends.append((pair[0], second))
                for (a, b), keeps in itertools.product(ends if self.is_gate(gate) else [], (1, 0)):
                    h, candidate = (a, b) if keeps else (b, a)
                    is_step = isinstance(h, Variable) and self._is_state(h, y)
                    if is_step and (reset := self._reset_gate(candidate)) is not None:
                        gates = {"reset": reset, "update": gate, "new": candidate}
                        yield Cell("GRU", {h: y}, gates, is_usual=bool(keeps))

    def _reset_gate(self, candidate: Variable) -> Variable | None:
        """Without one, this is a highway layer."""
        pending = deque([candidate])
        while pending:
            x = pending.popleft()
            if gates := [gate for gate, _ in self.either_way(x, PRODUCT) if self.is_gate(gate)]:
                return gates[0]
            if x in self.producer and x not in self.computed:
                pending += self.producer[x].reads()
                if _has_weights(self.producer[x]) and not self.either_way(pending[-1], PRODUCT):
                    pending.pop()
        return None

    def _rnn(self, y: Variable) -> Iterator[Cell]:
        total = self.argument_of(y, nn.Tanh, nn.ReLU)
        parts = self.affine(total) if total is not None and y in self.returned else None
        states = [p for p in parts or () if p.x in self.inputs and p.x.shape == y.shape]
        # An input may be as wide as the state, which has its own layer, or else comes last.
        for part in sorted(states, key=lambda p: (p.is_of_a_join, -self.inputs.index(p.x))):
            yield Cell("RNN", {part.x: y}, {"new": y})

    def _delimit(self, cell: Cell) -> bool:
        """Find its statements: those between its old and new states, and the layers into them."""
        results = list(cell.states.values())
        after, before = set(cell.states), set(results)
        for statement in self.statements:
            if not after.isdisjoint(statement.reads()):
                after.update(statement.targets)
        inside: list[Statement] = []
        reads_inside = count_reads([], [])
        for statement in reversed(self.statements):
            [y] = statement.targets
            if y not in before or y in cell.states or y in self.inputs or statement in self.taken:
                continue
            if y in after or (reads_inside[y] == self.reads[y] and self._feeds_a_gate(statement)):
                inside.insert(0, statement)
                reads_inside.update(statement.reads())
                # What a layer is given from outside is the cell's input.
                ends = _has_weights(statement) and not _is_norm(statement)
                ends = ends or statement.callee == CAT
                before.update(x for x in statement.reads() if x in after or not ends)
        cell.statements = inside
        last = self.statements.index(inside[-1])
        early = [s for s in self.statements[:last] if s not in inside]
        inputs = inputs_of(inside)
        return (
            set(outputs_of(inside, self.reads)) <= set(results)
            and not any(y in results for statement in early for y in statement.reads())
            and set(cell.states) < set(inputs)
            and all(x.shape is not None for x in inputs)
        )

    def _feeds_a_gate(self, statement: Statement) -> bool:
        """Ids are looked up outside the cell."""
        return not statement.calls(nn.Embedding) and not any(
            x.hint == "indices" for x in statement.reads()
        )


def _has_weights(statement: Statement) -> bool:
    callee = statement.callee
    nodes = all_nodes(callee) if isinstance(callee, Node) else ()
    return any(isinstance(node, Layer) and node.tensors for node in nodes)


def _is_norm(statement: Statement) -> bool:
    return isinstance(statement.callee, Layer) and "Norm" in statement.callee.module_class.__name__


def _name_states(cells: list[Cell], finder: _Finder, program: Program) -> None:
    firsts = [cell for cell in cells if all(x in finder.inputs for x in cell.states)]
    for number, cell in enumerate(firsts, 1):
        for letter, old in zip("hc", cell.states, strict=False):
            old.name = old.name or (f"{letter}{number}" if len(firsts) > 1 else letter)
    states = {old: new for cell in cells for old, new in cell.states.items()}
    for old, new in states.items():
        new.name, new.replaces = old.name, old
    if all(old in finder.inputs and new in finder.returned for old, new in states.items()):
        program.states = states


def _own_class(cell: Cell) -> Statement:
    """The cell as it stands, with the usual names inside."""
    args = [*(x for x in inputs_of(cell.statements) if x not in cell.states), *cell.states]
    _name_layers(cell)
    own = {x: Variable(x.shape) for x in (*args, *cell.states.values())}
    for statement in cell.statements:
        statement.targets[0].name = ""
        statement.targets = [own.get(y, y) for y in statement.targets]
    for letter, (old, new) in zip("hc", cell.states.items(), strict=False):
        own[old].hint = own[new].name = letter
        own[new].replaces = own[old]
    for name, gate in cell.gates.items():
        gate.name = "candidate" if name in ("cell", "new") else f"{name}_gate"
    results = list(cell.states.values())
    result = substitute(cell.statements, tuple(results) if results[1:] else results[0], {**own})
    body = Program([own[x] for x in args], Scope(None, [*cell.statements]), result)
    simplify(body)
    block = Block(body.parameters, list(body.body.statements()), body.result, role="cell")
    block.container = f"{cell.kind}Cell"
    return Statement(results, block, list(args))


def _name_layers(cell: Cell) -> None:
    """By what each reads and feeds. The author's names would give each layer its own class."""
    feeds: dict[Variable, set[str]] = defaultdict(set)
    gates = {gate: name for name, gate in cell.gates.items()}
    for statement in reversed(cell.statements):
        [y] = statement.targets
        feeds[y] = {gates[y]} if y in gates else feeds[y]
        for x in statement.reads():
            feeds[x] |= feeds[y]
    recurrent = set(cell.states)
    for statement in cell.statements:
        is_recurrent = not recurrent.isdisjoint(statement.reads())
        recurrent.update(statement.targets if is_recurrent else ())
        if isinstance(statement.callee, Node):
            statement.callee.name = None
        if statement.calls(nn.Linear, nn.modules.conv._ConvNd):
            assert isinstance(statement.callee, Node)
            fed = feeds[statement.targets[0]]
            target = min(fed) if len(fed) == 1 else "gates"
            statement.callee.name = f"{'h' if is_recurrent else 'x'}_to_{target}"
