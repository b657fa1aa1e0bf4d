"""Recognises the usual kinds of block, and lays a residual one out as torchvision does.

Before:  return self.layers(x) + x
After:   out = self.conv2(self.relu(self.conv1(x))); return self.shortcut(x) + out
"""

from torch import nn

from migrate.conversion.ir.nodes import (
    Block,
    Chain,
    Layer,
    Node,
    Op,
    Statement,
    Variable,
    all_nodes,
    substitute,
)
from migrate.conversion.ir.regions import count_reads, is_concatenation, is_sum, spelled_out

# A longer main path stays an nn.Sequential.
MAX_SPELLED_OUT = 12


def recognise_role(block: Block) -> None:
    sums = list(filter(is_sum, block.statements))
    joins = list(filter(is_concatenation, block.statements))
    if len(sums) == 1 and _lay_out_residual(block, sums[0]):
        block.role = "residual"
    elif joins and not sums and len(block.parameters) == 1:
        [x], last = block.parameters, block.statements[-1]
        readers = [s for s in block.statements if x in s.reads()]
        if x in joins[-1].reads() and last is joins[-1]:
            block.role = "dense"
        elif len(readers) > 1 and len(block.calls()) > 1 and _ends_with(block, joins[-1]):
            block.role = "branches"


def _ends_with(block: Block, join: Statement) -> bool:
    """Whether no more than a norm and an activation follow."""
    after = block.statements[block.statements.index(join) + 1 :]
    return len(after) <= 2 and all(isinstance(statement.callee, Layer) for statement in after)


def is_identity(node: Node | Op) -> bool:
    return isinstance(node, Layer) and node.module_class is nn.Identity


def projection(block: Block) -> Node | None:
    """The module on the skip path, unless it is an identity."""
    callee = block.shortcut and block.shortcut.callee
    return callee if isinstance(callee, Node) and not is_identity(callee) else None


def drop_identity_shortcut(block: Block) -> None:
    if block.shortcut is not None and is_identity(block.shortcut.callee):
        block.statements.remove(block.shortcut)
        skipped = {block.shortcut.targets[0]: block.shortcut.args[0]}
        block.result = substitute(block.statements, block.result, skipped)
        block.shortcut = None


def _lay_out_residual(block: Block, total: Statement) -> bool:
    """Make the sum read `shortcut(x) + main(x)`, with an identity where there is no shortcut."""
    depth = _depths(block)
    skip, main = sorted(total.args, key=depth.__getitem__)
    producer = {target: s for s in block.statements for target in s.targets}
    reads = count_reads(block.statements, block.result)
    is_gated = any(
        s.callee == Op("operator", "*") and len(s.reads()) == 2 for s in block.statements
    )
    if total.shim is None or depth[skip] == depth[main] or is_gated or max(reads.values()) < 2:
        return False
    total.args = [skip, main]
    side = producer.get(skip)
    if reads[skip] > 1:
        total.args[0] = Variable(skip.shape)
        block.shortcut = Statement([total.args[0]], Layer(nn.Identity, total.shim), [skip])
    elif side is not None and side.is_link and reads[side.args[0]] > 1 and _is_simple(side.callee):
        block.statements.remove(side)
        block.shortcut = side
    if block.shortcut is not None:
        block.statements.insert(block.statements.index(total), block.shortcut)
    spell_out(block, producer[main])
    return True


def _depths(block: Block) -> dict[Variable, int]:
    """The number of layers on the longest path to each variable."""
    depth = dict.fromkeys(block.parameters, 0)
    for statement in block.statements:
        nodes = all_nodes(statement.callee) if isinstance(statement.callee, Node) else ()
        own = sum(isinstance(node, Layer) for node in nodes)
        before = max((depth[variable] for variable in statement.reads()), default=0)
        depth |= dict.fromkeys(statement.targets, before + own)
    return depth


def _is_simple(callee: Node | Op) -> bool:
    """Whether it has no shortcut of its own, which could lead back to the same structure."""
    nodes = all_nodes(callee) if isinstance(callee, Node) else ()
    return not any(isinstance(node, Block) and node.shortcut for node in nodes)


def spell_out(block: Block, call: Statement) -> None:
    """Put its layers in place of a short, plain chain."""
    chain = call.callee
    if not isinstance(chain, Chain) or len(chain.layers) > MAX_SPELLED_OUT:
        return
    if all(isinstance(layer, Layer) for layer in chain.layers):
        position = block.statements.index(call)
        block.statements[position : position + 1] = spelled_out(call)
