"""Shapes that only had to hold the same number of elements, and layouts."""

import ast

import numpy as np
import torch

from migrate.audit.calls import Call
from migrate.audit.habits.later import RESIZES
from migrate.audit.habits.registry import Remedies, always, habit
from migrate.audit.remedies import AssignData, Convert, Option, Rename, Report
from migrate.audit.syntax import Key
from migrate.codemods.changes import Change

POINTWISE = (
    "add sub mul div pow remainder fmod eq ne lt le gt ge max min atan2 bitwise_and bitwise_or"
)
_MOST_INDEX_ROWS = 32
_REDUCTIONS = "sum mean prod std var max min median mode norm"


def have_equal_counts(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.shape != b.shape and a.numel() == b.numel()


def broadcast_count(a: torch.Tensor, b: torch.Tensor) -> int | None:
    """None if the shapes do not broadcast."""
    try:
        return int(torch.broadcast_shapes(a.shape, b.shape).numel())
    except RuntimeError:
        return None


def fitted(call: Call, key: Key, like: Key) -> Convert:
    """Give an operand the shape of another."""
    model = call.at(like)
    assert isinstance(model, torch.Tensor)
    if not call.can_repeat(like):
        if model.dim() == 1:
            return Convert(key, "{x}.reshape(-1)")
        if model.shape[1:] == (1,):
            return Convert(key, "{x}.reshape(-1, 1)")
    return Convert(key, "{x}.reshape_as({0})", (like,))


def are_alike(call: Call) -> bool:
    """Whether fitting the second operand to the first would change nothing."""
    a, b = call.tensor(0, "input"), call.tensor(1, "target")
    if a is None or b is None or a.shape != b.shape:
        return False
    return call.can_repeat(call.key(0, "input"))


@habit(Change.EQUAL_COUNTS, POINTWISE, harmless=are_alike)
def paired_elements(call: Call) -> Remedies:
    """Give the second the shape of the first."""
    a, b = call.tensor(0), call.tensor(1)
    if a is not None and b is not None and have_equal_counts(a, b):
        # Whoever adds an axis right here means to broadcast.
        is_meant = any(map(_adds_an_axis, (call.node((0,)), call.node((1,)))))
        if broadcast_count(a, b) not in (None, a.numel()) and not is_meant:
            yield fitted(call, (1,), (0,))


def _adds_an_axis(node: ast.expr | None) -> bool:
    return any(getattr(part, "value", ...) is None for part in ast.walk(node)) if node else False


@habit(
    Change.EQUAL_COUNTS_FALLBACK,
    f"{POINTWISE} copy masked_fill masked_select masked_scatter",
    fails=True,
    harmless=are_alike,
)
def paired_without_broadcast(call: Call) -> Remedies:
    """Give the second the shape of the first."""
    a, b = call.tensor(0), call.tensor(1)
    if a is not None and b is not None and have_equal_counts(a, b):
        yield fitted(call, (1,), (0,))


def is_mask(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype in (torch.bool, torch.uint8)


@habit(Change.EQUAL_COUNTS_FALLBACK, "getitem setitem", fails=True, harmless=are_alike)
def mask_of_another_shape(call: Call) -> Remedies:
    """Give the mask the tensor's shape."""
    tensor, mask = call.tensor(0), call.tensor(1)
    if tensor is None or mask is None:
        return
    if is_mask(mask) and have_equal_counts(tensor, mask):
        yield fitted(call, (1,), (0,))


@habit(Change.EQUAL_COUNTS_FALLBACK, "setitem", fails=True)
def assigned_in_another_shape(call: Call) -> Remedies:
    """Give the value the shape of its place."""
    tensor, value = call.tensor(0), call.tensor(2)
    if tensor is None or value is None or value.dim() == 0:
        return
    if value.squeeze().dim() <= 1:
        yield Convert((2,), "{x}.reshape(-1)")
    else:
        yield Convert((2,), "{x}.squeeze()")


@habit(Change.CAT_RANKS, "cat", fails=True)
def joined_ranks(call: Call) -> Remedies:
    """Add the missing axes with `unsqueeze`."""
    parts = call.get(0)
    if not isinstance(parts, list | tuple):
        return
    ranks = [part.dim() for part in parts if isinstance(part, torch.Tensor)]
    axis = call.get(1, "dim")
    wanted = max(*ranks, axis + 1 if isinstance(axis, int) else 1)
    if len(ranks) != len(parts) or any(wanted - rank > 1 for rank in ranks):
        return
    if set(ranks) == {wanted - 1} and isinstance(axis, int):
        yield Rename("stack")
        return
    for index, rank in enumerate(ranks):
        if 0 < rank < wanted:
            yield Convert((0, index), "{x}.unsqueeze(-1)")


@habit(Change.FLAT_OPERANDS, "dot", fails=True, harmless=always)
def dot_of_matrices(call: Call) -> Remedies:
    """Flatten it."""
    for key, tensor in call.tensors():
        if tensor.dim() != 1:
            yield Convert(key, "{x}.reshape(-1)")


@habit(
    Change.FLAT_OPERANDS,
    "index_select index_add index_copy index_fill",
    fails=True,
    harmless=always,
)
def column_of_indices(call: Call) -> Remedies:
    """Flatten it."""
    index = call.tensor(2, "index")
    if index is not None and index.dim() > 1:
        yield Convert(call.key(2, "index"), "{x}.reshape(-1)")


@habit(Change.KEPT_AXIS, _REDUCTIONS, if_open=False)
def dropped_axis(call: Call) -> Remedies:
    """Pass `keepdim=True`."""
    position = 2 if call.name == "norm" else 1
    is_given = len(call.arguments) > position + 1 or "keepdim" in call.keywords
    if call.tensor(0) is not None and type(call.get(position, "dim")) is int and not is_given:
        yield Option("keepdim", "True")


@habit(Change.CONTIGUOUS_RESULTS, "view view_as", fails=True, harmless=always)
def view_of_another_layout(call: Call) -> Remedies:
    """Write `reshape`."""
    tensor = call.tensor(0)
    if tensor is not None and not tensor.is_contiguous():
        yield Rename(call.name.replace("view", "reshape"))


@habit(
    Change.OVERLAPPING_WRITE,
    "setitem copy add sub mul div clamp index_copy",
    fails=True,
    harmless=always,
)
def assigned_to_itself(call: Call) -> Remedies:
    """Work on a `.clone()`. The old result could depend on the order of the elements."""
    tensors = [(key, t) for key, t in call.tensors() if t.layout is torch.strided]
    if not call.is_in_place or not tensors:
        return
    target = tensors[0][1]
    if any(
        step == 0 and size > 1 for step, size in zip(target.stride(), target.shape, strict=True)
    ):
        yield Report()
        return
    written = target[call.get(1)] if call.name == "setitem" else target  # type: ignore[index]
    for key, source in tensors[1:]:
        if source.untyped_storage().data_ptr() == target.untyped_storage().data_ptr():
            yield Convert(key, "{x}.clone()")
            # Unless it moved towards the start, an element was overwritten before it was read.
            if written._base is None or source.data_ptr() <= written.data_ptr():
                yield Report()


@habit(Change.DATA_RESIZE, " ".join(RESIZES), harmless=always)
def resized_data(call: Call) -> Remedies:
    """Assign the result to `x.data`."""
    if call.is_in_place and getattr(call.node((0,)), "attr", "") == "data":
        parent = call.place.parent
        is_assigned = (
            getattr(call.place.script.module.target_of(call.place.node), "attr", "") == "data"
        )
        if not is_assigned:
            yield AssignData() if isinstance(parent, ast.Expr) else Report()


@habit(Change.ARRAY_INDEX_ROWS, "getitem setitem")
def array_of_index_rows(call: Call) -> Remedies:
    """Pass its rows as a tuple."""
    index = call.get(1)
    if call.tensor(0) is None or not isinstance(index, np.ndarray) or index.dtype.kind != "i":
        return
    if index.ndim > 1 and len(index) < _MOST_INDEX_ROWS:
        yield Convert((1,), "tuple({x})")


@habit(Change.SCALAR_SOURCE, "scatter", fails=True)
def scalar_source(call: Call) -> Remedies:
    """Call `.item()`."""
    source = call.tensor(3)
    if source is not None and source.dim() == 0 and not source.requires_grad:
        yield Convert((3,), "{x}.item()")


@habit(Change.PACKED_PAIR, "unpack", raises_later=True)
def packed_pair(call: Call) -> Remedies:
    """Take its first two."""
    if isinstance(call.get(0), torch.nn.utils.rnn.PackedSequence):
        yield Convert((0,), "{x}[:2]")
