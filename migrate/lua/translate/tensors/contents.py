"""What a tensor holds, as code: results, constants, casts, and reading through a view."""

import ast
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from migrate.lua.ir.expressions import code, name, name_of, names_in, node_of, same
from migrate.lua.ir.statements import Assign, Effect
from migrate.lua.translate import numbers
from migrate.lua.translate.context import Context
from migrate.lua.translate.failures import Untranslatable
from migrate.lua.translate.tensors import shapes
from migrate.lua.translate.tensors.shapes import counts, numel
from migrate.lua.translate.tensors.steps import through
from migrate.lua.translate.values import (
    FLOAT,
    Content,
    Expand,
    Num,
    Ref,
    Shape,
    Step,
    Storage,
    View,
)

# The type of a comparison's result, which Lua takes for a ByteTensor.
MASK = torch.bool


def ref_to(content: Content, hint: str = "") -> Ref:
    return Ref(View(Storage(content, hint), content.shape), hint)


def empty(dtype: torch.dtype = FLOAT) -> Ref:
    return ref_to(Content((), dtype))


def emit_value(
    cx: Context,
    node: ast.expr,
    shape: Shape | None = None,
    *,
    dtype: torch.dtype = FLOAT,
    effects: Effect = Effect.NONE,
) -> Content:
    """The result of some code, in a variable of its own. `dtype` serves if it has no example."""
    cx.examples.reserve(numel(shape or ()))
    stand_in = _stand_in(cx, shape, dtype)
    if not isinstance(node, ast.Name):
        node = cx.bind(node, effects=effects, stand_in=stand_in)
    example = cx.examples.tensor(node)
    if not example.dim():
        return emit_value(cx, code("{0}.view(1)", node), (1,))
    if shape and counts(shape) == tuple(example.shape):
        return Content(shape, shapes.type_of(example), node)
    if shape and stand_in is not None:
        cx.examples.values[node.id] = stand_in.to(example.dtype)
        return Content(shape, shapes.type_of(example), node)
    cx.examples.reserve(example.numel())
    return Content(shapes.sizes_of(cx, node, example), shapes.type_of(example), node)


def _stand_in(cx: Context, shape: Shape | None, dtype: torch.dtype) -> Tensor | None:
    """An example for a result on a path whose code need not run on the example."""
    if not (cx.is_hypothetical and shape):
        return None
    return torch.ones([max(size, 1) for size in counts(shape)], dtype=dtype)


def in_variable(
    cx: Context, content: Content, hint: str = "", unless_stored: str | None = None
) -> ast.Name:
    """Bind the content. It is cloned if the variable `unless_stored` is stored into later."""
    node, stand_in = materialise(cx, content), _stand_in(cx, content.shape, content.dtype)
    cx.examples.reserve(numel(content.shape))
    variable = cx.bind(node, hint, unless_stored=unless_stored, stand_in=stand_in)
    example = cx.examples.tensor(variable)
    if stand_in is not None and example.shape != stand_in.shape:
        example = stand_in
    cx.examples.values[variable.id] = example.clone() if unless_stored else example
    return variable


def materialise(cx: Context, content: Content) -> ast.expr:
    """Code for the whole tensor, even if it is a constant. What was never written is zero."""
    if content.lost is not None:
        raise cx.refusal(content.lost)
    if content.node is not None:
        return content.node
    if not content.shape:
        return cx.make("zeros", [0], content.dtype)
    if content.leftover is not None and keeps_leftover(cx, content):
        return _resized(cx, content.leftover, content.shape)
    cx.examples.reserve(numel(content.shape))
    sizes, fill = shapes.as_argument(cx, content.shape), content.fill
    if fill is None or numbers.is_constant(fill, 0) or numbers.is_constant(fill, 1):
        is_single = isinstance(sizes, ast.Tuple) and len(sizes.elts) == 1
        given = content.shape[0] if is_single else sizes
        return cx.make("ones" if fill else "zeros", [given], content.dtype)
    if numbers.is_tensor_valued(fill):
        return shapes.shaped(cx, "expand", fill.node, content.shape)
    return cx.make("full", [sizes, fill], content.dtype)


def keeps_leftover(cx: Context, content: Content) -> bool:
    """Whether what lay in a resized buffer counts.

    It does if the Lua reads it. If the Lua only stores into parts of it, those are taken to cover
    it, since Torch7 left the rest undefined at any other size.
    """
    old = content.leftover
    if old is None:
        return False
    is_reshaped = not old.is_inherited and numel(old.shape) == numel(content.shape)
    return is_reshaped or old in cx.read_leftovers or cx.choices.keeps_buffers


def with_leftover(cx: Context, content: Content) -> ast.expr:
    """Code for a buffer that has not been written since its `resize`."""
    assert content.leftover is not None
    if content.leftover.lost is not None:
        variable = cx.variables.new()
        cx.undefined[variable] = content.leftover.lost
        return name(variable)
    return _resized(cx, content.leftover, content.shape)


def _resized(cx: Context, old: Content, shape: Shape) -> ast.expr:
    node = materialise(cx, old)
    if old.is_inherited or cx.choices.keeps_buffers or numel(old.shape) != numel(shape):
        return code("resized({0}, *{1})", node, shape)
    return shapes.shaped(cx, "reshape", node, shape)


def _viewed(cx: Context, content: Content, steps: Sequence[Step]) -> ast.expr:
    assert content.node is not None
    for count in range(len(steps), 0, -1):
        known = cx.views.get((content, *steps[:count]))
        if known is not None and cx.has_run(known):
            return through(cx, name(known.target), steps[count:])
    return through(cx, content.node, steps)


def name_view(cx: Context, ref: Ref) -> None:
    """Give a view that the author named a variable, as long as nothing stores into its tensor."""
    view, content = ref.view, ref.view.storage.content
    if view.steps and view.shape and content.node is not None and not content.is_owned:
        in_variable(
            cx, Content(view.shape, content.dtype, _viewed(cx, content, view.steps)), ref.name
        )
        statement = cx.block[-1]
        assert isinstance(statement, Assign)
        cx.views[(content, *view.steps)] = statement


def current(cx: Context, storage: Storage, *, is_base: bool = False) -> Content:
    """What a storage holds, for a read. With `is_base` it only underlies a partial write."""
    content = storage.content
    if content.lost is not None:
        raise cx.refusal(content.lost)
    if content.leftover is not None:
        if not is_base:
            cx.read_leftovers.add(content.leftover)
        if keeps_leftover(cx, content):
            cx.consumed.add(content)
            node = in_variable(cx, content, storage.name)
            cx.set(storage, content := Content(content.shape, content.dtype, node))
    if not content.is_unwritten:
        cx.consumed.add(content)
    return content


def read(cx: Context, ref: Ref, *, to_keep: bool = False, is_base: bool = False) -> Content:
    """`to_keep` is for a value that outlives this statement, and so must not alias a buffer."""
    view = ref.view
    if not view.shape:
        return Content((), ref.dtype)
    content = current(cx, view.storage, is_base=is_base)
    if content.node is None:
        return Content(view.shape, content.dtype, fill=content.fill)
    if content.as_written and content.as_written[0] == view.steps:
        return content.as_written[1]
    node = _viewed(cx, content, view.steps)
    last = cx.last_store
    if content.is_owned and last and last.statement in cx.block and same(last.place, node):
        return last.content
    found = Content(view.shape, content.dtype, node)
    if content.is_owned and (to_keep or cx.choices.clones_reads):
        return replace(found, node=in_variable(cx, found, ref.name, name_of(content.node)))
    if not view.steps:
        return replace(found, loose=content.loose, mask=content.mask)
    if isinstance(view.steps[-1], Expand):
        return replace(found, loose=_viewed(cx, content, view.steps[:-1]))
    return found


def value_of(cx: Context, ref: Ref, *, to_keep: bool = False, is_base: bool = False) -> ast.expr:
    return materialise(cx, read(cx, ref, to_keep=to_keep, is_base=is_base))


def converted(cx: Context, content: Content, dtype: torch.dtype) -> Content:
    """The content in another type. A mask stays bool, and stands for a ByteTensor."""
    dtype = torch.uint8 if dtype == torch.bool else dtype
    if content.dtype == dtype or (content.dtype, dtype) == (torch.bool, torch.uint8):
        return content
    if content.node is None:
        is_truncated = content.fill is not None and dtype != FLOAT
        fill = numbers.whole(cx, content.fill or 0) if is_truncated else content.fill
        return replace(content, dtype=dtype, fill=fill)
    is_steady = content.dtype == torch.bool and not names_in(content.node) & cx.owned
    loose = content.loose and cx.cast(content.loose, dtype)
    mask = content.node if is_steady else None
    return Content(content.shape, dtype, cx.cast(content.node, dtype), loose=loose, mask=mask)


def fitted(cx: Context, content: Content, shape: Shape, like: ast.expr | None = None) -> Content:
    """The content in this shape, which the variable `like` may have.

    Torch7 paired elements by their order, whatever the shapes.
    """
    if numel(content.shape) != numel(shape):
        if not cx.is_hypothetical or not (shape and content.shape):
            raise Untranslatable("two tensors differ in their number of elements")
        is_alike = len(content.shape) == len(shape)
    else:
        is_alike = counts(content.shape) == counts(shape)
    if content.node is None:
        return replace(content, shape=shape)
    if is_alike and not shapes.may_differ(content.shape, shape):
        return content
    if isinstance(like, ast.Name):
        return Content(shape, content.dtype, code("{0}.reshape_as({1})", content.node, like))
    return Content(shape, content.dtype, shapes.shaped(cx, "reshape", content.node, shape))


def element(cx: Context, view: View) -> Num:
    """The number in a view without axes. A float stays a tensor, and so keeps its gradient."""
    content = current(cx, view.storage)
    if content.node is None:
        return content.fill or 0
    node = through(cx, content.node, view.steps)
    owner = name_of(content.node) if content.is_owned else None
    return scalar(cx, node, content.dtype, unless_stored=owner)


def scalar(
    cx: Context,
    node: ast.expr,
    dtype: torch.dtype = FLOAT,
    effects: Effect = Effect.NONE,
    unless_stored: str | None = None,
) -> Num:
    """The number that a tensor without axes holds."""
    if dtype != FLOAT:
        stand_in = 1 if cx.is_hypothetical else None
        variable = cx.bind(code("int({0})", node), effects=effects, stand_in=stand_in)
        return replace(numbers.number(variable, cx.examples.of(variable)), is_data=True)
    one = torch.ones((), dtype=FLOAT) if cx.is_hypothetical else None
    variable = cx.bind(node, effects=effects, unless_stored=unless_stored, stand_in=one)
    cx.examples.values[variable.id] = example = cx.examples.tensor(variable).clone()
    return numbers.number(variable, example)


def as_tensor(cx: Context, value: Num) -> ast.expr:
    """Code for a number as a tensor without axes."""
    if numbers.is_tensor_valued(value):
        return value.node
    if numbers.is_constant(value, 0):
        return cx.make("zeros", [()], FLOAT)
    return cx.make("tensor", [node_of(value)], FLOAT)
