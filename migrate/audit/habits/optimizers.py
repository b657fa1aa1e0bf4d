"""Optimizers and their schedulers."""

import math

import torch
from torch.optim.lr_scheduler import (
    CosineAnnealingLR,
    CosineAnnealingWarmRestarts,
    ExponentialLR,
    MultiStepLR,
    StepLR,
)

from migrate.audit.calls import Call
from migrate.audit.habits.registry import Remedies, always, habit
from migrate.audit.remedies import Convert, Helper, Option, Rename, Report
from migrate.codemods.changes import Change

_LARGE_EPSILON = 1e-7  # the default is smaller, and matters only for vanishing gradients
_EARLY_ADAM = Helper(
    "EarlyAdam",
    '''
    class EarlyAdam(torch.optim.Adam):
        """As before PyTorch 1.3, which added `eps` before the bias correction."""

        def step(self, closure=None):
            for group in self.param_groups:
                group['steps'] = group.get('steps', 0) + 1
                correction = 1 - group['betas'][1] ** group['steps']
                group['eps'] = group.setdefault('initial_eps', group['eps']) / correction ** 0.5
            return super().step(closure)
    ''',
)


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


@habit(Change.ADAM_EPSILON, "Adam AdamW", harmless=lambda call: call.name == "Adam")
def large_epsilon(call: Call) -> Remedies:
    """This one is large enough to matter: scale it before each step."""
    eps = call.get(3, "eps")
    if isinstance(eps, float) and eps > _LARGE_EPSILON:
        yield _EARLY_ADAM if call.name == "Adam" else Report()


def _is_stepped_first(call: Call) -> bool:
    """Whether this is a scheduler's first step, and no gradient has been computed yet."""
    scheduler = call.get(0)
    assert isinstance(scheduler, torch.optim.lr_scheduler.LRScheduler)
    if isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
        return False
    is_stock = type(scheduler).__module__ == StepLR.__module__
    if not is_stock or len(call.arguments) > 1 or call.keywords or scheduler.last_epoch:
        return False
    groups = scheduler.optimizer.param_groups
    return all(weight.grad is None for group in groups for weight in group["params"])


@habit(Change.SCHEDULER_START, "LRScheduler.step")
def stepped_first(call: Call) -> Remedies:
    """Step it after the epoch; `migrate codemod` makes this change."""
    if _is_stepped_first(call) and not isinstance(call.get(0), CosineAnnealingWarmRestarts):
        yield Report()


@habit(Change.RESTARTS_START, "LRScheduler.step")
def restarts_stepped_first(call: Call) -> Remedies:
    """Step it after the epoch."""
    if _is_stepped_first(call) and isinstance(call.get(0), CosineAnnealingWarmRestarts):
        yield Report()


@habit(Change.SCHEDULER_RATE, "LRScheduler.get_lr", harmless=always)
def present_rate(call: Call) -> Remedies:
    """Write `get_last_lr()`."""
    if type(call.get(0)) in (StepLR, MultiStepLR, ExponentialLR, CosineAnnealingLR):
        yield Rename("get_last_lr")


@habit(
    Change.SCHEDULER_VERBOSE,
    "ReduceLROnPlateau StepLR MultiStepLR ExponentialLR CosineAnnealingLR LambdaLR",
    raises_later=True,
)
def verbose_scheduler(call: Call) -> Remedies:
    """Remove the argument; `migrate codemod` makes this change."""
    is_positional = call.name == "ReduceLROnPlateau" and isinstance(call.get(4), bool)
    if "verbose" in call.keywords or is_positional:
        yield Report()


@habit(Change.CLIPPED_NAN, "torch.clip_grad_norm_ torch.clip_grad_norm")
def clipped_nan(call: Call) -> Remedies:
    """A gradient is NaN here: find where it comes from."""
    weights = call.get(0, "parameters")
    # A generator cannot be looked at without using it up.
    for weight in weights if isinstance(weights, list | tuple) else ():
        if weight.grad is not None and weight.grad.isnan().any():
            yield Report()
            return
