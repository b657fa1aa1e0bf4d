"""Recurrent steps that were built by hand become cells, and the model gets a loop."""

import itertools

import pytest
import torch
from torch.testing import assert_close

import migrate
from tests.converted import assert_trains_like_shims, convert
from tests.lua import Node, graph, joined, linear, lua, relu
from tests.replay import GOLDEN

X, H = 5, 4


def inputs(*widths):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(3, width, generator=generator) for width in widths]


def unbiased(n, m):
    layer = linear(n, m)
    del layer.fields["bias"]
    return layer


def narrow(x, index, count=1):
    return x.then(lua("nn.Narrow", dimension=2, index=index * H + 1, length=count * H))


def one_minus(x):
    return x.then(
        lua("nn.MulConstant", constant_scalar=-1), lua("nn.AddConstant", constant_scalar=1)
    )


def by_narrowing(x, h, width=X, recurrent=linear):
    gates = x.then(linear(width, 4 * H)) + h.then(recurrent(H, 4 * H))
    return [narrow(gates, index) for index in range(4)]


def with_one_bias(x, h):
    return by_narrowing(x, h, recurrent=unbiased)


def by_selecting(x, h):
    gates = x.then(linear(X, 4 * H)) + h.then(linear(H, 4 * H))
    folded = gates.then(lua("nn.Reshape", size=[4, H], batchMode=True))
    return [folded.then(lua("nn.Select", dimension=2, index=i)) for i in (1, 2, 3, 4)]


def with_a_layer_for_each(x, h):
    return [x.then(linear(X, H)) + h.then(linear(H, H)) for _ in range(4)]


def with_one_layer_for_all(x, h):
    gates = joined(h, x).then(linear(H + X, 4 * H))
    return [narrow(gates, index) for index in range(4)]


def lstm_step(gates, c):
    i, f, g, o = gates
    c = f.then("nn.Sigmoid") * c + i.then("nn.Sigmoid") * g.then("nn.Tanh")
    return c, c.then("nn.Tanh") * o.then("nn.Sigmoid")


def lstm(make_gates, order=(0, 1, 2, 3)):
    x, c, h = Node(), Node(), Node()
    gates = make_gates(x, h)
    return graph([x, c, h], lstm_step([gates[index] for index in order], c))


def converted(source, tmp_path, widths):
    """The code, once it has passed `check` and has trained like the original."""
    model, code = convert(source, tmp_path, example=inputs(*widths))
    report = migrate.check(tmp_path / "model.t7", tmp_path / "out")
    assert report.ok, str(report)
    assert_trains_like_shims(model, source, inputs(*widths))
    return code


@pytest.mark.parametrize("order", list(itertools.permutations(range(4)))[::5])
def test_an_lstm_in_any_gate_order_is_a_stock_cell(order, tmp_path):
    code = converted(lstm(by_narrowing, order), tmp_path, [X, H, H])
    assert "self.lstm = nn.LSTMCell(5, 4)" in code
    assert "h, c = self.lstm(x, (h, c))" in code


@pytest.mark.parametrize(
    "make_gates", [with_one_bias, by_selecting, with_a_layer_for_each, with_one_layer_for_all]
)
def test_however_its_gates_are_computed(make_gates, tmp_path):
    code = converted(lstm(make_gates, (3, 0, 2, 1)), tmp_path, [X, H, H])
    assert "nn.LSTMCell(5, 4)" in code and "nn.Linear" not in code


def test_check_compares_the_gradients_of_weights_that_were_stacked(tmp_path):
    model, _ = convert(lstm(with_a_layer_for_each), tmp_path)
    assert "not compared" not in str(migrate.check(tmp_path / "model.t7", model))
    model.lstm.weight_hh.register_hook(lambda gradient: gradient.roll(H, 0))
    report = migrate.check(tmp_path / "model.t7", model)
    assert report.verdict == "mismatch" and "weight_hh[0:4]" in str(report)


def test_the_state_is_told_from_an_input_of_its_width(tmp_path):
    x, c, h = Node(), Node(), Node()
    source = graph([x, h, c], lstm_step(by_narrowing(x, h, H), c)[::-1])
    assert "x: Tensor, h: Tensor, c: Tensor" in converted(source, tmp_path, [H, H, H])


def test_an_lstm_with_peepholes_is_a_class_of_its_own(tmp_path):
    x, c, h = Node(), Node(), Node()
    i, f, g, o = by_narrowing(x, h)
    f = f + c.then(lua("nn.CMul", weight=torch.linspace(-1, 1, H), size=[H]))
    code = converted(graph([x, c, h], lstm_step([i, f, g, o], c)), tmp_path, [X, H, H])
    assert "class LSTMCell(nn.Module)" in code and "forget_gate * c" in code
    assert "h, c = self.lstm(x, h, c)" in code


def test_a_gate_that_serves_twice_is_no_stock_cell(tmp_path):
    """Two copies of its rows would train apart."""
    code = converted(lstm(by_narrowing, (0, 1, 2, 0)), tmp_path, [X, H, H])
    assert "class LSTMCell" in code


def test_weights_that_are_tied_to_another_layer_stay_tied(tmp_path):
    x, c, h = Node(), Node(), Node()
    shared = linear(H, 4 * H)
    gates = by_narrowing(x, h, recurrent=lambda *_: shared)
    c_next, h_next = lstm_step(gates, c)
    decoded = h_next.then(lua("nn.Linear", **shared.fields))
    code = converted(graph([x, c, h], [c_next, h_next, decoded]), tmp_path, [X, H, H])
    assert "nn.LSTMCell" not in code and "Tied" in code


def test_an_unrolled_lstm_is_one_cell_called_at_each_step(tmp_path):
    steps, first = [Node() for _ in range(3)], [Node(), Node()]
    (c, h), i2h, h2h = first, linear(X, 4 * H), linear(H, 4 * H)
    for x in steps:
        gates = x.then(lua("nn.Linear", **i2h.fields)) + h.then(lua("nn.Linear", **h2h.fields))
        c, h = lstm_step([narrow(gates, index) for index in range(4)], c)
    code = converted(graph([*steps, *first], [h]), tmp_path, [X, X, X, H, H])
    assert code.count("nn.LSTMCell") == 1 and code.count("self.lstm(") == 3
    assert "unroll" not in code


BLENDS = {
    "products": lambda z, h, n: one_minus(z) * n + z * h,
    "difference": lambda z, h, n: n + z * (h - n),
    "reversed": lambda z, h, n: z * n + one_minus(z) * h,
}


@pytest.mark.parametrize("blend", BLENDS)
def test_a_gru_is_a_stock_cell_if_its_equations_are_pytorchs(blend, tmp_path):
    x, h = Node(), Node()
    from_x, from_h = x.then(linear(X, 3 * H)), h.then(linear(H, 3 * H))
    gates = (narrow(from_x, 0, 2) + narrow(from_h, 0, 2)).then("nn.Sigmoid")
    new = (narrow(from_x, 2) + narrow(gates, 1) * narrow(from_h, 2)).then("nn.Tanh")
    code = converted(graph([x, h], [BLENDS[blend](narrow(gates, 0), h, new)]), tmp_path, [X, H])
    assert ("class GRUCell" if blend == "reversed" else "nn.GRUCell(5, 4)") in code


@pytest.mark.parametrize(("activation", "option"), [("nn.Tanh", ""), (relu(), "relu")])
def test_a_plain_rnn(activation, option, tmp_path):
    x, h = Node(), Node()
    state = (x.then(linear(X, H)) + h.then(linear(H, H))).then(activation)
    code = converted(graph([x, h], [state, state.then(linear(H, 2))]), tmp_path, [X, H])
    assert "nn.RNNCell(5, 4" in code and option in code


def test_a_highway_layer_is_no_gru(tmp_path):
    x, other = Node(), Node()
    gate = (x.then(linear(H, H)) + other.then(linear(X, H))).then("nn.Sigmoid")
    y = gate * x.then(linear(H, H), "nn.Tanh") + one_minus(gate) * x
    assert "Cell" not in converted(graph([other, x], [y]), tmp_path, [X, H])


@pytest.mark.parametrize("name", ["char-rnn-lstm", "char-rnn-gru"])
def test_the_loop_gives_what_stepping_the_original_gives(name, tmp_path):
    path = GOLDEN / "models" / f"{name}.t7"
    model, _ = convert(path, tmp_path, key="protos.rnn")
    shims = migrate.load_module(path, key="protos.rnn").eval()
    ids = torch.randint(1, 13, (3, 6), generator=torch.Generator().manual_seed(0))
    dtype = next(shims.parameters()).dtype
    state, expected = [torch.zeros(3, 8, dtype=dtype)] * (4 if "lstm" in name else 2), []
    for column in ids.unbind(1):
        *state, output = shims([column, *state])
        expected.append(output)
    start, middle = model.unroll(ids[:, :2])
    rest, last = model.unroll(ids[:, 2:], middle)
    assert_close(torch.cat([start, rest], dim=1), torch.stack(expected, dim=1))
    assert_close(list(last), state)


def test_an_encoders_loop_gives_its_hidden_states(tmp_path):
    model, _ = convert(lstm(by_narrowing), tmp_path)
    outputs, (_, h) = model.unroll(torch.stack(inputs(X, X), dim=1))
    assert outputs.shape == (3, 2, H)
    assert_close(outputs[:, -1], h)


def test_states_in_a_list_of_their_own(tmp_path):
    x, state = Node(), Node()
    c, h = (state.then(lua("nn.SelectTable", index=index)) for index in (1, 2))
    c, h = lstm_step(by_narrowing(x, h), c)
    heads = [h.then(linear(H, width)) for width in (2, 3)]
    model, _ = convert(graph([x, state], [*heads, Node(lua("nn.Identity"), c, h)]), tmp_path)
    [first] = inputs(X)
    *expected, expected_state = model(first, model.zero_state(3))
    outputs, last = model.unroll(first.unsqueeze(1))
    assert_close([y[:, 0] for y in outputs], expected)
    assert_close(last, expected_state)


def test_a_decoder_whose_output_may_be_fed_back_gets_no_loop(tmp_path):
    x, feed, c, h = Node(), Node(), Node(), Node()
    c_next, h_next = lstm_step(by_narrowing(joined(x, feed), h, X + H), c)
    source = graph([x, feed, c, h], [c_next, h_next, h_next.then(linear(H, H))])
    code = converted(source, tmp_path, [X, H, H, H])
    assert "nn.LSTMCell(9, 4)" in code and "def zero_state" in code and "unroll" not in code


def test_a_cell_is_not_taken_for_a_sum_that_happens_to_give_its_output(tmp_path):
    """With these gates the next h is 0 and c is kept. So is `h + next h`, if h starts as c."""
    x, c, h = Node(), Node(), Node()
    layer = unbiased(H + X, 4 * H)
    layer["weight"][:, -1] = torch.tensor([-1e3, 1e3, 0, -1e3]).repeat_interleave(H)
    gates = joined(h, x).then(layer)
    c_next, h_next = lstm_step([narrow(gates, index) for index in range(4)], c)
    example = [torch.ones(3, X), *inputs(H), *inputs(H)]
    convert(graph([x, c, h], [c_next, h + h_next]), tmp_path, example=example)
    report = migrate.check(tmp_path / "model.t7", tmp_path / "out", example)
    assert report.ok, str(report)


def test_the_width_of_a_state_that_is_joined_to_the_input_is_inferred(tmp_path):
    assert "nn.LSTMCell(5, 4)" in convert(lstm(with_one_layer_for_all), tmp_path)[1]
