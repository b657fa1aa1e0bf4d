"""Old code, what `audit --write` makes of it, and the value in `r` after that.

Unless a finding is left open or settled, that is the value that the old release gave.
"""

from typing import NamedTuple

HEAD = "import numpy as np\nimport torch\nimport torch.nn.functional as F\nfrom torch import nn\n\n"


class Case(NamedTuple):
    before: str
    edits: dict[str, str]  # pieces of `before`, and what each becomes
    r: object
    torch: str = "1.0"
    python: str = "3"
    left_open: tuple[str, ...] = ()


FUNCTION = """
class Twice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return {}

    @staticmethod
    def backward(ctx, grad):
        return {}

x = torch.ones(2, 2, requires_grad=True)
"""

DECAYING = "w = nn.Parameter(torch.ones(1))\nsgd = torch.optim.SGD([w], 0.1, weight_decay=0.5)\n"
KEPT_DECAY = {"sgd = ": "sgd = with_decay_in_grad(", "=0.5)": "=0.5))"}

CASES = {
    "scalar-index": Case(
        "loss = torch.ones(2, requires_grad=True).sum()\n"
        "r = [loss.data[0], (loss[0] * 2).item(), loss.detach().numpy()[0], len(loss)]",
        {
            "loss.data[0]": "loss.item()",
            "loss[0] *": "loss *",
            "numpy()[0]": "numpy().item()",
            "len(loss)": "len(torch.atleast_1d(loss))",
        },
        [2, 4, 2, 1],
        "0.3",
    ),
    "scalars-joined": Case(
        "r = torch.cat([x.sum() for x in torch.eye(2)]).tolist()", {"cat": "stack"}, [1, 1], "0.3"
    ),
    "vector-joined-to-a-matrix": Case(
        "r = torch.cat([torch.ones(1, 2), torch.zeros(1)], 1).tolist()",
        {"zeros(1)": "zeros(1).unsqueeze(-1)"},
        [[1, 1, 0]],
        "0.3",
    ),
    "element-as-key": Case(
        "r = {3: 'a'}[torch.tensor([3])[0]]", {"[0]]": "[0].item()]"}, "a", "0.3"
    ),
    "truth-of-a-variable": Case(
        "bias = torch.zeros(2)\nr = 1 if bias else 0", {"if bias": "if bias is not None"}, 1, "0.1"
    ),
    "kept-axis": Case(
        "x = torch.ones(2, 3)\nr = (x / x.sum(1).expand_as(x))[0, 0].item() * 3",
        {"sum(1)": "sum(1, keepdim=True)"},
        1,
        "0.1",
    ),
    "paired-elements": Case(
        "a, b = torch.ones(2, 1), torch.arange(2.0)\nr = (a + b).tolist()",
        {"a + b": "a + b.reshape_as(a)"},
        [[1], [2]],
        "0.1",
    ),
    "mask-of-another-shape-and-type": Case(
        "x, m = torch.ones(2, 1), torch.ByteTensor([[0, 1]])\nx[m] = 0\nr = x.tolist()",
        {"x[m]": "x[m.bool().reshape_as(x)]"},
        [[1], [0]],
        "0.3",
    ),
    "nested-edits": Case(
        "ids = torch.tensor([-7, 9])\nr = ((ids * 1.5 / 2) / 2).tolist()",
        {
            "((ids * 1.5 / 2) / 2)": "torch.div(torch.div(ids * 1, 2, rounding_mode='trunc'), 2, "
            "rounding_mode='trunc')"
        },
        [-1, 2],
    ),
    "update-of-an-attribute": Case(
        "m = nn.Module()\nm.ids = torch.tensor([7])\nm.ids /= 2\nr = m.ids.tolist()",
        {"m.ids /= 2": "m.ids.div_(2, rounding_mode='trunc')"},
        [3],
    ),
    "update-through-a-mask": Case(
        "ids = torch.tensor([1, 7])\nids[ids > 1] /= 2\nr = (ids / 1).tolist()",
        {
            "/= 2": "= torch.div(ids[ids > 1], 2, rounding_mode='trunc')",
            "(ids / 1)": "torch.div(ids, 1, rounding_mode='trunc')",
        },
        [1, 3],
    ),
    "masks-counted-in-a-loop": Case(
        "x = torch.arange(3.0)\nn = x > 0\nfor t in (0, 1):\n    n = n + (x > t)\nr = n.tolist()",
        {"n + (x > t)": "n.byte() + (x > t).byte()"},
        [0, 2, 3],
    ),
    "mask-given-a-number": Case(
        "x = torch.arange(3.0)\nkind = x > 0\nkind[x > 1] = 2\nr = kind.tolist()",
        {"kind[x": "kind = kind.byte()\nkind[x"},
        [0, 1, 2],
    ),
    "mask-inverted": Case(
        "def real(pad):\n    return (1 - pad).float()\nr = real(torch.arange(2) > 0).tolist()",
        {"1 - pad": "~pad"},
        [1, 0],
    ),
    "visits-that-disagree": Case(
        "def half(x):\n    return x / 2\nhalf(torch.tensor([3]))\nr = half(3)",
        {},
        1.5,
        left_open=("NUM003",),
    ),
    "callee-that-is-not-always-torchs": Case(
        "def flat(x):\n    return x.view(-1)\n"
        "class Own:\n    view = abs\n"
        "r = flat(Own)\n"
        "try:\n    flat(torch.ones(2, 2).t())\nexcept RuntimeError:\n    pass",
        {},
        1,
        left_open=("API009",),
    ),
    "open-version": Case(
        "r = (torch.tensor([3]) / 2).tolist()", {}, [1.5], "0.4 or newer", left_open=("NUM003",)
    ),
    "version-that-the-run-narrows": Case(
        "half = torch.tensor([3]) / 2\n"
        "for _ in range(2):\n    nn.ReLU().zero_grad()\n    1 - (torch.ones(1) < 0)\n"
        "r = [half.tolist(), (1 - (half > 0)).tolist()]",
        {
            "torch.tensor([3]) / 2": "torch.div(torch.tensor([3]), 2, rounding_mode='trunc')",
            "1 - (half > 0)": "~(half > 0)",
            "1 - (torch.ones(1) < 0)": "~(torch.ones(1) < 0)",
            "zero_grad()": "zero_grad(set_to_none=False)",
        },
        [[1], [0]],
        "1.0 or newer",
    ),
    "too-new-for-the-habit": Case("r = (torch.tensor([3]) * 0.5).tolist()", {}, [1.5], "1.4"),
    "comment": Case("r = (torch.tensor([3]) / 2).tolist()  # migrate: ignore[NUM003]", {}, [1.5]),
    "python-2": Case(
        "def middle(xs, n):\n    return xs[n / 2]\n"
        "import math\n"
        "r = [middle('abc', 3), {1: 2}.keys()[0], iter([5]).next(), math.floor(3.5) / 2]\n"
        "r.pop()",
        {
            "n / 2": "n // 2",
            "{1: 2}.keys()": "list({1: 2}.keys())",
            "iter([5]).next()": "next(iter([5]))",
        },
        ["b", 1, 5],
        python="2",
        left_open=("PY006",),
    ),
    "python-2-list-that-is-handed-on": Case(
        "def sizes(table):\n    return map(abs, list(table.itervalues()))\n"
        "found = sizes({1: -2})\nr = [len(found), found[0]]",
        {"map(abs, list(table.itervalues()))": "list(map(abs, list(table.values())))"},
        [1, 2],
        python="2",
    ),
    "mask-stored-in-bytes": Case(
        "alive = torch.ones(2).byte()\nalive[torch.arange(2)] = torch.arange(2) > 0\n"
        "r = alive.tolist()",
        {"= torch.arange(2) > 0": "= (torch.arange(2) > 0).byte()"},
        [0, 1],
    ),
    "returned-input-with-a-plain-backward": Case(
        FUNCTION.format("x", "grad") + "Twice.apply(x * 1).relu_().sum().backward()\n"
        "r = x.grad[0].tolist()",
        {"(x * 1)": "(x * 1).clone()"},
        [1, 1],
    ),
    "element-as-text": Case("r = str(torch.ones(2)[0])", {"[0]": "[0].item()"}, "1.0", "0.3"),
    "python-2-that-only-the-run-shows": Case(
        "r = torch.ones(4).view(4 / 2, -1).size(0)", {"4 / 2": "int(4 / 2)"}, 2
    ),
    "statistics-of-an-instance-norm": Case(
        "net = nn.Sequential(nn.InstanceNorm1d(1))\n"
        "try:\n    r = net.load_state_dict({'0.running_mean': torch.zeros(1)})\n"
        "except RuntimeError:\n    r = 'refused'",
        {},
        "refused",
        "0.3",
        left_open=("API027",),
    ),
    "float-as-size": Case(
        "k = 3\nconv = nn.Conv1d(1, 1, k, padding=(k - 1) / 2)\n"
        "r = conv(torch.ones(1, 1, 4)).view(4 / 2, 2).size(0)",
        {"(k - 1) / 2": "int((k - 1) / 2)", "4 / 2": "int(4 / 2)"},
        2,
        "0.3",
    ),
    "layers-in-a-container": Case(
        "import copy\n"
        "net = copy.deepcopy(nn.Sequential(nn.BatchNorm2d(2, affine=False), nn.Softmax()))\n"
        "up = nn.Sequential(nn.Upsample(scale_factor=2, mode='linear'))\n"
        "r = [net(torch.ones(2, 2))[0].tolist(), up(torch.tensor([[[0.0, 3]]]))[0, 0].tolist()]",
        {
            "BatchNorm2d": "BatchNorm1d",
            "Softmax()": "Softmax(dim=1)",
            "'linear'": "'linear', align_corners=True",
        },
        [[0.5, 0.5], [0, 1, 2, 3]],
        "0.2",
    ),
    "loss-of-a-column": Case(
        "def net():\n    return torch.full((2, 1), 0.5)\n"
        "r = nn.BCELoss()(net(), torch.full((2,), 1)).item()",
        {"torch.full((2,), 1)": "torch.full((2,), 1, dtype=torch.float).reshape(-1, 1)"},
        0.693147,
    ),
    "ignored-batch": Case(
        "loss = nn.CrossEntropyLoss(ignore_index=0)\nwords = torch.tensor([[1], [0]])\n"
        "r = [loss(torch.zeros(1, 2), w).item() for w in words]",
        {"w).item": "w).where(w.ne(loss.ignore_index).any(), 0).item"},
        [0.693147, 0],
    ),
    "gradient-of-another-shape": Case(
        FUNCTION.format("2 * x", "(grad.long() * 5 / 2).float().view(-1)")
        + "Twice.apply(x).sum().backward(torch.ones(1))\nr = x.grad.tolist()",
        {
            "        return 2 * x": "        ctx.x_shape = x.shape\n        return 2 * x",
            "(grad.long() * 5 / 2)": "torch.div(grad.long() * 5, 2, rounding_mode='trunc')",
            "view(-1)": "view(-1).reshape(ctx.x_shape)",
            "ones(1))": "ones(1).squeeze())",
        },
        [[2, 2], [2, 2]],
        "0.3",
    ),
    "returned-input": Case(
        FUNCTION.format("x", "2 * grad")
        + "nn.Sequential(nn.ReLU(True))(Twice.apply(x * 1)).sum().backward()\n"
        "r = x.grad[0].tolist()",
        {"(x * 1)": "(x * 1).clone()"},
        [2, 2],
        "0.3",
    ),
    "residual-after-relu": Case(
        "def block(x):\n    out = F.relu(x)\n    out += x\n    return out\n"
        "x = torch.tensor([-1.0, 1], requires_grad=True)\nblock(x).sum().backward()\n"
        "r = x.grad.tolist()",
        {"out += x": "out = out + x"},
        [1, 2],
    ),
    "residual-with-an-alias": Case(
        "x = torch.tensor([-1.0, 1], requires_grad=True)\nout = F.relu(x)\nkept = [out]\nout += x\n"
        "kept[0].sum().backward()\nr = x.grad.tolist()",
        {"F.relu(x)": "F.relu(x).clone()"},
        [1, 2],
    ),
    "dropout-in-place-after-relu": Case(
        "x = torch.ones(1, requires_grad=True)\n"
        "net = nn.Sequential(nn.ReLU(), nn.Dropout(1e-9, True), nn.Tanh())\n"
        "net(x).backward()\nr = x.grad.item()",
        {"1e-9, True": "1e-9, False"},
        0.419974,
    ),
    "data-replaced-between-passes": Case(
        "x, u = torch.ones(2, requires_grad=True), torch.ones(2)\ny = u.dot(x)\n"
        "u.data = torch.zeros(2)\ny.backward()\nr = x.grad.tolist()",
        {"u.dot": "u.clone().dot"},
        [1, 1],
    ),
    "view-that-is-written-through": Case(
        "x = torch.ones(2, 2).t().exp().log() * 2\nr = x.view(-1).tolist()\n"
        "try:\n    x.view(-1)[0] = 1\nexcept RuntimeError:\n    pass",
        {"r = x.view": "r = x.reshape"},
        [2, 2, 2, 2],
        left_open=("API009",),
    ),
    "first-step-that-the-codemod-skips": Case(
        "sgd = torch.optim.SGD([nn.Parameter(torch.ones(1))], 1.0)\n"
        "plan, r = torch.optim.lr_scheduler.StepLR(sgd, 1), []\n"
        "for epoch in range(3):\n    if epoch > 0:\n        plan.step()\n"
        "    r.append(sgd.param_groups[0]['lr'])",
        {},
        [1, 0.1, 0.01],
    ),
    "partial": Case(
        "from functools import partial\nx = torch.tensor([[[[0.0, 4]]]])\n"
        "warp, at = partial(F.grid_sample, x), torch.tensor([[[[0.5, 0]]]])\n"
        "down = partial(F.interpolate, mode='nearest')\n"
        "r = [warp(at).item(), down(torch.arange(5.0)[None, None], None, 0.7)[0, 0].tolist()]",
        {"warp(at)": "warp(at, align_corners=True)", "0.7)": "0.7, recompute_scale_factor=True)"},
        [3, [0, 1, 3]],
    ),
    "stored-methods": Case(
        "net = nn.Linear(1, 1)\nnet.reset = net.zero_grad\nnet.bias.sum().backward()\nnet.reset()\n"
        "fill = torch.ones(1).masked_fill\n"
        "try:\n    fill(torch.ones(1).byte(), 0)\nexcept RuntimeError:\n    pass\n"
        "r = net.bias.grad.item()",
        {"reset()": "reset(set_to_none=False)"},
        0,
        left_open=("NUM004",),
    ),
    "decay-in-gradients-that-are-cleared": Case(
        DECAYING + "for _ in range(2):\n    w.sum().backward()\n"
        "    if w.grad is not None:\n        w.grad.data.zero_()\n"
        "    w.sum().backward()\n    w.grad.norm()\n    sgd.step()\n"
        "sgd.zero_grad(False)\nw.sum().backward()\nsgd.step()\nr = w.item()",
        {},
        0.572125,
    ),
    "tests-of-a-masks-type": Case(
        "m = torch.ones(1) > 0\nr = m.dtype == torch.uint8\nisinstance(m, torch.ByteTensor)\n"
        "m.dtype == torch.float, m.dtype in (torch.uint8, torch.bool), isinstance(m, torch.Tensor)",
        {},
        False,
        left_open=("NUM004", "NUM004"),
    ),
    "numbers-in-a-masks-type": Case(
        "m = torch.arange(2) > 0\n"
        "r = [(m * 2 - 1).tolist(), m.new_full((1,), 2).item(), (m * 3).sum().item()]\n"
        "r += [torch.tensor(3).to(m.dtype).item(), m.new_full((2,), 0).sum().item()]",
        {"m * 2": "m.byte() * 2", "m.new_full((1": "m.byte().new_full((1", "m.dt": "m.byte().dt"},
        [[255, 1], 2, 3, 3, 0],
    ),
    "modules-added-from-a-dict": Case(
        "heads = nn.ModuleDict()\nheads.update({'z': nn.Tanh(), 'a': nn.ReLU()})\nr = list(heads)",
        {"{'z'": "sorted({'z'", "ReLU()}": "ReLU()}.items())"},
        ["a", "z"],
    ),
    "resize-of-data-in-a-variable": Case(
        "x = torch.zeros(2)\nd = x.data\nd.resize_(2)\nd.unsqueeze_(0)\nx.detach().unsqueeze_(0)\n"
        "r = x.dim()",
        {},
        1,
        left_open=("NUM006", "NUM006"),
    ),
    "write-that-always-raised": Case(
        "y = torch.ones(1, requires_grad=True).exp()\ny.mul_(2)\n"
        "try:\n    r = y.backward()\nexcept RuntimeError:\n    r = 'raised'",
        {},
        "raised",
    ),
    "loader-worker": Case(
        "import torch.utils.data\n"
        "class Ids(torch.utils.data.Dataset):\n"
        "    def __len__(self):\n        return 1\n"
        "    def __getitem__(self, i):\n        return torch.tensor([7]) / 2\n"
        "loader = torch.utils.data.DataLoader(Ids(), num_workers=1)\n"
        "r = iter(loader).next().tolist()",
        {
            "torch.tensor([7]) / 2": "torch.div(torch.tensor([7]), 2, rounding_mode='trunc')",
            "iter(loader).next()": "next(iter(loader))",
        },
        [[3]],
    ),
    "plain-python-keeps-its-meaning": Case(
        "import collections\n"
        "class A:\n"
        "    __hidden = n = 1\n    n += 1\n"
        "    def f(self):\n        self.__hidden += 1\n"
        "        return self.__g(), sorted(locals())\n"
        "    def __g(self):\n        return self.__hidden\n"
        "class B(A):\n    def f(self):\n        return super().f()\n"
        "order, table = [], collections.Counter()\n"
        "def seen(x):\n    order.append(x)\n    return x\n"
        "table[seen('key')] += seen(2)\n"
        "table[seen('a')], table['b'] = seen(3), 4\n"
        "xs: list[int] = [0, 1, 2]\nxs[1:] += [3]\ndel xs[0]\n"
        "match 1:\n    case -1 | 1:\n        one = f'{xs[0] + 0}'\n"
        "r = [list(B().f()), A.n, order, xs, one, 0 < 1 < 2, eval('one')]",
        {},
        [[2, ["self"]], 2, ["key", 2, 3, "a"], [1, 2, 3], "1", True, "1"],
    ),
}

# These get a helper, so only the call and the result are given.
WITH_HELPERS = {
    "decay-that-accumulates": Case(
        DECAYING + "for _ in range(3):\n    (w * w).sum().backward()\n    sgd.step()\nr = w.item()",
        KEPT_DECAY,
        -0.203125,
    ),
    "decay-in-a-norm": Case(
        DECAYING + "w.sum().backward()\nsgd.step()\n"
        "r = float(nn.utils.clip_grad_norm_((p for p in [w]), 9))",
        KEPT_DECAY,
        1.5,
    ),
    "decay-and-eps": Case(
        "w = nn.Parameter(torch.ones(1))\nadam = torch.optim.Adam([w], eps=1e-3, weight_decay=1)\n"
        "w.sum().backward()\nadam.step()\nr = w.grad.data.item()",
        {"adam = ": "adam = with_decay_in_grad(with_old_eps(", "decay=1)": "decay=1)))"},
        2,
    ),
    "adam-with-tiny-gradients": Case(
        "p = nn.Parameter(torch.zeros(1))\nadam = torch.optim.Adam([p], 1.0)\n"
        "for _ in range(2):\n    p.grad = torch.full((1,), 1e-7)\n    adam.step()\nr = p.item()",
        {"torch.optim.Adam([p], 1.0)": "with_old_eps(torch.optim.Adam([p], 1.0))"},
        -0.549217,
    ),
    "scheduler-made-by-name": Case(
        "sgd = torch.optim.SGD([nn.Parameter(torch.ones(1))], 1.0)\n"
        "plan, r = getattr(torch.optim.lr_scheduler, 'Step' + 'LR')(sgd, 2), []\n"
        "for _ in range(3):\n    plan.step()\n    r.append(plan.get_lr()[0])",
        {"plan.step()": "start_epoch(plan)", "get_lr": "get_last_lr"},
        [1, 1, 0.1],
    ),
    "scheduler-between-backward-and-step": Case(
        "w = torch.ones(1, requires_grad=True)\nsgd = torch.optim.SGD([w], 1)\n"
        "plan, r = getattr(torch.optim.lr_scheduler, 'Step' + 'LR')(sgd, 2), []\n"
        "for _ in range(3):\n    w.sum().backward()\n    plan.step()\n    sgd.step()\n"
        "    r.append(sgd.param_groups[0]['lr'])",
        {"plan.step()": "start_epoch(plan)"},
        [1, 1, 0.1],
    ),
    "dot-in-a-name": Case(
        "net = nn.Sequential()\nfor name in ('a.b', 'c'):\n"
        "    net.add_module(name, nn.Linear(1, 1, bias=False))\nr = list(net.state_dict())",
        {"net.add_module(": "_add_module(net, "},
        ["a.b.weight", "c.weight"],
        "0.3",
    ),
    "saturated-criterion": Case(
        "loss = nn.BCELoss(reduction='sum')\n"
        "r = [loss(torch.tensor([p]), torch.zeros(1)).item() for p in (0.5, 1.0)]",
        {"nn.BCELoss": "OldBCELoss"},
        [0.693147, 27.631021],
    ),
    "step-between-passes": Case(
        "w, x = nn.Parameter(torch.ones(1)), torch.ones(1, requires_grad=True)\n"
        "sgd, y = torch.optim.SGD([w], 3.0), w * x\n"
        "y.backward(retain_graph=True)\nsgd.step()\ny.backward()\nr = x.grad.item()",
        {"sgd.step()": "step_through_data(sgd)"},
        -1,
    ),
}
