"""The pointwise losses used to ask only for equal numbers of elements."""

import ast
from collections.abc import Iterator

from migrate.codemods.changes import Change
from migrate.codemods.context import File
from migrate.codemods.editing.editor import is_plain
from migrate.codemods.findings import Match
from migrate.codemods.index.module import last_name
from migrate.codemods.registry import Example, if_before, rule

# Today the first raises, and the others broadcast.
_BCE = {"torch.nn.BCELoss", "torch.nn.functional.binary_cross_entropy"}
_BROADCAST = {
    *(f"torch.nn.{name}Loss" for name in ("MSE", "L1", "SmoothL1", "KLDiv")),
    *(
        f"torch.nn.functional.{name}"
        for name in ("mse_loss", "l1_loss", "smooth_l1_loss", "kl_div")
    ),
}
_FITTED = ("reshape_as", "view_as", "expand_as", "ones_like", "zeros_like")


@rule(
    "NUM015",
    Example(
        """
        guess = nn.Linear(8, 1)(x)
        loss = F.mse_loss(guess, torch.ones(4))
        """,
        """
        guess = nn.Linear(8, 1)(x)
        loss = F.mse_loss(guess, torch.ones(4).reshape_as(guess))
        """,
    ),
    when=if_before(Change.BCE_SHAPES),
    prefilter=("torch", "loss", "Loss", "crit"),
)
def check(file: File) -> Iterator[Match]:
    """A loss whose input and target may differ in shape, such as N x 1 against N.

    The target gets the shape of the input. Binary cross entropy raises without that. The others
    paired the elements up to 0.3 and now broadcast them to N x N; since code for a later release
    may mean that, their change needs `--unsafe-fixes`. `migrate audit` finds the cases that the
    source does not show.
    """
    for call in file.module.nodes(ast.Call):
        if len(call.args) < 2 or last_name(getattr(call.args[1], "func", None)) in _FITTED:
            continue
        callee = file.value(call.func)
        is_bce = callee.cls in _BCE
        is_call = callee.kind == "instance" or ".functional." in str(callee.cls)
        if is_call and (
            is_bce
            or (callee.cls in _BROADCAST and file.torch.predates(Change.LOSS_SHAPES) is not False)
        ):
            yield from _check(file, call, is_bce)


def _check(file: File, call: ast.Call, is_bce: bool) -> Iterator[Match]:
    guess, target = call.args[:2]
    x, y = file.value(guess), file.value(target)
    is_known = x.rank is not None and y.rank is not None
    if is_known:
        may_differ = x.rank != y.rank
    else:
        may_differ = x.is_column != y.is_column or (is_bce and (x.rank or y.rank) in (1, 2))
    if not may_differ or isinstance(guess, ast.Starred):
        return
    edits = file.append(target, f".reshape_as({file.code(guess)})")
    if not is_plain(guess):  # then the input takes the target's shape
        edits = file.append(guess, f".reshape_as({file.code(target)})") if is_plain(target) else []
        if last_name(getattr(guess, "func", None)) in _FITTED:
            return
    today = "raises" if is_bce else "broadcasts them"
    message = f"This loss paired the elements of two shapes of one size, and now {today}."
    yield Match(call, message, edits, unsafe=not is_bce)
