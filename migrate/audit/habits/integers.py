"""Integer tensors stayed integer, and some factories gave floats."""

import ast

import numpy as np
import torch

from migrate.audit.calls import Call
from migrate.audit.habits.registry import Remedies, always, habit
from migrate.audit.habits.shapes import is_mask
from migrate.audit.remedies import Convert, Option, Replace
from migrate.codemods.changes import Change

_TRUNC = "rounding_mode='trunc'"
_CASTS = ("long", "int", "float", "double", "byte", "half", "type", "type_as")


def is_integer_tensor(value: object) -> bool:
    return isinstance(value, torch.Tensor) and not (value.is_floating_point() or value.is_complex())


def _is_whole(value: object) -> bool:
    return is_integer_tensor(value) or isinstance(value, int | np.integer)


def _has_axes(call: Call) -> bool:
    return any(tensor.dim() for _, tensor in call.tensors())


def _cast_floats(call: Call, *, of_scalars: bool) -> Remedies:
    """Cast each float that meets an integer tensor with axes, or else one without."""
    integers = [(key, tensor) for key, tensor in call.tensors() if is_integer_tensor(tensor)]
    floats = [tensor for _, tensor in call.tensors() if tensor.is_floating_point()]
    if not integers or _has_axes(call) == of_scalars:
        return
    if any(tensor.dim() or of_scalars for tensor in floats):
        return
    for key, value in call.operands():
        if isinstance(value, float | np.floating) and np.isfinite(value):
            yield Convert(key, "int({x})")
        elif isinstance(value, torch.Tensor) and value.is_floating_point():
            yield Convert(key, "{x}.long()")


def _all_whole(call: Call) -> bool:
    return all(map(_is_whole, call.arguments))


@habit(Change.FLOAT_OPERAND, "add sub mul div floor_divide", harmless=_all_whole)
def float_operand(call: Call) -> Remedies:
    """Cast the float to keep that, or call `.float()` on the tensor if it was a mistake."""
    return _cast_floats(call, of_scalars=False)


@habit(
    Change.FLOAT_OPERAND, "add sub mul div pow", harmless=_all_whole, since=Change.PYTHON_NUMBERS
)
def float_with_count(call: Call) -> Remedies:
    """Cast the float to keep that, or call `.item()` on the tensor if it was a mistake."""
    return _cast_floats(call, of_scalars=True)


@habit(Change.FLOAT_BOUNDS, "clamp", harmless=_all_whole)
def float_bounds(call: Call) -> Remedies:
    """Cast the float to keep that, or call `.float()` on the tensor if it was a mistake."""
    return _cast_floats(call, of_scalars=False)


@habit(Change.FLOAT_POWER, "pow", harmless=_all_whole)
def float_power(call: Call) -> Remedies:
    """Cast the float to keep that, or call `.float()` on the tensor if it was a mistake."""
    if call.tensor(0) is not None:
        yield from _cast_floats(call, of_scalars=False)


@habit(Change.FLOAT_BASE, "pow", harmless=_all_whole)
def float_base(call: Call) -> Remedies:
    """Cast the float to keep that, or call `.float()` on the tensor if it was a mistake."""
    if call.tensor(0) is None:
        yield from _cast_floats(call, of_scalars=False)


@habit(Change.FLOAT_REMAINDER, "remainder fmod", harmless=_all_whole)
def float_remainder(call: Call) -> Remedies:
    """Cast the float to keep that, or call `.float()` on the tensor if it was a mistake."""
    return _cast_floats(call, of_scalars=False)


def _has_no_fraction(call: Call) -> bool:
    other = call.get(1)
    return _all_whole(call) or (
        is_integer_tensor(call.get(0)) and isinstance(other, float) and other.is_integer()
    )


@habit(Change.FLOAT_COMPARISON, "eq ne lt le gt ge", harmless=_has_no_fraction)
def compared_with_fraction(call: Call) -> Remedies:
    """Cast the float to keep that, or call `.float()` on the tensor if it was a mistake."""
    if not _has_no_fraction(call):
        yield from _cast_floats(call, of_scalars=False)


def _truncating(call: Call) -> Remedies:
    node = call.place.node
    if isinstance(node, ast.AugAssign):
        # `x[mask]` is a copy, which has to be stored again.
        if isinstance(node.target, ast.Subscript) or call.tensor(0) is None:
            yield Replace(f"{{0}} = torch.div({{0}}, {{1}}, {_TRUNC})")
        else:
            yield Replace(f"{{0}}.div_({{1}}, {_TRUNC})")
    elif call.name == "div" and isinstance(node, ast.Call):
        yield Option("rounding_mode", "'trunc'")
    else:
        yield Replace(f"torch.div({{0}}, {{1}}, {_TRUNC})")


def _divides_integers(call: Call) -> bool:
    has_tensor = any(call.tensors()) and "rounding_mode" not in call.keywords
    return has_tensor and _is_whole(call.get(0, "input")) and _is_whole(call.get(1, "other"))


@habit(Change.INTEGER_DIVISION, "div")
def divided_integers(call: Call) -> Remedies:
    """Pass `rounding_mode='trunc'` to `torch.div`."""
    if _divides_integers(call) and _has_axes(call) and call.tensor(0, "input") is not None:
        yield from _truncating(call)


@habit(Change.NUMBER_BY_INTEGERS, "div")
def divided_number(call: Call) -> Remedies:
    """Pass `rounding_mode='trunc'` to `torch.div`."""
    if _divides_integers(call) and _has_axes(call) and call.tensor(0, "input") is None:
        yield from _truncating(call)


@habit(Change.INTEGER_DIVISION, "div", since=Change.PYTHON_NUMBERS)
def divided_count(call: Call) -> Remedies:
    """Pass `rounding_mode='trunc'` to `torch.div`, or call `.item()` if that was a mistake."""
    if _divides_integers(call) and not _has_axes(call):
        yield from _truncating(call)


@habit(Change.PYTHON_NUMBERS, "div", if_open=False)
def divided_count_in_python_2(call: Call) -> Remedies:
    """Python 2 divided it as an integer: pass `rounding_mode='trunc'` to `torch.div`."""
    if call.place.script.floors and _divides_integers(call) and not _has_axes(call):
        yield from _truncating(call)


@habit(
    Change.FLOOR_DIVISION,
    "floor_divide",
    harmless=lambda call: any(call.tensors()),
    since=Change.TENSOR_FLOOR_DIVISION,
)
def floor_of_negative(call: Call) -> Remedies:
    """Pass `rounding_mode='trunc'` to `torch.div`."""
    a, b = call.get(0), call.get(1)
    if any(call.tensors()) and all(isinstance(x, torch.Tensor | int | float) for x in (a, b)):
        signs = torch.as_tensor(a).double().sign() * torch.as_tensor(b).double().sign()
        if (signs < 0).any():
            yield from _truncating(call)


def _is_untyped(call: Call) -> bool:
    return not {"dtype", "out"} & call.keywords.keys() and call.next_step not in _CASTS


@habit(Change.INTEGER_ARANGE, "arange", harmless=_is_untyped, if_open=False)
def integer_range(call: Call) -> Remedies:
    """Pass `dtype`."""
    if _is_untyped(call) and _all_whole(call):
        yield Option("dtype", "torch.float")


@habit(Change.INTEGER_FULL, "full", harmless=_is_untyped)
def integer_fill(call: Call) -> Remedies:
    """Pass `dtype`."""
    if _is_untyped(call) and _is_whole(call.get(1, "fill_value")):
        yield Option("dtype", "torch.float")


def _has_long_index(call: Call) -> bool:
    indices = [value for key, value in call.parts() if key[0] == 1 or call.name != "getitem"]
    return not any(map(is_mask, indices))


@habit(
    Change.INTEGER_DIVISION,
    "getitem setitem index_select gather scatter embedding Embedding.forward",
    fails=True,
    harmless=_has_long_index,
)
def quotient_as_index(call: Call) -> Remedies:
    """This index is a float now: truncate the division that it comes from."""
    key = call.key(2, "index")
    if call.name in ("getitem", "setitem"):
        key = (1,)
    elif call.name in ("embedding", "Embedding.forward"):
        key = (0,)
    for part, value in call.parts(*key):
        if isinstance(value, torch.Tensor) and value.is_floating_point():
            yield Convert(part, "{x}.long()")


@habit(Change.ASSIGNED_DTYPE, "setitem", fails=True, harmless=always)
def assigned_dtype(call: Call) -> Remedies:
    """Cast them with `type_as`."""
    target, value = call.tensor(0), call.tensor(2)
    if target is not None and value is not None and target.dtype != value.dtype:
        yield Convert((2,), "{x}.type_as({0})", ((0,),))


@habit(Change.FLOAT_SHIFT, "bitwise_left_shift bitwise_right_shift", fails=True)
def shifted_floats(call: Call) -> Remedies:
    """Multiply or divide by that power."""
    tensor = call.tensor(0)
    if tensor is not None and tensor.is_floating_point() and isinstance(call.place.node, ast.BinOp):
        yield Replace("{0} * 2 ** {1}" if "left" in call.name else "{0} / 2 ** {1}")


@habit(Change.NUMPY_FLOAT_LIST, "tensor")
def list_of_numpy_floats(call: Call) -> Remedies:
    """Pass `dtype`."""
    first = call.get(0, "data")
    is_list = isinstance(first, list | tuple)
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if is_list and getattr(first, "dtype", None) == np.float64 and _is_untyped(call):
        yield Option("dtype", "torch.float")
