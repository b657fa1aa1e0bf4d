"""Scalars had one axis, or were Python numbers."""

import ast

import numpy as np
import torch

from migrate.audit.calls import Call
from migrate.audit.habits.registry import ANY_TENSOR_FUNCTION, Remedies, habit
from migrate.audit.remedies import Convert, Rename, Replace, Report
from migrate.codemods.changes import Change
from migrate.codemods.index.module import last_name, literal


def is_scalar(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.dim() == 0


def _is_first(call: Call) -> bool:
    index = call.get(1)
    return isinstance(index, int) and index in (0, -1) and call.can_repeat((1,))


def _is_read(call: Call) -> bool:
    return isinstance(getattr(call.place.node, "ctx", None), ast.Load)


def _holds_one_element(call: Call) -> bool:
    """Whether `.item()` gives what `.data[0]` did."""
    tensor = call.tensor(0)
    is_data = last_name(call.node((0,))) == "data" and not call.next_step
    return is_data and tensor is not None and tensor.shape == (1,)


@habit(Change.SCALAR_INDEX, "getitem setitem", fails=True, harmless=_holds_one_element)
def indexed_scalar(call: Call) -> Remedies:
    """Write `.item()` for the number, or leave the index out for the tensor."""
    tensor, node = call.tensor(0), call.node((0,))
    if tensor is None or tensor.dim() or not _is_first(call):
        return
    if not _is_read(call):
        yield Convert((1,), "...")
    elif last_name(node) == "data" and not call.next_step:
        yield Replace("{0}.item()", ((0,),))
    elif (
        tensor.requires_grad
        or call.next_step
        or not call.place.script.torch.predates(Change.SCALARS)
    ):
        yield Replace("{0}", ((0,),))
    else:
        yield Replace("{0}.item()", ((0,),))


@habit(Change.SCALARS, "getitem", fails=True)
def indexed_number(call: Call) -> Remedies:
    """Leave the index out."""
    value = call.get(0)
    if _is_first(call) and _is_read(call):
        if isinstance(value, np.ndarray) and value.ndim == 0:
            yield Replace("{0}.item()", ((0,),))
        elif isinstance(value, float | np.floating):
            yield Replace("{0}", ((0,),))


@habit(Change.SCALARS, "cat", fails=True)
def joined_scalars(call: Call) -> Remedies:
    """Use `torch.stack`, or give each one an axis."""
    parts = call.get(0, "tensors")
    if isinstance(parts, list | tuple) and any(map(is_scalar, parts)):
        if all(map(is_scalar, parts)):
            yield Rename("stack")
        else:
            yield Convert(call.key(0, "tensors"), "torch.atleast_1d({x})")


@habit(Change.SCALARS, "builtins.len builtins.iter builtins.list builtins.enumerate", fails=True)
def scalar_as_sequence(call: Call) -> Remedies:
    """Give it an axis with `torch.atleast_1d`."""
    if is_scalar(call.get(0)):
        yield Convert((0,), "torch.atleast_1d({x})")


def _has_only_tensors_first(call: Call) -> bool:
    return call.tensor(0) is not None and not is_scalar(call.get(0))


@habit(Change.SCALARS, ANY_TENSOR_FUNCTION, fails=True, harmless=_has_only_tensors_first)
def scalar_as_vector(call: Call) -> Remedies:
    """Give it an axis with `torch.atleast_1d`."""
    if is_scalar(call.get(0)) and not call.is_in_place:
        yield Convert((0,), "torch.atleast_1d({x})")


@habit(
    Change.SCALARS, "embedding Embedding.forward", if_open=False, harmless=_has_only_tensors_first
)
def embedded_scalar(call: Call) -> Remedies:
    """Give it an axis with `torch.atleast_1d`."""
    if is_scalar(call.get(0)):
        yield Convert((0,), "torch.atleast_1d({x})")


@habit(Change.PYTHON_NUMBERS, "getitem setitem .get .setdefault in")
def element_as_key(call: Call) -> Remedies:
    """A tensor is no key, since it is told apart by identity: call `.item()`."""
    owner, position = (1, 0) if call.name == "in" else (0, 1)
    table, key = call.get(owner), call.tensor(position)
    if key is None or key.dim() or key.requires_grad:
        return
    if isinstance(table, dict | set):
        yield Convert((position,), "{x}.item()")


@habit(Change.PYTHON_NUMBERS, "builtins.round", fails=True)
def rounded_element(call: Call) -> Remedies:
    """Call `.item()`."""
    if is_scalar(call.get(0)):
        yield Convert((0,), "{x}.item()")


@habit(Change.PYTHON_NUMBERS, "builtins.str", if_open=False)
def element_as_text(call: Call) -> Remedies:
    """Call `.item()`."""
    tensor = call.tensor(0)
    if tensor is not None and tensor.dim() == 0 and not tensor.requires_grad:
        yield Convert((0,), "{x}.item()")


@habit(Change.REDUCTION_AS_SIZE, "Tensor FloatTensor DoubleTensor LongTensor IntTensor ByteTensor")
def reduction_as_size(call: Call) -> Remedies:
    """Write `int(...)`."""
    size = call.tensor(0)
    if size is not None and size.dim() == 0 and size.dtype == torch.long:
        yield Convert((0,), "int({x})")


def _is_compared_with_zero(call: Call) -> bool:
    parent = call.place.parent
    return isinstance(parent, ast.Compare) and literal(parent.comparators[0]) == 0


@habit(Change.EMPTY_TENSOR, "dim ndimension", harmless=lambda call: not is_scalar(call.get(0)))
def axes_of_empty(call: Call) -> Remedies:
    """Ask for `numel()`."""
    tensor = call.tensor(0)
    if tensor is not None and tensor.numel() == 0:
        is_test = _is_compared_with_zero(call) or isinstance(call.place.parent, ast.If)
        yield Rename("numel") if is_test else Report()


@habit(Change.VARIABLE_TRUTH, "builtins.bool not", fails=True, harmless=lambda c: c.get(0) is None)
def truth_of_variable(call: Call) -> Remedies:
    """Compare with `None`."""
    if call.tensor(0) is not None:
        if call.name == "not":
            yield Replace("{0} is None", ((0,),))
        else:
            yield Convert((0,), "{x} is not None")
