"""Tries each kernel against its plain form before its first use."""

import functools
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from typing import NamedTuple

import torch
from torch import Tensor

from migrate.errors import MigrateError, MigrateWarning
from migrate.shims.ops import operators
from migrate.shims.ops.plain import (
    correlation,
    deformable,
    nearest,
    nms,
    roi_align,
    roi_crop,
    roi_pool,
    warp,
)


class Trial(NamedTuple):
    """The two forms of an op, and its arguments.

    Of those, a `torch.Size` stands for random values in the dtype that is tried, which get a
    gradient if the op has one. A list stands for a tensor with these values.
    """

    kernel: Callable[..., Tensor]
    plain: Callable[..., Tensor]
    arguments: tuple[object, ...]


def _random(*shape: int) -> torch.Size:
    return torch.Size(shape)


_MAPS = _random(2, 4, 6, 7)
_ROIS = [[0, 1.0, 2, 9, 7], [1, -3, 0.6, 5.5, 14], [1, 20, 20, 30, 30]]
_CROPS = [[0.1, 0.2, 0.9, 0.7], [-0.2, 0.5, 0.6, 1.3]]
_BOXES = [[x % 7 * 3.0, x % 5 * 3, x % 7 * 3 + 9 + x % 3, x % 5 * 3 + 9] for x in range(70)]
_OFFSET, _MASK, _WEIGHT = _random(2, 4, 7, 9), _random(2, 2, 7, 9), _random(3, 4, 2, 1)
_WINDOW = (1, 1), (1, 1), (1, 1), 1

TRIALS = {
    "roi_pool": Trial(operators.roi_pool, roi_pool.roi_pool, (_MAPS, _ROIS, (2, 3), 0.5)),
    "ps_roi_pool": Trial(
        operators.ps_roi_pool, roi_pool.ps_roi_pool, (_MAPS, _ROIS, (2, 2), 0.5, 2)
    ),
    "roi_align": Trial(operators.roi_align, roi_align.roi_align, (_MAPS, _ROIS, (2, 3), 0.5, 0)),
    "roi_align_corners": Trial(
        operators.roi_align_corners, roi_align.roi_align_corners, (_MAPS, _ROIS, (2, 3), 0.5)
    ),
    "crop_and_resize": Trial(
        operators.crop_and_resize, roi_crop.crop_and_resize, (_MAPS, _CROPS, [1, 0], (2, 3), 2.0)
    ),
    "roi_crop": Trial(
        operators.roi_crop, roi_crop.roi_crop, (_MAPS, [[[box[:2], box[2:]]] for box in _CROPS])
    ),
    "deform_conv2d": Trial(
        operators.deform_conv2d, deformable.deform_conv2d, (_MAPS, _OFFSET, None, _WEIGHT, *_WINDOW)
    ),
    "modulated_deform_conv2d": Trial(
        operators.deform_conv2d,
        deformable.deform_conv2d,
        (_MAPS, _OFFSET, _MASK, _WEIGHT, *_WINDOW),
    ),
    "correlation": Trial(operators.correlate, correlation.correlate, (_MAPS, _MAPS, -2, 1, 2, 3)),
    "Resample2d": Trial(operators.warp, warp.warp, (_MAPS, _random(2, 2, 6, 7), True)),
    "nn_distance": Trial(operators.nearest, nearest.nearest, (_random(2, 5, 3), _random(2, 20, 3))),
    "nms": Trial(operators.suppress, nms.suppress, (_BOXES, 0.4, False)),
}

# As a share of the largest value. Products in float32 may be set to round as half precision does.
_TOLERANCES = {torch.float32: 2e-3, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def require_triton() -> bool:
    """Raises unless Triton is installed."""
    if find_spec("triton") is None:
        raise MigrateError(
            "MIGRATE_KERNELS=triton needs Triton. Install it, or unset the variable."
        )
    return True


def kernel_works(op: str, device: torch.device, dtype: torch.dtype) -> bool:
    """Whether the kernel builds, and gives what the plain form gives. If not, it warns once."""
    return _verdict(op, device, dtype)


# `torch.compile` calls these two, and does not trace them.
torch.compiler.assume_constant_result(require_triton)
torch.compiler.assume_constant_result(kernel_works)


@functools.cache
def _verdict(op: str, device: torch.device, dtype: torch.dtype) -> bool:
    # A new thread is outside the caller's autocast, inference mode, checkpoint or tracing.
    with ThreadPoolExecutor(1) as thread:
        failure = thread.submit(compare, op, device, dtype).exception()
    if failure is not None:
        cause = " ".join(str(failure).split())[-200:]
        warnings.warn(
            f"{op} runs in plain torch, which is slower, since its Triton kernel failed a trial on "
            f"{device} ({type(failure).__name__}: {cause}). MIGRATE_KERNELS=torch skips the trial.",
            MigrateWarning,
            stacklevel=5,
        )
    return failure is None


def compare(op: str, device: torch.device, dtype: torch.dtype) -> None:
    """Raises unless both forms agree on a tiny input, forward and backward."""
    trial = TRIALS[op]
    expected = results(trial.plain, trial.arguments, torch.device("cpu"), torch.float32)
    actual = results(trial.kernel, trial.arguments, device, dtype)
    for got, wanted in zip(actual, expected, strict=True):
        most = _TOLERANCES[dtype] * float(wanted.abs().max()) if wanted.is_floating_point() else 0
        torch.testing.assert_close(got.to(wanted), wanted, rtol=0, atol=most)


def results(
    form: Callable[..., Tensor],
    arguments: tuple[object, ...],
    device: torch.device,
    dtype: torch.dtype,
) -> list[Tensor]:
    """The output and the gradients. The values are the same in every dtype."""
    generator = torch.Generator().manual_seed(0)

    def random(shape: torch.Size) -> Tensor:
        sixteenths = torch.randint(-32, 33, shape, generator=generator, device="cpu")
        return sixteenths.to(device, dtype) / 16

    given, graded = list(arguments), []
    for i, argument in enumerate(arguments):
        if isinstance(argument, torch.Size):
            graded.append(random(argument).requires_grad_())
            given[i] = graded[-1]
        elif isinstance(argument, list):
            values = torch.tensor(argument, device=device)
            given[i] = values.float() if values.is_floating_point() else values
    output = form(*given)
    if not output.is_floating_point():
        return [output]
    # The device's own autograd thread may be the one that is waiting for this trial.
    with torch.autograd.set_multithreading_enabled(False):
        return [output.detach(), *torch.autograd.grad(output, graded, random(output.shape))]
