"""Finds blocks that are alike but for one member, so that one class can serve them.

Before:  Block3 holds a Block2, which holds a Block1, which holds a residual block
After:   Hourglass(depth=3), whose `inner` is an Hourglass of one level less
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

from torch import nn

from migrate.conversion.ir.equivalence import Signatures
from migrate.conversion.ir.nodes import (
    Block,
    Chain,
    Layer,
    Node,
    Op,
    Statement,
    Variable,
    Variation,
    all_nodes,
)
from migrate.conversion.ir.regions import (
    as_one_call,
    count_reads,
    inputs_of,
    is_concatenation,
    is_sum,
    outputs_of,
    spelled_out,
)
from migrate.conversion.passes.names import kind_of
from migrate.conversion.passes.residuals import drop_identity_shortcut

# Levels with fewer layers of their own than this are alike by chance.
MIN_LAYERS_IN_LEVEL = 2
# Fewer levels than this, of different sizes, read better one by one.
MIN_UNEVEN_LEVELS = 3
# Blocks that share fewer statements than this are shorter as two classes.
MIN_SHARED_STATEMENTS = 9
MAX_LAYERS_IN_CHOICE = 2


@dataclass(frozen=True)
class _Split:
    """A block's statements: those that vary, and those before and after them."""

    block: Block
    before: list[Statement]
    varying: list[Statement]
    after: list[Statement]

    @classmethod
    def at(cls, block: Block, statements: list[Statement], start: int, stop: int) -> "_Split":
        return cls(block, statements[:start], statements[start:stop], statements[stop:])

    def frame(self) -> Block | None:
        """The block without what varies, if that takes one value and gives one."""
        block, inputs = self.block, inputs_of(self.varying)
        reads = count_reads([*self.before, *self.varying, *self.after], block.result)
        outputs = outputs_of(self.varying, reads)
        if not (len(inputs) == len(outputs) == 1 and outputs == self.varying[-1].targets):
            return None
        gap = Statement(outputs, Op("function", "varying"), list(inputs))
        statements = [*self.before, gap, *self.after]
        return Block(block.parameters, statements, block.result, block.shortcut)


def find_variations(root: Block) -> None:
    blocks = [node for node in all_nodes(root) if isinstance(node, Block) and node is not root]
    signatures = Signatures()
    for block in reversed(blocks):
        if block.variation is None and (levels := _levels(block, signatures)):
            is_uniform = _is_uniform(levels, signatures)
            if is_uniform or len(levels) >= MIN_UNEVEN_LEVELS:
                _make_nest(levels, is_uniform)
    _find_choices([block for block in blocks if block.role == "residual"])


def nested_regions(statements: list[Statement], reads: Counter[Variable]) -> list[list[Statement]]:
    """The levels of each hourglass in a flat graph, innermost first.

    Levels that differ in size are left flat, which is how people write a U-Net.
    """
    signatures, found = Signatures(), dict[tuple[int, int], None]()
    spans = list(_forks_to_joins(statements, reads))
    for (first, last), (start, stop) in itertools.pairwise(spans):
        if start < first:
            inner = as_one_call(statements[first:last])
            outer = as_one_call([*statements[start:first], inner, *statements[last:stop]]).callee
            assert isinstance(outer, Block)
            if (levels := _levels(outer, signatures)) and _is_uniform(levels, signatures):
                found |= dict.fromkeys([(first, last), (start, stop)])
    return [statements[start:stop] for start, stop in found]


def _forks_to_joins(
    statements: list[Statement], reads: Counter[Variable]
) -> Iterator[tuple[int, int]]:
    """The runs in which one value forks, and all its branches are joined again."""
    for stop, join in enumerate(statements, 1):
        needed = set(join.targets) if is_sum(join) or is_concatenation(join) else set()
        for start in reversed(range(stop)):
            if needed.isdisjoint(statements[start].targets):
                break
            needed = needed - set(statements[start].targets) | set(statements[start].reads())
            if len(needed) == 1:
                if outputs_of(statements[start:stop], reads) == join.targets:
                    yield start, stop
                break


def _levels(outer: Block, signatures: Signatures) -> list[_Split]:
    """`outer` and the blocks of its own structure inside it, if there are any."""
    if not any(isinstance(node, Block) and node is not outer for node in all_nodes(outer)):
        return []
    statements = _flattened(outer)
    if sum(isinstance(s.callee, Node) for s in statements) <= MIN_LAYERS_IN_LEVEL:
        return []
    for start in range(len(statements)):
        levels = [_Split.at(outer, statements, start, start + 1)]
        while len(levels[-1].varying) == 1 and isinstance(levels[-1].varying[0].callee, Block):
            inner = levels[-1].varying[0].callee
            own = _flattened(inner)
            if len(own) == len(statements) - 1 and 0 < start < len(own):
                own = _with_identity(own, start)
            if len(own) < len(statements):
                break
            level = _Split.at(inner, own, start, len(own) - len(levels[0].after))
            frame, first = level.frame(), levels[0].frame()
            if frame is None or first is None or signatures.of(frame) != signatures.of(first):
                break
            levels.append(level)
        if len(levels) > 1:
            return levels
    return []


def _flattened(block: Block) -> list[Statement]:
    return [part for statement in block.statements for part in spelled_out(statement)]


def _with_identity(statements: list[Statement], position: int) -> list[Statement]:
    """The innermost level may have nothing where the others have the next."""
    before, after = statements[position - 1 : position + 1]
    if not (after.is_link and after.args == before.targets and isinstance(after.callee, Node)):
        return statements
    layer = next(node for node in all_nodes(after.callee) if isinstance(node, Layer))
    x, y = before.targets[0], Variable(before.targets[0].shape)
    identity = Statement([y], Layer(nn.Identity, layer.shim, shapes=(x.shape, x.shape)), [x])
    return [*statements[:position], identity, replace(after, args=[y]), *statements[position + 1 :]]


def _is_uniform(levels: list[_Split], signatures: Signatures) -> bool:
    frames = [frame for level in levels if (frame := level.frame()) is not None]
    return len({signatures.with_sizes(frame) for frame in frames}) == 1


def _make_nest(levels: list[_Split], is_uniform: bool) -> None:
    calls = [as_one_call(level.varying) for level in levels]
    core = calls[-1].callee
    assert isinstance(core, Node)
    for number, (level, call) in enumerate(zip(levels, calls, strict=True)):
        block = level.block
        block.statements = [*_with_stages(level.before), call, *_with_stages(level.after)]
        if block.shortcut in block.statements:
            drop_identity_shortcut(block)
        block.role, block.shortcut = "nest", None
        if is_uniform:
            block.variation = Variation(call, "recursion", "depth", [core])
            block.arguments["depth"] = len(levels) - number
        else:
            block.variation = Variation(call, "argument", "inner", [])
            block.arguments["inner"] = call.callee


def _with_stages(statements: list[Statement]) -> list[Statement]:
    """Blocks in a row become one chain again."""
    runs: list[list[Statement]] = []
    reads = count_reads(statements, [])
    for statement in statements:
        last = runs[-1][-1] if runs else statement
        are_blocks = all(s.is_link and isinstance(s.callee, Block) for s in (last, statement))
        if are_blocks and statement.args == last.targets and reads[last.targets[0]] == 1:
            runs[-1].append(statement)
        else:
            runs.append([statement])
    return [as_one_call(run) if len(run) > 1 else run[0] for run in runs]


def _find_choices(blocks: list[Block]) -> None:
    """Two kinds of block that differ in a layer or two become one class with a flag."""
    signatures = Signatures(lambda _: None)
    kinds: dict[int, list[Block]] = defaultdict(list)
    for block in blocks:
        kinds[signatures.of(block)].append(block)
    by_frame: dict[Hashable, list[tuple[list[Block], int, int]]] = defaultdict(list)
    for alike in sorted(kinds.values(), key=len, reverse=True):
        for start, stop, frame in _frames(alike[0]):
            by_frame[signatures.of(frame)].append((alike, start, stop))
    for pair in sorted(by_frame.values(), key=_breadth):
        if len(pair) == 2 and not any(alike[0].variation for alike, _, _ in pair):
            _make_choice(pair)


def _breadth(pair: list[tuple[list[Block], int, int]]) -> tuple[int, int]:
    """How many kinds of layer, and how many layers, the difference takes in."""
    varying = [s.callee for alike, start, stop in pair for s in alike[0].statements[start:stop]]
    return len({kind_of(layer) for layer in varying if isinstance(layer, Node)}), len(varying)


def _frames(block: Block) -> Iterator[tuple[int, int, Block]]:
    statements = block.statements
    for start, count in itertools.product(range(len(statements)), range(MAX_LAYERS_IN_CHOICE)):
        split = _Split.at(block, statements, start, stop := start + count + 1)
        are_layers = all(s.is_link and isinstance(s.callee, Layer) for s in split.varying)
        shared = len(statements) - len(split.varying)
        is_worth_it = shared >= MIN_SHARED_STATEMENTS and block.shortcut not in split.varying
        if stop <= len(statements) and are_layers and is_worth_it and (frame := split.frame()):
            yield start, stop, frame


def _make_choice(pair: list[tuple[list[Block], int, int]]) -> None:
    """The commoner kind comes first, and is the default."""
    calls = {
        block: (is_second, as_one_call(block.statements[start:stop]), start, stop)
        for is_second, (alike, start, stop) in zip((False, True), pair, strict=True)
        for block in alike
    }
    options = [calls[alike[0]][1].callee for alike, _, _ in pair]
    usual, other = (option for option in options if isinstance(option, Node))
    for block, (is_second, call, start, stop) in calls.items():
        block.statements[start:stop] = [call]
        block.variation = Variation(call, "choice", _flag(usual, other), [usual, other])
        block.arguments[block.variation.parameter] = is_second


def _flag(usual: Node, other: Node) -> str:
    kinds = [kind_of(layer) for layer in (other.layers if isinstance(other, Chain) else [other])]
    if kinds == [kind_of(usual)] * 2:
        return "factorized"
    new = [kind for kind in kinds if kind != kind_of(usual)]
    return f"use_{new[0]}" if new else "variant"
