"""The stand-ins of C++ functions, held to the recordings of the ops and to worked examples."""

import json

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file

from migrate import bindings, ops
from tests.recorded_ops import RECORDINGS, assert_same

NOTHING = torch.empty(0)
WINDOW = {"stride": 1, "padding": 0, "dilation": 1}


def recordings_of(op):
    """Those that have a backward pass."""
    paths = [path for path in RECORDINGS if path.name.partition(".")[0] == op]
    paths = [path for path in paths if "grad_input/0" in load_file(path)]
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


def recorded(path):
    """The inputs, the arguments, the output, its gradient, and those of the inputs."""
    with safe_open(path, "pt") as file:
        arguments = json.loads(file.metadata()["arguments"])
    values = sorted(load_file(path).items())

    def named(prefix):
        return [value for name, value in values if name.startswith(prefix)]

    output, gradient = named("output")[0], named("grad_output")[0]
    return named("input/"), arguments, output, gradient, named("grad_input/")


@recordings_of("roi_align")
def test_roi_align(path):
    (x, rois), arguments, output, gradient, (wanted,) = recorded(path)
    settings, ratio = (arguments["spatial_scale"], *output.shape[2:]), arguments["sampling_ratio"]
    got = bindings.roi_align_backward(gradient, rois, *settings, *x.shape, ratio)
    assert_same([(bindings.roi_align_forward(x, rois, *settings, ratio), output), (got, wanted)])


@recordings_of("roi_pool")
def test_roi_pool(path):
    (x, rois), arguments, output, gradient, (wanted,) = recorded(path)
    settings = arguments["spatial_scale"], *output.shape[2:]
    maxima, places = bindings.roi_pool_forward(x, rois, *settings)
    got = bindings.roi_pool_backward(gradient, x, rois, places, *settings, *x.shape)
    assert_same([(maxima, output), (got, wanted)])


def test_no_boxes_give_no_gradient():
    rois = torch.zeros(0, 5)
    output = bindings.roi_align_forward(torch.ones(1, 3, 4, 4), rois, 1.0, 2, 2, 0)
    assert output.shape == (0, 3, 2, 2)
    gradient = bindings.roi_align_backward(output, rois, 1.0, 2, 2, 1, 3, 4, 4, 0)
    assert torch.equal(gradient, torch.zeros(1, 3, 4, 4))


def test_nms_gives_rows_by_index_and_on_a_cpu_drops_at_the_threshold():
    boxes = torch.tensor([[20.0, 20, 29, 29], [0, 0, 9, 4], [0, 0, 9, 9]])  # an overlap of 0.5
    scores = torch.tensor([0.1, 0.5, 0.9])
    assert bindings.nms(boxes, scores, 0.5).tolist() == [0, 2]
    assert bindings.mmdet_nms(torch.cat([boxes, scores[:, None]], 1), 0.6).tolist() == [0, 1, 2]
    assert bindings.mmdet_nms(NOTHING, 0.5).dtype == torch.long


def test_nms_on_a_gpu_keeps_a_box_at_the_threshold(monkeypatch):
    class OnGpu(torch.Tensor):
        is_cuda = True

    monkeypatch.setenv("MIGRATE_KERNELS", "torch")
    boxes = torch.tensor([[0.0, 0, 9, 8], [0, 0, 9, 4], [0, 0, 9, 9]]).as_subclass(OnGpu)
    assert bindings.nms(boxes, torch.tensor([0.1, 0.5, 0.9]), 0.5).tolist() == [1, 2]


@pytest.mark.parametrize("ratio", [0, 2])
def test_mmdet_aligns_to_the_far_edge_and_does_not_widen_a_box(ratio):
    # On a plane, the mean of a bin's samples is the value at its middle.
    plane = (torch.arange(8.0) + 10 * torch.arange(6.0)[:, None])[None, None]
    rois = torch.tensor([[0.0, 4, 4, 19, 11], [0, 4, 4, 5, 19], [0, 8, 8, 9, 8]])
    middles = torch.tensor(
        [[[2, 4], [2, 2]], [[1.125, 1.375], [3, 3]], [[2.125, 2.375], [2.125] * 2]]
    )
    output, gradient = torch.zeros(3, 1, 1, 2), torch.zeros_like(plane)
    bindings.mmdet_roi_align_forward(plane, rois, 1, 2, 0.25, ratio, output)
    torch.testing.assert_close(output.view(3, 2), middles[:, 0] + 10 * middles[:, 1])
    weights = torch.arange(6.0).view_as(output)
    bindings.mmdet_roi_align_backward(weights, rois, 1, 2, 0.25, ratio, gradient)
    torch.testing.assert_close((gradient * plane).sum(), (weights * output).sum())


@recordings_of("modulated_deform_conv2d")
def test_dcn_v2(path):
    (x, offset, mask, weight, bias), arguments, output, gradient, wanted = recorded(path)
    window = [arguments.get(key, usual) for key, usual in WINDOW.items() for _ in "hw"]
    settings = *weight.shape[2:], *window, arguments.get("deformable_groups", 1)
    tensors = x, weight, bias, offset, mask
    got = bindings.dcn_v2_backward(*tensors, gradient, *settings)
    assert_same([(bindings.dcn_v2_forward(*tensors, *settings), output)])
    assert_same(zip(got, wanted, strict=True))


@pytest.mark.parametrize("has_mask", [False, True])
@pytest.mark.parametrize(("groups", "of_offsets"), [(1, 2), (2, 3), (6, 2)])
def test_groups_equal_a_weight_with_zeros_between_them(groups, of_offsets, has_mask):
    torch.manual_seed(0)
    x, weight = torch.randn(2, 6, 5, 6), torch.randn(6, 6 // groups, 2, 3)
    offset = torch.randn(2, of_offsets * 12, 3, 4).round(decimals=0)  # many land on the border
    mask = torch.rand(2, of_offsets * 6, 3, 4) if has_mask else torch.ones(2, of_offsets * 6, 3, 4)
    leaves = [given.clone().requires_grad_() for given in (x, offset, mask, weight)]
    blocks = [torch.block_diag(*tap.chunk(groups)) for tap in leaves[3].flatten(2).unbind(2)]
    whole = torch.stack(blocks, 2).view(6, 6, 2, 3)
    wanted = ops.modulated_deform_conv2d(*leaves[:3], whole, None, (2, 1), 1, (1, 2), of_offsets)
    gradient = torch.randn_like(wanted)
    wanted.backward(gradient)

    output = torch.empty_like(gradient)
    dx, doffset, dmask, dweight = map(torch.zeros_like, (x, offset, mask, weight))
    if has_mask:
        given = x, weight, NOTHING, NOTHING, offset, mask
        settings = 2, 3, 2, 1, 1, 1, 1, 2, groups, of_offsets, False
        bindings.modulated_deform_conv_forward(*given, output, NOTHING, *settings)
        buffers = dx, dweight, NOTHING, doffset, dmask
        bindings.modulated_deform_conv_backward(*given, NOTHING, *buffers, gradient, *settings)
        assert_same([(dmask, leaves[2].grad)])
    else:
        settings, scratch = (3, 2, 1, 2, 1, 1, 2, 1, groups, of_offsets), (NOTHING, NOTHING)
        given = x, offset, gradient
        bindings.deform_conv_forward(x, weight, offset, output, *scratch, *settings, 2)
        bindings.deform_conv_backward_input(*given, dx, doffset, weight, NOTHING, *settings, 2)
        for _ in range(2):
            bindings.deform_conv_backward_parameters(*given, dweight, *scratch, *settings, 0.5, 2)
    assert_same([(output, wanted), (dx, leaves[0].grad), (doffset, leaves[1].grad)])
    assert_same([(dweight, leaves[3].grad)])


def test_what_the_kernel_of_dcn_v2_got_wrong_is_refused():
    x, weight, bias = torch.ones(2, 1, 3, 3), torch.ones(1, 1, 1, 3), torch.zeros(1)
    offset, mask = torch.zeros(2, 9, 3, 3).split([6, 3], 1)
    settings = 1, 3, 1, 1, 0, 1, 1, 1, 1
    with pytest.raises(NotImplementedError, match="offset of DCNv2 is a slice"):
        bindings.dcn_v2_forward(x, weight, bias, offset, mask, *settings)
    with pytest.raises(NotImplementedError, match=r"padding of \(0, 1\)"):
        bindings.dcn_v2_backward(x, weight, bias, offset, mask, x, *settings)


@recordings_of("activated_batch_norm")
def test_the_steps_of_abn(path):
    (x, weight, bias, mean, var), arguments, output, gradient, wanted = recorded(path)
    affine = weight, bias, True, arguments.get("eps", 1e-5)
    activation = arguments.get("activation", "leaky_relu")
    slope = [arguments.get("slope", 0.01)] if activation == "leaky_relu" else []
    is_training = arguments.get("training", True)
    if is_training:
        mean, var = bindings.abn_mean_var(x)
    bindings.abn_forward(x, mean, var, *affine)
    if activation != "none":
        getattr(bindings, f"abn_{activation}_forward")(x, *slope)
    assert_same([(x, output)])
    if activation != "none":
        getattr(bindings, f"abn_{activation}_backward")(x, gradient, *slope)
    sums = bindings.abn_edz_eydz(x, gradient, *affine) if is_training else [mean * 0] * 2
    given = x, gradient, var, *affine[:2], *sums, *affine[2:]
    got = bindings.abn_backward(*given), sums[1] * weight.sign(), sums[0]
    assert_same(zip(got, wanted, strict=True))
    wanted[1] = torch.where(weight == 0, -sums[1], wanted[1])  # as only version 0.0 has it
    assert_same(zip(bindings.abn_backward_with_parameters(*given), wanted, strict=True))
    assert x._version == 0
