import re
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import migrate
from migrate.shims import SSIMCriterion
from tests.lua import lua

ROOT = Path(__file__).parents[2]
RECORDING = load_file(ROOT / "fixtures/scenarios/ssim/ssim.safetensors")


def images(device="cpu"):
    return [RECORDING[name].to(device, copy=True) for name in ("input", "target")]


def assert_recorded(gradient, loss):
    torch.testing.assert_close(loss.cpu(), RECORDING["output"].float())
    expected = RECORDING["grad_input"]
    allowed = 1e-4 * expected.abs().max().item()
    torch.testing.assert_close(gradient.cpu(), expected, rtol=0, atol=allowed)


def test_matches_torch_autograd(device):
    x, y = images(device)
    criterion = SSIMCriterion().to(device)
    loss = criterion(x.requires_grad_(), y)
    loss.backward()
    assert_recorded(x.grad, loss)
    assert [weight.grad for weight in criterion.parameters()] == [None, None]


def test_leaves_nothing_on_the_cpu():
    assert SSIMCriterion().to("meta")(*images("meta")).is_meta


def test_works_under_torch_func():
    criterion, (x, y) = SSIMCriterion(), images()
    weights = dict(criterion.named_parameters())
    differentiated = torch.func.grad_and_value(
        lambda x: torch.func.functional_call(criterion, weights, (x, y))
    )
    assert_recorded(*differentiated(x))


def test_traces_as_one_graph():
    x, y = images()
    compiled = torch.compile(SSIMCriterion(), fullgraph=True, backend="aot_eager")
    loss = compiled(x.requires_grad_(), y)
    loss.backward()
    assert_recorded(x.grad, loss)


def test_channels_count_as_separate_images():
    x, y = images()
    torch.testing.assert_close(SSIMCriterion()(x[:, 0], y[:, 0]), RECORDING["output"].float())


def test_the_data_range_scales_the_constants():
    x, y = images()
    loss = SSIMCriterion(data_range=255)(255 * x, 255 * y)
    torch.testing.assert_close(loss, RECORDING["output"].float())


@pytest.mark.parametrize("shapes", [[(2, 1, 12, 12), (1, 1, 12, 12)], [(1, 10, 12)] * 2])
def test_bad_shapes_are_refused(shapes):
    with pytest.raises(ValueError, match="at least 11 pixels"):
        SSIMCriterion()(*map(torch.zeros, shapes))


def test_a_window_without_width_is_refused():
    with pytest.raises(migrate.MigrateError, match="above 0"):
        SSIMCriterion(sigma=0)


def test_every_example_of_the_manual_gives_the_recording(tmp_path, monkeypatch):
    bell = torch.signal.windows.gaussian(11, std=1.5)
    weight = (bell.outer(bell) / bell.sum() ** 2).view(1, 1, 11, 11)
    blur = lua("nn.SpatialConvolution", weight=weight, bias=torch.zeros(1), kW=11, kH=11)
    monkeypatch.chdir(tmp_path)
    migrate.save("blur.t7", blur)
    page = (ROOT / "docs/torch-autograd.md").read_text(encoding="utf-8")
    definitions, *examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    names = dict(zip("xy", images(), strict=True))
    exec(definitions, names)
    assert len(examples) == 3
    for example in examples:
        exec(example, names)
        assert_recorded(names.pop("gradient"), names.pop("loss"))
