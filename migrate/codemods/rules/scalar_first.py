"""PyTorch 1.5 deprecated the overloads that took a factor before a tensor."""

import ast
from collections.abc import Iterator

from migrate.codemods.context import File, Operation
from migrate.codemods.findings import Match
from migrate.codemods.index.module import last_name
from migrate.codemods.registry import Example, rule, unless_current

_PRODUCTS = ("addmm", "addmv", "addr", "addbmm", "baddbmm")
# By operation and number of arguments, counting the tensor itself: the keyword that each becomes.
_METHODS = {
    **{(name, 3): "- alpha -" for name in ("add", "sub")},
    **{(name, 4): "- value - -" for name in ("addcmul", "addcdiv")},
    **{(name, 4): "- beta - -" for name in _PRODUCTS},
    **{(name, 5): "- beta alpha - -" for name in _PRODUCTS},
}
_FUNCTIONS = _METHODS | {
    **{(name, 4): "beta - - -" for name in _PRODUCTS},
    **{(name, 5): "beta - alpha - -" for name in _PRODUCTS},
}
_NAMES = sorted({name + suffix for name, _ in _METHODS for suffix in ("", "_")})


@rule(
    "API006",
    Example(
        """
        weight.add_(-rate, grad)
        power.addcmul_(0.1, grad, grad)
        """,
        """
        weight.add_(grad, alpha=-rate)
        power.addcmul_(grad, grad, value=0.1)
        """,
    ),
    when=unless_current,
    prefilter=("add", "sub"),
)
def check(file: File) -> Iterator[Match]:
    """`add_(alpha, t)`, `addcmul_(value, a, b)` and `addmm(beta, alpha, a, b)`.

    The factors become keywords.
    """
    for operation in file.operations(*_NAMES):
        call = operation.call
        table = _METHODS if operation.is_method else _FUNCTIONS
        roles = table.get((operation.name.rstrip("_"), len(operation.arguments) + 1), "").split()
        has_star = any(isinstance(node, ast.Starred) for node in call.args)
        if not roles or has_star or not _is_on_tensors(file, operation):
            continue
        passed = roles[1:] if operation.is_method else roles
        pairs = list(zip(passed, map(file.code, call.args), strict=True))
        arguments = [code for role, code in pairs if role == "-"]
        arguments += [f"{role}={code}" for role, code in pairs if role != "-"]
        edit = file.set_arguments(call, [*arguments, *map(file.code, call.keywords)])
        message = f"`{operation.name}` takes its factor by keyword now."
        yield Match(call, message, [edit], unsafe=not _is_shown(file, operation))


def _is_shown(file: File, operation: Operation) -> bool:
    """Whether more than the arguments says that this is torch's operation."""
    if operation.name not in ("add", "sub") or not operation.is_method:
        return True
    value = file.value(operation.tensor)
    return value.is_tensor or value.is_data or last_name(operation.tensor) == "grad"


def _is_on_tensors(file: File, operation: Operation) -> bool:
    """Plenty of things have an `add` or a `sub` of two arguments."""
    if operation.name not in ("add", "sub") or not operation.is_method:
        return True
    factor, other = map(file.value, operation.arguments)
    if file.value(operation.tensor).is_tensor:
        return True
    is_unwrapped = (
        last_name(operation.tensor) == "data" or last_name(operation.arguments[1]) == "data"
    )
    return (
        file.torch.is_old
        and (factor.kind == "float" or is_unwrapped)
        and (other.is_tensor or is_unwrapped)
        and factor.kind != "str"
    )
