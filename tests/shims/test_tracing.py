"""Shims under torch.compile(fullgraph=True) and torch.func, against eager and Torch7.

Compiling has a high fixed cost, so each group of recordings is traced as one function.
"""

import pytest
import torch
from torch.func import functional_call, grad

import migrate
from migrate.shims.values import leaves, mapped
from tests.lua import lua, sequential
from tests.replay import GOLDEN, Recording, argument, assert_recorded, paired

GROUPS = {
    "weights": """
        layers/Linear.batch layers/LookupTable.batch layers/CMul.channels layers/CAdd.channels
        layers/SpatialConvolution.all_unequal layers/SpatialDilatedConvolution.all_unequal
        layers/SpatialFullConvolution.all_unequal layers/VolumetricConvolution.all_unequal
        layers/TemporalConvolution.batch_strided layers/PReLU.rank4 layers/Sequential.shared
        packages/cudnn-SpatialConvolution-depthwise
        layers/BatchNormalization.train layers/SpatialBatchNormalization.train
        layers/SpatialBatchNormalization.eval
    """,
    "activations": """
        layers/ReLU.inplace layers/LeakyReLU.inplace layers/ELU.default layers/Tanh.matrix
        layers/Sigmoid.matrix layers/HardTanh.default layers/Threshold.value layers/SoftPlus.beta
        layers/SoftMax.rank2 layers/LogSoftMax.rank4 layers/Abs.matrix layers/Sqrt.matrix
        layers/Square.matrix layers/MulConstant.inplace layers/AddConstant.scalar
        layers/Dropout.v1_eval layers/SpatialDropout.eval layers/Normalize.l2
        layers/SpatialCrossMapLRN.options layers/GradientReversal.lambda
    """,
    "shapes": """
        layers/SpatialMaxPooling.ceil_padded layers/SpatialAveragePooling.padded
        layers/SpatialLPPooling.l2 layers/TemporalMaxPooling.batch_overlapping
        layers/SpatialUpSamplingNearest.batch layers/SpatialUpSamplingBilinear.batch
        layers/SpatialZeroPadding.unequal layers/SpatialReflectionPadding.unequal
        layers/View.batch layers/Reshape.batch layers/Transpose.chain layers/Narrow.range
        layers/Select.middle layers/Mean.batch layers/Max.batch layers/JoinTable.batch
        layers/SplitTable.batch layers/CMulTable.three layers/CAddTable.three_inplace
        layers/Concat.channels layers/DepthConcat.uneven layers/ParallelTable.siamese
    """,
    "in-place": """
        models/resnet-basic-training layers/ConcatTable.inplace_first
        layers/ConcatTable.inplace_last layers/Sequential.inplace_after_sigmoid
    """,
    "graphs": "models/nested-graphs models/char-rnn-lstm",
    "class weights": """
        criteria/ClassNLLCriterion.batch criteria/ClassNLLCriterion.weights
        criteria/ClassNLLCriterion.weights_sum criteria/ClassNLLCriterion.ignored
        criteria/ClassNLLCriterion.all_ignored criteria/ClassNLLCriterion.number_target
        extra/ClassNLLCriterion.weights_ignored extra/ClassNLLCriterion.weights_ignored_sum
        extra/ClassNLLCriterion.zero_weight criteria/CrossEntropyCriterion.weights
        criteria/SpatialClassNLLCriterion.weights packages/cudnn-SpatialCrossEntropyCriterion
    """,
    "criteria": """
        criteria/MSECriterion.same_count extra/AbsCriterion.kink criteria/SmoothL1Criterion.sum
        criteria/BCECriterion.weights criteria/DistKLDivCriterion.nonpositive_targets
        criteria/MultiLabelSoftMarginCriterion.weights criteria/SoftMarginCriterion.mean
        extra/MarginCriterion.kink extra/HingeEmbeddingCriterion.kink
        extra/MarginRankingCriterion.kink extra/CosineEmbeddingCriterion.kink
        criteria/MultiMarginCriterion.squared_weights extra/MultiLabelMarginCriterion.odd
        criteria/MultiCriterion.weighted criteria/ParallelCriterion.nested
        criteria/ModuleCriterion.input_module packages/rnn-SequencerCriterion
    """,
}
each_group = pytest.mark.parametrize("group", GROUPS)


class Case:
    """A fresh shim and its recording. `floats` are the inputs that can have a gradient."""

    def __init__(self, name):
        recording = Recording.beside(GOLDEN / f"{name}.t7")
        self.name, self.values = name, recording.values
        self.shim = migrate.load_module(recording.path, key=recording.key)
        self.shim.train(recording.meta["mode"] == "train")
        self.input = recording.example
        self.floats = [x.requires_grad_() for x in leaves(self.input) if x.is_floating_point()]
        self.targets = [mapped(argument, self.values["target"])] if "target" in self.values else []

    def input_with(self, floats):
        rest = iter(floats)
        return mapped(lambda x: next(rest) if x.is_floating_point() else x, self.input)

    def arguments(self, floats):
        return self.input_with(floats), *self.targets

    def objective(self, output):
        # Criteria and forward-only recordings have no output gradient.
        seeds = self.values.get("grad_output", mapped(lambda _: 1, output))
        return sum((y * seed).sum() for y, seed in paired(output, seeds))

    def assert_recorded(self, output, gradients):
        assert_recorded(output, self.values["output"])
        for gradient, expected in paired(self.input_with(gradients), self.values.get("grad_input")):
            if gradient.is_floating_point():
                assert_recorded(gradient, expected)


def run_all(calls):
    return [shim(*arguments) for shim, arguments in calls]


def both_passes(group, run):
    """Check the recordings, and return the rest: parameter gradients and running statistics."""
    cases = [Case(name) for name in GROUPS[group].split()]
    outputs = run([(case.shim, case.arguments(case.floats)) for case in cases])
    sum(case.objective(y) for case, y in zip(cases, outputs, strict=True)).backward()
    state = {}
    for case, output in zip(cases, outputs, strict=True):
        case.assert_recorded(output, [x.grad for x in case.floats])
        gradients = {name: weight.grad for name, weight in case.shim.named_parameters()}
        state[case.name] = gradients | dict(case.shim.named_buffers())
    return state


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager")


@each_group
def test_one_graph_matches_eager_and_torch7(group):
    torch.testing.assert_close(both_passes(group, compiled(run_all)), both_passes(group, run_all))


def frozen_objective(floats, case):
    frozen = {name: weight.detach() for name, weight in case.shim.named_parameters()}
    output = functional_call(case.shim, frozen, case.arguments(floats))
    return case.objective(output), output


@each_group
def test_torch_func_with_frozen_weights_matches_torch7(group):
    for case in map(Case, GROUPS[group].split()):
        if case.floats:
            gradients, output = grad(frozen_objective, has_aux=True)(case.floats, case)
            case.assert_recorded(output, gradients)


@pytest.mark.parametrize("name", ["layers/LookupTable.batch", "models/nested-graphs"])
def test_torch_func_differentiates_weights_as_autograd_does(name):
    case = Case(name)
    weights, arguments = dict(case.shim.named_parameters()), case.arguments(case.floats)
    actual = grad(lambda given: case.objective(functional_call(case.shim, given, arguments)))(
        weights
    )
    case.objective(case.shim(*arguments)).backward()
    torch.testing.assert_close(actual, {name: weight.grad for name, weight in weights.items()})


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_the_total_weight_follows_the_labels_without_a_new_trace(reduction):
    weights = torch.tensor([1.0, 2, 5])
    fields = {"weights": weights, "sizeAverage": reduction == "mean", "ignoreIndex": 2}
    loss = compiled(migrate.load_module(lua("nn.ClassNLLCriterion", **fields)))
    with torch._dynamo.config.patch(error_on_recompile=True):
        for labels, total in ([1, 2, 3], 6), ([3, 3, 3], 15), ([2, 2, 2], 0):
            x = torch.full((3, 3), -1.0, requires_grad=True)
            value = loss(x, torch.tensor(labels))
            value.backward()
            picked = torch.eye(3)[torch.tensor(labels) - 1] * torch.tensor([1, 0, 5])
            share = picked / max(total, 1) if reduction == "mean" else picked
            torch.testing.assert_close((value, x.grad), (share.sum(), -share))


def test_dropout_traces_and_draws_a_new_mask_on_each_call():
    torch.manual_seed(0)
    layer = compiled(migrate.load_module(sequential(lua("nn.Dropout", p=0.5, v2=True))).train())
    x = torch.ones(64, requires_grad=True)
    first, second = layer(x), layer(x)
    first.sum().backward()
    assert set(first.tolist()) == {0, 2}
    assert torch.equal(x.grad, first)
    assert not torch.equal(first, second)
