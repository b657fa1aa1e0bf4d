"""Working code that a name or a hint makes look like a rule's case, and the rules in pairs."""

import importlib
import itertools
import sys

import pytest

from migrate import codemods
from tests.codemods.tools import IMPORTS, assert_changes, project, rewrite, table, tidy

LAYER = "class Net(nn.Module):\n    def forward(self, x):\n        "
FROZEN = f"{LAYER}return self.head(Variable(self.body(x).data))\nnet = Net()\n"
PANDAS = "import pandas\n"

# Each case starts with the version that its code was written for. No safe fix may change it.
LOOKALIKES = {
    "API002": [("0.4", "if type(x) != Variable:\n    pass")],
    "API003": [("0.3", "def prepare(weight):\n    weight.volatile = False")],
    "API004": [
        ("1.0", "first = loss.data[0]"),
        ("0.3", "err = (a - b).abs()\nfirst = err.data[0]"),
        ("0.3", "loss = gaps.sum(1)\nfirst = loss.data[0]"),
        ("0.3", "loss = f(a)\nfirst, mean = loss.data[0], loss.mean()"),
        ("0.3", "y = f(a)\nfirst = y.data[0]\ny = g(y)\ny.backward()"),
        ("0.3", "def first(sparse_row):\n    return int(sparse_row.data[0])"),
        ("0.3", "best = torch.max(*pair)[0]"),
        ("0.3", "first = x.t().sum(**options)[0]"),
    ],
    "API005": [("1.0", "c = nn.MSELoss()\nc.size_average = False")],
    "API006": [("0.3", "queue.add(0.5, data)"), ("0.3", "logger.add(name, x.data)")],
    "API008": [
        ("0.3", "m = nn.ModuleList([nn.Conv2d(1, 1, 1), nn.Softmax()])"),
        ("0.3", "m = nn.ModuleList()\nm.append(nn.Conv2d(1, 1, 1))\nm.append(nn.Softmax())"),
        ("0.3", "x = torch.ones(2, 3)\nx.unsqueeze_(0)\ns = nn.Softmax()\ns(x)"),
    ],
    "API009": [("0.3", "bits = rows.transpose(1, 0).view('u1')")],
    "API012": [("0.3", "torch.sparse.FloatTensor(2, rows, columns)")],
    "API016": [
        ("0.4", "penalty = 0\nif on:\n    penalty = w.t().sum()\nfloat(penalty)"),
        ("0.4", f"{LAYER}return x.sum().item()\nfloat(Net()(y))"),
        ("0.4", "def f(x):\n    if torch.is_tensor(x):\n        x.dim()\n    return float(x)"),
    ],
    "API017": [("0.3", "def back(g=None):\n    x.t().sum().backward(g)")],
    "API018": [
        ("0.3", "nn.ModuleList([nn.Conv2d(1, 1, 1), nn.BatchNorm1d(2)])"),
        (None, "Variable(x)\nnn.Sequential(nn.Linear(2, 2), nn.BatchNorm2d(2))"),
    ],
    "API019": [("0.3", f"{LAYER}return x.index(None)")],
    "FN003": [
        (
            "2.1",
            "class A(Function):\n    @staticmethod\n    def forward(ctx, x, y):\n        pass\n"
            "    @staticmethod\n    def backward(ctx, g):\n        return slopes(g) + ctx.nones",
        )
    ],
    "FN007": [
        (
            "0.4",
            "class A(Function):\n    @staticmethod\n    def backward(ctx, g):\n"
            "        y = torch.zeros(2, requires_grad=True)\n        y[0] = 1\n        return y",
        )
    ],
    "NUM003": [("0.4", "def half(n):\n    return n / 2\nhalf(3), half(x.long())")],
    "NUM004": [
        ("0.4", f"{PANDAS}n = frame.gt(0) + frame.gt(2)"),
        ("0.4", "def flip(m):\n    return 1 - m\nflip(1), flip(x.t().gt(0))"),
    ],
    "NUM008": [
        ("1.0", "import apex\no = torch.optim.SGD(p)\nif h:\n    o = apex.Half(o)\no.zero_grad()"),
        ("1.0", "import torchcontrib\ntorchcontrib.SWA(o).zero_grad()"),
    ],
    "NUM010": [("0.3", "while queue.size():\n    pass")],
    "NUM013": [("0.3", "D = make()\nD(x.long().sum())")],
    "NUM014": [("0.3", "y = feature_map.add(x.t().mean())")],
    "NUM016": [(None, "Variable(x)\nc = x.t().view(2, -1, 1)\nm = y.t().gt(0)\nc[m] = 0")],
    "PY007": [("0.4", "agent.next()")],
}


@table(LOOKALIKES)
def test_no_safe_fix_changes_a_lookalike(code, case):
    torch, source = case
    assert rewrite(code, source, torch=torch, unsafe=False)[0] == tidy(source)


def test_an_array_from_another_file_gets_no_keepdim():
    source = "import torch\ndef rows(counts):\n    return counts.sum(1)"
    with project({"a.py": source, "b.py": "import numpy"}):
        assert not codemods.run(from_torch="0.1.12").changed


@pytest.mark.parametrize(
    "source",
    [
        "a = Variable(b, volatile=True)\ndef f(out):\n    loss = fit_to(out, a)\n    return loss",
        "a = Variable(b, volatile=True)\ndef f(x):\n    y = model(x, a)\n    n = 0\n    n += y\n"
        "    n.backward()",
        "a = Variable(b, volatile=True)\ndef f(x):\n    return model(x, a)\nf(x).sum().backward()",
        "loss = cost(out, Variable(net(Variable(b, volatile=True)).data))\nloss.backward()",
        f"{FROZEN}def f(b):\n    y = net(Variable(b, volatile=True))\n    return y",
        f"{FROZEN}y = net(Variable(b, volatile=frozen))\ny.sum().backward()",
        f"{LAYER}x = Variable(x.data, True)\n        self.f(x).backward()\n        return x.grad\n"
        "saliency = Net()\ny = saliency(Variable(b, volatile=True))",
    ],
)
def test_what_needs_a_gradient_is_not_put_under_no_grad(source):
    result, findings = rewrite("API003", source)
    assert "with torch." not in result
    assert findings


@pytest.mark.parametrize(
    ("code", "torch", "before", "after"),
    [
        (
            "NUM004",
            "0.4",
            f"{PANDAS}x.masked_fill(m, 0), y.byte()",
            f"{PANDAS}x.masked_fill(m.bool(), 0), y.byte()",
        ),
        ("API004", "0.3", "y = x.t().sum()[0]\ny.backward()", "y = x.t().sum()\ny.backward()"),
        ("API004", "0.3", f"{LAYER}return x.sum()[0]", f"{LAYER}return x.sum()"),
        (
            "API002",
            "0.4",
            "for x in fake_batches:\n    f(Variable(x))",
            "for x in fake_batches:\n    f(x.detach())",
        ),
        (
            "NUM003",
            "0.4",
            "n = 0\nfor x in xs:\n    n += x.long().sum()\nn /= 2",
            "n = 0\nfor x in xs:\n    n += x.long().sum()\n"
            "n = torch.div(n, 2, rounding_mode='trunc')",
        ),
        (
            "API002",
            "0.3",
            "class A:\n    def __init__(self):\n        self.data = torch.ones(2)\n"
            "        self.v = Variable(self.data, True)",
            "class A:\n    def __init__(self):\n        self.data = torch.ones(2)\n"
            "        self.v = self.data.detach().requires_grad_()",
        ),
    ],
)
def test_the_form_that_keeps_the_meaning(code, torch, before, after):
    assert_changes(code, before, after, torch=torch, unsafe=False)


# What gave a Python number in PyTorch 0.3, and that number.
SETUP = """
w = Variable(torch.Tensor([1, 2]), requires_grad=True)
loss = w.pow(2).sum()
labels = Variable(torch.LongTensor([3, 1, 1, 1]))
hits = labels.eq(1).long().sum()
names = {3: 'three', 5: 'five'}
"""
NUMBERS = {
    "loss.data[0]": 5.0,
    "loss.data.cpu().numpy()[0]": 5.0,
    "hits.data[0]": 3,
    "labels.data[0]": 3,
    "labels.data.eq(1).sum()": 3,
    "labels.data.eq(1).float().sum(0)[0]": 3.0,
}
USES = ["float({})", "{} / 2", "100. * {} / 8", "{} // 2", "1 - ({} > 2)", "names[{}]"]
WAYS = [
    ("", "{}"),
    ("v = {}", "v"),
    ("v = 0\nfor _ in range(1):\n    v += {}", "v"),
    ("from source_{1} import read_{1}", "read_{1}()"),
]


def test_each_use_of_each_number_gives_what_it_gave(monkeypatch):
    files, wanted = {}, {}
    for index, (source, number) in enumerate(NUMBERS.items()):
        files[f"source_{index}.py"] = f"{IMPORTS}{SETUP}def read_{index}():\n    return {source}"
        lines = [IMPORTS, SETUP, "results = {}"]
        for (first, name), use in itertools.product(WAYS, USES):
            first, code = first.format(source, index), use.format(name.format(source, index))
            lines += [first, f"results[{f'{first}; {code}'!r}] = {code}"]
            old = eval(use.format(number), {"names": {3: "three", 5: "five"}})
            wanted[f"{first}; {code}"] = old
        files[f"pairs_{index}.py"] = "\n".join(lines)
    results = {}
    with project(files) as folder:
        codemods.run(write=True, from_torch="0.3")
        monkeypatch.syspath_prepend(folder)
        for index in range(len(NUMBERS)):
            results |= importlib.import_module(f"pairs_{index}").results
            del sys.modules[f"pairs_{index}"], sys.modules[f"source_{index}"]
    assert {key: repr(value) for key, value in results.items()} == {
        key: repr(value) for key, value in wanted.items()
    }


def test_float_of_an_indexed_loss():
    before = "loss = x.t().sum()\nfirst = loss[0]\nlog(float(loss[0]), float(first))"
    after = "loss = x.t().sum()\nfirst = loss.item()\nlog(float(loss.item()), float(first))"
    assert_changes("API", before, after, unsafe=False)


def test_a_result_that_is_cut_off_anyway_is_guarded():
    before = "z = Variable(b, volatile=True)\nfake = Variable(net(z).data)\nf(fake).backward()"
    after = (
        "z = Variable(b)\nwith torch.no_grad():\n    fake = Variable(net(z).data)\n"
        "f(fake).backward()"
    )
    assert_changes("API003", before, after)
