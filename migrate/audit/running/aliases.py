"""Follows what `x.data` and `x.detach()` gave, since a change of its shape once reached `x`."""

import weakref

import torch
from torch.utils.weak import WeakIdKeyDictionary

from migrate.audit.calls import Call
from migrate.audit.habits import later
from migrate.audit.remedies import Report
from migrate.audit.running.judge import Judge


def _layout(tensor: torch.Tensor) -> tuple[object, ...]:
    return tensor.shape, tensor.stride(), tensor.data_ptr()


class Aliases:
    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self._origins = WeakIdKeyDictionary()  # a weak reference to the `x` of each

    def after(self, call: Call, result: object) -> None:
        tensor, habit = call.tensor(0), later.RESIZED_ALIAS
        if tensor is None or tensor.layout is not torch.strided:
            return
        if call.name in ("Tensor.data", "detach") and not call.is_in_place:
            if self._judge.holds(habit, call.place) is not False:
                self._origins[result] = weakref.ref(tensor)
        elif call.is_in_place and call.name in later.RESIZES and tensor in self._origins:
            origin = self._origins[tensor]()
            is_left_behind = origin is not None and _layout(origin) != _layout(tensor)
            if is_left_behind and not self._judge.is_settled(habit, call.place):
                self._judge.log_aftermath(habit, call.place, Report(), False, error=None)
