"""Normalisation: batches of one, old and stripped fields, and refusals."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import migrate
from migrate.errors import MigrateError, MigrateWarning
from tests.lua import lua, sequential

IMAGES = torch.arange(48.0).sin().view(2, 2, 3, 4)


def batch_norm(typename="nn.SpatialBatchNormalization", **fields):
    statistics = {"running_mean": torch.ones(2), "running_var": torch.full((2,), 4.0)}
    return lua(typename, **{"eps": 0, "momentum": 0.1, **statistics, **fields})


def instance_norm(**fields):
    return lua("nn.InstanceNormalization", nOutput=2, eps=1e-5, affine=False, **fields)


def subtractive(**fields):
    mean = lua("nn.SpatialConvolution", **{"kH": 1, "kW": 3, "weight": torch.ones(3), **fields})
    return lua("nn.SpatialSubtractiveNormalization", nInputPlane=1, meanestimator=sequential(mean))


def test_a_batch_of_one_image_trains_on_its_own_statistics():
    y = migrate.load_module(batch_norm()).train()(IMAGES[:1])
    assert_close(y, F.instance_norm(IMAGES[:1], eps=1e-12))


def test_one_value_per_channel_uses_the_running_statistics_and_leaves_them():
    layer = migrate.load_module(batch_norm("nn.BatchNormalization")).train()
    assert layer(torch.tensor([[3.0, 5.0]])).tolist() == [[1, 2]]
    assert layer.running_mean.tolist() == [1, 1]


def test_running_std_is_an_inverse_deviation():
    old = batch_norm(running_var=None, running_std=torch.tensor([2.0, 0.0]), eps=0.1)
    y = migrate.load_module(old)(torch.full((1, 2, 1, 1), 4.0))
    assert y.flatten().tolist() == pytest.approx([6, 0])


def test_an_untrained_early_file_has_no_running_statistics():
    untrained = batch_norm(running_mean=None, running_var=None, weight=torch.ones(2))
    with pytest.warns(MigrateWarning, match="no running statistics"):
        assert_close(migrate.load_module(untrained)(IMAGES), IMAGES)


def test_an_even_lrn_window_reaches_ahead():
    with pytest.warns(MigrateWarning, match="even size"):
        lrn = migrate.load_module(lua("cudnn.SpatialCrossMapLRN", size=2, alpha=2, beta=1, K=1))
    y = lrn(torch.tensor([1.0, 2.0, 3.0]).view(3, 1, 1))
    assert y.flatten().tolist() == pytest.approx([1 / 6, 2 / 14, 3 / 10])


@pytest.mark.parametrize("p", [0.5, 1, 1.5])
def test_normalize_has_a_finite_gradient_at_zero(p):
    x = torch.tensor([0.0, 2.0], requires_grad=True)
    y = migrate.load_module(lua("nn.Normalize", p=p))(x)
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == pytest.approx([0.5, 0], abs=1e-6)


def test_instance_norm_ignores_its_scratch_child():
    layer = migrate.load_module(instance_norm(prev_batch_size=1, bn=batch_norm()))
    assert_close(layer(IMAGES), F.instance_norm(IMAGES))


def test_instance_norm_that_torch7_left_unnormalised_stays_so_with_a_warning():
    untouched = batch_norm(running_mean=torch.zeros(2), running_var=torch.ones(2))
    source = instance_norm(prev_N=1, bn=untouched, weight=torch.ones(2), bias=torch.zeros(2))
    with pytest.warns(MigrateWarning, match="August 2017"):
        assert_close(migrate.load_module(source)(IMAGES), IMAGES / (1 + 1e-5) ** 0.5)
    del source.fields["bn"]
    assert_close(migrate.load_module(source)(IMAGES), torch.nn.functional.instance_norm(IMAGES))


def test_disabled_adain_hands_on_the_content():
    adain = migrate.load_module(lua("nn.AdaptiveInstanceNormalization", disabled=True))
    assert_close(adain([IMAGES, -IMAGES]), IMAGES)


@pytest.mark.parametrize(
    ("source", "x"),
    [
        (batch_norm(), torch.ones(2, 3, 4, 4)),
        (batch_norm(), IMAGES[0]),
        (instance_norm(prev_N=1), IMAGES[0]),
        (lua("nn.Normalize", p=2), IMAGES),
        (lua("nn.SpatialCrossMapLRN", size=3, alpha=1, beta=1), torch.ones(2, 3)),
        (lua("nn.SpatialFeatNormalization", mean=torch.ones(1), std=torch.ones(1)), IMAGES),
        (lua("nn.AdaptiveInstanceNormalization", nOutput=2, eps=1e-5), [IMAGES, IMAGES[:1]]),
    ],
)
def test_bad_shapes_are_refused_in_training(source, x):
    with pytest.raises(ValueError, match="expected"):
        migrate.load_module(source).train()(x)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (batch_norm(running_var=None), "lacks the field 'running_var'"),
        (batch_norm(nDim=6), "'nDim' is 6"),
        (instance_norm(prev_batch_size=1, bn=batch_norm(train=False)), "forced into evaluation"),
        (lua("nn.Normalize", p=0), "not positive"),
        (subtractive(bias=torch.ones(1)), "has a bias"),
        (subtractive(kW=2, weight=torch.ones(2)), "even size"),
    ],
)
def test_bad_fields_are_refused(source, reason):
    with pytest.raises(MigrateError, match=reason):
        migrate.load_module(source)
