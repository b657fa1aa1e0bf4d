"""The settings under which a model runs on a device. Each is undone afterwards."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from migrate.parity.capture.nested import map_tensors, tensors_in

# On CUDA these assert on their integer arguments, or on probabilities, inside the kernel.
_TAKE_INDICES = {
    *("__getitem__", "__setitem__", "index_put", "index_select", "index_add", "index_copy"),
    *("index_fill", "gather", "scatter", "scatter_add", "scatter_reduce", "take", "take_along_dim"),
    *("embedding", "embedding_bag", "one_hot", "nll_loss", "cross_entropy", "multi_margin_loss"),
    *("multilabel_margin_loss", "max_unpool1d", "max_unpool2d", "max_unpool3d"),
}
_TAKE_PROBABILITIES = {"binary_cross_entropy", "multinomial", "bernoulli"}


class IndexGuard(TorchFunctionMode):
    """Tries indexing on CPU copies first, so that a bad index raises an ordinary error.

    On a GPU it would trip a device-side assert, after which the process cannot use CUDA again.
    Ids that count from 1 are the commonest fault of a port, and pairing tries them on purpose.
    """

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Iterable[type],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        name = name if name.startswith("__") else name.removesuffix("_")
        if name in _TAKE_PROBABILITIES or (name in _TAKE_INDICES and _has_indices(args, kwargs)):
            cpu_args, cpu_kwargs = map_tensors(_cpu_copy, (args, kwargs))
            with torch.random.fork_rng(devices=[]):
                func(*cpu_args, **cpu_kwargs)
        return func(*args, **kwargs)


def _has_indices(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return any(x.dtype in (torch.int64, torch.int32) for x in tensors_in((args, kwargs)))


def _cpu_copy(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", copy=True)


@contextmanager
def on_gpu(module: nn.Module, device: torch.device, train: bool) -> Iterator[None]:
    """Make `device` the current one, with a fixed seed."""
    cudnn: Any = torch.backends.cudnn
    was_enabled = cudnn.enabled
    try:
        # cuDNN's recurrent layers have a backward pass only in training mode.
        if not train and any(isinstance(layer, nn.RNNBase) for layer in module.modules()):
            cudnn.enabled = False
        with torch.random.fork_rng(devices=[device]), torch.cuda.device(device):
            torch.cuda.manual_seed(0)
            yield
    finally:
        cudnn.enabled = was_enabled


@contextmanager
def full_precision() -> Iterator[None]:
    """Turn TF32 and bfloat16 kernels off: they keep 10 or 7 bits where the old runtimes kept 23.

    torch has two sets of switches, and reading an older one raises once they disagree. So both
    are set.
    """
    backends: Any = torch.backends
    owners = []
    if hasattr(backends, "fp32_precision"):
        cudnn, mkldnn = backends.cudnn, backends.mkldnn
        owners = [backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv]
    precisions = [owner.fp32_precision for owner in owners]
    matmul = _older_switch(torch.get_float32_matmul_precision, default="highest")
    allow_tf32 = _older_switch(lambda: backends.cudnn.allow_tf32, default=True)
    try:
        torch.set_float32_matmul_precision("highest")
        backends.cudnn.allow_tf32 = False
        for owner in owners:
            owner.fp32_precision = "ieee"
        yield
    finally:
        torch.set_float32_matmul_precision(matmul)
        backends.cudnn.allow_tf32 = allow_tf32
        for owner, precision in zip(owners, precisions, strict=True):
            # "none" inherits the general setting, which is what most of them did.
            owner.fp32_precision = "none"
            if owner.fp32_precision != precision:
                owner.fp32_precision = precision


def _older_switch(read: Callable[[], Any], default: Any) -> Any:
    try:
        return read()
    except RuntimeError:
        return default
