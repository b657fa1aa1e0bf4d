import pytest

from tests.codemods.tools import assert_changes, assert_reports, assert_unchanged, rewrite, table

NET = """\
class Net(nn.Module):
    def __init__(self):
        self.conv = nn.Conv2d(1, 1, 1)
    def forward(self, x):
        return """

CHANGES = {
    "API001": [
        (
            "from torch.nn import init as i\nm.apply(i.orthogonal)",
            "from torch.nn import init as i\nm.apply(i.orthogonal_)",
        ),
        (
            "from torch.nn.init import normal\nnormal(w)",
            "from torch.nn.init import normal_\nnormal_(w)",
        ),
        ("y = nn.functional.sigmoid(x)", "y = torch.sigmoid(x)"),
        ("squash = F.tanh\nsquash(x)", "squash = torch.tanh\nsquash(x)"),
        ("def f(int):\n    return np.int(int)", "def f(int):\n    return builtins.int(int)"),
    ],
    "API002": [
        ("y = Variable(h.data)", "y = h.data"),
        (
            "w = nn.Linear(1, 1).weight\ny = Variable(w * 2)",
            "w = nn.Linear(1, 1).weight\ny = (w * 2).detach()",
        ),
        (
            "t = torch.ones(2)\nv = Variable(t, True)",
            "t = torch.ones(2)\nv = t.detach().requires_grad_()",
        ),
        ("t = torch.ones(2)\nv = Variable(t)\nv += w", "t = torch.ones(2)\nv = t.detach()\nv += w"),
        (
            "for x, y in loader:\n    x, y = Variable(x), Variable(y)  # wrap\n    step(x)",
            "for x, y in loader:\n    # wrap\n    step(x)",
        ),
        ("ok = type(h) != Variable", "ok = not isinstance(h, torch.Tensor)"),
        ("y = Variable(\n    x,  # the input\n)", "# the input\ny = x.detach()"),
    ],
    "API003": [
        (
            "x, t = Variable(a, volatile=True), Variable(b, volatile=True)\ny = net(x)\nz = net(t)",
            "x, t = Variable(a), Variable(b)\nwith torch.no_grad():\n    y = net(x)\n"
            "    z = net(t)",
        ),
        (
            "x = Variable(b, volatile=not train).cuda()\ny = net(x)",
            "x = Variable(b).cuda()\nwith torch.set_grad_enabled(bool(train)):\n    y = net(x)",
        ),
        (
            "s = Variable(b, volatile=True)\nq = net(s).max(1)[0]\nq.volatile = False",
            "s = Variable(b)\nwith torch.no_grad():\n    q = net(s).max(1)[0]\nq = q.detach()",
        ),
        (
            "x = Variable(b, volatile=True)\nx = other\ny = net(x)",
            "x = Variable(b)\nx = other\ny = net(x)",
        ),
        (
            "if not y.volatile:\n    y.register_hook(f)",
            "if y.requires_grad:\n    y.register_hook(f)",
        ),
    ],
    "API004": [
        ("n = (a - b).abs().sum().cpu().data.numpy()[0]", "n = (a - b).abs().sum().item()"),
        ("total.backward()\nlog(total.data[0])", "total.backward()\nlog(total.item())"),
        ("n = criterion(a, b).data[0]", "n = criterion(a, b).item()"),
        ("n = torch.ones(3).data[0]", "n = torch.ones(3).data[0].item()"),
    ],
    "API005": [
        (
            "F.nll_loss(a, b, None, False, 7)",
            "F.nll_loss(a, b, None, reduction='sum', ignore_index=7)",
        ),
        ("nn.BCELoss(size_average=True, reduce=False)", "nn.BCELoss(reduction='none')"),
        (
            "def f(m=None):\n    return nn.L1Loss(m)",
            "def f(m=None):\n    return nn.L1Loss(reduction='mean' if m is None or m else 'sum')",
        ),
        ("c = nn.MSELoss()\nc.size_average = False", "c = nn.MSELoss()\nc.reduction = 'sum'"),
    ],
    "API006": [
        ("p.data.add(-lr, g.data)", "p.data.add(g.data, alpha=-lr)"),
        ("torch.addmm(2, m, 3, a, b, out=m)", "torch.addmm(m, a, b, beta=2, alpha=3, out=m)"),
    ],
    "API007": [
        ("u = a.potrf(False)", "u = torch.linalg.cholesky(a, upper=False)"),
        (
            "x = torch.trtrs(b.t(), a, transpose=True)[0]",
            "x = torch.linalg.solve_triangular(a.mT, b.t(), upper=False)",
        ),
        ("e, v = torch.symeig(a, True, False)", "e, v = torch.linalg.eigh(a, UPLO='L')"),
    ],
    "API008": [
        (f"{NET}F.softmax(self.conv(x))", f"{NET}F.softmax(self.conv(x), dim=1)"),
        ("F.softmax(x.view(2, 3, 4))", "F.softmax(x.view(2, 3, 4), dim=0)"),
        ("s = nn.Softmax()\ns(x.view(2, 3, 4, 5))", "s = nn.Softmax(dim=1)\ns(x.view(2, 3, 4, 5))"),
        (
            "p = F.softmax(f(x))",
            "logits = f(x)\np = F.softmax(logits, dim=0 if logits.dim() in (0, 1, 3) else 1)",
        ),
    ],
    "API009": [
        (
            "y = x.permute(1, 0).float()\ny.view_as(z)",
            "y = x.permute(1, 0).float()\ny.reshape_as(z)",
        )
    ],
    "API010": [("torch.load(p, 'cpu')['net']", "torch.load(p, 'cpu', weights_only=False)['net']")],
    "API011": [
        (
            "import torch.utils.serialization as s\ns.load_lua(p)",
            "import migrate\nmigrate.load_lua(p)",
        )
    ],
    "API012": [
        (
            "torch.sparse.DoubleTensor(2, 3)",
            "torch.sparse_coo_tensor(size=[2, 3], dtype=torch.float64)",
        )
    ],
    "API013": [("action = p.multinomial()", "action = p.multinomial(1)")],
    "API014": [("ok = isinstance(n, torch._six.int_classes)", "ok = isinstance(n, int)")],
    "API015": [("log(nn.utils.clip_grad_norm(p, 1))", "log(float(nn.utils.clip_grad_norm(p, 1)))")],
    "API016": [("n = float(x.t().sum() * w)", "n = float((x.t().sum() * w).detach())")],
}
NEAR_MISSES = {
    "API001": [
        "from mine import init\ninit.constant(w)",
        "np.float32(x).astype(np.int_)",
        "job.run(retain_variables=True)",
    ],
    "API002": [
        "from tensorflow import Variable\nVariable(x)",
        "def f(Variable):\n    return Variable(x)",
        "Variable(*parts)",
    ],
    "API003": [
        "from registers import Variable\nVariable('a', volatile=True)",
        "if args.volatile:\n    pass",
    ],
    "API004": [
        "row = torch.ones(2, 3).data[0]",
        "n = layer.weight.data[0].numel()",
        "loss = F.l1_loss(torch.ones(2), b, reduce=False).view(2, 1)\nloss.data[0]",
        "loss.data[0] = 1",
        "class Table:\n    def first(self):\n        return self.data[0]",
    ],
    "API005": [
        "from mine import MSELoss\nMSELoss(size_average=False)",
        "nn.NLLLoss(weights, reduction='sum')",
    ],
    "API006": ["memory.add(0.5, state)", "pattern.sub('a', text)", "x.add_(y)", "torch.add(x, y)"],
    "API007": ["np.linalg.cholesky(a)", "solver.solve(a)", "from scipy.linalg import qr\nqr(a)"],
    "API008": ["F.softmax(x, 1)", "F.softmax(x, dim=-1)", "nn.Softmax(1)"],
    "API009": ["x.t().contiguous().view(-1)", "x.view(-1)", "np.ones(2).T.view(np.int64)"],
    "API010": [
        "net.load_state_dict(torch.load(p))",
        "torch.load(p, weights_only=True)",
        "np.load(p)",
    ],
    "API011": ["from mine import load_lua\nload_lua(p)"],
    "API012": ["ok = isinstance(x, torch.sparse.FloatTensor)"],
    "API013": ["torch.linspace(0, 1, 5)", "np.linspace(0, 1)", "torch.linspace(*ends)"],
    "API014": ["import six\nsix.string_types"],
    "API015": ["nn.utils.clip_grad_norm_(p, 1)", "n = nn.utils.clip_grad_norm_(p, 1).item()"],
    "API016": ["float(text)", "float(x.t().data.sum())", "float(x.eq(y).sum())"],
}
REPORTED = {
    "API004": [
        "def first(images):\n    return images.data[0]  # here",
        "loss = (a - b) ** 2\nloss.data[0]  # here",
    ],
    "API005": ["nn.MSELoss(size_average=False, **options)  # here"],
    "API007": ["x = torch.gesv(torch.randn(2, 2), torch.randn(2, 2))[0]  # here"],
    "API008": ["net = nn.Sequential(nn.Softmax())  # here", "p = flag and F.softmax(f(x))  # here"],
    "EXT001": ["from torch.utils import ffi  # here", "import _ext.nms as nms  # here"],
    "EXT003": [
        "y = self._backend.Linear()(x)  # here",
        "from torch.nn._functions.thnn import rnn  # here",
    ],
    "EXT004": ["from torch.legacy import (  # here\n    optim,\n)"],
    "EXT005": [
        "def reinforce(action):\n    action.reinforce(reward)  # here",
        "u, pivots = a.pstrf()  # here",
    ],
    "EXT006": ["import cupy  # here"],
    "FN006": ["Sine = type('Sine', (Function,), methods)  # here"],
}
NOT_REPORTED = {
    "EXT001": ["from torch.utils import cpp_extension"],
    "EXT003": [
        "from torch.nn.modules.utils import _pair",
        "self._backend = 'gloo'\nstart(self._backend)",
    ],
    "EXT005": [
        "np.linalg.eig(a)",
        "torch.fft.rfft(x)",
        "class Agent:\n    def reinforce(self): pass\nagent.reinforce()",
    ],
    "FN006": ["exec('x = 1')"],
}


@table(CHANGES)
def test_changes(code, case):
    assert_changes(code, *case)


@table(NEAR_MISSES | NOT_REPORTED)
def test_near_misses(code, case):
    assert_unchanged(code, case)


@table(REPORTED)
def test_reports(code, case):
    assert_reports(code, case)


@table({code: CHANGES[code] for code in CHANGES if code not in ("API011", "API014")})
def test_current_code_is_never_touched(code, case):
    assert_unchanged(code, case[0], torch="2.1")


def test_volatile_did_nothing_in_0_4_so_it_just_goes():
    before = "x = Variable(b, volatile=True)\ny = net(x)"
    assert_changes("API003", before, "x = Variable(b)\ny = net(x)", torch="0.4")


@pytest.mark.parametrize(
    "code", ["state = torch.load(p)  # here", "flag = torch.ones(1).volatile  # here"]
)
def test_a_change_of_behaviour_or_safety_needs_consent(code):
    assert_reports("API", code, unsafe=False)
    assert "--unsafe-fixes" in rewrite("API", code, unsafe=False)[1][0].message
