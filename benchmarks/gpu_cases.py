"""The ops at the sizes of real networks, each with the CUDA kernel that it is timed beside."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple, Protocol

import torch
import torch.nn.functional as F
import torchvision.ops as vision
from torch import Tensor

from migrate import ops, shims

BINS = 7


class Case(NamedTuple):
    """Two functions of the same `inputs`, all of which get a gradient. NMS has none."""

    what: str
    peer: str
    ours: Callable[..., Tensor]
    theirs: Callable[..., Tensor]
    inputs: Sequence[Tensor]
    has_target: bool = True


def random(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda")


def random_rois(count: int, images: int, height: int, width: int) -> Tensor:
    """Boxes between two uniform points, so a ninth of the picture on average, image by image."""
    corners = (torch.rand(count, 2, 2) * torch.tensor([width, height])).sort(1).values.flatten(1)
    return torch.cat((torch.arange(count)[:, None] * images // count, corners), 1).cuda()


def regions(name: str, count: int, shape: tuple[int, int, int, int], stride: int) -> Iterator[Case]:
    rois, x = random_rois(count, shape[0], shape[2] * stride, shape[3] * stride), [random(*shape)]
    where = {"output_size": BINS, "spatial_scale": 1 / stride}

    def align(samples: int) -> Callable[..., Tensor]:
        return partial(vision.roi_align, boxes=rois, sampling_ratio=samples, **where)

    pool = partial(ops.roi_pool, rois=rois, **where), partial(vision.roi_pool, boxes=rois, **where)
    yield Case(f"`roi_pool`, {name}", "torchvision", *pool, x)
    for kind, samples in (("2 x 2 samples", 2), ("adaptive", 0)):
        ours = partial(ops.roi_align, rois=rois, sampling_ratio=samples, **where)
        yield Case(f"`roi_align`, {kind}, {name}", "torchvision", ours, align(samples), x)
    if name == "C4":
        boxes = rois[:, [2, 1, 4, 3]] / stride / rois.new_tensor(shape[2:] * 2)
        along = torch.linspace(0, 1, BINS, device="cuda")
        places = torch.cartesian_prod(along, along).view(BINS, BINS, 2)
        grid = boxes[:, None, None, :2].lerp(boxes[:, None, None, 2:], places) * 2 - 1
        crops = {
            "roi_align_corners": partial(ops.roi_align_corners, rois=rois, **where),
            "crop_and_resize": partial(
                ops.crop_and_resize, boxes=boxes, box_index=rois[:, 0].long(), output_size=BINS
            ),
            "roi_crop": partial(ops.roi_crop, grid=grid),
        }
        for op, ours in crops.items():
            yield Case(f"`{op}`, {name}", "its `roi_align`, 1 sample", ours, align(1), x)


def position_sensitive() -> Case:
    rois, classes = random_rois(512, 2, 38 * 16, 50 * 16), 81
    return Case(
        "`ps_roi_pool`, R-FCN",
        "torchvision",
        lambda x: ops.ps_roi_pool(x, rois, BINS, 1 / 16, BINS, classes),
        lambda x: vision.ps_roi_pool(x, rois, BINS, 1 / 16),
        [random(2, classes * BINS * BINS, 38, 50)],
    )


def deformable(name: str, images: int, channels: int, *size: int) -> Iterator[Case]:
    x, offset = random(images, channels, *size), random(images, 18, *size)
    weight, mask = random(channels, channels, 3, 3), random(images, 9, *size).sigmoid()
    first = partial(ops.deform_conv2d, padding=1), partial(vision.deform_conv2d, padding=1)
    yield Case(f"`deform_conv2d`, {name}", "torchvision", *first, [x, offset, weight])
    yield Case(
        f"`modulated_deform_conv2d`, {name}",
        "torchvision",
        partial(ops.modulated_deform_conv2d, padding=1),
        lambda x, offset, mask, *rest: vision.deform_conv2d(x, offset, *rest, padding=1, mask=mask),
        [x, offset, mask, weight, random(channels)],
    )


def searches() -> Iterator[Case]:
    boxes = random_rois(12_000, 1, 600, 800)[:, 1:].contiguous()
    scores = torch.linspace(1, 0, len(boxes), device="cuda")
    suppress = partial(ops.nms, boxes, 0.7), partial(vision.nms, boxes, scores, 0.7)
    yield Case("`nms`, 12,000 boxes", "torchvision", *suppress, [])

    def by_cdist(a: Tensor, b: Tensor) -> Tensor:
        distances = torch.cdist(a, b)
        return torch.cat((distances.min(2).values, distances.min(1).values), 1).square()

    def ours(a: Tensor, b: Tensor) -> Tensor:
        return torch.cat(ops.nn_distance(a, b), 1)

    clouds = [random(32, 2500, 3), random(32, 2500, 3)]
    yield Case("`nn_distance`, 32 x 2,500 points", "`torch.cdist`", ours, by_cdist, clouds)


class Context(Protocol):
    saved_tensors: tuple[Tensor, Tensor]
    settings: tuple[int, ...]

    def save_for_backward(self, *tensors: Tensor) -> None: ...


class FlowNetCorrelation(torch.autograd.Function):
    """Calls FlowNet2's built extension, which sizes its own results and scratch."""

    @staticmethod
    def forward(ctx: Context, a: Tensor, b: Tensor, settings: tuple[int, ...]) -> Tensor:
        ctx.save_for_backward(a, b)
        ctx.settings, results = settings, [a.new_empty(0) for _ in range(3)]
        import_module("correlation_cuda").forward(a, b, *results, *settings)
        return results[2]

    @staticmethod
    def backward(ctx: Context, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        results = [grad.new_empty(0) for _ in range(4)]
        arguments = *ctx.saved_tensors, *results[:2], grad, *results[2:], *ctx.settings
        import_module("correlation_cuda").backward(*arguments)
        return results[2], results[3], None


class FlowNetResample(torch.autograd.Function):
    """Calls FlowNet2's built extension, in its last form."""

    @staticmethod
    def forward(ctx: Context, image: Tensor, flow: Tensor) -> Tensor:
        ctx.save_for_backward(image, flow)
        warped = torch.zeros_like(image)
        import_module("resample2d_cuda").forward(image, flow, warped, 1, True)
        return warped

    @staticmethod
    def backward(ctx: Context, grad: Tensor) -> tuple[Tensor, ...]:
        results = tuple(map(torch.zeros_like, ctx.saved_tensors))
        import_module("resample2d_cuda").backward(*ctx.saved_tensors, grad, *results, 1, True)
        return results


def correlation(name: str, shape: tuple[int, ...], reach: int, step: int) -> Case:
    settings, maps = (reach, 1, reach, 1, step, 1), [random(*shape), random(*shape)]
    what, ours = f"`correlation`, {name}", shims.Correlation(*settings)
    if find_spec("correlation_cuda"):
        return Case(
            what, "FlowNet2", ours, lambda a, b: FlowNetCorrelation.apply(a, b, settings), maps
        )

    def looped(a: Tensor, b: Tensor) -> Tensor:
        b, shifts, (h, w) = F.pad(b, [reach] * 4), range(0, 2 * reach + 1, step), a.shape[2:]
        return torch.stack(
            [(a * b[..., y : y + h, x : x + w]).mean(1) for y in shifts for x in shifts], 1
        )

    return Case(what, "a loop", ours, looped, maps, has_target=False)


def resample() -> Case:
    what, inputs = "`Resample2d`, FlowNet2", [random(8, 3, 384, 512), random(8, 2, 384, 512)]
    if find_spec("resample2d_cuda"):
        return Case(what, "FlowNet2", shims.Resample2d(), FlowNetResample.apply, inputs)
    still = F.affine_grid(torch.eye(2, 3, device="cuda")[None], [1, 3, 384, 512], True)
    per_pixel = still.new_tensor([2 / 511, 2 / 383])

    def sampled(image: Tensor, flow: Tensor) -> Tensor:
        grid = torch.addcmul(still, flow.permute(0, 2, 3, 1), per_pixel)
        return F.grid_sample(image, grid, padding_mode="border", align_corners=True)

    return Case(what, "`grid_sample`", shims.Resample2d(), sampled, inputs, has_target=False)


def cases() -> Iterator[Case]:
    yield from regions("C4", 512, (2, 1024, 38, 50), 16)
    yield from regions("FPN", 1024, (2, 256, 200, 336), 4)
    yield position_sensitive()
    yield from deformable("CenterNet", 8, 64, 128, 128)
    yield from deformable("res5", 2, 512, 38, 50)
    yield from searches()
    yield correlation("FlowNetC", (8, 256, 48, 64), 20, 2)
    yield correlation("PWC-Net", (8, 32, 96, 112), 4, 1)
    yield resample()
