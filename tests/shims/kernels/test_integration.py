"""The kernels work with the rest of torch, and give way to the plain forms where they must."""

import warnings

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from migrate import MigrateError, MigrateWarning, ops, shims
from migrate.shims.ops import dispatch, trial
from tests.kernel_cases import CASES, results

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, in the interpreter

ONE_OF_EACH = [name for name in CASES if "-" not in name]
ONE_PER_OPERATOR = [
    "roi_pool",
    "roi_align_corners",
    "deform_conv2d",
    "correlation",
    "Resample2d",
    "nn_distance",
]


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.calls.append((func, args))
        return func(*args, **(kwargs or {}))

    @property
    def ours(self):
        return [(func, args) for func, args in self.calls if func.namespace == "migrate"]


def called(name, device):
    call, graded, rest = CASES[name](1)
    inputs = [x.to(device).requires_grad_() for x in graded] + [x.to(device) for x in rest]
    with Calls() as seen:
        call(*inputs)
    return seen


@pytest.mark.parametrize("name", CASES)
def test_few_torch_calls_stand_around_a_kernel(name, device):
    seen = called(name, device if name.startswith("nms") else "meta")
    assert seen.ours
    assert len(seen.calls) <= 40


@pytest.mark.cuda
@pytest.mark.parametrize("name", [name for name in ONE_OF_EACH if "nms" not in name])
def test_by_default_a_gpu_takes_the_kernels_and_is_not_waited_for(name, monkeypatch):
    monkeypatch.delenv("MIGRATE_KERNELS", raising=False)
    assert called(name, "cuda").ours
    call, graded, rest = CASES[name](1)
    inputs = [x.cuda().requires_grad_() for x in graded] + [x.cuda() for x in rest]
    torch.cuda.set_sync_debug_mode("error")
    try:
        call(*inputs).sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("name", ONE_PER_OPERATOR)
def test_compiled_code_gives_the_same(name, device, monkeypatch):
    if device.type == "cuda":
        monkeypatch.delenv("MIGRATE_KERNELS")
        trial._verdict.cache_clear()
    call, graded, rest = CASES[name](1)
    torch.compiler.reset()
    backend = "inductor" if device.type == "cuda" else "aot_eager"
    compiled = torch.compile(call, fullgraph=True, backend=backend)
    torch.testing.assert_close(
        *(results(f, graded, rest, device) for f in (compiled, call)), rtol=1e-5, atol=1e-4
    )


def test_an_exported_program_takes_other_numbers_of_boxes(device, tmp_path, monkeypatch):
    if device.type == "cuda":
        monkeypatch.delenv("MIGRATE_KERNELS")
        trial._verdict.cache_clear()

    class Head(torch.nn.Module):
        def forward(self, x, rois):
            kept = rois[ops.nms(rois[:, 1:], 0.5)]
            return ops.roi_align(x, rois, 2, 1, 2), kept

    x = torch.randn(1, 2, 9, 9, device=device)
    rois = torch.tensor(
        [[0.0, 0, 0, 5, 5], [0, 0, 0, 5, 6], [0, 4, 4, 8, 8], [0, 1, 6, 3, 8]], device=device
    )
    free = None, {0: torch.export.Dim("boxes", min=2)}
    torch.export.save(
        torch.export.export(Head(), (x, rois[:3]), dynamic_shapes=free), tmp_path / "head.pt2"
    )
    torch.testing.assert_close(
        torch.export.load(tmp_path / "head.pt2").module()(x, rois), Head()(x, rois)
    )


@pytest.mark.parametrize("name", ["roi_align", "modulated_deform_conv2d", "correlation"])
def test_autocast_gives_the_plain_forms_dtypes(name, device, monkeypatch):
    call, graded, rest = CASES[name](1)

    def cast(*given):
        with torch.autocast(device.type, torch.float16):
            return call(*given)

    actual = results(cast, graded, rest, device)
    monkeypatch.setenv("MIGRATE_KERNELS", "torch")
    assert actual[0].dtype == results(cast, graded, rest, device)[0].dtype
    for got, wanted in zip(actual, results(call, graded, rest), strict=True):
        assert (got - wanted).abs().max() < 4e-3 * wanted.abs().max()


@pytest.mark.parametrize("name", ["roi_pool", "deform_conv2d"])
def test_activation_checkpointing(name, device):
    call, graded, rest = CASES[name](1)
    recomputed = results(lambda *x: checkpoint(call, *x, use_reentrant=False), graded, rest, device)
    torch.testing.assert_close(
        recomputed, results(call, graded, rest, device), rtol=1e-5, atol=1e-4
    )


@pytest.mark.parametrize("layer", [shims.Resample2d(), shims.Correlation(1, 1, 1, 1, 1)], ids=str)
def test_higher_and_forward_derivatives_are_the_plain_forms(layer, device, monkeypatch):
    x = torch.randn(1, 2, 4, 5, device=device, requires_grad=True)

    def loss(x):
        return layer(x, x).square().sum()

    def derivatives():
        (first,) = torch.autograd.grad(loss(x), x, create_graph=True)
        found = [first, *torch.autograd.grad(first.square().sum(), x), torch.func.grad(loss)(x)]
        if isinstance(layer, shims.Resample2d):
            with forward_ad.dual_level():
                dual = forward_ad.make_dual(x.detach(), torch.ones_like(x))
                found.append(forward_ad.unpack_dual(loss(dual)).tangent)
        return found

    actual = derivatives()
    monkeypatch.setenv("MIGRATE_KERNELS", "torch")
    torch.testing.assert_close(actual, derivatives(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["roi_pool-large-bins", "crop_and_resize-one-row"])
def test_boxes_may_change_before_the_backward_pass(name, device, monkeypatch):
    call, graded, rest = CASES[name](1)

    def then_changed(x, *given):
        given = [tensor.clone() for tensor in given]
        output = call(x, *given)
        for tensor in given:
            tensor.zero_()
        return output

    actual = results(then_changed, graded, rest, device)
    monkeypatch.setenv("MIGRATE_KERNELS", "torch")
    torch.testing.assert_close(actual, results(call, graded, rest))


def test_a_second_derivative_of_a_region_is_an_error(device):
    x = torch.ones(1, 1, 4, 4, device=device, requires_grad=True)
    pooled = ops.roi_align(x, torch.tensor([[0.0, 0, 0, 3, 3]], device=device), 2, 1, 2)
    (first,) = torch.autograd.grad(pooled.square().sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        first.sum().backward()


def test_doubles_and_deterministic_runs_take_the_plain_form(device):
    x = torch.ones(1, device=device)
    assert dispatch.takes_kernel("roi_pool", x)
    assert not dispatch.takes_kernel("roi_pool", x.double())
    torch.use_deterministic_algorithms(True)
    try:
        assert not dispatch.takes_kernel("roi_pool", x)
    finally:
        torch.use_deterministic_algorithms(False)


def test_the_cpu_takes_the_plain_form_by_default(monkeypatch):
    monkeypatch.delenv("MIGRATE_KERNELS", raising=False)
    assert called("roi_pool", "cpu").ours == []


def test_a_wrong_setting_is_named(monkeypatch):
    monkeypatch.setenv("MIGRATE_KERNELS", "cuda")
    with pytest.raises(MigrateError, match="Set it to torch or triton"):
        ops.nms(torch.ones(1, 4), 0.5)


@pytest.fixture
def untried():
    trial._verdict.cache_clear()
    yield
    trial._verdict.cache_clear()


def cannot_compile(*_):
    raise RuntimeError("no C compiler")


@pytest.mark.parametrize(
    ("part", "broken", "cause"),
    [
        ("warp", cannot_compile, "no C compiler"),
        ("warp", lambda source, *_: source + 1, "Mismatched|difference"),
        (
            "warp_backward",
            lambda grad, source, flow: (source + 1, flow + 1),
            "Mismatched|difference",
        ),
    ],
)
def test_a_kernel_that_fails_its_trial_is_warned_of_once(
    part, broken, cause, device, untried, monkeypatch
):
    monkeypatch.setattr(f"migrate.shims.ops.kernels.{part}", broken)
    with pytest.warns(MigrateWarning, match=f"Resample2d runs in plain torch.*({cause})"):
        assert not trial.kernel_works("Resample2d", device, torch.float32)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert not trial.kernel_works("Resample2d", device, torch.float32)


def test_a_trial_is_apart_from_the_callers_state(device, untried):
    state = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast(device.type, torch.bfloat16), Calls() as seen:
        assert trial.kernel_works("deform_conv2d", device, torch.float32)
    assert (seen.calls, torch.equal(state, torch.get_rng_state())) == ([], True)
