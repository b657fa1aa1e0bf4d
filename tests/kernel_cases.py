"""A random call of each op that has a kernel, with sizes that are not those of any tile."""

import torch
import torch.nn.functional as F

from migrate import ops, shims


def rois(count, images, height, width):
    """Boxes of every kind: tiny, reversed, on whole and half pixels, and partly or all outside."""
    corners = torch.rand(count, 4) * 1.6 - 0.3
    corners *= torch.tensor([width, height] * 2)
    corners[::2] = corners[::2].view(-1, 2, 2).sort(1).values.flatten(1)
    corners[::3] = (corners[::3] * 2).round() / 2
    return torch.cat((torch.randint(images, (count, 1)), corners), 1)


def _regions(op, channels, *settings):
    def make(scale):
        boxes = rois(3 * scale, 2, 26 * scale, 34)
        features = torch.randn(2, channels, 13 * scale, 17).relu()  # ties, for the maxima
        return lambda x, boxes: op(x, boxes, *settings), [features], [boxes]

    return make


def _crop_and_resize(size):
    def make(scale):
        boxes, index = torch.rand(4 * scale, 4) * 1.4 - 0.2, torch.randint(-1, 3, (4 * scale,))
        boxes[0], index[0] = torch.tensor([0, 0, 1, 1]), 0

        def call(x, boxes, index):
            return ops.crop_and_resize(x, boxes, index, size, 0.5)

        return call, [torch.randn(2, 17, 9 * scale, 11)], [boxes, index]

    return make


def _roi_crop(scale):
    return ops.roi_crop, [torch.randn(2, 17, 9, 11)], [torch.randn(4 * scale, 9, 8, 2) * 0.7]


def _deformable(is_modulated):
    def make(scale):
        kernel, channels = ((2, 1), 10) if scale == 1 else ((3, 2), 38)
        x, weight = torch.randn(2, channels, 7 * scale, 12), torch.randn(5, channels, *kernel) / 8
        window, taps = ((2, 1), (1, 2), (1, 3), 2), 2 * kernel[0] * kernel[1]
        out = F.conv2d(x, weight, None, *window[:3]).shape[2:]
        offset = (torch.randn(2, 2 * taps, *out) * 8).round() / 4  # some on whole pixels
        if not is_modulated:
            return lambda *given: ops.deform_conv2d(*given, *window), [x, offset, weight], []
        graded = [x, offset, torch.rand(2, taps, *out), weight, torch.randn(5)]
        return lambda *given: ops.modulated_deform_conv2d(*given, *window), graded, []

    return make


def _correlation(*settings):
    def make(scale):
        layer = shims.Correlation(*settings[:3], 1, settings[4])
        layer.stride1 = settings[3]  # without its warning
        return layer, list(torch.randn(2, 1 + (scale > 1), 3 * scale + 2, 8 * scale, 11)), []

    return make


def _resample(bilinear, more):
    def make(scale):
        image, flow = (
            torch.randn(2, 3, 13 * scale + more, 21 + more),
            torch.randn(2, 2, 13 * scale, 21),
        )
        return shims.Resample2d(bilinear=bilinear), [image, (flow * 12).round() / 4], []

    return make


def _nn_distance(scale):
    clouds = [torch.randint(9, (2, count * scale, 3)).float() for count in (35, 19)]  # with ties
    return lambda a, b: torch.cat(ops.nn_distance(a, b), 1), clouds, []


def _nms(op):
    def make(scale):
        near = torch.randint(40 * scale, (150 * scale**2, 2))
        boxes = torch.cat(
            (near, near + torch.randint(9, 30, near.shape), torch.rand(len(near), 1)), 1
        )
        return lambda boxes: op(boxes, 0.5), [], [boxes]

    return make


# Each takes a scale for its sizes, and gives a function, its inputs with a gradient, and the rest.
CASES = {
    "roi_pool": _regions(ops.roi_pool, 11, (9, 8), 0.5),
    "roi_pool-large-bins": _regions(ops.roi_pool, 3, (1, 2), 0.5),
    "ps_roi_pool": _regions(ops.ps_roi_pool, 9 * 17, (3, 2), 0.5, 3, 17),
    "roi_align": _regions(ops.roi_align, 17, (9, 8), 0.5, 2),
    "roi_align-three-samples": _regions(ops.roi_align, 2, (1, 2), 0.5, 3),
    "roi_align-adaptive": _regions(ops.roi_align, 3, (3, 2), 0.5, 0),
    "roi_align_corners": _regions(ops.roi_align_corners, 17, (9, 8), 0.5),
    "crop_and_resize": _crop_and_resize((9, 8)),
    "crop_and_resize-one-row": _crop_and_resize((1, 3)),
    "roi_crop": _roi_crop,
    "deform_conv2d": _deformable(False),
    "modulated_deform_conv2d": _deformable(True),
    "correlation": _correlation(4, 1, 4, 1, 2),
    "correlation-strided": _correlation(1, 1, 2, 2, 1),
    "correlation-patches": _correlation(3, 3, 1, 2, 1),
    "Resample2d": _resample(True, 0),
    "Resample2d-nearest-larger": _resample(False, 2),
    "nn_distance": _nn_distance,
    "nms": _nms(ops.nms),
    "nms_by_score": _nms(ops.nms_by_score),
}


def results(call, graded, rest, device="cpu", dtype=torch.float32):
    """The output and the gradients, on the CPU."""
    graded = [tensor.to(device, dtype, copy=True).requires_grad_() for tensor in graded]
    output = call(*graded, *(tensor.to(device) for tensor in rest))
    if not graded:
        return [output.cpu()]
    seed = torch.randint(-8, 9, output.shape, generator=torch.Generator().manual_seed(0)) / 8
    gradients = torch.autograd.grad(output, graded, seed.to(output))
    return [tensor.detach().cpu() for tensor in (output, *gradients)]
