"""Before PyTorch 1.6, dividing an integer tensor truncated towards zero."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace

from migrate.codemods.changes import Change
from migrate.codemods.context import Division, File, keyword
from migrate.codemods.editing.spans import Edit
from migrate.codemods.findings import Match
from migrate.codemods.index.callers import is_argument_of
from migrate.codemods.index.flow import definitions, uses
from migrate.codemods.index.module import is_same, last_name, literal
from migrate.codemods.registry import Example, rule, unless_after
from migrate.codemods.versions import ASK_FOR_VERSION

_TRUNC = "rounding_mode='trunc'"
_TRUNCATED = "Division of an integer tensor truncated towards zero."
_DOUBTFUL = f"If this divides an integer tensor, it truncated: use `torch.div(a, b, {_TRUNC})`."
_EITHER = (
    "Where this divides an integer tensor it truncated, but it may also get a Python number. "
    f"Use `torch.div(a, b, {_TRUNC})` for the tensor."
)
_COUNT = (
    "Dividing a count truncated if it was a Variable, and did not if it was a plain tensor. "
    f"Use `float(...)` or `{_TRUNC}` to say which you want."
)
_CAST = (
    "The float was cast to an integer here, and the result stayed an integer tensor. "
    "Use `.float()` or an integer to say which you want."
)
_SETTING = re.compile(r"(?i)(^|_)(lr|rate|norm|dim|size|scale|epoch|iter|step|time|sec)")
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
    when=unless_after(Change.FLOOR_DIVISION),
    prefilter=("/", "div", "long", "Long", "Int", "sum"),
)
def check(file: File) -> Iterator[Match]:
    """`/`, `//` and `div` on integer tensors.

    They truncated towards zero, so `//` would be wrong for negative values. Reported, not changed:
    a tensor of unknown type that looks like an index, and an integer tensor that meets a Python
    float, which was cast to an integer first.
    """
    divisions = list(file.divisions(ast.Div, ast.FloorDiv))
    for operation in file.operations("div", "div_"):
        other, call = operation.argument(0, "other"), operation.call
        if other and not keyword(call, "rounding_mode"):
            left = replace(file.value(operation.tensor), kind="tensor")
            divisions.append(Division(call, operation.tensor, other, left, file.value(other)))
    for division in divisions:
        is_floor = isinstance(getattr(division.node, "op", None), ast.FloorDiv)
        for match in _floor(file, division) if is_floor else _plain(file, division):
            yield Match(match.node, _EITHER) if match.edits and _may_be_numbers(division) else match
    if file.torch.predates(Change.FLOAT_OPERAND):
        yield from _float_factors(file)
    yield from _fractions(file)


def _may_be_numbers(division: Division) -> bool:
    """Whether Python may do the dividing. For a total that is still 0, that makes no difference."""
    left, right = division.left, division.right
    if isinstance(division.node, ast.Call) or left.is_always_tensor or right.is_always_tensor:
        return False
    return not left.is_zero


def _floor(file: File, division: Division) -> Iterator[Match]:
    """Up to 0.3 tensors had no `//`, so there it is between Python numbers."""
    has_tensor = division.left.is_tensor or division.right.is_tensor
    had_operator = not file.torch.predates(Change.TENSOR_FLOOR_DIVISION)
    if has_tensor and had_operator and file.torch.predates(Change.FLOOR_DIVISION):
        yield Match(
            division.node, "`//` on a tensor truncated towards zero.", _truncating(file, division)
        )


def _plain(file: File, division: Division) -> Iterator[Match]:
    node, left, right = division.node, division.left, division.right
    tensor = right if left.kind == "int" else left
    change = Change.NUMBER_BY_INTEGERS if left.kind == "int" else Change.INTEGER_DIVISION
    if right.kind == "float":
        change = Change.FLOAT_OPERAND
    truncated = file.torch.predates(change)
    if truncated is False:
        return
    if not tensor.is_integer_tensor:
        if (truncated or file.torch.is_old) and _is_doubtful(file, division):
            yield Match(node, _DOUBTFUL)
    elif right.is_tensor and right.is_float:
        return
    elif tensor.rank == 0 and file.torch.predates(Change.PYTHON_NUMBERS) is not False:
        # Up to 0.3 the sum of a plain tensor was a Python integer, and that of a Variable a tensor.
        if file.floors and right.kind == "int":
            yield Match(node, _TRUNCATED, _truncating(file, division))
        elif right.kind != "float":
            yield Match(node, _COUNT)
    elif truncated is None:
        yield Match(node, f"{change.description} {ASK_FOR_VERSION}")
    elif right.kind != "float":
        yield Match(node, _TRUNCATED, _truncating(file, division))
    elif isinstance(number := literal(division.divisor), float) and number >= 1:
        yield Match(node, _TRUNCATED, _truncating(file, division, str(int(number))))
    else:
        yield Match(node, _CAST)


def _truncating(file: File, division: Division, divisor: str | None = None) -> list[Edit]:
    node, code = division.node, divisor or file.code(division.divisor)
    if isinstance(node, ast.Call):
        new_divisor = [file.replace(division.divisor, divisor)] if divisor else []
        return [*new_divisor, file.add_argument(node, _TRUNC)]
    if isinstance(node, ast.AugAssign) and division.left.is_always_tensor:
        return [file.replace(node, f"{file.atom(division.dividend)}.div_({code}, {_TRUNC})")]
    div = file.imports.spell("torch.div", node)
    dividend = file.code(division.dividend)
    target = f"{dividend} = " if isinstance(node, ast.AugAssign) else ""
    return [file.replace(node, f"{target}{div}({dividend}, {code}, {_TRUNC})")]


def _is_doubtful(file: File, division: Division) -> bool:
    """Whether a value of unknown type may be an index. In Python 2, PY006 reports it."""
    left, right, first = division.left, division.right, division.dividend
    if not left.may_be_tensor or left.is_float or right.is_float or file.floors:
        return False
    module = file.module
    if not (left.is_tensor or file.is_about_torch) or is_argument_of(module, division.node, "int"):
        return False
    scope = module.scope(first)
    has_remainder = any(
        isinstance(parent := module.parent(other), ast.BinOp)
        and isinstance(parent.op, ast.Mod)
        and is_same(parent.left, first)
        for other in module.named_in(scope, last_name(first))
    )
    bindings = definitions(module, first) if isinstance(first, ast.Name) else []
    is_parameter = any(isinstance(binding, ast.arg) for binding in bindings)
    is_in_pass = getattr(scope, "name", "") in ("forward", "backward")
    is_setting = bool(_SETTING.search(last_name(first)))
    return (
        bool(_INDEX.search(last_name(first)))
        or _is_used_as_index(file, division.node)
        or has_remainder
        or (is_parameter and not (is_in_pass or right.is_tensor or is_setting))
    )


def _is_used_as_index(file: File, node: ast.AST) -> bool:
    module = file.module
    target = module.target_of(node)
    places = [node, *(uses(module, target, target.id) if isinstance(target, ast.Name) else ())]
    return any(
        getattr(module.parent(place), "slice", None) is place
        or last_name(getattr(module.parent(place), "func", None)) in ("index_select", "gather")
        for place in places
    )


def _float_factors(file: File) -> Iterator[Match]:
    for node in file.module.nodes(ast.BinOp):
        others = [side for side in (node.left, node.right) if not isinstance(literal(side), float)]
        if len(others) == 1 and isinstance(node.op, ast.Mult | ast.Add | ast.Sub):
            value = file.value(others[0])
            was_tensor = value.rank != 0 or file.torch.predates(Change.PYTHON_NUMBERS) is False
            if value.is_tensor and value.dtype == "int" and was_tensor:
                yield Match(node, _CAST)


def _fractions(file: File) -> Iterator[Match]:
    """A literal such as 1.5 in a comparison, a power or a remainder."""
    pairs: list[tuple[ast.expr, ast.expr, ast.expr, Change]] = [
        (node, node.left, node.comparators[0], Change.FLOAT_COMPARISON)
        for node in file.module.nodes(ast.Compare)
    ]
    for node in file.module.nodes(ast.BinOp):
        if isinstance(node.op, ast.Pow | ast.Mod):
            change = Change.FLOAT_POWER if isinstance(node.op, ast.Pow) else Change.FLOAT_REMAINDER
            pairs.append((node, node.left, node.right, change))
    for place, tensor, other, change in pairs:
        number = literal(other)
        if isinstance(number, float) and not number.is_integer() and file.torch.predates(change):
            value = file.value(tensor)
            was_tensor = value.rank != 0 or file.torch.predates(Change.PYTHON_NUMBERS) is False
            # `x > 0.5` means the same as `x > 0`.
            is_same_test = isinstance(place, ast.Compare) and (
                number > 0 and isinstance(place.ops[0], ast.Gt | ast.LtE)
            )
            if value.is_tensor and value.dtype == "int" and was_tensor and not is_same_test:
                advice = "Use `.float()` or an integer to say which you want."
                yield Match(place, f"{change.description} {advice}")
