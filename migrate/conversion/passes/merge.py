"""Makes one class of the blocks that have one structure. What varies becomes its arguments.

Before:  Block1() with nn.Conv2d(8, 8, 3), and Block2() with nn.Conv2d(16, 16, 3)
After:   Block(8) and Block(16)
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

from migrate.conversion.ir.equivalence import Signatures, Slot, setting_slots, slots, value_of
from migrate.conversion.ir.nodes import Block, Chain, Layer, Node, Template, all_nodes
from migrate.conversion.passes.class_arguments import ABSENT, SlotValues, choose_parameters
from migrate.conversion.passes.residuals import drop_identity_shortcut, projection

# A plain chain gets a class once it would be written out this often.
MIN_CHAIN_USES = 3
# A chain of this many layers is worth a class for two uses.
MIN_LONG_CHAIN = 10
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
        least = 2 if len(node.members()) >= MIN_LONG_CHAIN else MIN_CHAIN_USES
        is_common = node not in shortcuts and chain_uses[signatures.of(node)] >= least
        if isinstance(node, Block) or (isinstance(node, Chain) and is_common):
            groups[signatures.class_of(node)].append(node)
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
            if end - start >= max(MIN_FOLDED_LAYERS, 2 * period):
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
            if node is not root and signatures.class_of(node) in written:
                continue
            written.add(None if node is root else signatures.class_of(node))
        elif isinstance(node, Chain) and node not in shortcuts and not node.keys:
            is_plain = all(isinstance(layer, Layer) for layer in node.layers)
            uses[signatures.of(node)] += 1 if is_plain and len(node.layers) > 1 else 0
        pending += node.members().values()
    return uses


def _body_slots(node: Block | Chain) -> dict[Hashable, list[Slot]]:
    """The literals in `node`'s class, by the part that they are in. Some instances lack a part."""
    if isinstance(node, Chain):
        return {"main": [slot for layer in node.layers for slot in slots(layer)]}
    variation, shortcut = node.variation, node.shortcut and node.shortcut.callee
    apart = [shortcut, variation and variation.member]
    main = [slot for part in node.members().values() if part not in apart for slot in slots(part)]
    parts: dict[Hashable, list[Slot]] = {"main": main}
    if variation and variation.kind == "recursion":
        parts["core"] = list(slots(variation.options[0]))
    elif variation and variation.kind == "choice":
        parts[node.arguments[variation.parameter]] = list(slots(variation.member))
    if (skip := projection(node)) is not None:
        parts["shortcut"] = list(slots(skip))
    return parts | {"forward": setting_slots(node)}


def _template(instances: list[Block | Chain]) -> Template:
    projecting = [isinstance(node, Block) and projection(node) is not None for node in instances]
    first = projecting.index(True) if any(projecting) else 0
    template = Template(instances[first])
    bodies = [_body_slots(node) for node in instances]
    written: dict[Hashable, list[Slot]] = {}
    for node, body in [(instances[first], bodies[first]), *zip(instances, bodies, strict=True)]:
        written |= {part: found for part, found in body.items() if part not in written}
        if isinstance(node, Block) and node.variation and node.variation.kind == "choice":
            choice = node.arguments[node.variation.parameter]
            template.choices.setdefault(choice, node.variation.member)
    literals = [
        SlotValues(slot, tuple(value_of(b[part][i]) if part in b else ABSENT for b in bodies))
        for part in sorted(written, key=["shortcut", "forward"].__contains__)
        for i, slot in enumerate(written[part])
    ]
    arguments = choose_parameters(template, instances, literals, projecting)
    for index, node in enumerate(instances):
        node.template = template
        node.arguments = {name: values[index] for name, values in arguments.items()}
    return template
