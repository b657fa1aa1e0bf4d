"""Coverage, guards, the sharing of classes, ids, and the limits of the search."""

import pytest
import torch
from torch.testing import assert_close

from migrate.lua.translate import operators
from tests.converted import convert
from tests.lua_repos import class_of, gradient_of, randn, refusal, report_in, translated, write


@pytest.mark.parametrize(
    "test",
    ["input:sum() > 1e9", "input:size(2) > 300", "input:size(1) < 3", "input:norm() < 1e-20"],
)
def test_probes_are_steered_into_a_branch(tmp_path, test):
    source = class_of(f"if {test} then return input * 2 end return input * 3")
    assert translated(tmp_path, source, randn(8, 8))[2][0]["unreached"] == []


def test_a_branch_that_no_probe_reaches_is_translated_and_named_in_the_verdict(tmp_path):
    source = class_of("if input:sum() % 1 == 0.123046875 then return input * 0 end return input")
    model, _, _ = translated(tmp_path, source, randn(3))
    assert not model(torch.tensor([7, 0.123046875])).any()
    verdict = report_in(tmp_path)["verification"][1]["message"]
    assert "no probe reached the other side of 1 test: own.lua:6" in verdict


def test_a_branch_that_cannot_be_translated_raises_and_is_reported(tmp_path):
    source = class_of("if input:size(1) > 900 then return input * input:stride(1) end return input")
    model, _, [entry] = translated(tmp_path, source, randn(3))
    assert "the branch at own.lua:6" in entry["rejected"] and model(torch.ones(900)).sum() == 900
    with pytest.raises(NotImplementedError, match="`stride`"):
        model(torch.ones(901))


def test_an_assertion_becomes_a_guard(tmp_path):
    source = class_of("assert(input:size(1) % 2 == 0, 'pairs, please'); return input * 2")
    with pytest.raises(ValueError, match="pairs, please"):
        translated(tmp_path, source, randn(4))[0](torch.ones(3))


def test_a_rank_that_the_lua_asks_for_is_checked(tmp_path):
    model, _, _ = translated(tmp_path, class_of("return input:sum(input:dim())"), randn(2, 3))
    with pytest.raises(ValueError, match="must have 2 axes"):
        model(randn(2, 3, 4))


def test_modes_that_give_unlike_things(tmp_path):
    source = class_of("if self.train then return {input, input * 2} end return input * 3")
    model, _, _ = translated(tmp_path, source, randn(2))
    assert model(one := torch.ones(1)) == 3 and list(model.train()(one)) == [1, 2]


def test_a_loop_is_not_tied_to_the_length_of_a_list(tmp_path):
    body = "local y = input[1]:clone(); for i = 2, #input do y:add(i, input[i]) end return y"
    model, _, _ = translated(tmp_path, class_of(body), [randn(2), randn(2)])
    assert [model(*[torch.ones(1)] * n).item() for n in (1, 4)] == [1, 10]


def test_a_loop_that_has_to_be_unrolled_checks_the_length_and_is_reported(tmp_path):
    body = """local t = {}; for i = 1, #input do t['x' .. i] = input[i] end
        return t.x1 + t['x' .. #input]"""
    model, _, [entry] = translated(tmp_path, class_of(body), [randn(2), randn(2)])
    assert entry["rejected"] == ["a list of another length"]
    with pytest.raises(ValueError, match="must have 2 items"):
        model(*[torch.ones(1)] * 3)


def test_steps_that_pass_lists_on_stay_a_loop(tmp_path):
    source = class_of(
        """self.output, self.state = {}, {[0] = {input[1] * 0, input[1] * 0}}
        for t = 1, #input do
           local found = self.cell:forward(input[t] + self.state[t - 1][2])
           self.state[t] = {found[1]:clone(), found[2]:clone()}
           self.output[t] = self.state[t][1]
        end
        return self.output""",
        start="self.cell = nn.ConcatTable():add(nn.MulConstant(3)):add(nn.MulConstant(2))",
    )
    model, _, _ = translated(tmp_path, source, [randn(2), randn(2)])
    assert [y.item() for y in model(*[torch.ones(1)] * 3)] == [3, 9, 21]


@pytest.mark.parametrize("settings", [("nil", "true"), ("true", "nil"), ("nil", "1e9")])
def test_instances_share_no_class_if_a_field_that_it_read_differs(tmp_path, settings):
    body = "if self.flag and input:sum() > 1e6 then return input * 0 end return input"
    made = "nn.ConcatTable():add(nn.Own({})):add(nn.Own({}))".format(*settings)
    model, _, _ = translated(tmp_path, class_of(body, start="self.flag = ..."), randn(2), made)
    found = model(torch.tensor([2e6]))
    assert [y.item() for y in found] == [2e6 * (flag == "nil") for flag in settings]


LOOKUPS = {
    "index": "return self.rows:index(1, input:long())",
    "a loop": "local y = torch.Tensor(input:size(1), 2)\n"
    "for i = 1, input:size(1) do y[i] = self.rows[input[i]] end return y",
}


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("name", LOOKUPS)
def test_ids(tmp_path, name, first):
    source = class_of(LOOKUPS[name], start="self.rows = torch.range(1, 6):view(3, 2)")
    model, _, _ = translated(tmp_path, source, torch.tensor([1, 3, 2, 2]), zero_based=not first)
    assert model(torch.tensor([first + 2, first])).tolist() == [[5, 6], [1, 2]]
    for bad in (first - 1, first + 3):
        with pytest.raises((IndexError, RuntimeError)):
            model(torch.tensor([bad]))


def test_positions_that_a_layer_gives_as_floats_count_from_zero_too(tmp_path):
    source = class_of("local _, best = input:max(2); return best:typeAs(input)")
    model, _, _ = translated(tmp_path, source, randn(3, 4), zero_based=True)
    assert model(torch.eye(2)).tolist() == [[0], [1]]


def test_the_order_of_an_unsorted_topk_is_not_relied_on(tmp_path):
    source = class_of("return (input:topk(2, 2, true))")
    assert "order of `topk`" in refusal(tmp_path, source, randn(3, 5))
    model, _, _ = translated(
        tmp_path, class_of("return input:topk(2, 2, true):sum(2)"), randn(3, 5)
    )
    assert model(torch.tensor([[1.0, 5, 3]])) == 8


def test_positions_of_equal_values_raise_where_torch7_had_its_own_order(tmp_path):
    source = class_of("local _, order = input:sort(1, true); return order:typeAs(input)")
    model, _, _ = translated(tmp_path, source, randn(5))
    assert model(torch.zeros(11)).tolist() == list(range(1, 12))
    assert model(torch.arange(12.0)).tolist() == list(range(12, 0, -1))
    with pytest.raises(ValueError, match="order of equal values"):
        model(torch.zeros(12))


def test_equal_values_matter_to_a_median_only_in_its_gradient(tmp_path):
    model, _, _ = translated(tmp_path, class_of("return (input:median(1))"), randn(5))
    assert gradient_of(model, torch.tensor([4.0, 4, 3, 1, 1, 9])).tolist() == [0, 0, 1, 0, 0, 0]
    median = model(torch.tensor([2.0, 2, 7], requires_grad=True))
    assert median == 2
    with pytest.raises(ValueError, match="order of equal values"):
        median.backward()


def test_a_nan_does_not_count_as_the_other_side_of_a_bound(tmp_path):
    model, _, _ = translated(tmp_path, class_of("return torch.exp(input):add(1):cmax(0)"), randn(3))
    assert model(torch.zeros(1)) == 2


def test_a_criterion_of_a_list_with_ids_gets_no_guess_of_floats_for_them(tmp_path):
    source = class_of("return input[1]:index(1, input[2]):sum()", parent="nn.Criterion")
    model, _, _ = translated(tmp_path, source, [randn(3), torch.tensor([1, 3])])
    assert model([torch.arange(4.0), torch.tensor([2, 4])]) == 4


def test_all_results_of_a_function_are_kept(tmp_path):
    script = write(tmp_path / "both.lua", "return function(x) return x:sum(), x * 2 end")
    model, _ = convert(script, tmp_path, example=torch.randn(3))
    assert_close(list(model(torch.ones(2))), [torch.tensor(2.0), torch.full((2,), 2.0)])


def test_a_fault_of_ours_is_not_blamed_on_the_lua(tmp_path, monkeypatch, translator_bugs):
    monkeypatch.setattr(operators, "binary", lambda *_: [][0])
    message = refusal(tmp_path, class_of("return input * 2"), randn(2))
    assert "own.lua:6: the translator itself failed" in message and "fault of migrate's" in message
    translator_bugs.clear()


def test_the_translator_keeps_to_the_memory_limit(tmp_path, monkeypatch):
    """Only the translator evaluates the side that the example does not take."""
    monkeypatch.setenv("MIGRATE_LUA_MEGABYTES", "500")
    body = "if input:sum() == 0.123 then return torch.ones(1e5, 1e5):exp() end return input"
    assert "raise MIGRATE_LUA_MEGABYTES" in refusal(tmp_path, class_of(body), randn(2))


def test_a_remainder_is_tried_beyond_its_modulus(tmp_path):
    body = "local y = input:clone(); for i = 1, y:size(1) do y[i]:add(i % 50) end return y"
    model, _, _ = translated(tmp_path, class_of(body), randn(2, 3))
    assert model(torch.zeros(120, 1)).flatten().tolist() == [i % 50 for i in range(1, 121)]


def test_a_split_that_has_one_piece_on_the_example(tmp_path):
    body = (
        "local y = input:clone()\n"
        "for _, part in ipairs(y:split(40, 1)) do part:div(part:size(1)) end return y"
    )
    model, _, _ = translated(tmp_path, class_of(body), randn(2, 3))
    assert_close(model(torch.ones(44, 1)).flatten(), torch.tensor([1 / 40] * 40 + [1 / 4] * 4))


def test_the_forward_method_of_an_inner_layer_is_not_skipped(tmp_path):
    more = "function Own:forward(input) return self:updateOutput(input) * 3 end"
    inner = class_of("return input + 1", name="nn.Inner", more=more)
    outer = class_of("return self.inner:forward(input)", start="self.inner = nn.Inner()")
    assert translated(tmp_path, inner + outer, randn(2, 3))[0](torch.ones(1, 1)) == 6


def test_a_cache_that_is_keyed_by_the_count_of_elements_is_not_refilled(tmp_path):
    source = class_of(
        "if self.grid:nElement() ~= input:nElement() then\n"
        "   self.grid = torch.range(1, input:size(2)):view(1, -1):expandAs(input):clone()\n"
        "end\n"
        "return input:clone():add(self.grid)",
        start="self.grid = torch.Tensor()",
    )
    model, _, _ = translated(tmp_path, source, randn(2, 3))
    model(torch.zeros(2, 6))
    assert model(torch.zeros(6, 2)).flatten().tolist() == [1, 2, 3, 4, 5, 6] * 2


def test_a_softmax_over_the_given_lengths(tmp_path):
    body = (
        "local y = input[1]:clone():zero()\n"
        "for i = 1, y:size(1) do local n = input[2][i]\n"
        "   if n > 0 then local e = input[1][i]:narrow(1, 1, n):clone():exp()\n"
        "      y[i]:narrow(1, 1, n):copy(e:div(e:sum())) end\n"
        "end return y"
    )
    model, _, _ = translated(tmp_path, class_of(body), [randn(2, 3), torch.tensor([2, 3])])
    found = model(torch.zeros(3, 2), torch.tensor([0, 1, 2]))
    assert found.tolist() == [[0, 0], [1, 0], [0.5, 0.5]]
