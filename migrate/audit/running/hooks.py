"""What the instrumented code calls. It turns each operation into a `Call` for the watcher."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import attrgetter
from types import GeneratorType

import numpy as np
import torch

from migrate.audit import habits
from migrate.audit.calls import Call, Function, Place
from migrate.audit.habits.autograd import note_inputs
from migrate.audit.running import naming
from migrate.audit.running.watcher import Watcher

# An operation on these can be tried twice, and no habit depends on their values.
_PLAIN = frozenset(
    (int, float, bool, str, bytes, slice, range, type(None), list, tuple, dict, set, np.ndarray)
) | {np.float64, np.float32, np.int64, np.int32, torch.Size}
# Where the functions that take `inplace` have it.
_INPLACE_AT = {"relu": 1, "relu6": 1, "leaky_relu": 2, "elu": 2, "dropout": 3, "dropout2d": 3}


class Hooks:
    def __init__(self, places: list[Place], watcher: Watcher) -> None:
        self._places = places
        self._watcher = watcher
        self._listed = habits.listed_names()

    def operate(self, site: int, operator: str, *operands: object) -> object:
        place = self._places[site]
        name, function = naming.OPERATORS[operator]
        kinds = (name, *map(type, operands))
        if kinds in place.quiet:
            try:
                return function(*operands)
            except (TypeError, IndexError):
                pass
        is_in_place = operator.startswith("Aug") or operator == "Store"
        call = Call(place, name, function, operands, is_in_place=is_in_place)
        return self._visit(call, kinds)

    def _visit(self, call: Call, kinds: tuple[object, ...]) -> object:
        sightings = self._watcher.sightings
        result = self._watcher.visit(call)
        if sightings == self._watcher.sightings and _PLAIN.issuperset(kinds[1:]):
            call.place.quiet.add(kinds)
        return result

    def callee(self, site: int, function: Function) -> Function:
        """What to call instead. That is the function itself unless it is watched, so that
        `super()`, `locals()` and logging still find the caller's frame."""
        place = self._places[site]
        name = naming.function_name(function, self._listed)
        if name is None:
            if indirect := self._indirect(place, function):
                return indirect
            if None not in place.quiet:
                place.quiet.add(None)
                self._watcher.pass_over(place)
            return function
        if name.startswith("builtins."):
            return partial(self._call_builtin, place, name, function)
        return partial(self._call, place, name, function, (), None)

    def _indirect(self, place: Place, function: Function) -> Function | None:
        """Watch a call of torch through a `partial`, or through a method kept in a variable."""
        arguments: tuple[object, ...] = ()
        keywords: dict[str, object] = {}
        while type(function) is partial:
            arguments = (*function.args, *arguments)
            keywords = {**function.keywords, **keywords}
            function = function.func
        receiver: tuple[object, ...] = ()
        name = naming.function_name(function, self._listed)
        if name is None and (bound := naming.bound_method(function)):
            name = naming.method_name(*bound, self._listed)
            receiver, function = bound[:1], _calling(bound[1])
        if name is None or name.startswith("builtins."):
            return None
        place.supplied = len(receiver) + len(arguments)
        return partial(self._call, place, name, function, receiver, None, *arguments, **keywords)

    def attribute(self, site: int, owner: object, name: str) -> object:
        place = self._places[site]
        if issubclass(type(owner), torch.Tensor):
            return self._watcher.visit(Call(place, f"Tensor.{name}", attrgetter(name), (owner,)))
        self._watcher.pass_over(place)
        return getattr(owner, name)

    def method_of_data(self, site: int, owner: object, method: str) -> Function:
        return self.method(site, getattr(owner, "data"), method, owner)  # noqa: B009

    def method(self, site: int, receiver: object, method: str, owner: object = None) -> Function:
        if (type(receiver), method) in self._places[site].quiet:
            plain: Function = getattr(receiver, method)
            return plain
        name = naming.method_name(receiver, method, self._listed)
        if name is None:
            if type(receiver) in _PLAIN:
                self._places[site].quiet.add((type(receiver), method))
            return self.callee(site, getattr(receiver, method))
        return partial(self._call, self._places[site], name, _calling(method), (receiver,), owner)

    def _call(
        self,
        place: Place,
        name: str,
        function: Function,
        receiver: tuple[object, ...],
        owner: object,
        /,
        *arguments: object,
        **keywords: object,
    ) -> object:
        layer = function if isinstance(function, torch.nn.Module) else None
        is_in_place = name.endswith("_") and not name.endswith("__") and "." not in name
        name = name[:-1] if is_in_place else name
        is_in_place |= keywords.get("inplace") is True
        is_in_place |= any(
            flag is True for flag in arguments[_INPLACE_AT.get(name, len(arguments)) :]
        )
        if name in naming.CLIPS and arguments and isinstance(arguments[0], GeneratorType):
            arguments = (list(arguments[0]), *arguments[1:])  # so that it can be looked at
        arguments = (*receiver, *arguments)
        call = Call(place, name, function, arguments, keywords, bool(receiver), is_in_place)
        return self._watcher.visit(replace(call, layer=layer, owner=owner))

    def _call_builtin(
        self, place: Place, name: str, function: Function, /, *arguments: object, **keywords: object
    ) -> object:
        if name == "builtins.isinstance" and not any(map(torch.is_tensor, arguments)):
            return function(*arguments, **keywords)
        kinds = (name, *map(type, arguments))
        if kinds in place.quiet:
            try:
                return function(*arguments, **keywords)
            except TypeError:
                pass
        return self._visit(Call(place, name, function, arguments, keywords), kinds)

    def target(self, site: int, owner: object) -> "_Target":
        return _Target(partial(self.operate, site), partial(self._set_data, site), owner)

    def _set_data(self, site: int, owner: object, value: object) -> None:
        def assign(owner: object, value: object) -> None:
            setattr(owner, "data", value)  # noqa: B010

        self._watcher.visit(Call(self._places[site], "set_data", assign, (owner, value)))

    def updating(self, site: int, operator: str, target: "_Target") -> "_Updating":
        return _Updating(partial(self.operate, site, operator), target)

    def entered(self, site: int, names: str, context: object, *inputs: object) -> None:
        note_inputs(context, dict(zip(names.split(), inputs, strict=True)))


def _calling(method: str) -> Function:
    def function(receiver: object, /, *arguments: object, **keywords: object) -> object:
        return getattr(receiver, method)(*arguments, **keywords)

    return function


class _Target:
    """Stands for `owner` in `owner[key] = value` and `owner.name = value`."""

    def __init__(
        self, operate: Function, set_data: Callable[[object, object], None], owner: object
    ) -> None:
        vars(self).update(operate=operate, set_data=set_data, owner=owner)

    def __getitem__(self, key: object) -> object:
        return vars(self)["operate"]("Subscript", vars(self)["owner"], key)

    def __setitem__(self, key: object, value: object) -> None:
        vars(self)["operate"]("Store", vars(self)["owner"], key, value)

    def __setattr__(self, name: str, value: object) -> None:
        if name == "data":
            vars(self)["set_data"](vars(self)["owner"], value)
        else:
            setattr(vars(self)["owner"], name, value)


class _Updating:
    """Stands for `owner` in `owner[key] += value` and `owner.name += value`."""

    def __init__(self, update: Function, target: _Target) -> None:
        object.__setattr__(self, "parts", (update, target))

    def __getattribute__(self, name: str) -> "_Operand":
        update, target = _parts(self)
        return _Operand(update, getattr(vars(target)["owner"], name))

    def __setattr__(self, name: str, value: object) -> None:
        setattr(_parts(self)[1], name, value)

    def __getitem__(self, key: object) -> "_Operand":
        update, target = _parts(self)
        return _Operand(update, target[key])

    def __setitem__(self, key: object, value: object) -> None:
        _parts(self)[1][key] = value


def _parts(updating: _Updating) -> tuple[Function, _Target]:
    update, target = object.__getattribute__(updating, "parts")
    return update, target


class _Operand:
    """The left side of an augmented assignment."""

    def __init__(self, update: Function, value: object) -> None:
        self._update, self._value = update, value

    def _apply(self, other: object) -> object:
        return self._update(self._value, other)

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ifloordiv__ = __imod__ = __ipow__ = _apply
    __imatmul__ = __iand__ = __ior__ = __ixor__ = __ilshift__ = __irshift__ = _apply
