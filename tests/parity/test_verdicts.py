"""What `check` may call parity, what it must not, and what it must not blame."""

import copy
import json
import re

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import nn
from torch.utils.checkpoint import checkpoint

import migrate
from tests.converted import saved
from tests.lua import conv, fork, linear, lua, relu, sequential, view
from tests.replay import GOLDEN


def port_of(old, *layers):
    """A Sequential with the weights of `old`, whose layers stand in the same order."""
    for layer, source in zip(layers, old["modules"], strict=False):
        state = layer.state_dict()
        layer.load_state_dict({key: source[key].view_as(x) for key, x in state.items()})
    return nn.Sequential(*layers)


class Calling(nn.Module):
    def __init__(self, function, inner=None):
        super().__init__()
        self.function, self.inner = function, inner

    def forward(self, x):
        return self.function(self.inner, x)


@pytest.fixture
def mlp(tmp_path):
    """The file, and a right port."""
    old = sequential(linear(5, 6), lua("nn.Tanh"), linear(6, 4))
    return saved(old, tmp_path), port_of(old, nn.Linear(5, 6), nn.Tanh(), nn.Linear(6, 4))


def recorded(model, x, path):
    """A recording of the whole model, with no layers."""
    save_file({"input": x, "output": model(x).detach()}, path)
    return path


def relu6():
    return lua("nn.HardTanh", min_val=0, max_val=6)


def failed_probe(report):
    assert report.verdict == "mismatch", str(report)
    return report.probes[-1].title


def test_another_size_shows_a_missing_ceil_mode(tmp_path):
    pool = lua("nn.SpatialMaxPooling", kW=2, kH=2, dW=2, dH=2, ceil_mode=True)
    old = sequential(conv(3, 2), pool)
    port = port_of(old, nn.Conv2d(3, 2, 3, padding=1), nn.MaxPool2d(2))
    assert failed_probe(migrate.check(saved(old, tmp_path), port)) == "other sizes"


def test_a_batch_of_one_shows_a_squeeze(mlp):
    path, port = mlp
    report = migrate.check(path, Calling(lambda inner, x: inner(x).squeeze(), port))
    assert failed_probe(report) == "other sizes, small values" and report.input == "1x5"


def test_large_values_show_a_missing_bound(tmp_path):
    old = sequential(linear(5, 6), relu6())
    report = migrate.check(saved(old, tmp_path), port_of(old, nn.Linear(5, 6), nn.ReLU()))
    assert failed_probe(report) == "large values"


def test_a_bound_behind_a_tanh_is_reached_and_its_probe_can_be_saved(tmp_path, run, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(sequential(linear(5, 6), lua("nn.Tanh"), linear(6, 6), relu6()), tmp_path)
    migrate.convert("model.t7", "out")
    source = tmp_path / "out" / "model.py"
    text, count = re.subn(r"nn\.(ReLU6|Hardtanh)\(.*?\)", "nn.ReLU()", source.read_text())
    assert count == 1
    source.write_text(text)
    first = run("check", "model.t7", "out", "--save-input", "probe.safetensors")
    assert first.exit_code == 1
    assert "The probe that failed is large values in every layer" in first.stdout
    again = run("check", "model.t7", "out", "--input", "probe.safetensors")
    assert again.exit_code == 1
    assert again.stdout.splitlines()[-1] == first.stdout.splitlines()[-1]


def test_a_saturated_output_does_not_hide_a_bound_before_it(tmp_path):
    old = sequential(linear(5, 6), lua("nn.HardTanh", min_val=0, max_val=50), lua("nn.Tanh"))
    port = port_of(old, nn.Linear(5, 6), nn.ReLU(), nn.Tanh())
    assert failed_probe(migrate.check(saved(old, tmp_path), port)) == "large values"


def test_a_given_input_is_the_only_one(mlp):
    report = migrate.assert_parity(*mlp, torch.randn(7, 5))
    assert report.input == "7x5" and report.probes == []


DEAD = {
    "zeros": lambda: sequential(
        linear(5, 4, weight=torch.zeros(4, 5), bias=-torch.ones(4)), relu()
    ),
    "constant": lambda: sequential(linear(5, 4, weight=torch.zeros(4, 5))),
    "saturated": lambda: sequential(linear(5, 4, bias=torch.full((4,), 1e7)), lua("nn.Tanh")),
}


@pytest.mark.filterwarnings("ignore:.*not verified")
@pytest.mark.parametrize("kind", DEAD)
def test_an_output_that_ignores_the_input_is_inconclusive(kind, tmp_path, run):
    path = saved(DEAD[kind](), tmp_path)
    converted = migrate.convert(path, tmp_path / "out")
    assert not converted["verified"] and converted["verification"][0]["status"] == "not verified"
    result = run("check", path, tmp_path / "out", "--format", "json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["ok"], report["verdict"]) == (1, False, "inconclusive")
    assert "does not depend on the input" in report["reasons"][0]
    with pytest.raises(AssertionError, match=r"Inconclusive: .* --input"):
        migrate.assert_parity(path, tmp_path / "out")


def test_a_masked_class_does_not_hide_the_others():
    mask, x = torch.tensor([-1e9, 0, 0, 0]), torch.randn(3, 4)

    def old(x):
        return (x + mask).log_softmax(1)

    assert migrate.check(old, lambda x: F.log_softmax(mask + x, 1), x).ok
    assert migrate.check(old, lambda x: old(x) + 5, x).verdict == "mismatch"


@pytest.mark.parametrize("size", [0.1, 1e-3])
def test_noise_in_the_port_is_not_rounding(mlp, tmp_path, size):
    path, port = mlp
    generator = torch.Generator().manual_seed(0)

    def noisy(inner, x):
        y = inner(x)
        return y + size * torch.randn(y.shape, generator=generator).to(y)

    alone = recorded(port, torch.randn(3, 5), tmp_path / "alone.safetensors")
    for old in (path, alone):
        assert migrate.check(old, port).ok
        assert not migrate.check(old, Calling(noisy, port)).ok


def test_a_recording_without_layers_convicts_none(mlp, tmp_path):
    _, port = mlp
    alone = recorded(port, torch.randn(3, 5), tmp_path / "alone.safetensors")
    port[2].bias.data += 1
    report = migrate.check(alone, port)
    assert [layer.name for layer in report.faults] == [""]
    assert "Mismatch: the model differs as a whole" in str(report)


def test_rounding_that_is_excused_is_printed(tmp_path):
    x = torch.randn(3, 50)
    x[2, :20] = -(x[0, :20] + x[1, :20]) * (1 + 1e-7)
    report = migrate.check(
        lambda x: F.relu(x[0] + x[1] + x[2]) + x[0], lambda x: F.relu(x[2] + x[1] + x[0]) + x[0], x
    )
    assert report.ok and report.to_json()["rounding"] == report.rounding != []
    report.write_html(tmp_path / "page.html")
    for text in (str(report), (tmp_path / "page.html").read_text("utf-8")):
        assert "is excused, as it goes away in float64" in text


def swish():
    return sequential(fork(lua("nn.Identity"), lua("nn.Sigmoid")), lua("nn.CMulTable"))


def test_an_unedited_conversion_with_inline_blocks_passes(tmp_path):
    blocks = [sequential(conv(3, 3), swish()) for _ in range(3)]
    path = saved(sequential(*blocks), tmp_path)
    migrate.convert(path, tmp_path / "out")
    assert migrate.check(path, tmp_path / "out").verdict == "match"


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing_raises_no_alarm(mlp, reentrant):
    path, port = mlp

    def run(inner, x):
        return inner[2](checkpoint(inner[:2], x, use_reentrant=reentrant))

    assert migrate.check(path, Calling(run, port), train=True).verdict == "match"
    port[0].bias.data += 1
    assert [layer.name for layer in migrate.check(path, Calling(run, port)).faults] == ["inner.0"]


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("wrap", [nn.utils.weight_norm, nn.utils.parametrizations.weight_norm])
def test_weight_norm_raises_no_alarm(mlp, wrap):
    path, port = mlp
    wrap(port[0])
    assert migrate.check(path, port).verdict == "match"
    next(port[0].parameters()).data *= 1.5
    assert [layer.name for layer in migrate.check(path, port).faults] == ["0"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    "wrap", [torch.jit.script, lambda port: torch.compile(port, backend="aot_eager")]
)
def test_a_scripted_or_compiled_port_is_checked(mlp, wrap):
    path, port = mlp
    wrong = copy.deepcopy(port)
    wrong[2].weight.data *= 1.02
    assert [migrate.check(path, wrap(new)).verdict for new in (port, wrong)] == [
        "match",
        "mismatch",
    ]


def test_a_missing_layer_that_acts_only_on_gradients_is_named(tmp_path):
    old = sequential(linear(5, 6), lua("nn.GradientReversal", **{"lambda": 1}), linear(6, 4))
    port = port_of(old, nn.Linear(5, 6), nn.Identity(), nn.Linear(6, 4))
    del port[1]
    report = migrate.check(saved(old, tmp_path), port)
    assert [layer.legacy for layer in report.faults] == ["nn.GradientReversal"]
    assert "nn.GradientReversal at 2, which acts only on gradients" in str(report)


def test_a_known_gradient_bug_of_torch7_is_named(converted):
    port = converted("PairwiseDistance.fraction")
    report = migrate.check(port.recording, port.folder)
    assert report.verdict == "mismatch"
    assert "Torch7's own gradient of nn.PairwiseDistance has a known bug" in str(report)


def test_the_wrong_gradient_of_a_module_that_ran_twice_is_named(tmp_path):
    data = GOLDEN.parent / "recordings"
    with pytest.warns(migrate.MigrateWarning, match="several places"):
        migrate.convert(data / "one-relu-twice.t7", tmp_path)
    report = migrate.check(data / "one-relu-twice.safetensors", tmp_path)
    assert report.verdict == "mismatch"
    assert "where one module runs twice, as nn.ReLU at" in str(report)


def test_another_formula_for_a_saturated_gate_raises_no_alarm():
    def gated(sigmoid):
        return lambda x: sigmoid(x.sum(1))

    old, shapes = gated(torch.sigmoid), [(6, 8)]
    assert migrate.check(old, gated(lambda x: (x / 2).tanh() / 2 + 0.5), input_shapes=shapes).ok
    steeper = gated(lambda x: 1.01 * x.sigmoid() - 0.01 * x.sigmoid().detach())
    assert not migrate.check(old, steeper, input_shapes=shapes).ok


def test_a_float32_result_widened_at_the_end_is_judged_as_float32(tmp_path):
    path = next(GOLDEN.glob("*/cunn-Copy-bridge.t7"))
    assert migrate.convert(path, tmp_path, None, torch.randn(3, 5))["verified"]


def test_convert_verifies_on_the_probes_of_check(tmp_path):
    path = saved(sequential(conv(3, 2), relu(), view(-1, numInputDims=3)), tmp_path)
    titles = [probe["title"] for probe in migrate.convert(path, tmp_path / "out")["probes"]]
    assert titles == [probe.title for probe in migrate.check(path, tmp_path / "out").probes]
    assert len(titles) == 5


def test_large_tensors_of_a_port_that_differs_are_compared_in_full(mlp, monkeypatch):
    # Only fingerprints are kept at first, and they cannot say how far apart two tensors are.
    monkeypatch.setattr("migrate.parity.capture.store._KEPT_IN_MEMORY", 0)
    path, port = mlp
    assert migrate.check(path, port).verdict == "match"
    port[0].weight.data *= 1.02
    assert [layer.name for layer in migrate.check(path, port).faults] == ["0"]


@pytest.mark.parametrize("scale", [3e-4, 1e-6, 1e-9])
@pytest.mark.parametrize("length", [3, 8])
def test_nearly_equal_values_do_not_hide_the_order_of_the_axes(scale, length, tmp_path):
    """The port transposes around its convolution, and each order is within the tolerance."""
    sizes = {"inputFrameSize": 3, "outputFrameSize": 3, "kW": 1, "dW": 1}
    convolution = lua("nn.TemporalConvolution", **linear(3, 3).fields, **sizes)
    old = sequential(lua("nn.MulConstant", constant_scalar=scale), lua("nn.Sigmoid"), convolution)
    migrate.convert(path := saved(old, tmp_path), tmp_path / "out", verify=False)
    report = migrate.check(path, tmp_path / "out", input_shapes=[(2, length, 3)])
    assert report.ok, str(report)
