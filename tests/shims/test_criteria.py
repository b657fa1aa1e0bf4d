"""What the recordings of criteria do not cover: old fields, refusals and bad targets."""

import math

import pytest
import torch
import torch.nn.functional as F

from migrate import MigrateError, load_module
from tests.lua import lua

WEIGHTS = torch.tensor([1.0, 2.0, 5.0])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def criterion(typename, /, **fields):
    return load_module(lua(typename, **fields))


def assert_same_loss(actual, expected, x):
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(torch.autograd.grad(actual, x), torch.autograd.grad(expected, x))


@pytest.mark.parametrize(
    ("vintage", "divisor"),
    [({"outputTensor": torch.zeros(1)}, 2), ({"total_weight_tensor": torch.ones(1)}, 7), ({}, 7)],
)
def test_before_august_2015_the_weighted_mean_divided_by_the_batch(vintage, divisor):
    nll = lua("nn.ClassNLLCriterion", weights=WEIGHTS, sizeAverage=True, **vintage)
    x, labels = torch.full((2, 3), -math.log(3)), torch.tensor([2, 3])
    for loss in load_module(nll), criterion("nn.CrossEntropyCriterion", nll=nll):
        assert loss(x, labels).item() == pytest.approx(7 * math.log(3) / divisor)


def test_the_first_multi_label_soft_margin_saturates():
    inner = lua("nn.BCECriterion", weights=WEIGHTS, sizeAverage=False)
    loss = criterion("nn.MultiLabelSoftMarginCriterion", lsm=lua("nn.Sigmoid"), nll=inner)
    value = loss(torch.tensor([50.0, 0, 50]), torch.tensor([0.0, 1, 1]))
    assert value.item() == pytest.approx(-math.log(1e-12) + 2 * math.log(2))


@pytest.mark.parametrize("inner", ["nn.ClassNLLCriterion", "nn.SpatialClassNLLCriterion"])
@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_cudnn_cross_entropy_obeys_its_own_size_average(inner, reduction):
    nll = lua(inner, weights=WEIGHTS, sizeAverage=True)
    spatial = lua("cudnn.SpatialCrossEntropyCriterion", nll=nll, sizeAverage=reduction == "mean")
    volumetric = lua("cudnn.VolumetricCrossEntropyCriterion", scec=spatial)
    for source, extent in (spatial, (2, 4)), (volumetric, (2, 4, 5)):
        x, labels = torch.randn(2, 3, *extent, requires_grad=True), torch.randint(3, (2, *extent))
        expected = F.cross_entropy(x, labels, WEIGHTS, reduction=reduction)
        assert_same_loss(load_module(source)(x, labels + 1), expected, x)


def test_multi_label_margin_equals_torchs_own_on_ties_repeats_and_full_rows():
    x = torch.randint(-2, 3, (200, 4)).double().requires_grad_()
    labels = torch.randint(5, (200, 4))
    actual = criterion("nn.MultiLabelMarginCriterion")(x, labels)
    assert_same_loss(actual, F.multilabel_margin_loss(x, labels - 1), x)


def test_soft_margin_does_not_overflow():
    assert criterion("nn.SoftMarginCriterion")(torch.tensor([200.0]), torch.tensor([-1.0])) == 200


def test_kl_divergence_skips_impossible_classes():
    x = torch.tensor([-math.inf, -1.0], requires_grad=True)
    loss = criterion("nn.DistKLDivCriterion", sizeAverage=False)(x, torch.tensor([0.0, 1.0]))
    loss.backward()
    assert (loss.item(), x.grad.tolist()) == (1, [0, -1])


def test_criterion_table_gives_the_target_no_gradient():
    x, target = torch.ones(2, requires_grad=True), torch.zeros(2, requires_grad=True)
    criterion("nn.CriterionTable", criterion=lua("nn.MSECriterion"))([x, target]).backward()
    assert (x.grad.tolist(), target.grad) == ([1, 1], None)


def test_masked_steps_count_for_nothing_whatever_their_labels():
    masked = lua("nn.MaskZeroCriterion", criterion=lua("nn.ClassNLLCriterion"), nInputDim=1)
    x = torch.tensor([[[-1.0, -3], [0, 0]], [[0, 0], [0, 0]]], requires_grad=True)
    loss = criterion("nn.SequencerCriterion", criterion=masked)(x, torch.tensor([[2, 0], [0, 0]]))
    loss.backward()
    assert loss.item() == 3
    assert x.grad.flatten().tolist() == [0, -1, 0, 0, 0, 0, 0, 0]


def test_double_class_weights_serve_a_float_input():
    loss = criterion("nn.ClassNLLCriterion", weights=WEIGHTS.double(), sizeAverage=False)
    torch.testing.assert_close(loss(-torch.ones(3), 3), torch.tensor(5.0))


@pytest.mark.parametrize(
    "source",
    [
        lua("nn.ClassNLLCriterion"),
        lua("nn.ClassNLLCriterion", weights=WEIGHTS),
        lua("nn.MultiMarginCriterion"),
        lua("nn.ClassSimplexCriterion", simplex=torch.eye(3)),
    ],
    ids=lambda source: source.typename,
)
@pytest.mark.parametrize("label", [0, 4])
def test_labels_outside_the_classes_do_not_wrap_around(source, label):
    with pytest.raises((IndexError, RuntimeError), match="out of"):
        load_module(source)(torch.zeros(1, 3), torch.tensor([label]))


def test_pytorchs_end_of_labels_is_not_taken_for_torch7s():
    with pytest.raises(RuntimeError, match="out of bounds"):
        criterion("nn.MultiLabelMarginCriterion")(torch.zeros(3), torch.tensor([2, -1, -1]))


@pytest.mark.parametrize(
    ("source", "shape", "target_shape"),
    [
        (lua("nn.MSECriterion"), (3, 4), (4,)),
        (lua("nn.BCECriterion"), (3, 4), (3, 1)),
        (lua("nn.BCECriterion", weights=WEIGHTS), (3, 4), (3, 4)),
        (lua("nn.BCECriterion", weights=WEIGHTS), (2, 3, 3), (2, 3, 3)),
        (lua("nn.DistKLDivCriterion"), (3, 4), (4, 3)),
        (lua("nn.WeightedMSECriterion", weight=WEIGHTS), (3, 4), (3, 4)),
        (lua("nn.SpatialAutoCropMSECriterion"), (1, 4, 4), (1, 3, 6)),
        (lua("nn.ClassNLLCriterion"), (3,), (3,)),
        (lua("nn.ClassNLLCriterion"), (2, 3), (2, 1)),
        (lua("nn.ClassNLLCriterion"), (2, 3, 4), (2, 4)),
        (lua("nn.ClassNLLCriterion", weights=WEIGHTS), (2, 4), (2,)),
        (lua("nn.CrossEntropyCriterion", nll=lua("nn.ClassNLLCriterion")), (2, 3, 4), (2, 4)),
        (lua("nn.SpatialClassNLLCriterion"), (2, 3, 4, 5), (2, 5, 4)),
        (lua("nn.MultiMarginCriterion"), (2, 3), (1,)),
        (lua("nn.MultiLabelMarginCriterion"), (2, 3), (2, 2)),
        (lua("nn.MarginRankingCriterion"), (3, 4), (4,)),
        (lua("nn.CosineEmbeddingCriterion"), (2, 3, 4), (1,)),
        (lua("nn.SequencerCriterion", criterion=lua("nn.MSECriterion")), (2, 3), (3, 3)),
        (lua("nn.MaskZeroCriterion", criterion=lua("nn.MSECriterion"), nInputDim=1), (3,), (3,)),
    ],
    ids=lambda value: getattr(value, "typename", None),
)
def test_bad_shapes_are_refused_and_never_broadcast(source, shape, target_shape):
    with pytest.raises(ValueError):
        load_module(source)(torch.ones(shape), torch.ones(target_shape))


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (lua("nn.MultiMarginCriterion", p=3), "not 1 or 2"),
        (lua("nn.ParallelCriterion", criterions=[lua("nn.L1Cost")], weights=[]), "0 weights"),
        (
            lua(
                "cudnn.SpatialCrossEntropyCriterion",
                nll=lua("nn.ClassNLLCriterion", sizeAverage=False),
                sizeAverage=True,
            ),
            "summed the loss but averaged the gradient",
        ),
    ],
)
def test_fields_that_cannot_be_honoured_are_refused(source, reason):
    with pytest.raises(MigrateError, match=reason):
        load_module(source)
