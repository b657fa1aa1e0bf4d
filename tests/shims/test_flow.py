import json
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from safetensors import safe_open
from safetensors.torch import load_file

from migrate import MigrateError, shims
from migrate.shims import ChannelNorm, Correlation, Resample2d

RECORDINGS = sorted((Path(__file__).parents[2] / "fixtures/scenarios/flow-layers").iterdir())
each_recording = pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.stem)


def recorded(path, device):
    with safe_open(path, "pt") as file:
        meta = file.metadata()
    values = {name: tensor.to(device, copy=True) for name, tensor in load_file(path).items()}
    inputs = [values[name].requires_grad_() for name in sorted(values) if name.startswith("input")]
    return getattr(shims, meta["layer"])(**json.loads(meta["arguments"])), inputs, values


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@each_recording
def test_matches_the_original_kernels(path, device):
    layer, inputs, values = recorded(path, device)
    output = layer(*inputs)
    torch.testing.assert_close(output, values["output"])
    if "grad_output" in values:
        expected = [values[f"grad_input/{i}"] for i in range(len(inputs))]
        gradients = torch.autograd.grad(output, inputs, values["grad_output"])
        torch.testing.assert_close(gradients, expected)


@each_recording
def test_leaves_nothing_on_the_cpu(path):
    layer, inputs, values = recorded(path, "meta")
    output = layer(*inputs)
    output.sum().backward()
    assert output.shape == values["output"].shape
    assert all(tensor.grad.is_meta for tensor in inputs)


@each_recording
def test_works_under_torch_func(path):
    layer, inputs, _ = recorded(path, "cpu")

    def loss(tensors):
        return layer(*tensors).square().sum()

    expected = torch.autograd.grad(loss(inputs), inputs)
    torch.testing.assert_close(torch.func.grad(loss)(inputs), expected)


@each_recording
def test_half_precision_stays_half(path):
    layer, inputs, _ = recorded(path, "cpu")
    halves = [tensor.detach().half() for tensor in inputs]
    assert torch.equal(layer(*halves), layer(*(tensor.float() for tensor in halves)).half())


def test_channel_norm_damps_the_gradient_of_a_tiny_pixel():
    x = torch.tensor([1e-9, 0.0]).view(1, 2, 1, 1).requires_grad_()
    ChannelNorm()(x).backward()
    assert x.grad.flatten().tolist() == pytest.approx([0.5, 0])


def test_zero_flow_slopes_towards_the_next_pixel():
    image, flow = torch.rand(1, 1, 5, 23), torch.zeros(1, 2, 5, 23, requires_grad=True)
    warped = Resample2d()(input1=image, input2=flow)
    warped.sum().backward()
    assert torch.equal(warped, image)
    torch.testing.assert_close(flow.grad[:, :1], F.pad(image.diff(dim=3), (0, 1)))
    torch.testing.assert_close(flow.grad[:, 1:], F.pad(image.diff(dim=2), (0, 0, 0, 1)))


def test_nearest_rounds_halves_up_and_keeps_the_bilinear_gradient():
    image = torch.tensor([[[[1.0, 2, 4, 8]]]], requires_grad=True)
    flow = torch.tensor([[[[0.5, 0.5, -0.6, 3]], [[0, 0, 0, 0]]]], requires_grad=True)
    nearest, bilinear = (Resample2d(bilinear=flag)(image, flow) for flag in (False, True))
    assert nearest.flatten().tolist() == [2, 4, 2, 8]
    gradients = [torch.autograd.grad(out.sum(), (image, flow)) for out in (nearest, bilinear)]
    torch.testing.assert_close(*gradients)


def test_resample_takes_a_slice_of_channels_as_flownet2_gives_it():
    pair, flow = torch.rand(2, 6, 4, 5), torch.randn(2, 2, 4, 5)
    assert torch.equal(Resample2d()(pair[:, 3:], flow), Resample2d()(pair[:, 3:].clone(), flow))


def looped_correlation(a, b, pad, reach, stride1, stride2):
    a, b = F.pad(a, [pad] * 4), F.pad(b, [pad] * 4)
    rows, columns = (torch.arange(reach, size - reach, stride1) for size in a.shape[2:])
    shifts = [k * stride2 for k in range(-(reach // stride2), reach // stride2 + 1)]
    a = a[..., rows[:, None], columns]
    costs = [a * b[..., rows[:, None] + y, columns + x] for y in shifts for x in shifts]
    return torch.stack(costs, 1).mean(2)


@pytest.mark.parametrize(
    ("size", "pad", "reach", "stride1", "stride2"),
    [
        ((5, 7), 0, 0, 1, 2),
        ((9, 8), 1, 3, 1, 1),
        ((4, 5), 6, 2, 1, 1),
        ((8, 11), 5, 5, 3, 2),
        ((9, 12), 0, 2, 2, 3),
        ((1, 1), 2, 2, 1, 1),
        ((3, 150), 3, 3, 1, 1),
        ((3, 150), 5, 4, 2, 2),
        ((2, 3), 70, 1, 1, 1),
    ],
)
def test_correlation_equals_a_loop_over_displacements(size, pad, reach, stride1, stride2):
    maps = [torch.randn(2, 3, *size, dtype=torch.float64, requires_grad=True) for _ in range(2)]
    actual = Correlation(pad, 1, reach, stride1, stride2)(*maps)
    expected = looped_correlation(*maps, pad, reach, stride1, stride2)
    torch.testing.assert_close(actual, expected)
    seed = torch.randn_like(expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, maps, seed) for y in (actual, expected)))


def test_an_in_place_activation_may_follow_correlation_as_in_flownetc():
    maps = [torch.randn(1, 2, 3, 4, requires_grad=True) for _ in range(2)]
    layer = Correlation(pad_size=2, kernel_size=1, max_displacement=2)
    outputs = [F.leaky_relu(layer(*maps), 0.1, inplace) for inplace in (True, False)]
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), maps) for y in outputs))


@pytest.mark.parametrize(
    "build", [Correlation, lambda: Correlation(3, 2, 20), lambda: Resample2d(kernel_size=2)]
)
def test_unconfirmed_kernel_sizes_are_refused(build):
    with pytest.raises(MigrateError, match=r"(?i)pass kernel_size=1"):
        build()


def test_a_stride_of_zero_is_refused():
    with pytest.raises(MigrateError, match="strides at least 1"):
        Correlation(1, 1, 1, stride2=0)


@pytest.mark.parametrize(
    ("layer", "shapes"),
    [
        (ChannelNorm(), [(3, 4, 4)]),
        (Resample2d(), [(1, 3, 4, 4), (1, 2, 4, 5)]),
        (Resample2d(), [(2, 3, 4, 4), (1, 2, 4, 4)]),
        (Correlation(1, 1, 1), [(2, 3, 4, 4), (1, 3, 4, 4)]),
        (Correlation(0, 1, 2), [(1, 3, 4, 9), (1, 3, 4, 9)]),
    ],
)
def test_bad_shapes_are_refused(layer, shapes):
    with pytest.raises(ValueError, match=type(layer).__name__):
        layer(*(torch.zeros(shape) for shape in shapes))
