"""The passes of a stock layer that is evaluated in place, and not called."""

import ast
from collections.abc import Callable

from migrate.lua.ir.expressions import Hole, code, name
from migrate.lua.ir.statements import Effect
from migrate.lua.translate import numbers, operators, tables
from migrate.lua.translate.context import Context
from migrate.lua.translate.control import branches
from migrate.lua.translate.failures import Untranslatable
from migrate.lua.translate.layers.formulas import FORMULAS, Formula, Layer
from migrate.lua.translate.tensors import contents, rules, shapes, views, writes
from migrate.lua.translate.values import FLOAT, Content, Num, Ref, Sizes, Table, Unknown, Value

CONTAINERS = ("Sequential", "ParallelTable", "ConcatTable")
BATCH_NORMS = ("BatchNormalization", "SpatialBatchNormalization", "VolumetricBatchNormalization")
_STATISTICS = ("running_mean", "running_var")


def as_tensor(cx: Context, value: Value) -> Ref:
    if not isinstance(found := cx.usable(value), Ref) or not found.shape:
        raise Untranslatable("it gives a stock layer something that is no tensor")
    return found


def has_formula(kind: str) -> bool:
    return kind in (*FORMULAS, *CONTAINERS, *BATCH_NORMS, "Identity", "View", "Dropout")


def new_batch_norm(cx: Context, typename: str, given: list[Value]) -> Table:
    """Instance normalisations make one for each batch size."""
    size, eps, momentum, affine = [*map(cx.usable, given), None, None, None][:4]
    layer = Table()
    layer.typename = typename
    fields: dict[str, Value] = {"eps": eps or 1e-5, "momentum": momentum or 0.1, "train": True}
    fills: dict[str, Num | None] = {"running_mean": 0, "running_var": 1}
    if affine is not False:
        fills |= {"weight": None, "bias": 0, "gradWeight": 0, "gradBias": 0}
    for key, fill in fills.items():
        shape = (numbers.whole(cx, numbers.as_number(size, "a size")),)
        fields[key] = contents.ref_to(Content(shape, FLOAT, fill=fill))
    for key, value in fields.items():
        layer.slot(key).held = value
    return layer


def _weights(cx: Context, kind: str, layer: Table) -> list[ast.expr | None]:
    found = [cx.usable(tables.get(cx, layer, key)) for key in ("weight", "bias")]
    if isinstance(weight := found[0], Ref) and "Convolution" in kind and len(weight.shape) == 2:
        window = (numbers.as_number(tables.get(cx, layer, key)) for key in ("kH", "kW"))
        found[0] = Ref(views.view_of(cx, weight, weight.shape[0], -1, *window))
    return [contents.value_of(cx, x) if isinstance(x, Ref) and x.shape else None for x in found]


def _holes(cx: Context, kind: str, layer: Table, x: Ref, target: Value) -> list[Hole]:
    if target is None:
        return [contents.value_of(cx, x), *_weights(cx, kind, layer)]
    fitted = contents.fitted(cx, contents.read(cx, as_tensor(cx, target)), x.shape)
    return [
        contents.value_of(cx, x),
        contents.materialise(cx, contents.converted(cx, fitted, FLOAT)),
        None,
    ]


def formula_for(cx: Context, kind: str, layer: Table, x: Value) -> Formula | None:
    x = cx.usable(x)
    if kind not in FORMULAS or not isinstance(x, Ref) or not x.shape:
        return None
    return FORMULAS[kind](Layer(cx, layer, x))


def forward(cx: Context, kind: str, layer: Table, x: Value, target: Value) -> Value:
    """`target` is None unless it is a criterion."""
    if kind == "Identity":
        return x
    if kind in CONTAINERS:
        return _container(cx, kind, layer, x)
    x = as_tensor(cx, x)
    if kind == "View":
        return _view(cx, layer, x)
    if kind == "Dropout":
        return _dropout(cx, layer, x)
    if kind in BATCH_NORMS:
        return _in_each_mode(
            cx, layer, lambda is_training: _batch_norm(cx, kind, layer, x, is_training)
        )
    if (formula := formula_for(cx, kind, layer, x)) is None:
        raise Untranslatable(f"it makes or changes its {kind} while it runs")
    if kind == "LookupTable":
        cx.ids.append(
            (contents.value_of(cx, x), shapes.counts(as_tensor(cx, layer.get("weight")).shape)[0])
        )
    return _applied(cx, formula, _holes(cx, kind, layer, x, target), x, is_loss=target is not None)


def _applied(
    cx: Context, formula: Formula, holes: list[Hole], x: Ref, *, is_loss: bool = False
) -> Value:
    node = code(formula.forward, *holes, None, *formula.settings)
    if is_loss:
        return contents.scalar(cx, node)
    return contents.ref_to(contents.emit_value(cx, node, x.shape if formula.keeps_shape else None))


def _children(cx: Context, layer: Table) -> list[Value]:
    modules = cx.usable(tables.get(cx, layer, "modules"))
    if not isinstance(modules, Table):
        raise Untranslatable("a container has no list of modules")
    return [modules.get(key) for key in tables.keys(cx, modules)]


def _container(cx: Context, kind: str, layer: Table, x: Value) -> Value:
    outputs = []
    for i, child in enumerate(_children(cx, layer), 1):
        given = cx.caller.index(x, i) if kind == "ParallelTable" else x
        outputs.append(cx.caller.method(child, "updateOutput", [given])[0])
        x = outputs[-1] if kind == "Sequential" else x
    return x if kind == "Sequential" else Table(outputs)


def _view(cx: Context, layer: Table, x: Ref) -> Ref:
    """nn.View adds a batch axis if there is room for one."""
    if not isinstance(saved := cx.usable(tables.get(cx, layer, "size")), Sizes):
        raise Untranslatable("a View has no sizes")
    sizes, cx.asked_rank = rules.sizes_in(cx, [saved]), True
    given = cx.usable(tables.get(cx, layer, "numInputDims"))
    rank = int(numbers.fixed(cx, numbers.as_number(given or len(x.shape))))
    batch: list[Num] = []
    if -1 in shapes.counts(sizes):
        batch = [numbers.times(cx, *x.shape[:-rank])] if len(x.shape) > rank else []
    elif shapes.numel(x.shape) > shapes.numel(sizes) or len(x.shape) > rank:
        batch = [-1]
    return Ref(views.view_of(cx, x, *batch, *sizes))


def _in_each_mode(cx: Context, layer: Table, run: Callable[[bool], Value]) -> Value:
    mode = operators.truth(cx, tables.get(cx, layer, "train"))
    if isinstance(mode, bool):
        return run(mode)
    return branches.branch(cx, mode, lambda: [run(True)], lambda: [run(False)], None)[0]


def _dropout(cx: Context, layer: Table, x: Ref) -> Value:
    settings = Layer(cx, layer, x)
    if settings.raw("v2") is not True or settings.raw("stochastic_inference"):
        raise Untranslatable("it changes a Dropout of the old kind while it runs")
    mode = operators.truth(cx, tables.get(cx, layer, "train"))
    ones = code("torch.ones_like({0})", contents.value_of(cx, x))
    node = code("F.dropout({0}, {1}, {2})", ones, settings.number("p"), mode)
    noise = contents.ref_to(contents.emit_value(cx, node, x.shape, effects=Effect.DRAWS), "noise")
    cx.assign(layer.slot("noise"), noise)
    return rules.function(cx, "cmul", x, noise)


def _normalising(cx: Context, layer: Table, x: Ref, is_training: bool) -> Formula:
    settings = Layer(cx, layer, x)
    kept = [
        None if is_training else contents.value_of(cx, as_tensor(cx, settings.raw(key)))
        for key in _STATISTICS
    ]
    template = "F.batch_norm({0}, {4}, {5}, {1}, {2}, training={6}, eps={7})"
    return Formula(template, [*kept, is_training, settings.number("eps")])


def _batch_norm(cx: Context, kind: str, layer: Table, x: Ref, is_training: bool) -> Value:
    found = _applied(
        cx, _normalising(cx, layer, x, is_training), _holes(cx, kind, layer, x, None), x
    )
    for key, method in zip(_STATISTICS, ("mean", "var"), strict=True):
        statistic = as_tensor(cx, tables.get(cx, layer, key))
        if is_training and layer.path is None:
            writes.lose(
                cx, statistic, Unknown("it reads the statistics of a layer that it has built")
            )
        elif is_training:
            axes, momentum = (0, *range(2, len(x.shape))), Layer(cx, layer, x).number("momentum")
            batch = code(f"{{0}}.{method}({{1}})", contents.value_of(cx, x), axes)
            node = code("{0}.lerp({1}, {2})", contents.value_of(cx, statistic), batch, momentum)
            writes.write(cx, statistic, contents.emit_value(cx, node, statistic.shape))
    return found


def backward(
    cx: Context, kind: str, method: str, layer: Table, given: list[Value], *, is_loss: bool
) -> Value:
    """`given` is the input, the gradient of the output or the target, and the scale."""
    x, second, scale = given
    if kind == "Identity":
        return second
    if kind == "Sequential":
        return _back_through(cx, method, _children(cx, layer), given)
    if kind in CONTAINERS:
        return _back_through_each(cx, kind, method, _children(cx, layer), given)
    x = as_tensor(cx, x)
    if kind == "View":
        return Ref(views.view_of(cx, as_tensor(cx, second), *x.shape))
    if kind == "Dropout":
        return rules.function(
            cx, "cmul", cx.usable(second), cx.usable(tables.get(cx, layer, "noise"))
        )

    def run(formula: Formula | None) -> Value:
        if formula is None:
            raise Untranslatable(f"it makes or changes its {kind} while it runs")
        holes = _holes(cx, kind, layer, x, second if is_loss else None)
        holes += [None if is_loss else _gradient_for(cx, formula, holes, second), *formula.settings]
        if method != "updateGradInput" and not is_loss:
            _accumulate(cx, layer, formula, holes, 1 if scale is None else scale)
        if method == "accGradParameters":
            return None
        return contents.ref_to(contents.emit_value(cx, _derivative(formula, holes, 0), x.shape))

    if kind in BATCH_NORMS:
        return _in_each_mode(
            cx, layer, lambda is_training: run(_normalising(cx, layer, x, is_training))
        )
    return run(formula_for(cx, kind, layer, x))


def _gradient_for(cx: Context, formula: Formula, holes: list[Hole], gradient: Value) -> ast.expr:
    shape = tuple(cx.examples.tensor(code(formula.forward, *holes, None, *formula.settings)).shape)
    content = contents.read(cx, as_tensor(cx, gradient))
    if shapes.counts(content.shape) != shape:
        raise Untranslatable("it gives a stock layer a gradient of another shape than its output")
    return contents.materialise(cx, content)


def _accumulate(
    cx: Context, layer: Table, formula: Formula, holes: list[Hole], scale: Value
) -> None:
    for which, key in ((1, "gradWeight"), (2, "gradBias")):
        total = cx.usable(tables.get(cx, layer, key))
        if holes[which] is not None and isinstance(total, Ref) and total.shape:
            term = contents.ref_to(contents.emit_value(cx, _derivative(formula, holes, which)))
            rules.method(cx, "add", total, cx.usable(scale), term)


def _derivative(formula: Formula, holes: list[Hole], which: int) -> ast.expr:
    """The gradient of the input, the weight or the bias."""
    if which < len(formula.gradients):
        return code(formula.gradients[which], *holes)
    body = code(formula.forward, *holes[:which], name("value"), *holes[which + 1 :])
    return code("torch.func.vjp(lambda value: {0}, {1})[1]({2})[0]", body, holes[which], holes[3])


def _back_through(cx: Context, method: str, children: list[Value], given: list[Value]) -> Value:
    x, gradient, scale = given
    for i, child in reversed(list(enumerate(children))):
        before = cx.caller.index(children[i - 1], "output") if i else x
        found = cx.caller.method(child, method, [before, gradient, scale])
        gradient = (
            cx.caller.index(child, "gradInput") if method == "accGradParameters" else found[0]
        )
    return gradient


def _back_through_each(
    cx: Context, kind: str, method: str, children: list[Value], given: list[Value]
) -> Value:
    x, gradient, scale = given
    found = []
    for i, child in enumerate(children, 1):
        own = cx.caller.index(x, i) if kind == "ParallelTable" else x
        found += cx.caller.method(child, method, [own, cx.caller.index(gradient, i), scale])[:1]
    if kind == "ParallelTable" or method == "accGradParameters":
        return Table(found)
    total = rules.method(cx, "clone", as_tensor(cx, found[0]))
    for term in found[1:]:
        rules.method(cx, "add", total, as_tensor(cx, term))
    return total
