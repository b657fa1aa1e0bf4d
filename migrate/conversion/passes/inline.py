"""Dissolves the branches that the author nested only because a ConcatTable needed it.

Before:  cat([a, self.block(a)]), where that block, used nowhere else, returns cat([b, c])
After:   cat([a, b, c])
"""

from collections import defaultdict

from migrate.conversion.ir.equivalence import Signatures
from migrate.conversion.ir.nodes import Block, Statement, all_nodes, substitute, variables
from migrate.conversion.ir.regions import CAT, count_reads, spelled_out
from migrate.conversion.passes.residuals import spell_out

# A longer `forward` is better in two classes.
MAX_STATEMENTS = 16


def inline_branches(root: Block) -> None:
    signatures, nodes = Signatures(lambda _: None), list(all_nodes(root))
    # For each structure, the places in the source that would construct it.
    places: dict[int, set[tuple[int, int]]] = defaultdict(set)
    for node in nodes:
        members = (
            [n for _, n in node.calls()] if isinstance(node, Block) else node.members().values()
        )
        for position, member in enumerate(members):
            places[signatures.of(member)].add((signatures.of(node), position))
    single = {node for node in nodes if len(places[signatures.of(node)]) == 1}
    for block in nodes:
        if not isinstance(block, Block) or block is root or block.role == "nest":
            continue
        for call, member in block.calls():
            if call is block.shortcut or member not in single:
                continue
            parts = [call] if block.role == "branches" else spelled_out(call)
            last = parts[-1].callee
            if isinstance(last, Block) and last in single and _is_worth_inlining(last, block):
                position = block.statements.index(call)
                block.statements[position : position + 1] = parts
                _inline(block, parts[-1], last)


def _is_worth_inlining(member: Block, owner: Block) -> bool:
    is_join = member.statements[-1].callee == CAT and member.role != "nest" and not member.name
    return is_join and len(member.statements) + len(owner.statements) <= MAX_STATEMENTS


def _inline(block: Block, call: Statement, member: Block) -> None:
    # A chain that was spelled out has other variables than the block in it.
    substitute(member.statements, None, dict(zip(member.parameters, call.args, strict=True)))
    position = block.statements.index(call)
    block.statements[position : position + 1] = member.statements
    results = dict(zip(call.targets, variables(member.result), strict=True))
    block.result = substitute(block.statements, block.result, {**results})
    if block.role == "residual" and member.role != "branches":
        for statement in member.statements:
            spell_out(block, statement)
    _merge_concatenations(block)


def _merge_concatenations(block: Block) -> None:
    reads = count_reads(block.statements, block.result)
    joins = [s for s in block.statements if s.callee == CAT and isinstance(s.args[0], list)]
    producer = {join.targets[0]: join for join in joins}
    for join in joins:
        parts = []
        for part in join.args[0]:
            inner = producer.get(part) if reads[part] == 1 else None
            if inner and (inner.args[1:], inner.kwargs) == (join.args[1:], join.kwargs):
                block.statements.remove(inner)
                parts += inner.args[0]
            else:
                parts.append(part)
        join.args[0] = parts
