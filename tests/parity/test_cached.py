"""Outputs cached in a .t7, as evidence."""

import copy

import pytest
import torch

import migrate
from migrate.models import load_built
from migrate.parity.sources.cached_outputs import check_cached
from migrate.shims.builder import build
from migrate.shims.lookup import find_model
from tests.converted import saved
from tests.lua import linear, lua, sequential
from tests.replay import GOLDEN


def built(name):
    return build(
        find_model(migrate.load(GOLDEN / "models" / f"{name}.t7"), None, name).source, name
    )


# What cannot be confirmed is the first layer of a chain, with an in-place layer after it.
@pytest.mark.parametrize(
    ("name", "confirmed", "total"),
    [
        ("cached-text-cnn", 15, 15),
        ("cached-hourglass", 171, 171),
        ("cached-vgg16", 38, 40),
        ("cached-googlenet-training", 56, 58),
        ("cached-resnet-shared-gradinput", 56, 57),
        ("cached-dcgan-stale", 1, 11),
    ],
)
def test_layers_are_confirmed_where_they_can_be(name, confirmed, total):
    model = built(name)
    before = copy.deepcopy(model.model.state_dict())
    evidence = check_cached(model)
    assert (evidence.confirmed, evidence.total, evidence.contradicted) == (confirmed, total, [])
    assert 0 < evidence.error < 1e-6
    torch.testing.assert_close(model.model.state_dict(), before, rtol=0, atol=0)
    assert not any(module.training for module in model.model.modules())


def test_a_cleared_file_says_nothing():
    assert check_cached(built("resnet-basic")) is None


def cached_chain(middle="nn.Tanh", batch=4, **replaced):
    first = torch.randn(batch, 3)
    outputs = {"first": first, "middle": first.tanh(), "last": first.tanh().exp()} | replaced
    return sequential(
        linear(3, 3, output=outputs["first"]),
        lua(middle, output=outputs["middle"]),
        lua("nn.Exp", output=outputs["last"]),
    )


def test_a_layer_that_computed_something_else_is_contradicted(tmp_path):
    path = saved(cached_chain("nn.Sigmoid"), tmp_path)
    report = migrate.check(path, migrate.load_module(path))
    assert (report.verdict, report.exit_status) == ("inconclusive", 1)
    assert "contradict the old side for nn.Sigmoid at 2" in report.doubts[0]
    assert report.cached.contradicted == ["nn.Sigmoid at 2"]
    assert "1 of 3 layers confirmed by outputs cached in the file" in report.reference


def test_a_script_may_have_changed_the_final_output():
    source = cached_chain(last=torch.rand(4, 3))
    source["output"] = source["modules"][-1]["output"]
    assert check_cached(build(source, "file")).contradicted == []


def test_a_shared_buffer_contradicts_nothing():
    shared = torch.rand(4, 3)
    evidence = check_cached(
        build(cached_chain(middle="nn.Tanh", first=shared, last=shared), "file")
    )
    assert evidence is None


def test_a_large_cache_is_replayed_on_its_first_samples():
    source = cached_chain(batch=2_000_000)
    source["modules"][1]["output"][2:] = 0
    assert check_cached(build(source, "file")).confirmed == 2


@pytest.mark.parametrize(
    "odd",
    ["text", 7, {}, [[]], torch.empty(0), torch.ones(1).expand(10**6, 10**6), torch.zeros(4, 3)],
    ids=lambda odd: type(odd).__name__,
)
def test_an_odd_cache_is_passed_over(odd):
    evidence = check_cached(build(cached_chain(first=odd), "file"))
    assert evidence.confirmed == 1 and evidence.contradicted == []


def test_a_bug_in_the_replay_is_not_taken_for_a_stale_cache(monkeypatch):
    def broken(*_):
        raise TypeError("a bug")

    monkeypatch.setattr("migrate.parity.sources.cached_outputs.compare", broken)
    with pytest.raises(TypeError, match="a bug"):
        check_cached(load_built(GOLDEN / "models" / "cached-resnet-shared-gradinput.t7", None))


def layers_verdict(source, folder):
    report = migrate.convert(saved(source, folder), folder / "out")
    assert report["verified"]
    [verdict] = [check for check in report["verification"] if check["subject"] == "layers"]
    return verdict["status"], verdict["message"]


def cached_mlp():
    x, last = torch.randn(4, 3), linear(3, 3)
    last["output"] = x.tanh() @ last["weight"].T + last["bias"]
    after = lua("nn.Exp", output=last["output"].exp())
    return sequential(lua("nn.Identity", output=x), lua("nn.Tanh", output=x.tanh()), last, after)


def test_layers_are_verified_when_those_with_weights_are_confirmed(tmp_path):
    status, message = layers_verdict(cached_mlp(), tmp_path)
    assert status == "verified" and "3 confirmed, 0 contradicted, 1 untested" in message


@pytest.mark.filterwarnings("error::migrate.MigrateWarning")
def test_weights_that_changed_after_the_pass_are_not_confirmed_and_raise_no_alarm(tmp_path):
    source = cached_mlp()
    source["modules"][2]["weight"] = torch.randn(3, 3)
    status, message = layers_verdict(source, tmp_path)
    assert status == "not confirmed" and "2 confirmed, 1 not confirmed, 0 contradicted" in message


def test_confirmed_activations_do_not_verify_untested_weights(tmp_path):
    status, message = layers_verdict(cached_chain(), tmp_path)
    assert status == "partly confirmed" and "weights of nn.Linear at 1 are untested" in message


@pytest.mark.parametrize("typename", ["nn.AddConstant", "nn.MulConstant"])
def test_a_buffer_that_an_in_place_backward_rewrote_contradicts_nothing(typename):
    x = torch.randn(4, 3)
    # The backward pass turned the shared buffer back into the layer's input.
    shared = x.abs().tanh()
    source = sequential(
        linear(3, 3, output=x),
        lua("nn.Abs", output=x.abs()),
        lua("nn.Tanh", output=shared),
        lua(typename, constant_scalar=3, inplace=True, output=shared),
    )
    evidence = check_cached(build(source, "file"))
    assert evidence.contradicted == [] and f"{typename} at 4" in evidence.not_confirmed
