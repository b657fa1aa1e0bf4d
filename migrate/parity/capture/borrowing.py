"""Changes to a model that last only for one pass, since the model may be the user's own."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

# Gets the module, a function that calls it, and the call's arguments.
Interceptor = Callable[[nn.Module, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


@contextmanager
def intercepted(modules: Iterable[nn.Module], interceptor: Interceptor) -> Iterator[None]:
    """Route every call of these modules through `interceptor`.

    Hooks would not do: they cannot skip a call, repeat it or survive its failure, and the
    module's own hooks have to count as part of it.
    """

    def call(module: nn.Module, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return interceptor(module, run, args, kwargs)

    modules = list(modules)
    for module in modules:
        vars(module)["_call_impl"] = partial(call, module, module._call_impl)
    try:
        yield
    finally:
        for module in modules:
            del vars(module)["_call_impl"]


@contextmanager
def temporary_state(
    model: nn.Module, train: bool, change: Callable[[Tensor], Tensor] = lambda tensor: tensor
) -> Iterator[None]:
    """Give the model a mode, a fresh state, a fixed seed and changed weights, and then undo it."""
    modes = [(module, module.training) for module in model.modules()]
    slots = [(module, dict(module._buffers)) for module in model.modules()]
    saved = [(tensor, tensor.data) for tensor in (*model.parameters(), *model.buffers())]
    try:
        for tensor, data in saved:
            tensor.data = change(data if isinstance(tensor, nn.Parameter) else data.clone())
        model.train(train)
        forget(model)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            yield
    finally:
        for tensor, data in saved:
            tensor.data = data
        for module, buffers in slots:
            for name, buffer in buffers.items():
                module._buffers[name] = buffer
        for module, mode in modes:
            module.training = mode
        forget(model)


def forget(model: nn.Module) -> None:
    method = getattr(model, "forget", None)
    # A hand-written LSTM may have a gate of that name.
    if method is None or isinstance(method, nn.Module | Tensor):
        for child in model.children():
            forget(child)
    else:
        method()
