"""A stand-in for a CUDA device that computes on the CPU and enforces CUDA's placement rules.

Inside `pretend_gpu()`, tensors can be moved to "cuda". They keep real values, report that device,
and raise as PyTorch would when they meet a CPU tensor or are read as a NumPy array.
"""

import os
import sys
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda", 0)
# These take tensors of several devices.
MIXING = {
    *("copy_", "__set__", "_has_compatible_shallow_copy_type", "view_as", "reshape_as"),
    *("expand_as", "is_same_size", "grad", "backward", "result_type", "is_set_to", "resize_as_"),
}
INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}
WAITING = {
    *("_local_scalar_dense", "nonzero", "masked_select", "equal", "allclose", "_unique2"),
    *("unique_dim", "bincount"),
}
# CUDA has no kernels for these on whole numbers.
FLOATS_ONLY = {"mm", "bmm", "addmm", "baddbmm", "mv", "addmv", "dot", "convolution", "avg_pool2d"}


def on_gpu(value):
    with torch._C.DisableTorchFunction():
        return (
            isinstance(value, Tensor)
            and value.layout == torch.strided
            and getattr(value.untyped_storage(), "pretends", False)
        )


def marked(result, pretends=True):
    with torch._C.DisableTorchFunction():
        for value in tree_leaves(result):
            if isinstance(value, Tensor) and value.layout == torch.strided and not value.is_meta:
                value.untyped_storage().pretends = pretends
    return result


def is_gpu(device):
    return isinstance(device, str | torch.device) and torch.device(device).type == "cuda"


def caller():
    frame = sys._getframe(1)
    while "/torch/" in frame.f_code.co_filename or frame.f_code.co_filename == __file__:
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


class Spreading(TorchDispatchMode):
    """What is computed from a tensor on the device is on the device."""

    def __init__(self, log):
        super().__init__()
        self.log = log

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        given = [value for value in tree_leaves((args, kwargs)) if on_gpu(value)]
        name = func.overloadpacket.__name__
        if not given or name == "copy_":
            return result
        if name in FLOATS_ONLY and not given[0].is_floating_point():
            raise RuntimeError(f"{name} is not implemented on CUDA for {given[0].dtype}")
        if name in WAITING or (name == "repeat_interleave" and not (kwargs or {})):
            self.log["wait", name, caller()] += 1
        return marked(result)


class Placing(TorchFunctionMode):
    def __init__(self, log):
        super().__init__()
        self.log = log

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        first = args[0] if args else None
        if isinstance(func, torch._ops.OpOverload):
            # A step inside one of PyTorch's own backward formulas.
            return func(*args, **kwargs)
        if name == "__get__":
            answers = {"device": GPU, "is_cuda": True, "is_cpu": False}
            field = getattr(func.__self__, "__name__", "")
            return answers[field] if field in answers and on_gpu(first) else func(*args)
        if name == "__deepcopy__":
            return marked(func(*args), on_gpu(first))
        if name in ("to", "cuda", "cpu", "type_as"):
            return self.move(name, first, args[1:], kwargs)
        if name in ("numpy", "__array__") and on_gpu(first):
            self.fail("can't convert a cuda:0 tensor to numpy")
        if name == "tolist" and on_gpu(first):
            self.log["wait", name, caller()] += 1
        if kwargs.get("device") is not None:
            wanted = is_gpu(kwargs["device"])
            kwargs["device"] = "cpu" if wanted else kwargs["device"]
            if wanted and kwargs.get("generator") is not None:
                self.fail("expected a 'cuda' generator but found 'cpu'")
            result = func(*args, **kwargs)
            return result if on_gpu(result) == wanted else marked(result.clone(), wanted)
        tensors = [v for v in tree_leaves((args, kwargs)) if isinstance(v, Tensor)]
        if name in INDEXING:
            # A CPU index may pick from a tensor on the device, and a slice may be copied across.
            if not on_gpu(first) and any(on_gpu(i) and i.dim() for i in tree_leaves(args[1])):
                self.fail("indices should be on the CPU, like the indexed tensor")
        elif name not in MIXING and any(map(on_gpu, tensors)):
            in_place = name.endswith("_") and not name.endswith("__") and not on_gpu(tensors[0])
            if in_place or any(not on_gpu(t) and t.dim() and not t.is_meta for t in tensors):
                self.fail(f"{name}: expected all tensors on one device, found cuda:0 and cpu")
            if kwargs.get("generator") is not None:
                self.fail("expected a 'cuda' generator but found 'cpu'")
        result = func(*args, **kwargs)
        if name == "grad":
            for gradient, source in zip(result, tree_leaves(args[1]), strict=False):
                if gradient is not None and on_gpu(source) and not on_gpu(gradient):
                    marked(gradient)
        return result

    def fail(self, message):
        self.log["error", message, caller()] += 1
        raise RuntimeError(message)

    def move(self, name, tensor, args, kwargs):
        copy = kwargs.pop("copy", False)
        if name in ("cuda", "cpu"):
            device, dtype = name, None
        elif args and isinstance(args[0], Tensor):
            device, dtype = GPU if on_gpu(args[0]) else args[0].device, args[0].dtype
        else:
            device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        wanted = on_gpu(tensor) if device is None else is_gpu(device)
        copy = copy or wanted != on_gpu(tensor)
        result = tensor.to("cpu" if wanted else device or tensor.device, dtype, copy=copy)
        return marked(result, wanted)


@contextmanager
def pretend_gpu():
    """Gives a count of the errors and the waits for the device, each with its place."""
    log = Counter()
    placing, run_backward = Placing(log), torch.autograd._engine_run_backward

    def backward(*args, **kwargs):
        with placing:
            return run_backward(*args, **kwargs)

    patches = {
        "torch.autograd._engine_run_backward": backward,
        "torch.cuda._lazy_init": lambda: None,
        "torch.cuda.device": lambda device: nullcontext(),
        "torch.cuda.manual_seed": lambda seed: None,
        "torch.cuda.get_rng_state": lambda device="cuda": None,
        "torch.cuda.set_rng_state": lambda state, device="cuda": None,
        "torch.backends.cudnn.is_acceptable": lambda tensor: False,
    }
    with ExitStack() as stack:
        for name, value in patches.items():
            stack.enter_context(mock.patch(name, value))
        stack.enter_context(mock.patch.dict(os.environ, MIGRATE_KERNELS="torch"))
        with Spreading(log), placing:
            yield log
