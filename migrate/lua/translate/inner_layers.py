"""What the Lua has done to the layers inside its own, and which of them are clones."""

import ast
from typing import Any

import torch

from migrate.lua.contents import contents
from migrate.lua.translate import memory
from migrate.lua.translate.context import Context
from migrate.lua.translate.values import Ref, Table, items_of
from migrate.shims.lookup import is_module

BUFFERS = ("output", "gradInput")


def is_opened(cx: Context, layer: Table) -> bool:
    parts = contents(layer.source) if cx.plan.inlines and layer.source else ()
    has_own = any(is_module(x) and cx.instance.is_custom(x.typename) for _, x in parts)
    return has_own or layer.path in cx.plan.opened


def layers_inside(cx: Context, layer: Table) -> list[Table]:
    """Those that the Lua has reached so far, or can reach through `modules`."""
    found = [layer]
    for table in found:  # it grows
        children = (
            cx.instance.member(table, "modules")
            if table.typename != "nn.gModule" and "modules" in table
            else None
        )
        if isinstance(children, Table):
            cx.instance.fill(children)
            found += [c for c in items_of(children) if isinstance(c, Table) and c not in found]
    return found[1:]


def is_changed(cx: Context, layer: Table) -> bool:
    for table in (layer, *layers_inside(cx, layer)):
        for key in {*table, *table.first} - {
            *BUFFERS,
            "(pass)",
            "gradWeight",
            "gradBias",
        }:
            value: Any = table.get(key)
            if value is not table.first.get(key):
                return True
            if (
                key in ("weight", "bias")
                and isinstance(value, Ref)
                and not isinstance(memory.read(cx, value).node, ast.Attribute)
                and memory.shape_of(value)
            ):
                return True
    return False


def likeness(layer: Table) -> Any:
    """Equal for clones that share their weights."""
    parts = list(contents(layer.source))
    weights = [
        (x.data_ptr(), x.numel())
        for path, x in parts
        if path[-1:] in (("weight",), ("bias",)) and torch.is_tensor(x)
    ]
    return layer.typename, frozenset(weights), sum(is_module(x) for _, x in parts)


def has_parameters(layer: Table) -> bool:
    return bool(likeness(layer)[1])
