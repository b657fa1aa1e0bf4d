"""What in-place layers and reused modules do to their neighbours, as shims and as code.

The recordings `reused-*` in fixtures/golden/extra have what Torch7 gave for more of these.
"""

import copy
import weakref

import pytest
import torch
from torch.testing import assert_close

import migrate
from migrate.shims.builder import build
from tests.converted import convert
from tests.lua import Node, fork, graph, holding, lua, relu, sequential, view
from tests.replay import GOLDEN

X = torch.tensor([[-2.0, -1.0, 1.0, 2.0]] * 2)
quietly = pytest.mark.filterwarnings("ignore::migrate.MigrateWarning")


def identity():
    return lua("nn.Identity")


def times(factor, inplace=False):
    return lua("nn.MulConstant", constant_scalar=factor, inplace=inplace)


def through_a_view(layer):
    return sequential(view(-1, 2, 2), layer, view(-1, 4))


CASES = {
    "an earlier branch sees it": (fork(identity(), relu(True)), [X.relu(), X.relu()]),
    "a copy does not": (fork(times(1), relu(True)), [X, X.relu()]),
    "dropout copies, even in evaluation": (
        fork(identity(), sequential(lua("nn.Dropout", p=0.5, v2=True), relu(True))),
        [X, X.relu()],
    ),
    "through a view": (fork(identity(), through_a_view(relu(True))), [X.relu(), X.relu()]),
    "a view sees every later write": (
        fork(through_a_view(times(2, True)), times(3, True), times(5, True)),
        [X * 30] * 3,
    ),
    "after the fork": (
        sequential(fork(identity(), identity()), holding("nn.ParallelTable", relu(True), times(2))),
        [X.relu(), X.relu() * 2],
    ),
    "an in-place sum": (
        fork(identity(), sequential(fork(identity(), times(2)), lua("nn.CAddTable", inplace=True))),
        [X * 3, X * 3],
    ),
}


@pytest.mark.parametrize(("source", "expected"), CASES.values(), ids=CASES)
def test_in_place_layers_reach_what_they_reached_in_torch7(source, expected, tmp_path):
    given = X.clone()
    assert_close(migrate.load_module(source)(given), expected)
    assert_close(list(convert(source, tmp_path, example=X)[0](given)), expected)
    assert_close(given, X)


def test_a_module_used_twice_has_one_output_buffer():
    twice = holding("nn.ParallelTable", *[times(2)] * 2)
    with pytest.warns(migrate.MigrateWarning, match="one output buffer"):
        assert_close(migrate.load_module(twice)([X, X + 1]), [2 * X + 2] * 2)


def test_an_in_place_sum_that_reads_its_own_result_is_refused():
    source = sequential(fork(identity(), times(2), identity()), lua("nn.CAddTable", inplace=True))
    with pytest.raises(ValueError, match="overwriting"):
        migrate.load_module(source)(X)


def test_reading_a_partly_overwritten_tensor_is_refused():
    first_row = sequential(lua("nn.SplitTable", dimension=1), lua("nn.SelectTable", index=1))
    with pytest.raises(ValueError, match="part of a tensor"):
        migrate.load_module(fork(sequential(first_row, relu(True)), identity()))(X)


def split(dimension):
    return lua("nn.SplitTable", dimension=dimension)


def item(index):
    return lua("nn.SelectTable", index=index)


def used_twice(layer, *after_first):
    return holding("nn.ParallelTable", sequential(layer, *after_first), layer)


def both_ways(source, scratch, example):
    """The shims, and the converted code called like them."""
    model = convert(source, scratch, example=example)[0]
    return migrate.load_module(source), lambda inputs: list(model(*inputs))


def test_two_splits_of_one_tensor_may_overlap():
    column, row = sequential(split(2), item(1)), sequential(split(1), item(1), relu(True))
    with pytest.raises(ValueError, match="part of a tensor"):
        migrate.load_module(sequential(times(1), fork(column, row)))(X)


@quietly
def test_a_view_of_a_result_of_another_size_is_refused(tmp_path):
    for model in both_ways(used_twice(times(2), view(-1, 4)), tmp_path, [X, X + 1]):
        assert_close(model([X, X + 1]), [2 * X + 2] * 2)
        with pytest.raises(ValueError, match="different sizes"):
            model([X, X[:1]])


@quietly
def test_the_result_itself_takes_the_size_of_the_later_one(tmp_path):
    for model in both_ways(used_twice(times(2)), tmp_path, [X, X + 1]):
        assert_close(model([X, X[:1] + 1]), [2 * X[:1] + 2] * 2)


@quietly
def test_a_replaced_slice_is_not_tied_to_the_length_of_the_example(tmp_path):
    steps = torch.randn(5, 4)
    for model in both_ways(used_twice(times(2), split(1), item(-1)), tmp_path, [X, X + 1]):
        assert_close(model([-steps, steps]), [2 * steps[-1], 2 * steps])


@quietly
def test_contiguous_copies_a_column_unless_there_is_one_row(tmp_path):
    source = used_twice(times(2), split(2), item(1), lua("nn.Contiguous"))
    for model in both_ways(source, tmp_path, [X, X + 1]):
        assert_close(model([X, X + 1])[0], 2 * X[:, 0])
        assert_close(model([X[:1], X[:1] + 1])[0], 2 * X[:1, 0] + 2)


@quietly
def test_a_step_wise_layer_has_a_buffer_for_each_step_only_in_training(tmp_path):
    lstm = migrate.load(GOLDEN / "packages/rnn-FastLSTM-first-step.t7")
    alone = migrate.load_module(lstm)
    first, second = alone(X), alone(X + 1)
    converted = convert(used_twice(lstm), tmp_path, example=[X, X + 1])[0]
    assert_close(list(converted(X, X + 1)), [second, second])
    converted.forget()
    assert_close(list(converted.train()(X, X + 1)), [first, second])
    assert_close(migrate.load_module(used_twice(lstm)).train()([X, X + 1]), [first, second])


@quietly
@pytest.mark.parametrize(
    ("layer", "inputs"),
    [
        (lua("nn.SAdd", addend=1), [X, X]),
        (holding("nn.MapTable", times(2)), [[X, X], [X]]),
    ],
    ids=["scratch space", "a list of another length"],
)
def test_an_earlier_result_that_torch7_spoiled_is_refused(layer, inputs):
    with pytest.raises(ValueError, match="used twice"):
        migrate.load_module(used_twice(layer))(inputs)


def test_activations_are_freed_during_the_pass():
    block = [times(2), view(-1, 4), relu(True)]
    model = migrate.load_module(sequential(*(copy.deepcopy(x) for _ in range(20) for x in block)))
    outputs, alive = [], []
    for layer in model:
        layer.register_forward_hook(lambda _, __, y: outputs.append(weakref.ref(y)))
        layer.register_forward_hook(lambda *_: alive.append(sum(y() is not None for y in outputs)))
    model(X)
    assert max(alive) < 10


@quietly
def test_a_reused_module_compiles_to_one_graph():
    model = migrate.load_module(used_twice(times(2), view(-1), relu(True)))
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert_close(compiled([X, X + 1]), [2 * X.flatten() + 2, 2 * X + 2])


def masked(layer):
    return holding("nn.MaskZero", layer, nInputDim=1)


def stepped(layer):
    return holding("nn.Sequencer", holding("nn.Recursor", layer))


def two_readers(layer):
    x = Node()
    return graph([x], [x.then(layer), x.then(times(2))])


TWICE = times(2)
NAMED = {
    "first in MaskZero": (fork(identity(), masked(relu(True))), "overwrote the input of nn.Mask"),
    "after a view in Sequencer": (
        fork(stepped(sequential(view(-1), relu(True))), identity()),
        "overwrote the input of nn.Sequencer",
    ),
    "in a graph": (two_readers(masked(relu(True))), "overwrote"),
    "in Repeater": (holding("nn.Repeater", times(2, True), rho=2), "overwrote"),
    "after a MapTable of views": (
        fork(identity(), sequential(holding("nn.MapTable", view(-1)), item(1), relu(True))),
        "overwrote the input of nn.MapTable",
    ),
    "reused across MaskZero": (fork(TWICE, masked(TWICE)), "inside and outside nn.MaskZero"),
    "reused within Sequencer": (stepped(fork(TWICE, TWICE)), "several places"),
    "views of a reused result": (
        used_twice(TWICE, split(1), holding("nn.MapTable", view(-1))),
        "its output was a view",
    ),
}
NOT_NAMED = {
    "no other branch": sequential(times(2), stepped(relu(True))),
    "a copy before": fork(identity(), sequential(times(2), masked(relu(True)))),
    "a copy inside": fork(identity(), masked(sequential(times(2), relu(True)))),
    "not in place": two_readers(masked(relu())),
    "a copy after": fork(identity(), sequential(masked(view(-1)), relu(True))),
    "Identity twice": fork(*[identity()] * 2),
}


def notes_of(source):
    return build(source, "net.t7", warn=False).notes


@pytest.mark.parametrize(("source", "words"), NAMED.values(), ids=NAMED)
def test_aliasing_that_is_not_reproduced_is_named(source, words):
    assert any(words in note for note in notes_of(source))


@pytest.mark.parametrize("source", NOT_NAMED.values(), ids=NOT_NAMED)
def test_nothing_is_named_where_no_result_can_differ(source):
    assert notes_of(source) == []
