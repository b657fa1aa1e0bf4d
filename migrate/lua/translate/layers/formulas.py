"""Stock layers as formulas, for when the Lua changes one, or builds one while it runs."""

from collections.abc import Callable
from dataclasses import dataclass, field

from migrate.lua.ir.expressions import Hole
from migrate.lua.translate import numbers, tables
from migrate.lua.translate.choices import Slope
from migrate.lua.translate.context import Context
from migrate.lua.translate.tensors.arithmetic import spelling
from migrate.lua.translate.values import Num, Ref, Table, Value


@dataclass(frozen=True)
class Formula:
    """In a template {0} is the input, {1} the weight or the target, {2} the bias, {3} the
    gradient of the output, and the settings come after."""

    forward: str
    settings: list[Hole] = field(default_factory=list)
    # The gradients of the input, the weight and the bias. Autograd works out any that is missing.
    gradients: tuple[str, ...] = ()
    keeps_shape: bool = True


@dataclass(frozen=True)
class Layer:
    """A stock layer and its input."""

    cx: Context
    table: Table
    x: Ref

    def raw(self, key: str) -> Value:
        return self.cx.usable(tables.get(self.cx, self.table, key))

    def number(self, key: str, default: Num | None = None) -> Num:
        """A setting. One that an inner layer has saved is written in."""
        found = numbers.as_number(default if self.raw(key) is None else self.raw(key))
        is_inner = self.table is not self.cx.heap.own and self.table.path is not None
        return numbers.fixed(self.cx, found) if is_inner and numbers.is_setting(found) else found


Maker = Callable[[Layer], Formula | None]
FORMULAS: dict[str, Maker] = {}


def _formula(kinds: str) -> Callable[[Maker], Maker]:
    def add(make: Maker) -> Maker:
        for kind in kinds.split():
            assert kind not in FORMULAS, f"two formulas for {kind}"
            FORMULAS[kind] = make
        return make

    return add


def _always(kind: str, formula: Formula) -> None:
    _formula(kind)(lambda _: formula)


_always("ReLU", Formula("{0}.relu()", gradients=("{3} * ({0} > 0)",)))
_always("Tanh", Formula("{0}.tanh()", gradients=("{3} * (1 - {0}.tanh().square())",)))
_always(
    "Sigmoid", Formula("{0}.sigmoid()", gradients=("{3} * {0}.sigmoid() * (1 - {0}.sigmoid())",))
)
_LINEAR = (
    "{3} @ {1}",
    "{3}.reshape(-1, {1}.size(0)).t() @ {0}.reshape(-1, {1}.size(1))",
    "{3}.reshape(-1, {1}.size(0)).sum(0)",
)
_always("Linear", Formula("F.linear({0}, {1}, {2})", gradients=_LINEAR, keeps_shape=False))


@_formula("SpatialConvolution SpatialConvolutionMM")
def _convolution(layer: Layer) -> Formula:
    stride = layer.number("dH", 1), layer.number("dW", 1)
    padding = layer.number("padH", 0), layer.number("padW", 0)
    gradients = (
        "nn.grad.conv2d_input({0}.shape, {1}, {3}, {4}, {5})",
        "nn.grad.conv2d_weight({0}, {1}.shape, {3}, {4}, {5})",
        "{3}.sum((0, 2, 3))",
    )
    is_batch = len(layer.x.shape) == 4
    template = "F.conv2d({0}, {1}, {2}, {4}, {5})"
    return Formula(template, [stride, padding], gradients if is_batch else (), keeps_shape=False)


@_formula("Threshold")
def _threshold(layer: Layer) -> Formula:
    settings: list[Hole] = [layer.number("threshold"), layer.number("val")]
    return Formula("F.threshold({0}, {4}, {5})", settings, ("{3} * ({0} > {4})",))


@_formula("HardTanh Clamp")
def _hard_tanh(layer: Layer) -> Formula:
    settings: list[Hole] = [layer.number("min_val", -1), layer.number("max_val", 1)]
    return Formula("F.hardtanh({0}, {4}, {5})", settings, ("{3} * (({0} > {4}) & ({0} < {5}))",))


@_formula("LeakyReLU")
def _leaky(layer: Layer) -> Formula:
    slope = "torch.where({0} > 0, {3}, {3} * {4})"
    return Formula("F.leaky_relu({0}, {4})", [layer.number("negval")], (slope,))


@_formula("MulConstant")
def _scaled(layer: Layer) -> Formula:
    return Formula("{0} * {4}", [layer.number("constant_scalar")], ("{3} * {4}",))


@_formula("AddConstant")
def _shifted(layer: Layer) -> Formula | None:
    if isinstance(layer.raw("constant_scalar"), Ref):
        return None
    return Formula("{0} + {4}", [layer.number("constant_scalar")], ("{3}",))


@_formula("LookupTable")
def _lookup(layer: Layer) -> Formula | None:
    if layer.raw("maxNorm") or layer.raw("shouldScaleGradByFreq"):
        return None
    padding = numbers.fixed(layer.cx, layer.number("paddingValue", 0))
    template = "F.embedding({0}.long() - 1, {1}" + (", {4})" if padding else ")")
    return Formula(template, [padding - 1], ("torch.zeros_like({0})",), keeps_shape=False)


def _softmax(method: str, layer: Layer) -> Formula:
    layer.cx.asked_rank = True
    return Formula(f"{{0}}.{method}({{4}})", [1 - len(layer.x.shape) % 2])


_formula("SoftMax")(lambda layer: _softmax("softmax", layer))
_formula("LogSoftMax")(lambda layer: _softmax("log_softmax", layer))


def _loss(layer: Layer, each: str, slope: str) -> Formula:
    """A criterion that sums or averages a function of each element and its target."""
    if layer.raw("sizeAverage") is False:
        return Formula(f"{each}.sum()", gradients=(slope,))
    return Formula(f"{each}.mean()", gradients=(f"{slope} / {{0}}.numel()",))


@_formula("MSECriterion")
def _squared_error(layer: Layer) -> Formula:
    return _loss(layer, "({0} - {1}).square()", "2 * ({0} - {1})")


@_formula("AbsCriterion")
def _absolute_error(layer: Layer) -> Formula:
    rising = "torch.where({0} >= {1}, {0} - {1}, {1} - {0})"
    each = spelling(layer.cx, Slope.RISING_ABS, "({0} - {1}).abs()", rising)
    return _loss(layer, each, "torch.where({0} >= {1}, 1, -1).to({0}.dtype)")


@_formula("SmoothL1Criterion")
def _smooth_error(layer: Layer) -> Formula:
    return _loss(layer, "F.smooth_l1_loss({0}, {1}, reduction='none')", "({0} - {1}).clamp(-1, 1)")
