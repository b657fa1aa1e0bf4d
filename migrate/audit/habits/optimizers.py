"""Optimizers and their schedulers."""

import ast
import math

import torch
from torch.optim.lr_scheduler import (
    CosineAnnealingLR,
    CosineAnnealingWarmRestarts,
    ExponentialLR,
    MultiStepLR,
    ReduceLROnPlateau,
    StepLR,
)

from migrate.audit.calls import Call
from migrate.audit.habits.registry import Remedies, always, habit
from migrate.audit.remedies import Convert, Helper, Option, Rename, Report, Result
from migrate.codemods.analysis.schedules import skips_first_step
from migrate.codemods.changes import Change
from migrate.codemods.index.module import last_name

_LARGE_EPSILON = 1e-7  # the default is smaller
_NOTICEABLE = 0.01  # as a share of the length of the first step
_MOMENTS = frozenset(("exp_avg", "square_avg", "sum", "ax", "step_size"))  # in a weight's state
_OLD_EPSILON = Helper(
    "with_old_eps",
    '''
    def with_old_eps(adam):
        """Let Adam add `eps` before the bias correction, as it did before PyTorch 1.3."""
        def scale_eps(adam, args, kwargs):
            for group in adam.param_groups:
                step = 1 + max(int(adam.state.get(p, {}).get('step', 0)) for p in group['params'])
                eps = group.setdefault('initial_eps', group['eps'])
                group['eps'] = eps / (1 - group['betas'][1] ** step) ** 0.5

        adam.register_step_pre_hook(scale_eps)
        return adam
    ''',
)
_START_EPOCH = Helper(
    "start_epoch",
    '''
    def start_epoch(scheduler):
        """Step as before PyTorch 1.1, when the first step gave the rate of epoch 0."""
        if getattr(scheduler, 'started', False):
            scheduler.step()
        scheduler.started = True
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


def _epsilon_matters(adam: torch.optim.Optimizer) -> bool:
    """Whether the first step would have been noticeably shorter."""
    length = difference = 0.0
    for group in adam.param_groups:
        eps = group["eps"]
        if eps > _LARGE_EPSILON:
            return True
        for weight in group["params"]:
            if weight.grad is not None:
                size = (weight.grad + group["weight_decay"] * weight.detach()).abs()
                now, then = (
                    size / (size + eps),
                    size / (size + eps / (1 - group["betas"][1]) ** 0.5),
                )
                length += float(now.square().sum())
                difference += float((now - then).square().sum())
    return difference > _NOTICEABLE**2 * length


@habit(Change.ADAM_EPSILON, "Adam.step AdamW.step", at_maker=True, harmless=always)
def weighty_epsilon(call: Call) -> Remedies:
    """Beside these gradients it matters: scale it before each step."""
    adam = call.get(0)
    assert isinstance(adam, torch.optim.Optimizer)
    is_mended = call.place.is_wrapped_in(_OLD_EPSILON.name)
    if not adam.state and not is_mended and _epsilon_matters(adam):
        yield Result("with_old_eps({x})", helper=_OLD_EPSILON)


def _steps_a_stock_scheduler(call: Call) -> bool:
    kind = type(call.get(0))
    is_stock = kind.__module__ == StepLR.__module__ and kind is not ReduceLROnPlateau
    return is_stock and len(call.arguments) == 1 and not call.keywords


def _is_stepped_first(call: Call) -> bool:
    """Whether this is a scheduler's first step, and its optimizer has taken none yet."""
    scheduler = call.get(0)
    assert isinstance(scheduler, torch.optim.lr_scheduler.LRScheduler)
    if not _steps_a_stock_scheduler(call) or scheduler.last_epoch or hasattr(scheduler, "started"):
        return False
    module = call.place.script.module
    named = call.node((0,))
    if named and skips_first_step(module, module.statement(named), named):
        return False  # the codemod has put it under `if epoch > 0:`
    # A scheduler makes its optimizer note this, for torch's own warning about their order.
    return not getattr(scheduler.optimizer, "_opt_called", False)


@habit(Change.SCHEDULER_START, "LRScheduler.step", harmless=_steps_a_stock_scheduler)
def stepped_first(call: Call) -> Remedies:
    """Skip the first step."""
    if _is_stepped_first(call) and not isinstance(call.get(0), CosineAnnealingWarmRestarts):
        yield _START_EPOCH


@habit(Change.RESTARTS_START, "LRScheduler.step", harmless=_steps_a_stock_scheduler)
def restarts_stepped_first(call: Call) -> Remedies:
    """Skip the first step."""
    if _is_stepped_first(call) and isinstance(call.get(0), CosineAnnealingWarmRestarts):
        yield _START_EPOCH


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
    for weight in weights if isinstance(weights, list | tuple) else ():
        if weight.grad is not None and weight.grad.isnan().any():
            yield Report()
            return


def _reads_step(call: Call) -> bool:
    return type(call.get(0)) is dict and type(call.get(1)) is str and call.get(1) == "step"


def _reads_count(call: Call) -> bool:
    state = call.get(0)
    return _reads_step(call) and isinstance(state, dict) and type(state.get("step")) is int


@habit(Change.STEP_COUNT, "getitem", harmless=_reads_count)
def step_count(call: Call) -> Remedies:
    """Write `int(...)`."""
    state, place = call.get(0), call.place
    if not _reads_step(call) or not isinstance(state, dict) or _MOMENTS.isdisjoint(state):
        return
    is_cast = last_name(getattr(place.parent, "func", None)) in ("int", "float")
    is_updated = isinstance(getattr(place.node, "ctx", None), ast.Store)
    if torch.is_tensor(state["step"]) and not (is_cast or is_updated or call.next_step):
        yield Result("int({x})")
