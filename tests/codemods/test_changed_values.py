"""A value that looks like an integer tensor or a scalar where it is made, and is none when used."""

import pytest

from tests.codemods.tools import assert_changes, rewrite, tidy

IDS = "ids = torch.tensor([3, 5])\n"
STATS = "stats = {'hits': ids.sum()}\n"
TO_NUMBERS = "for k in d:\n        d[k] = d[k].item()\n"
BASE = (
    "class Base:\n    size = ids\n    def get(self):\n        return ids\n"
    "    def half(self):\n        return {} / 2\n"
)
FLOAT_GET = "    def get(self):\n        return ids.float()\n"
NO_INTEGER_TENSORS = [
    "(ids == 3).sum(dtype=torch.float32) / 3",
    "torch.sum(ids, 0, dtype=kind) / 3",
    "ids.cumsum(0, dtype=torch.float) / 3",
    "torch.add(ids, 1, out=buffer) / 3",
    "torch.arange(4, **options) / 3",
    f"{STATS}for k, v in stats.items():\n    stats[k] = v.item()\nstats['hits'] / 3",
    f"{STATS}stats = {{k: v.item() for k, v in stats.items()}}\nstats['hits'] / 3",
    f"{STATS}stats = dict((k, v.float()) for k, v in stats.items())\nstats['hits'] / 3",
    f"{STATS}stats = {{**stats, **others}}\nstats['hits'] / 3",
    f"{STATS}stats.update(others)\nstats['hits'] / 3",
    f"{STATS}same = stats\nsame[key] = 0.5\nstats['hits'] / 3",
    f"def plain(d):\n    {TO_NUMBERS}{STATS}plain(stats)\nstats['hits'] / 3",
    f"def plain(d):\n    {TO_NUMBERS}row = [ids.sum()]\nplain(d=row)\nrow[0] / 3",
    "d = dict(a=ids.float())\nd['b'] = ids\nhalves = [v / 2 for v in d.values()]",
    "class A:\n    def f(self):\n        self.row = [ids]\n        self.row[0] = ids.float()\n"
    "        return self.row[0] / 2",
    BASE.format("self.get()") + f"class Soft(Base):\n{FLOAT_GET}",
    BASE.format("self.get()") + f"class Mid(Base):\n    pass\nclass Soft(Mid):\n{FLOAT_GET}",
    BASE.format("self.get()") + f"class Mixin:\n{FLOAT_GET}class Soft(Mixin, Base):\n    pass",
    BASE.format("self.size") + "class Soft(Base):\n    size = ids.float()",
    BASE.format("self.size") + "setattr(base, 'size', ids.float())",
    "class A:\n    def f(self, x):\n        pass\n    def g(self):\n        self.f(ids.float())\n"
    "class B(A):\n    def f(self, x):\n        return x / 2\nB().f(ids)",
    "class A:\n    def forward(self):\n        return ids\n"
    "    def __call__(self):\n        return self.forward().float()\nA()() / 2",
    "@to_numpy\ndef predict():\n    return ids\npredict() / 2",
    "@on_floats\ndef half(x):\n    return x / 2\nhalf(ids)",
    "ids.data = ids.data.float()\nids / 2",
    "class A:\n    def f(self):\n        self.n = ids\n        self.n.data = other\n"
    "        return self.n / 2",
]
INTEGER_TENSORS = [
    ("", "ids.float().sum(dtype=torch.long)"),
    (f"{STATS}stats['name'] = 'a'\nstats.update(rate=0.5)\n", "stats['hits']"),
    ("stats = dict([('hits', ids), ('name', 'a')])\n", "stats['hits']"),
    ("@torch.no_grad()\ndef predict():\n    return ids\n", "predict()"),
    ("ids.data += 1\n", "ids"),
]
LOSSES_BY_SAMPLE = [
    "c = nn.CrossEntropyLoss()\nc.reduction = 'none'",
    "c = nn.CrossEntropyLoss()\nc.reduce = False",
    "c = nn.CrossEntropyLoss()\ndef switch(criterion, to):\n    criterion.reduction = to",
    "c = nn.MSELoss(True, False)",
    "c = nn.MSELoss(None, None, 'none')",
]


@pytest.mark.parametrize("code", NO_INTEGER_TENSORS)
def test_a_true_division_stays(code):
    assert rewrite("NUM003", IDS + code, torch="1.0", unsafe=False)[0] == tidy(IDS + code)


def test_an_override_in_another_file():
    code = IDS + BASE.format("self.get()")
    beside = {"soft.py": f"from main import Base as B, ids\nclass Soft(B):\n{FLOAT_GET}"}
    assert rewrite("NUM003", code, torch="1.0", beside=beside)[0] == code


@pytest.mark.parametrize(("start", "tensor"), INTEGER_TENSORS)
def test_what_stays_an_integer_tensor_still_truncates(start, tensor):
    after = f"{IDS}{start}torch.div({tensor}, 2, rounding_mode='trunc')"
    assert_changes("NUM003", f"{IDS}{start}{tensor} / 2", after, torch="1.0", unsafe=False)


@pytest.mark.parametrize("start", LOSSES_BY_SAMPLE)
@pytest.mark.parametrize("release", ["0.4", "1.0"])
def test_the_loss_of_the_first_sample_stays(start, release):
    code = f"{start}\nloss = c(a, b)\nprint(loss[0], loss.data[0])\n"
    assert rewrite("API004", code, torch=release, unsafe=False)[0] == code
