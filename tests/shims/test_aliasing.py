"""What in-place layers and reused modules do to their neighbours, as shims and as code."""

import pytest
import torch
from torch.testing import assert_close

import migrate
from tests.converted import convert
from tests.lua import fork, holding, lua, relu, sequential, view

X = torch.tensor([[-2.0, -1.0, 1.0, 2.0]] * 2)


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
