"""The kernels give what the authors' kernels gave, and what the plain forms give."""

import pytest
import torch

from migrate import ops
from migrate.shims.ops import trial
from tests.kernel_cases import CASES, results
from tests.recorded_ops import FLOW_RECORDINGS, RECORDINGS, assert_same, replay

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, in the interpreter


def by_plain_form(case, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("MIGRATE_KERNELS", "torch")
        return results(*case)


def assert_within(actual, expected, share):
    for got, wanted in zip(actual, expected, strict=True):
        most = share * float(wanted.abs().max()) if wanted.is_floating_point() else 0
        torch.testing.assert_close(got.to(wanted.dtype), wanted, rtol=0, atol=most)


@pytest.mark.parametrize("path", RECORDINGS + FLOW_RECORDINGS, ids=lambda path: path.stem)
def test_matches_the_original_kernel(path, device):
    assert_same(replay(path, device))


@pytest.mark.parametrize("name", CASES)
def test_matches_the_plain_form(name, device, monkeypatch):
    for scale in (1, 2, 7) if device.type == "cuda" else (1,):
        case = CASES[name](scale)
        assert_within(results(*case, device), by_plain_form(case, monkeypatch), 1e-5)


@pytest.mark.cuda
@pytest.mark.parametrize("name", CASES)
def test_the_plain_form_is_the_same_on_a_gpu(name, monkeypatch):
    monkeypatch.setenv("MIGRATE_KERNELS", "torch")
    case = CASES[name](3)
    assert_within(results(*case, "cuda"), results(*case), 1e-5)


@pytest.mark.parametrize("op", trial.TRIALS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_each_passes_its_trial(op, dtype, device):
    if dtype != torch.float32 and op in ("correlation", "nn_distance", "nms"):
        pytest.skip("it is given float32")
    trial.compare(op, device, dtype)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("form", ["torch", "triton"])
def test_low_precision_is_summed_in_float32(form, dtype, device, monkeypatch):
    """2,304 small shares reach one pixel. In either dtype a running sum would stop growing."""
    monkeypatch.setenv("MIGRATE_KERNELS", form)
    x = torch.ones(1, 1, 2, 2, dtype=dtype, device=device, requires_grad=True)
    crops = ops.roi_crop(x, torch.full((1, 48, 48, 2), -1.0, device=device))
    crops.backward(torch.ones_like(crops))
    assert (crops.dtype, x.grad.flatten().tolist()) == (dtype, [2304, 0, 0, 0])


def test_the_edge_of_a_bin_is_not_moved_by_a_fused_multiply_add(device, monkeypatch):
    """A crop of the whole image ends on its last row, or outside it if the rounding differs."""
    starts = torch.rand(600 if device.type == "cuda" else 12, 2)
    boxes, index = torch.cat((starts, torch.ones_like(starts)), 1), torch.zeros(len(starts))
    case = lambda *given: ops.crop_and_resize(*given, 7), [torch.ones(1, 1, 38, 50)], [boxes, index]
    assert_within(results(*case, device), by_plain_form(case, monkeypatch), 1e-5)


@pytest.mark.parametrize("name", ["roi_pool", "ps_roi_pool", "roi_align", "roi_align_corners"])
def test_a_box_of_no_image_gives_nan_and_no_gradient(name, device, monkeypatch):
    monkeypatch.setattr("migrate.shims.ops.arguments.require", lambda *_: None)  # as on a GPU
    call, graded, _ = CASES[name](1)
    boxes = torch.tensor([[image, 1, 1, 9, 9] for image in (-1, 2, 1e20, torch.nan)])
    output, gradient = results(call, graded, [boxes], device)
    assert (output.isnan().all(), gradient.any()) == (True, False)


@pytest.mark.parametrize("far", [1e9, torch.inf, torch.nan])
def test_a_huge_box_takes_no_longer_than_the_map(far, device):
    x, boxes = (
        torch.ones(1, 1, 4, 4, device=device),
        torch.tensor([[0, 0, 0, far, far]], device=device),
    )
    assert ops.roi_align(x, boxes, 2, 1, 0).abs().max() < 1e-9
    assert set(ops.roi_pool(x, boxes, 2, 1).flatten().tolist()) <= {0, 1}


@pytest.mark.parametrize("name", ["roi_pool", "roi_align", "crop_and_resize", "roi_crop"])
def test_no_boxes_give_no_rows(name, device):
    call, graded, rest = CASES[name](1)
    output, gradient = results(call, graded, [tensor[:0] for tensor in rest], device)
    assert (output.size(0), gradient.shape, gradient.any()) == (0, graded[0].shape, False)


@pytest.mark.parametrize("count", [0, 1, 64, 65, 130])
def test_a_chain_of_boxes_keeps_every_other_one(count, device, monkeypatch):
    monkeypatch.setattr("migrate.shims.ops.kernels.nms.WORDS", 1)
    left = torch.arange(float(count), device=device)[:, None] * torch.tensor([2, 0], device=device)
    kept = ops.nms(torch.cat((left, left + 9), 1), 0.5)
    assert (kept.tolist(), kept.dtype) == (list(range(0, count, 2)), torch.long)


@pytest.mark.parametrize("form", ["torch", "triton"])
def test_a_point_that_is_nan_spoils_only_its_own_distance(form, device, monkeypatch):
    monkeypatch.setenv("MIGRATE_KERNELS", form)
    a, b = torch.zeros(1, 2, 3, device=device), torch.ones(1, 20, 3, device=device)
    b[0, 18, 1] = torch.nan
    from_a, from_b = (found.nan_to_num(-1).flatten().tolist() for found in ops.nn_distance(a, b))
    assert (from_a, from_b) == ([3, 3], [3] * 18 + [-1, 3])


@pytest.mark.parametrize("form", ["torch", "triton"])
def test_an_infinite_pixel_stays_out_of_samples_beside_the_map(form, device, monkeypatch):
    monkeypatch.setenv("MIGRATE_KERNELS", form)
    x, rois = torch.full((1, 1, 3, 3), torch.inf), torch.tensor([[0.0, 8, 8, 9, 9]])
    assert ops.roi_align(x.to(device), rois.to(device), 1, 1, 2).item() == 0


@pytest.mark.parametrize("name", [name for name in CASES if "-" not in name])
def test_strides_do_not_count(name, device, monkeypatch):
    call, graded, rest = CASES[name](1)

    def strided(tensor):
        return tensor.transpose(0, -1).contiguous().transpose(0, -1)

    def on_views(*given):
        return strided(call(*map(strided, given)))

    expected = by_plain_form((call, graded, rest), monkeypatch)
    assert_within(results(on_views, graded, rest, device), expected, 1e-5)
