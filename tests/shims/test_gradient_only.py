"""Layers that change only the gradient, under torch.func and the compiler."""

import pytest
import torch
from torch.testing import assert_close

import migrate
from tests.lua import lua

IMAGES = torch.arange(72.0).sin().view(2, 3, 3, 4)


def roughness(x):
    corner = x[..., :-1, :-1]
    return ((corner - x[..., :-1, 1:]).square() + (corner - x[..., 1:, :-1]).square()).sum()


# Each layer, and a loss that has the gradient which it gives to `x.sum()`.
LAYERS = [
    (lua("nn.GradientReversal", **{"lambda": 2}), lambda x: -2 * x.sum()),
    (lua("nn.GradientReversal", **{"lambda": 0}), lambda x: 0 * x.sum()),
    (lua("nn.L1Penalty", l1weight=3, sizeAverage=True), lambda x: x.sum() + 3 * x.abs().mean()),
    (lua("nn.L1Penalty", l1weight=0, provideOutput=False), lambda x: 0 * x.sum()),
    (lua("nn.TVLoss", strength=3), lambda x: x.sum() + 1.5 * roughness(x)),
]


@pytest.mark.parametrize(("source", "loss"), LAYERS)
def test_the_gradient_is_that_of_the_implied_loss(source, loss):
    layer = migrate.load_module(source)
    assert torch.equal(layer(IMAGES), IMAGES)
    assert_close(torch.func.grad(lambda x: layer(x).sum())(IMAGES), torch.func.grad(loss)(IMAGES))


@pytest.mark.parametrize(("source", "loss"), LAYERS[::2])
def test_the_gradient_survives_compilation(source, loss):
    layer = torch.compile(migrate.load_module(source), fullgraph=True, backend="aot_eager")
    x = IMAGES.clone().requires_grad_()
    layer(x).sum().backward()
    assert_close(x.grad, torch.func.grad(loss)(IMAGES))


def test_zero_grad_stops_every_tensor_of_a_list():
    x = torch.ones(2, requires_grad=True)
    first, (second,) = migrate.load_module(lua("nn.ZeroGrad"))([x, [x]])
    assert not first.requires_grad
    assert not second.requires_grad
