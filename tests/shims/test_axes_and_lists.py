"""Shapes, slices, reductions, casts and list layers: what no recording shows."""

import pytest
import torch

import migrate
from migrate.errors import MigrateError, MigrateWarning
from tests.lua import fork, holding, lua, relu, sequential


def linear(rows, columns, dtype=torch.float32):
    return lua("nn.Linear", weight=torch.ones(rows, columns, dtype=dtype))


def copy_to(dtype):
    return lua("nn.Copy", output=torch.empty(0, dtype=dtype))


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (lua("nn.Squeeze", dim=-1), "names no axis"),
        (lua("nn.Sum", dimension=0), "names no axis"),
        (lua("nn.Select", dimension=1, index=0), "counts from 1"),
        (lua("nn.Transpose", permutations=[[0, 1]]), "name no axes"),
        (lua("nn.Narrow", dimension=1, index=-1, length=-1), "leave nothing"),
        (lua("nn.NarrowTable", offset=1, length=-1), "select no list"),
        (lua("nn.Replicate", nfeatures=0), "0 copies"),
        (lua("nn.PairwiseDistance", norm=float("inf")), "gives no distance"),
        (lua("nn.Convert", inputShape="bt", outputShape="bf"), "no conversion"),
        (holding("nn.DontCast", linear(1, 1), castin=True, moduleType="nil"), "no tensor class"),
        (holding("nn.DenseConnectLayerCustom", linear(1, 1)), "1 parts"),
    ],
)
def test_fields_that_torch7_could_not_run_are_refused(source, reason):
    with pytest.raises(MigrateError, match=reason):
        migrate.load_module(source)


@pytest.mark.parametrize(
    ("source", "shapes"),
    [
        (lua("nn.DotProduct"), [(3, 4), (1, 4)]),
        (lua("nn.DotProduct"), [(3, 4, 2), (3, 4, 2)]),
        (lua("nn.CosineDistance"), [(3, 4), (4,)]),
        (lua("nn.PairwiseDistance"), [(3, 4), (3, 1)]),
        (lua("nn.MM"), [(3, 2, 2), (1, 2, 2)]),
        (lua("nn.MV"), [(3, 2, 2), (1, 2)]),
        (lua("nn.MaskedSelect"), [(3, 4), (4,)]),
        (lua("nn.MixtureTable"), [(3, 2), (3, 1, 4)]),
    ],
)
def test_pairs_are_not_broadcast(source, shapes):
    with pytest.raises((ValueError, RuntimeError), match=r"shape|size"):
        migrate.load_module(source)([torch.ones(shape) for shape in shapes])


def test_narrow_fails_where_slicing_would_come_up_short():
    with pytest.raises(RuntimeError, match="exceeds"):
        migrate.load_module(lua("nn.Narrow", dimension=1, index=2, length=3))(torch.ones(3))


def test_lists_that_zip_with_holes_are_refused():
    with pytest.raises(ValueError, match="holes"):
        migrate.load_module(lua("nn.ZipTable"))([[1], [2, 3]])


@pytest.mark.parametrize("source", [lua("nn.OneHot", outputSize=3), lua("OneHot", outputSize=3)])
def test_one_hot_follows_the_model_to_another_type(source):
    y = migrate.load_module(source).double()(torch.tensor([3.0, 1.0]))
    assert (y.dtype, y.tolist()) == (torch.float64, [[0, 0, 1], [1, 0, 0]])


def test_id_zero_does_not_wrap_to_the_last_row():
    with pytest.raises(IndexError):
        migrate.load_module(lua("nn.LookupTable", weight=torch.eye(3)))(torch.tensor([0]))


def test_a_cast_to_the_models_type_follows_the_model():
    model = migrate.load_module(sequential(copy_to(torch.float32), linear(1, 2)))
    assert model.double()(torch.ones(2, dtype=torch.uint8)).dtype == torch.float64


def test_a_cast_to_half_is_widened():
    assert migrate.load_module(copy_to(torch.half))(torch.ones(2)).dtype == torch.float32


def test_a_cast_between_mixed_types_is_widened():
    source = sequential(linear(2, 2, torch.float64), copy_to(torch.float32), linear(1, 2))
    y = migrate.load_module(source)(torch.ones(2, dtype=torch.float64))
    assert (y.dtype, y.tolist()) == (torch.float64, [4])


def test_a_cuda_type_name_moves_nothing():
    source = holding("nn.DontCast", linear(1, 2), castin=True, moduleType="torch.CudaTensor")
    y = migrate.load_module(source)(torch.ones(2, dtype=torch.float64))
    assert (y.dtype, y.device.type) == (torch.float32, "cpu")


def test_an_early_decorator_has_no_list_of_modules():
    model = migrate.load_module(lua("nn.Serial", module=linear(1, 2)))
    assert model(torch.ones(2)).tolist() == [2]


def test_inception_takes_a_single_image():
    branches = holding("nn.DepthConcat", lua("nn.Identity"), lua("nn.Identity"), dimension=2)
    model = migrate.load_module(holding("nn.Inception", branches))
    assert model(torch.ones(3, 4, 5)).shape == (6, 4, 5)


def test_map_table_takes_any_length_with_one_layer():
    layer = linear(1, 2)
    tied = lua("nn.Linear", weight=layer["weight"].view(1, 2))
    model = migrate.load_module(holding("nn.MapTable", layer, tied))
    assert len(model.layers) == 1
    assert [y.item() for y in model([torch.ones(2) * i for i in range(4)])] == [0, 2, 4, 6]


@pytest.mark.parametrize(
    ("source", "warning"),
    [
        (holding("nn.MapTable", linear(1, 2), shared=False), "for 1 list items"),
        (fork(lua("nn.Identity"), holding("nn.MapTable", sequential(relu(True)))), "overwrote"),
    ],
)
def test_map_table_says_where_it_may_differ(source, warning):
    with pytest.warns(MigrateWarning, match=warning):
        migrate.load_module(source)


def test_map_table_does_not_carry_state_from_item_to_item():
    fields = {"weight": torch.ones(2, 4), "bias": torch.zeros(4), "remember_states": True}
    source = holding("nn.MapTable", lua("nn.LSTM", input_dim=1, hidden_dim=1, **fields))
    with pytest.warns(MigrateWarning, match="afresh"):
        first, second = migrate.load_module(source)([torch.ones(1, 2, 1)] * 2)
    assert torch.equal(first, second)


def crops(count, **fields):
    """Training crops of an image whose planes hold the row and the column."""
    torch.manual_seed(0)
    image = torch.stack(torch.meshgrid(torch.arange(9.0), torch.arange(12.0), indexing="ij"))
    layer = migrate.load_module(lua("nn.SpatialUniformCrop", oheight=3, owidth=4, **fields))
    return layer.train()(image.expand(count, -1, -1, -1))


def test_random_crops_are_uniform_and_miss_the_far_edges():
    y = crops(4800)
    assert torch.equal(y - y[:, :, :1, :1], (y - y[:, :, :1, :1])[:1].expand_as(y))
    assert y[:, 0, 0, 0].long().bincount().tolist() == pytest.approx([800] * 6, rel=0.15)
    assert y[:, 1, 0, 0].long().bincount().tolist() == pytest.approx([600] * 8, rel=0.15)


@pytest.mark.parametrize("scale", [{"min": 1, "max": 2}, [1, 2]])
def test_scaled_crops_span_whole_numbers_of_pixels(scale):
    y = crops(300, scale=scale)
    heights, widths = (y[:, :, -1, -1] - y[:, :, 0, 0] + 1).round(decimals=3).unbind(1)
    assert (set(heights.tolist()), set(widths.tolist())) == ({4, 5, 6}, {5, 6, 7, 8})
