"""Step-wise layers that the user's own loop steps: `rho`, and a file saved within a sequence."""

import copy
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import migrate
from migrate.shims.builder import build
from tests.converted import convert
from tests.lua import holding, linear, lua, sequential
from tests.replay import assert_recorded

RHO = Path(__file__).parents[2] / "fixtures" / "rho"
RELEASES = sorted(path.stem for path in RHO.glob("*.t7"))
LAYERS = ["FastLSTM", "LSTM", "GRU", "Recurrent", "Recurrence"]
# Of the size that the recordings took: 5 steps, with a rho of 2.
STEPS = torch.linspace(-1, 1, 20).view(5, 2, 2)


def case_of(name, release=RELEASES[-1]):
    return migrate.load(RHO / f"{release}.t7")[name]


def layer(name="FastLSTM", **fields):
    source = case_of(name)["model"]
    source.fields.update(fields)
    return source


def by_hand(model, steps):
    model.forget()
    return torch.stack([model(step) for step in steps])


def at_once(model, steps):
    return model(steps)


def steps_reached(model, run=by_hand):
    steps = STEPS.clone().requires_grad_()
    run(model, steps)[-1].sum().backward()
    return [bool(gradient.any()) for gradient in steps.grad].count(True)


def assert_trains_as_recorded(model, case, run):
    steps = case["inputs"].clone().requires_grad_()
    outputs = run(model.train(), steps)
    outputs.backward(case["grad_outputs"])
    assert_recorded([outputs, steps.grad], [case["outputs"], case["grad_inputs"]])
    torch.optim.SGD([p for p in model.parameters() if p.requires_grad], lr=0.5).step()
    assert_recorded(run(model.eval(), steps), case["outputs_after_step"])


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("name", LAYERS)
def test_gradients_reach_the_last_rho_steps(name, release, tmp_path):
    case = case_of(name, release)
    converted = convert(case["model"], tmp_path, example=STEPS[0])[0]
    for model in (migrate.load_module(case["model"]), converted):
        assert_trains_as_recorded(model, case, by_hand)


@pytest.mark.parametrize("release", RELEASES)
def test_a_sequencer_overrides_rho(release, tmp_path):
    case = case_of("Sequencer", release)
    converted, code = convert(case["model"], tmp_path, example=STEPS)
    for model in (migrate.load_module(case["model"]), converted):
        assert_trains_as_recorded(model, case, at_once)
    assert "LastSteps" not in code


def test_rho_holds_inside_a_chain_and_a_copy():
    model = migrate.load_module(sequential(linear(2, 2), layer(rho=3), linear(3, 1)))
    assert steps_reached(copy.deepcopy(model)) == steps_reached(model) == 3


def test_each_sequence_has_its_own_last_steps():
    def two_sequences(model, steps):
        return by_hand(model, steps) + by_hand(model, STEPS[:3])[-1]

    assert steps_reached(migrate.load_module(layer()), two_sequences) == 2


def test_the_default_rho_adds_nothing(tmp_path):
    converted, code = convert(layer(rho=9999), tmp_path, example=STEPS[0])
    assert steps_reached(converted) == 5 and "LastSteps" not in code


def test_a_layer_pickled_without_a_limit_has_none():
    model = migrate.load_module(layer(rho=9999))
    del model.limit
    assert steps_reached(model) == 5


def test_the_rho_of_a_recursor_limits_the_layers_in_it():
    source = holding("nn.Recursor", sequential(layer(rho=9999), linear(3, 1)), rho=2)
    with pytest.warns(migrate.MigrateWarning, match="limits only recurrent layers"):
        assert steps_reached(migrate.load_module(source)) == 2


@pytest.mark.parametrize("name", LAYERS)
def test_check_and_torch_func_take_a_limited_layer(name, tmp_path):
    source = layer(name, rho=1)
    convert(source, tmp_path, example=STEPS[0])
    assert migrate.check(tmp_path / "model.t7", tmp_path / "out", STEPS[0]).ok
    model = migrate.load_module(source)
    gradient = torch.func.grad(lambda steps: by_hand(model, steps).sum())(STEPS)
    assert_close(gradient[:-1], torch.zeros(4, 2, 2))


@pytest.mark.parametrize(
    ("source", "is_named"),
    [
        (sequential(layer("GRU", step=4), lua("nn.Tanh")), True),
        (layer("Recurrent", step=2), True),
        (layer("GRU", step=1), False),
        (holding("nn.Sequencer", layer("LSTM", step=4)), False),
        (holding("nn.Repeater", layer("GRU", step=4), rho=3), False),
    ],
)
def test_a_sequence_that_torch7_would_continue_is_named(source, is_named):
    notes = build(source, "net.t7", warn=False).notes
    assert ["middle of a sequence" in note for note in notes] == [True] * is_named
