"""Decides which parts of a flat program become modules.

Before:  a = conv1(x); b = relu(a); c = conv2(b); y = c + x
After:   y = block(x)

A part's inputs and outputs follow from what crosses its border, so no table survives.
"""

from collections import Counter

from torch import nn

from migrate.conversion.ir.equivalence import Signatures
from migrate.conversion.ir.nodes import (
    Block,
    Chain,
    Layer,
    Node,
    Program,
    Scope,
    Statement,
    Variable,
    all_nodes,
)
from migrate.conversion.ir.regions import count_reads, inputs_of, links, outputs_of
from migrate.conversion.passes.residuals import recognise_role
from migrate.conversion.passes.simplify import simplify
from migrate.conversion.passes.variations import nested_regions
from migrate.shims.layers.containers import Concat, Sequential
from migrate.shims.layers.graph import Graph

# A part with more inputs or outputs than this reads better spelled out.
MAX_CONNECTIONS = 3
# Longer runs of layers become an nn.Sequential.
MAX_RUN_IN_MODEL = 6
MAX_RUN_IN_BLOCK = 12
MAX_STAGES = 8
# A repeated part that also gives a side output is a module from this many statements.
MIN_STATEMENTS_IN_STAGE = 5


def as_block(program: Program) -> Block:
    """The whole model."""
    simplify(program)
    structurer = _Structurer(program)
    statements = structurer.structure(program.body, is_top=True)
    statements = structurer.group_runs(statements, MAX_RUN_IN_MODEL)
    block = Block(program.parameters, statements, program.result)
    recognise_role(block)
    return block


def as_node(program: Program) -> Node:
    """The child of a copied layer, which takes and gives what the shim did."""
    simplify(program)
    statements = _Structurer(program).structure(program.body, is_top=True)
    layers = links(statements, program.parameters, program.result)
    if layers is not None:
        return layers[0] if len(layers) == 1 else Chain(layers)
    return Block(program.parameters, statements, program.result)


class _Structurer:
    def __init__(self, program: Program) -> None:
        self.reads = count_reads(list(program.body.statements()), program.result)
        self.signatures = Signatures()
        self.uses = _parameter_uses(list(program.body.statements()))

    def structure(self, scope: Scope, is_top: bool = False) -> list[Statement]:
        """The scope's statements, with the parts that are worth it made into modules."""
        statements: list[Statement] = []
        for item in scope.items:
            if isinstance(item, Statement):
                statements.append(item)
                continue
            wraps_all = is_top and sum(isinstance(other, Scope) for other in scope.items) == 1
            wraps_all = wraps_all and not any(map(_is_module_call, scope.items))
            inner = self.structure(item, wraps_all)
            statements += inner if wraps_all else self._outlined_if_useful(item, inner)
        if isinstance(scope.container, Graph):
            statements = self._outline_nests(_depth_first(statements, self._outputs(statements)))
        if isinstance(scope.container, Graph | Sequential):
            statements = self._outline_repeats(statements)
        return statements

    def group_runs(self, statements: list[Statement], longest: int) -> list[Statement]:
        """Gather long straight runs into chains, split at stages, flattening and tied trunks."""
        many_stages = sum(map(_is_stage, statements)) > MAX_STAGES
        runs: list[list[Statement]] = []
        is_open, was_tied = False, None
        for statement in statements:
            apart = statement.calls(nn.Flatten) or (_is_stage(statement) and not many_stages)
            joins = statement.is_link and not apart
            x = runs[-1][-1].targets[0] if is_open and joins else None
            is_tied = self._is_tied(statement)
            same_trunk = {is_tied, was_tied} != {True, False}
            if x is not None and statement.args[0] is x and self.reads[x] == 1 and same_trunk:
                runs[-1].append(statement)
                was_tied = was_tied if is_tied is None else is_tied
            else:
                runs.append([statement])
                was_tied = is_tied
            is_open = joins
        grouped: list[Statement] = []
        for run in runs:
            blocks = sum(isinstance(statement.callee, Block) for statement in run)
            grouped += [self._outline(run)] if len(run) > longest or blocks > 2 else run
        return grouped

    def _outlined_if_useful(self, scope: Scope, inner: list[Statement]) -> list[Statement]:
        assert scope.container is not None
        name = scope.container.origin.name
        calls = [s.callee for s in inner if isinstance(s.callee, Node)]
        if len(inner) == len(calls) == 1:
            calls[0].name = calls[0].name or name
        inputs, outputs = inputs_of(inner), self._outputs(inner)
        if (
            not isinstance(scope.container, Sequential | Concat | Graph)
            or len(inner) < 2
            or not calls
            or max(len(inputs), len(outputs)) > MAX_CONNECTIONS
            or any(v.annotation not in ("Tensor", "torch.Size") for v in [*inputs, *outputs])
            or self._holds_a_trunk(inner)
            or (_is_straight(inner) and links(inner, inputs, outputs[0]) is None)
        ):
            return inner
        call = self._outline(inner, name)
        if isinstance(call.callee, Block) and type(scope.container) not in (Sequential, Graph):
            call.callee.container = type(scope.container).__name__
        return [call]

    def _is_tied(self, statement: Statement) -> bool | None:
        """Whether another call uses all its parameters too. None if it has none."""
        own = _parameter_uses([statement])
        return all(self.uses[tensor] > count for tensor, count in own.items()) if own else None

    def _holds_a_trunk(self, statements: list[Statement]) -> bool:
        """A tied trunk can be one module called twice only if nothing wraps it with its head."""
        tied = [statement for statement in statements if self._is_tied(statement)]
        has_trunk = any(not isinstance(statement.callee, Layer) for statement in tied)
        return has_trunk and any(self._is_tied(statement) is False for statement in statements)

    def _outline(self, statements: list[Statement], name: str | None = None) -> Statement:
        inputs = inputs_of(statements)
        # The main result comes first, before indices and sizes.
        outputs = sorted(self._outputs(statements), key=lambda v: v.shape is None or bool(v.hint))
        inside = count_reads(statements, [])
        node = self._node(statements, inputs, outputs)
        node.name = name
        # From here on the part counts as one reader of each input, and none of the rest.
        self.reads.subtract(inside)
        self.reads.update(inputs)
        return Statement(outputs, node, list(inputs))

    def _node(
        self, statements: list[Statement], inputs: list[Variable], outputs: list[Variable]
    ) -> Node:
        result = outputs[0] if len(outputs) == 1 else tuple(outputs)
        layers = links(statements, inputs, result)
        if layers is not None:
            return Chain(layers)
        block = Block(inputs, self.group_runs(statements, MAX_RUN_IN_BLOCK), result)
        recognise_role(block)
        return block

    def _outputs(self, statements: list[Statement]) -> list[Variable]:
        return outputs_of(statements, self.reads)

    def _outline_nests(self, statements: list[Statement]) -> list[Statement]:
        for region in nested_regions(statements, self.reads):
            start, stop = statements.index(region[0]), statements.index(region[-1]) + 1
            call = self._outline(statements[start:stop])
            statements = [*statements[:start], call, *statements[stop:]]
        return statements

    def _outline_repeats(self, statements: list[Statement]) -> list[Statement]:
        """Find the branching parts that the author repeated without wrapping them."""
        segments = self._segments(statements)
        keys: list[int | None] = []
        for segment in segments:
            inputs, outputs = inputs_of(segment), self._outputs(segment)
            is_stage = len(outputs) == 2 and len(segment) >= MIN_STATEMENTS_IN_STAGE
            is_part = len(inputs) == 1 and (is_stage or (len(outputs) == 1 and len(segment) > 1))
            if is_part and any(map(_is_module_call, segment)):
                keys.append(self.signatures.of(Block(inputs, segment, outputs)))
            else:
                keys.append(None)
        counts = Counter(keys)
        return [
            statement
            for segment, key in zip(segments, keys, strict=True)
            for statement in (
                segment if key is None or counts[key] < 2 else [self._outline(segment)]
            )
        ]

    def _segments(self, statements: list[Statement]) -> list[list[Statement]]:
        """Cut wherever a single tensor carries everything that the later statements need."""
        remaining = count_reads(statements, [])
        live = set(inputs_of(statements))
        segments: list[list[Statement]] = [[]]
        for statement in statements:
            segments[-1].append(statement)
            remaining.subtract(statement.reads())
            live = {variable for variable in (*live, *statement.targets) if remaining[variable] > 0}
            if live == {statement.targets[0]} and statement.targets[0].shape is not None:
                segments.append([])
        return [segment for segment in segments if segment]


def _parameter_uses(statements: list[Statement]) -> Counter[int]:
    callees = (s.callee for s in statements if isinstance(s.callee, Node))
    layers = (node for callee in callees for node in all_nodes(callee) if isinstance(node, Layer))
    return Counter(id(x) for layer in layers for x in layer.tensors.values() if x.requires_grad)


def _is_module_call(item: Statement | Scope) -> bool:
    return isinstance(item, Statement) and isinstance(item.callee, Node)


def _is_straight(statements: list[Statement]) -> bool:
    """Whether no tensor goes two ways. Unless that is a chain, it is no module of its own."""
    tensors = [s for s in statements if s.targets[0].annotation not in ("torch.Size", "float")]
    reads = count_reads(tensors, [])
    return all(count == 1 for variable, count in reads.items() if variable.shape is not None)


def _is_stage(statement: Statement) -> bool:
    chain = statement.callee
    return isinstance(chain, Chain) and not all(isinstance(node, Layer) for node in chain.layers)


def _depth_first(statements: list[Statement], outputs: list[Variable]) -> list[Statement]:
    """nngraph runs breadth first. Finishing each branch before the next reads better."""
    callers = Counter(s.shim for s in statements if isinstance(s.callee, Layer))
    if any(isinstance(s.callee, Layer) and callers[s.shim] > 1 for s in statements):
        return statements
    producer = {target: statement for statement in statements for target in statement.targets}
    depth: dict[Statement, int] = {}
    sources: dict[Statement, list[Statement]] = {}
    for statement in statements:
        before = [producer[v] for v in reversed(statement.reads()) if v in producer]
        # The longest branch comes first, so that a short one stands next to its use.
        sources[statement] = sorted(before, key=depth.__getitem__)
        depth[statement] = 1 + max(map(depth.__getitem__, before), default=0)
    ordered: dict[Statement, None] = {}
    pending = [(producer[variable], False) for variable in reversed(outputs)]
    while pending:
        statement, is_ready = pending.pop()
        if is_ready:
            ordered.setdefault(statement)
        elif statement not in ordered:
            pending.append((statement, True))
            pending += [(source, False) for source in sources[statement]]
    return list(ordered)
