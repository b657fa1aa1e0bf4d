"""Calls of inner layers and of a stock parent. They stay calls, unless the Lua has changed them."""

import ast
from collections.abc import Iterator

from torch import nn

from migrate.loaders.objects import TorchObject
from migrate.lua.contents import as_list, at, objects_in
from migrate.lua.hosted import Hosted
from migrate.lua.index import PASSES
from migrate.lua.ir.expressions import code, name, node_of
from migrate.lua.ir.statements import Do, Effect, Update
from migrate.lua.reflection import LoadedFunction, Plain
from migrate.lua.translate import numbers, passage, tables
from migrate.lua.translate.context import Context
from migrate.lua.translate.failures import Untranslatable
from migrate.lua.translate.layers import stock
from migrate.lua.translate.tensors import contents, rules, writes
from migrate.lua.translate.values import (
    Builtin,
    Collection,
    Opaque,
    Ref,
    Sizes,
    Table,
    Unknown,
    Value,
)
from migrate.shims.aliasing import Container
from migrate.shims.base import Shim
from migrate.shims.input_hints import Expected, InputHint, item_of
from migrate.shims.layers.gradient_only import GradientReversal, ZeroGrad
from migrate.shims.lookup import is_module

# The slot in which a layer keeps its last call, for a written-out backward pass.
LAST_CALL = "(call)"
_FORWARD = ("forward", "updateOutput")
_BASES = ("Module", "Criterion", "Container")


def _is_loss(cx: Context, typename: str) -> bool:
    return cx.task.reflection.descends(typename, "nn.Criterion")


def _is_opened(cx: Context, layer: Table) -> bool:
    """Whether the layer is evaluated in place, though the Lua has not changed it."""
    if layer.path in cx.lessons.opened:
        return True
    parts = objects_in(layer.source) if cx.choices.inlines else ()
    return any(is_module(x) and cx.task.reflection.is_custom(x.typename) for _, x in parts)


def _has_own_backward(cx: Context, typename: str) -> bool:
    return isinstance(cx.task.reflection.method(typename, "backward"), LoadedFunction)


def intercepted(cx: Context, layer: Table, method: str) -> Builtin | None:
    """The pass of an inner layer of the author's, which is called and translated by itself."""
    typename = layer.typename
    if typename is None or layer is cx.heap.own or not cx.task.reflection.is_custom(typename):
        return None
    if layer.path is None or cx.heap.is_changed(layer) or _is_opened(cx, layer):
        return None
    if (
        isinstance(cx.task.reflection.method(typename, "forward"), LoadedFunction)
        and method == "forward"
    ):
        return None  # the translation of an inner layer is its `updateOutput`
    if method in ("updateGradInput", "accGradParameters") and _has_own_backward(cx, typename):
        raise cx.refusal(
            Unknown(f"it goes round the `backward` of its {typename}", inside=layer.path)
        )
    if method in ("training", "evaluate"):
        return Builtin(method, lambda _: [_switch(cx, typename, layer, method)])
    if method in PASSES:
        return Builtin(method, lambda given: [_called(cx, typename, method, layer, given)])
    return None


def stock_method(cx: Context, typename: str, method: str, arguments: list[Value]) -> Value:
    """A method of a stock class, on an inner layer or on the translated object itself."""
    kind = typename.partition(".")[2]
    if method == "new":
        return _constructed(cx, typename, arguments)
    layer, given = cx.usable([*arguments, None][0]), arguments[1:]
    if not isinstance(layer, Table):
        raise Untranslatable(f"`{typename}.{method}` is called on something that is no layer")
    if method in PASSES:
        is_own = layer is cx.heap.own or cx.task.reflection.is_custom(layer.typename or typename)
        if kind in _BASES or (
            is_own and method in ("forward", "backward") and kind != "Sequential"
        ):
            return _inherited(cx, _is_loss(cx, typename), method, layer, given)
        return _pass(cx, typename, method, layer, given)
    if method in ("training", "evaluate"):
        return _switch(cx, typename, layer, method)
    if method == "rethrowErrors" and isinstance(wanted := [*given, None, None][2], str):
        return [*cx.caller.method(given[0], wanted, given[3:]), None][0]
    if method in ("resetSize", "setNumInputDims", "setp") and given:
        key = {"resetSize": "size", "setNumInputDims": "numInputDims", "setp": "p"}[method]
        value = Sizes(Table(rules.sizes_in(cx, given))) if key == "size" else given[0]
        tables.put(cx, layer, key, value)
        return layer
    if method == "get" and given:
        return cx.caller.index(tables.get(cx, layer, "modules"), cx.usable(given[0]))
    if method == "size":
        return tables.length(cx, layer)
    if method in ("type", "float", "double", "cuda"):
        return layer if given or method != "type" else f"torch.{cx.task.float_kind}Tensor"
    raise Untranslatable(f"`{typename}:{method}` is not translated")


def _constructed(cx: Context, typename: str, arguments: list[Value]) -> Table:
    if typename.partition(".")[2] in stock.BATCH_NORMS:
        return stock.new_batch_norm(cx, typename, arguments)
    given: list[Plain] = []
    for value in map(cx.usable, arguments):
        if numbers.is_number(value):
            given.append(numbers.fixed(cx, value, f"a new {typename}"))
        elif value is None or isinstance(value, bool | str):
            given.append(value)
        else:
            raise Untranslatable(f"it builds a {typename} while it runs")
    return cx.heap.adopt(cx.task.reflection.construct(typename, given))


def _switch(cx: Context, typename: str, layer: Table, method: str) -> Value:
    """`training()` or `evaluate()`. Inside the layer's own two, the sandbox has observed them."""
    if cx.is_switch:
        return layer
    is_training = method == "training"
    if layer is cx.heap.own:
        raise Untranslatable("it sets its own mode while it runs")
    if layer.path is None or cx.heap.is_changed(layer) or _is_opened(cx, layer):
        cx.assign(layer.slot("train"), is_training)
        if isinstance(modules := tables.get(cx, layer, "modules"), Table):
            for key in tables.keys(cx, modules):
                cx.caller.method(modules.get(key), method, [])
    else:
        cx.emit(
            Do(code("{0}.train()" if is_training else "{0}.eval()", cx.heap.child(layer, typename)))
        )

    return layer


def _inherited(cx: Context, is_loss: bool, method: str, layer: Table, given: list[Value]) -> Value:
    """The passes of nn.Module and nn.Criterion themselves."""

    def run(other: str, *more: Value) -> Value:
        return [*cx.caller.method(layer, other, [*given[:2], *more]), None][0]

    if method == "forward":
        return run("updateOutput")
    if method == "backward" and is_loss:
        return run("updateGradInput")
    if method == "backward":
        run("updateGradInput")
        scale = [*given, None, None, None][2]
        run("accGradParameters", 1 if scale is None else scale)
    if method == "accGradParameters":
        return None
    if method == "updateOutput":
        return tables.get(cx, layer, "output")
    if not layer.slot("gradInput").writers and not _was_written(cx, layer.get("gradInput")):
        return None  # the class has no backward pass
    return tables.get(cx, layer, "gradInput")


def _was_written(cx: Context, value: Value) -> bool:
    if isinstance(value, Collection):
        return not value.is_empty
    return any(ref.writers or ref.view.storage.writers for ref in _tensors_in(cx, value))


def _tensors_in(cx: Context, value: Value) -> Iterator[Ref]:
    value = getattr(value, "value", value)
    if isinstance(value, Ref):
        yield value
    elif isinstance(value, Table) and not value.typename:
        for item in value.entries().values():
            yield from _tensors_in(cx, item)


def _pass(cx: Context, typename: str, method: str, layer: Table, arguments: list[Value]) -> Value:
    kind, is_loss = typename.partition(".")[2], _is_loss(cx, typename)
    given = [*arguments, None, None, None][:3]
    if not _is_in_place(cx, typename, layer, given[0]):
        return _called(cx, typename, method, layer, given)
    if method not in _FORWARD:
        found = stock.backward(cx, kind, method, layer, given, is_loss=is_loss)
        if method == "accGradParameters":
            return None
        field, overwritten = "gradInput", given[1]
    else:
        found = stock.forward(cx, kind, layer, given[0], given[1] if is_loss else None)
        field, overwritten = "output", given[0]
    if tables.get(cx, layer, "inplace") is True and isinstance(found, Ref):
        found = writes.write(cx, stock.as_tensor(cx, overwritten), contents.read(cx, found))
        return _point_at(cx, layer, field, found)
    if kind == "View":
        return _point_at(cx, layer, field, found)
    return _leave(cx, layer, field, found, kind)


def _is_in_place(cx: Context, typename: str, layer: Table, x: Value) -> bool:
    """Whether a stock layer is written as a formula, and not called."""
    kind = typename.partition(".")[2]
    is_own = layer is cx.heap.own or cx.task.reflection.is_custom(layer.typename or typename)
    is_other = typename.startswith("cudnn.") and kind in ("SoftMax", "LogSoftMax")
    if kind == "Identity":
        return True
    if layer.path is None or _is_opened(cx, layer) or cx.heap.is_changed(layer, typename):
        if stock.has_formula(kind) and not is_other:
            return True
        if layer.path is None or cx.heap.is_changed(layer, typename) or not is_own:
            raise Untranslatable(f"it makes, changes or looks into its {typename} while it runs")
    if is_other or (not is_own and tables.get(cx, layer, "weight") is not None):
        return False
    return stock.formula_for(cx, kind, layer, x) is not None


def _leave(cx: Context, layer: Table, field: str, value: Value, kind: str = "") -> Value:
    """A layer writes a tensor into its own buffer, which the author may still hold."""
    cx.heap.fill(layer)
    old = cx.resolved(layer.get(field))
    is_alias = kind in ("Identity", *stock.CONTAINERS)
    if isinstance(old, Ref) and isinstance(value, Ref) and not is_alias:
        is_buffer = not old.view.steps and old.view.storage.content.dtype == value.dtype
        if is_buffer and not old.view.storage.is_input:
            return writes.put(cx, old, contents.read(cx, value))
    cx.assign(layer.slot(field), value)
    return value


def _point_at(cx: Context, layer: Table, field: str, value: Value) -> Value:
    """A layer makes its own tensor a view of the result. The author may still hold that tensor."""
    cx.heap.fill(layer)
    old = cx.resolved(layer.get(field))
    if isinstance(old, Ref) and isinstance(value, Ref) and old.dtype == value.dtype:
        cx.assign(old, value.view)
        return old
    cx.assign(layer.slot(field), value)
    return value


def _called(cx: Context, typename: str, method: str, layer: Table, arguments: list[Value]) -> Value:
    x, second, scale = [*arguments, None, None, None][:3]
    child = cx.heap.child(layer, typename)
    module = cx.examples.of(child)
    assert isinstance(module, nn.Module)
    is_loss = _is_loss(cx, typename) or (isinstance(module, Hosted) and module.remote.is_loss)
    if method in _FORWARD:
        return _call_forward(cx, layer, child, module, [x, second] if is_loss else [x])
    if (
        not isinstance(kept := cx.usable(layer.get(LAST_CALL)), Opaque)
        or not cx.choices.is_function
    ):
        kept = _inner_call(cx, layer, child, module, [x, second] if is_loss else [x])
    gradient = node_of(None) if is_loss else passage.to_python(cx, second)
    if method != "updateGradInput" and not is_loss and any(True for _ in module.parameters()):
        scales = (
            [] if scale is None or numbers.is_constant(scale, 1) else [numbers.as_number(scale)]
        )
        adding = code("{0}.add_gradients({1}, {2}, *{3})", kept, name(cx.totals), gradient, scales)
        cx.block.append(Update(adding, cx.totals))
    if method == "accGradParameters":
        return None
    found = passage.from_python(cx, cx.bind(code("{0}.input_gradient({1})", kept, gradient)))
    incoming = cx.usable(second)
    if isinstance(found, Ref) and isinstance(incoming, Ref) and _views_gradient(module):
        if module.sharing == "overwrites":
            found = writes.write(cx, incoming, contents.read(cx, found))
        else:
            writes.link(found.view.storage, incoming.view.storage)
        return _point_at(cx, layer, "gradInput", found)
    return _leave_result(cx, layer, "gradInput", found, module)


def _keeps_one_view(module: nn.Module) -> bool:
    """Whether a stock layer points one tensor of its own at the memory that it is given."""
    if not isinstance(module, Shim) or isinstance(module, Container | Hosted):
        return False
    return module.sharing != "copies" and module.buffering in ("keeps", "packs")


def _views_gradient(module: nn.Module) -> bool:
    """Whether a stock layer's gradInput is the memory of its gradOutput."""
    changes_gradient = isinstance(module, GradientReversal | ZeroGrad)
    return _keeps_one_view(module) and module.sharing != "slices" and not changes_gradient


def _effects(module: nn.Module) -> Effect:
    for inner in module.modules():
        keeps = isinstance(inner, Hosted) or any(True for _ in inner.buffers(recurse=False))
        is_recurrent = isinstance(inner, Shim) and type(inner).forget is not Shim.forget
        if keeps or is_recurrent or getattr(inner, "samples", False):
            return Effect.CALLS
    return Effect.NONE


def _inner_call(
    cx: Context, layer: Table, child: ast.expr, module: nn.Module, given: list[Value]
) -> Opaque:
    arguments = [passage.to_python(cx, value) for value in given]
    hint = next(
        (
            step
            for step in reversed(layer.path or ())
            if step != "modules" and isinstance(step, str)
        ),
        "layer",
    )
    kept = Opaque(
        cx.bind(code("InnerCall({0}, *{1})", child, arguments), f"{hint}_call", _effects(module))
    )
    cx.set(layer.slot(LAST_CALL), kept)
    return kept


def _call_forward(
    cx: Context, layer: Table, child: ast.expr, module: nn.Module, given: list[Value]
) -> Value:
    cx.heap.note_call(layer)
    cx.backward_acts |= cx.is_backward and bool(_effects(module))
    if isinstance(module, Shim):
        _note_ids(cx, given[0] if len(given) == 1 else Table(given), hint_for(module))
    if cx.choices.is_function:
        node = cx.bind(code("{0}.output", _inner_call(cx, layer, child, module, given)))
    else:
        arguments = [passage.to_python(cx, value) for value in given]
        node = cx.bind(code("{0}(*{1})", child, arguments), effects=_effects(module))
    found, inputs = (
        passage.from_python(cx, node, title="an inner layer's output"),
        list(_tensors_in(cx, given[0])),
    )
    if _has_fixed_length(layer.source):
        passage.with_fixed_length(found)
    overwrites, passes_on = _sharing(module)
    is_direct = getattr(module, "sharing", "") == "overwrites" and isinstance(found, Ref)
    if isinstance(found, Ref) and is_direct and inputs:
        found = writes.write(cx, inputs[0], contents.read(cx, found))
    elif overwrites:
        for ref in inputs:
            writes.lose(
                cx,
                ref,
                Unknown("it reads a tensor that an inner layer has overwritten", inside=layer.path),
            )
    elif passes_on:
        for result in _tensors_in(cx, found):
            for ref in inputs:
                writes.link(result.view.storage, ref.view.storage)
    if _keeps_one_view(module):
        return _point_at(cx, layer, "output", found)
    if passes_on:
        cx.assign(layer.slot("output"), found)
        return found
    return _leave_result(cx, layer, "output", found, module)


def _has_fixed_length(layer: object) -> bool:
    """Whether a stock layer's list of outputs is as long as its own list of parts."""
    if not isinstance(layer, TorchObject):
        return False
    if layer.typename == "nn.Sequential":
        return any(map(_has_fixed_length, as_list(layer.get("modules"))[-1:]))
    if layer.typename == "nn.gModule":
        return at(layer, ("outnode", "data", "mapindex", 2)) is not None
    return layer.typename in ("nn.ConcatTable", "nn.ParallelTable")


def _leave_result(cx: Context, layer: Table, field: str, value: Value, module: nn.Module) -> Value:
    """A stock layer reuses its buffers. Whether one of the author's does is in its Lua."""
    cx.heap.fill(layer)
    is_stock = not any(isinstance(inner, Hosted) for inner in module.modules())
    if is_stock and isinstance(value, Ref):
        return _leave(cx, layer, field, value)
    reason = "it reads an earlier result of an inner layer that it has called again"
    for old in _tensors_in(cx, layer.get(field)):
        if not old.view.storage.is_input:
            writes.lose(cx, old, Unknown(reason, inside=layer.path))
    cx.assign(layer.slot(field), value)
    return value


def _sharing(module: nn.Module) -> tuple[bool, bool]:
    """Whether a layer writes into its input, and whether its output may be that input's memory."""
    if not isinstance(module, Container):
        sharing = getattr(module, "sharing", "copies")
        return sharing == "overwrites" or getattr(
            module, "writes_input", False
        ), sharing != "copies"
    found = list(map(_sharing, module))
    if module.origin.typename != "nn.Sequential":
        is_table = module.origin.typename in ("nn.ConcatTable", "nn.ParallelTable")
        return is_table and any(x for x, _ in found), is_table and any(x for _, x in found)
    overwrites = False
    for writes_input, passes_on in found:
        overwrites |= writes_input
        if not passes_on:
            return overwrites, False
    return overwrites, True


def hint_for(shim: Shim) -> InputHint:
    if getattr(shim, "takes_labels", False):
        return [None, Expected(ids=1)]
    return shim.expects(None)


def _note_ids(cx: Context, value: Value, hint: InputHint) -> None:
    value = cx.usable(value)
    if isinstance(value, Table):
        for i, item in enumerate(value.items()):
            _note_ids(cx, item, item_of(hint, i))
    elif isinstance(value, Ref) and isinstance(hint, Expected) and hint.ids:
        cx.ids.append((contents.value_of(cx, value), hint.ids))
