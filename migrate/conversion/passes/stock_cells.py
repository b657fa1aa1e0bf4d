"""Puts a hand-built cell's weights into nn.LSTMCell or its kin, where that trains the same too.

Before:  i, f, o, g = (self.i2h(x) + self.h2h(h)).chunk(4, dim=1)
After:   nn.LSTMCell, whose rows are in the order i, f, g, o
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

from migrate.conversion.ir.nodes import Layer, Node, Op, Operand, Statement, Variable, all_nodes
from migrate.conversion.ir.regions import CAT, PRODUCT, SUM

_CLASSES = {"LSTM": nn.LSTMCell, "GRU": nn.GRUCell, "RNN": nn.RNNCell}


@dataclass(eq=False)
class Cell:
    kind: str
    # h and then c, each with its next value.
    states: dict[Variable, Variable]
    # After their activations, in PyTorch's order.
    gates: dict[str, Variable]
    # Whether the gates are put together as in PyTorch's cell.
    is_usual: bool = True
    statements: list[Statement] = field(default_factory=list)


@dataclass(frozen=True)
class Product:
    """A block of a linear layer's weight times `x`, plus those rows of its bias."""

    x: Variable
    layer: Layer
    rows: range
    columns: range
    has_bias: bool

    @property
    def is_of_a_join(self) -> bool:
        return len(self.columns) < self.layer.tensors["weight"].size(1)

    def block(self, name: str) -> tuple[Tensor, tuple[slice, ...]]:
        tensor = self.layer.tensors[name]
        return tensor, tuple(slice(r.start, r.stop) for r in (self.rows, self.columns))[
            : tensor.dim()
        ]


class Expressions:
    """Reads a flat program backwards, from a value to what it was computed from."""

    def __init__(self, statements: list[Statement]) -> None:
        self.statements = statements
        self.producer = {y: statement for statement in statements for y in statement.targets}

    def operands(self, y: Operand, op: Op) -> list[Operand]:
        statement = self.producer.get(y) if isinstance(y, Variable) else None
        return statement.args if statement is not None and statement.callee == op else []

    def either_way(self, y: Variable, op: Op) -> list[tuple[Variable, Variable]]:
        pair = self.operands(y, op)
        if len(pair) != 2 or not all(isinstance(x, Variable) and x.shape == y.shape for x in pair):
            return []
        return [(pair[0], pair[1]), (pair[1], pair[0])]

    def argument_of(self, y: Variable, *classes: type[nn.Module]) -> Variable | None:
        statement = self.producer.get(y)
        return statement.args[0] if statement is not None and statement.calls(*classes) else None

    def is_gate(self, y: Variable) -> bool:
        while (cut := self._cut(y)) is not None:
            y = cut[0]
        return self.argument_of(y, nn.Sigmoid) is not None

    def affine(self, y: Variable, through: type[nn.Module] | None = None) -> list[Product] | None:
        """The products whose sum `y` is, or is after the activation `through`."""
        if y.shape is None or len(y.shape) != 2:
            return None
        if (cut := self._cut(y)) is not None:
            whole, columns = cut
            parts = self.affine(whole, through)
            return parts and [replace(part, rows=part.rows[columns]) for part in parts]
        if through is not None:
            x = self.argument_of(y, through)
            return None if x is None else self.affine(x)
        if pairs := self.either_way(y, SUM):
            left, right = (self.affine(x) for x in pairs[0])
            return left + right if left and right else None
        return self._products(y)

    def _products(self, y: Variable) -> list[Product] | None:
        if (x := self.argument_of(y, nn.Linear)) is None:
            return None
        layer = self.producer[y].callee
        assert isinstance(layer, Layer)
        rows, joined = range(len(layer.tensors["weight"])), self.operands(x, CAT)
        is_joined = joined and self.producer[x].kwargs.get("dim") in (1, -1)
        parts: list[Operand] = joined[0] if is_joined and isinstance(joined[0], list) else [x]
        products, start = list[Product](), 0
        for part in parts:
            columns = range(start, start := start + part.shape[1])
            has_bias = "bias" in layer.tensors and not products
            products.append(Product(part, layer, rows, columns, has_bias))
        return products

    def _cut(self, y: Variable) -> tuple[Variable, slice] | None:
        """The value of which `y` is some columns, or some channels."""
        if args := self.operands(y, Op("method", "narrow")):
            x, axis, start, length = args
            is_plain = axis in (1, 1 - len(x.shape)) and type(start) is type(length) is int
            return (x, slice(start, start + length)) if is_plain and start >= 0 else None
        if args := self.operands(y, Op("method", "select")):
            x, axis, index = args
        elif (args := self.operands(y, Op("index"))) and (
            split := self.operands(args[0], Op("method", "unbind"))
        ):
            (x, axis), index = split, args[1]
        else:
            return None
        folded = self.operands(x, Op("method", "reshape"))
        if not folded or type(index) is not int or axis not in (1, 1 - len(x.shape)):
            return None
        whole = folded[0]
        if len(x.shape) < 3 or whole.shape != (x.shape[0], x.shape[1] * x.shape[2], *x.shape[3:]):
            return None
        count, width = x.shape[1:3]
        return whole, slice(index % count * width, (index % count + 1) * width)


def stock_calls(cells: list[Cell], statements: list[Statement]) -> dict[Cell, Statement]:
    """For the cells that can be stock modules. Steps with the same weights get the same tensors."""
    expressions = Expressions(statements)
    steps: dict[Hashable, dict[Cell, dict[str, list[Product]]]] = defaultdict(dict)
    for cell in cells:
        if cell.is_usual and (sides := _sides(cell, expressions)) is not None:
            products = [p for side in sides.values() for p in side]
            key = [(*map(id, p.layer.tensors.values()), p.rows, p.columns) for p in products]
            steps[cell.kind, tuple(key)][cell] = sides
    calls = {}
    for alike in steps.values():
        sides = next(iter(alike.values()))
        sources = {id(x): x for s in sides.values() for p in s for x in p.layer.tensors.values()}
        inside = {statement for cell in alike for statement in cell.statements}
        # Weights that are tied to a layer outside would come apart.
        is_tied = any(
            id(x) in sources for x in _tensors([s for s in statements if s not in inside])
        )
        if not is_tied and (tensors := _packed(sides)) is not None:
            for cell, own in alike.items():
                calls[cell] = _call(cell, own, tensors, expressions)
    return calls


def _sides(cell: Cell, expressions: Expressions) -> dict[str, list[Product]] | None:
    """For the input and for h, the product in each gate."""
    h, gates = next(iter(cell.states)), list[list[Product] | None]()
    for name, gate in cell.gates.items():
        if cell.kind == "GRU" and name == "new":
            gates.append(_gru_candidate(cell, expressions))
        elif name in ("cell", "new"):
            is_relu = cell.kind == "RNN" and expressions.argument_of(gate, nn.ReLU) is not None
            gates.append(expressions.affine(gate, nn.ReLU if is_relu else nn.Tanh))
        else:
            gates.append(expressions.affine(gate, nn.Sigmoid))
    sides: dict[str, list[Product]] = {"ih": [], "hh": []}
    for products in gates:
        recurrent = [product for product in products or () if product.x is h]
        others = _rejoined([p for p in products or () if p.x is not h], cell, expressions)
        if len(recurrent) != 1 or len(others) != 1:
            return None
        sides["ih"] += others
        sides["hh"] += recurrent
    x, *more = {product.x for product in sides["ih"]}
    is_computed_inside = any(x in statement.targets for statement in cell.statements)
    return None if more or is_computed_inside or x in cell.states else sides


def _rejoined(products: list[Product], cell: Cell, expressions: Expressions) -> list[Product]:
    """An input that was joined before the cell, as for input feeding, is one input."""
    if not products or any(product.layer is not products[0].layer for product in products):
        return products
    [x] = next(s.args for s in cell.statements if s.callee is products[0].layer)
    if expressions.producer.get(x) in cell.statements:
        return products
    return [replace(products[0], x=x, columns=range(x.shape[1]))]


def _gru_candidate(cell: Cell, expressions: Expressions) -> list[Product] | None:
    """PyTorch's is tanh(W x + r * (U h)). Many authors wrote tanh(W x + U (r * h))."""
    total, [h] = expressions.argument_of(cell.gates["new"], nn.Tanh), cell.states
    for direct, gated in expressions.either_way(total, SUM) if total else ():
        for reset, hidden in expressions.either_way(gated, PRODUCT):
            outside, inside = expressions.affine(direct), expressions.affine(hidden)
            if reset is cell.gates["reset"] and outside and inside:
                return outside + inside if [p.x for p in inside] == [h] else None
    return None


def _packed(sides: dict[str, list[Product]]) -> dict[str, Tensor] | None:
    """None unless every old number is used once, since gradients would otherwise add up."""
    tensors: dict[str, Tensor] = {}
    sources = {id(x): x for s in sides.values() for p in s for x in p.layer.tensors.values()}
    uses = {key: torch.zeros(x.shape, dtype=torch.uint8) for key, x in sources.items()}
    has_bias = any(product.has_bias for products in sides.values() for product in products)
    for name in ("weight", "bias") if has_bias else ("weight",):
        for side, products in sides.items():
            blocks = [p.block(name) for p in products if name == "weight" or p.has_bias]
            trains = {tensor.requires_grad for tensor, _ in blocks}
            if not blocks:
                # A second bias that trained would move the sum twice as far.
                value = tensors[f"weight_{side}"].new_zeros(len(tensors[f"weight_{side}"]))
            elif len(blocks) == len(products) and len(trains) == 1:
                value = torch.cat([tensor.detach()[index] for tensor, index in blocks])
            else:
                return None
            for tensor, index in blocks:
                uses[id(tensor)][index] += 1
            tensors[f"{name}_{side}"] = nn.Parameter(value, requires_grad=any(trains))
    return tensors if all((count == 1).all() for count in uses.values()) else None


def _call(
    cell: Cell,
    sides: dict[str, list[Product]],
    tensors: dict[str, Tensor],
    expressions: Expressions,
) -> Statement:
    first, states = sides["ih"][0], tuple(cell.states)
    layer = Layer(_CLASSES[cell.kind], first.layer.shim, positional=2, tensors=tensors)
    layer.arguments = {"input_size": len(first.columns), "hidden_size": len(first.rows)}
    layer.arguments["bias"] = "bias_ih" in tensors
    if cell.kind == "RNN" and expressions.argument_of(cell.gates["new"], nn.ReLU):
        layer.arguments["nonlinearity"] = "relu"
    layer.packed_from = _tensors(cell.statements)
    layer.shapes = first.x.shape, states[0].shape
    return Statement([*cell.states.values()], layer, [first.x, states if states[1:] else states[0]])


def _tensors(statements: list[Statement]) -> list[Tensor]:
    callees = (s.callee for s in statements if isinstance(s.callee, Node))
    layers = (node for callee in callees for node in all_nodes(callee) if isinstance(node, Layer))
    return [tensor for layer in layers for tensor in layer.tensors.values()]
