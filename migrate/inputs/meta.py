"""Runs a model on shapes alone."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from migrate.shims.input_hints import Expected, InputHint, item_of
from migrate.shims.values import Value, is_table, leaves, mapped

# Most of torch's meta kernels are Python, and importing them takes seconds. These functions treat
# each sample alike, so an empty batch on the CPU gives the shape at once. Each has its least
# batched rank.
_PER_SAMPLE: dict[Any, int] = {
    **dict.fromkeys([F.conv1d, F.max_pool1d, F.avg_pool1d], 3),
    **dict.fromkeys([F.conv2d, F.conv_transpose2d, F.max_pool2d, F.avg_pool2d, F.interpolate], 4),
    **dict.fromkeys([F.conv3d, F.conv_transpose3d, F.max_pool3d, F.avg_pool3d], 5),
    **dict.fromkeys([F.linear, F.batch_norm, F.prelu], 2),
    **dict.fromkeys([F.relu, F.leaky_relu, F.threshold, F.dropout, F.softmax, F.log_softmax], 1),
    **dict.fromkeys([torch.relu, torch.tanh, torch.sigmoid, torch.softmax, torch.log_softmax], 1),
}
# Their meta kernels run every step, in Python.
_RECURRENT = {torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu}
_METHODS = (
    "add sub mul div pow __pow__ __rsub__ __rtruediv__ __rpow__ neg abs sign sqrt rsqrt square exp "
    "log log1p sin cos floor ceil sigmoid tanh relu clamp lt le gt ge eq ne masked_fill"
)
_ELEMENTWISE = {torch.where, F.hardtanh, *(getattr(Tensor, name) for name in _METHODS.split())}


def on_meta(value: Value) -> Value:
    """The same lists, with tensors that have shapes and types but no data."""
    if isinstance(value, Tensor) and not value.is_meta:
        return torch.empty(value.shape, dtype=value.dtype, device="meta")
    if type(value) in (list, tuple):
        return type(value)(map(on_meta, value))
    return value


def shaped_like(shapes: Value, hint: InputHint, dtype: torch.dtype) -> Value:
    """Meta tensors of these `torch.Size`s, which are whole numbers where the hint has ids."""
    if not isinstance(shapes, torch.Size):
        return [shaped_like(item, item_of(hint, i), dtype) for i, item in enumerate(shapes)]
    has_ids = isinstance(hint, Expected) and hint.ids is not None
    return torch.empty(shapes, dtype=torch.long if has_ids else dtype, device="meta")


class ShapesOnly(TorchFunctionMode):
    """Lets a model with real weights run on meta inputs."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Iterable[type],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        tensors = [item for item in leaves([args, list(kwargs.values())]) if torch.is_tensor(item)]
        shapes = [tensor for tensor in tensors if tensor.is_meta]
        if not shapes:
            return func(*args, **kwargs)
        if func in _RECURRENT and isinstance(args[3], bool):
            return _recurrent_shapes(*args)
        if _treats_samples_alike(func, args, kwargs, tensors, shapes):
            result = func(*map(_without_samples, args), **kwargs)
            if isinstance(result, Tensor):
                shape = (len(shapes[0]), *result.shape[1:])
                return torch.empty(shape, dtype=result.dtype, device="meta")
        if "device" in kwargs:
            kwargs = kwargs | {"device": "meta"}
        return func(*on_meta(args), **{name: on_meta(value) for name, value in kwargs.items()})


def _recurrent_shapes(x: Tensor, state: Value, *settings: Any) -> tuple[Tensor, ...]:
    """The module has checked the sizes. The last setting but one says if it is bidirectional."""
    states = [torch.empty(h.shape, dtype=h.dtype, device="meta") for h in leaves(state)]
    width = states[0].size(-1) * (2 if settings[-2] else 1)
    return torch.empty((*x.shape[:-1], width), dtype=x.dtype, device="meta"), *states


def _treats_samples_alike(
    func: Any, args: Any, kwargs: dict[str, Any], tensors: list[Tensor], shapes: list[Tensor]
) -> bool:
    first = shapes[0]
    if func in _PER_SAMPLE:
        return len(shapes) == 1 and first is args[0] and first.dim() >= _PER_SAMPLE[func]
    if len(shapes) < len(tensors) or not first.dim():
        return False
    if func in _ELEMENTWISE:
        return all(tensor.shape == first.shape for tensor in shapes)
    if func is torch.cat:
        same_batch = all(tensor.shape[:1] == first.shape[:1] for tensor in shapes)
        return same_batch and kwargs.get("dim", args[1] if len(args) > 1 else 0) > 0
    return func is F.pad and len(args[1]) <= 2 * (first.dim() - 2)


def _without_samples(value: Value) -> Value:
    if is_table(value) and any(map(torch.is_tensor, value)):
        return mapped(_without_samples, value)
    if isinstance(value, Tensor) and value.is_meta:
        return torch.empty((0, *value.shape[1:]), dtype=value.dtype)
    return value
