"""Sizes: on the example, as facts that hold on every input, and as code."""

import ast
import math

import torch
from torch import Tensor

from migrate.lua.ir.expressions import code, constant_of, method_call, node_of, same
from migrate.lua.translate import numbers
from migrate.lua.translate.context import Context
from migrate.lua.translate.forms import Atom, Origin
from migrate.lua.translate.values import FLOAT, Num, Number, Shape


def counts(shape: Shape) -> tuple[int, ...]:
    return tuple(map(numbers.count, shape))


def numel(shape: Shape) -> int:
    return math.prod(counts(shape)) if shape else 0


def type_of(example: Tensor) -> torch.dtype:
    return FLOAT if example.is_floating_point() else example.dtype


def sizes_of(cx: Context, node: ast.expr, example: Tensor, origin: Origin = Origin.OTHER) -> Shape:
    """The sizes of the tensor that a node gives. Without elements it has no axes."""
    if not example.numel():
        return ()
    return tuple(numbers.size_number(cx, node, i, n, origin) for i, n in enumerate(example.shape))


def is_same(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(map(numbers.is_same, a, b))


def roots_of(*sizes: Num) -> set[Atom]:
    forms = (size.form for size in sizes if isinstance(size, Number))
    return {atom for form in forms if form is not None for atom in form.roots()}


def may_be_empty(shape: Shape) -> bool:
    """Whether it counts a selection, or is that of a buffer which may be empty."""
    return any(atom.least == 0 and atom.axis is not None for atom in roots_of(*shape))


def is_saved(shape: Shape) -> bool:
    """Whether it comes from the layer and not from this call's input."""
    return all(
        numbers.is_setting(size) or any(a.origin is Origin.STATE for a in roots_of(size))
        for size in shape
    )


def may_differ(a: Shape, b: Shape) -> bool:
    """Whether the caller can make two shapes differ and still give them as many elements."""
    open_axes = 0
    for left, right in zip(a, b, strict=True):
        sides = roots_of(left), roots_of(right)
        atoms = sides[0] | sides[1]
        if numbers.is_same(left, right) or not all(sides):
            continue
        origins = {atom.origin for atom in atoms}
        if origins == {Origin.INPUT_SIZE}:
            owners = {ast.dump(call.owner) for x in atoms if (call := method_call(x.node))}
            open_axes += len(owners)
        elif Origin.INPUT_SIZE in origins and Origin.OTHER not in origins:
            open_axes += 1
    return open_axes > 1


def owner_of(cx: Context, shape: Shape) -> ast.expr | None:
    """The tensor whose sizes these are, if the code spells them so."""
    calls = [method_call(node_of(size), "size") for size in shape]
    first = calls[0] if calls else None
    if first is None:
        return None
    for axis, call in enumerate(calls):
        if call is None or constant_of(call.arguments[0]) != axis:
            return None
        if not same(call.owner, first.owner):
            return None
    if cx.examples.tensor(first.owner).dim() != len(shape):
        return None
    return cx.measured(first.owner, frozenset(roots_of(*shape)))


def as_argument(cx: Context, shape: Shape) -> ast.expr:
    owner = owner_of(cx, shape)
    return node_of(tuple(shape)) if owner is None else code("{0}.shape", owner)


def shaped(cx: Context, method: str, node: ast.expr, shape: Shape) -> ast.expr:
    """`reshape`, `view` or `expand`, in its shortest spelling."""
    if (owner := owner_of(cx, shape)) is not None:
        return code(f"{{0}}.{method}_as({{1}})", node, owner)
    return code(f"{{0}}.{method}(*{{1}})", node, shape or [()])


def with_size(shape: Shape, axis: int, size: Num) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])
