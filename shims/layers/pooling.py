"""Max and average pooling of images and volumes, and unpooling."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from migrate.shims.base import Shim
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.input_hints import InputHint
from migrate.shims.layers.windows import axes_of, dilation_of, is_cudnn, per_axis, resized
from migrate.shims.lowering import Stock, compact
from migrate.shims.registry import register
from migrate.shims.values import Value


def _pool_padding(lua: Fields) -> tuple[int, ...]:
    padding = per_axis(lua, "pad", 0, least=0)
    if any(pad > size // 2 for pad, size in zip(padding, per_axis(lua, "k"), strict=True)):
        raise Unsupported("its padding is more than half of its kernel")
    return padding


def _may_keep_empty_window(lua: Fields) -> bool:
    """Whether ceil mode can give a last window wholly past the edge, which PyTorch would drop."""
    padding = _pool_padding(lua)
    if any(padding) and not is_cudnn(lua):
        return False
    axes = zip(per_axis(lua, "k"), per_axis(lua, "d"), padding, dilation_of(lua), strict=True)
    return any(pad + step > (kernel - 1) * gap + 1 for kernel, step, pad, gap in axes)


def _ceil_mode(lua: Fields) -> bool:
    """imagine-nn rounds up, whatever the field says."""
    return lua.flag("ceil_mode") or lua.typename.startswith("inn.")


def _max_ceil_mode(lua: Fields) -> bool:
    ceil_mode = _ceil_mode(lua)
    if ceil_mode and lua.typename.startswith("nn.Volumetric") and lua.version < 2:
        lua.warn("the file asks for ceil mode, which Torch7 forgot on loading. So it is off here.")
        return False
    return ceil_mode


@register(
    "nn.SpatialMaxPooling",
    "nn.SpatialDilatedMaxPooling",
    "nn.VolumetricMaxPooling",
    "nn.VolumetricDilatedMaxPooling",
    "cudnn.SpatialMaxPooling",
    "cudnn.VolumetricMaxPooling",
    "inn.SpatialMaxPooling",
)
class MaxPooling(Shim):
    """`nn.MaxPool2d`, or `nn.MaxPool3d` if the kernel has three sizes."""

    def __init__(
        self,
        kernel_size: tuple[int, ...],
        stride: tuple[int, ...],
        padding: tuple[int, ...],
        dilation: tuple[int, ...],
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = stride
        self.padding = padding
        self.dilation = dilation
        self.ceil_mode = ceil_mode
        # Set by an unpooling layer, which reads them.
        self.switches: Switches | None = None

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        padding, dilation, ceil_mode = _pool_padding(lua), dilation_of(lua), _max_ceil_mode(lua)
        window = per_axis(lua, "k"), per_axis(lua, "d"), padding, dilation
        if len(padding) == 3 and any(min(pair) > 1 for pair in zip(padding, dilation, strict=True)):
            lua.warn(
                "on the CPU, Torch7 skipped part of each border window. Here all of it counts."
            )
        if ceil_mode and _may_keep_empty_window(lua):
            return OverhangingMaxPool(*window)
        return cls(*window, ceil_mode)

    def forward(self, x: Tensor) -> Tensor:
        rank = len(self.kernel_size)
        pool = F.max_pool2d if rank == 2 else F.max_pool3d
        window = self.kernel_size, self.stride, self.padding, self.dilation
        if self.switches is None:
            return pool(x, *window, ceil_mode=self.ceil_mode)
        y, indices = pool(x, *window, ceil_mode=self.ceil_mode, return_indices=True)
        self.switches.computed = indices, x.shape[-rank:]
        return y

    def stock(self) -> Stock | None:
        return self._module() if self.switches is None else None

    def lower(self, x: Value) -> Value:
        if self.switches is None:
            return self.stock()
        y, indices = self._module()(x)
        # Older torch takes a whole size only if it has a batch axis.
        rank = len(self.kernel_size)
        self.switches.traced = indices, x.size() if x.dim() > rank + 1 else x.shape[-rank:]
        return y

    def _module(self) -> Stock:
        return Stock(
            nn.MaxPool2d if len(self.kernel_size) == 2 else nn.MaxPool3d,
            kernel_size=compact(self.kernel_size),
            stride=compact(self.stride),
            padding=compact(self.padding),
            dilation=compact(self.dilation),
            return_indices=self.switches is not None,
            ceil_mode=self.ceil_mode,
        )

    def expects(self, after: InputHint) -> InputHint:
        return resized(after, len(self.kernel_size))


class OverhangingMaxPool(Shim):
    """Max pooling in ceil mode. A last window that lies past the edge gives the lowest float.

    PyTorch drops that window, and Torch7 kept it.
    """

    def __init__(
        self,
        kernel_size: tuple[int, ...],
        stride: tuple[int, ...],
        padding: tuple[int, ...],
        dilation: tuple[int, ...],
    ) -> None:
        super().__init__()
        self.window = kernel_size, stride, padding, dilation

    def forward(self, x: Tensor) -> Tensor:
        rank = len(self.window[0])
        y = (F.max_pool2d if rank == 2 else F.max_pool3d)(x, *self.window, ceil_mode=True)
        missing = []
        for axis in range(-1, -rank - 1, -1):
            kernel, step, pad, gap = (sizes[axis] for sizes in self.window)
            room = x.size(axis) + 2 * pad - (kernel - 1) * gap - 1
            missing += [0, (room + step - 1) // step + 1 - y.size(axis)]
        return F.pad(y, missing, value=torch.finfo(y.dtype).min)

    def expects(self, after: InputHint) -> InputHint:
        return resized(after, len(self.window[0]))


class Switches:
    """Where a pooling layer last found its maxima, and the size of that input."""

    def __init__(self) -> None:
        self.computed: tuple[Tensor, torch.Size] | None = None
        # The same as symbolic values, so that generated code needs no state.
        self.traced: tuple[Value, Value] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """They belong to one pass, so a copy of the model starts without them."""
        return Switches, ()


@register("nn.SpatialMaxUnpooling", "nn.VolumetricMaxUnpooling")
class MaxUnpooling(Shim):
    """Puts each value back where its pooling layer last found the maximum, among zeros."""

    copyable = False

    def __init__(
        self, kernel_size: tuple[int, ...], stride: tuple[int, ...], padding: tuple[int, ...]
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = stride
        self.padding = padding
        self.switches = Switches()

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        pooling = lua.child("pooling")
        if not isinstance(pooling, MaxPooling) or len(pooling.kernel_size) != len(axes_of(lua)):
            raise Unsupported("its 'pooling' is not a max pooling that it can undo")
        layer = cls(pooling.kernel_size, pooling.stride, pooling.padding)
        layer.switches = pooling.switches = pooling.switches or layer.switches
        pooling.copyable = False
        return layer

    def forward(self, x: Tensor) -> Tensor:
        indices, size = self._required(self.switches.computed)
        if x.shape != indices.shape:
            raise ValueError(
                f"expected the pooled shape {list(indices.shape)}, not {list(x.shape)}"
            )
        unpool: Any = F.max_unpool2d if len(self.kernel_size) == 2 else F.max_unpool3d
        y: Tensor = unpool(x, indices, self.kernel_size, self.stride, self.padding, size)
        return y

    def lower(self, x: Value) -> Value:
        indices, size = self._required(self.switches.traced)
        unpool = Stock(
            nn.MaxUnpool2d if len(self.kernel_size) == 2 else nn.MaxUnpool3d,
            kernel_size=compact(self.kernel_size),
            stride=compact(self.stride),
            padding=compact(self.padding),
        )
        return unpool(x, indices, output_size=size)

    def expects(self, after: InputHint) -> InputHint:
        return resized(after, len(self.kernel_size))

    @staticmethod
    def _required(switches: tuple[Value, Value] | None) -> tuple[Value, Value]:
        if switches is None:
            raise ValueError("the pooling layer that this unpooling undoes has not run before it")
        return switches


@register(
    "nn.SpatialAveragePooling",
    "nn.VolumetricAveragePooling",
    "cudnn.SpatialAveragePooling",
    "cudnn.VolumetricAveragePooling",
    "inn.SpatialAveragePooling",
)
class AveragePooling(Shim):
    """`nn.AvgPool2d` or `nn.AvgPool3d`. Without `divide`, that times the size of the kernel."""

    def __init__(
        self,
        kernel_size: tuple[int, ...],
        stride: tuple[int, ...],
        padding: tuple[int, ...],
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divide: bool = True,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = stride
        self.padding = padding
        self.ceil_mode = ceil_mode
        self.count_include_pad = count_include_pad
        self.divide = divide

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        window = per_axis(lua, "k"), per_axis(lua, "d")
        no_padding = (0,) * len(axes_of(lua))
        if lua.typename == "nn.VolumetricAveragePooling":
            if lua.flag("ceil_mode") or any(_pool_padding(lua)):
                lua.warn("Torch7 ignored the padding and ceil mode of this class, as is done here.")
            return cls(*window, no_padding)
        divide = lua.flag("divide", not lua.typename.startswith("nn."))
        if "ceil_mode" not in lua and lua.typename.startswith("nn."):
            return cls(*window, no_padding, divide=divide)
        padding, ceil_mode = _pool_padding(lua), _ceil_mode(lua)
        if ceil_mode and _may_keep_empty_window(lua):
            lua.warn(
                "at some input sizes Torch7 averaged a last, empty window past the edge. "
                "Here that window is dropped."
            )
        counts_padding = is_cudnn(lua) or not any(padding) or lua.flag("count_include_pad", True)
        return cls(*window, padding, ceil_mode, counts_padding, divide)

    def forward(self, x: Tensor) -> Tensor:
        pool = F.avg_pool2d if len(self.kernel_size) == 2 else F.avg_pool3d
        y = pool(
            x, self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad
        )
        return y if self.divide else y * math.prod(self.kernel_size)

    def stock(self) -> Stock | None:
        if self.divide:
            return _average_module(self)
        whole_windows = self.count_include_pad and not self.ceil_mode
        return _average_module(self, divisor=1) if whole_windows else None

    def lower(self, x: Value) -> Value:
        return self.stock() or _average_module(self)(x) * math.prod(self.kernel_size)

    def expects(self, after: InputHint) -> InputHint:
        return resized(after, len(self.kernel_size))


def _average_module(layer: AveragePooling, divisor: int | None = None) -> Stock:
    return Stock(
        nn.AvgPool2d if len(layer.kernel_size) == 2 else nn.AvgPool3d,
        kernel_size=compact(layer.kernel_size),
        stride=compact(layer.stride),
        padding=compact(layer.padding),
        ceil_mode=layer.ceil_mode,
        count_include_pad=layer.count_include_pad,
        divisor_override=divisor,
    )
