"""Moves a Torch7 model's inputs and outputs to the numbering of a `--zero-based` conversion."""

from torch import Tensor, nn

from migrate.shims.base import Criterion, Shim
from migrate.shims.input_hints import Expected, InputHint, has_ids
from migrate.shims.layers.containers import Sequential
from migrate.shims.values import Value, is_table, mapped


def input_hint(shim: Shim | None) -> InputHint:
    if isinstance(shim, Criterion) and shim.takes_labels and not has_ids(shim.expects(None)):
        return [None, Expected(ids=1)]
    return None if shim is None else shim.expects(None)


def input_from_zero(value: Value, hint: InputHint) -> Value:
    """The original's input, as the renumbered model takes it."""
    if isinstance(hint, list) and is_table(value):
        # A hint about a list of any length has alike items.
        hints = hint + hint[-1:] * len(value)
        return [input_from_zero(*pair) for pair in zip(value, hints, strict=False)]
    return mapped(lambda ids: ids - 1, value) if has_ids(hint) else value


def output_from_zero(value: Value, model: Shim) -> Value:
    if not any(getattr(module, "gives_ids", False) for module in model.modules()):
        return value
    last: nn.Module = model
    while isinstance(last, Sequential) and len(last):
        last = last[-1]
    if getattr(last, "gives_ids", False):  # an author's layer may give them as floats
        return mapped(lambda y: y - 1, value)
    return mapped(
        lambda y: y - 1 if isinstance(y, Tensor) and not y.is_floating_point() else y, value
    )
