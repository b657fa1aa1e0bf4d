"""Chooses between an op's kernel and its plain form."""

import math
import os

import torch
from torch import Tensor
from torch.autograd import forward_ad

from migrate.errors import MigrateError

KERNEL_DTYPES = (torch.float32, torch.float16, torch.bfloat16)


def takes_kernel(op: str, *tensors: Tensor) -> bool:
    """Whether this call of a public op goes to its kernel. The features come first."""
    forced = os.environ.get("MIGRATE_KERNELS", "")
    if forced not in ("", "torch", "triton"):
        raise MigrateError(
            f"MIGRATE_KERNELS is {forced!r}. Set it to torch or triton, or unset it."
        )
    if forced == "torch" or not (forced or tensors[0].is_cuda):
        return False
    device = tensors[0].device
    for tensor in tensors:
        if tensor.dtype not in KERNEL_DTYPES or tensor.device != device:
            return False
        if math.prod(tensor.shape[1:]) >= 2**31:  # offsets within one image have 32 bits
            return False
    if _needs_plain_torch(tensors):
        return False

    # It imports torch's compiler, which takes a second.
    from migrate.shims.ops.trial import kernel_works, require_triton

    if forced:
        return require_triton()
    return kernel_works(op, device, tensors[0].dtype)


def _needs_plain_torch(tensors: tuple[Tensor, ...]) -> bool:
    """Whether something is at work that the kernels cannot serve.

    Their gradients are summed in any order, and they have no rules for ONNX, for TorchScript's
    tracer, for `torch.func` or for forward-mode derivatives.
    """
    if torch.are_deterministic_algorithms_enabled() or torch._C._are_functorch_transforms_active():
        return True
    if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        return True
    if torch.compiler.is_compiling():
        return torch.onnx.is_in_onnx_export()
    return any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors)
