"""What translations may call. Each is copied into the code that needs it."""

from typing import Any

import torch


def round_away(x: torch.Tensor) -> torch.Tensor:
    """Halves go away from zero, as in Torch7. `torch.round` takes them to the even number."""
    return (x.abs() + 0.5).floor() * x.sign()


class Pass:
    """One call of an inner layer, kept so that a hand-written backward can go through it."""

    def __init__(self, layer: torch.nn.Module, x: Any, *target: Any) -> None:
        self.layer = layer
        self.input = self.each(lambda x: x.detach().requires_grad_(x.is_floating_point()), x)
        with torch.enable_grad():
            self.result = layer(self.input, *target)
        self.output = self.each(torch.Tensor.detach, self.result)

    def each(self, function: Any, value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return [self.each(function, item) for item in value]
        return function(value) if torch.is_tensor(value) else value

    def total(self, result: Any, grad: Any) -> Any:
        if isinstance(result, (list, tuple)):
            return sum(
                self.total(y, g) for y, g in zip(result, grad, strict=False) if g is not None
            )
        return result if grad is None else (result * grad.reshape_as(result)).sum()

    def input_gradient(self, grad: Any) -> Any:
        def gradient(x: Any) -> Any:
            if not (x.requires_grad and total.requires_grad):
                return torch.zeros_like(x)
            return torch.autograd.grad(total, x, retain_graph=True, materialize_grads=True)[0]

        with torch.enable_grad():
            total = self.total(self.result, grad)
        return self.each(gradient, self.input)

    def add_gradients(self, totals: dict[Any, Any], grad: Any, scale: float = 1) -> None:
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


HELPERS: dict[str, Any] = {"round_away": round_away, "Pass": Pass}
