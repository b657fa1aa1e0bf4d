"""Recognises the usual kinds of block, and lays a residual one out as torchvision does."""

from torch import nn

from migrate.conversion.ir import Block, Chain, Layer, Node, Op, Statement, Variable, substitute

# A longer main path stays an nn.Sequential.
MAX_SPELLED_OUT = 12
_JOINS = ("torch.cat", "cat_centered")


def recognise_role(block: Block) -> None:
    ops = [s for s in block.statements if isinstance(s.callee, Op)]
    sums = [s for s in ops if s.callee == Op("operator", "+")]
    joins = [s for s in ops if isinstance(s.callee, Op) and s.callee.name in _JOINS]
    if len(block.parameters) != 1:
        return
    if len(sums) == 1 and _lay_out_residual(block, sums[0]):
        block.role = "residual"
    elif joins and not sums:
        block.role = "dense" if block.parameters[0] in joins[-1].reads() else "branches"


def is_identity(node: Node | Op) -> bool:
    return isinstance(node, Layer) and node.module_class is nn.Identity


def drop_identity_shortcut(block: Block) -> None:
    if block.shortcut is not None and is_identity(block.shortcut.callee):
        block.statements.remove(block.shortcut)
        skipped = {block.shortcut.targets[0]: block.shortcut.args[0]}
        block.result = substitute(block.statements, block.result, skipped)
        block.shortcut = None


def _lay_out_residual(block: Block, total: Statement) -> bool:
    """Make the sum read `shortcut(x) + main(x)`, with an identity where there is no shortcut."""
    if total.shim is None or not all(isinstance(term, Variable) for term in total.args):
        return False
    producer = {statement.targets[0]: statement for statement in block.statements}
    skip, main = sorted(total.args, key=lambda term: _weight(producer.get(term)))
    path, side = producer.get(main), producer.get(skip)
    if path is None or not isinstance(path.callee, Chain):
        return False
    total.args = [skip, main]
    if side is not None and skip is not path.args[0] and side.args == path.args:
        block.shortcut = side if _is_projection(side.callee) else None
    elif skip is path.args[0]:
        total.args[0] = Variable(skip.shape)
        block.shortcut = Statement([total.args[0]], Layer(nn.Identity, total.shim), [skip])
        block.statements.insert(block.statements.index(total), block.shortcut)
    if (
        block.shortcut is not None
        and sum(total.args[0] in s.reads() for s in block.statements) == 1
    ):
        block.statements.remove(block.shortcut)
        block.statements.insert(block.statements.index(total), block.shortcut)
    _spell_out(block, path, path.callee)
    return True


def _weight(statement: Statement | None) -> int:
    if statement is None or isinstance(statement.callee, Op):
        return 0
    return max(len(statement.callee.members()), 1)


def _is_projection(node: Node | Op) -> bool:
    layers = node.layers if isinstance(node, Chain) else [node]
    return all(isinstance(layer, Layer) and not layer.children for layer in layers)


def _spell_out(block: Block, call: Statement, chain: Chain) -> None:
    if len(chain.layers) > MAX_SPELLED_OUT or chain.name or not _is_projection(chain):
        return
    flow = [call.args[0], *(Variable(call.targets[0].shape) for _ in chain.layers[1:])]
    targets = [*flow[1:], call.targets[0]]
    position = block.statements.index(call)
    block.statements[position : position + 1] = [
        Statement([target], layer, [x], shim=layer.shim if isinstance(layer, Layer) else None)
        for layer, x, target in zip(chain.layers, flow, targets, strict=True)
    ]
