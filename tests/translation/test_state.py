"""What a layer keeps from one call to the next. Each is held to a formula over a series."""

import pytest
import torch
from torch.testing import assert_close

from tests.lua_repos import class_of, gradient_of, randn, refusal, report_in, translated

ONE = torch.ones(1, 1, dtype=torch.float64)


def series(model, count):
    return [model(ONE).item() for _ in range(count)]


def test_a_state_starts_as_the_file_had_it(tmp_path):
    body = "self.calls = self.calls + 1; return input * self.calls"
    model, _, [entry] = translated(tmp_path, class_of(body, start="self.calls = 4"), randn(2, 2))
    assert series(model, 2) == [5, 6] and entry["state"] == ["calls"]


@pytest.mark.parametrize("turn", [6, 5000])
def test_a_counter_that_acts_late(tmp_path, turn):
    body = f"self.n = self.n + 1; if self.n >= {turn} then return input * 2 end return input"
    model, _, [entry] = translated(tmp_path, class_of(body, start="self.n = 0"), randn(2, 2))
    assert series(model, turn)[-2:] == [1, 2] and entry["unreached"] == []


@pytest.mark.parametrize(("before", "counter"), [("local n = 0\n", "n"), ("CALLS = 0\n", "CALLS")])
def test_a_counter_in_an_upvalue_or_a_global(tmp_path, before, counter):
    source = before + class_of(f"{counter} = {counter} + 1; return input * ({counter} % 3)")
    assert series(translated(tmp_path, source, randn(2, 2))[0], 4) == [1, 2, 0, 1]


def test_a_counter_that_two_instances_share_is_refused(tmp_path):
    source = "local n = 0\n" + class_of("n = n + 1; return input * n")
    made = "nn.Sequential():add(nn.Own()):add(nn.Own())"
    assert "`n`, which another nn.Own" in refusal(tmp_path, source, randn(2, 2), made)


def test_a_state_that_torch7_cloned_for_each_item_is_refused(tmp_path):
    source = class_of("self.n = self.n + 1; return input * self.n", start="self.n = 0")
    message = refusal(tmp_path, source, [randn(2), randn(2)], "nn.MapTable(nn.Own())")
    assert "the nn.MapTable around it has a clone" in message


def test_statistics_of_the_first_batch(tmp_path):
    body = "self.scale = self.scale or input:std(); return input / self.scale"
    model, _, _ = translated(tmp_path, class_of(body), randn(2, 3))
    first, second = 5 * randn(4, 3), randn(2, 3)
    assert_close([model(first), model(second)], [first / first.std(), second / first.std()])


def test_noise_that_is_drawn_once(tmp_path):
    body = "self.noise = self.noise or torch.randn(input:size()); return input + self.noise"
    model, _, _ = translated(tmp_path, class_of(body), randn(2, 3))
    zeros = torch.zeros(2, 3, dtype=torch.float64)
    assert (first := model(zeros)).any() and model(zeros).equal(first)


def test_a_running_mean_moves_only_in_training(tmp_path):
    body = """if self.train then self.mean:mul(0.999):add(0.001, input:mean(1)) end
        return input - self.mean:expandAs(input)"""
    source = class_of(body, start="self.mean = torch.zeros(1, 1)")
    model, _, _ = translated(tmp_path, source, randn(3, 1))
    assert series(model, 2) == [1, 1]
    assert series(model.train(), 2) == pytest.approx([0.999, 0.999**2], rel=1e-12)
    assert_close(list(model.state_dict().values()), [ONE * (1 - 0.999**2)])


def test_a_cache_is_no_state(tmp_path):
    body = """if self.n ~= input:size(2) then
           self.n = input:size(2); self.ramp = torch.range(1, self.n):view(1, -1)
        end
        return input + self.ramp:expandAs(input)"""
    model, code, [entry] = translated(tmp_path, class_of(body), randn(2, 3))
    assert entry["state"] == [] and "self.ramp" not in code
    assert model(torch.zeros(1, 2)).tolist() == [[1, 2]]


def test_what_looks_like_a_cache_but_holds_values_is_state(tmp_path):
    body = """if not self.first or self.first:size(1) ~= input:size(1) then
           self.first = input:clone()
        end
        return input - self.first"""
    model, _, _ = translated(tmp_path, class_of(body), randn(2, 1))
    assert [model(k * ONE).item() for k in (3, 5)] == [0, 2]
    assert not model(randn(4, 1)).any()


def test_a_buffer_that_a_call_may_leave_as_it_was(tmp_path):
    body = """self.output:resizeAs(input)
        if input:sum() > 0 then self.output:copy(input) end
        return self.output"""
    model, _, _ = translated(tmp_path, class_of(body), randn(2, 2).abs())
    assert [model(k * ONE).item() for k in (3, -1, 4)] == [3, 3, 4]


def test_a_history_in_a_table(tmp_path):
    body = """table.insert(self.seen, input:clone())
        if #self.seen > 2 then table.remove(self.seen, 1) end
        return self.seen[1]"""
    model, _, _ = translated(tmp_path, class_of(body, start="self.seen = {}"), randn(2, 2))
    assert [model(k * ONE).item() for k in (3, 5, 7, 9)] == [3, 3, 5, 7]


def test_a_table_of_buffers_is_no_state(tmp_path):
    body = """for i = 1, #input do
           self.output[i] = self.output[i] or input[1].new()
           self.output[i]:resizeAs(input[i]):copy(input[i]):mul(i)
        end
        for i = #input + 1, #self.output do self.output[i] = nil end
        return self.output"""
    source = class_of(body, start="self.output = {}")
    model, _, [entry] = translated(tmp_path, source, [randn(2), randn(2)])
    assert entry["state"] == []
    assert [[y.item() for y in model(*[ONE] * n)] for n in (3, 1)] == [[1, 2, 3], [1]]


def test_a_state_that_only_backward_keeps(tmp_path):
    backward = "self.n = self.n + 1; self.gradInput = gradOutput * math.min(1, self.n / 100)"
    source = class_of("return input * 1", backward, start="self.n = 0")
    model, _, _ = translated(tmp_path, source, randn(2, 2))
    assert [gradient_of(model, ONE).item() for _ in range(2)] == [0.01, 0.02]


def test_statistics_that_backward_moves_by_running_forward_again(tmp_path):
    source = class_of(
        "return self.norm:forward(input)",
        start="self.norm = nn.BatchNormalization(1, 1e-5, 0.5); self.modules = {self.norm}",
        parent="nn.Container",
        more="function Own:backward(x, g) self:forward(x); return self.norm:backward(x, g) end",
    )
    model, _, _ = translated(tmp_path, source, randn(4, 1))
    gradient_of(model.train(), torch.tensor([[7.0], [9.0]], dtype=torch.float64))
    assert [x.item() for key, x in model.state_dict().items() if "running_mean" in key] == [6]


def test_centres_that_backward_moves(tmp_path):
    source = class_of(
        "self.gap = input - self.centre:expandAs(input); return self.gap:norm() ^ 2 / 2",
        "self.centre:add(0.5, self.gap:mean(1)); return self.gap",
        "self.centre = torch.zeros(1, 1)",
        parent="nn.Criterion",
    )
    model, _, _ = translated(tmp_path, source, randn(3, 1))
    assert [gradient_of(model, 8 * ONE).item() for _ in range(3)] == [8, 4, 2]


def test_backward_does_not_undo_a_later_forward(tmp_path):
    source = class_of(
        "self.n = self.n + 1; return input * self.n", "self.gradInput = -gradOutput", "self.n = 0"
    )
    model, _, _ = translated(tmp_path, source, randn(2, 2))
    first = model(ONE.clone().requires_grad_())
    model(ONE)
    first.backward()
    assert series(model, 1) == [3]


def test_a_field_that_training_and_evaluate_set(tmp_path):
    more = "function Own:training() parent.training(self); self.gain = 2 end\n"
    more += "function Own:evaluate() parent.evaluate(self); self.gain = 5 end"
    source = class_of("return input * self.gain", start="self.gain = 2", more=more)
    model, _, _ = translated(tmp_path, source, randn(2, 2))
    assert series(model, 1) + series(model.train(), 1) == [5, 2]


def test_weights_that_a_pass_clips(tmp_path):
    start = "self.weight, self.gradWeight = torch.Tensor{0.5}, torch.zeros(1)"
    source = class_of("self.weight:clamp(-1, 1); return input * self.weight[1]", start=start)
    model, _, _ = translated(tmp_path, source, randn(2, 2))
    [weight] = model.parameters()
    weight.data.fill_(7)
    assert series(model, 1) == [1] and weight.item() == 1


def test_an_input_that_is_kept_without_a_copy_is_refused(tmp_path):
    body = "local y = input - (self.last or input); self.last = input; return y"
    assert "keeps its input in `last`" in refusal(tmp_path, class_of(body), randn(2, 2))


def test_a_result_in_a_field_is_kept(tmp_path):
    body = "self.loss = torch.pow(input, 2):sum() * 3; self.output = input; return input"
    model, _, _ = translated(tmp_path, class_of(body), randn(2, 2))
    model(2 * ONE)
    assert [layer.loss for layer in model.modules() if hasattr(layer, "loss")] == [12]


def test_a_count_is_a_result_and_scratch_is_listed(tmp_path):
    body = """local n = 0; self.half = input / 2
        while self.half:abs():max() > 2 ^ n do n = n + 1 end
        self.rounds = n; return self.half * 2"""
    model, _, [entry] = translated(tmp_path, class_of(body), randn(2, 2))
    model(100 * ONE)
    assert model.own.rounds == 6 and entry["fields_left_out"] == ["half"]


def test_weights_that_no_pass_uses_are_kept(tmp_path):
    start = "self.used, self.spare = nn.Linear(2, 2), nn.Linear(2, 5)"
    source = class_of("return self.used:forward(input)", start=start)
    model, _, _ = translated(tmp_path, source, randn(2, 2))
    assert (5, 2) in [x.shape for x in model.state_dict().values()]
    assert any("no pass uses spare" in note for note in report_in(tmp_path)["notes"])


def test_two_instances_with_equal_numbers_keep_a_state_each(tmp_path):
    source = class_of("self.n = self.n + 1; return input * self.n", start="self.n = 0")
    branches = "nn.ConcatTable():add(nn.Own()):add(nn.Own())"
    made = f"nn.Sequential():add({branches}):add(nn.CAddTable())"
    model, _, _ = translated(tmp_path, source, randn(2, 2), made)
    assert [model(torch.ones(1, 1)).item() for _ in range(3)] == [2, 4, 6]


def test_a_cache_whose_saved_key_is_no_size(tmp_path):
    body = (
        "if input:size(1) ~= self.rows then\n"
        "   self.rows, self.ramp = input:size(1), torch.range(1, input:size(1))\n"
        "end\n"
        "return torch.cmul(input, self.ramp)"
    )
    model, _, _ = translated(tmp_path, class_of(body, start="self.rows = -1"), randn(3))
    assert model(torch.ones(2)).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("body", "start", "pair"),
    [
        ("return input + self.sum:add(input)", "self.sum = torch.zeros(2, 2)", "a, a:clone('sum')"),
        ("self.o.t = self.o.t + 1; return input * self.o.t", "self.o = o", "a, nn.Own()"),
        ("return input * self.w:t()", "self.w = linear.weight:t()", "linear, a"),
        ("return input * self.w[1]", "self.w = linear.bias", "linear, a"),
    ],
)
def test_a_field_that_changes_and_is_shared_is_refused(tmp_path, body, start, pair):
    source = "local o = {t = 9}; linear = nn.Linear(2, 2)\n" + class_of(body, start=start)
    made = f"(function(a) local x, y = {pair} return nn.Sequential():add(x):add(y) end)(nn.Own())"
    assert "shares it" in refusal(tmp_path, source, randn(2, 2), made)


def test_a_table_of_settings_may_be_shared(tmp_path):
    source = "local o = {gain = 3}\n" + class_of("return input * self.o.gain", start="self.o = o")
    made = "nn.Sequential():add(nn.Own()):add(nn.Own())"
    assert translated(tmp_path, source, randn(2, 2), made)[0](torch.ones(1, 1)) == 9


def test_a_switch_that_acts_only_on_a_change_of_mode_is_refused(tmp_path):
    switch = "function Own:training()\nif not self.train then self.t = self.t / 2 end\n"
    source = class_of(
        "return input * self.t", start="self.t = 8", more=switch + "self.train = true end"
    )
    assert "asks for the mode before" in refusal(tmp_path, source, randn(2, 3))


def test_the_verdict_names_a_step_of_training_that_is_left_out(tmp_path):
    translated(
        tmp_path,
        class_of("return input * 2", more="function Own:updateParameters() end"),
        randn(2, 3),
    )
    verdicts = {x["subject"]: x["message"] for x in report_in(tmp_path)["verification"]}
    assert verdicts["Lua"].endswith("since it lacks nn.Own:updateParameters")
