"""A backward function gets no graph from the forward one, so it runs the op again."""

from collections.abc import Callable

import torch
from torch import Tensor


def gradients(op: Callable[..., Tensor], grad_output: Tensor, *inputs: Tensor) -> list[Tensor]:
    """The gradient of `op(*inputs)` for each input."""
    if not grad_output.numel():
        return [torch.zeros_like(given) for given in inputs]
    with torch.enable_grad():
        leaves = [given.detach().requires_grad_() for given in inputs]
        found = torch.autograd.grad(op(*leaves), leaves, grad_output, materialize_grads=True)
    return [gradient.contiguous() for gradient in found]
