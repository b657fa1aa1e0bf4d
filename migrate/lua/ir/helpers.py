"""What translations may call. Each is copied into the code that needs it."""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def round_away(x: Tensor) -> Tensor:
    """Round halves away from zero, as Torch7 did. `torch.round` takes them to the even number."""
    return x.trunc() + x.sign() * (x.frac().abs() >= 0.5)


def from_one(position: Tensor | float, size: int) -> int:
    """The index of a position that counts from 1. Python would take a 0 for the last one."""
    if not 1 <= int(position) <= size:
        raise IndexError(f"position {int(position)} is not between 1 and {size}")
    return int(position) - 1


def all_from_one(positions: Tensor, size: int) -> Tensor:
    """The indices of positions that count from 1."""
    indices = positions.long() - 1
    if ((indices < 0) | (indices >= size)).any():
        raise IndexError(f"a position is not between 1 and {size}")
    return indices


def resized(x: Tensor, *sizes: int) -> Tensor:
    """Torch7's `resize`: the elements keep their order, and here any new ones are zero."""
    return F.pad(x.flatten(), (0, math.prod(sizes) - x.numel())).view(sizes)


def guarded_sqrt(x: Tensor) -> Tensor:
    """The square root, with a slope of 0 and not infinity at 0."""
    return x.masked_fill(x == 0, 1).sqrt().masked_fill(x == 0, 0)


class OpenOrder(ValueError):
    """A result depends on which of several equal values comes first."""


def check_ties(matter: Tensor) -> None:
    """Torch7 put equal values in an order of its own. Delete this check to accept any order."""
    if matter.any():
        raise OpenOrder("the result depends on the order of equal values: see check_ties")


def neighbours(x: Tensor, dim: int) -> Tensor:
    """Whether each element equals the next one."""
    count = x.size(dim) - 1
    return x.narrow(dim, 0, count) == x.narrow(dim, 1, count)


def ranked(x: Tensor, dim: int, descending: bool = False, stable_up_to: int = 1) -> Tensor:
    """The sorted values. Torch7 kept equal ones in order only on an axis up to `stable_up_to`."""
    values = x.sort(dim=dim, descending=descending, stable=True).values
    if values.requires_grad and x.size(dim) > stable_up_to:
        ties = neighbours(values, dim)
        values.register_hook(lambda grad: check_ties(ties & ~neighbours(grad, dim)))
    return values


def ranking(
    x: Tensor, dim: int, first: int, count: int, descending: bool = False, stable_up_to: int = 1
) -> Tensor:
    """Where `count` of the sorted values were, from rank `first` on. All count from 0."""
    values, indices = x.detach().sort(dim=dim, descending=descending, stable=True)
    if x.size(dim) > stable_up_to:
        ties = neighbours(values, dim).movedim(dim, 0)
        check_ties(ties[max(first - 1, 0) : first + count])
    return indices.narrow(dim, first, count)


def overwritten(old: Tensor, new: Tensor) -> Tensor:
    """An input after a layer wrote into it. Torch7's other layers took it for unchanged, so its
    gradient goes straight to the old one."""
    return new.detach() + (old - old.detach()).nan_to_num(0.0)


def each_tensor(function: Callable[[Tensor], Tensor], value: object) -> object:
    """Apply a function to each tensor in nested lists and dicts."""
    if isinstance(value, dict):
        return {key: each_tensor(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [each_tensor(function, item) for item in value]
    return function(value) if isinstance(value, Tensor) else value


def from_cleared_sums(output: object, layer: torch.nn.Module) -> object:
    """The Lua overwrote or rescaled the sums of its gradients, which is right only from zero."""

    def check(_: Tensor) -> None:
        if any(p.grad is not None and p.grad.any() for p in layer.parameters()):
            raise ValueError("this layer's gradients cannot add up: call zero_grad() first")

    def watched(y: Tensor) -> Tensor:
        if y.requires_grad:
            y = y.view_as(y)
            y.register_hook(check)
        return y

    return each_tensor(watched, output)


class InnerCall:
    """One call of an inner layer, kept so that a hand-written backward can go through it."""

    def __init__(self, layer: torch.nn.Module, x: object, *target: object) -> None:
        self.layer = layer
        self.input = each_tensor(lambda x: x.detach().requires_grad_(x.is_floating_point()), x)
        with torch.enable_grad():
            self.result = layer(self.input, *target)
        self.output = each_tensor(Tensor.detach, self.result)

    def total(self, result: object, grad: object) -> Tensor:
        if isinstance(result, Sequence) and isinstance(grad, Sequence):
            pairs = zip(result, grad, strict=False)
            return sum((self.total(y, g) for y, g in pairs if g is not None), torch.zeros(()))
        output = torch.as_tensor(result)
        if isinstance(grad, Tensor):
            return (output * grad.reshape_as(output)).sum()
        return output

    def input_gradient(self, grad: object) -> object:
        def gradient(x: Tensor) -> Tensor:
            if not (x.requires_grad and total.requires_grad):
                return torch.zeros_like(x)
            return torch.autograd.grad(total, x, retain_graph=True, materialize_grads=True)[0]

        with torch.enable_grad():
            total = self.total(self.result, grad)
        return each_tensor(gradient, self.input)

    def add_gradients(self, totals: dict[Tensor, Tensor], grad: object, scale: float = 1) -> None:
        """Add the gradient of each of the layer's parameters to its entry in `totals`."""
        parameters = [p for p in self.layer.parameters() if p.requires_grad]
        with torch.enable_grad():
            total = self.total(self.result, grad) * scale
        if parameters and total.requires_grad:
            grads = torch.autograd.grad(
                total, parameters, retain_graph=True, materialize_grads=True
            )
            for parameter, found in zip(parameters, grads, strict=True):
                totals[parameter] = totals.get(parameter, 0) + found


HELPERS: dict[str, Callable[..., object]] = {
    "round_away": round_away,
    "from_one": from_one,
    "all_from_one": all_from_one,
    "resized": resized,
    "guarded_sqrt": guarded_sqrt,
    "OpenOrder": OpenOrder,
    "check_ties": check_ties,
    "neighbours": neighbours,
    "ranked": ranked,
    "ranking": ranking,
    "overwritten": overwritten,
    "each_tensor": each_tensor,
    "from_cleared_sums": from_cleared_sums,
    "InnerCall": InnerCall,
}
