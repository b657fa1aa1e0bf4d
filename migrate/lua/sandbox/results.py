"""Puts the result of a stock layer where Torch7 had it: in a buffer, or in the memory it was given.

Authors write into results and keep them over calls, so a view in place of a copy changes numbers.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from migrate.lua.sandbox.tensors import LuaTensor, Types
from migrate.shims.base import Buffering, Shim
from migrate.shims.layers.containers import Sequential
from migrate.shims.layers.gradient_only import GradientReversal, L1Penalty
from migrate.shims.layers.tables import SelectTable
from migrate.shims.values import Value

_HANDS_ON = ("passes", "lists", "casts")


@dataclass(frozen=True)
class Placement:
    """Whether a result may lie in the given memory, and what becomes of the layer's own tensor."""

    shares: bool
    buffering: Buffering = "keeps"


def _parts(shim: Shim) -> list[Shim]:
    """The shim of some classes is a chain."""
    if isinstance(shim, Sequential) and len(shim):
        return [layer for layer in shim if isinstance(layer, Shim)]
    return [shim]


def output_placement(shim: Shim) -> Placement:
    parts = _parts(shim)
    return Placement(all(part.sharing != "copies" for part in parts), parts[-1].buffering)


def gradient_placement(shim: Shim) -> Placement:
    """A layer whose output was all of its input's memory treated the gradient likewise."""
    parts = _parts(shim)
    shares = all(part.sharing in ("views", "overwrites") for part in parts)
    if not shares or isinstance(shim, SelectTable | GradientReversal | L1Penalty):
        return Placement(False)
    return Placement(True, parts[-1].buffering)


def is_input_itself(shim: Shim) -> bool:
    """These shims copy their input only to give it another gradient."""
    return isinstance(shim, GradientReversal | L1Penalty)


def _memory(x: Tensor) -> int:
    return x.untyped_storage().data_ptr()


def placed(
    types: Types, buffer: Value, value: Value, given: list[LuaTensor], placement: Placement
) -> Value:
    """`value` for Lua. `buffer` is the layer's last result, and `given` what the pass was given."""
    if isinstance(value, list | tuple):
        # The items of a list of views are new tensors on each call.
        buffers = buffer if isinstance(buffer, list) and not placement.shares else []
        pairs = zip(value, [*buffers, *[None] * len(value)], strict=False)
        return [placed(types, old, item, given, placement) for item, old in pairs]
    if not isinstance(value, Tensor):
        return value
    kind = next((x.kind for x in given if x.value.dtype == value.dtype), None)
    source = next((x for x in given if _memory(x.value) == _memory(value)), None)
    if source and placement.buffering == "packs" and not source.value.is_contiguous():
        source = None
    if placement.shares and source and placement.buffering in _HANDS_ON:
        same = (x for x in given if x.value is value)
        return next(same, None) or types.adopt(value.detach(), kind)
    is_own = isinstance(buffer, LuaTensor) and buffer.value.dtype == value.dtype
    is_own = is_own and kind in (None, buffer.kind) and buffer not in given
    is_own = is_own and placement.buffering != "allocates"
    if placement.shares and source:
        result = value.detach()
    elif placement.buffering == "transposes":
        result = value.detach().clone()
    elif is_own and not placement.shares and _can_be_filled(buffer, given):
        return buffer.assign(value)
    else:
        result = value.detach().clone(memory_format=torch.contiguous_format)
    found = types.adopt(result, kind)
    if not is_own:
        return found
    buffer.value = found.value
    return buffer


def _can_be_filled(buffer: LuaTensor, given: list[LuaTensor]) -> bool:
    is_view = bool(buffer.sizes) and any(_memory(x.value) == _memory(buffer.value) for x in given)
    return buffer.value.is_contiguous() and not is_view
