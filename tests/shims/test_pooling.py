"""Pooling and upsampling: state, sampling, kinks and warnings that no recording has."""

import copy
import pickle
import runpy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import migrate
from migrate.errors import MigrateError, MigrateWarning
from tests.lua import holding, lua, sequential


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def pooling(typename, kernel=2, stride=2, padding=0, **fields):
    axes = "THW" if "Volumetric" in typename else "HW"
    for prefix, value in ("k", kernel), ("d", stride), ("pad", padding):
        fields |= {prefix + axis: value for axis in axes}
    return lua(typename, **fields)


def unpooled(*, runs=True):
    pool = pooling("nn.SpatialMaxPooling")
    unpool = lua("nn.SpatialMaxUnpooling", pooling=pool)
    return migrate.load_module(sequential(pool, unpool) if runs else unpool)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_unpools_by_its_own_pooling(clone):
    model = unpooled()
    model(torch.tensor([[[9.0, 1.0], [1.0, 1.0]]], requires_grad=True))
    twin = clone(model)
    assert twin(torch.tensor([[[1.0, 1.0], [1.0, 5.0]]])).tolist() == [[[0, 0], [0, 5]]]
    assert model[1](torch.ones(1, 1, 1)).tolist() == [[[1, 0], [0, 0]]]


def test_unpooling_needs_its_pooling_to_have_run():
    with pytest.raises(ValueError, match="has not run"):
        unpooled(runs=False)(torch.ones(1, 1, 1))


def test_unpooling_refuses_another_shape():
    model = unpooled()
    model(torch.ones(2, 4, 4))
    with pytest.raises(ValueError, match="pooled shape"):
        model[1](torch.ones(2, 1, 4))


def test_unpooling_refuses_an_average():
    source = lua("nn.SpatialMaxUnpooling", pooling=pooling("nn.SpatialAveragePooling"))
    with pytest.raises(MigrateError, match="not a max pooling"):
        migrate.load_module(source)


@pytest.mark.parametrize(("package", "side"), [("nn", 3), ("cudnn", 4)])
def test_only_cudnn_keeps_a_window_that_starts_in_the_padding(package, side):
    source = pooling(f"{package}.SpatialMaxPooling", padding=1, ceil_mode=True)
    assert migrate.load_module(source)(torch.ones(1, 5, 5)).shape == (1, side, side)


@pytest.mark.parametrize("package", ["nn", "cudnn"])
@pytest.mark.parametrize(("kernel", "stride", "padding"), [(2, 2, 0), (3, 2, 0), (3, 2, 1)])
def test_the_usual_ceil_modes_are_stock(package, kernel, stride, padding):
    source = pooling(f"{package}.SpatialMaxPooling", kernel, stride, padding, ceil_mode=True)
    assert migrate.load_module(source).stock().module_class is nn.MaxPool2d


@pytest.mark.parametrize(
    ("source", "warning"),
    [
        (pooling("nn.VolumetricDilatedMaxPooling", ceil_mode=True), "forgot"),
        (pooling("nn.VolumetricAveragePooling", padding=1, ceil_mode=True), "ignored"),
    ],
)
def test_options_that_torch7_dropped_are_dropped_aloud(source, warning):
    with pytest.warns(MigrateWarning, match=warning):
        layer = migrate.load_module(source)
    assert layer(torch.ones(1, 5, 5, 5)).shape == (1, 2, 2, 2)


def test_an_empty_average_is_reported():
    source = pooling("nn.SpatialAveragePooling", kernel=1, ceil_mode=True, divide=True)
    with pytest.warns(MigrateWarning, match="empty window"):
        assert migrate.load_module(source)(torch.ones(1, 4, 4)).isfinite().all()


def test_padding_wider_than_half_the_kernel_is_refused():
    with pytest.raises(MigrateError, match="more than half"):
        migrate.load_module(pooling("nn.SpatialMaxPooling", padding=2))


def lp_pooling(constant):
    parts = lua("nn.Square"), pooling("nn.SpatialAveragePooling", divide=True)
    scale = lua("nn.MulConstant", constant_scalar=constant)
    return migrate.load_module(holding("nn.SpatialLPPooling", *parts, scale, lua("nn.Sqrt")))


@pytest.mark.parametrize(("constant", "slope"), [(4, 1 / 5), (1, 1 / 10)])
def test_lp_pooling_has_slope_zero_on_zeros(constant, slope):
    x = torch.tensor([[[0.0, 0.0, 3.0, 0.0], [0.0, 0.0, 4.0, 0.0]]], requires_grad=True)
    torch.testing.assert_close(torch.autograd.grad(lp_pooling(constant)(x).sum(), x)[0], x * slope)


@pytest.mark.parametrize("weight", [1.0, 4.0])
def test_old_lp_pooling_stays_constant_in_generated_code(weight, tmp_path):
    sums = pooling("nn.SpatialSubSampling", weight=torch.tensor([weight]), bias=torch.zeros(1))
    source = holding("nn.SpatialLPPooling", lua("nn.Square"), sums, lua("nn.Sqrt"))
    migrate.save(tmp_path / "lp.t7", source)
    migrate.convert(tmp_path / "lp.t7", tmp_path / "out", example=torch.ones(1, 1, 2, 2))
    model = runpy.run_path(tmp_path / "out/model.py")["load_model"]()
    assert model(torch.ones(1, 1, 2, 2)).item() == 2 * weight**0.5
    assert not any(parameter.requires_grad for parameter in model.parameters())


def test_lp_pooling_is_stock_unless_edited():
    assert lp_pooling(4).stock().module_class is nn.LPPool2d
    assert lp_pooling(1).stock() is None


@pytest.mark.parametrize(("side", "is_stock"), [(1, True), (4, True), (5, False), (7, False)])
def test_adaptive_max_pooling_is_stock_only_where_rounding_is_harmless(side, is_stock):
    layer = migrate.load_module(lua("nn.SpatialAdaptiveMaxPooling", H=side, W=side))
    images = [torch.randn(4, length, length) for length in range(1, 40)]
    agrees = all(torch.equal(layer(x), F.adaptive_max_pool2d(x, side)) for x in images)
    assert agrees == is_stock == (layer.stock() is not None)


def fractional(**fields):
    sizes = {"poolSizeH": 2, "poolSizeW": 2, "outH": 4, "outW": 4}
    return migrate.load_module(lua("nn.SpatialFractionalMaxPooling", **sizes, **fields))


def test_fractional_pooling_draws_regions_for_each_plane_and_call():
    layer, columns = fractional(), torch.arange(7.0).expand(4000, 7, 7)
    picked = layer(columns)[:, 0]
    # The second window starts at floor((1 + u) * 5/3) - floor(u * 5/3): at 1 for 40% of all u.
    assert picked[:, 1].unique().tolist() == [2, 3]
    assert (picked[:, 1] == 2).float().mean().item() == pytest.approx(0.4, abs=0.03)
    assert not torch.equal(picked, layer(columns)[:, 0])


@pytest.mark.parametrize("fields", [{}, {"randomSamples": torch.full((1, 2, 2), 0.5)}])
def test_fixed_regions_stay_fixed_at_any_batch_size(fields):
    layer, x = fractional(newRandomPool=True, **fields), torch.randn(3, 20, 7, 7)
    assert torch.equal(layer(x), layer(x))


def test_regions_outside_the_image_are_refused():
    with pytest.raises(MigrateError, match="randomSamples"):
        fractional(newRandomPool=True, randomSamples=torch.full((1, 2, 2), 7.0))


@pytest.mark.parametrize("typename", ["nn.SpatialSubSampling", "nn.TemporalSubSampling"])
def test_subsampling_does_not_broadcast(typename):
    layer = migrate.load_module(pooling(typename, 1, 1, weight=torch.ones(3), bias=torch.ones(3)))
    with pytest.raises(ValueError, match="expected 3"):
        layer(torch.ones(1, 4, 1))


def test_bilinear_upsampling_of_mid_2016_is_reported():
    sizes = {"inputSize": torch.tensor([1, 3, 4, 5]), "outputSize": torch.tensor([1, 3, 7, 9])}
    with pytest.warns(MigrateWarning, match="mid 2016"):
        migrate.load_module(lua("nn.SpatialUpSamplingBilinear", scale_factor=2, **sizes))
