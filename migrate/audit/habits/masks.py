"""Comparisons gave uint8, and uint8 served as a mask.

A comparison stays bool in the run. It becomes uint8 again only where that matters.
"""

import ast

import numpy as np
import torch

from migrate.audit.calls import Call
from migrate.audit.habits.registry import ANY_TENSOR_FUNCTION, Remedies, always, habit
from migrate.audit.habits.shapes import is_mask
from migrate.audit.remedies import Convert, Rebind, Replace, Report
from migrate.codemods.changes import Change
from migrate.codemods.index.module import last_name, literal
from migrate.codemods.index.tensors import words

_SAME_FOR_EITHER = ("astype", "sum", "any", "all", "mean", "nonzero")
_WIDENING = words("float double long int sum")
_BYTE_TYPES = words("uint8 ByteTensor")
_BOOL_TYPES = words("bool BoolTensor")
_OTHER_TYPES = words(
    "half float double float16 float32 float64 short int long int8 int16 int32 int64 "
    "HalfTensor FloatTensor DoubleTensor CharTensor ShortTensor IntTensor LongTensor"
)
# The position and name of the argument that holds the new values.
_VALUES_AT = {
    "new": (1, "data"),
    "new_tensor": (1, "data"),
    "new_full": (2, "fill_value"),
    "full_like": (1, "fill_value"),
    "pad": (3, "value"),
    "scatter": (3, "value"),
}


def _is_bool(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype == torch.bool


def _is_byte(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype == torch.uint8


def _has_only_masks(call: Call) -> bool:
    indices = {(1,)} if call.name == "setitem" else set()
    return all(is_mask(tensor) for key, tensor in call.tensors() if key not in indices)


def _as_bytes(call: Call) -> Remedies:
    for key, tensor in call.tensors():
        if _is_bool(tensor):
            is_target = call.is_in_place and key == (0,)
            yield Rebind(key, "{x}.byte()") if is_target else Convert(key, "{x}.byte()")


def _is_inversion(call: Call) -> bool:
    return isinstance(call.place.node, ast.BinOp) and literal(call.node((0,))) == 1


@habit(Change.BYTE_MASKS, "sub", fails=True)
def one_minus_mask(call: Call) -> Remedies:
    """Write `~mask`."""
    if _is_inversion(call) and _is_bool(call.get(1)):
        yield Replace("~{0}", ((1,),))


@habit(Change.BYTE_MASKS, "add", harmless=_has_only_masks)
def added_masks(call: Call) -> Remedies:
    """Call `.byte()` on both."""
    if _is_bool(call.get(0)) and _is_bool(call.get(1)):
        yield from _as_bytes(call)


@habit(Change.BYTE_MASKS, ANY_TENSOR_FUNCTION, fails=True, harmless=_has_only_masks)
def mask_as_number(call: Call) -> Remedies:
    """Call `.byte()` on it."""
    if call.name not in ("getitem", "setitem") and not call.name.startswith("masked_"):
        yield from _as_bytes(call)


def _is_no_truth_value(value: object) -> bool:
    if isinstance(value, torch.Tensor):
        return not _is_bool(value) and bool(((value != 0) & (value != 1)).any())
    return isinstance(value, int | float) and value not in (0, 1)


@habit(
    Change.BYTE_MASKS,
    "setitem fill masked_fill index_fill copy",
    harmless=lambda call: is_mask(call.get(0)),
)
def number_in_mask(call: Call) -> Remedies:
    """Call `.byte()` on it, or it will hold only 0 and 1."""
    if _is_bool(call.get(0)) and _is_no_truth_value(call.get(len(call.arguments) - 1, "value")):
        is_named = isinstance(call.node((0,)), ast.Name | ast.Attribute)
        if call.is_in_place and is_named:
            yield Rebind((0,), "{x}.byte()")
        elif call.is_in_place and isinstance(call.place.parent, ast.stmt) and not _is_kept(call):
            yield Report()
        else:
            yield Convert((0,), "{x}.byte()")


def _is_kept(call: Call) -> bool:
    return call.name != "setitem" and not isinstance(call.place.parent, ast.Expr)


@habit(Change.BYTE_MASKS, "type_as to", harmless=lambda call: is_mask(call.get(1)))
def cast_like_mask(call: Call) -> Remedies:
    """Call `.byte()` on it, or the result will hold only 0 and 1."""
    if _is_bool(call.get(1)) and _is_no_truth_value(call.get(0)):
        yield Convert((1,), "{x}.byte()")


@habit(
    Change.BYTE_MASKS,
    "new new_full new_tensor full_like pad scatter",
    harmless=lambda call: is_mask(call.get(0)),
)
def numbers_like_mask(call: Call) -> Remedies:
    """Call `.byte()` on it, or the result will hold only 0 and 1."""
    if not _is_bool(call.get(0)) or "dtype" in call.keywords:
        return
    values = call.get(*_VALUES_AT[call.name])
    if values is None or (call.name == "new" and not isinstance(values, list | np.ndarray)):
        return  # it is given sizes
    if not _is_bool(values) and _is_no_truth_value(torch.as_tensor(values)):
        yield from _target_as_bytes(call)


@habit(Change.BYTE_MASKS, "index_add scatter_add", harmless=lambda call: is_mask(call.get(0)))
def counted_in_mask(call: Call) -> Remedies:
    """Call `.byte()` on both, or the sums will stop at 1."""
    if _is_bool(call.get(0)):
        yield from _as_bytes(call)


def _target_as_bytes(call: Call) -> Remedies:
    yield Rebind((0,), "{x}.byte()") if call.is_in_place else Convert((0,), "{x}.byte()")


def _test_around(call: Call) -> ast.Compare | None:
    parent = call.place.parent
    return parent if isinstance(parent, ast.Compare) else None


@habit(Change.BYTE_MASKS, "Tensor.dtype type", harmless=lambda call: is_mask(call.get(0)))
def type_of_mask(call: Call) -> Remedies:
    """This asks for a mask's type: call `.byte()` on it, or let a test accept bool too."""
    if not _is_bool(call.get(0)) or len(call.arguments) > 1 or call.keywords:
        return
    test = _test_around(call)
    if test is None:
        if call.next_step != "is_floating_point":
            yield Convert((0,), "{x}.byte()")
        return
    named = {_type_named(part) for part in ast.walk(test)}
    is_between_tensors = all(
        last_name(getattr(side, "func", side)) in ("dtype", "type")
        for side in (test.left, *test.comparators)
    )
    if is_between_tensors or named & _BOOL_TYPES:
        return
    if named & _BYTE_TYPES or not named & _OTHER_TYPES:
        yield Report()


def _type_named(node: ast.AST) -> str:
    text = node.value if isinstance(node, ast.Constant) else last_name(node)
    return str(text).rpartition(".")[2]


@habit(Change.BYTE_MASKS, "builtins.isinstance")
def class_of_mask(call: Call) -> Remedies:
    """Let the test accept `torch.BoolTensor` too."""
    mask = call.tensor(0)
    if mask is None or not _is_bool(mask) or call.run():
        return
    parts = ast.walk(call.place.parent) if isinstance(call.place.parent, ast.BoolOp) else ()
    if call.with_value((0,), mask.byte()).run() and _BOOL_TYPES.isdisjoint(map(last_name, parts)):
        yield Report()


@habit(
    Change.BYTE_MASKS,
    "numpy numpy.array numpy.asarray",
    harmless=lambda call: is_mask(call.get(0)),
)
def mask_in_numpy(call: Call) -> Remedies:
    """Call `.byte()` first, or NumPy will take it for a mask and not for numbers."""
    if call.next_step not in _SAME_FOR_EITHER and call.get(1, "dtype") is None:
        yield from _as_bytes(call)


@habit(Change.BYTE_INVERSION, "bitwise_not", harmless=_has_only_masks)
def inverted_bytes(call: Call) -> Remedies:
    """Call `.bool()` on it."""
    if _is_byte(call.get(0)):
        yield Convert((0,), "{x}.bool()")


@habit(Change.BYTE_AS_MASK, "masked_fill masked_select masked_scatter", fails=True, harmless=always)
def bytes_as_mask(call: Call) -> Remedies:
    """Call `.bool()` on it."""
    if _is_byte(call.get(1, "mask")):
        yield Convert(call.key(1, "mask"), "{x}.bool()")


def _is_indexed_by_masks(call: Call) -> bool:
    indices = [value for _, value in call.parts(1) if isinstance(value, torch.Tensor)]
    return call.tensor(0) is not None and bool(indices) and all(map(is_mask, indices))


@habit(Change.BYTE_AS_MASK, "getitem setitem", harmless=_is_indexed_by_masks, if_open=False)
def bytes_as_index(call: Call) -> Remedies:
    """As an index it warns: call `.bool()` on it."""
    for key, value in call.parts(1) if call.tensor(0) is not None else ():
        if isinstance(value, torch.Tensor) and _is_byte(value) and value.dim():
            yield Convert(key, "{x}.bool()")


@habit(Change.BOOL_LIST_INDEX, "getitem")
def booleans_as_index(call: Call) -> Remedies:
    """Make them integers to keep that; a mask was probably meant."""
    index = call.get(1)
    if call.tensor(0) is not None and isinstance(index, list) and set(map(type, index)) == {bool}:
        yield Convert((1,), "list(map(int, {x}))")


@habit(Change.BYTE_ARRAY_INDEX, "getitem")
def byte_array_as_index(call: Call) -> Remedies:
    """Cast it to `int` to keep that."""
    index = call.get(1)
    if call.tensor(0) is not None and isinstance(index, np.ndarray) and index.dtype == np.uint8:
        yield Convert((1,), "{x}.astype(int)")


@habit(Change.BYTE_MASKS, "getitem", harmless=lambda call: is_mask(call.get(1)))
def mask_as_index_of_array(call: Call) -> Remedies:
    """NumPy took it for positions: call `.byte()` to keep that. A mask was probably meant."""
    if isinstance(call.get(0), np.ndarray) and _is_bool(call.get(1)):
        yield Report()


@habit(Change.SCALED_MASK, "mul add", harmless=_has_only_masks)
def scaled_mask(call: Call) -> Remedies:
    """Call `.byte()` on it."""
    is_index = getattr(call.place.parent, "slice", None) is call.place.node
    if is_index and any(type(value) is int for value in call.arguments):
        yield from _as_bytes(call)


@habit(
    Change.BYTE_MASKS,
    "mul add pow remainder floor_divide bitwise_left_shift",
    harmless=_has_only_masks,
)
def mask_with_integer(call: Call) -> Remedies:
    """Call `.byte()` on it to keep uint8, which wraps around below 0 and above 255."""
    numbers = [value for value in call.arguments if type(value) is int]
    if call.is_in_place or not numbers or not any(map(_is_bool, call.arguments)):
        return
    is_small = call.name in ("mul", "add") and 0 <= numbers[0] < 255
    if not (is_small and call.next_step in _WIDENING):
        yield from _as_bytes(call)


@habit(Change.BYTE_MASKS, "setitem", fails=True, harmless=_has_only_masks)
def masks_of_both_kinds(call: Call) -> Remedies:
    """Give the value the type of the tensor."""
    target, value = call.get(0), call.get(2)
    if _is_byte(target) and _is_bool(value):
        yield Convert((2,), "{x}.byte()")
    elif _is_bool(target) and _is_byte(value):
        yield Convert((2,), "{x}.bool()")
