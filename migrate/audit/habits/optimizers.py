"""Optimizers and their schedulers."""

import math

import torch
from torch.optim.lr_scheduler import ExponentialLR, MultiStepLR, StepLR

from migrate.audit.calls import Call
from migrate.audit.habits.registry import Remedies, always, habit
from migrate.audit.remedies import Convert, Option, Report
from migrate.codemods.changes import Change


@habit(Change.ZEROED_GRADIENTS, "Optimizer.zero_grad Module.zero_grad", if_open=False)
def gradients_set_to_none(call: Call) -> Remedies:
    """Pass `set_to_none=False`."""
    method = getattr(type(call.get(0)), "zero_grad", None)
    is_torchs = method in (torch.optim.Optimizer.zero_grad, torch.nn.Module.zero_grad)
    if is_torchs and call.get(1, "set_to_none") is None:
        yield Option("set_to_none", "False")


@habit(Change.INTEGER_BETAS, "Adam AdamW", fails=True, harmless=always)
def integer_beta(call: Call) -> Remedies:
    """Write it as a float."""
    key = call.key(2, "betas")
    found = [part for part, value in call.parts(*key) if isinstance(value, int)]
    if all(map(call.node, found)):
        yield from (Convert(part, "float({x})") for part in found)
    else:
        yield Convert(key, "tuple(map(float, {x}))")


def _rates(scheduler: object, rate: float, first: float) -> tuple[float, float] | None:
    """The next rate from the first one, and from the present one."""
    if not isinstance(scheduler, StepLR | MultiStepLR | ExponentialLR):
        return None
    epoch, gamma = scheduler.last_epoch + 1, scheduler.gamma
    if type(scheduler) is StepLR:
        decays, now = (
            epoch // scheduler.step_size,
            int(epoch > 0 and not epoch % scheduler.step_size),
        )
    elif type(scheduler) is MultiStepLR:
        decays = sum(milestone <= epoch for milestone in scheduler.milestones.elements())
        now = scheduler.milestones[epoch]
    elif type(scheduler) is ExponentialLR:
        decays, now = epoch, int(epoch > 0)
    else:
        return None
    return first * gamma**decays, rate * gamma**now


@habit(Change.CHAINED_SCHEDULERS, "LRScheduler.step")
def chained_rate(call: Call) -> Remedies:
    """The two differ here: use a `LambdaLR`, which still works from the first rate."""
    scheduler = call.get(0)
    assert isinstance(scheduler, torch.optim.lr_scheduler.LRScheduler)
    if call.get(1, "epoch") is None and hasattr(scheduler, "base_lrs"):
        for group, first in zip(scheduler.optimizer.param_groups, scheduler.base_lrs, strict=False):
            rates = _rates(scheduler, float(group["lr"]), float(first))
            if rates and not math.isclose(*rates):
                yield Report()
                return
