"""The author's backward pass stays, unless it is shown to be autograd's."""

import math

import pytest
import torch
from torch.testing import assert_close

from tests.lua_repos import (
    class_of,
    command,
    gradient_of,
    randn,
    refusal,
    report_in,
    saved_model,
    translated,
)


def doubles(*values):
    return torch.tensor(values, dtype=torch.float64)


# The forward and backward passes, an input, the incoming gradient, and the input's.
KEPT = {
    "a tiny penalty": (
        "return input * 1",
        "self.gradInput = gradOutput + torch.sign(input) * 1e-9",
        doubles(2, -2),
        doubles(0, 0),
        doubles(1e-9, -1e-9),
    ),
    "an epsilon": (
        "self.output = torch.abs(input):sqrt(); return self.output",
        "self.gradInput = torch.cdiv(gradOutput, self.output * 2 + 1e-12):cmul(torch.sign(input))",
        doubles(0, 4),
        doubles(1, 1),
        doubles(0, 1 / (4 + 1e-12)),
    ),
    "a bound far from the example": (
        "return input * 1",
        "self.gradInput = gradOutput:clone(); self.gradInput[input:gt(70000)] = 0",
        doubles(69999, 70001),
        doubles(1, 1),
        doubles(1, 0),
    ),
    "a guard against NaN": (
        "return input * 1",
        "self.gradInput = gradOutput:clone(); self.gradInput[gradOutput:ne(gradOutput)] = 0",
        doubles(1, 1),
        doubles(math.nan, 3),
        doubles(0, 3),
    ),
    "a branch on a size": (
        "return input * 1",
        "self.gradInput = gradOutput * (input:size(1) == 1 and 5 or 1)",
        doubles(1),
        doubles(1),
        doubles(5),
    ),
    "a branch that no probe reaches": (
        "return input * 1",
        "self.gradInput = gradOutput * (input:sum() % 1 == 0.123046875 and 5 or 1)",
        doubles(7, 0.123046875),
        doubles(1, 1),
        doubles(5, 5),
    ),
}


@pytest.mark.parametrize("name", KEPT)
def test_a_backward_pass_that_usual_values_do_not_tell_from_autograd(tmp_path, name):
    forward, backward, x, incoming, expected = KEPT[name]
    model, _, _ = translated(tmp_path, class_of(forward, backward), randn(5))
    assert_close(gradient_of(model, x, incoming), expected, rtol=1e-14, atol=0)


# The same, where the forward pass alone can have the author's slope at the kinks.
PLAIN = {
    "flat at its bounds": (
        "return torch.clamp(input, -1, 1)",
        "self.gradInput = torch.cmul(gradOutput, torch.abs(input):lt(1):typeAs(input))",
        [0, 1, 0],
    ),
    "flat at zero": (
        "return torch.cmax(input, 0)",
        "self.gradInput = torch.cmul(gradOutput, input:gt(0):typeAs(input))",
        [0, 0, 1],
    ),
    "rising at zero": (
        "return torch.abs(input)",
        "self.gradInput = torch.cmul(gradOutput, input:ge(0):typeAs(input) * 2 - 1)",
        [-1, 1, 1],
    ),
}


@pytest.mark.parametrize("name", PLAIN)
def test_a_slope_at_a_kink_needs_no_function(tmp_path, name):
    forward, backward, expected = PLAIN[name]
    model, code, _ = translated(tmp_path, class_of(forward, backward), randn(5))
    assert gradient_of(model, doubles(-1, 0, 1)).tolist() == expected
    assert "autograd.Function" not in code


def test_a_gradient_stays_finite_in_float32(tmp_path):
    source = class_of(
        "self.output = torch.exp(input):add(1):log(); return self.output",
        "self.gradInput = torch.cdiv(gradOutput, torch.exp(-input):add(1))",
    )
    model, _, _ = translated(tmp_path, source, torch.randn(5), "nn.Own():float()")
    assert gradient_of(model, torch.tensor([100.0, -100])).tolist() == [1, 0]


def test_a_weight_that_the_lua_never_trains_is_frozen(tmp_path):
    source = class_of(
        "return input * self.weight[1]",
        "self.gradInput = gradOutput * self.weight[1]",
        "self.weight, self.gradWeight = torch.Tensor{3}, torch.zeros(1)",
    )
    model, _, [entry] = translated(tmp_path, source, randn(2))
    assert entry["gradient"] == "frozen" and not next(model.parameters()).requires_grad


def test_a_backward_pass_that_fails_is_named_in_the_verdict(tmp_path):
    translated(tmp_path, class_of("return input * 2", "error('not written')"), randn(2))
    assert "nn.Own fails, and was not compared" in report_in(tmp_path)["verification"][1]["message"]


PLUG_IN = """
import torch
from migrate.shims import Shim, register

class Swapped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, weight):
        return weight.clone()

    @staticmethod
    def backward(ctx, grad):
        return grad{}

@register("nn.Own")
class Own(Shim):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.empty(3))

    @classmethod
    def from_lua(cls, lua):
        return lua.fill(cls(), weight=lua.tensor("weight"))

    def forward(self, x):
        return x * Swapped.apply(self.weight)
"""


@pytest.mark.parametrize(("change", "status"), [("", 0), (".flip(0)", 2)])
def test_a_plug_ins_weight_gradients_are_compared_element_by_element(tmp_path, change, status):
    source = class_of(
        "return torch.cmul(input, self.weight)",
        "self.gradInput = torch.cmul(gradOutput, self.weight)",
        "self.weight, self.gradWeight = torch.randn(3), torch.zeros(3)",
        more="function Own:accGradParameters(x, g) self.gradWeight:addcmul(x, g) end",
    )
    path, repo = saved_model(tmp_path, source)
    (plug_in := tmp_path / "own.py").write_text(PLUG_IN.format(change))
    options = ["--lua", repo, "--plugin", plug_in, "--input-shape", 3, "-o", tmp_path / "out"]
    result = command("convert", path, *options)
    assert result.exit_code == status and ("gradient differs" in result.output) == bool(status)


GAIN = "self.weight, self.gradWeight = torch.ones(1), torch.zeros(1)"
CLIPPED = class_of(
    "return input * self.weight[1]",
    "return gradOutput * self.weight[1]",
    start=GAIN,
    more="function Own:accGradParameters(input, gradOutput)\n"
    "self.gradWeight:add(input:dot(gradOutput)):clamp(-5, 5) end",
)


def test_sums_that_the_lua_clips_are_right_from_zero_and_refused_otherwise(tmp_path):
    model, _, _ = translated(tmp_path, CLIPPED, randn(2, 3))
    x = torch.ones(3, 3, dtype=torch.float64)
    gradient_of(model, x)
    assert [p.grad.item() for p in model.parameters()] == [5]
    with pytest.raises(ValueError, match="call zero_grad"):
        gradient_of(model, x)


def test_sums_that_the_lua_clips_cannot_be_shared(tmp_path):
    made = "(function(a) return nn.Sequential():add(a):add(a:clone('weight', 'gradWeight')) end)"
    message = refusal(tmp_path, CLIPPED, randn(2, 3), made + "(nn.Own())")
    assert "the sums of its gradients, to which other calls add too" in message


def test_a_penalty_in_a_branch_whose_output_is_dropped_is_refused(tmp_path):
    source = class_of("return input:clone()", "return self.gradInput:sign(input):add(gradOutput)")
    branches = "nn.ConcatTable():add(nn.Tanh()):add(nn.Own())"
    made = f"nn.Sequential():add({branches}):add(nn.SelectTable(1))"
    assert "Torch7 ran its backward pass" in refusal(tmp_path, source, randn(2, 3), made)


def test_a_backward_pass_that_counts_runs_for_an_input_without_a_gradient(tmp_path):
    source = class_of(
        "return input * self.n", "self.n = self.n + 1; return gradOutput", start="self.n = 1"
    )
    model, _, _ = translated(tmp_path, source, randn(2, 3))
    model.train()(torch.ones(1, 1)).sum().backward()
    assert model(torch.ones(1, 1)) == 2


def test_a_branch_that_overflows_where_it_is_not_taken_leaves_the_gradient_finite(tmp_path):
    source = class_of(
        "local above = input:gt(0):typeAs(input)\n"
        "return torch.cmul(above, input) + torch.clamp(input, -math.huge, 0):exp():add(-1)",
        "return torch.cmul(gradOutput, torch.clamp(input, -math.huge, 0):exp())",
    )
    model, _, _ = translated(tmp_path, source, randn(2, 3))
    x = torch.tensor([[1e6, -1e6, 0]], dtype=torch.float64)
    assert gradient_of(model, x).tolist() == [[1, 0, 1]]


def test_a_backward_pass_that_tests_the_incoming_gradient_stays(tmp_path):
    backward = (
        "local columns = math.max(1, gradOutput:norm(1, 1):gt(0):sum())\n"
        "return self.gradInput:mul(gradOutput, 2 * gradOutput:size(2) / columns)"
    )
    model, _, _ = translated(tmp_path, class_of("return input * 2", backward), randn(2, 3))
    assert gradient_of(model, randn(1, 2), torch.tensor([[0.0, 1]])).tolist() == [[0, 4]]


@pytest.mark.parametrize("bound", [1, 4096])
def test_the_slope_on_a_kink_that_follows_a_sum(tmp_path, bound):
    source = class_of(
        f"self.output = torch.pow(input, 2):sum(2):add(-{bound}):cmax(0); return self.output",
        "local open = self.output:gt(0):typeAs(input):cmul(gradOutput):mul(2)\n"
        "return self.gradInput:cmul(input, open:expandAs(input))",
    )
    model, _, _ = translated(tmp_path, source, randn(3, 5))
    x = torch.tensor([[1, 0], [2, 0]], dtype=torch.float64) * bound**0.5
    assert gradient_of(model, x).tolist() == [[0, 0], [4 * bound**0.5, 0]]


@pytest.mark.parametrize(
    ("penalty", "stop"),
    [
        ("nn.Own()", "nn.Stop()"),
        ("nn.L1Penalty(0.5)", "nn.Stop()"),
        ("nn.L1Penalty(0.5)", "nn.ZeroGrad()"),
    ],
)
def test_a_penalty_before_a_stop_still_acts(tmp_path, penalty, stop):
    backward = "return self.gradInput:sign(input):mul(0.5):add(gradOutput)"
    source = class_of("return input:clone()", backward)
    source += class_of(
        "return input:clone()", "return self.gradInput:resizeAs(input):zero()", name="nn.Stop"
    )
    made = f"nn.Sequential():add({penalty}):add({stop}):add(nn.Stop())"
    model, _, _ = translated(tmp_path, source, randn(2, 3), made)
    assert gradient_of(model, torch.tensor([[2.0, -1]])).tolist() == [[0.5, -0.5]]
