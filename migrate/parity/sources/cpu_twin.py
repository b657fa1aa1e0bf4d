"""A copy of a GPU-saved model that a CPU-only Torch7 can load and run.

Each cudnn layer becomes its equivalent in nn. The copy is made from the file's own fields and not
from the shims, since the recording is to be evidence about those.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from migrate.loaders.objects import IdentityKey, LuaFunction, TorchObject
from migrate.loaders.tensors import mark_as_storage
from migrate.parity.capture.trace import Trace
from migrate.shims.fields import as_list

_WHOLE_SAMPLE = ("cudnn.SoftMax", "cudnn.LogSoftMax")


class NoTwin(Exception):
    """The text names the layer, and says why nn has no equivalent."""


def make_cpu_twin(model: TorchObject) -> None:
    """Rewrites `model` in place, so that whatever shared a layer or a weight still does."""
    pending: list[Any] = [model]
    # The values are kept, so that no other takes their id.
    seen: dict[int, Any] = {}
    widened: dict[tuple[Any, ...], tuple[Tensor, Tensor]] = {}

    def on_cpu(value: Any) -> Any:
        if isinstance(value, Tensor) and value.dtype == torch.float16:
            place = value.data_ptr() or id(value), value.shape, value.stride()
            return widened.setdefault(place, (value, value.float()))[1]
        if isinstance(value, str) and value.startswith("torch.Cuda"):
            element = value.removeprefix("torch.Cuda").removesuffix("Tensor")
            return f"torch.{'Float' if element in ('', 'Half') else element}Tensor"
        pending.append(value)
        return value

    layers = []
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, TorchObject):
            layers.append(value)
            if value.typename in ("nn.DataParallelTable", "nn.GPU"):
                _unwrap(value)
            pending.append(value.fields)
        elif isinstance(value, LuaFunction):
            pending.append(value.upvalues)
        elif isinstance(value, list):
            value[:] = map(on_cpu, value)
        elif isinstance(value, dict):
            pending += [key.value if isinstance(key, IdentityKey) else key for key in value]
            value.update({key: on_cpu(item) for key, item in value.items()})
    for layer in layers:
        if layer.typename.startswith("cudnn."):
            _rewrite(layer)
        elif "LookupTable" in layer.typename:
            # These buffers have other types on the CPU, where Torch7 makes them anew.
            for name in ("_count", "_input", "_sorted", "_indices"):
                layer.fields.pop(name, None)


def check_twin_was_faithful(trace: Trace) -> None:
    """For the equivalents that hold only for some shapes, which the recording now shows."""
    for call in (trace.root, *trace.calls):
        if call.typename in _WHOLE_SAMPLE:
            shape = call.inputs[0].value.shape
            if len(shape) > 2 and shape[-2:].numel() > 1:
                raise NoTwin(f"{call.typename} normalises a whole image, and nn only each pixel")


def _unwrap(wrapper: TorchObject) -> None:
    """The other modules are replicas of the first."""
    if not isinstance(wrapper.get("modules"), list | dict):
        raise NoTwin(f"{wrapper.typename} lacks the field 'modules'")
    _become(wrapper, _layer("nn.Sequential", modules=as_list(wrapper["modules"])[:1]))


def _rewrite(layer: TorchObject) -> None:
    name = layer.typename.removeprefix("cudnn.")
    if name not in _EQUIVALENTS:
        raise NoTwin(f"nn has no equivalent of {layer.typename}")
    plain = TorchObject(f"nn.{name}", dict(layer.fields), layer.version)
    try:
        _become(layer, _EQUIVALENTS[name](plain))
    except KeyError as error:
        raise NoTwin(f"{layer.typename} lacks the field {error}") from None
    except (RuntimeError, TypeError, ValueError) as error:
        raise NoTwin(f"the fields of {layer.typename} do not fit together") from error


def _become(layer: TorchObject, twin: TorchObject) -> None:
    # The recorder reports the layer under this name.
    twin["emulates"] = layer.typename
    layer.typename, layer.fields, layer.version = twin.typename, twin.fields, twin.version
    layer.extras = []


def _layer(typename: str, **fields: Any) -> TorchObject:
    return TorchObject(typename, _buffers(torch.empty(0), "output", "gradInput") | fields)


def _buffers(like: Tensor, *names: str) -> dict[str, Any]:
    return {name: like.new_empty(0) for name in names}


def _sizes() -> Tensor:
    return mark_as_storage(torch.zeros(1, dtype=torch.int64))


def _as_one_layer(whole: TorchObject, *modules: TorchObject) -> TorchObject:
    """`modules` hold views of the weights of `whole`, which are what the recorder saves."""
    names = ("weight", "bias", "gradWeight", "gradBias")
    weights = {name: whole[name] for name in names if name in whole}
    return _layer("nn.Sequential", modules=list(modules), isOneLayer=True, **weights)


def _with(typename: str | None = None, **fields: Any) -> Callable[[TorchObject], TorchObject]:
    return lambda layer: TorchObject(
        typename or layer.typename, layer.fields | fields, layer.version
    )


def _axes(layer: TorchObject) -> str:
    return "THW" if "Volumetric" in layer.typename else "HW"


def _with_gradients(layer: TorchObject) -> TorchObject:
    for name, gradient in (("weight", "gradWeight"), ("bias", "gradBias")):
        if name in layer:
            layer[gradient] = torch.zeros_like(layer[name])
    return layer


def _convolution(layer: TorchObject) -> TorchObject:
    axes, groups = _axes(layer), layer.get("groups", 1)
    # Early files label the kernel's axes the other way round, but hold the same numbers.
    kernel = [layer[f"k{axis}"] for axis in axes]
    layer["weight"] = layer["weight"].reshape(len(layer["weight"]), -1, *kernel)
    layer.fields = {f"pad{axis}": 0 for axis in axes} | layer.fields
    _with_gradients(layer)
    if groups == 1:
        return layer
    planes = {name: layer[name] // groups for name in ("nInputPlane", "nOutputPlane")}
    planes["groups"] = 1
    width, branches = planes["nInputPlane"], []
    for group in range(groups):
        names = (name for name in ("weight", "bias", "gradWeight", "gradBias") if name in layer)
        part = layer.fields | planes | {name: layer[name].chunk(groups)[group] for name in names}
        own = _buffers(layer["weight"], "output", "gradInput", "finput", "fgradInput")
        channels = _layer(
            "nn.Narrow", dimension=-len(axes) - 1, index=group * width + 1, length=width
        )
        convolution = TorchObject(layer.typename, part | own, layer.version)
        branches.append(_layer("nn.Sequential", modules=[channels, convolution]))
    join = _layer(
        "nn.JoinTable", dimension=1, nInputDims=len(axes) + 1, size=_sizes(), gradInput={}
    )
    join["output"] = layer["weight"].new_empty(0)
    return _as_one_layer(layer, _layer("nn.ConcatTable", modules=branches, output={}), join)


def _temporal_convolution(layer: TorchObject) -> TorchObject:
    """cudnn sees a sequence as an image whose height is time."""
    layer["weight"] = layer["weight"].flatten(1)
    layer.fields |= {"kW": layer["kH"], "dW": layer["dH"]}
    _with_gradients(layer)
    if not (padding := layer.get("padH", 0)):
        return layer

    def padded_by(pad: int) -> TorchObject:
        own = _buffers(layer["weight"], "output", "gradInput") | {"outputSize": _sizes()}
        return _layer("nn.Padding", dim=1, nInputDim=2, pad=pad, value=0, index=1, **own)

    return _as_one_layer(layer, padded_by(-padding), padded_by(padding), layer)


def _pooling(layer: TorchObject) -> TorchObject:
    axes = _axes(layer)
    defaults = {f"pad{axis}": 0 for axis in axes} | {"ceil_mode": False, "divide": True}
    layer.fields = defaults | layer.fields | {"count_include_pad": True}
    is_padded = any(layer[f"pad{axis}"] for axis in axes)
    if layer.typename == "nn.VolumetricAveragePooling" and (is_padded or layer["ceil_mode"]):
        raise NoTwin("cudnn.VolumetricAveragePooling has padding or ceil mode, which nn ignores")
    overshoots = any(layer[f"pad{a}"] + layer[f"d{a}"] > layer[f"k{a}"] for a in axes)
    if layer["ceil_mode"] and is_padded and overshoots:
        raise NoTwin("cudnn's pooling keeps a last window in the padding, which nn drops")
    # Older versions of the class stand for older rules of rounding.
    layer.version = 2 if layer.typename == "nn.VolumetricMaxPooling" else layer.version
    return layer


def _softmax(layer: TorchObject) -> TorchObject:
    if "Spatial" in layer.typename and "INSTANCE" in layer.get("mode", ""):
        raise NoTwin("a cudnn softmax normalises a whole image, and nn only each pixel")
    is_log = "Log" in layer.typename or layer.get("algorithm") == "CUDNN_SOFTMAX_LOG"
    return _with("nn.LogSoftMax" if is_log else "nn.SoftMax")(layer)


_EQUIVALENTS: dict[str, Callable[[TorchObject], TorchObject]] = {
    "ReLU": _with(threshold=0, val=0),
    "ClippedReLU": lambda layer: _with("nn.HardTanh", min_val=0, max_val=layer["ceiling"])(layer),
    "Tanh": _with(),
    "Sigmoid": _with(),
    "SpatialCrossMapLRN": lambda layer: _with(k=layer.get("K", layer.get("k", 1)))(layer),
    "TemporalConvolution": _temporal_convolution,
    **{f"{space}BatchNormalization": _with() for space in ("", "Spatial", "Volumetric")},
    **{f"{space}{log}SoftMax": _softmax for space in ("", "Spatial") for log in ("", "Log")},
    **{
        f"{space}{kind}Convolution": _convolution
        for space in ("Spatial", "Volumetric")
        for kind in ("", "Dilated", "Full")
    },
    **{
        f"{space}{kind}Pooling": _pooling
        for space in ("Spatial", "Volumetric")
        for kind in ("Max", "Average")
    },
}
