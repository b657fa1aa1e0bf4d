"""Declares kernels, and launches them."""

import inspect
from collections.abc import Callable
from typing import TypeVar, cast

import torch
import triton
from torch import Tensor

from migrate.errors import MigrateError

# A fused multiply-add rounds once where the originals rounded twice, which moves the edges of bins.
OPTIONS = {"enable_fp_fusion": False}

Function = TypeVar("Function", bound=Callable[..., object])


def device_function(function: Function) -> Function:
    """Marks a function that kernels call."""
    return cast(Function, triton.jit(function))


class Kernel:
    """A Triton kernel. Its arguments are tensors, then numbers, then constants in capitals.

    Triton would compile it anew whenever a size became 1 or a multiple of 16, and a detector's
    sizes change with each image. So it is specialised on its constants alone.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        varying = [name for name in inspect.signature(function).parameters if name.islower()]
        self.function = triton.jit(function, do_not_specialize=varying)

    def launch(
        self,
        grid: tuple[int, ...],
        first: Tensor,
        *arguments: Tensor | float,
        warps: int = 4,
        **constants: int | str,
    ) -> None:
        """Runs it on the device and the current stream of the `first` tensor."""
        if not first.is_cuda and isinstance(self.function, triton.JITFunction):
            raise MigrateError(
                f"MIGRATE_KERNELS=triton needs CUDA tensors, but got one on {first.device}. "
                "Unset it, or start Python with TRITON_INTERPRET=1 as well."
            )
        if 0 in grid:
            return
        with torch.cuda.device_of(first):
            self.function[grid](first, *arguments, **constants, num_warps=warps, **OPTIONS)


def blocks(count: int, length: int) -> int:
    """How many blocks of that length cover `count` items."""
    return (count + length - 1) // length
