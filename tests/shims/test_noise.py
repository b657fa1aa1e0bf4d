"""The statistics of layers that sample, which no recording can hold."""

import pytest
import torch
import torch.nn.functional as F

import migrate
from migrate.errors import MigrateError, MigrateWarning
from tests.lua import lua


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def in_training(typename, **fields):
    layer = migrate.load_module(lua(typename, **fields)).train()
    assert layer.samples
    return layer


@pytest.mark.parametrize(("fields", "kept"), [({"v2": True}, 4.0), ({"v2": False}, 1.0), ({}, 1.0)])
def test_dropout_rescales_only_from_v2(fields, kept):
    x = torch.ones(200, 200, requires_grad=True)
    y = in_training("nn.Dropout", p=0.75, **fields)(x)
    assert y.unique().tolist() == [0, kept]
    assert (y == 0).float().mean().item() == pytest.approx(0.75, abs=0.01)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)


@pytest.mark.parametrize(
    ("typename", "shape"),
    [
        ("nn.SpatialDropout", (50, 100, 2, 3)),
        ("nn.SpatialDropout", (5000, 2, 3)),
        ("nn.VolumetricDropout", (50, 100, 1, 2, 3)),
        ("nn.VolumetricDropout", (5000, 1, 2, 3)),
    ],
)
def test_channel_dropout_drops_whole_channels_and_does_not_rescale(typename, shape):
    channels = in_training(typename, p=0.25)(torch.ones(shape)).view(5000, 6)
    assert channels.unique(dim=0).tolist() == [[0] * 6, [1] * 6]
    assert channels.mean().item() == pytest.approx(0.75, abs=0.02)


@pytest.mark.parametrize(
    ("typename", "peer", "shape"),
    [
        ("nn.Dropout", F.dropout, (4, 9)),
        ("nn.SpatialDropout", F.dropout2d, (4, 9, 2, 2)),
        ("nn.VolumetricDropout", F.dropout3d, (4, 9, 2, 2, 2)),
    ],
)
def test_masks_are_those_of_pytorch_under_the_same_seed(typename, peer, shape):
    layer, x = in_training(typename, p=0.4, v2=True), torch.ones(shape)
    torch.manual_seed(1)
    dropped = layer(x) == 0
    torch.manual_seed(1)
    assert torch.equal(dropped, peer(x, 0.4) == 0)


@pytest.mark.parametrize("typename", ["nn.Dropout", "nn.SpatialDropout"])
def test_stochastic_inference_samples_in_evaluation(typename):
    with pytest.warns(MigrateWarning, match="evaluation mode too"):
        layer = migrate.load_module(lua(typename, p=0.5, stochastic_inference=True))
    assert layer.eval()(torch.ones(4, 20, 1, 1)).unique().tolist() == [0, 1]


def test_mono_dropout_has_one_mask_for_the_batch():
    y = in_training("nn.Dropout", p=0.5, v2=True, mono=True)(torch.ones(5, 40))
    assert len(y.unique(dim=0)) == 1
    assert y.unique().tolist() == [0, 2]


def test_lazy_dropout_says_how_it_differs():
    with pytest.warns(MigrateWarning, match="kept its mask"):
        migrate.load_module(lua("nn.Dropout", p=0.5, v2=True, lazy=True))


def test_total_dropout_drops_all_or_nothing():
    layer = in_training("nn.TotalDropout", p=0.25)
    draws = torch.stack([layer(torch.ones(3)) for _ in range(2000)])
    assert draws.unique(dim=0).tolist() == [[0] * 3, [1] * 3]
    assert draws.mean().item() == pytest.approx(0.75, abs=0.03)


def test_white_noise_has_its_mean_and_deviation():
    x = torch.ones(40_000, requires_grad=True)
    y = in_training("nn.WhiteNoise", mean=2, std=0.5)(x)
    assert (y.mean().item(), y.std().item()) == pytest.approx((3, 0.5), abs=0.01)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], x)


def test_rrelu_slopes_are_uniform():
    layer = in_training("nn.RReLU", lower=0.2, upper=0.6)
    x = torch.full((40_000,), -1.0, requires_grad=True)
    y = layer(x)
    (slopes,) = torch.autograd.grad(y.sum(), x)
    assert torch.equal(slopes, -y)
    quartiles = slopes.quantile(torch.linspace(0, 1, 5)).tolist()
    assert quartiles == pytest.approx([0.2, 0.3, 0.4, 0.5, 0.6], abs=0.005)
    assert torch.equal(layer(-x), -x)


def test_an_impossible_probability_is_refused():
    with pytest.raises(MigrateError, match="not a probability"):
        migrate.load_module(lua("nn.Dropout", p=1.5))
