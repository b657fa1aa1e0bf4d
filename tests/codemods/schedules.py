"""Each scheduler in each way of use. Run on torch 1.0.1, it prints fixtures/codemod/rates.json."""

import json

START = """\
import torch
from torch.optim import lr_scheduler

rates = []
o = torch.optim.SGD([torch.ones(1, requires_grad=True)], 1.0)

def train():
    rates.append(o.param_groups[0]['lr'])
    o.step()

class Poly(lr_scheduler._LRScheduler):
    def get_lr(self):
        return [rate * (1 - self.last_epoch / 20) for rate in self.base_lrs]
"""
SCHEDULERS = {
    "step": "lr_scheduler.StepLR(o, 2, 0.5{})",
    "fractional step": "lr_scheduler.StepLR(o, 1.5, 0.5{})",
    "milestones": "lr_scheduler.MultiStepLR(o, [0, 2, 2, 5], 0.5{})",
    "fractional milestones": "lr_scheduler.MultiStepLR(o, [0.5 * 5, 0.75 * 5], 0.5{})",
    "exponential": "lr_scheduler.ExponentialLR(o, 0.5{})",
    "cosine": "lr_scheduler.CosineAnnealingLR(o, 3, 0.125{})",
    "lambda": "lr_scheduler.LambdaLR(o, lambda e: 1 / (e + 2){})",
    "subclass": "Poly(o{})",
}
LOOP = "for e in range(6):\n    "
BY_HAND = "o.param_groups[0]['lr'] = 0.01"
USES = {
    "first": f"s = NEW\n{LOOP}s.step()\n    train()",
    "last": f"s = NEW\n{LOOP}train()\n    s.step()",
    "with the epoch": "s = NEW\nfor e in range(3, 7):\n    s.step(e)\n    train()",
    "each batch": f"s = NEW\n{LOOP}for i in range(2):\n        s.step()\n        train()",
    "logged": f"s = NEW\n{LOOP}s.step()\n    rates.append(s.get_lr()[0])\n    train()",
    "logged before": f"s = NEW\n{LOOP}rates.append(s.get_lr()[0])\n    s.step()\n    train()",
    "counted": f"s = NEW\n{LOOP}s.step()\n    rates.append(s.last_epoch)\n    train()",
    "after a warm-up": f"s = NEW\n{LOOP}if e >= 2:\n        s.step()\n    train()",
    "after a skip": f"s = NEW\n{LOOP}if e == 0:\n        continue\n    s.step()\n    train()",
    "warm-up by hand": f"s = NEW\n{LOOP}s.step()\n    if e < 2:\n        {BY_HAND}\n    train()",
    "called twice": (
        "def fit(s):\n    for e in range(3):\n        s.step()\n        train()\n"
        "s = NEW\nfit(s)\nfit(s)"
    ),
    "two on one optimizer": (
        f"s = NEW\n{LOOP}s.step()\n    train()\nt = NEW\n{LOOP}t.step()\n    train()"
    ),
    "one for each cycle": (
        "for cycle in range(2):\n    s = NEW\n    for e in range(3):\n        s.step()\n"
        "        train()"
    ),
    "one for each call": (
        "def fit(o):\n    s = NEW\n    for e in range(3):\n        s.step()\n        train()\n"
        "fit(o)\nfit(o)"
    ),
    "a group is added": (
        f"s = NEW\n{LOOP}s.step()\n    if e == 1:\n"
        "        o.add_param_group({'params': [torch.ones(1, requires_grad=True)], 'lr': 0.01})\n"
        "    train()\n    rates.append(o.param_groups[-1]['lr'])"
    ),
    "last_epoch": (
        f"o.param_groups[0]['initial_lr'] = 2.0\ns = RESUMED\n{LOOP}s.step()\n    train()"
    ),
    "caught up": f"s = NEW\nfor e in range(3):\n    s.step()\n{LOOP}s.step()\n    train()",
    "loaded": (
        f"s = NEW\ns.load_state_dict(dict(s.state_dict(), last_epoch=2))\n{LOOP}s.step()\n"
        "    train()"
    ),
    "optimizer loaded": (
        "s = NEW\nsaved = o.state_dict()\n"
        "saved['param_groups'] = [dict(saved['param_groups'][0], lr=0.3)]\n"
        f"o.load_state_dict(saved)\n{LOOP}s.step()\n    train()"
    ),
}
SCRIPTS = {
    f"{scheduler}, {use}": START
    + code.replace("NEW", call.format("")).replace("RESUMED", call.format(", last_epoch=2"))
    for scheduler, call in SCHEDULERS.items()
    for use, code in USES.items()
}


def rates_of(script):
    names = {}
    exec(script, names)
    return names["rates"]


if __name__ == "__main__":
    rows = (f"{json.dumps(name)}: {json.dumps(rates_of(code))}" for name, code in SCRIPTS.items())
    print("{\n" + ",\n".join(rows) + "\n}")
