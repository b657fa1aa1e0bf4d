"""Turns off what changes how a model is run, and not what it computes."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch.utils import checkpoint


@contextmanager
def as_plain_calls() -> Iterator[None]:
    """Each layer runs once, in Python, where it can be intercepted.

    Activation checkpointing would run layers again in the backward pass, with other dropout masks.
    Its two implementations are replaced, since ports import `checkpoint` itself by name.
    """
    reentrant = SimpleNamespace(apply=_call_once)
    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(checkpoint, "CheckpointFunction", reentrant))
        stack.enter_context(
            mock.patch.object(checkpoint, "_checkpoint_without_reentrant_generator", _do_nothing)
        )
        # Nothing is compiled unless the compiler was imported, which takes seconds.
        if "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance"):
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


def _call_once(function: Callable[..., Any], _preserve_rng_state: bool, *args: Any) -> Any:
    return function(*args)


def _do_nothing(*_: Any, **__: Any) -> Iterator[None]:
    yield
