"""The relatives of the linear layer: what no recording shows."""

import pytest
import torch

import migrate
from migrate.errors import MigrateError, MigrateWarning
from migrate.shims.layers.sparse import running_max_by_key
from tests.lua import holding, lua, sequential


@pytest.mark.parametrize(
    ("source", "shape"),
    [
        (lua("nn.CMul", weight=torch.ones(4)), (2, 3, 4)),
        (lua("nn.Add", bias=torch.ones(3, 1)), (3, 4)),
        (lua("nn.Euclidean", weight=torch.ones(4, 2)), (3, 1)),
        (lua("nn.Kmeans", weight=torch.ones(2, 4)), (4,)),
    ],
)
def test_what_pytorch_would_broadcast_is_refused(source, shape):
    with pytest.raises(ValueError, match=r"expected|do not fit"):
        migrate.load_module(source)(torch.ones(shape))


def test_a_sample_on_its_prototype_has_a_zero_gradient():
    x = torch.ones(1, 2, requires_grad=True)
    y = migrate.load_module(lua("nn.Euclidean", weight=torch.ones(2, 1)))(x)
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [[0, 0]]


def test_kmeans_pulls_its_centres_under_torch_func():
    model = migrate.load_module(lua("nn.Kmeans", weight=torch.tensor([[0.0], [9.0]])))

    def labels(weight):
        x = torch.tensor([[1.0], [3.0]])
        return torch.func.functional_call(model, {"weight": weight}, x).sum()

    assert torch.func.grad(labels)(model.weight.detach()).tolist() == [[-2], [0]]


def test_a_partition_outside_the_rows_is_refused():
    table = lua("nn.LookupTable", weight=torch.ones(3, 2))
    network = sequential(holding("nn.ParallelTable", lua("nn.Identity"), table))
    with pytest.raises(MigrateError, match="outside 1 to 3"):
        migrate.load_module(lua("nn.PartialLinear", network=network, partition=torch.zeros(1)))


def test_sparse_linear_tells_of_its_weight_decay():
    source = lua("nn.SparseLinear", weight=torch.ones(1, 2), bias=torch.ones(1), weightDecay=0.5)
    with pytest.warns(MigrateWarning, match="optimiser"):
        migrate.load_module(source)


def test_sparse_column_zero_is_an_error_unless_it_pads():
    layer = migrate.load_module(lua("nn.SparseLinear", weight=torch.ones(1, 2), bias=torch.ones(1)))
    assert layer(torch.tensor([[2.0, 3.0], [0.0, 0.0]])).tolist() == [4]
    with pytest.raises(IndexError):
        layer(torch.tensor([[0.0, 3.0]]))


def test_running_max_keeps_keys_apart():
    keys, values = torch.tensor([5, 0, 5, 0, 5]), torch.tensor([2.0, 9.0, 1.0, 3.0, 4.0])
    assert running_max_by_key(keys, values).tolist() == [2, 9, 2, 9, 4]


def test_weight_norm_on_another_layer_is_folded_with_a_warning():
    fields = {"v": torch.tensor([[30.0, 40.0]]), "g": torch.tensor([10.0]), "viewOut": [1, 2]}
    with pytest.warns(MigrateWarning, match="folded"):
        model = migrate.load_module(holding("nn.WeightNorm", lua("nn.CMul"), **fields))
    assert model(torch.ones(2)).tolist() == pytest.approx([6, 8])


def test_linear_weight_norm_evaluates_with_its_stored_weight():
    fields = {"v": torch.ones(1, 1), "g": torch.ones(1, 1), "weight": torch.full((1, 1), 7.0)}
    with pytest.warns(MigrateWarning, match="stored weight"):
        model = migrate.load_module(lua("nn.LinearWeightNorm", train=False, **fields))
    assert model(torch.ones(1)).tolist() == [7]
