"""Convolutions: options, old layouts and refusals that no recording has."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import migrate
from migrate.errors import MigrateError, MigrateWarning
from migrate.shims.input_hints import shaped
from tests.lua import lua, sequential


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_cudnn_dilated_convolution_has_groups():
    weight, x = torch.randn(4, 1, 2, 3), torch.randn(1, 2, 8, 9)
    fields = {"kH": 2, "kW": 3, "padW": 1, "dilationH": 3, "dilationW": 2, "groups": 2}
    layer = migrate.load_module(lua("cudnn.SpatialDilatedConvolution", weight=weight, **fields))
    want = F.conv2d(x, weight, padding=(0, 1), dilation=(3, 2), groups=2)
    torch.testing.assert_close(layer(x), want)


def test_cudnn_dilated_convolution_of_volumes():
    weight, x = torch.randn(2, 1, 2, 2, 2), torch.randn(1, 1, 5, 5, 5)
    fields = {"kT": 2, "kH": 2, "kW": 2, "dilationT": 3, "dilationH": 2, "dilationW": 1}
    layer = migrate.load_module(lua("cudnn.VolumetricDilatedConvolution", weight=weight, **fields))
    torch.testing.assert_close(layer(x), F.conv3d(x, weight, dilation=(3, 2, 1)))


def test_cudnn_full_convolution_has_groups():
    weight, x = torch.randn(4, 3, 2, 2), torch.randn(1, 4, 3, 3)
    source = lua("cudnn.SpatialFullConvolution", weight=weight, kH=2, kW=2, dH=2, dW=2, groups=2)
    want = F.conv_transpose2d(x, weight, stride=2, groups=2)
    torch.testing.assert_close(migrate.load_module(source)(x), want)


def test_an_edited_weight_outranks_the_plane_counts():
    fields = {"nInputPlane": 3, "nOutputPlane": 8, "kH": 3, "kW": 3}
    source = lua("nn.SpatialConvolution", weight=torch.randn(2, 1, 3, 3), **fields)
    assert migrate.load_module(source)(torch.randn(1, 3, 3)).shape == (2, 1, 1)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"kH": 2, "kW": 2}, "does not fit"),
        ({"kH": 3, "kW": 1}, "does not fit"),
        ({"kH": 3, "kW": 3, "groups": 3}, "does not fit"),
        ({"kH": 3, "kW": 3, "dW": 0}, "'dW' is 0"),
        ({"kH": 3, "kW": 3, "padH": -1}, "'padH' is -1"),
    ],
)
def test_fields_that_contradict_the_weight_are_refused(fields, cause):
    with pytest.raises(MigrateError, match=cause):
        migrate.load_module(lua("nn.SpatialConvolution", weight=torch.ones(2, 1, 3, 3), **fields))


@pytest.mark.parametrize(("stride", "side"), [(1, 1), (2, None)])
def test_a_generators_first_layer_expects_one_pixel(stride, side):
    fields = {"weight": torch.ones(100, 8, 4, 4), "kH": 4, "kW": 4, "dH": stride, "dW": stride}
    layer = migrate.load_module(lua("nn.SpatialFullConvolution", **fields))
    assert layer.expects(None) == shaped(None, 100, side, side)


def mapped(table, planes=2):
    table = torch.as_tensor(table, dtype=torch.float32)
    weight = torch.randn(len(table), 2, 2)
    return lua("nn.SpatialConvolutionMap", connTable=table, weight=weight, bias=torch.randn(planes))


@pytest.mark.parametrize(
    ("table", "groups"), [([[1, 1], [2, 2]], 2), ([[1, 1], [2, 1], [1, 2], [2, 2]], 1)]
)
def test_a_regular_table_is_a_stock_convolution(table, groups):
    stock = migrate.load_module(mapped(table)).stock()
    assert (stock.module_class, stock.kwargs["groups"]) == (nn.Conv2d, groups)


def test_a_table_may_leave_the_last_planes_unread():
    layer, x = migrate.load_module(mapped([[2, 1], [1, 2]])), torch.randn(3, 4, 4)
    assert torch.equal(layer(x), layer(x[:2]))


def test_a_shared_table_does_not_tie_weights():
    table = torch.tensor([[2.0, 1.0], [1.0, 2.0]])
    model = migrate.load_module(sequential(mapped(table), mapped(table)))
    assert len(list(model.parameters())) == 4


@pytest.mark.parametrize("table", [[[0, 1], [1, 2]], [[1, 1], [1, 3]]])
def test_a_table_with_an_unknown_plane_is_refused(table):
    with pytest.raises(MigrateError, match="plane that does not exist"):
        migrate.load_module(mapped(table))


@pytest.mark.parametrize(("padding", "sides"), [(2, (1, 1)), (3, (1, 2))])
def test_cuda_convnet_padding_is_the_sum_of_both_sides(padding, sides):
    weight, x = torch.ones(1, 1, 1, 1), torch.randn(1, 3, 3, 1)
    source = lua("nn.SpatialConvolutionCUDA", weight=weight, bias=torch.zeros(1), padding=padding)
    assert torch.equal(migrate.load_module(source)(x), F.pad(x, (0, 0, *sides, *sides)))


def test_a_local_convolution_takes_one_size_only():
    fields = {"nInputPlane": 1, "nOutputPlane": 1, "iH": 1, "iW": 2, "kH": 1, "kW": 1}
    source = lua("nn.SpatialConvolutionLocal", weight=torch.ones(2), bias=torch.ones(2), **fields)
    with pytest.raises(ValueError, match=r"expected images of \[1, 1, 2\]"):
        migrate.load_module(source)(torch.ones(1, 2, 1))


def test_weight_decay_inside_a_layer_is_reported():
    fields = {"weight": torch.ones(2, 3), "bias": torch.ones(2), "weightDecay": 0.1}
    with pytest.warns(MigrateWarning, match="weight decay"):
        migrate.load_module(lua("nn.SpatialLinear", **fields))
