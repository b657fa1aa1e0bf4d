"""Calls of inner layers and of a stock parent. They stay calls, unless the Lua has changed them."""

import ast
from collections.abc import Callable
from typing import Any

from migrate.lua.repo import PASSES
from migrate.lua.translate import inner_layers, memory, numbers, operations, tables, views
from migrate.lua.translate.code import Expression, Untranslatable, code, name, node_of
from migrate.lua.translate.context import Context
from migrate.lua.translate.values import (
    Builtin,
    Content,
    Number,
    Ref,
    Sizes,
    Table,
    Unknown,
    items_of,
)

# A template for the forward pass, in which {0} is the input, {1} the weight or target and {2} the
# bias, and the values of its further holes.
Formula = tuple[str, list[Any]]

_FORWARD, _BACKWARD = (
    ("forward", "updateOutput"),
    ("backward", "updateGradInput", "accGradParameters"),
)


_STATISTICS = ("running_mean", "running_var")


def new_batch_norm(cx: Context, typename: str, size: Any, *settings: Any) -> Table:
    """Instance normalisations make one for each batch size."""
    eps, _, affine = [*settings, None, None, None][:3]
    layer = Table(eps=1e-5 if eps is None else eps, train=True)
    layer.typename = typename
    fills: dict[str, Any] = {"running_mean": 0, "running_var": 1}
    fills |= {} if affine is False else {"weight": None, "bias": 0, "gradWeight": 0, "gradBias": 0}
    for key, fill in fills.items():
        layer[key] = memory.ref_to(Content((numbers.whole(cx, size),), memory.FLOAT, fill=fill))
    return layer


def _formula(cx: Context, kind: str, layer: Table, x: Any) -> Formula | None:
    def field(key: str, default: Any = None) -> Any:
        found = tables.get(cx, layer, key)
        found = default if found is None else found
        return found if layer is cx.instance.own or not layer.path else numbers.fixed(cx, found)

    rank = len(memory.shape_of(x)) if isinstance(x, Ref) else 0
    mean = "mean" if "Criterion" not in kind or field("sizeAverage", True) else "sum"
    if kind in ("SpatialConvolution", "SpatialConvolutionMM"):
        window = [
            (field(f"{p}H", default), field(f"{p}W", default))
            for p, default in (("d", 1), ("pad", 0))
        ]
        return "F.conv2d({0}, {1}, {2}, {3}, {4})", window
    if kind.endswith("BatchNormalization") and isinstance(layer.get("train"), bool):
        # Such a layer serves for its sums. The witness tells if its statistics matter after all.
        kept = [None if layer["train"] else memory.value_of(cx, layer[key]) for key in _STATISTICS]
        normed = "F.batch_norm({0}, {3}, {4}, {1}, {2}, training={5}, eps={6})"
        is_called = layer.path is not None and not inner_layers.is_changed(cx, layer)
        return None if is_called else (normed, [*kept, layer["train"], field("eps")])
    if kind == "Threshold":
        return "F.threshold({0}, {3}, {4})", [field("threshold"), field("val")]
    if kind == "LookupTable" and not (field("maxNorm") or field("shouldScaleGradByFreq")):
        padding = numbers.fixed(cx, field("paddingValue", 0))
        return "F.embedding({0}.long() - 1, {1}" + (", {3})" if padding else ")"), [padding - 1]
    if kind in ("SoftMax", "LogSoftMax"):
        cx.asked_rank = True
        return f"{{0}}.{'softmax' if kind == 'SoftMax' else 'log_softmax'}({{3}})", [1 - rank % 2]
    template = {
        "Linear": "F.linear({0}, {1}, {2})",
        "ReLU": "{0}.relu()",
        "Tanh": "{0}.tanh()",
        "Sigmoid": "{0}.sigmoid()",
        "MSECriterion": f"({{0}} - {{1}}).square().{mean}()",
        "AbsCriterion": f"({{0}} - {{1}}).abs().{mean}()",
        "SmoothL1Criterion": f"F.smooth_l1_loss({{0}}, {{1}}, reduction={mean!r})",
    }.get(kind)
    return (template, []) if template and rank else None


def _holes(cx: Context, kind: str, layer: Table, x: Ref, target: Any) -> list[Expression]:
    if "Criterion" in kind:
        fitted = memory.fitted(cx, memory.read(cx, target), memory.shape_of(x))
        return [
            memory.value_of(cx, x),
            memory.realised(cx, memory.converted(cx, fitted, memory.FLOAT)),
            None,
        ]
    weights: list[Any] = [layer.get(key) for key in ("weight", "bias")]
    if "Convolution" in kind and len(memory.shape_of(weights[0])) == 2:
        window = (tables.get(cx, layer, key) for key in ("kH", "kW"))
        rows = memory.shape_of(weights[0])[0]
        weights[0] = Ref(view=views.view_of(cx, weights[0], rows, -1, *window))
    return [
        memory.value_of(cx, x),
        *(
            memory.value_of(cx, w) if isinstance(w, Ref) and memory.shape_of(w) else None
            for w in weights
        ),
    ]


def stock(cx: Context, typename: str, method: str, layer: Table, *given: Any) -> Any:
    """A method of a stock class, on an inner layer or on the translated object itself."""
    kind = typename.partition(".")[2]
    if kind in ("Module", "Criterion", "Container") and method in (*_FORWARD, *_BACKWARD):
        return _inherited(cx, kind, method, layer, *given)
    if method in ("forward", "backward") and layer is cx.instance.own and kind != "Sequential":
        return _inherited(
            cx, "Criterion" if "Criterion" in kind else "Module", method, layer, *given
        )
    if method in _FORWARD:
        return forward(cx, typename, layer, *given[:2])
    if method in _BACKWARD:
        return backward(cx, typename, method, layer, *given)
    if method == "resetSize":
        sizes = operations.sizes_in(cx, given)
        cx.set(layer, "size", Sizes(Table(enumerate(sizes, 1))))
        return layer
    if method in ("training", "evaluate") and "BatchNormalization" in kind and layer.path is None:
        cx.set(layer, "train", method == "training")
        return None
    if method == "setNumInputDims":
        cx.set(layer, "numInputDims", given[0])
        return layer
    if method in ("get", "size"):
        return (
            tables.get(cx, layer["modules"], given[0])
            if given
            else tables.length(cx, layer["modules"])
        )
    if method in ("type", "float", "double", "cuda"):
        return layer if given or method != "type" else f"torch.{cx.instance.kind}Tensor"
    raise Untranslatable(f"`{typename}:{method}` is not translated")


def _inherited(cx: Context, kind: str, method: str, layer: Table, *given: Any) -> Any:
    def run(other: str, *more: Any) -> Any:
        return [*cx.evaluator.method(layer, other, [*given[:2], *more]), None][0]

    if method == "forward":
        return run("updateOutput")
    if method == "backward" and kind == "Criterion":
        return run("updateGradInput")
    if method == "backward":
        run("updateGradInput")
        run("accGradParameters", given[2] if given[2:] and given[2] is not None else 1)
    return layer.get("output" if method == "updateOutput" else "gradInput")


def _leave(cx: Context, layer: Table, field: str, value: Any) -> Any:
    """A tensor goes into the layer's own buffer, which the author may hold."""
    old = layer.get(field)
    if (
        isinstance(old, Ref)
        and isinstance(value, Ref)
        and not value["view"].steps
        and layer is cx.instance.own
    ):
        cx.set(old, "view", value["view"])
        return old
    cx.set(layer, field, value)
    return value


def forward(cx: Context, typename: str, layer: Table, x: Any, target: Any = None) -> Any:
    kind, instance = typename.partition(".")[2], cx.instance
    is_loss, is_stock = "Criterion" in kind or kind == "L1Cost", not instance.is_custom(typename)
    is_changed = (layer is not instance.own and inner_layers.is_changed(cx, layer)) or (
        inner_layers.is_opened(cx, layer) and (kind in _OPENED or layer is not instance.own)
    )
    is_inner = layer is not instance.own and not is_changed and layer.path is not None
    formula = (
        _formula(cx, kind, layer, x)
        if is_stock and not (is_inner and layer.get("weight"))
        else None
    )
    if formula and typename.startswith("cudnn.") and "SoftMax" in kind:
        formula = None
    if formula:
        node = code(formula[0], *_holes(cx, kind, layer, x, target), *formula[1])
        result: Any = (
            memory.scalar(cx, node)
            if is_loss
            else memory.ref_to(
                memory.held(
                    cx,
                    node,
                    None if layer.get("weight") and "Batch" not in kind else memory.shape_of(x),
                )
            )
        )
        if layer.get("inplace") is True:
            result = memory.write(cx, x, memory.read(cx, result))
    elif is_stock and (
        kind == "Identity"
        or (kind in _OPENED and not is_inner and (is_changed or layer.path is None))
    ):
        result = _OPENED[kind](cx, layer, x)
    elif is_changed or layer.path is None:
        raise Untranslatable(f"it makes or changes its {typename} while it runs")
    else:
        result = _called(cx, typename, layer, [x, target] if is_loss else [x])
    return _leave(cx, layer, "output", result)


def _called(cx: Context, typename: str, layer: Table, given: list[Any]) -> Any:
    child, arguments = cx.instance.child(layer, typename), [tables.to_python(cx, x) for x in given]
    hint = cx.instance.hint_for(layer)
    if cx.plan.is_function:
        kept = cx.bind(code("Pass({0}, *{1})", child, arguments), f"{hint}_pass")
        cx.set(layer, "(pass)", Number(kept, cx.example(kept)))
        node = cx.bind(code("{0}.output", kept))
    else:
        node = cx.bind(code("{0}(*{1})", child, arguments))
    for inner in inner_layers.layers_inside(cx, layer):
        cx.set(
            inner, "output", Unknown("it reads the output of a layer inside a graph", layer.path)
        )
    return tables.from_python(cx, node)


def _sequence(cx: Context, layer: Table, x: Any) -> Any:
    for child in items_of(layer["modules"]):
        x = cx.evaluator.method(child, "updateOutput", [x])[0]
    return x


def _each(pick: Callable[..., Any]) -> Callable[..., Any]:
    def run(cx: Context, layer: Table, x: Any) -> Table:
        children = enumerate(items_of(layer["modules"]), 1)
        return Table(
            {
                i: cx.evaluator.method(child, "updateOutput", [pick(cx, x, i)])[0]
                for i, child in children
            }
        )

    return run


def _view(cx: Context, layer: Table, x: Ref) -> Ref:
    """nn.View adds a batch axis if there is room for one."""
    sizes, shape = items_of(layer["size"].items), memory.shape_of(x)
    rank = numbers.fixed(cx, tables.get(cx, layer, "numInputDims")) or len(shape)
    known = memory.numel(tuple(size for size in sizes if numbers.example(size) > 0) or (1,))
    cx.asked_rank = True
    if -1 in memory.counts(tuple(sizes)):
        batch = [numbers.product(cx, shape[:-rank])] if len(shape) > rank else []
    else:
        batch = [-1] if memory.numel(shape) > known or len(shape) > rank else []
    return Ref(view=views.view_of(cx, x, *batch, *sizes))


_OPENED: dict[str, Callable[..., Any]] = {
    "Identity": lambda cx, layer, x: x,
    "Sequential": _sequence,
    "ParallelTable": _each(tables.get),
    "ConcatTable": _each(lambda cx, x, i: x),
    "View": _view,
}


def _derivative(
    cx: Context, template: str, holes: list[Any], which: int, grad: Expression
) -> Expression:
    """The gradient for the input, the weight or the bias of a formula."""
    is_batch = cx.example(holes[0]).dim() == 4
    written: Any = {
        "F.linear({0}, {1}, {2})": [
            "{9} @ {1}",
            "{9}.reshape(-1, {1}.size(0)).t() @ {0}.reshape(-1, {1}.size(1))",
            "{9}.reshape(-1, {1}.size(0)).sum(0)",
        ],
        "F.conv2d({0}, {1}, {2}, {3}, {4})": [
            is_batch and "nn.grad.conv2d_input({0}.shape, {1}, {9}, {3}, {4})",
            is_batch and "nn.grad.conv2d_weight({0}, {1}.shape, {9}, {3}, {4})",
            "{9}.sum((0, 2, 3))" if is_batch else "{9}.sum((1, 2))",
        ],
        "F.smooth_l1_loss({0}, {1}, reduction='sum')": ["({0} - {1}).clamp(-1, 1)"],
        "F.smooth_l1_loss({0}, {1}, reduction='mean')": ["({0} - {1}).clamp(-1, 1) / {0}.numel()"],
        "({0} - {1}).square().mean()": ["2 * ({0} - {1}) / {0}.numel()"],
        "({0} - {1}).square().sum()": ["2 * ({0} - {1})"],
        "({0} - {1}).abs().mean()": [
            "torch.where({0} >= {1}, 1, -1) * {0}.new_tensor(1 / {0}.numel())"
        ],
        "{0}.relu()": ["{9} * ({0} > 0)"],
    }.get(template)
    if written and written[which]:
        return code(written[which], *[*holes, *[None] * 9][:9], grad)
    function = code(
        "lambda value: {0}", code(template, *holes[:which], name("value"), *holes[which + 1 :])
    )
    if grad is None:
        return code("torch.func.grad({0})({1})", function, holes[which])
    return code("torch.func.vjp({0}, {1})[1]({2})[0]", function, holes[which], grad)


def backward(
    cx: Context, typename: str, method: str, layer: Table, x: Any, second: Any, scale: Any = None
) -> Any:
    kind = typename.partition(".")[2]
    is_loss, kept = "Criterion" in kind or kind == "L1Cost", layer.get("(pass)")
    formula = None if kept or cx.instance.is_custom(typename) else _formula(cx, kind, layer, x)
    if kind == "Identity":
        return _leave(cx, layer, "gradInput", second)
    if kind == "Sequential" and not kept:
        children = items_of(layer["modules"])
        for child, before in reversed(list(zip(children, [None, *children], strict=False))):
            given = cx.evaluator.method(
                child, method, [before["output"] if before else x, second, scale]
            )
            second = child.get("gradInput") if method == "accGradParameters" else given[0]
        return _leave(cx, layer, "gradInput", second)
    if kind == "View" and not kept:
        return _leave(
            cx, layer, "gradInput", Ref(view=views.view_of(cx, second, *memory.shape_of(x)))
        )
    if formula:
        holes = [*_holes(cx, kind, layer, x, second), *formula[1]]
        shape = tuple(cx.example(code(formula[0], *holes)).shape)
        grad = (
            None
            if is_loss
            else memory.realised(cx, memory.fitted(cx, memory.read(cx, second), shape))
        )
        for which, total in (
            ((1, "gradWeight"), (2, "gradBias"))
            if method != "updateGradInput" and not is_loss
            else ()
        ):
            if holes[which] is not None and isinstance(layer.get(total), Ref):
                term = memory.ref_to(
                    memory.held(cx, _derivative(cx, formula[0], holes, which, grad))
                )
                operations.call(
                    cx, "add", True, [layer[total], 1 if scale is None else scale, term]
                )
        if method == "accGradParameters":
            return None
        if kind == "LookupTable":
            return _leave(
                cx,
                layer,
                "gradInput",
                memory.ref_to(Content(memory.shape_of(x), memory.FLOAT, fill=0)),
            )
        found = memory.held(cx, _derivative(cx, formula[0], holes, 0, grad), memory.shape_of(x))
        return _leave(cx, layer, "gradInput", memory.ref_to(found))
    if not kept:
        _called(cx, typename, layer, [x, second] if is_loss else [x])
        kept = layer["(pass)"]
    grad = node_of(None) if is_loss else tables.to_python(cx, second)
    if method != "updateGradInput" and not is_loss and inner_layers.has_parameters(layer):
        scales = [] if scale is None or scale == 1 else [scale]
        adding = code("{0}.add_gradients({1}, {2}, *{3})", kept, name(cx.totals), grad, scales)
        cx.block.append(ast.Expr(adding))
    if method == "accGradParameters":
        return None
    found = tables.from_python(cx, cx.bind(code("{0}.input_gradient({1})", kept, grad)))
    return _leave(cx, layer, "gradInput", found)


def kernel(cx: Context, symbol: str, given: list[Any]) -> None:
    """The kernels of THNN that the sandbox serves too."""
    kind, _, method = symbol.partition("_")
    if kind in ("SoftMax", "LogSoftMax", "Tanh", "Sigmoid") and isinstance(given[0], Ref):
        if method == "updateOutput":
            memory.put(cx, given[1], memory.read(cx, forward(cx, f"nn.{kind}", Table(), given[0])))
        else:
            memory.put(
                cx,
                given[2],
                memory.read(cx, backward(cx, f"nn.{kind}", method, Table(), *given[:2])),
            )
        return
    if kind != "SpatialConvolutionMM":
        raise Untranslatable(f"it calls {symbol}, which is C or CUDA code")
    layer = Table(zip(("kW", "kH", "dW", "dH", "padW", "padH"), given[6:12], strict=True))
    if method == "updateOutput":
        layer.update(
            {key: x for key, x in (("weight", given[2]), ("bias", given[3])) if x is not None}
        )
        memory.put(cx, given[1], memory.read(cx, forward(cx, f"nn.{kind}", layer, given[0])))
    elif method == "updateGradInput":
        layer["weight"] = given[3]
        memory.put(
            cx, given[2], memory.read(cx, backward(cx, f"nn.{kind}", method, layer, *given[:2]))
        )
    else:
        for key, total in (("Weight", given[2]), ("Bias", given[3])):
            layer.update(
                {
                    f"grad{key}": total,
                    key.lower(): memory.ref_to(
                        Content(memory.shape_of(total), memory.FLOAT, fill=0)
                    ),
                }
            )
        backward(cx, f"nn.{kind}", method, layer, given[0], given[1], given[12])


def intercept(cx: Context, table: Table, method: str) -> Builtin | None:
    """An inner layer of the author's is called too, and is translated by itself."""
    if method not in PASSES or table is cx.instance.own:
        return None
    if not (table.typename and cx.instance.is_custom(table.typename)):
        return None
    if (
        table.path is None
        or inner_layers.is_changed(cx, table)
        or inner_layers.is_opened(cx, table)
    ):
        return None
    if method in ("forward", "updateOutput"):
        return Builtin(method, lambda cx, *given: forward(cx, table.typename or "", *given[:3]))
    return Builtin(method, lambda cx, *given: backward(cx, table.typename or "", method, *given))
