"""Turns pickled `torch.legacy.nn` layers, PyTorch's port of Lua's nn, into their Lua twins.

The port counted from 0, renamed some fields and dropped most `nInputDims` options. A class that is
not listed here, or has an option that Lua lacked, keeps its name and so is refused as unknown.
"""

import warnings
from collections.abc import Callable
from typing import Any

from migrate.errors import MigrateWarning
from migrate.loaders.limits import MAX_DIMENSIONS
from migrate.loaders.objects import PickledObject, TorchObject

PACKAGE = "torch.legacy.nn."

Attributes = dict[Any, Any]

# The port read these from Lua files as they were.
_UNCHANGED = """
    Abs AbsCriterion Add AddConstant BCECriterion BatchNormalization Bilinear CAddTable CDivTable
    CMul CMulTable CSubTable Clamp ConcatTable Contiguous DotProduct ELU Exp FlattenTable HardTanh
    Identity LeakyReLU Linear Log LogSigmoid MM MSECriterion MV Mul MulConstant Normalize PReLU
    ParallelTable Power ReLU6 Sequential Sigmoid SmoothL1Criterion SoftPlus SoftSign
    SpatialAveragePooling SpatialBatchNormalization SpatialConvolution SpatialCrossMapLRN
    SpatialDropout SpatialFullConvolution SpatialLPPooling SpatialMaxPooling
    SpatialReflectionPadding SpatialReplicationPadding SpatialUpSamplingNearest SpatialZeroPadding
    Sqrt Square Tanh TanhShrink TemporalConvolution TemporalMaxPooling View
    VolumetricBatchNormalization VolumetricConvolution VolumetricMaxPooling
"""
_RENAMED = {
    "GradientReversal": {"lambd": "lambda"},
    "HardShrink": {"lambd": "lambda"},
    "ReLU": {"value": "val"},
    "SoftShrink": {"lambd": "lambda"},
    "SpatialAdaptiveMaxPooling": {"w": "W", "h": "H"},
    "Threshold": {"value": "val"},
    "Unsqueeze": {"dim": "pos"},
}
_COUNTED_FROM_0 = {
    "Concat": ["dimension"],
    "DepthConcat": ["dimension"],
    "JoinTable": ["dimension"],
    "Max": ["dimension"],
    "Mean": ["dimension"],
    "Min": ["dimension"],
    "Narrow": ["dimension", "index"],
    "NarrowTable": ["offset"],
    "Padding": ["dim", "index"],
    "Parallel": ["inputDimension", "outputDimension"],
    "Replicate": ["dim"],
    "Select": ["dimension", "index"],
    "SelectTable": ["index"],
    "SplitTable": ["dimension"],
    "Squeeze": ["dim"],
    "Sum": ["dimension"],
    "Unsqueeze": ["dim"],
}
# What the port always did, where Lua had a choice.
_FIXED: dict[str, Attributes] = {
    "Dropout": {"v2": True},
    "Mean": {"squeeze": True},
    "Reshape": {"batchMode": True},
    "Sum": {"squeeze": True},
}
# A model that came from Lua still has these, but the port ignored them.
_IGNORED = {"nInputDims", "numInputDims", "ndim", "stochastic_inference"}
# Conditions under which the twin is exact.
_ONLY_IF: dict[str, Callable[[Attributes], bool]] = {
    "LogSoftMax": lambda fields: "dim" not in fields,
    "SoftMax": lambda fields: "dim" not in fields,
    "Mean": lambda fields: "keepdim" not in fields,
    "Sum": lambda fields: "keepdim" not in fields,
    "Narrow": lambda fields: _whole(fields["index"]) >= 0,
    "NarrowTable": lambda fields: _whole(fields["offset"]) >= 0,
    "Padding": lambda fields: min(_whole(fields["dim"]), _whole(fields["index"])) >= 0,
    "Unsqueeze": lambda fields: _whole(fields["dim"]) >= 0,
    # The port handed these two to its kernel the wrong way round.
    "SpatialDilatedConvolution": lambda f: _whole(f["dilationW"]) == _whole(f["dilationH"]),
}
KNOWN = {
    *_UNCHANGED.split(),
    *(*_RENAMED, *_COUNTED_FROM_0, *_FIXED, *_ONLY_IF),
    *("LookupTable", "Transpose"),
}


def as_lua(value: Any) -> Any:
    """A copy of `value` with Lua twins for the port's layers, or itself if it has none."""
    originals = _containers_within(value)
    if not any(map(_is_ported, originals)):
        return value
    copies = {id(original): _empty_like(original) for original in originals}
    for original in originals:
        copy = copies[id(original)]
        if isinstance(original, TorchObject):
            copy.fields.update({k: copies.get(id(v), v) for k, v in original.fields.items()})
        elif isinstance(original, dict):
            copy.update({k: copies.get(id(v), v) for k, v in original.items()})
        else:
            copy.extend(copies.get(id(item), item) for item in original)
    for copy in filter(_is_ported, copies.values()):
        _translate(copy)
    return copies[id(value)]


def ported_name(typename: str, name: str) -> tuple[str, bool]:
    """The Lua field behind an attribute of the port, and whether the port counted it from 0."""
    package, _, kind = typename.rpartition(".")
    if package not in ("nn", "cudnn"):
        return name, False
    return _RENAMED.get(kind, {}).get(name, name), name in _COUNTED_FROM_0.get(kind, ())


def _is_ported(value: Any) -> bool:
    return isinstance(value, PickledObject) and value.typename.startswith(PACKAGE)


def _containers_within(root: Any) -> list[Any]:
    found, pending = {}, [root]
    while pending:
        value = pending.pop()
        if isinstance(value, dict | list | tuple | PickledObject) and id(value) not in found:
            found[id(value)] = value
            items = value.fields if isinstance(value, PickledObject) else value
            pending.extend(items.values() if isinstance(items, dict) else items)
    return list(found.values())


def _empty_like(value: Any) -> Any:
    if isinstance(value, PickledObject):
        return PickledObject(value.typename, extras=value.extras)
    return type(value)() if isinstance(value, dict) else []


def _translate(layer: TorchObject) -> None:
    # It marks even an unknown class as a layer.
    layer.fields.setdefault("gradInput", None)
    name = layer.typename.rpartition(".")[2]
    try:
        if name not in KNOWN or (name in _ONLY_IF and not _ONLY_IF[name](layer.fields)):
            return
        fields = _lua_fields(name, layer.fields)
    except (KeyError, TypeError):
        return
    layer.typename, layer.fields = f"nn.{name}", fields
    if name.endswith("BatchNormalization") or name == "GradientReversal":
        layer.version = 2
    if name == "LookupTable":
        layer.version = 4
        warnings.warn(
            "torch.legacy.nn.LookupTable counted ids from 0, and its Lua twin counts them from 1. "
            "Add 1 to them, or convert with --zero-based.",
            MigrateWarning,
            stacklevel=3,
        )


def _lua_fields(name: str, ported: Attributes) -> Attributes:
    fields = {key: value for key, value in ported.items() if key not in _IGNORED}
    for key in _COUNTED_FROM_0.get(name, ()):
        if fields[key] is not None:
            fields[key] = _from_1(fields[key])
    for old, new in _RENAMED.get(name, {}).items():
        if old in fields:
            fields[new] = fields.pop(old)
    # 0 is true in Lua.
    for key in ("inplace", "train", "ceil_mode", "count_include_pad", "divide", "sizeAverage"):
        if type(fields.get(key)) is int:
            fields[key] = bool(fields[key])
    if name == "Padding" and _whole(fields.get("nInputDim", 0)) <= 0:
        fields.pop("nInputDim", None)
    if name == "LookupTable":
        fields["paddingValue"] = max(_whole(fields.get("paddingValue", -1)) + 1, 0)
    if name == "Transpose":
        pairs = _short_list(fields["permutations"])
        fields["permutations"] = [list(map(_from_1, _short_list(pair))) for pair in pairs]
    return {**fields, **_FIXED.get(name, {})}


def _from_1(position: Any) -> int:
    """Negative positions count from the end on both sides."""
    return _whole(position) + int(position >= 0)


def _whole(value: Any) -> int:
    if type(value) is not int:
        raise TypeError("not a whole number")
    return value


def _short_list(value: Any) -> list[Any]:
    if not isinstance(value, list) or len(value) > MAX_DIMENSIONS:
        raise TypeError("not a list of axes")
    return value
