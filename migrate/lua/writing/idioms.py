"""Rewrites that change no value, and only make the code read as Python."""

import ast
from typing import Any

from migrate.lua.translate.code import (
    assign,
    code,
    constant_of,
    name,
    names_in,
    node_of,
    simplified,
    text_of,
)
from migrate.lua.translate.context import Context
from migrate.lua.writing.statements import (
    Block,
    all_blocks,
    blocks_of,
    count_reads,
    head_of,
    is_comment,
    is_loop,
    replaced,
    rewritten,
    set_by,
    stored_by,
    walk,
)

_RESHAPES = ("reshape", "reshape_as", "unsqueeze", "squeeze")


def _without_sign(node: Any) -> Any:
    """`a` for `-a`, and `a * b` for `-a * b`. None for anything else."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return node.operand
    is_product = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Div)
    left = _without_sign(node.left) if is_product else None
    return left and ast.BinOp(left, node.op, node.right)


def shorter(node: Any) -> Any:
    if (
        isinstance(node, ast.AugAssign)
        and isinstance(node.op, ast.Add)
        and _without_sign(node.value)
    ):
        return ast.AugAssign(node.target, ast.Sub(), _without_sign(node.value))
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        return _shorter_sum(node)
    if (
        isinstance(node, ast.Attribute)
        and node.attr == "shape"
        and isinstance(node.value, ast.Call)
    ):
        is_blank = getattr(node.value.func, "attr", "") == "new_zeros"
        return (
            node.value.args[0] if is_blank and isinstance(node.value.args[0], ast.Tuple) else node
        )
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        for count, default in ((5, "(0, 0)"), (4, "(1, 1)"), (3, "None")):
            if (
                node.func.attr in ("conv2d", "linear")
                and len(node.args) == count
                and text_of(node.args[-1]) == default
            ):
                node.args = node.args[:-1]
        inner: Any = node.func.value
        method = getattr(getattr(inner, "func", None), "attr", None)
        is_new = isinstance(inner, ast.BinOp) and not isinstance(inner.op, ast.Pow | ast.MatMult)
        if node.func.attr.startswith("reshape") and method in _RESHAPES:
            node.func.value = inner.func.value
        elif (node.func.attr == method and method in ("long", "bool", "clone")) or (
            node.func.attr == "clone" and is_new
        ):
            return inner
    return node


def _shorter_sum(node: Any) -> Any:
    left, right, adds = node.left, node.right, isinstance(node.op, ast.Add)
    undoes = isinstance(left, ast.BinOp) and isinstance(left.op, ast.Sub if adds else ast.Add)
    if undoes and constant_of(right) == constant_of(left.right) == 1:
        return simplified(node)
    if constant_of(left) == 0:
        return right if adds else code("-{0}", right)
    if adds and _without_sign(right):
        return code("{0} - {1}", left, _without_sign(right))
    return code("{0} - {1}", right, _without_sign(left)) if adds and _without_sign(left) else node


def applied(block: Block, cx: Context) -> Block:
    _lists_for_dicts(block)
    for inner in all_blocks(block):
        inner[:] = [_as_truth(statement) for statement in inner]
    block = _whole_numbers(block, cx)
    for inner in reversed(all_blocks(block)):
        _over_items(inner, cx)
        _comprehensions(inner)
        _unpack_sizes(inner, cx)
    return block


def _as_truth(statement: Any) -> Any:
    """`found = test`, for an `if` that only sets it to True or False."""
    sides = [[s for s in side if not is_comment(s)] for side in blocks_of(statement)]
    target = list(map(len, sides)) == [1, 1] and set_by(sides[0][0])
    if target and [text_of(side[0]) for side in sides] == [f"{target} = True", f"{target} = False"]:
        return assign(target, statement.test)
    return statement


def _whole_numbers(block: Block, cx: Context) -> Block:
    """A number that is only ever truncated is truncated once."""
    for target in [variable for variable in map(set_by, walk(block)) if variable]:
        text = " ".join(text_of(part) for statement in walk(block) for part in head_of(statement))
        made = [statement for statement in walk(block) if set_by(statement) == target]
        if len(made) == 1 and text.count(f"int({target})") == count_reads(block)[target] > 0:
            value = made[0].value
            is_ratio = isinstance(value, ast.BinOp) and isinstance(value.op, ast.Div)
            is_ratio = (
                is_ratio and type(cx.example(value.left)) is type(cx.example(value.right)) is int
            )
            made[0].value = (
                code("{0} // {1}", value.left, value.right) if is_ratio else code("int({0})", value)
            )
            block = rewritten(
                block,
                lambda n, t=target: (
                    name(t) if isinstance(n, ast.Call) and text_of(n) == f"int({t})" else n
                ),
            )
    return block


def _over_items(block: Block, cx: Context) -> None:
    """`for item in items`, if the index serves for nothing else."""
    for loop in (s for s in block if is_loop(s) and len(s.iter.args) == 1):
        bound, index = loop.iter.args[0], loop.target.id
        if not text_of(bound).startswith("len(") or not isinstance(bound, ast.Call):
            continue
        item, first = f"{text_of(bound.args[0])}[{index}]", loop.body[0]
        is_named = set_by(first) and text_of(first.value) == item
        variable = first.targets[0].id if is_named else cx.variable("item")
        body = rewritten(
            loop.body[bool(is_named) :],
            lambda n, v=variable, i=item: (
                name(v) if isinstance(n, ast.Subscript) and text_of(n) == i else n
            ),
        )
        is_local = count_reads(loop.body)[variable] == count_reads(block)[variable]
        if is_local and index not in count_reads(body) and variable not in map(set_by, walk(body)):
            loop.target, loop.iter, loop.body = name(variable), bound.args[0], body


def _comprehensions(block: Block) -> None:
    for made, loop in zip(list(block), block[1:], strict=False):
        if not (set_by(made) and text_of(made.value) == "[]" and is_loop(loop)):
            continue
        [first, *others] = [statement for statement in loop.body if not is_comment(statement)]
        if not others and text_of(first).startswith(f"{set_by(made)}.append("):
            item = replaced(first.value.args[0], loop.target.id, own := name("step"))
            made.value = ast.ListComp(item, [ast.comprehension(own, loop.iter, [], 0)])
            block.remove(loop)


def _unpack_sizes(block: Block, cx: Context) -> None:
    """`n, _, h, w = x.shape`, for three or more sizes in a row."""
    runs: list[tuple[str, list[Any]]] = []
    for statement in block:
        call: Any = statement.value if set_by(statement) else None
        is_size = getattr(getattr(call, "func", None), "attr", None) == "size"
        owner = text_of(call.func.value) if is_size else ""
        if runs and runs[-1][0] == owner:
            runs[-1][1].append(statement)
        else:
            runs.append((owner, [statement]))
    for owner, run in runs:
        axes = {constant_of(s.value.args[0]): s.targets[0] for s in run} if owner else {}
        if len(axes) == len(run) > 2:
            tensor = run[0].value.func.value
            targets = [axes.get(axis, name("_")) for axis in range(cx.example(tensor).dim())]
            start = block.index(run[0])
            block[start : start + len(run)] = [
                assign(node_of(tuple(targets)), code("{0}.shape", tensor))
            ]


def unpacked(block: Block, variable: str, cx: Context) -> Block:
    """`boxes, offsets = x`, if the author named the items of a list that is only taken apart."""
    example = cx.examples[variable]
    items = [f"{variable}[{i}]" for i in range(len(example))] if isinstance(example, list) else []
    if not any(item in cx.item_names for item in items):
        return block
    own = {item: cx.variable(cx.item_names.get(item, f"x{i}")) for i, item in enumerate(items, 1)}
    found = rewritten(
        block,
        lambda n: (
            name(own[text_of(n)]) if isinstance(n, ast.Subscript) and text_of(n) in own else n
        ),
    )
    if variable in (used := count_reads(found)):
        return block
    targets = tuple(name(item if item in used else "_") for item in own.values())
    return [assign(node_of(targets), name(variable)), *found]


def _lists_for_dicts(block: Block) -> None:
    """A dict that is only ever added to at its end, and then read whole, is a list."""
    for made in [
        s for s in walk(block) if set_by(s) and isinstance(s.value, ast.Dict) and not s.value.keys
    ]:
        target = made.targets[0].id
        stores = [s for s in walk(block) if stored_by(s) == target]
        loops = [
            s
            for s in walk(block)
            if is_loop(s) and len(s.iter.args) == 1 and stores[:1] and stores[0] in s.body
        ]
        keys = {
            f"len({target}) + 1",
            *(f"{loop.target.id} + 1" for loop in loops if len(stores) == 1),
        }
        whole = f"list({target}.values())"
        others = "".join(
            text_of(part)
            for s in walk(block)
            if s not in stores and s is not made
            for part in head_of(s)
        )
        if (
            stores
            and all(
                text_of(s.targets[0].slice) in keys and target not in names_in(s.value)
                for s in stores
            )
            and others.count(target) == others.count(whole)
        ):
            made.value = ast.List([], ast.Load())
            for inner in all_blocks(block):
                for i, s in enumerate(inner):
                    if s in stores:
                        inner[i] = ast.Expr(code("{0}.append({1})", name(target), s.value))
                    elif not blocks_of(s) and s is not made:
                        inner[i] = rewritten(
                            s,
                            lambda n, w=whole, t=target: (
                                name(t) if isinstance(n, ast.Call) and text_of(n) == w else n
                            ),
                        )
