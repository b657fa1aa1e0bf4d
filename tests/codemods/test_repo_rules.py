"""What stops a whole repo from running, and what must not be harmed on the way."""

import pytest

from migrate import codemods
from tests.codemods.tools import (
    IMPORTS,
    assert_changes,
    assert_reports,
    assert_unchanged,
    contents,
    project,
    rewrite,
    table,
    tidy,
)

BATCHES = "def run(loader):\n    for x, y in loader:\n"
STATIC = "class F1(Function):\n    @staticmethod\n    def forward(ctx, x):\n"
METER = "class Meter:\n    def update(self, val):\n        self.val = val\nm = Meter()\n"
TODO = "# TODO: this was volatile; run what uses it under torch.no_grad().\n"
LINEAR = "nn.Linear(2, 2), nn.ReLU()"


def edit(version, code, *pairs):
    """A case whose result is its code with some parts replaced."""
    after = code
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in after
        after = after.replace(old, new)
    return version, code, after


CHANGES = {
    "API002": [
        ("0.3", f"{BATCHES}        v = Variable(x)\n        net(v)", f"{BATCHES}        net(x)"),
        edit(
            "0.3",
            f"{BATCHES}        v = Variable(x)\n        x = 0\n        net(v)",
            "Variable(x)",
            "x",
        ),
        (
            "0.3",
            f"{BATCHES}        x, y = Variable(x), Variable(y.cuda())\n        net(x, y)",
            f"{BATCHES}        y = y.cuda()\n        net(x, y)",
        ),
        (
            "0.3",
            f"{BATCHES}        if on:\n            x = Variable(x)\n"
            "            y = Variable(y)\n        f(x)",
            f"{BATCHES}        f(x)",
        ),
        (
            "0.3",
            f"{BATCHES}        if cpu:\n            x = Variable(x)\n        else:\n"
            "            x = x.cuda()",
            f"{BATCHES}        if not cpu:\n            x = x.cuda()",
        ),
        (
            "0.3",
            f"{BATCHES}        if gpu:\n            x = x.cuda()\n        else:\n"
            "            x = Variable(x)",
            f"{BATCHES}        if gpu:\n            x = x.cuda()",
        ),
        edit(
            "0.3",
            "def f(x):\n    x += w\nt = torch.ones(2)\nf(Variable(t))",
            "Variable(t)",
            "t.detach()",
        ),
        edit(
            "0.3",
            "def mark(x):\n    x.requires_grad_()\nt = torch.ones(2)\nv = Variable(t)\nattack(v)",
            *("Variable(t)", "t.detach()"),
        ),
        edit(
            "0.3",
            "import foolbox\nt = torch.ones(2)\nfoolbox.run(Variable(t))",
            "Variable(t)",
            "t.detach()",
        ),
        edit(
            "0.3",
            "for p in net.parameters():\n    p.requires_grad = True\n"
            "t = torch.ones(2)\nnet(Variable(t))",
            *("Variable(t)", "t"),
        ),
        edit(
            "0.3",
            "def f(h=None):\n    if h is not None:\n        return Variable(h)",
            "Variable(h)",
            "h.detach()",
        ),
    ],
    "API003": [
        ("0.3", "x = Variable(b)\nif test:\n    x.volatile = False\nf(x)", "x = Variable(b)\nf(x)"),
        (
            "0.3",
            "x = Variable(b, volatile=True)\nr = x - 1\nfor _ in steps:\n    r = r - net(r)",
            "x = Variable(b)\nr = x - 1\nfor _ in steps:\n    with torch.no_grad():\n"
            "        r = r - net(r)",
        ),
        (
            "0.3",
            "def get(b):\n    return Variable(b, volatile=True)",
            f"def get(b):\n    {TODO}    return Variable(b)",
        ),
        (
            "0.3",
            "x = Variable(b, volatile=True)\ny = train_on(x)",
            f"{TODO}x = Variable(b)\ny = train_on(x)",
        ),
        (  # the other branch trains
            "0.3",
            "x = a\nif test:\n    x = Variable(b, volatile=True)\ny = net(x)",
            f"x = a\nif test:\n    {TODO}    x = Variable(b)\ny = net(x)",
        ),
    ],
    "NUM016": [
        edit("0.3", "c = x.t().view(-1, 1)\nm = y.t().gt(0)\nc[m] = 0", "[m]", "[m.reshape_as(c)]"),
    ],
    "API004": [
        (
            "0.3",
            "e = x.t().mean()\nf(list(1 - e.data)[0])",
            "e = x.t().mean()\nf((1 - e.data).item())",
        ),
        edit("0.3", "d = {'a': x.t().sum()}\nlog(d['a'].data[0])", ".data[0]", ".item()"),
        edit(
            "0.3",
            "d = {}\nd[k] = x.t().sum()\nfor v in d.values():\n    log(v[0])",
            "[0]",
            ".item()",
        ),
        edit("0.3", "rows = []\nrows.append(x.t().sum())\nlog(rows[-1][0])", "[0]", ".item()"),
        edit(
            "0.3", f"{METER}m.update(x.t().sum())\n{{}}.update(z)\nlog(m.val[0])", "[0]", ".item()"
        ),
        edit("0.3", "j = int(label[i].data[0])", ".data[0]", ".flatten()[0]"),
        edit("0.3", "def first(x):\n    return x.data[0]", ".data[0]", ".item()"),
    ],
    "API008": [
        edit(
            "0.3",
            f"s = nn.Sequential({LINEAR}, nn.Softmax())\ns(x.view(4, 2))",
            "Softmax()",
            "Softmax(dim=1)",
        ),
        edit(
            "0.3",
            "s = nn.Sequential()\ns.add_module('a', nn.Linear(2, 2))\n"
            "s.add_module('b', nn.Softmax())\ns(x.view(4, 2))",
            *("Softmax()", "Softmax(dim=1)"),
        ),
    ],
    "API010": [
        edit(
            "0.4",
            "import migrate\nnet = torch.load(p)['net']",
            "torch.load(p)",
            "migrate.load_upgraded(p, weights_only=False)",
        ),
        edit(
            "0.4",
            "import migrate\ntorch.load(p).cuda().eval()",
            "torch.load(p)",
            "migrate.load_upgraded(p, weights_only=False)",
        ),
        edit(
            "0.4", "model = torch.load(p)\nstart = model['epoch']", "(p)", "(p, weights_only=False)"
        ),
    ],
    "API017": [edit("0.3", "x.t().sum().backward(gradient=g)", "=g", "=g.squeeze()")],
    "API018": [
        edit("0.3", f"layers = [{LINEAR}, nn.BatchNorm2d(2)]", "Norm2d", "Norm1d"),
        edit("0.3", "nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm1d(2))", "Norm1d", "Norm2d"),
        edit("0.3", "norm = nn.BatchNorm2d(2)\nnorm(x.view(4, 2))", "Norm2d", "Norm1d"),
    ],
    "API019": [
        edit(
            "0.4",
            "torch.optim.lr_scheduler.ReduceLROnPlateau(o, 'min', 0.1, 3, True, 0.01)",
            " True,",
            "",
        ),
        edit(
            "0.2",
            "y = e._backend.Embedding(pad, None, 2, False)(ids, w)",
            *(
                "e._backend.Embedding(pad,",
                "F.embedding(ids, w, None if pad == -1 else pad,",
                "(ids, w)",
                "",
            ),
        ),
        edit(
            "0.4",
            "class C(nn.modules.conv._ConvNd):\n    def __init__(self):\n"
            "        super(C, self).__init__(1, 1, k, s, p, d, False, o, 1, True)",
            *("True)", "True, padding_mode='zeros')"),
        ),
        edit("0.2", "net.cuda(device_id=1)", "device_id", "device"),
        edit("0.4", "import yaml\nyaml.load(f)", "(f)", "(f, Loader=yaml.FullLoader)"),
    ],
    "API021": [edit("0.4", "from scipy.misc import imread, face\nface()", "imread, ", "")],
    "NUM004": [edit("0.4", "a = (x > 0).cpu().numpy()", ".numpy", ".byte().numpy")],
    "NUM010": [
        edit("0.3", "if not x.size() and y:\n    pass", "size", "numel"),
        edit("0.3", "ok = len(x.size()) > 0", "len(x.size())", "x.numel()"),
    ],
    "NUM014": [
        edit(
            "0.3", "_, top = torch.max(y.data, 1)\nn += (top == t).sum()", ".sum()", ".sum().item()"
        ),
        edit(
            "0.3",
            "seen = set()\nfor i in torch.ones(3):\n    ok = i in seen",
            "i in seen",
            "i.item() in seen",
        ),
    ],
    "NUM015": [
        edit("0.4", "F.binary_cross_entropy(y.view(-1, 784), x)", ", x)", ".reshape_as(x), x)"),
        edit("0.3", "c = nn.L1Loss()\ny = x.view(-1, 1)\nc(y, t)", "t)", "t.reshape_as(y))"),
    ],
    "FN008": [
        edit(
            "0.3",
            f"{STATIC}        pass\n    @staticmethod\n    def backward(ctx, g):\n"
            "        x, = ctx.saved_tensors\n        return x.resize_(2)",
            *("        return", "        x = x.data\n        return"),
        )
    ],
    "FN009": [
        edit(
            "0.4",
            f"{STATIC}        return x.view(-1), x * 2\nF1.apply(x)\nnn.ReLU(True)",
            "(-1)",
            "(-1).clone()",
        )
    ],
    "PY005": [
        edit("0.3", "n = len(filter(f, xs))", "filter(f, xs)", "list(filter(f, xs))"),
        edit("0.3", "order = range(9)\nnp.random.shuffle(order)", "range(9)", "list(range(9))"),
    ],
    "PY008": [edit("0.3", 'f = open(p, "wt")\ntorch.save(x, f)', "wt", "wb")],
}
NEAR_MISSES = {
    "API002": [
        ("0.4", "def f(h=None):\n    return Variable(h)"),
        ("0.4", "def f(h):\n    return Variable(h)\nf(None)"),
        ("0.4", "g = Variable(x.grad)"),
    ],
    "API004": [
        ("0.3", "d = {'a': x.t().sum(), 'b': x.t()}\nlog(d['b'][0])"),
        ("0.3", "rows = [x.t().sum()]\nlog(rows[0])"),
        ("0.3", "best = x.t().max(1)[0]"),
    ],
    "API017": [("0.3", "y.backward(torch.ones(3))"), ("0.3", "y.backward(grad)")],
    "API018": [("0.3", "nn.Sequential(nn.Linear(2, 2), Unflatten(), nn.BatchNorm2d(2))")],
    "API019": [("0.3", "names.index(x)"), ("0.3", "fit(verbose=True)")],
    "API021": [("0.4", "from torch.utils.serialization import config")],
    "API022": [
        (
            "0.4",
            "d = torch.optim.SGD(judge.parameters())\nfake = maker(z)\n"
            "judge(fake).backward(retain_graph=True)\nd.step()\njudge(fake).backward()",
        )
    ],
    "EXT004": [("0.4", "from torch.utils.serialization import config")],
    "NUM003": [("0.4", "def decay(lr, n):\n    return lr / n")],
    "NUM004": [("0.4", "a = (x > 0).numpy().astype(float)")],
    "NUM010": [("0.4", "if x.size():\n    pass"), ("0.3", "if x.size(0):\n    pass")],
    "NUM014": [
        ("0.3", "loss = (h.data * w).sum()"),
        ("0.3", "n = y.data.eq(t).sum()\nn.float()"),
        ("0.4", "n = y.data.eq(t).sum()"),
        ("0.3", "state = {}\nfor p in net.parameters():\n    state[p] = 0"),
    ],
    "NUM015": [("0.4", "F.mse_loss(x.view(-1, 1), torch.ones(3))"), ("0.3", "F.mse_loss(a, b)")],
    "NUM016": [("0.2", "y = nn.Linear(8, 1)(x) - torch.ones(4)")],
    "NUM017": [("1.3", "torch.optim.Adam(p)")],
    "NUM018": [("0.4", "nn.BatchNorm2d(2)\nok = isinstance(m, nn.BatchNorm2d)")],
    "FN009": [("0.4", f"{STATIC}        return x.view_as(x)\ny = F1.apply(x)")],
    "PY005": [("0.3", "first = range(9)[0]"), ("0.3", "v = x.t().values()[0]")],
    "PY008": [("0.3", "import json\njson.load(open(p))")],
}
REPORTED = {
    "API004": [
        ("0.3", "a = scores.max(1)[1]\nb = a.data[0]  # here"),
        ("0.3", "error = f().data\nprint(error[0])  # here"),
    ],
    "API022": [
        (
            "0.3",
            "o = torch.optim.SGD(g.parameters(), 1)\na, b = d(g(z))\n"
            "a.backward(retain_graph=True)\no.step()\ncost(b).backward()  # here",
        )
    ],
    "API009": [("0.4", "y = x.t() * 2\ny.view(-1)[0] = 1  # here")],
    "FN001": [
        (
            "0.3",
            "class A(Function):  # here\n    def __init__(self, k):\n        self.k = k\n"
            "    def forward(ctx, x):\n        return x * self.k\nA(2)(x)",
        )
    ],
    "FN010": [("0.4", f"{STATIC}        return x * self.gain  # here")],
    "NUM016": [("0.1", "y = conv(x).float() + torch.cat((x, x), 0)  # here")],
    "NUM017": [("0.4", "torch.optim.Adam(p)\ntorch.optim.Adam(p, eps=0.1)  # here")],
    "NUM018": [("0.4", "nn.BatchNorm2d(2)  # here\nnn.BatchNorm1d(2)")],
}


def test_another_models_initialiser_does_not_settle_batch_norm():
    picks = "from torch import nn\ndef start(m):\n    return isinstance(m, nn.BatchNorm2d)\n"
    other_model = {"wide.py": picks + "layer = nn.BatchNorm2d(2)"}
    assert_reports("NUM018", "nn.BatchNorm2d(2)  # here", torch="0.4", beside=other_model)
    assert_unchanged("NUM018", "nn.BatchNorm2d(2)", torch="0.4", beside={"utils.py": picks})


@table(CHANGES)
def test_changes(code, case):
    torch, before, after = case
    assert_changes(code, before, after, torch=torch)


@table(NEAR_MISSES)
def test_near_misses(code, case):
    assert_unchanged(code, case[1], torch=case[0])


@table(REPORTED)
def test_reports(code, case):
    assert_reports(code, case[1], torch=case[0])


@pytest.mark.parametrize(
    ("code", "source"),
    [
        ("API004", "log(x.data[0])  # here"),
        (
            "API018",
            f"nn.Sequential({LINEAR}, nn.BatchNorm2d(2))  # here\nisinstance(m, nn.BatchNorm2d)",
        ),
        ("NUM015", "F.mse_loss(x.view(-1, 1), t)  # here"),
    ],
)
def test_what_is_only_likely_needs_consent(code, source):
    assert_reports(code, source, unsafe=False)


def test_volatile_that_escapes_is_open_in_every_run():
    with project({"a.py": IMPORTS + "def get(b):\n    return Variable(b, volatile=True)"}):
        for line in (7, 8):
            findings = [f for f in codemods.run(write=True).findings if f.code == "API003"]
            assert [(f.line, f.fixed) for f in findings] == [(line, False)]


def test_code_that_is_not_about_torch_has_no_findings():
    other = "def f(reply, index, mask, n):\n    return reply.data[0], index / n, 1 - mask"
    assert rewrite("ALL", "pass", beside={"other.py": other})[1] == []


def test_an_import_that_another_file_takes_stays_usable():
    files = {
        "util.py": "from torch.utils.serialization import load_lua",
        "main.py": "from util import *\nimport util\ngetattr(util, 'x')(util.load_lua)",
    }
    with project(files) as folder:
        codemods.run(write=True, from_torch="0.3")
        assert contents(folder)["util.py"] == b"from migrate import load_lua\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_python_2_gets_real_names_and_keeps_its_line_ends(newline):
    old = (
        "def f((a, b), c):\n    return a\ntry:\n    pass\nexcept IOError, (n, text):\n    print n\n"
    )
    with project({"a.py": old.replace("\n", newline).encode()}) as folder:
        codemods.run(write=True)
        new = contents(folder)["a.py"].decode()
    assert new == (
        "def f(a_b, c):\n    (a, b) = a_b\n    return a\ntry:\n    pass\n"
        "except IOError as error:\n    (n, text) = error.args\n    print(n)\n"
    ).replace("\n", newline)


def test_only_a_plain_string_of_python_2_gets_another_backslash():
    old = r"""print '\Ua\\Ub\N', u'\u00e9', r'\U'"""
    assert_changes("PY001", old, r"""print('\\Ua\\Ub\\N', u'\u00e9', r'\U')""")


def test_the_helpers_give_what_scipy_gave(tmp_path):
    """The numbers are those of SciPy 1.1."""
    code = """
        from scipy.misc import imread, imresize, imsave
        ramp = np.arange(8.0).reshape(2, 4)
        imsave(path, ramp)
        results = imread(path), imresize(ramp, (1, 2)), imresize(ramp, 50, 'nearest')
        """
    with project({"a.py": "import numpy as np\n" + tidy(code)}) as folder:
        assert not codemods.run(write=True).open_findings
        names = {"path": tmp_path / "ramp.png"}
        exec(contents(folder)["a.py"], names)
    assert [result.tolist() for result in names["results"]] == [
        [[0, 36, 73, 109], [146, 182, 219, 255]],
        [[99, 156]],
        [[182, 255]],
    ]
