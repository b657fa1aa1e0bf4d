"""Before PyTorch 1.5, dividing an integer tensor truncated towards zero."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace

from migrate.codemods.edits import Edit
from migrate.codemods.file import File, keyword
from migrate.codemods.findings import Match
from migrate.codemods.index.flow import definitions, uses
from migrate.codemods.index.module import last_name, literal
from migrate.codemods.index.values import Value
from migrate.codemods.registry import Example, if_old, rule
from migrate.codemods.rules.floor_division import divisions
from migrate.codemods.rules.upsample import ASK_FOR_VERSION

_TRUNCATED = "Division of an integer tensor truncated towards zero."
_DOUBTFUL = (
    "If this divides an integer tensor, it truncated: use `torch.div(a, b, rounding_mode='trunc')`."
)
_TRUNC = "rounding_mode='trunc'"
_INDEX = re.compile(r"(?i)idx|index|indices|(^|_)(ids?|inds?|pos|flat|best|labels?|tokens?)(_|$)")


@rule(
    "NUM003",
    Example(
        """
        top, best = scores.topk(5)
        beam = best / 1000
        """,
        """
        top, best = scores.topk(5)
        beam = torch.div(best, 1000, rounding_mode='trunc')
        """,
    ),
    when=if_old,
    needles=("/", "div"),
)
def check(file: File) -> Iterator[Match]:
    """`/`, `//` and `div` on integer tensors.

    They truncated towards zero, so `//` would be wrong for negative values. Reported, not changed:
    a tensor of unknown type that looks like an index, and an integer tensor that meets a Python
    float, which was cast to an integer first.
    """
    for node, left, right in divisions(file, ast.Div, ast.FloorDiv):
        first = node.left if isinstance(node, ast.BinOp) else node.target
        is_floor = isinstance(node.op, ast.FloorDiv)
        if is_floor and file.torch.before("0.4"):
            continue  # tensors had no `//`
        divisor = file.code(right)
        if isinstance(node, ast.AugAssign):
            edit = file.replace(node, f"{file.atom(first)}.div_({divisor}, {_TRUNC})")
        else:
            div = file.imports.spell("torch.div", node)
            edit = file.replace(node, f"{div}({file.code(first)}, {divisor}, {_TRUNC})")
        yield from _judged(file, node, (first, left), right, edit, is_floor=is_floor)
    for operation in file.operations("div", "div_"):
        other, call = operation.argument(0, "other"), operation.call
        if other and not keyword(call, "rounding_mode"):
            value = replace(file.value(operation.tensor), kind="tensor")
            edit = file.add_argument(call, _TRUNC)
            yield from _judged(file, call, (operation.tensor, value), other, edit)
    yield from _float_factors(file)


def _judged(
    file: File,
    node: ast.AST,
    dividend: tuple[ast.expr, Value],
    divisor: ast.expr,
    edit: Edit,
    *,
    is_floor: bool = False,
) -> Iterator[Match]:
    (first, left), right = dividend, file.value(divisor)
    if is_floor and left.is_tensor and left.rank != 0 and file.torch.before("1.5"):
        yield Match(node, "`//` on a tensor truncated towards zero.", [edit])
        return
    if not (left.is_integer_tensor or (left.kind == "int" and right.is_integer_tensor)):
        if not is_floor and _is_doubtful(file, node, first, left, right):
            yield Match(node, _DOUBTFUL)
        return
    if right.is_tensor and right.is_float:
        return
    is_scalar = 0 in (left.rank, right.rank) and (left.rank or 0) == 0
    if is_scalar and file.torch.before("0.4") is not False:
        yield from _scalar(file, node, first, right, edit)
    elif file.torch.before("1.5") is None:
        yield Match(node, f"{_TRUNCATED} It has not since PyTorch 1.5. {ASK_FOR_VERSION}")
    elif right.kind != "float":
        yield Match(node, _TRUNCATED, [edit])
    elif isinstance(number := literal(divisor), float) and number >= 1:
        whole = re.sub(
            rf"{re.escape(file.code(divisor))}(?=, {_TRUNC})", str(int(number)), edit.text
        )
        extra = [file.replace(divisor, str(int(number)))] if edit.start == edit.end else []
        yield Match(node, _TRUNCATED, [*extra, edit._replace(text=whole)])
    else:
        yield Match(
            node, f"{_TRUNCATED} The float was cast to an integer first. Check what was meant."
        )


def _scalar(
    file: File, node: ast.AST, first: ast.expr, right: Value, edit: Edit
) -> Iterator[Match]:
    """Up to 0.3 the sum of a plain tensor was a Python integer, and that of a Variable a tensor."""
    if right.kind == "float":
        return
    if file.floors(file.module) and right.kind == "int":
        yield Match(node, _TRUNCATED, [edit])
    else:
        yield Match(
            node,
            f"If this count was a Variable, or under Python 2, dividing it truncated. Use `float(...)` or `{_TRUNC}` to say which you want.",
        )


def _is_doubtful(file: File, node: ast.AST, first: ast.expr, left: Value, right: Value) -> bool:
    if not left.may_be_tensor or left.is_float or right.is_float or file.floors(file.module):
        return False
    module = file.module
    target = module.target_of(node)
    places = [node, *(uses(module, target, target.id) if isinstance(target, ast.Name) else ())]
    is_index = any(
        getattr(module.parent(place), "slice", None) is place
        or last_name(getattr(module.parent(place), "func", None)) in ("index_select", "gather")
        for place in places
    )
    is_paired = any(
        isinstance(other.op, ast.Mod) and file.code(other.left) == file.code(first)
        for other in module.nodes(ast.BinOp)
    )
    is_parameter = isinstance(first, ast.Name) and any(
        isinstance(b, ast.arg) for b in definitions(module, first)
    )
    is_in_pass = getattr(module.scope(node), "name", "") in ("forward", "backward")
    is_unseen = is_parameter and not is_in_pass and not right.is_tensor and "torch" in module.text
    return is_index or is_paired or is_unseen or bool(_INDEX.search(last_name(first)))


def _float_factors(file: File) -> Iterator[Match]:
    for node in file.module.nodes(ast.BinOp) if file.torch.before("1.3") else ():
        if not isinstance(node.op, ast.Mult | ast.Add | ast.Sub):
            continue
        for factor, other in ((node.left, node.right), (node.right, node.left)):
            if (
                not isinstance(literal(factor), float)
                or not (tensor := file.value(other)).is_integer_tensor
            ):
                continue
            if tensor.dtype == "int" and (tensor.rank != 0 or file.torch.before("0.4") is False):
                yield Match(
                    node,
                    "This stayed an integer tensor, with the float cast to an integer, and is a float tensor now. Use `.float()` or an integer to say which you want.",
                )
