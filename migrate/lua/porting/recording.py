"""Runs a model, to find out what each Lua layer is called with and what becomes of its output."""

import copy
from contextlib import suppress
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage, nn

from migrate.loaders.objects import TorchObject
from migrate.lua.hosted import Hosted
from migrate.lua.witness.outcomes import ERRORS
from migrate.lua.witness.probes import Arguments, is_float
from migrate.shims.base import Shim
from migrate.shims.values import Value, is_table, leaves, mapped

_MOST_CALLS = 3


def hosted_in(model: nn.Module) -> list[Hosted]:
    return [layer for layer in model.modules() if isinstance(layer, Hosted)]


class Recording:
    """One run of a copy of the model, and another in training if that reaches more layers."""

    def __init__(self, model: nn.Module, arguments: Arguments) -> None:
        # The first calls of each Lua layer.
        self.calls: dict[TorchObject, list[Arguments]] = {}
        # For each, the classes of the later layers that write into its output.
        self.overwriters: dict[TorchObject, set[str]] = {}
        # Those whose output goes into a sum that may hand one gradient to all its inputs, and those
        # that get the same memory in two items of their input.
        self.summed: set[TorchObject] = set()
        self.given_twice: set[TorchObject] = set()
        self._arguments = arguments
        self._owners: WeakKeyDictionary[UntypedStorage, set[TorchObject]] = WeakKeyDictionary()
        for training in (False, True):
            earlier, self.calls = self.calls, {}
            # The copy that ran.
            self.model = copy.deepcopy(model).train(training)
            self._run(arguments)
            self.calls |= earlier
            if all(layer.remote.source in self.calls for layer in hosted_in(model)):
                break

    def dropped(self, sources: set[TorchObject]) -> list[TorchObject]:
        """Those of these layers from which no gradient leads to the model's output."""
        model, marks = copy.deepcopy(self.model).requires_grad_(False), dict[TorchObject, Tensor]()

        def mark(layer: nn.Module, _: Value, output: Value) -> Value:
            assert isinstance(layer, Hosted)
            if not any(map(is_float, leaves(output))):
                return output
            zero = marks.setdefault(layer.remote.source, torch.zeros((), requires_grad=True))
            return mapped(lambda y: y + zero if is_float(y) else y, output)

        for layer in hosted_in(model):
            if layer.remote.source in sources:
                layer.register_forward_hook(mark)
        with suppress(*ERRORS), torch.enable_grad():
            reached = _leaves_below(model(*self._arguments))
            return [source for source, zero in marks.items() if zero not in reached]
        return []

    def _run(self, arguments: Arguments) -> None:
        with (
            nn.modules.module.register_module_forward_pre_hook(self._before),
            nn.modules.module.register_module_forward_hook(self._after),
            suppress(*ERRORS),
            torch.no_grad(),
        ):
            self.model(*arguments)

    def _before(self, layer: nn.Module, given: tuple[Value, ...]) -> None:
        if isinstance(layer, Hosted):
            calls = self.calls.setdefault(layer.remote.source, [])
            storages = _storages_in(given[0])
            if len(set(storages)) < len(storages):
                self.given_twice.add(layer.remote.source)
            if len(calls) < _MOST_CALLS:
                calls.append(mapped(lambda x: x.detach() if torch.is_tensor(x) else x, given))

    def _after(self, layer: nn.Module, given: tuple[Value, ...], output: Value) -> None:
        """Shims never write in place, so Torch7's memory is followed through `sharing`."""
        if not (isinstance(layer, Shim) and given):
            return
        if is_table(given[0]) and (isinstance(layer, Hosted) or layer.sharing == "overwrites"):
            self.summed.update(*(self._owners.get(x, ()) for x in _storages_in(given)))
        writes_all = isinstance(layer, Hosted) and layer.writes_input
        reached = _storages_in(given)[: None if writes_all else 1]
        owners = {source for storage in reached for source in self._owners.get(storage, ())}
        if writes_all or layer.sharing == "overwrites":
            for source in owners:
                self.overwriters.setdefault(source, set()).add(layer.origin.typename)
        if isinstance(layer, Hosted):
            owners = {layer.remote.source, *(owners if layer.sharing != "copies" else ())}
        elif layer.sharing != "overwrites":
            return
        for storage in _storages_in(output):
            self._owners[storage] = owners


def _storages_in(value: Value) -> list[UntypedStorage]:
    return [x.untyped_storage() for x in leaves(value) if isinstance(x, Tensor)]


def _leaves_below(output: Value) -> set[Tensor]:
    """The tensors at which a backward pass from the output would end."""
    nodes = [y.grad_fn for y in leaves(output) if isinstance(y, Tensor) and y.grad_fn is not None]
    seen = set(nodes)
    for node in nodes:  # it grows
        below = [x for x, _ in node.next_functions if x is not None and x not in seen]
        seen.update(below)
        nodes += below
    return {node.variable for node in nodes if hasattr(node, "variable")}
