"""Every write is modelled or refused."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from tests.lua_repos import class_of, gradient_of, randn, refusal, translated

WRITES = {
    "through chunk": (
        "local y = input:clone(); y:chunk(2, 2)[1]:mul(3); return y",
        lambda x: torch.cat([x.chunk(2, 1)[0] * 3, x.chunk(2, 1)[1]], 1),
    ),
    "through each piece of split": (
        "local y = input:clone(); for i, part in ipairs(y:split(2, 1)) do part:add(i) end return y",
        lambda x: x + (torch.arange(len(x)) // 2 + 1)[:, None],
    ),
    "under a branch": (
        "local y = input:clone(); local row = y[1]; if y:max() > 9 then row:zero() end return y",
        lambda x: x.index_fill(0, torch.tensor([0]), 0) if x.max() > 9 else x,
    ),
    "into one of two tensors": (
        "local a, b = input:clone(), input * 2; local c = b\n"
        "if input:sum() > 0 then c = a end\n"
        "c:add(1); return torch.cmul(a, b)",
        lambda x: (x + 1) * 2 * x if x.sum() > 0 else x * (2 * x + 1),
    ),
    "through a transpose": (
        "local y = input:clone(); y:t()[2]:fill(7); return y",
        lambda x: x.index_fill(1, torch.tensor([1]), 7),
    ),
    "from a later part to an earlier one": (
        "local y, n = input:clone(), input:size(1) - 1\n"
        "y:narrow(1, 1, n):copy(y:narrow(1, 2, n)); return y",
        lambda x: torch.cat([x[1:], x[-1:]]),
    ),
    "into a row that is already in a list": (
        "local rows = {}\n"
        "for i = 1, input:size(1) do rows[i] = {}; table.insert(rows[i], input[i] * 2) end\n"
        "return rows[input:size(1)][1]",
        lambda x: x[-1] * 2,
    ),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_write(tmp_path, name):
    body, formula = WRITES[name]
    model, _, _ = translated(tmp_path, class_of(body), randn(4, 6))
    for x in (randn(2, 2).abs(), -randn(3, 4).abs(), 20 * randn(7, 5)):
        before = x.clone()
        assert_close(model(x), formula(x))
        assert x.equal(before)


def test_a_write_that_reads_what_it_has_just_written_is_refused(tmp_path):
    body = "local y = input:clone(); y:narrow(1, 2, 3):add(y:narrow(1, 1, 3)); return y"
    assert refusal(tmp_path, class_of(body), randn(4, 2)).endswith("overlapping view of it.")


def test_a_write_to_a_field_of_an_inner_layer(tmp_path):
    body = "self.inner.constant_scalar = input:size(1); return self.inner:forward(input)"
    source = class_of(body, start="self.inner = nn.MulConstant(2)")
    assert translated(tmp_path, source, randn(2, 3))[0](torch.ones(5, 1)).sum() == 25


def test_a_field_of_a_layer_without_a_formula_cannot_be_changed(tmp_path):
    body = "self.inner.beta = input:size(1); return self.inner:forward(input)"
    source = class_of(body, start="self.inner = nn.SoftPlus()")
    assert "changes or looks into its nn.SoftPlus" in refusal(tmp_path, source, randn(2, 3))


BRANCHES = "nn.Sequential():add(nn.ConcatTable():add({}):add({})):add(nn.CAddTable())"


def test_a_sibling_sees_a_write_into_the_input(tmp_path):
    made = BRANCHES.format("nn.Own()", "nn.Tanh()")
    model, _, _ = translated(tmp_path, class_of("return input:clamp(-9, 9) * 3"), randn(2, 3), made)
    x = 30 * randn(4, 3)
    assert_close(model(x), 3 * x.clamp(-9, 9) + x.clamp(-9, 9).tanh())


@pytest.mark.parametrize(
    ("body", "expected"), [("return self.output:mul(input, 2)", 12), ("return input * 2", 8)]
)
def test_a_layer_that_runs_twice_overwrites_its_output_unless_it_makes_a_new_one(
    tmp_path, body, expected
):
    branches = BRANCHES.format("own", "nn.Sequential():add(nn.MulConstant(3)):add(own)")
    made = f"(function(own) return {branches} end)(nn.Own())"
    assert translated(tmp_path, class_of(body), randn(2, 3), made)[0](torch.ones(1, 1)) == expected


def test_a_write_that_spoils_the_gradient_of_the_layer_before_is_refused(tmp_path):
    made = "nn.Sequential():add(nn.Tanh()):add(nn.Own())"
    message = refusal(tmp_path, class_of("return input:mul(2)"), randn(2, 3), made)
    assert "overwrites the output of the nn.Tanh" in message


THEN = "nn.Sequential():add(nn.Own()):add(nn.Reshape(3)):add({})"
EXP = class_of(
    "return self.output:exp(input)", "return self.gradInput:cmul(gradOutput, self.output)"
)
SMOOTH = class_of(
    "if self.output:isSameSizeAs(input) then return self.output:add(input):div(2) end\n"
    "return self.output:resizeAs(input):copy(input)"
)


@pytest.mark.parametrize(
    ("source", "after"),
    [(SMOOTH, "nn.Threshold(-40, -40, true)"), (EXP, "nn.LeakyReLU(0.1, true)")],
)
def test_an_output_that_is_read_after_an_in_place_layer_is_refused(tmp_path, source, after):
    message = refusal(tmp_path, source, randn(2, 3), THEN.format(after))
    assert "it reads the tensor that it returns again, after an in-place" in message


def test_an_in_place_relu_does_not_mislead_an_elementwise_backward(tmp_path):
    model, _, _ = translated(tmp_path, EXP, randn(2, 3), THEN.format("nn.ReLU(true)"))
    assert_close(gradient_of(model, x := randn(4, 3)), x.exp())


def test_a_part_of_an_inner_container_is_read(tmp_path):
    source = class_of(
        "return self.net:forward(input) + self.net.modules[1].output",
        start="self.net = nn.Sequential():add(nn.Tanh()):add(nn.ReLU())",
    )
    x = randn(3, 2)
    assert_close(translated(tmp_path, source, randn(2, 3))[0](x), x.tanh().relu() + x.tanh())


def test_kernels_that_the_author_calls(tmp_path):
    source = class_of(
        "input.THNN.SoftMax_updateOutput(input:cdata(), self.output:cdata()); return self.output",
        "input.THNN.SoftMax_updateGradInput(input:cdata(), gradOutput:cdata(), "
        "self.gradInput:cdata(), self.output:cdata()); return self.gradInput:mul(2)",
    )
    model, _, _ = translated(tmp_path, source, randn(2, 3))
    x, incoming = randn(4, 5).requires_grad_(), randn(4, 5)
    assert_close(model(x), F.softmax(x, 1))
    found, true = (torch.autograd.grad(y, x, incoming)[0] for y in (model(x), F.softmax(x, 1)))
    assert_close(found, 2 * true)


def test_a_write_into_a_gradient_that_a_sibling_also_gets_is_refused(tmp_path):
    source = class_of("return self.output:mul(input, 2)", "return gradOutput:mul(2)")
    made = BRANCHES.format("nn.Own()", "nn.Tanh()").replace("CAddTable()", "CAddTable(true)")
    assert "writes into its `gradOutput`" in refusal(tmp_path, source, randn(2, 3), made)


def test_a_write_into_one_of_two_items_that_share_their_memory_is_refused(tmp_path):
    source = class_of("input[1]:mul(2); return input[1] + input[2]")
    made = BRANCHES.format("nn.Identity()", "nn.Identity()").replace("CAddTable", "Own")
    assert "whose items share their memory" in refusal(tmp_path, source, randn(2, 3), made)


def test_asking_whether_two_inputs_are_one_tensor_is_refused(tmp_path):
    source = class_of("if input[1] == input[2] then return input[1] end return input[1] + input[2]")
    assert "the same object" in refusal(tmp_path, source, [randn(2, 3), randn(2, 3)])


def test_a_constant_output_that_an_in_place_layer_changes_is_refused(tmp_path):
    source = class_of("return self.code", start="self.code = torch.ones(2, 3)")
    made = THEN.format("nn.MulConstant(2, true)")
    assert "after an in-place" in refusal(tmp_path, source, randn(2, 3), made)


@pytest.mark.parametrize("test", ["input:size(1) > 16", "input:size(1) < 16", "self.train"])
def test_an_input_that_is_returned_at_times_and_then_overwritten_is_refused(tmp_path, test):
    source = class_of(f"return {test} and input or input:clone()")
    branch = "nn.Sequential():add(nn.Own()):add(nn.ReLU(true))"
    message = refusal(tmp_path, source, randn(2, 3), BRANCHES.format(branch, "nn.Tanh()"))
    assert "returns its input only at times" in message
