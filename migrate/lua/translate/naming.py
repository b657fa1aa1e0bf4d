"""Carries the author's names over to the variables of the code."""

import ast
from dataclasses import replace

from migrate.lua.ir.expressions import constant_of, name_of
from migrate.lua.translate import numbers
from migrate.lua.translate.context import Context
from migrate.lua.translate.tensors import contents
from migrate.lua.translate.values import Collection, Maybe, Number, Ref, Table, Text, Truth, Value


def named(cx: Context, name: str, value: Value) -> Value:
    """The value that a variable or a field of this name gets."""
    if isinstance(value, Maybe):
        if value.if_tested is not None:
            return replace(value, value=named(cx, name, value.value))
    elif isinstance(value, Ref) and name and not value.name:
        _name_tensor(cx, name, value)
    elif isinstance(value, Number):
        return _named_number(cx, name, value)
    elif isinstance(value, Truth | Text):
        cx.variables.suggest(name_of(value.node), name)
    elif isinstance(value, Collection):
        cx.variables.suggest(value.variable, name)
    elif isinstance(value, Table) and value.open is not None:
        counted = value.open.length.node
        is_list = isinstance(counted, ast.Call) and name_of(counted.func) == "len"
        if isinstance(counted, ast.Call) and is_list:
            cx.variables.suggest(name_of(counted.args[0]), name)
    return value


def _name_tensor(cx: Context, name: str, ref: Ref) -> None:
    ref.name, storage = name, ref.view.storage
    contents.name_view(cx, ref)
    if ref.view.steps:
        return
    storage.name, node = storage.name or name, storage.content.node
    cx.variables.suggest(name_of(node), name)
    if isinstance(node, ast.Subscript) and name not in ("input", "output"):
        owner, index = name_of(node.value), constant_of(node.slice)
        if owner is not None and isinstance(index, int):
            cx.variables.item_names.setdefault((owner, index), name)


def _named_number(cx: Context, name: str, value: Number) -> Number:
    node = value.node
    if isinstance(node, ast.Name | ast.Attribute) or numbers.is_offset(node) or not name:
        cx.variables.suggest(name_of(node), name)
        return value
    variable = cx.bind(node, name, stand_in=value.example)
    return replace(value, node=variable)
