"""Writes whose source lies in the same memory.

Torch7 went element by element, so it could read what it had just written. PyTorch reads first.
"""

from migrate.lua.ir.expressions import code
from migrate.lua.translate import numbers
from migrate.lua.translate.context import Context
from migrate.lua.translate.failures import Untranslatable
from migrate.lua.translate.numbers import is_number
from migrate.lua.translate.tensors import steps
from migrate.lua.translate.values import Num, Ref, Slices, Span, Step

_REASON = "it writes into a tensor while it reads an overlapping view of it"


def check(cx: Context, target: Ref, source: Ref) -> None:
    """Refuse the write, or guard it, unless each element is read before it is overwritten."""
    if target.view.storage is not source.view.storage:
        return
    written, read = list(target.view.steps), list(source.view.steps)
    while written and read and written[0] is read[0]:
        del written[0], read[0]
    written, read = _without_reshapes(written), _without_reshapes(read)
    if not written or not read:
        if written or read:
            _check_against_whole(written or read)
        return
    if isinstance(written[0], Slices) and isinstance(read[0], Slices):
        _check_slices(cx, written[0], read[0])


def _without_reshapes(chain: list[Step]) -> list[Step]:
    while chain and steps.keeps_order(chain[-1]):
        chain = chain[:-1]
    return chain


def _check_against_whole(chain: list[Step]) -> None:
    """A slice with as many elements is the whole. Any other view has them in another order."""
    if not all(isinstance(step, Slices) or steps.keeps_order(step) for step in chain):
        raise Untranslatable(_REASON)


def _check_slices(cx: Context, written: Slices, read: Slices) -> None:
    shifts: list[tuple[Num, Num]] = []
    for a, b in zip(written.items, read.items, strict=False):
        if isinstance(a, Span) and isinstance(b, Span):
            shift = numbers.minus(cx, a.start, b.start)
            if numbers.is_never_below(shift, b.length):
                return
            if not numbers.is_never_below(0, shift):
                shifts.append((shift, b.length))
        elif is_number(a) and is_number(b) and numbers.compare(cx, "==", a, b) is False:
            return
    for shift, length in shifts:
        if 0 < numbers.count(shift) < numbers.count(length) and not cx.is_hypothetical:
            raise Untranslatable(_REASON)
        failing = code("0 < {0} < {1}", shift, length)
        numbers.require(cx, failing, "overlapping slices are not translated")
