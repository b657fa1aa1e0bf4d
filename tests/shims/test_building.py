"""Finding the model in a file, and building its shims or refusing it."""

import pytest
import torch
import torchfile
from torch.testing import assert_close

import migrate
from migrate import MigrateError
from migrate.loaders.objects import LuaFunction
from migrate.shims import Shim, register, registry
from tests.lua import fork, holding, linear, lua, sequential
from tests.replay import GOLDEN, Recording


def test_the_only_model_is_found_beside_its_criterion():
    table = {"protos": {"rnn": linear(3, 2), "criterion": lua("nn.MSECriterion")}, "epoch": 3}
    assert migrate.load_module(table).weight.shape == (2, 3)


def test_several_models_are_listed():
    table = {"G": linear(3, 2), "nets": [linear(4, 5)]}
    with pytest.raises(MigrateError, match=r"(?s)2 models.*--key.*G  nn.Linear.*nets.1  nn.Linear"):
        migrate.load_module(table)
    assert migrate.load_module(table, "nets.1").weight.shape == (5, 4)
    with pytest.raises(MigrateError, match="no model at 'D'"):
        migrate.load_module(table, "D")


def test_what_torchfile_loaded_is_a_source():
    recording = Recording.beside(GOLDEN / "layers" / "Sequential.shared.t7")
    recording.replay(migrate.load_module(torchfile.load(recording.path)))


def test_every_obstacle_is_listed_at_once_with_its_place():
    model = sequential(
        lua("nn.Mystery", name="first"),
        holding("my.Box", lua("nn.Mystery"), lua("nn.SelectTable", index="left")),
        linear(3, 2, bias=torch.ones(5)),
    )
    with pytest.raises(MigrateError) as refusal:
        migrate.load_module(model)
    for part in (
        "nn.Mystery at 1 (first), 2.1",
        "my.Box at 2",
        "at 2.2: it selects",
        "at 3: 'bias'",
    ):
        assert part in str(refusal.value)


def test_a_replaced_forward_is_refused_and_a_replaced_backward_reported():
    with pytest.raises(MigrateError, match="updateOutput was replaced"):
        migrate.load_module(linear(3, 2, updateOutput=LuaFunction(b"")))
    with pytest.warns(migrate.MigrateWarning, match="accGradParameters"):
        migrate.load_module(linear(3, 2, accGradParameters=LuaFunction(b"")))


def test_a_flat_storage_comes_apart_and_the_source_is_left_alone():
    flat = torch.arange(12.0)
    halves = [linear(2, 2, weight=part[:4].view(2, 2), bias=part[4:]) for part in flat.chunk(2)]
    parameters = list(migrate.load_module(sequential(*halves)).parameters())
    assert [p.untyped_storage().nbytes() for p in parameters] == [16, 8, 16, 8]
    parameters[0].data.zero_()
    assert_close(flat, torch.arange(12.0))


def test_weights_that_overlap_in_part_are_refused():
    weight = torch.ones(4, 3)
    with pytest.raises(MigrateError, match="share weights"):
        migrate.load_module(fork(linear(3, 4, weight=weight), linear(3, 2, weight=weight[1:3])))


def test_a_model_that_mixes_types_takes_the_widest_and_its_old_input():
    narrow, wide = linear(3, 3), linear(3, 2)
    wide.fields = {name: tensor.double() for name, tensor in wide.fields.items()}
    x = torch.ones(1, 3)
    hidden = x.double() @ narrow["weight"].double().T + narrow["bias"]
    output = migrate.load_module(sequential(narrow, wide))(x)
    assert_close(output, hidden @ wide["weight"].T + wide["bias"])


def nested(depth, width):
    model = lua("nn.Tanh")
    for _ in range(depth):
        model = sequential(*[model] * width)
    return model


def overlapping(count):
    flat = torch.zeros(1_000_000 + count)
    weights = [flat[i : i + 1_000_000].view(1000, 1000).t() for i in range(count)]
    return sequential(*(lua("nn.Linear", weight=weight) for weight in weights))


def containing_itself():
    model = sequential()
    model["modules"] = [model]
    return model


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (nested(15, 2), "shared containers exceed the limit"),
        (overlapping(2000), "expanded .stride 0. or overlap"),
        (nested(2000, 1), "beyond the limit of 64"),
        (containing_itself(), "contains itself"),
        (linear(1, 1, weight=torch.ones(1).expand(10**5, 10**5)), "claims 10,000,000,000"),
    ],
)
def test_a_small_file_cannot_ask_for_endless_work(source, cause):
    with pytest.raises(MigrateError, match=cause):
        migrate.load_module(source)


def test_a_users_shim_is_told_apart_by_its_fields(monkeypatch):
    registry.entries()
    monkeypatch.setitem(registry._entries, "nn.Tanh", list(registry._entries["nn.Tanh"]))

    @register("nn.Tanh", having=("gain",))
    class Doubled(Shim):
        def forward(self, x):
            return 2 * x.tanh()

    x = torch.ones(2)
    assert_close(migrate.load_module(lua("nn.Tanh", gain=2))(x), 2 * x.tanh())
    assert_close(migrate.load_module(lua("nn.Tanh"))(x), x.tanh())
