"""Makes one class of the blocks that have one structure. What varies becomes its arguments.

Before:  Block1() with nn.Conv2d(8, 8, 3), and Block2() with nn.Conv2d(16, 16, 3)
After:   Block(8) and Block(16)
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from migrate.conversion.ir.equivalence import Signatures, Slot, slots
from migrate.conversion.ir.nodes import Block, Chain, Layer, Node, Template, all_nodes
from migrate.conversion.passes.class_arguments import ABSENT, SlotValues, choose_parameters
from migrate.conversion.passes.residuals import drop_identity_shortcut, projection

# A plain chain gets a class once it would be written out this often.
MIN_CHAIN_USES = 3
# A stretch of a chain is folded into a loop once it has this many layers.
MIN_FOLDED_LAYERS = 12
MAX_PERIOD = 8


def fold_repeats(root: Block) -> None:
    """`conv, relu, conv, relu...` becomes equal sub-chains, which are then written as a loop."""
    for node in list(all_nodes(root)):
        if isinstance(node, Chain) and not any(layer.name for layer in node.layers):
            node.layers = list(_folded(node.layers))


def merge_blocks(root: Block) -> list[Template]:
    """Give every block, and each much-used chain, its class. Inner classes come first."""
    nodes = [node for node in all_nodes(root) if node is not root]
    blocks = [node for node in nodes if isinstance(node, Block)]

    # Blocks that differ only in having a shortcut or an identity share a class.
    loose = Signatures(lambda _: None)
    projections: dict[int, Node] = {}
    for block in blocks:
        if (shortcut := projection(block)) is not None:
            if isinstance(shortcut, Block):
                shortcut.role = "shortcut"
            projections.setdefault(loose.of(block), shortcut)
    for block in [root, *blocks]:
        if block is root or loose.of(block) not in projections:
            drop_identity_shortcut(block)
    signatures = Signatures(lambda block: projection(block) or projections[loose.of(block)])

    shortcuts = {projection(block) for block in blocks}
    chain_uses = _chain_uses(root, signatures, shortcuts)
    groups: dict[int, list[Block | Chain]] = defaultdict(list)
    for node in nodes:
        is_common = node not in shortcuts and chain_uses[signatures.of(node)] >= MIN_CHAIN_USES
        if isinstance(node, Block) or (isinstance(node, Chain) and is_common):
            groups[signatures.of(node)].append(node)
    return [_template(groups[number]) for number in sorted(groups)]


def splice_chains(root: Block) -> None:
    """A plain chain inside a chain, that got neither a class nor a name, only adds brackets."""
    for node in all_nodes(root):
        if isinstance(node, Chain) and node.keys is None:
            node.layers = [part for layer in node.layers for part in _parts(layer)]


def _parts(node: Node) -> list[Node]:
    if isinstance(node, Chain) and node.template is None and node.keys is None:
        return node.layers if all(isinstance(layer, Layer) for layer in node.layers) else [node]
    return [node]


def _folded(layers: list[Node]) -> Iterator[Node]:
    signatures = Signatures()
    keys = [signatures.with_sizes(layer) for layer in layers]
    start = 0
    while start < len(layers):
        for period in range(1, MAX_PERIOD + 1):
            end = start + period
            while keys[end : end + period] == keys[start : start + period]:
                end += period
            if end - start >= max(MIN_FOLDED_LAYERS, 3 * period):
                parts = (layers[i : i + period] for i in range(start, end, period))
                yield from (part[0] if period == 1 else Chain(part) for part in parts)
                start = end
                break
        else:
            yield layers[start]
            start += 1


def _chain_uses(root: Block, signatures: Signatures, shortcuts: set[Node | None]) -> Counter[int]:
    """How often each chain of plain layers would be written, given one class per block."""
    uses, written = Counter[int](), set()
    pending: list[Node] = [root]
    while pending:
        node = pending.pop()
        if isinstance(node, Block):
            if node is not root and signatures.of(node) in written:
                continue
            written.add(None if node is root else signatures.of(node))
        elif isinstance(node, Chain) and node not in shortcuts and not node.keys:
            is_plain = all(isinstance(layer, Layer) for layer in node.layers)
            uses[signatures.of(node)] += 1 if is_plain and len(node.layers) > 1 else 0
        pending += node.members().values()
    return uses


def _body_slots(node: Block | Chain) -> list[Slot]:
    """The literals in the constructor of `node`'s class, those of the shortcut last."""
    members = sorted(node.members().items(), key=lambda entry: _is_shortcut(node, entry[1]))
    return [slot for _, member in members for slot in slots(member)]


def _is_shortcut(node: Block | Chain, member: Node) -> bool:
    return isinstance(node, Block) and node.shortcut is not None and node.shortcut.callee is member


def _template(instances: list[Block | Chain]) -> Template:
    projecting = [isinstance(node, Block) and projection(node) is not None for node in instances]
    model = instances[projecting.index(True) if any(projecting) else 0]
    rows = [[holder.arguments[name] for holder, name in _body_slots(node)] for node in instances]
    by_slot: Iterator[tuple[Any, ...]] = itertools.zip_longest(*rows, fillvalue=ABSENT)
    literals = [
        SlotValues(slot, row) for slot, row in zip(_body_slots(model), by_slot, strict=True)
    ]
    template = Template(model)
    arguments = choose_parameters(template, literals, projecting)
    for index, node in enumerate(instances):
        node.template = template
        node.arguments = {name: values[index] for name, values in arguments.items()}
    return template
