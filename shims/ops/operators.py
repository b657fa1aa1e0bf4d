"""The kernels as operators of `torch.library`, so that autograd, `torch.compile` and export work.

Each public function here takes what its namesake in `plain` takes. Exported programs name the
operators, so a schema must stay as it is. Registering them does not import Triton.
"""

from collections.abc import Callable, Sequence
from typing import Protocol, cast

import torch
from torch import Tensor
from torch.library import custom_op

from migrate.shims.ops.plain import correlation as plain_correlation
from migrate.shims.ops.plain import warp as plain_warp

Gradients = tuple[Tensor | None, ...]


class Context(Protocol):
    """What a forward pass leaves for its backward pass."""

    saved_tensors: tuple[Tensor, ...]
    settings: tuple[object, ...]
    shape: torch.Size

    def save_for_backward(self, *tensors: object) -> None: ...

    def set_materialize_grads(self, value: bool) -> None: ...


def _keeping(count: int) -> Callable[..., None]:
    """A `setup_context` that keeps all arguments, of which the first `count` are tensors."""

    def keep(ctx: Context, inputs: tuple[object, ...], output: object) -> None:
        ctx.save_for_backward(*inputs[:count])
        ctx.settings = inputs[count:]

    return keep


def _differentiably(plain: Callable[..., Tensor], ctx: Context, grad: Tensor) -> Gradients:
    """The gradients by the plain form, which has gradients of its own for `create_graph`."""
    # The views tell two arguments apart that are one tensor, or of which one came from the other.
    tensors = [tensor.view_as(tensor).requires_grad_() for tensor in ctx.saved_tensors]
    return torch.autograd.grad(plain(*tensors, *ctx.settings), tensors, grad, create_graph=True)


# The RoI ops whose bins are weighted sums


@custom_op("migrate::sum_of_bins", mutates_args=())
def _sum_of_bins(
    features: Tensor,
    boxes: Tensor,
    indices: Tensor | None,
    shape: Sequence[int],
    op: str,
    scale: float,
    samples: int,
    fill: float,
) -> Tensor:
    from migrate.shims.ops import kernels

    return kernels.sum_of_bins(features, boxes, indices, shape, op, scale, samples, fill)


@custom_op("migrate::sum_of_bins_backward", mutates_args=())
def _sum_of_bins_backward(
    grad: Tensor,
    boxes: Tensor,
    indices: Tensor | None,
    shape: Sequence[int],
    op: str,
    scale: float,
    samples: int,
) -> Tensor:
    from migrate.shims.ops import kernels

    return kernels.sum_of_bins_backward(grad, boxes, indices, shape, op, scale, samples)


def _keep_boxes(ctx: Context, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    # Copies, since detectors go on to scale or clip their boxes in place.
    ctx.save_for_backward(*(None if given is None else given.clone() for given in inputs[1:3]))
    ctx.shape, ctx.settings = inputs[0].shape, inputs[4:7]


def _sum_gradients(ctx: Context, grad: Tensor) -> Gradients:
    return _sum_of_bins_backward(grad, *ctx.saved_tensors, ctx.shape, *ctx.settings), *[None] * 7


_sum_of_bins.register_autograd(_sum_gradients, setup_context=_keep_boxes)
_sum_of_bins.register_fake(lambda x, boxes, indices, shape, *_: x.new_empty(boxes.size(0), *shape))
_sum_of_bins_backward.register_fake(lambda grad, boxes, indices, shape, *_: grad.new_empty(shape))


def roi_align(
    features: Tensor, rois: Tensor, bins: Sequence[int], scale: float, samples: int
) -> Tensor:
    return _summed("roi_align", features, rois, None, bins, scale=scale, samples=samples)


def roi_align_corners(features: Tensor, rois: Tensor, bins: Sequence[int], scale: float) -> Tensor:
    return _summed("roi_align_corners", features, rois, None, bins, scale=scale)


def ps_roi_pool(
    features: Tensor, rois: Tensor, bins: Sequence[int], scale: float, group_size: int
) -> Tensor:
    return _summed("ps_roi_pool", features, rois, None, bins, scale=scale, samples=group_size)


def crop_and_resize(
    image: Tensor, boxes: Tensor, indices: Tensor, bins: Sequence[int], fill: float
) -> Tensor:
    return _summed("crop_and_resize", image, boxes, indices, bins, fill=fill)


def roi_crop(features: Tensor, grid: Tensor) -> Tensor:
    each = max(grid.size(0) // max(features.size(0), 1), 1)
    indices = torch.arange(grid.size(0), device=grid.device) // each
    return _summed("roi_crop", features, grid, indices, grid.shape[1:3])


def _summed(
    op: str,
    features: Tensor,
    boxes: Tensor,
    indices: Tensor | None,
    bins: Sequence[int],
    scale: float = 1,
    samples: int = 0,
    fill: float = 0,
) -> Tensor:
    channels = features.size(1) // samples**2 if op == "ps_roi_pool" else features.size(1)
    settings = op, float(scale), int(samples), float(fill)
    return cast(Tensor, _sum_of_bins(features, boxes, indices, [channels, *bins], *settings))


# RoI pooling


@custom_op("migrate::max_of_bins", mutates_args=())
def _max_of_bins(
    features: Tensor, rois: Tensor, bins: Sequence[int], scale: float
) -> tuple[Tensor, Tensor]:
    from migrate.shims.ops import kernels

    return kernels.max_of_bins(features, rois, bins, scale)


@custom_op("migrate::max_of_bins_backward", mutates_args=())
def _max_of_bins_backward(
    grad: Tensor, rois: Tensor, places: Tensor, shape: Sequence[int]
) -> Tensor:
    from migrate.shims.ops import kernels

    return kernels.max_of_bins_backward(grad, rois, places, shape)


def _keep_places(ctx: Context, inputs: tuple[Tensor, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(inputs[1].clone(), output[1])
    ctx.shape = inputs[0].shape
    ctx.set_materialize_grads(False)  # or autograd would fill in zeros for the places


def _max_gradients(ctx: Context, grad: Tensor | None, _: None) -> Gradients:
    if grad is None:
        return (None,) * 4
    return _max_of_bins_backward(grad, *ctx.saved_tensors, ctx.shape), None, None, None


def _fake_maxima(
    features: Tensor, rois: Tensor, bins: Sequence[int], scale: float
) -> tuple[Tensor, Tensor]:
    pooled = features.new_empty(rois.size(0), features.size(1), *bins)
    return pooled, torch.empty_like(pooled, dtype=torch.int32)


_max_of_bins.register_autograd(_max_gradients, setup_context=_keep_places)
_max_of_bins.register_fake(_fake_maxima)
_max_of_bins_backward.register_fake(lambda grad, rois, places, shape: grad.new_empty(shape))


def roi_pool(features: Tensor, rois: Tensor, bins: Sequence[int], scale: float) -> Tensor:
    return cast(Tensor, _max_of_bins(features, rois, bins, float(scale))[0])


# Deformable convolution


@custom_op("migrate::deform_conv2d", mutates_args=())
def _deform(
    maps: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    window: Sequence[int],
    groups: int,
) -> Tensor:
    from migrate.shims.ops import kernels

    return kernels.deform_conv2d(maps, offset, mask, weight, window, groups)


@custom_op("migrate::deform_conv2d_backward", mutates_args=())
def _deform_backward(
    grad: Tensor,
    maps: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    window: Sequence[int],
    groups: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    from migrate.shims.ops import kernels

    return kernels.deform_conv2d_backward(grad, maps, offset, mask, weight, window, groups)


def _deform_gradients(ctx: Context, grad: Tensor) -> Gradients:
    saved = ctx.saved_tensors  # activation checkpointing lets them be read only once
    maps, offset, mask, weight = _deform_backward(grad, *saved, *ctx.settings)
    return maps, offset, None if saved[2] is None else mask, weight, None, None


def _fake_deformed(
    maps: Tensor, offset: Tensor, mask: Tensor | None, weight: Tensor, *_: object
) -> Tensor:
    return weight.new_empty(maps.size(0), weight.size(0), *offset.shape[2:])


def _fake_deform_gradients(
    grad: Tensor, maps: Tensor, offset: Tensor, mask: Tensor | None, weight: Tensor, *_: object
) -> tuple[Tensor, ...]:
    given = maps, offset, offset.new_empty(0) if mask is None else mask, weight
    return tuple(tensor.new_empty(tensor.shape) for tensor in given)


_deform.register_autograd(_deform_gradients, setup_context=_keeping(4))
_deform.register_fake(_fake_deformed)
_deform_backward.register_fake(_fake_deform_gradients)


def deform_conv2d(
    maps: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Tensor:
    """Under autocast only the matrix product is in low precision, as in the plain form."""
    device = "cuda" if weight.is_cuda else "cpu"
    if torch.is_autocast_enabled(device):
        weight = weight.to(torch.get_autocast_dtype(device))
    return cast(Tensor, _deform(maps, offset, mask, weight, [*stride, *padding, *dilation], groups))


# Correlation


@custom_op("migrate::correlate", mutates_args=())
def _correlate(a: Tensor, b: Tensor, first: int, stride: int, step: int, count: int) -> Tensor:
    from migrate.shims.ops import kernels

    return kernels.correlate(a, b, first, stride, step, count)


@custom_op("migrate::correlate_backward", mutates_args=())
def _correlate_backward(
    grad: Tensor, a: Tensor, b: Tensor, first: int, stride: int, step: int, count: int
) -> tuple[Tensor, Tensor]:
    from migrate.shims.ops import kernels

    return kernels.correlate_backward(grad, a, b, first, stride, step, count)


def _correlate_gradients(ctx: Context, grad: Tensor) -> Gradients:
    if torch.is_grad_enabled():
        return *_differentiably(plain_correlation.correlate, ctx, grad), *[None] * 4
    return *_correlate_backward(grad, *ctx.saved_tensors, *ctx.settings), *[None] * 4


def _fake_costs(a: Tensor, b: Tensor, first: int, stride: int, step: int, count: int) -> Tensor:
    return a.new_empty(a.size(0), count * count, *a.shape[2:])


def _fake_two_gradients(grad: Tensor, a: Tensor, b: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    return a.new_empty(a.shape), b.new_empty(b.shape)


_correlate.register_autograd(_correlate_gradients, setup_context=_keeping(2))
_correlate.register_fake(_fake_costs)
_correlate_backward.register_fake(_fake_two_gradients)


def correlate(a: Tensor, b: Tensor, first: int, stride: int, step: int, count: int) -> Tensor:
    return cast(Tensor, _correlate(a, b, first, stride, step, count))


# Warping by a flow


@custom_op("migrate::warp", mutates_args=())
def _warp(source: Tensor, flow: Tensor, bilinear: bool) -> Tensor:
    from migrate.shims.ops import kernels

    return kernels.warp(source, flow, bilinear)


@custom_op("migrate::warp_backward", mutates_args=())
def _warp_backward(grad: Tensor, source: Tensor, flow: Tensor) -> tuple[Tensor, Tensor]:
    from migrate.shims.ops import kernels

    return kernels.warp_backward(grad, source, flow)


def _warp_gradients(ctx: Context, grad: Tensor) -> Gradients:
    if torch.is_grad_enabled():
        return *_differentiably(plain_warp.warp, ctx, grad), None
    return *_warp_backward(grad, *ctx.saved_tensors), None


_warp.register_autograd(_warp_gradients, setup_context=_keeping(2))
_warp.register_fake(lambda source, flow, _: source.new_empty(*source.shape[:2], *flow.shape[2:]))
_warp_backward.register_fake(_fake_two_gradients)


def warp(source: Tensor, flow: Tensor, bilinear: bool) -> Tensor:
    return cast(Tensor, _warp(source, flow, bilinear))


# The searches, which have no gradient


@custom_op("migrate::nearest", mutates_args=())
def _nearest(points: Tensor, cloud: Tensor) -> Tensor:
    from migrate.shims.ops import kernels

    return kernels.nearest(points, cloud)


@custom_op("migrate::survivors", mutates_args=())
def _survivors(boxes: Tensor, threshold: float, at_threshold: bool) -> Tensor:
    from migrate.shims.ops import kernels

    return kernels.survivors(boxes, threshold, at_threshold)


_nearest.register_fake(lambda points, _: points.new_empty(points.shape[:2], dtype=torch.long))
_survivors.register_fake(lambda boxes, *_: boxes.new_empty(boxes.size(0), dtype=torch.bool))


def nearest(points: Tensor, cloud: Tensor) -> Tensor:
    return cast(Tensor, _nearest(points, cloud))


def suppress(boxes: Tensor, threshold: float, at_threshold: bool) -> Tensor:
    return cast(Tensor, _survivors(boxes, threshold, at_threshold)).nonzero().squeeze(1)
