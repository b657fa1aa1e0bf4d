"""Ends a script after some steps of its optimizers."""

from collections.abc import Callable

from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)


def stop_after(steps: int, on_stop: Callable[[], None]) -> None:
    """Exit with status 0 at the first module call or step that follows the last step.

    So the rest of that iteration still runs, and the losses are usually printed there.
    """
    taken = 0
    stepping: list[Optimizer] = []  # one optimizer may step another

    def stop(*_: object) -> None:
        if taken >= steps:
            on_stop()
            raise SystemExit(0)

    def begin(optimizer: Optimizer, *_: object) -> None:
        stop()
        stepping.append(optimizer)

    def count(*_: object) -> None:
        nonlocal taken
        stepping.pop()
        taken += not stepping
        if taken == steps:
            register_module_forward_pre_hook(stop)

    register_optimizer_step_pre_hook(begin)
    register_optimizer_step_post_hook(count)
