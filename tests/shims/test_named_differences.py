"""A layer that differs from Torch7's is named, and one that cannot differ is not."""

import pytest
import torch

import migrate
from migrate.shims import Correlation
from migrate.shims.builder import build
from tests.lua import Node, fork, graph, holding, linear, lua, sequential
from tests.replay import GOLDEN


def saved(name, **fields):
    source = migrate.load(next(GOLDEN.glob(f"*/{name}.t7")))
    source.fields.update(fields)
    return source


def masked(layer, typename="nn.MaskZero"):
    return holding(typename, layer, nInputDim=1)


def as_graph(layer):
    x = Node()
    return graph([x], [x.then(layer)])


def on_gpus(layer, *gpus):
    return holding("nn.DataParallelTable", layer, gpuAssignments=list(gpus))


def distance(norm):
    return lua("nn.PairwiseDistance", norm=norm)


def depthwise(multiplier):
    weight = torch.ones(multiplier, 2, 3, 3)
    return lua("nn.SpatialDepthWiseConvolution", weight=weight, kW=3, kH=3)


def fractional(**fields):
    sizes = {"poolSizeW": 2, "poolSizeH": 2, "outW": 3, "outH": 3}
    return lua("nn.SpatialFractionalMaxPooling", **sizes, **fields)


NORM, TANH = saved("BatchNormalization.train"), lua("nn.Tanh")
FIXED = {"newRandomPool": True, "randomSamples": torch.zeros(1, 1, 2)}
# The words of a note, the layers that get it, and near misses that do not.
CASES = {
    "lacked a factor": ([distance(1.5), distance(0.5)], [distance(1), distance(2), distance(3)]),
    "permuted the gradients": ([depthwise(2)], [depthwise(1)]),
    "padded samples into": (
        [masked(linear(2, 2)), masked(sequential(TANH, fork(linear(2, 2))))],
        [
            masked(sequential(linear(2, 2), TANH)),
            masked(as_graph(linear(2, 2))),
            masked(saved("rnn-GRU-first-step")),
            masked(linear(2, 2), "nn.TrimZero"),
        ],
    ),
    "ignored the gradient": ([saved("CriterionTable.mse")], []),
    "rescaled the gradients": ([saved("LinearWeightNorm.train")], []),
    "no valid gradient": ([saved("inn-SpatialStochasticPooling")], []),
    "wrong for this slope": (
        [lua("w2nn.LeakyReLU", negative_scale=0)],
        [lua("w2nn.LeakyReLU", negative_scale=0.1)],
    ),
    "each GPU's share": ([on_gpus(NORM, 1, 2)], [on_gpus(NORM, 1), on_gpus(linear(2, 2), 1, 2)]),
    "takes a batch too": (
        [saved("TemporalSubSampling.strided"), saved("SpatialFullConvolutionMap.links")],
        [saved("SpatialConvolutionMap.leftover_column")],
    ),
    "nothing is checked": ([holding("nn.NaN", TANH)], [holding("nn.Decorator", TANH)]),
    "nothing is printed": (
        [holding("nn.Profile", TANH), lua("nn.PrintSize")],
        [lua("nn.Contiguous")],
    ),
    "regions are random": ([fractional()], [fractional(**FIXED)]),
}


@pytest.mark.parametrize("words", CASES)
def test_a_difference_is_named_only_where_it_can_arise(words):
    def is_named(source):
        return any(words in note for note in build(source, "net.t7", warn=False).notes)

    named, near_misses = CASES[words]
    assert all(map(is_named, named))
    assert not any(map(is_named, near_misses))


@pytest.mark.filterwarnings("error::migrate.MigrateWarning")
def test_correlation_warns_of_the_strides_whose_gradient_was_wrong():
    Correlation(kernel_size=1, stride1=1)
    with pytest.warns(migrate.MigrateWarning, match="stride1=2"):
        Correlation(kernel_size=1, stride1=2)
