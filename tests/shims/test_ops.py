import math

import numpy as np
import pytest
import torch

from migrate import ops, shims
from migrate.shims.ops.plain import sampling
from tests.pretend_gpu import pretend_gpu
from tests.recorded_ops import RECORDINGS, assert_same, each_recording, replay


@each_recording
def test_matches_the_original_kernel(path, device):
    assert_same(replay(path, device))


@each_recording
def test_the_size_of_a_step_does_not_count(path, monkeypatch):
    monkeypatch.setattr(sampling, "CPU_STEP_ELEMENTS", 1)
    monkeypatch.setattr("migrate.shims.ops.plain.nms._CPU_BLOCK", 3)
    assert_same(replay(path, "cpu"))


@each_recording
def test_only_nms_and_bins_of_any_size_wait_for_the_device(path):
    with pretend_gpu() as log:
        replay(path, "cuda")
    if path.stem.startswith(("roi_pool", "ps_roi_pool", "roi_align.")):
        assert log.total() <= 1
    else:
        assert bool(log) == path.stem.startswith("nms")


def test_a_small_box_reads_only_its_own_pixels(gpu):
    edges = torch.tensor([[0.0, 2]], device=gpu), torch.tensor([[2.0, 5]], device=gpu)
    assert sampling.windows(edges, edges, (200, 336)).y.numel() == 5 * 5


def test_autocast_does_not_overflow_a_correlation():
    x = torch.full((1, 1, 1, 1), 300.0, requires_grad=True)
    with torch.autocast("cpu", torch.float16):
        costs = ops.correlation(x, x, 0, 1, 0, 1, 1)
        costs.backward(x.detach())
    assert (costs.item(), x.grad.item()) == (90_000, 180_000)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_roi_pool_can_be_traced():
    x, rois = torch.arange(16.0).view(1, 1, 4, 4), torch.tensor([[0.0, 0, 0, 3, 3]])
    traced = torch.jit.trace(ROI_OPS["roi_pool"], (x, rois))
    assert traced(x, rois / 3).flatten().tolist() == [0, 1, 4, 5]


def test_settings_may_be_numpy_numbers():
    x, two = torch.arange(4.0).view(1, 4, 1, 1), np.int64(2)
    pooled = ops.ps_roi_pool(x, torch.zeros(1, 5), two, np.float32(1), two, np.int64(1))
    assert pooled.flatten().tolist() == [0, 1, 2, 3]


def test_overlaps_of_large_boxes_in_half_precision():
    boxes = torch.tensor([[0, 0, 400, 400], [10, 10, 410, 410]], dtype=torch.float16)
    overlap = 391**2 / (2 * 401**2 - 391**2)
    expected = torch.tensor([[1, overlap], [overlap, 1]], dtype=torch.float16)
    assert torch.equal(ops.bbox_overlaps(boxes, boxes), expected)


def test_the_nearest_point_is_found_in_half_precision():
    a, b = torch.zeros(1, 1, 3).half(), torch.tensor([[[4e-5, 0, 0], [2e-5, 0, 0]]]).half()
    ops.nn_distance(a.requires_grad_(), b)[0].backward()
    assert a.grad[0, 0, 0] == -2 * b[0, 1, 0]


def test_every_op_has_a_recording():
    assert {path.name.partition(".")[0] for path in RECORDINGS} == set(ops.__all__)


ROI_OPS = {
    "roi_pool": lambda x, rois: ops.roi_pool(x, rois, 2, 1),
    "ps_roi_pool": lambda x, rois: ops.ps_roi_pool(x, rois, 2, 1, 2, 1),
    "roi_align": lambda x, rois: ops.roi_align(x, rois, 2, 1, 2),
    "adaptive": lambda x, rois: ops.roi_align(x, rois, 2, 1, 0),
    "roi_align_corners": lambda x, rois: ops.roi_align_corners(x, rois, 2, 1),
    "crop_and_resize": lambda x, rois: ops.crop_and_resize(x, rois[..., 1:], rois.long(), 2),
}


@pytest.mark.parametrize("name", ROI_OPS)
@pytest.mark.parametrize("shape", [(0,), (0, 5)])
def test_no_boxes_give_no_rows(name, shape, device):
    x = torch.ones(1, 4, 5, 5, device=device).requires_grad_()
    output = ROI_OPS[name](x, torch.zeros(shape, device=device))
    output.sum().backward()
    assert (output.size(0), output.shape[2:], x.grad.abs().sum().item()) == (0, (2, 2), 0)


def test_no_boxes_elsewhere():
    none = torch.zeros(0)
    assert ops.nms(none, 0.5).tolist() == ops.nms_by_score(none, 0.5).tolist() == []
    assert ops.bbox_overlaps(none, torch.ones(3, 4)).shape == (0, 3)
    assert ops.roi_crop(torch.ones(1, 3, 4, 4), torch.zeros(0, 2, 2, 2)).shape == (0, 3, 2, 2)


@pytest.mark.parametrize("name", ROI_OPS)
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_the_output_is_contiguous_and_of_the_features_type(name, dtype):
    output = ROI_OPS[name](torch.ones(1, 4, 5, 5, dtype=dtype), torch.tensor([[0.0, 0, 0, 1, 1]]))
    assert (output.dtype, output.is_contiguous(), output.unique().tolist()) == (dtype, True, [1])


IMAGE, ROW = torch.ones(1, 4, 6, 6), torch.ones(4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.roi_pool(IMAGE, torch.ones(2, 4), 2, 1), r"\(R, 5\) rois, not .*\[2, 4\]"),
        (lambda: ops.roi_pool(IMAGE, torch.ones(2, 5), 2, 1), "one of the 1 images"),
        (lambda: ops.roi_align_corners(IMAGE, torch.zeros(1, 5), 1, 1), "at least 2"),
        (lambda: ops.ps_roi_pool(IMAGE, torch.zeros(1, 5), 2, 1, 2, 3), "12 channels"),
        (lambda: ops.crop_and_resize(IMAGE, torch.ones(2, 4), torch.zeros(1), 2), "R indices"),
        (lambda: ops.roi_crop(IMAGE, torch.ones(1, 2, 2, 3)), "grid"),
        (lambda: ops.deform_conv2d(IMAGE, IMAGE, torch.ones(2, 4, 3, 3)), r"\[1, 18, 4, 4\]"),
        (lambda: ops.nms_by_score(torch.ones(2, 4), 0.5), "at least 5 columns"),
        (lambda: ops.nn_distance(torch.ones(1, 3, 5), torch.ones(1, 3, 5)), "points"),
        (lambda: ops.ctc_loss(IMAGE, ROW, ROW, ROW), "flat labels"),
        (lambda: ops.activated_batch_norm(IMAGE, ROW, ROW, ROW, ROW, activation="relu"), "elu or"),
        (lambda: ops.roi_pool(IMAGE.long(), torch.zeros(1, 5), 2, 1), "floating point"),
        (lambda: ops.reorg(IMAGE, 4), "multiples of 4"),
    ],
)
def test_wrong_shapes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("side", [3.0, 7.9, 8.1, 30.0, 200.0])
def test_adaptive_sampling_is_that_many_even_samples(side, device):
    x, rois = torch.randn(1, 2, 20, 20), torch.tensor([[0, -4, -4, side - 4, side - 4]])
    got = ops.roi_align(x.to(device), rois.to(device), 2, 1, 0)
    torch.testing.assert_close(got.cpu(), ops.roi_align(x, rois, 2, 1, math.ceil(side / 2)))


def test_a_larger_image_is_read_within_the_size_of_the_flow():
    image = torch.arange(6.0).view(1, 1, 2, 3).requires_grad_()
    flow = torch.tensor([1.0, 1, 0, 0]).view(1, 2, 1, 2)
    warped = shims.Resample2d()(image, flow)
    warped.sum().backward()
    assert warped.flatten().tolist() == [1, 1]
    assert image.grad.flatten().tolist() == [0, 1, 1, 0, 0, 0]
