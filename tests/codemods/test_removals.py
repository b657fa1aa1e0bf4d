"""What later releases removed or refuse: rewritten, run, and held to the old results."""

import json
import runpy
from collections import OrderedDict
from pathlib import Path

import pytest
import torch

from migrate import codemods
from tests.codemods.tools import (
    IMPORTS,
    assert_changes,
    assert_reports,
    assert_unchanged,
    project,
    table,
    tidy,
)

FOLDER = Path(__file__).parents[2] / "fixtures" / "torch_releases"
CALLS = runpy.run_path(str(FOLDER / "calls.py"))
RESULTS = json.loads((FOLDER / "results.json").read_text("utf-8"))["calls"]
REMOVED = ("FOURIER", "REAL_STFT", "LINEAR_ALGEBRA", "LAPACK_NAMES", "ZERO_GRADIENTS")


def ported(code, version, names=None, beside=None):
    """The names that the code leaves after the codemod."""
    with project({"main.py": IMPORTS + tidy(code), **(beside or {})}):
        options = {"from_torch": version, "unsafe_fixes": True}
        assert codemods.run(write=True, **options).open_findings == []
        assert not codemods.run(**options).changed
        return runpy.run_path("main.py", names)


@pytest.mark.parametrize(
    "call",
    [
        call
        for call, heading in CALLS["read"]().items()
        if heading in REMOVED and "pstrf" not in call
    ],
)
def test_a_removed_call_gives_what_the_old_release_gave(call):
    release, old = next(entry for entry in RESULTS[call].items() if entry[1] != "raises")
    *statements, last = call.split(" ; ")
    names = ported("\n".join([*statements, f"r = {last}"]), release, CALLS["NAMES"])
    assert CALLS["is_close"](CALLS["shown"](names["r"]), old)


SIX = "from torch._six import"
CHANGES = {
    "API014": [
        ("kind = 3 if torch._six.PY3 else 2", "kind = 3 if True else 2"),
        ("import torch._six\nok = torch.ones(1)", "import torch\nok = torch.ones(1)"),
        ("from torch import _six\nf(_six.int_classes)", "f(int)"),
        (f"{SIX} FileNotFoundError\nraise FileNotFoundError", "raise FileNotFoundError"),
        (f"{SIX} inf as big\n__all__ = ['big']", "from math import inf as big\n__all__ = ['big']"),
    ],
    "API025": [
        (
            "try:\n    from torch.hub import _download_url_to_file as get\nexcept ImportError:\n"
            "    from torch.utils.model_zoo import urlparse",
            "try:\n    from torch.hub import download_url_to_file as get\nexcept ImportError:\n"
            "    from urllib.parse import urlparse",
        ),
    ],
    "NUM004": [
        (
            "def f(x, seen):\n    if seen is None:\n        seen = x.byte()\n    x[seen] = 0",
            "def f(x, seen):\n    if seen is None:\n        seen = x.byte()\n"
            "    x[seen.bool()] = 0",
        )
    ],
    "NUM014": [("v = torch.ones(2)\nf(str(v[0]))", "v = torch.ones(2)\nf(str(v[0].item()))")],
    "NUM016": [
        (
            "rows = torch.zeros(2, 3)\nrows[0] = x.t().view(3, 1)",
            "rows = torch.zeros(2, 3)\nrows[0] = x.t().view(3, 1).squeeze(1)",
        )
    ],
    "API004": [
        (
            "def run():\n    loss = f()\n    return loss, y\na, b = run()\nn = a.data.numpy()[0]",
            "def run():\n    loss = f()\n    return loss, y\na, b = run()\nn = a.item()",
        )
    ],
}
NEAR_MISSES = {
    "API007": ["np.linalg.eig(a), np.linalg.lstsq(a, b), solver.eig(), np.linalg.matrix_rank(a)"],
    "API024": [
        "np.fft.rfft(x, 2), torch.fft.rfft(x), self.fft(x)",
        "torch.stft(x, 8, return_complex=True)",
    ],
    "API026": [
        "net.add_module('drop%.1f'[:4], m), net.add_module(name.replace('.', '_'), m)",
        "net.add_module('{0.name}'.format(a), m), net.add_module('rate%.0f' % p, m)",
        "from collections import OrderedDict\nstate = OrderedDict([('a.weight', w)])\nf(state)",
    ],
    "API027": [
        "net.load_state_dict(state)",
        "nn.InstanceNorm2d(3)\noptimizer.load_state_dict(state)",
    ],
    "API028": [
        "from torchvision import datasets, transforms\n"
        "datasets.CIFAR10('a', transform=transforms.Normalize([0] * 3, (1, 1, 1)))\n"
        "datasets.MNIST('a', transform=transforms.Normalize((0,), (1,)))"
    ],
    "NUM021": [
        "class A:\n    def f(self):\n        self.u.data = g()\n        return self.u.data * 2"
    ],
}


@table(CHANGES)
def test_changes(code, case):
    assert_changes(code, *case)


@table(NEAR_MISSES)
def test_near_misses(code, case):
    assert_unchanged(code, case)


def test_current_code_keeps_its_fallbacks():
    code = """
        try:
            from torch.hub import _download_url_to_file
        except ImportError:
            pass
        y = torch.rfft(x, 1) if hasattr(torch, 'rfft') else torch.fft.rfft(x)
    """
    assert_unchanged("API", code, torch="2.1")


def test_a_field_that_is_read_further_off_is_left_to_the_user():
    assert_reports("API007", "pair = torch.eig(a)  # here\nf(pair.eigenvalues)", torch="1.4")


@pytest.mark.parametrize(
    "build",
    [
        "block = nn.Sequential()\nblock.add_module('fc.%d' % 1, nn.Linear(2, 1))",
        "block = nn.Sequential(OrderedDict([('fc.1', nn.Linear(2, 1))]))",
        "layers = OrderedDict()\nlayers[f'fc.{1}'] = nn.Linear(2, 1)\n"
        "block = nn.Sequential(layers)",
    ],
)
def test_weights_load_under_names_with_a_dot(build):
    code = f"from collections import OrderedDict\n{build}\nnet = nn.Sequential(block)"
    net = ported(code, "0.3")["net"]
    state = {"0.fc.1.weight": torch.tensor([[2.0, 3.0]]), "0.fc.1.bias": torch.tensor([1.0])}
    net.load_state_dict(state)
    assert net(torch.ones(1, 2)).item() == 6
    assert list(net.state_dict()) == list(state)
    extra = net.load_state_dict({**state, "0.fc.2.bias": torch.ones(1)}, strict=False)
    assert extra.unexpected_keys == ["0.fc.2.bias"]


def test_old_statistics_of_an_instance_norm_are_left_out():
    values = {"0.running_mean": 5, "0.running_var": 9, "1.running_mean": 1, "1.running_var": 4}
    state = OrderedDict((name, torch.tensor([float(value)])) for name, value in values.items())
    code = """
        net = nn.Sequential(nn.InstanceNorm2d(1), nn.BatchNorm2d(1, affine=False))
        net.load_state_dict(state)
        r = net.eval()(torch.Tensor([[[[1, 3]]]]))
    """
    result = ported(code, "0.3", {"state": state})["r"]
    assert result.view(-1).tolist() == pytest.approx([-1, 0], abs=1e-4)
    assert list(state) == list(values)


def test_a_later_pass_does_not_change_the_gradient_of_an_earlier_one():
    code = """
        class Scaled:
            u = torch.zeros(1)

            def __call__(self, x):
                self.u.data = self.u.data + 1
                return self.u * x

        layer, x = Scaled(), torch.ones(1, requires_grad=True)
        (layer(x) + layer(x)).backward()
    """
    assert ported(code, "1.9")["x"].grad.item() == 1 + 2
