"""Intercepts the calls of layers, and repeats one on other tensors than the model gave it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from migrate.parity.capture.nested import tensors_in, with_tensors
from migrate.shims.values import Value


class Attempt:
    def __init__(self, run: Callable[..., Value], arguments: Any, given: list[Tensor]) -> None:
        """`arguments` is `(args, kwargs)`, and `given` takes the place of the tensors in it."""
        self.originals = dict(zip(given, tensors_in(arguments), strict=True))
        self.error: Exception | None = None
        self._value: Value = None
        versions = [x._version for x in given]
        args, kwargs = with_tensors(arguments, given)
        try:
            self._value = run(*args, **kwargs)
        except Exception as error:
            self.error = error
        self.outputs = tensors_in(self._value)
        self._changed = [x for x, old in zip(given, versions, strict=True) if x._version != old]

    def is_idle(self) -> bool:
        """Whether the layer only handed on what it was given."""
        return not self._changed and all(y in self.originals for y in self.outputs)

    def pretend(self, outputs: list[Tensor]) -> None:
        """Supply the outputs of a call that failed."""
        self.outputs, self._value = outputs, outputs[0] if len(outputs) == 1 else outputs

    def result(self, outputs: list[Tensor]) -> Value:
        """What the layer returned, with these tensors. If it worked in place, so does this."""
        replaced = dict(zip(self.outputs, outputs, strict=True))
        for given in self._changed:
            original, content = self.originals[given], replaced.get(given, given)
            if original.shape == content.shape:
                original.copy_(content)
                outputs = [original if y is content else y for y in outputs]
        return with_tensors(self._value, outputs)


def in_place_of(tensor: Tensor, content: Tensor) -> Tensor:
    """A copy of `content` with the type, the device and, if it can, the strides of `tensor`."""
    if tensor.shape == content.shape:
        return torch.empty_like(tensor).copy_(content)
    return tensor.new_empty(content.shape).copy_(content)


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
