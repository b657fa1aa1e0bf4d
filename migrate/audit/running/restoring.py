"""Applies a remedy to a call, by running the code that its edit would write."""

import ast
import copy
import operator
import sys
from dataclasses import replace
from functools import cache, partial
from textwrap import dedent
from types import CodeType

import torch

from migrate.audit import remedies
from migrate.audit.calls import Call, Function
from migrate.audit.habits.autograd import input_shape
from migrate.audit.remedies import Remedy
from migrate.audit.syntax import Key


def restored(call: Call, remedy: Remedy, *, is_for_maker: bool) -> Call:
    """`is_for_maker` says that the remedy is for the constructor of the layer or optimizer."""
    if is_for_maker and isinstance(remedy, remedies.Result) and remedy.helper:
        _defined(remedy.helper)(call.get(0))
        return call
    if is_for_maker:
        return _with_other_layer(call, remedy)
    match remedy:
        case remedies.Convert(key, code, others):
            return call.with_value(key, _evaluate(call, code, others, call.at(key)))
        case remedies.Rebind(key, code):
            tensor = call.at(key)
            setattr(tensor, "data", _evaluate(call, code, (), tensor))  # noqa: B010
        case remedies.Option(name, code, position):
            key = (name,) if position is None or position >= len(call.arguments) else (position,)
            return call.with_value(key, _evaluate(call, code, ()))
        case remedies.Rename(name):
            return replace(call, function=_sibling(call, name))
        case remedies.Helper():
            return replace(call, function=_defined(remedy))
        case remedies.Result() | remedies.Replace():
            return replace(call, function=_rewritten(call, remedy))
        case remedies.AssignData():
            return replace(call, function=partial(_assigning_data, call))
        case remedies.FloorDivide():
            floor = operator.ifloordiv if call.is_in_place else operator.floordiv
            return replace(call, function=floor)
        case remedies.FitGradient(key, name):
            shape = input_shape(call.arguments[1], name)
            return call.with_value(
                key, _evaluate(call, f"{{x}}.reshape({shape})", (), call.at(key))
            )
    return call


def _evaluate(call: Call, code: str, others: tuple[Key, ...], x: object = None) -> object:
    names = {f"other{index}": call.at(key) for index, key in enumerate(others)}
    return eval(_compiled(code), {"torch": torch, "x": x, "callee": call.layer, **names})


@cache
def _compiled(code: str) -> CodeType:
    text = code.format("other0", "other1", x="x", callee="callee")
    (statement,) = ast.parse(text).body
    assert isinstance(statement, ast.Expr | ast.Assign)  # the instrumented code does the assigning
    return compile(ast.Expression(statement.value), "<remedy>", "eval")


def _rewritten(call: Call, remedy: remedies.Result | remedies.Replace) -> Function:
    def function(*arguments: object, **keywords: object) -> object:
        final = replace(call, arguments=arguments, keywords=keywords)
        result = final.run() if isinstance(remedy, remedies.Result) else None
        return _evaluate(final, remedy.code, remedy.others, result)

    return function


def _assigning_data(call: Call, *arguments: object, **keywords: object) -> None:
    setattr(call.owner, "data", call.function(*arguments, **keywords))  # noqa: B010


def _sibling(call: Call, name: str) -> Function:
    owner = type(call.get(0)) if call.has_receiver else sys.modules[call.function.__module__]
    function: Function = getattr(owner, name)
    return function


@cache
def _defined(helper: remedies.Helper) -> Function:
    names: dict[str, object] = {"torch": torch}
    if helper.needs:
        names[helper.needs.name] = _defined(helper.needs)
    exec(dedent(helper.code), names)
    function = names[helper.name]
    assert callable(function)
    return function


def _with_other_layer(call: Call, remedy: Remedy) -> Call:
    """Call a twin that shares the layer's weights, so the next visit sees the layer as it was."""
    assert call.layer is not None
    twin = copy.copy(call.layer)
    if isinstance(remedy, remedies.Option):
        setattr(twin, remedy.name, _evaluate(call, remedy.code, ()))
    elif isinstance(remedy, remedies.Rename):
        object.__setattr__(twin, "__class__", getattr(torch.nn, remedy.name))
    elif isinstance(remedy, remedies.Helper):
        object.__setattr__(twin, "__class__", _defined(remedy))
    return replace(call, function=twin, layer=twin)
