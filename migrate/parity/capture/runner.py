"""A model that runs in this process, and the variants in which it is run."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from migrate.numerics.seeding import seeded
from migrate.numerics.tolerances import PERTURBATION
from migrate.parity.capture.devices import IndexGuard, full_precision, on_gpu
from migrate.parity.capture.nested import map_tensors, numbers_as_tensors, tensors_in
from migrate.parity.capture.plain_calls import as_plain_calls
from migrate.parity.capture.trace import Inputs
from migrate.shims.base import Shim
from migrate.shims.values import Value, forget_within, is_table

_CPU = torch.device("cpu")


class Variant:
    """What happens to every tensor on its way into a model."""

    def __init__(self, *, wide: bool = False, perturbation_seed: int | None = None) -> None:
        self.wide = wide
        self.is_repeatable = perturbation_seed is None
        self.is_plain = self.is_repeatable and not wide
        self._noise = (
            None if perturbation_seed is None else torch.Generator().manual_seed(perturbation_seed)
        )

    def __call__(self, tensor: Tensor) -> Tensor:
        if not tensor.is_floating_point():
            return tensor
        if self._noise is not None:
            factors = 1 + PERTURBATION * torch.randn(tensor.shape, generator=self._noise)
            # Whole numbers may be ids.
            tensor = tensor.where(tensor == tensor.round(), tensor * factors.to(tensor))
        return tensor.double() if self.wide else tensor


@dataclass
class Side:
    module: nn.Module
    device: torch.device = _CPU
    # What is called in the module's place, such as its compiled form.
    runner: Callable[..., Value] | None = None
    is_compiled: bool = False
    # Whether a list is spread over the arguments, whatever the signature says.
    spreads_lists: bool = False

    @contextmanager
    def running(self, train: bool, variant: Variant) -> Iterator[None]:
        def change(tensor: Tensor) -> Tensor:
            return variant(tensor).to(self.device)

        is_gpu = self.device.type == "cuda"
        with ExitStack() as stack:
            stack.enter_context(temporary_state(self.module, train, change))
            stack.enter_context(full_precision())
            if is_gpu:
                stack.enter_context(on_gpu(self.module, self.device, train))
            # Compiled code runs as it is. It has passed as eager code by then.
            if not self.is_compiled:
                stack.enter_context(as_plain_calls())
            if is_gpu and not self.is_compiled:
                stack.enter_context(IndexGuard())
            yield

    def random_state(self) -> list[bytes]:
        """It changes whenever the model draws from torch's generators."""
        states = [torch.get_rng_state()]
        if self.device.type == "cuda":
            states.append(torch.cuda.get_rng_state(self.device))
        return [state.numpy().tobytes() for state in states if state is not None]

    def output(self, inputs: Inputs) -> list[Tensor]:
        """One plain forward pass."""
        with self.running(inputs.train, variant := Variant()), torch.no_grad():
            return tensors_in(self.call(map_tensors(self.placed, inputs.input), inputs, variant))

    def placed(self, tensor: Tensor) -> Tensor:
        """A private copy, on the model's device and in the type of its parameters."""
        types = {p.dtype for p in self.module.parameters() if p.is_floating_point()}
        dtype = types.pop() if len(types) == 1 and tensor.is_floating_point() else tensor.dtype
        return tensor.detach().to(self.device, dtype, copy=True)

    def call(self, x: Value, inputs: Inputs, variant: Variant) -> Value:
        if inputs.target is not None:
            args = [x, map_tensors(lambda t: self.placed(variant(t)), inputs.target)]
        else:
            is_spread = is_table(x) and not inputs.is_for_criterion
            args = x if is_spread and (self.spreads_lists or _takes_several(self.module)) else [x]
        run = self.module if self.runner is None else self.runner
        return numbers_as_tensors(run(*args))


class Wrapped(nn.Module):
    """A function, or an autograd Function, as a module."""

    def __init__(self, function: Any) -> None:
        super().__init__()
        self.name = getattr(function, "__name__", type(function).__name__)
        self.forward = function.apply if is_autograd_function(function) else function


def is_autograd_function(value: Any) -> bool:
    kind = value if isinstance(value, type) else type(value)
    return issubclass(kind, torch.autograd.Function)


def class_name(module: nn.Module) -> str:
    return module.name if isinstance(module, Wrapped) else type(module).__name__


def _takes_several(module: nn.Module) -> bool:
    """Whether a list input is spread over the arguments."""
    if isinstance(module, Shim):
        return False
    try:
        parameters = inspect.signature(module.forward).parameters.values()
    except ValueError:
        return True
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return len(positional) > 1 or any(p.kind is p.VAR_POSITIONAL for p in parameters)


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
        forget_within(nn.ModuleList([model]))
        with seeded():
            yield
    finally:
        for tensor, data in saved:
            tensor.data = data
        for module, buffers in slots:
            for name, buffer in buffers.items():
                module._buffers[name] = buffer
        for module, mode in modes:
            module.training = mode
        forget_within(nn.ModuleList([model]))
