"""Follows what autograd saves, to find the habits that show only in a later backward pass.

With hooks on the saved tensors torch no longer checks them for changes in place, so this does.
"""

import ast
import threading
import weakref
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch.utils.weak import WeakIdKeyDictionary

from migrate.audit import remedies, syntax
from migrate.audit.calls import Call, Place
from migrate.audit.habits import Habit, later
from migrate.audit.remedies import Remedy
from migrate.audit.running.judge import Judge
from migrate.codemods.changes import Change
from migrate.codemods.index.tensors import words

_CHANGED = "RuntimeError: a tensor that this backward pass needs was changed in place"
_VIEW = "RuntimeError: a view that autograd cannot follow was changed in place"
_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_NEED_THEIR_RESULT = words(
    "exp sigmoid tanh softmax log_softmax "
    "Sigmoid.forward Tanh.forward Softmax.forward LogSoftmax.forward"
)

Gradients = tuple[torch.Tensor | None, ...]


class Blame(NamedTuple):
    """A site, and the edit that would keep it out of trouble."""

    habit: Habit
    place: Place
    remedy: Remedy
    has_receiver: bool = False


@dataclass(eq=False)
class Saved:
    tensor: torch.Tensor  # detached, so that it keeps its memory if `.data` is replaced
    version: int
    original: weakref.ref[torch.Tensor]
    is_result: bool = False
    was_always_needed: bool = False  # so the old releases refused a change to it too
    copying: Blame | None = None  # makes the saving site work on a copy
    written: Blame | None = None
    before: torch.Tensor | None = None  # the values before that write, if the old meaning had them
    swapped: Blame | None = None


def _memory(value: object) -> int | None:
    if isinstance(value, torch.Tensor) and value.layout is torch.strided:
        return value.untyped_storage().data_ptr()
    return None


class Graphs:
    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self._thread = threading.get_ident()
        self._saved: dict[int | None, weakref.WeakSet[Saved]] = defaultdict(weakref.WeakSet)
        self._fresh: list[Saved] | None = None  # what the innermost call has saved
        self._views = WeakIdKeyDictionary()  # a `Blame` for each that torch would not let change

    def hooks(self) -> torch.autograd.graph.saved_tensors_hooks:
        return torch.autograd.graph.saved_tensors_hooks(self._pack, self._unpack)

    def _pack(self, tensor: torch.Tensor) -> Saved:
        saved = Saved(tensor.detach(), tensor._version, weakref.ref(tensor))
        if memory := _memory(tensor):
            self._saved[memory].add(saved)
        if self._fresh is not None:
            self._fresh.append(saved)
        return saved

    def _unpack(self, saved: Saved) -> torch.Tensor:
        original = saved.original()
        if saved.swapped and original is not None and not original.detach().equal(saved.tensor):
            habit, place = saved.swapped[:2]
            self._judge.log_aftermath(*saved.swapped, error=None)
            if not self._judge.holds(habit, place):
                return original.detach()
        if saved.tensor._version == saved.version:
            return saved.tensor
        if saved.written is None:
            raise RuntimeError(_CHANGED.partition(": ")[2])
        self._judge.log_aftermath(*saved.written, error=_CHANGED)
        self._judge.learn_from(*saved.written[:2])
        return saved.tensor if saved.before is None else saved.before

    def run(self, call: Call, is_for_maker: bool) -> object:
        if threading.get_ident() != self._thread:
            return call.run()
        if call.name == "Optimizer.step":
            self._before_step(call)
        elif call.name == "set_data":
            self._before_swap(call)
        elif call.is_in_place and call.owner is None and (target := call.tensor(0)) is not None:
            self._before_write(call, target, is_for_maker)
        if is_for_maker:
            return call.run()
        outer, fresh = self._fresh, list[Saved]()
        self._fresh = fresh
        try:
            result = self._writable(call)
        finally:
            self._fresh = outer
        for saved in fresh:
            _claim(saved, call, result)
        return result

    def _holding(self, tensor: object) -> list[Saved]:
        memory = _memory(tensor)
        found = list(self._saved.get(memory, ()))
        if not found:
            self._saved.pop(memory, None)
        return found

    def _before_step(self, call: Call) -> None:
        optimizer = call.get(0)
        assert isinstance(optimizer, torch.optim.Optimizer)
        blame = Blame(later.STEP_BETWEEN_PASSES, call.place, later.STEP_THROUGH_DATA, True)
        if len(call.arguments) > 1 or call.keywords:
            blame = blame._replace(remedy=remedies.Report())
        if self._judge.may_mend(blame.habit, call.place):
            for group in optimizer.param_groups:
                for saved in (s for weight in group["params"] for s in self._holding(weight)):
                    if saved.tensor._version == saved.version:
                        saved.written, saved.before = blame, None
        # Most graphs are gone by now.
        for memory in [memory for memory, saved in self._saved.items() if not saved]:
            del self._saved[memory]

    def _before_swap(self, call: Call) -> None:
        habit, target = later.DATA_SWAP, call.get(0)
        for saved in self._holding(target):
            if saved.original() is not target or saved.is_result:
                continue
            blame = Blame(habit, call.place, remedies.Report())
            if saved.copying and isinstance(saved.copying.remedy, remedies.Convert):
                blame = saved.copying._replace(habit=habit)
            if self._judge.may_mend(habit, blame.place) and self._judge.may_mend(habit, call.place):
                saved.swapped = blame
            elif (new := call.tensor(1)) is not None:
                saved.tensor.data = new  # as torch would have it

    def _before_write(self, call: Call, target: torch.Tensor, is_for_maker: bool) -> None:
        if torch.is_grad_enabled():
            for tensor in (target, target._base):
                if tensor is not None and tensor in self._views:
                    blame: Blame = self._views[tensor]
                    self._judge.log_aftermath(*blame, error=_VIEW)
        for saved in self._holding(target):
            if saved.tensor._version != saved.version:
                continue
            if saved.was_always_needed and target.requires_grad:
                continue
            blame = self._blame_for_write(call, target, saved, is_for_maker)
            if self._judge.may_mend(blame.habit, blame.place):
                saved.written = blame
                saved.before = saved.tensor.clone() if blame.habit is later.SAVED_VALUES else None

    def _blame_for_write(
        self, call: Call, target: torch.Tensor, saved: Saved, is_for_maker: bool
    ) -> Blame:
        place, habit = call.place, later.SAVED_VALUES
        node, module = place.node, place.script.module
        was_plain = place.script.torch.predates(Change.PLAIN_TENSORS) and not target.requires_grad
        if was_plain and not is_for_maker and call.name != "setitem":
            remedy = remedies.Convert((0,), "{x}.data")
            return Blame(later.UNSEEN_WRITE, place, remedy, call.has_receiver)
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            is_own = target._base is None and syntax.is_only_name(module, node.target)
            # A tensor that a call further in has made may be kept there too.
            is_made_here = saved.copying and module.scope(saved.copying.place.node) is module.scope(
                node
            )
            if is_own and is_made_here and (sign := _OPERATORS.get(type(node.op))):
                return Blame(habit, place, remedies.Replace(f"{{0}} = {{0}} {sign} {{1}}"))
        if saved.copying:
            return saved.copying
        if is_for_maker and call.layer is not None:
            return Blame(habit, place, later.out_of_place(call.layer))
        return Blame(habit, place, remedies.Report())

    def _writable(self, call: Call) -> object:
        """Run a call so that its results may be changed in place, as they once could."""
        if call.name in ("chunk", "split") and (whole := call.tensor(0)) is not None:
            habit, name = later.SPLIT_VIEWS, f"unsafe_{call.name}"
            is_even = isinstance(call.get(1), int)
            if whole.requires_grad and is_even and self._judge.may_mend(habit, call.place):
                pieces = replace(call, function=getattr(torch, name)).run()
                assert isinstance(pieces, tuple)
                for piece in pieces:
                    rename = remedies.Rename(name)
                    self._views[piece] = Blame(habit, call.place, rename, call.has_receiver)
                return pieces
        result = call.run()
        if call.name == "Function.apply" and isinstance(result, torch.Tensor):
            habit = later.RETURNED_INPUT
            is_view = result._base is not None and result.grad_fn is not None
            if is_view and self._judge.may_mend(habit, call.place):
                blame = Blame(habit, call.place, remedies.Result("{x}.clone()"))
                copy = result.clone()
                self._views[copy] = blame
                if call.place.script.torch.predates(Change.PLAIN_TENSORS) is False:
                    self._check_backward(result, copy, blame)
                return copy
        return result

    def _check_backward(self, result: torch.Tensor, copy: torch.Tensor, blame: Blame) -> None:
        """From 0.4 on, a change in place made autograd pass the Function's backward over.

        So `.clone()` keeps the old numbers only if that backward hands its gradient on as it is.
        """
        counter = copy.detach()  # which shares its version, and holds no graph

        def compare(inputs: Gradients, outputs: Gradients) -> None:
            given, found = outputs[0], [gradient for gradient in inputs if gradient is not None]
            is_same = given is None or [g.reshape(-1).equal(given.reshape(-1)) for g in found] == [
                True
            ]
            if counter._version and not is_same:
                self._judge.log_aftermath(*blame._replace(remedy=remedies.Report()), error=_VIEW)

        assert result.grad_fn
        result.grad_fn.register_hook(compare)


def _claim(saved: Saved, call: Call, result: object) -> None:
    """Note how the call that saved a tensor could have had a copy of its own."""
    memory = _memory(saved.tensor)
    remedy: Remedy | None = None
    if memory and memory == _memory(result):
        saved.is_result = saved.original() is result
        saved.was_always_needed |= call.name in _NEED_THEIR_RESULT
        if not isinstance(call.place.node, ast.stmt) and not isinstance(
            call.place.parent, ast.Expr
        ):
            remedy = remedies.Result("{x}.clone()")
    elif memory:
        keys = [key for key, tensor in call.tensors() if _memory(tensor) == memory]
        exact = [key for key in keys if call.at(key) is saved.original()]
        remedy = remedies.Convert((exact or keys)[0], "{x}.clone()") if keys else None
    if remedy:
        saved.copying = Blame(later.SAVED_VALUES, call.place, remedy, call.has_receiver)
