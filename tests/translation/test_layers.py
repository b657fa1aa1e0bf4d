"""Translations of small classes. Each is held to a formula, and not only to the sandbox."""

import runpy

import pytest
import torch
import torch.nn.functional as F

from migrate.loaders.tensor_files import load_tensors
from tests.converted import convert, load_converted
from tests.lua_repos import (
    EXAMPLES,
    ROOT,
    class_of,
    command,
    gradient_of,
    randn,
    saved_model,
    translated,
    write,
)

pytestmark = pytest.mark.filterwarnings("ignore::migrate.MigrateWarning")


# The body of updateOutput, what it computes, and a piece of the code that is expected.
FORWARDS = {
    "buffers": (
        "self.buffer = self.buffer or input.new(); self.buffer:resizeAs(input):copy(input):exp()\n"
        "return self.output:cmul(self.buffer, input)",
        lambda x: x.exp() * x,
        "return x.exp() * x",
    ),
    "slices": (
        "self.output:resize(input:size(1), 2)\n"
        "self.output:select(2, 1):add(input:select(2, 2), 1):mul(3)\n"
        "self.output[{{}, 2}] = input[{{}, -1}]; return self.output",
        lambda x: torch.stack([(x[:, 1] + 1) * 3, x[:, -1]], 1),
        "output[:, 0] = (x[:, 1] + 1) * 3",
    ),
    "a loop over the batch": (
        "self.output:resizeAs(input):copy(input)\n"
        "for i = 1, input:size(1) do self.output[i]:div(input[i]:clone():abs():sum()) end\n"
        "return self.output",
        lambda x: x / x.abs().sum(1, keepdim=True),
        "x.abs().sum(1)[:, None]",
    ),
    "a loop that carries": (
        "local y = input:clone(); for t = 2, y:size(2) do y[{{}, t}]:add(y[{{}, t - 1}]) end\n"
        "return y",
        lambda x: x.cumsum(1),
        "for t in range(1, x.size(1))",
    ),
    "a branch on values": (
        "-- too long\nif input:norm() > 5 then return input / input:norm() end return input * 1.5",
        lambda x: x / x.norm() if x.norm() > 5 else x * 1.5,
        "# too long",
    ),
    "an empty selection": (
        "local y = input:clone(); local far = input:gt(4); y[far] = input[far] * 2; return y",
        lambda x: torch.where(x > 4, 2 * x, x),
        "masked_scatter",
    ),
    "a list that grows": (
        "local rows = {}; for i = 1, input:size(1) do rows[#rows + 1] = input[i] * i end\n"
        "return rows",
        lambda x: [row * (i + 1) for i, row in enumerate(x)],
        "in range(x.size(0))",
    ),
    "a cache by size": (
        "if not self.ramp or self.ramp:size(1) ~= input:size(2) then\n"
        "self.ramp = torch.range(1, input:size(2)) end\n"
        "return torch.cmul(input, self.ramp:view(1, -1):expandAs(input))",
        lambda x: x * torch.arange(1, x.size(1) + 1),
        "device=x.device",
    ),
    "a while loop": (
        "local n = 1\nwhile input:abs():sum() > 2 ^ n do n = n + 1 end\nreturn input * n",
        lambda x: x.abs() * x.abs().sum().log2().ceil().clamp(min=1),
        "while ",
    ),
    "a loop that breaks": (
        "local y = input:clone()\n"
        "for i = 1, y:size(1) do if y[i][1] > 1 then break end y[i]:zero() end return y",
        lambda x: x * ((x[:, :1] > 1).cumsum(0) > 0),
        "break",
    ),
    "a function for each element": (
        "return input:clone():apply(function(v) if v > 1 then return 1 / v end end)",
        lambda x: torch.where(x > 1, 1 / x, x),
        "torch.where",
    ),
    "a variable with a name that later Lua reserves": (
        "local global = input:mean(); return input - global",
        lambda x: x - x.mean(),
        "x.mean()",
    ),
    "sizes in a storage that it keeps": (
        "self.sizes = self.sizes or torch.LongStorage(2)\n"
        "self.sizes[1], self.sizes[2] = input:size(2), input:size(1)\n"
        "return input:view(self.sizes)",
        lambda x: x.reshape(x.shape[::-1]),
        "x.size(1), x.size(0)",
    ),
    "rounding": ("return torch.round(input)", torch.round, "round_away(x)"),
}


@pytest.mark.parametrize("name", FORWARDS)
def test_forward(tmp_path, name, gpu):
    body, formula, expected = FORWARDS[name]
    model, code, _ = translated(tmp_path, class_of(body), randn(3, 4))
    assert expected in code and "resize" not in code
    for x in (randn(2, 3) / 3, 4 * randn(5, 7)):
        found = model.to(gpu)(x.to(gpu))
        torch.testing.assert_close(found, formula(x), check_device=False)


@pytest.mark.parametrize(
    ("backward", "kind", "slope"),
    [
        ("self.gradInput = gradOutput * 2", "autograd", 2),
        ("self.gradInput = gradOutput * -1", "custom", -1),
        ("self.gradInput = torch.clamp(gradOutput * 2, -100, 100)", "custom", 2),
        (None, "autograd", 2),
    ],
)
def test_the_kind_of_gradient(tmp_path, backward, kind, slope):
    model, code, [entry] = translated(tmp_path, class_of("return input * 2", backward), randn(2, 3))
    assert (entry["gradient"], entry["file"], entry["line"]) == (kind, "own.lua", 1)
    assert ("autograd.Function" in code) == (kind == "custom")
    assert gradient_of(model, randn(4)).tolist() == [slope] * 4


def test_a_zero_gradient_is_a_detach(tmp_path):
    source = class_of("return input * 2", "self.gradInput:resizeAs(input):zero()")
    _, code, [entry] = translated(tmp_path, source, randn(2, 3))
    assert entry["gradient"] == "detached" and "x.detach()" in code


def test_a_function_around_an_inner_layer_trains_it(tmp_path):
    source = class_of(
        "return self.inner:forward(input)",
        "self.gradInput = self.inner:updateGradInput(input, gradOutput) * 0.5",
        "self.inner = nn.Linear(3, 1); self.modules = {self.inner}",
        parent="nn.Container",
        more="function Own:accGradParameters(x, g) self.inner:accGradParameters(x, g, 10) end",
    )
    model, _, _ = translated(tmp_path, source, randn(2, 3))
    weight, bias = model.parameters()
    x = randn(4, 3).requires_grad_()
    grads = torch.autograd.grad(model(x).sum(), [x, bias])
    torch.testing.assert_close(grads, (0.5 * weight.expand(4, 3), torch.full_like(bias, 40)))


def test_a_subclass_that_swaps_its_weights(tmp_path):
    swap = (
        "local kept = self.weight:clone(); self.weight:sign()\n{}\nself.weight:copy(kept); return y"
    )
    source = class_of(
        swap.format("local y = parent.updateOutput(self, input)"),
        swap.format("local y = parent.updateGradInput(self, input, gradOutput)"),
        parent="nn.Linear",
    )
    model, code, _ = translated(tmp_path, source, randn(2, 3), "nn.Own(3, 2)")
    (weight, bias), x = sorted(model.parameters(), key=lambda p: -p.dim()), randn(4, 3)
    torch.testing.assert_close(model(x), F.linear(x, weight.sign(), bias))
    model(x).sum().backward()
    torch.testing.assert_close(weight.grad, x.sum(0).expand(2, 3))
    assert ".data" not in code


def test_clones_over_time_steps_are_one_layer_in_a_loop(tmp_path):
    source = class_of(
        """self.output, self.states = {}, {[0] = input[1]:clone():zero()}
        for t = 1, #input do
           self.clones[t] = self.clones[t] or self.cell:clone('weight', 'bias')
           local cell = self.train and self.clones[t] or self.cell
           self.states[t] = cell:forward(input[t] + self.states[t - 1]):clone()
           self.output[t] = self.states[t]
        end
        return self.output""",
        start="self.cell, self.clones = nn.Linear(2, 2), {}; self.modules = {self.cell}",
        parent="nn.Container",
    )
    model, code, _ = translated(tmp_path, source, [randn(1, 2) for _ in range(3)])
    state, steps = 0, [randn(4, 2) for _ in range(6)]
    for x in steps:
        state = F.linear(x + state, *model.parameters())
    torch.testing.assert_close(model(*steps)[-1], state)
    assert "training" not in code


def test_instances_share_a_class_unless_their_settings_shape_it(tmp_path):
    source = class_of(
        "if self.flips then return input * -self.gain end return input * self.gain",
        start="self.gain, self.flips = ...",
    )
    made = "nn.Sequential():add(nn.Own(2, false)):add(nn.Own(3, false)):add(nn.Own(5, true))"
    model, _, entries = translated(tmp_path, source, randn(2, 3), made)
    assert [entry["instances"] for entry in entries] == [2, 1] and model(torch.ones(1, 1)) == -30
    path, repo, layers = tmp_path / "model.t7", tmp_path / "repo", tmp_path / "layers.py"
    assert command("skeleton", path, "--lua", repo, "-o", layers, "--input-shape", 3).exit_code == 0
    assert command("convert", path, "--plugin", layers, "-o", tmp_path / "again").exit_code == 0
    assert load_converted(tmp_path / "again")(torch.ones(1, 1)) == -30


def test_a_batch_of_one_that_lua_squeezes_away_is_refused_and_not_misread(tmp_path):
    model, _, _ = translated(tmp_path, class_of("return input:sum(2):squeeze()"), randn(3, 2, 4))
    assert model(randn(2, 5, 4)).shape == (2, 4)
    with pytest.raises(ValueError, match="a batch of one"):
        model(randn(1, 2, 4))


def test_text_from_the_lua_stays_text(tmp_path):
    body = """-- odd \"\"\" words
        local lambda = input * 2; local import = lambda + 1
        if self.mode ~= '"); boom("' or input:sum() > 1e9 then error('\\n"); boom("') end
        return torch.cmul(lambda, import):cmul(import)"""
    source = class_of(body, start="""self.mode = '"); boom("'""")
    assert translated(tmp_path, source, randn(2))[0](torch.ones(1)).tolist() == [18]


@pytest.mark.parametrize(
    ("body", "target", "expected"),
    [
        ("if target == -1 then return -input:sum() end return input:sum()", -1.0, -6),
        (
            "local s = 0; for i = 1, input:size(1) do s = s + input[i][target[i]] end return s",
            torch.tensor([1.0, 3]),
            2,
        ),
        ("return input:sum() * (type(target) == 'table' and #target or 1)", [torch.ones(1)], 6),
        ("return (input - target):pow(2):sum()", torch.zeros(6), 6),
        ("return input:sum()", None, 6),
    ],
)
def test_a_criterion_without_an_example_of_its_target(tmp_path, body, target, expected):
    model, _, _ = translated(tmp_path, class_of(body, parent="nn.Criterion"), randn(2, 3))
    assert model(torch.ones(2, 3), *[target] * (target is not None)).item() == expected


def test_a_layer_that_is_only_named_like_a_criterion(tmp_path):
    source = class_of("return input[1] - input[2]", name="nn.CriterionGap")
    model, _, _ = translated(tmp_path, source, [randn(2), randn(2)], "nn.CriterionGap()")
    assert model(torch.ones(2), torch.zeros(2)).tolist() == [1, 1]


def test_the_ranking_loss_reads_its_file_and_trains_the_model(tmp_path):
    folder = ROOT / "fixtures/scenarios/ranking-loss"
    values, judgements = load_tensors(folder / "colour.safetensors"), folder / "judgements.csv"
    options = {"example": values["input"], "target": judgements, "lua": ROOT / "fixtures/lua"}
    loss, code = convert(folder / "colour.t7", tmp_path, **options)
    gain = torch.ones((), requires_grad=True)
    output = loss(values["input"] * gain, judgements)
    (2 * output).backward()
    expected = [values["output"], 2 * (values["grad_input"] * values["input"]).sum()]
    torch.testing.assert_close([output, gain.grad], expected, check_dtype=False)
    assert "Translated from RankingLoss.lua" in code and "autograd.Function" in code


def test_a_plain_function_with_a_layer_and_constant_weights(tmp_path):
    source = """
        local blur = require('autograd').nn.SpatialConvolution(1, 1, 3, 3)
        local weights = {torch.Tensor(1, 1, 3, 3):fill(1 / 9), torch.zeros(1)}
        return function(image, gain) return blur(weights, image):mean() * gain end"""
    script = write(tmp_path / "mean-blur.lua", source)
    model, code = convert(script, tmp_path, example=[torch.randn(1, 1, 4, 4), 2.0])
    x = torch.randn(2, 1, 5, 6)
    torch.testing.assert_close(model(image=x, gain=3), 3 * F.avg_pool2d(x, 3, 1).mean())
    assert "def mean_blur(image: Tensor, gain" in code


def test_what_is_refused_is_written_by_hand_and_verified(tmp_path):
    source = class_of("local n = 0\nn = select(2, math.frexp(input:sum()))\nreturn input * n")
    path, repo = saved_model(tmp_path, source)
    given, layers = [path, "--lua", repo, "--input-shape", "2,3"], tmp_path / "layers.py"
    refusal = command("convert", *given, "-o", tmp_path / "out")
    assert refusal.exit_code == 2 and "own.lua:7: `frexp`" in refusal.stderr
    assert command("skeleton", *given, "-o", layers).exit_code == 0
    skeleton = layers.read_text()
    assert "# n = select(2, math.frexp(input:sum()))" in skeleton
    for part, status in (("mantissa", 2), ("exponent", 0)):
        forward = f"return x * x.sum().frexp().{part}"
        layers.write_text(
            skeleton.replace('raise NotImplementedError("write Own.forward")', forward)
        )
        result = command("convert", *given, "--plugin", layers, "-o", tmp_path / "out")
        assert result.exit_code == status
        assert ("does not match own.lua:1" if status else "Lua verified") in result.output


def test_the_examples_are_current(tmp_path):
    runpy.run_path(ROOT / "docs/generate.py")["write_translations"](tmp_path)
    for name in ("layers.py", "smoothness.py"):
        assert (tmp_path / name).read_text() == (EXAMPLES / name).read_text()


def test_a_batch_norm_that_is_made_for_each_batch_size(tmp_path):
    source = class_of(
        """local n, c = input:size(1), input:size(2)
        if n ~= self.last then self.norm, self.last = nn.SpatialBatchNormalization(n * c), n end
        self.norm.weight:fill(2)
        return self.norm:forward(input:view(1, n * c, input:size(3), -1)):viewAs(input)""",
        start="self.last = 3; self.norm = nn.SpatialBatchNormalization(6)",
    )
    model, _, _ = translated(tmp_path, source, randn(3, 2, 4, 4))
    torch.testing.assert_close(model(x := randn(5, 2, 3, 3)), 2 * F.instance_norm(x))


def test_methods_that_no_pass_calls_are_named(tmp_path):
    more = "function Own:helper(x) return x * 2 end\n"
    more += "function Own:sample() end\nfunction Own:reset() end"
    source = class_of("return self:helper(input)", more=more)
    assert translated(tmp_path, source, randn(2))[2][0]["methods_left_out"] == ["sample"]
