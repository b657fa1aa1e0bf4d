"""What one recorded pass cannot show: state between calls, recognition of cells, refusals."""

import copy
import runpy
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import migrate
from migrate.errors import MigrateWarning
from migrate.loaders.objects import LuaFunction
from migrate.shims.recurrent.unrolled import ResetFirstGRU
from tests.lua import holding, lua, sequential

GOLDEN = Path(__file__).parents[2] / "fixtures" / "golden"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def saved(name, **fields):
    source = migrate.load(next(GOLDEN.glob(f"*/{name}.t7")))
    source.fields.update(fields)
    return source


def stacked(typename, gates, **fields):
    return lua(typename, weight=torch.randn(9, 5 * gates), bias=torch.randn(5 * gates), **fields)


def linear(inputs, outputs):
    return lua("nn.Linear", weight=torch.randn(outputs, inputs), bias=torch.randn(outputs))


def fast_lstm():
    return saved("rnn-FastLSTM-first-step")


def sequencer(*layers, **fields):
    return holding("nn.Sequencer", holding("nn.Recursor", sequential(*layers)), **fields)


def has(model, kind):
    return any(isinstance(module, kind) for module in model.modules())


# Each takes 4 features, and has time on the given axis.
REMEMBERING = {
    "torch-rnn LSTM": (lambda: stacked("nn.LSTM", 4, remember_states=True), 1),
    "VanillaRNN": (lambda: stacked("nn.VanillaRNN", 1, remember_states=True), 1),
    "SeqLSTM": (lambda: saved("rnn-SeqLSTM", _remember="both"), 0),
    "masked SeqLSTM": (lambda: saved("rnn-SeqLSTM-maskzero", _remember="eval"), 0),
    "SeqGRU": (lambda: saved("rnn-SeqGRU-batchfirst", _remember="both"), 1),
    "FastLSTM": (lambda: saved("rnn-Sequencer-FastLSTM", _remember="both"), 0),
    "flag of 2015": (lambda: saved("rnn-Sequencer-LSTM", _remember=True), 0),
    "Recurrent": (lambda: saved("rnn-Sequencer-Recurrent", _remember="both"), 0),
    "stack": (lambda: saved("rnn-Sequencer-Recursor-stack", _remember="both"), 0),
}


@pytest.fixture(params=REMEMBERING)
def remembering(request):
    build, time_axis = REMEMBERING[request.param]
    return build(), time_axis


def test_a_sequence_may_come_in_pieces(remembering):
    source, time_axis = remembering
    model, x = migrate.load_module(source), torch.randn(6, 6, 4)
    whole = model(x)
    model.forget()
    assert_close(torch.cat([model(piece) for piece in x.split(4, time_axis)], time_axis), whole)


def test_gradients_stop_at_the_start_of_a_call(remembering):
    model = migrate.load_module(remembering[0])
    first = torch.randn(3, 3, 4, requires_grad=True)
    model(first)
    model(torch.randn(3, 3, 4)).sum().backward()
    assert first.grad is None
    assert_close(copy.deepcopy(model)(first), model(first))


def test_a_new_batch_size_needs_forget(remembering):
    model = migrate.load_module(remembering[0])
    model(torch.randn(3, 3, 4))
    with pytest.raises((ValueError, RuntimeError)):
        model(torch.randn(1, 1, 4))
    model.forget()
    assert model(torch.randn(1, 1, 4)).shape[:2] == (1, 1)


def test_converted_code_keeps_state_too(remembering, converted):
    source, time_axis = remembering
    x = torch.randn(6, 6, 4)
    model = converted(source, torch.randn(2, 2, 4))
    pieces = torch.cat([model(piece) for piece in x.split(4, time_axis)], time_axis)
    assert_close(pieces, migrate.load_module(source)(x))
    model.forget()
    assert_close(model(x), pieces)


@pytest.fixture
def converted(tmp_path):
    def convert(source, example):
        migrate.save(tmp_path / "net.t7", source)
        migrate.convert(tmp_path / "net.t7", tmp_path / "out", example=example)
        return runpy.run_path(str(tmp_path / "out" / "model.py"))["load_model"]()

    return convert


@pytest.mark.parametrize(
    "name", ["Sequencer-FastLSTM", "Sequencer-Recursor-stack", "BiSequencer", "BiSequencerLM"]
)
def test_converted_code_takes_any_number_of_steps(name, converted):
    source = saved(f"rnn-{name}")
    model = converted(source, list(torch.randn(3, 2, 4)))
    steps = list(torch.randn(5, 1, 4))
    assert has(model, nn.LSTM)
    assert_close(list(model(*steps)), migrate.load_module(source)(steps))


def test_without_an_example_a_sequencer_takes_what_its_author_gave(converted):
    source = saved("rnn-Sequencer-Recursor-stack", output=torch.empty(0))
    x = torch.randn(5, 3, 4)
    assert_close(converted(source, None)(x), migrate.load_module(source)(x))


@pytest.mark.parametrize("name", ["rnn-SeqLSTM", "rnn-SeqGRU", "rnn-Sequencer-GRU"])
@pytest.mark.parametrize("remember", ["neither", "train", "eval", "both"])
@pytest.mark.parametrize("mode", ["train", "eval"])
def test_remember_names_the_modes_that_keep_state(name, remember, mode):
    model = migrate.load_module(saved(name, _remember=remember)).train(mode == "train")
    x = torch.randn(2, 3, 4)
    first = model(x)
    assert torch.equal(model(x), first) == (remember not in (mode, "both"))
    model.train(mode != "train").train(mode == "train")
    assert_close(model(x), first)


@pytest.mark.parametrize("name", ["LSTM", "FastLSTM", "GRU"])
def test_single_steps_continue_and_backpropagate_through_time(name):
    source = saved(f"rnn-{name}-first-step")
    step, whole = map(migrate.load_module, [source, holding("nn.Sequencer", source)])
    x = torch.randn(3, 2, 4, requires_grad=True)
    last, wanted = [step(item) for item in x][-1], whole(x)[-1]
    assert_close(last, wanted)
    assert_close(torch.autograd.grad(last.sum(), x), torch.autograd.grad(wanted.sum(), x))


def test_a_given_h0_goes_with_the_remembered_cell():
    model = migrate.load_module(stacked("nn.LSTM", 4, remember_states=True))
    x = torch.randn(2, 5, 4)
    whole = model(x)
    model.forget()
    assert_close(model([model(x[:, :3])[:, -1], x[:, 3:]]), whole[:, 3:])


@pytest.mark.parametrize(
    "fields", [{"_remember": "both", "h0": torch.ones(3, 5)}, {"userPrevCell": torch.ones(3, 5)}]
)
def test_saved_state_is_dropped_with_a_warning(fields):
    with pytest.warns(MigrateWarning, match="starts from zeros"):
        model = migrate.load_module(saved("rnn-SeqLSTM", **fields))
    x = torch.randn(2, 3, 4)
    assert_close(model(x), migrate.load_module(saved("rnn-SeqLSTM"))(x))


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("Sequencer-FastLSTM", nn.LSTM),
        ("Sequencer-FastLSTM-nngraph", nn.LSTM),
        ("Sequencer-FastLSTM-maskZero", nn.LSTM),
        ("Sequencer-LSTM-no-peephole", nn.LSTM),
        ("language-model", nn.LSTM),
        ("Sequencer-Recurrence", nn.RNN),
        ("Repeater", nn.LSTMCell),
        ("Sequencer-GRU-trimZero", ResetFirstGRU),
    ],
)
def test_standard_cells_are_recognised(name, kind):
    assert has(migrate.load_module(saved(f"rnn-{name}")), kind)


def test_one_lstm_used_twice_in_a_step_has_one_state():
    lstm = saved("rnn-FastLSTM-first-step")
    chain = [lstm, linear(5, 4), lstm]
    step = migrate.load_module(sequential(*chain))
    x = torch.randn(3, 2, 4)
    assert_close(migrate.load_module(sequencer(*chain))(x), torch.stack([step(i) for i in x]))


def test_a_repeater_of_2015_has_other_field_names():
    old, x = lua("nn.Repeater", rnn=saved("rnn-Repeater")["module"], nStep=3), torch.randn(2, 4)
    assert_close(migrate.load_module(old)(x), migrate.load_module(saved("rnn-Repeater"))(x))


def test_a_replaced_method_inside_a_cell_is_not_overlooked():
    lstm = fast_lstm()
    lstm["i2g"].fields["updateOutput"] = object.__new__(LuaFunction)
    with pytest.raises(migrate.MigrateError, match="updateOutput was replaced"):
        migrate.load_module(sequencer(lstm))


def test_padding_gives_the_masked_layer_no_gradient():
    model = migrate.load_module(holding("nn.TrimZero", linear(4, 2), nInputDim=1))
    model(torch.tensor([[0.0, 0, 0, 0], [1, -1, 0, 0]])).sum().backward()
    assert model.layer.bias.grad.tolist() == [1, 1]


def test_trimming_around_a_recurrent_layer_warns():
    with pytest.warns(MigrateWarning, match="hid padded samples"):
        migrate.load_module(holding("nn.TrimZero", fast_lstm(), nInputDim=1))


def test_attention_sends_no_gradient_to_its_action():
    rnn = sequential(lua("nn.JoinTable", dimension=2), linear(6, 5))
    source = lua("nn.RecurrentAttention", rnn=rnn, action=linear(5, 2), nStep=2, hiddenSize=[5])
    with pytest.warns(MigrateWarning, match="Torch7 reused its buffers"):
        model = migrate.load_module(source)
    x = torch.randn(3, 4)
    first, second = model(x)
    assert_close(first, model.rnn([x, model.action(torch.zeros(3, 5))]))
    assert_close(second, model.rnn([x, model.action(first)]))
    second.sum().backward()
    assert model.action.weight.grad is None


def test_the_temporal_adapter_reports_what_torch7_did_not_pass_on():
    view, inner = lua("nn.View"), sequential(linear(4, 2), lua("nn.Dropout", p=0.5, v2=True))
    with pytest.warns(MigrateWarning) as caught:
        model = migrate.load_module(lua("nn.TemporalAdapter", net=sequential(view, inner, view)))
    assert ["frozen" in str(warning.message) for warning in caught] == [True, False]
    assert not any(parameter.requires_grad for parameter in model.parameters())


@pytest.mark.filterwarnings("error::migrate.MigrateWarning")
def test_the_base_class_of_cudnns_rnns_goes_by_its_mode():
    source = saved("cudnn-RNNReLU")
    x = torch.randn(4, 3, int(source["inputSize"]))
    base = migrate.load_module(lua("cudnn.RNN", **source.fields))
    assert_close(base(x), migrate.load_module(source)(x))


@pytest.mark.filterwarnings("error::migrate.MigrateWarning")
def test_cudnn_remembers_until_the_batch_size_changes():
    source = saved("cudnn-LSTM", rememberStates=True, hiddenOutput=None)
    model, x = migrate.load_module(source), torch.randn(4, 3, int(source["inputSize"]))
    pieces = torch.cat([model(x[:2]), model(x[2:])])
    assert_close(model(x[:, :1]), pieces[:, :1])


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: saved("cudnn-LSTM", inputMode="CUDNN_SKIP_INPUT"), "inputMode"),
        (lambda: saved("cudnn-LSTM", mode="CUDNN_GRU"), "its sizes ask"),
        (lambda: saved("cudnn-LSTM", numLayers=10**12), "do not fit"),
        (lambda: saved("cudnn-LSTM", numDirections=2), "disagree"),
        (lambda: saved("rnn-SeqLSTM", _remember="always"), "_remember"),
        (lambda: saved("rnn-SeqLSTM-maskzero", v2=True), "setZeroMask"),
        (lambda: saved("rnn-LookupTableMaskZero", paddingValue=3), "paddingValue"),
        (lambda: saved("rnn-Repeater", rho=10**9), "steps"),
        (lambda: stacked("nn.LSTM", 3), "does not hold 4 gates"),
        (lambda: lua("nn.RecurrentAttention", forwardActions=True), "forwardActions"),
        (lambda: sequencer(fast_lstm(), lua("nn.ReLU", inplace=True)), "overwrites the state"),
    ],
)
def test_refusals(build, reason):
    with pytest.raises(migrate.MigrateError, match=reason):
        migrate.load_module(build())


@pytest.mark.parametrize("shape", [(3, 4), (2, 3, 5)])
def test_a_bad_sequence_is_not_read_as_unbatched(shape):
    with pytest.raises(ValueError, match="a batch of sequences with 4 features"):
        migrate.load_module(saved("rnn-SeqLSTM"))(torch.randn(shape))


@pytest.mark.parametrize(
    "name", ["SeqLSTM", "SeqGRU", "Sequencer-Recursor-stack", "NormStabilizer"]
)
def test_torch_func_gives_the_same_gradient(name):
    model = migrate.load_module(saved(f"rnn-{name}")).train()
    x = torch.randn(3, 2, 4, requires_grad=True)
    (wanted,) = torch.autograd.grad(model(x).square().sum(), x)
    assert_close(torch.func.grad(lambda x: model(x).square().sum())(x.detach()), wanted)
