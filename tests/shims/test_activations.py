"""Activations, pointwise maths and softmaxes: kinks, twins, old fields and refusals."""

import pytest
import torch

import migrate
from migrate.errors import MigrateError, MigrateWarning
from tests.lua import holding, lua


def value_and_slope(source, *points):
    x = torch.tensor(points, requires_grad=True)
    y = migrate.load_module(source)(x)
    return y.tolist(), torch.autograd.grad(y.sum(), x)[0].tolist()


@pytest.mark.parametrize(
    ("source", "points", "values", "slopes"),
    [
        (lua("nn.Abs"), (-2.0, 0.0), [2, 0], [-1, 1]),
        (lua("nn.Sqrt"), (0.0, 4.0), [0, 2], [0, 0.25]),
        (lua("nn.Clamp", min_val=-1, max_val=2), (-1.0, 0.0, 2.0), [-1, 0, 2], [0, 1, 0]),
        (lua("nn.ReLU6"), (0.0, 6.0), [0, 6], [0, 0]),
        (lua("nn.LeakyReLU", negval=0.25), (-4.0, 0.0), [-1, 0], [0.25, 0.25]),
        (lua("nn.LeakyReLU", negative_scale=0.5), (-4.0, 0.0), [-2, 0], [0.5, 1]),
        (lua("nn.Threshold", threshold=1, val=5), (1.0, 2.0), [5, 2], [0, 1]),
        (lua("cudnn.ReLU", threshold=1, val=5), (-1.0, 0.5), [0, 0.5], [0, 1]),
        (lua("nn.Clip", minval=0, maxval=1), (-3.0, 0.5, 1e9), [0, 0.5, 1], [1, 1, 1]),
        (lua("w2nn.InplaceClip01"), (-2.0, 2.0), [0, 1], [1, 1]),
        (
            lua("nn.SaturatedLU", threshold=-1, val=3, threshold2=1, val2=7),
            (-2.0, -1.0, 1.0, 2.0),
            [7, -1, 1, 7],
            [0, 1, 1, 0],
        ),
    ],
)
def test_values_and_slopes_on_kinks(source, points, values, slopes):
    assert value_and_slope(source, *points) == (values, slopes)


def test_clip_bounds_infinities():
    assert value_and_slope(lua("w2nn.InplaceClip01"), -torch.inf, torch.inf)[0] == [0, 1]


def test_sqrt_of_a_negative_number_is_still_nan():
    assert migrate.load_module(lua("nn.Sqrt"))(torch.tensor([-1.0])).isnan().all()


@pytest.mark.parametrize("fields", [{}, {"_type": "torch.CudaTensor"}])
def test_old_and_gpu_sqrt_add_eps(fields):
    with pytest.warns(MigrateWarning, match="under the root"):
        assert value_and_slope(lua("nn.Sqrt", eps=3, **fields), 1.0) == ([2], [0.25])


@pytest.mark.parametrize(("typename", "seen"), [("cudnn.Sigmoid", 0.5), ("nn.Sigmoid", 0.0)])
def test_only_cudnn_squashes_in_place(typename, seen):
    both = holding("nn.ConcatTable", lua(typename, inplace=True), lua("nn.Identity"))
    assert migrate.load_module(both)(torch.zeros(1))[1].item() == seen


def test_prelu_takes_a_lone_image_if_only_its_first_axis_fits():
    prelu = migrate.load_module(lua("nn.PReLU", nOutputPlane=2, weight=torch.tensor([0.5, 2.0])))
    assert prelu(-torch.ones(2, 3, 1)).flatten().tolist() == [-0.5] * 3 + [-2] * 3


@pytest.mark.parametrize(
    ("source", "shape", "axes"),
    [
        (lua("cudnn.SoftMax"), (2, 3, 4), (0, 1, 2)),
        (lua("cudnn.SpatialSoftMax"), (2, 3, 4), (0,)),
        (lua("cudnn.SpatialSoftMax", mode="CUDNN_SOFTMAX_MODE_INSTANCE"), (2, 3, 4, 5), (1, 2, 3)),
        (lua("nn.SoftMax", mode="CUDNN_SOFTMAX_MODE_INSTANCE"), (2, 3, 4, 5), (1,)),
        (lua("cudnn.VolumetricSoftMax"), (2, 3, 4, 5), (0,)),
        (lua("cudnn.VolumetricSoftMax"), (2, 3, 4, 5, 6), (1,)),
    ],
)
def test_softmax_axes(source, shape, axes):
    x = torch.arange(torch.Size(shape).numel()).sin().view(shape)
    expected = x.exp() / x.exp().sum(axes, keepdim=True)
    torch.testing.assert_close(migrate.load_module(source)(x), expected)


@pytest.mark.parametrize(
    ("source", "shape"),
    [
        (lua("nn.SoftMax"), (2, 2, 2, 2, 2)),
        (lua("cudnn.VolumetricSoftMax"), (2, 2, 2)),
        (lua("nn.AddConstant", constant_scalar=torch.ones(3)), (3, 1)),
    ],
)
def test_bad_shapes_are_refused(source, shape):
    with pytest.raises(ValueError, match="got"):
        migrate.load_module(source)(torch.ones(shape))


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (lua("nn.HardTanh", min_val=1, max_val=0), "is empty"),
        (lua("nn.Clamp"), "lacks the field 'min_val'"),
        (lua("nn.Clip", minval=1, maxval=0), "above 'maxval'"),
        (lua("nn.SoftShrink", **{"lambda": -1}), "negative"),
        (lua("nn.GatedLinearUnit", dim=0), "counts from 1"),
    ],
)
def test_bad_fields_are_refused(source, reason):
    with pytest.raises(MigrateError, match=reason):
        migrate.load_module(source)
