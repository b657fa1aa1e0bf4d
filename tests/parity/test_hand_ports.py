"""Ports that no converter wrote: pairing, rounding, modes and the Python interface."""

import copy
from collections import OrderedDict

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import nn

import migrate
from tests.converted import saved
from tests.lua import conv, linear, lua, relu, sequential, view


def names(report):
    return [layer.name for layer in report.faults]


@pytest.fixture
def old():
    pool = lua("nn.SpatialMaxPooling", kW=2, kH=2, dW=2, dH=2)
    return sequential(
        conv(3, 4), relu(True), conv(4, 4), lua("nn.Tanh"), pool, view(64), linear(64, 5)
    )


class Port(nn.Module):
    """Other names, another order of definition, and functions in the place of layers."""

    def __init__(self, old, activation=torch.tanh):
        super().__init__()
        self.head = nn.Linear(64, 5)
        self.second = nn.Conv2d(4, 4, 3, padding=1)
        self.first = nn.Conv2d(3, 4, 3, padding=1)
        self.relu = nn.ReLU(inplace=True)
        self.activation = activation
        for layer, position in ((self.first, 0), (self.second, 2), (self.head, 6)):
            source = old["modules"][position]
            layer.weight.data = source["weight"].view_as(layer.weight).clone()
            layer.bias.data = source["bias"].clone()

    def forward(self, x):
        x = self.activation(self.second(self.relu(self.first(x))))
        return self.head(F.max_pool2d(x, 2).flatten(1))


@pytest.fixture
def check(old, tmp_path):
    path = saved(old, tmp_path)
    return lambda port, **options: migrate.check(path, port, input_shapes=[(2, 3, 8, 8)], **options)


def test_layers_are_paired_by_weights_and_order(old, check, device):
    report = check(Port(old), device=device)
    assert report.ok and report.reference == "the Torch7 shims"
    pairs = [(layer.name, layer.legacy_path) for layer in report.layers]
    assert pairs == [("first", "1"), ("relu", "2"), ("second", "3"), ("head", "7")]
    assert report.unpaired_new == report.unpaired_old == []


def test_a_layer_with_no_right_weights_is_still_found(old, check):
    port = Port(old)
    port.second.reset_parameters()
    assert names(check(port)) == ["second"]


def test_a_wrong_function_is_pinned_on_its_legacy_layer(old, check):
    report = check(Port(old, torch.sigmoid))
    assert [(layer.name, layer.legacy) for layer in report.faults] == [("", "nn.Tanh")]
    assert "nn.Tanh at 4" in report.unpaired_old


def test_a_layer_that_was_added_is_named_and_listed(old, check):
    report = check(Port(old, nn.Sequential(nn.Tanh(), nn.Hardshrink(0.3))))
    assert names(report) == report.unpaired_new == ["activation.1"]


class Squash(nn.Module):
    def forward(self, x):
        return x.clamp(-1, 1)


def test_map_pairs_what_nothing_else_would(old, check):
    port = Port(old, Squash())
    assert check(port).unpaired_new == ["activation"]
    report = check(port, map={"activation": "4"})
    assert names(report) == ["activation"] and not report.unpaired_new
    with pytest.raises(migrate.MigrateError, match="has no layer '9'"):
        check(port, map={"activation": "9"})


def test_a_port_with_no_modules_at_all(old, check):
    port = Port(old)

    def functional(x, padding=1):
        x = F.conv2d(x, port.first.weight, port.first.bias, padding=1).relu()
        x = F.conv2d(x, port.second.weight, port.second.bias, padding=padding).tanh()
        return F.linear(F.max_pool2d(x, 2).flatten(1), port.head.weight, port.head.bias)

    assert check(lambda x: functional(x)).ok
    [fault] = check(lambda x: functional(x, padding=0)).faults
    assert fault.legacy_path == "3" and "raises RuntimeError" in fault.findings[0].problem


def chain(*layers):
    return nn.Sequential(OrderedDict((f"n{i}", layer) for i, layer in enumerate(layers)))


def batch_norm(channels):
    norm = nn.BatchNorm2d(channels)
    for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        tensor.data.uniform_(0.5, 1.5)
    return norm.eval()


def test_folded_and_merged_layers_pass():
    convs = [nn.Conv2d(3, 3, 3).eval() for _ in range(2)]
    norms = [batch_norm(3), batch_norm(3)]
    old = chain(convs[0], norms[0], nn.ReLU(), convs[1], norms[1], nn.ZeroPad2d(1), convs[0])
    fused = [nn.utils.fuse_conv_bn_eval(*pair) for pair in zip(convs, norms, strict=True)]
    last = copy.deepcopy(convs[0])
    old.n6, last.padding = copy.deepcopy(last), (1, 1)
    new = nn.Sequential(fused[0], nn.ReLU(), fused[1], last)
    report = migrate.check(old, new, torch.randn(2, 3, 9, 9))
    assert report.ok, str(report)
    assert "were not compared" in report.notes[0]


class Branches(nn.Module):
    def __init__(self, left_first=True, inplace=False):
        super().__init__()
        torch.manual_seed(1)
        self.stem, self.left, self.right = (nn.Linear(6, 6) for _ in range(3))
        self.relu = nn.ReLU(inplace)
        self.left_first = left_first

    def forward(self, x):
        x = self.stem(x)
        if self.left_first:
            left = F.dropout(self.left(self.relu(x)), 0.5, self.training)
        right = F.dropout(self.right(x), 0.5, self.training)
        if not self.left_first:
            left = F.dropout(self.left(self.relu(x)), 0.5, self.training)
        return {"sum": left + right, "left": left}


def test_branches_in_another_order_get_their_own_dropout_masks(device):
    x = torch.randn(4, 6)
    report = migrate.check(Branches(), Branches(left_first=False), x, train=True, device=device)
    assert report.ok and not report.notes, str(report)


def test_an_in_place_layer_that_spoils_its_sibling_is_caught():
    x = torch.randn(4, 6)
    assert migrate.check(Branches(inplace=True), Branches(inplace=True), x).ok
    [fault] = migrate.check(Branches(), Branches(inplace=True), x).faults
    assert fault.findings[0].subject == "what it passes to right"


class Reordered(nn.Conv2d):
    """The same convolution, summed in another order."""

    def forward(self, x):
        return self._conv_forward(x.flip(1), self.weight.flip(1), self.bias)


class Bottleneck(nn.Module):
    def __init__(self, conv):
        super().__init__()
        layers = [(conv(8, 8, k, padding=k // 2), batch_norm(8), nn.ReLU(True)) for k in (1, 3, 1)]
        self.body = nn.Sequential(*[layer for triple in layers for layer in triple][:-1])

    def forward(self, x):
        return F.relu(x + 0.3 * self.body(x))


def resnet152(conv):
    torch.manual_seed(2)
    return nn.Sequential(conv(3, 8, 3), *[Bottleneck(conv) for _ in range(50)], conv(8, 4, 1))


def test_depth_and_caffe_scale_need_no_tuning():
    x = torch.rand(2, 3, 12, 12) * 255 - 120
    old, new = resnet152(nn.Conv2d), resnet152(Reordered)
    report = migrate.check(old, new, x, train=True)
    assert report.ok and report.runs[0].error > 0, str(report)
    new[40].body[3].weight.data *= 1.02
    assert names(migrate.check(old, new, x)) == ["40.body.3"]


class Kink(nn.Module):
    """Sums that cancel to within rounding of zero, where the order decides the sign."""

    def __init__(self, order):
        super().__init__()
        self.order = order

    def forward(self, x):
        first, second, third = (x[i] for i in self.order)
        return F.relu(first + second + third) + x[0]


def test_a_kink_is_no_fault(tmp_path):
    x = torch.randn(3, 50)
    x[2, :20] = -(x[0, :20] + x[1, :20]) * (1 + 1e-7)
    gradients = [
        torch.func.grad(lambda x, o=o: Kink(o)(x).sum())(x) for o in ([0, 1, 2], [2, 1, 0])
    ]
    assert not torch.equal(*gradients)
    assert migrate.check(Kink([0, 1, 2]), Kink([2, 1, 0]), x).ok
    # A recording cannot be run again in float64.
    passes = {
        "output": Kink([0, 1, 2])(x),
        "grad_output": torch.ones(50),
        "grad_input": gradients[0],
    }
    save_file({"input": x, **passes}, recording := tmp_path / "old.safetensors")
    assert migrate.check(recording, Kink([2, 1, 0])).ok
    assert not migrate.check(recording, lambda x: Kink([2, 1, 0])(9 * x - 8 * x.detach())).ok


def cube_with(slope):
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x**3

        @staticmethod
        def backward(ctx, gradient):
            return gradient * slope * ctx.saved_tensors[0] ** 2

    return Cube


def test_functions_can_be_checked():
    x = torch.randn(5)
    assert migrate.assert_parity(lambda x: x**3, cube_with(3), x)
    with pytest.raises(AssertionError, match=r"(?s)input gradient.*new = old \* 0\.66667"):
        migrate.assert_parity(cube_with(3), cube_with(2), x)


def test_criteria_can_be_checked(tmp_path):
    path = saved(lua("nn.MSECriterion", sizeAverage=True), tmp_path)
    x, target = torch.randn(2, 4, 3)
    assert migrate.check(path, nn.MSELoss(), x, target=target).ok
    assert not migrate.check(path, nn.MSELoss(reduction="sum"), [x, target]).ok


def test_the_modules_are_left_as_they_were():
    old = chain(nn.Conv2d(3, 3, 1), batch_norm(3), nn.Dropout()).eval()
    new = copy.deepcopy(old)
    new.n0.weight.data *= 2
    before, random = copy.deepcopy(new.state_dict()), torch.get_rng_state()
    assert names(migrate.check(old, new, torch.ones(2, 3, 4, 4).cumsum(3), train=True)) == ["n0"]
    torch.testing.assert_close(new.state_dict(), before, rtol=0, atol=0)
    assert not any(module.training or "_call_impl" in vars(module) for module in new.modules())
    assert all(parameter.grad is None for parameter in new.parameters())
    assert torch.equal(random, torch.get_rng_state())


class Noisy(nn.Module):
    def __init__(self, draws):
        super().__init__()
        self.draws = draws

    def forward(self, x):
        return x + torch.randn(self.draws, *x.shape)[-1]


def test_noise_that_cannot_be_shared_is_reported_and_not_judged():
    layer, x = nn.Linear(3, 3), torch.randn(2, 3)
    report = migrate.check(chain(Noisy(1), layer), chain(Noisy(2), layer), x)
    assert [layer.is_random for layer in report.layers] == [True, False]
    assert (report.verdict, report.ok, report.exit_status) == ("inconclusive", False, 1)
    stored = report.to_json()
    rows = [(row["ok"], row["compared"]) for row in (*stored["layers"], *stored["runs"])]
    assert rows == [(False, False), (True, True), (False, False)]
    assert stored["format_version"] == 2
    assert "n0 could not be compared" in str(report) and "agree" not in str(report)


def test_comparing_nothing_is_a_failure():
    x = torch.randn(2, 3)
    assert migrate.check(Noisy(1), Noisy(2), x).verdict == "inconclusive"
    assert not migrate.check(nn.Tanh(), lambda x: None, x).ok
    with pytest.raises(migrate.MigrateError, match="no finite output"):
        migrate.check(lambda x: x * torch.nan, lambda x: x * torch.nan, x)


def test_a_tolerance_can_be_given():
    x = torch.randn(9)
    assert not migrate.check(torch.tanh, lambda x: x.tanh() * 1.001, x).ok
    assert migrate.check(torch.tanh, lambda x: x.tanh() * 1.001, x, tolerance=2e-3).ok


class DiffersWhenCompiled(nn.Tanh):
    def forward(self, x):
        y = x.tanh()
        return 2 * y - y.detach() if torch.compiler.is_compiling() else y


def test_compile_checks_the_compiled_backward(monkeypatch):
    # Inductor would take most of a minute.
    compile = torch.compile
    monkeypatch.setattr(torch, "compile", lambda model, **_: compile(model, backend="aot_eager"))
    report = migrate.check(Branches(), Branches(), torch.randn(4, 6), compile=True, train=True)
    assert report.ok and report.runs[-1].title == "Whole model, compiled"
    old, new, x = chain(nn.Tanh()), chain(DiffersWhenCompiled()), torch.randn(8, 3)
    assert [run.ok for run in migrate.check(old, new, x, compile=True).runs] == [True, False]


@pytest.mark.cuda
def test_tf32_is_off_during_the_check_only(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    layer = nn.Conv2d(64, 64, 3)
    report = migrate.check(layer, copy.deepcopy(layer), torch.randn(4, 64, 32, 32), device="cuda")
    assert report.runs[0].error < 2e-5 and torch.backends.cudnn.allow_tf32


def test_in_place_layers_on_the_old_side_keep_their_own_gradients():
    layers = [
        nn.Conv2d(2, 2, 1),
        nn.LeakyReLU(0.2, True),
        nn.Conv2d(2, 2, 1),
        nn.Flatten(),
        nn.ELU(inplace=True),
    ]
    old = chain(*layers, nn.Dropout(), nn.Linear(8, 2))
    assert migrate.assert_parity(old, copy.deepcopy(old), torch.randn(3, 2, 2, 2)).layers[1].ok


def test_an_id_out_of_range_is_a_mismatch_that_leaves_the_device_usable(device):
    table = nn.Embedding(5, 3)
    port = chain(nn.Identity(), copy.deepcopy(table))
    port[0].forward = lambda ids: ids + 1
    report = migrate.check(chain(table), port, torch.tensor([[0, 4]]), device=device)
    assert not report.ok
    assert torch.ones(2, device=device).sum().item() == 2
