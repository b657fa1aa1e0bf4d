"""Reading and writing tensors. A write to the whole makes a new variable, so buffers vanish."""

import ast
import math
from dataclasses import replace
from typing import Any

import torch

from migrate.lua.translate import numbers
from migrate.lua.translate.code import (
    Expression,
    Untranslatable,
    assign,
    code,
    name,
    names_in,
    node_of,
    same,
)
from migrate.lua.translate.context import Context
from migrate.lua.translate.values import Cell, Content, Number, Ref, View

FLOAT = torch.float64
# An item of an index: a position, a (start, length) pair, or this for a whole axis.
ALL = None


def counts(shape: tuple[Any, ...]) -> tuple[int, ...]:
    return tuple(int(numbers.example(size)) for size in shape)


def numel(shape: tuple[Any, ...]) -> int:
    return math.prod(counts(shape)) if shape else 0


def sizes_of(node: Expression, example: Any) -> tuple[Any, ...]:
    if not example.numel():
        return ()
    return tuple(
        Number(code("{0}.size({1})", node, i), n, least=1) for i, n in enumerate(example.shape)
    )


def may_be_zero(size: Any) -> bool:
    """The count of a selection, which depends on the values."""
    return isinstance(size, Number) and size.least == 0


def ref_to(content: Content) -> Ref:
    return Ref(view=View(Cell(value=content), content.shape))


def empty(dtype: torch.dtype = FLOAT) -> Ref:
    return ref_to(Content((), dtype))


def type_of(example: torch.Tensor) -> torch.dtype:
    """All float types are one here, since generated code follows the type of its input."""
    return FLOAT if example.is_floating_point() else example.dtype


def held(
    cx: Context, node: Expression, shape: tuple[Any, ...] | None = None, hint: str = ""
) -> Content:
    """The result of some code, in a variable of its own."""
    node = node if isinstance(node, ast.Name) else cx.bind(node, hint)
    example = cx.example(node)
    if not example.dim():
        return held(cx, code("{0}.view(1)", node), (1,), hint)
    is_known = shape is not None and counts(shape) == tuple(example.shape)
    dtype = type_of(example)
    return Content(shape if shape and is_known else sizes_of(node, example), dtype, node)


def dtype_of(ref: Ref) -> torch.dtype:
    dtype: torch.dtype = ref["view"].cell["value"].dtype
    return dtype


def shape_of(ref: Ref) -> tuple[Any, ...]:
    shape: tuple[Any, ...] = ref["view"].shape
    return shape


def shape_argument(shape: tuple[Any, ...]) -> Any:
    """`x.shape` if the sizes are all those of one tensor."""
    owner = getattr(getattr(node_of(shape[0]), "func", None), "value", None)
    is_whole = owner is not None and all(
        same(n, code("{0}.size({1})", owner, i)) for i, n in enumerate(shape)
    )
    return (owner, len(shape)) if is_whole else None


def _shape_node(cx: Context, shape: tuple[Any, ...]) -> Expression:
    found = shape_argument(shape)
    if found and cx.example(found[0]).dim() == found[1]:
        return code("{0}.shape", found[0])
    return node_of(shape[0] if len(shape) == 1 else tuple(shape))


def shaped(cx: Context, method: str, node: Expression, shape: tuple[Any, ...]) -> Expression:
    """`reshape`, `view` or `expand`, in its shortest spelling."""
    sizes = _shape_node(cx, shape)
    if isinstance(sizes, ast.Attribute) and sizes.attr == "shape":
        return code(f"{{0}}.{method}_as({{1}})", node, sizes.value)
    return code(f"{{0}}.{method}(*{{1}})", node, shape)


def realised(cx: Context, content: Content) -> Expression:
    """Code for the whole tensor, even if it is a constant."""
    if content.node is not None:
        return content.node
    if not content.shape:
        return cx.make("zeros", [0], content.dtype)
    sizes, fill = _shape_node(cx, content.shape), content.fill
    if fill is None or (not isinstance(fill, Number) and fill in (0, 1)):
        return cx.make("ones" if fill else "zeros", [sizes], content.dtype)
    if numbers.is_tensor_valued(fill):
        return shaped(cx, "expand", fill.node, content.shape)
    sizes = sizes if len(content.shape) > 1 or isinstance(sizes, ast.Attribute) else (sizes,)
    return cx.make("full", [sizes, fill], content.dtype)


def guarding(node: Expression, variable: Expression) -> Expression:
    """A clone that is dropped again unless the variable is stored into later."""
    clone = code("{0}.clone()", node)
    clone.guards = variable.id
    return clone


def _subscript(cx: Context, node: Expression, items: tuple[Any, ...]) -> Expression:
    parts: list[Any] = []
    for item in items[: max(i for i, item in enumerate(items) if item is not ALL) + 1]:
        if isinstance(item, tuple):
            start, length, reaches_end = item
            stop = None if reaches_end else node_of(numbers.arithmetic(cx, "+", start, length))
            parts.append(ast.Slice(None if start == 0 else node_of(start), stop, None))
        else:
            parts.append(ast.Slice(None, None, None) if item is ALL else node_of(item))
    if len(parts) == len(items) > 2 and all(item is ALL for item in items[:-1]):
        parts[:-1] = [ast.Constant(...)]
    return ast.Subscript(
        node, parts[0] if len(parts) == 1 else ast.Tuple(parts, ast.Load()), ast.Load()
    )


def through(cx: Context, node: Expression, steps: Any, *, to_store: bool = False) -> Expression:
    for method, arguments in steps:
        if method == "index":
            node = _subscript(cx, node, arguments)
        elif method in ("reshape", "expand"):
            node = shaped(
                cx, "view" if to_store and method == "reshape" else method, node, arguments
            )
        else:
            node = code(f"{{0}}.{method}(*{{1}})", node, arguments)
    return node


def _viewed(cx: Context, content: Content, steps: Any) -> Expression:
    for count in range(len(steps), 0, -1):
        known = cx.views.get((id(content), *map(id, steps[:count])))
        if known and cx.has_run(known[0]):
            return through(cx, known[0].targets[0], steps[count:])
    return through(cx, content.node, steps)


def name_view(cx: Context, ref: Ref) -> None:
    """A view that the author named gets a variable, as long as nothing stores into its tensor."""
    view, content = ref["view"], ref["view"].cell["value"]
    if view.steps and view.shape and content.node is not None and not content.is_owned:
        cx.bind(_viewed(cx, content, view.steps), ref.name)
        # The content and the steps are kept, so that their ids stay theirs.
        cx.views[(id(content), *map(id, view.steps))] = cx.block[-1], content, view.steps


def read(cx: Context, ref: Ref, *, to_keep: bool = False) -> Content:
    """`to_keep` is for a value that outlives this statement, and so must not alias a buffer."""
    view: View = ref["view"]
    content: Content = view.cell["value"]
    if not view.shape:
        return Content((), content.dtype)
    if content.node is None:
        return replace(content, shape=view.shape)
    if content.as_written and content.as_written[0] is view.steps:
        return content.as_written[1]
    node, loose = _viewed(cx, content, view.steps), None if view.steps else content.loose
    if view.steps and view.steps[-1][0] == "expand":
        loose = _viewed(cx, content, view.steps[:-1])
    if (
        content.is_owned
        and cx.last_store
        and cx.last_store[0] in cx.block
        and same(cx.last_store[1], node)
    ):
        return cx.last_store[2]  # type: ignore[no-any-return]
    if content.is_owned and (to_keep or cx.plan.is_careful):
        return Content(view.shape, content.dtype, cx.bind(guarding(node, content.node), ref.name))
    return Content(
        view.shape, content.dtype, node, loose=loose, mask=None if view.steps else content.mask
    )


def value_of(cx: Context, ref: Ref, *, to_keep: bool = False) -> Expression:
    return realised(cx, read(cx, ref, to_keep=to_keep))


def converted(cx: Context, content: Content, dtype: torch.dtype) -> Content:
    if content.dtype == dtype or (content.dtype, dtype) == (torch.bool, torch.uint8):
        return content
    dtype = torch.uint8 if dtype == torch.bool else dtype
    if content.node is None:
        return replace(content, dtype=dtype)
    is_steady = content.dtype == torch.bool and not names_in(content.node) & cx.owned
    mask = content.node if is_steady else None
    loose = content.loose and cx.cast(content.loose, dtype)
    return Content(content.shape, dtype, cx.cast(content.node, dtype), loose=loose, mask=mask)


def fitted(cx: Context, content: Content, shape: tuple[Any, ...]) -> Content:
    """Torch7 paired elements by their order, whatever the shapes."""
    if counts(content.shape) == counts(shape):
        return content
    if numel(content.shape) != numel(shape):
        raise Untranslatable("two tensors differ in their number of elements")
    if content.node is None:
        return replace(content, shape=shape)
    return Content(shape, content.dtype, shaped(cx, "reshape", content.node, shape))


def write(cx: Context, ref: Ref, content: Content, change: tuple[str, Any] | None = None) -> Ref:
    """Into the tensor as it is shaped now. `change` spells the same as `+= operand`."""
    view: View = ref["view"]
    old: Content = view.cell["value"]
    if not view.shape:
        return ref
    content = fitted(cx, converted(cx, content, old.dtype), view.shape)
    methods = {method for method, _ in view.steps}
    if "expand" in methods or "unfold" in methods:
        raise Untranslatable("it writes through an expanded view")
    if "index" in methods or (methods - {"reshape", "unsqueeze", "squeeze"}):
        _store(cx, ref, content, change)
        return ref
    if content.node is not None:
        is_plain = isinstance(content.node, ast.Name | ast.Attribute)
        node = content.node if is_plain else cx.bind(content.node, ref.name)
        if isinstance(node, ast.Name) and node.id in cx.hints:
            cx.hints[node.id] = cx.hints[node.id] or ref.name
        content = replace(content, node=node, is_owned=False, as_written=None)
    if not view.steps:
        is_literal = all(type(size) is int for size in view.shape) or _is_of_a_field(view.shape)
        shape = content.shape if is_literal else view.shape
        cx.set(view.cell, "value", replace(content, shape=shape))
        if shape is not view.shape:
            cx.set(ref, "view", View(view.cell, shape))
    elif content.node is None:
        cx.set(view.cell, "value", replace(content, shape=old.shape))
    else:
        node = cx.bind(shaped(cx, "reshape", content.node, old.shape), ref.name)
        cx.set(
            view.cell,
            "value",
            Content(old.shape, content.dtype, node, as_written=(view.steps, content)),
        )
    return ref


def _is_of_a_field(shape: tuple[Any, ...]) -> bool:
    return all(isinstance(size, Number) and size.fixed_by for size in shape)


def own(cx: Context, cell: Cell, hint: str) -> Content:
    content: Content = cell["value"]
    if not content.is_owned:
        node, is_new = realised(cx, content), content.node is None
        if numbers.is_tensor_valued(content.fill) or not is_new:
            node = guarding(node, name(f"v{len(cx.hints)}"))
        content = Content(content.shape, content.dtype, cx.bind(node, hint), is_owned=True)
        cx.owned.add(content.node.id)
        cx.set(cell, "value", content)
    return content


def _store(cx: Context, ref: Ref, content: Content, change: tuple[str, Any] | None) -> None:
    view: View = ref["view"]
    old: Content = view.cell["value"]
    if (
        old.node is None
        and content.node is None
        and same(old.fill or 0, content.fill or 0)
        and old.fill is not None
    ):
        return
    owner = own(cx, view.cell, view.cell.name or ref.name)
    target = through(cx, owner.node, view.steps, to_store=True)
    if not isinstance(target, ast.Subscript):
        target = code("{0}[...]", target)
    goes_on = (
        cx.last_store
        and same(cx.last_store[1], through(cx, owner.node, view.steps))
        and cx.last_store[0] in cx.block
    )
    if change and old.node is not None and not cx.plan.is_careful and not goes_on:
        operation = {"+": ast.Add, "-": ast.Sub}[change[0]]()
        cx.emit(ast.AugAssign(target, operation, node_of(change[1])))
        cx.last_store = None
        return
    # The next operation often goes on with what is stored, and can then take it from here.
    is_fresh = (
        content.node is None
        or isinstance(content.node, ast.BinOp)
        or not names_in(content.node) & cx.owned
    )
    if content.node is not None and content.loose is None and is_fresh:
        content = replace(content, node=cx.bind(content.node), is_owned=False, as_written=None)
    value = (content.fill or 0) if content.node is None else content.loose or content.node
    cx.emit(assign(target, value))
    cx.last_store = (
        (cx.block[-1], through(cx, owner.node, view.steps), content) if is_fresh else None
    )


def resize(cx: Context, ref: Ref, shape: tuple[Any, ...]) -> Ref:
    view: View = ref["view"]
    old: Content = view.cell["value"]
    shape = tuple(numbers.whole(cx, size) for size in shape)
    if 0 in counts(shape) and not any(map(may_be_zero, shape)):
        shape = shape[: counts(shape).index(0)]
    is_saved = isinstance(old.node, ast.Attribute) and not old.node.attr.endswith(
        ("weight", "bias")
    )
    if is_saved and shape and not view.steps and not all(map(numbers.is_fixed, shape)):
        # Mostly dead code. It matters where a layer keeps something from one call to the next.
        kept = cx.bind(code("{0}.clone().resize_(*{1})", old.node, shape), ref.name)
        cx.set(ref, "view", ref_to(Content(shape, old.dtype, kept))["view"])
    elif counts(shape) == counts(view.shape):
        if not view.steps and (old.node is None or not isinstance(old.node, ast.Name)):
            cx.set(view.cell, "value", replace(old, shape=shape))
        cx.set(ref, "view", replace(view, shape=shape))
    elif numel(shape) == numel(view.shape) and old.node is not None:
        cx.set(ref, "view", reshaped(view, shape, shape))
    else:
        cx.set(ref, "view", View(cell := Cell(value=Content(shape, old.dtype)), shape))
        cell.name = ref.name
    return ref


def put(cx: Context, into: Ref | None, content: Content) -> Ref:
    """A result goes into the given tensor, which takes its shape, or into a new one."""
    if into is None:
        into = empty(content.dtype)
    elif counts(shape_of(into)) != counts(content.shape) and not into["view"].steps:
        cx.set(into, "view", empty(dtype_of(into))["view"])
    return write(cx, resize(cx, into, content.shape), content)


def stepped(view: View, method: str, arguments: tuple[Any, ...], shape: Any) -> View:
    return View(view.cell, tuple(shape), (*view.steps, (method, arguments)))


def reshaped(view: View, sizes: tuple[Any, ...], shape: tuple[Any, ...]) -> View:
    steps = view.steps
    while steps and steps[-1][0] in ("reshape", "unsqueeze", "squeeze"):
        steps = steps[:-1]
    return View(view.cell, shape, (*steps, ("reshape", sizes)))


def indexed(cx: Context, view: View, axis: int, start: Any, length: Any = None) -> View:
    """Narrowed, or without a length selected. `start` counts from 0."""
    size, shape = view.shape[axis], list(view.shape)
    if not 0 <= numbers.example(start) <= numbers.example(size) - numbers.example(length or 1):
        raise Untranslatable("an index is out of range on the example")
    if length is not None and start == 0 and same(length, size):
        return view
    reaches_end = length is not None and same(numbers.arithmetic(cx, "+", start, length), size)
    shape[axis : axis + 1] = [] if length is None else [length]
    steps, items = view.steps, list[Any]([ALL] * len(view.shape))
    if steps and steps[-1][0] == "index":
        steps, items = steps[:-1], list(steps[-1][1])
    place = [i for i, item in enumerate(items) if item is ALL or isinstance(item, tuple)][axis]
    if (outer := items[place]) is not ALL:
        start, reaches_end = numbers.arithmetic(cx, "+", outer[0], start), reaches_end and outer[2]
    items[place] = start if length is None else (start, length, reaches_end)
    return View(view.cell, tuple(shape), (*steps, ("index", tuple(items))))


def element(cx: Context, view: View) -> Any:
    """The number in a view without axes. A float stays a tensor, and so keeps its gradient."""
    content: Content = view.cell["value"]
    if content.node is None:
        return content.fill or 0
    node = through(cx, content.node, view.steps)
    return scalar(
        cx, guarding(node, content.node) if content.is_owned and content.dtype == FLOAT else node
    )


def scalar(cx: Context, node: Expression) -> Number:
    node = cx.bind(node if cx.example(node).is_floating_point() else code("int({0})", node))
    return Number(node, cx.example(node))
