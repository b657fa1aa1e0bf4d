"""The kernels of THNN that authors called themselves, and that the sandbox serves too."""

from migrate.lua.translate.context import Context
from migrate.lua.translate.failures import Untranslatable
from migrate.lua.translate.layers import stock
from migrate.lua.translate.tensors import contents, writes
from migrate.lua.translate.values import FLOAT, Content, Ref, Table, Value

_WINDOW = ("kW", "kH", "dW", "dH", "padW", "padH")
# For each kernel and pass, what its arguments are.
_ACTIVATION = {"updateOutput": ("x", "result"), "updateGradInput": ("x", "gradient", "result")}
_SIGNATURES = {
    **dict.fromkeys(("SoftMax", "LogSoftMax", "Tanh", "Sigmoid"), _ACTIVATION),
    "SpatialConvolutionMM": {
        "updateOutput": ("x", "result", "weight", "bias", "", "", *_WINDOW),
        "updateGradInput": ("x", "gradient", "result", "weight", "", "", *_WINDOW),
        "accGradParameters": ("x", "gradient", "gradWeight", "gradBias", "", "", *_WINDOW, "scale"),
    },
}


def call(cx: Context, symbol: str, arguments: list[Value]) -> None:
    kind, _, method = symbol.partition("_")
    names = _SIGNATURES.get(kind, {}).get(method)
    if names is None or not isinstance([*arguments, None][0], Ref):
        raise Untranslatable(f"it calls {symbol}, which is C or CUDA code")
    given, layer = dict(zip(names, arguments, strict=False)), Table()
    for key, value in given.items():
        layer.slot(key).held = value
    for key, total in (("weight", "gradWeight"), ("bias", "gradBias")):
        if isinstance(sums := given.get(total), Ref):  # its gradient needs only its shape
            layer.slot(key).held = contents.ref_to(Content(sums.shape, FLOAT, fill=0))
    if method == "updateOutput":
        found = stock.forward(cx, kind, layer, given["x"], None)
    else:
        operands = [given.get(key) for key in ("x", "gradient", "scale")]
        found = stock.backward(cx, kind, method, layer, operands, is_loss=False)
    if isinstance(result := given.get("result"), Ref):
        writes.put(cx, result, contents.read(cx, stock.as_tensor(cx, found)))
