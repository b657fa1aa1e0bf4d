"""The rules for code that still runs, with other numbers."""

import pytest

from tests.codemods.tools import assert_changes, assert_reports, assert_unchanged, table

TRUNC = "rounding_mode='trunc'"
SCHEDULER = "s = torch.optim.lr_scheduler.StepLR(o, 3)\n"

# Each case starts with the version that its code was written for.
CHANGES = {
    "NUM001": [
        (
            "0.3",
            "F.upsample(x, 8, None, 'bilinear')",
            "F.interpolate(x, 8, None, 'bilinear', align_corners=True)",
        ),
        ("0.4", "F.upsample(x, 8, mode='bilinear')", "F.interpolate(x, 8, mode='bilinear')"),
        (
            "0.3",
            "nn.Upsample(8, mode=m)",
            "nn.Upsample(8, mode=m, align_corners=None if m == 'nearest' else True)",
        ),
        (
            "1.0",
            "F.interpolate(x, scale_factor=0.7)",
            "F.interpolate(x, scale_factor=0.7, recompute_scale_factor=True)",
        ),
    ],
    "NUM002": [("1.2", "F.affine_grid(t, s,)", "F.affine_grid(t, s, align_corners=True,)")],
    "NUM003": [
        ("0.4", "i = x.long()\ni /= n", f"i = x.long()\ni.div_(n, {TRUNC})"),
        ("0.4", "y = x.long() // 2", f"y = torch.div(x.long(), 2, {TRUNC})"),
        ("0.4", "y = x.long().div(2.0)", f"y = x.long().div(2, {TRUNC})"),
        ("0.4", "y = x.eq(z).sum() / n", f"y = torch.div(x.eq(z).sum(), n, {TRUNC})"),
    ],
    "NUM004": [
        ("0.4", "m = x.byte()\nm[i] = y.ne(0)", "m = x.byte()\nm[i] = y.ne(0).byte()"),
        ("0.4", "y = (1 - (a > b)).float()", "y = (~(a > b)).float()"),
        ("0.4", "y = 2 - x.gt(0)", "y = 2 - x.gt(0).byte()"),
        ("0.4", "m = x.byte()\ny = z[~m]", "m = x.byte()\ny = z[~m.bool()]"),
        (
            "0.4",
            "n = x.gt(0)\nfor t in ts:\n    n = n + x.gt(t)",
            "n = x.gt(0)\nfor t in ts:\n    n = n.byte() + x.gt(t).byte()",
        ),
    ],
    "NUM005": [("0.1.12", "m, i = torch.max(x, 1)", "m, i = torch.max(x, 1, keepdim=True)")],
    "NUM006": [("1.0", "self.x.data.unsqueeze_(0)", "self.x.data = self.x.data.unsqueeze_(0)")],
    "NUM007": [
        (
            "1.0",
            f"{SCHEDULER}for e in range(first, 9):\n    s.step()\n    log(s.get_lr())",
            f"{SCHEDULER}for e in range(first, 9):\n    if e > first:\n        s.step()\n"
            "    log(s.get_last_lr())",
        ),
    ],
    "NUM008": [("1.4", "net.zero_grad()", "net.zero_grad(set_to_none=False)")],
    "NUM009": [
        ("0.4.0", "torch.arange(n)", "torch.arange(n, dtype=torch.float)"),
        (
            "0.3",
            "torch.set_default_tensor_type(t)\ntorch.range(1, 3)",
            "torch.set_default_tensor_type(t)\n"
            "torch.arange(1, 3 + 1, dtype=torch.get_default_dtype())",
        ),
    ],
    "NUM010": [("0.3", "ok = x.ndimension() > 0", "ok = x.numel() > 0")],
    "NUM011": [("0.4", "F.dropout2d(x)", "F.dropout2d(x, training=False)")],
    "NUM012": [("0.3", "type(x.cuda())(3)", "x.cuda().new(3)")],
    "NUM013": [
        ("0.3", "n = x.long().max()\nnn.Linear(8, n)", "n = x.long().max().item()\nnn.Linear(8, n)")
    ],
}
NEAR_MISSES = {
    "NUM001": [
        ("0.4", "nn.Upsample(8, mode='bilinear')"),
        ("0.3", "nn.Upsample(8, mode='nearest')"),
        ("0.3", "nn.Upsample(8, mode='bilinear', align_corners=False)"),
    ],
    "NUM002": [("1.4", "F.grid_sample(x, g)"), ("0.4", "F.grid_sample(x, g, align_corners=False)")],
    "NUM003": [
        ("0.4", "y = x.long().float() / 2"),
        ("0.4", "y = x.eq(z).sum().item() / n"),
        ("0.4", "y = np.arange(4) / 2 + len(x) // 2"),
        ("0.4.0", "y = torch.arange(4) / 2"),
        ("0.3", "y = 100. * x.eq(z).sum() / n"),
    ],
    "NUM004": [
        ("0.4", "y = 1 - x.gt(0).float()"),
        ("0.4", "y = 1 - (len(x) > 2)"),
        ("0.4", "y = 1 - (np.ones(2) > 0)"),
        ("0.4", "y = x.gt(0) * x.lt(2)"),
        ("0.4", "y = z[x.byte().long()]"),
        ("1.2", "y = x.gt(0) + x.lt(2)"),
    ],
    "NUM005": [
        ("0.2", "x.t().sum(1).expand_as(x)"),
        ("0.1.12", "x.t().sum()"),
        ("0.1.12", "torch.max(x, x.t())"),
        ("0.1.12", "np.ones(2).sum(0)"),
    ],
    "NUM006": [("0.3", "x.resize_(3)"), ("0.3", "x.data.copy_(y)")],
    "NUM007": [
        ("1.1", f"{SCHEDULER}for e in range(9):\n    s.step()"),
        ("0.4", f"{SCHEDULER}for e in range(9):\n    s.step(e)"),
        ("0.4", "for e in range(9):\n    optimizer.step()"),
    ],
    "NUM008": [("0.4", "class Wrapper:\n    def zero_grad(self): pass\nWrapper().zero_grad()")],
    "NUM009": [
        ("0.4.1", "torch.arange(3)"),
        ("0.3", "torch.arange(0, 3).long()"),
        ("1.0", "torch.full(s, 0.5)"),
    ],
    "NUM010": [("0.4", "ok = x.dim() == 0"), ("0.3", "ok = x.dim() == 1")],
    "NUM011": [("1.0", "F.dropout(x)"), ("0.4", "F.dropout(x, 0.5, True)")],
    "NUM012": [("0.3", "type(items)(parts)")],
    "NUM013": [
        ("0.3", "y = x / x.long().max()"),
        ("0.3", "nn.Linear(8, np.ones(2).max())"),
        ("0.3", "nn.Parameter(x.float().max())"),
    ],
}
REPORTED = {
    "NUM001": [(None, "F.upsample(x, 8, mode='bilinear')  # here")],
    "NUM002": [(None, "F.grid_sample(x, g)  # here")],
    "NUM003": [
        ("0.4", "def row(flat, width):\n    return flat / width  # here"),
        ("0.4", "y = 0.5 * x.long()  # here"),
        ("0.3", "y = x.eq(z).sum() / n  # here"),
    ],
    "NUM004": [("0.4", "def keep(mask):\n    return 1 - mask  # here")],
    "NUM005": [(None, "y = Variable(x).sum(1).expand_as(x)  # here")],
    "NUM006": [("0.3", "y = x.data.resize_(3)  # here")],
    "NUM007": [
        (None, f"Variable(x)\n{SCHEDULER}while True:\n    s.step()  # here"),
        (
            "0.4",
            "s = torch.optim.lr_scheduler.MultiStepLR(o, [2.5])  # here\n"
            "for e in range(9):\n    if e > 0:\n        s.step()",
        ),
    ],
    "NUM009": [("0.4", "torch.arange(3)  # here")],
}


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


@table(CHANGES)
def test_current_code_is_never_touched(code, case):
    assert_unchanged(code, case[1], torch="2.0")


@pytest.mark.parametrize("training", ["train(e)", "o.step()"])
def test_a_scheduler_stepped_last_needs_consent(training):
    code = f"{SCHEDULER}for e in range(9):\n    {training}\n    s.step()  # here"
    assert_reports("NUM007", code, torch="0.4", unsafe=False)
