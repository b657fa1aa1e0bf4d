"""Lets a script that asks for a GPU run on a machine without one."""

import contextlib
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

_TYPES = ("Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")
_IDLE = ("set_device", "synchronize", "empty_cache", "init", "reset_peak_memory_stats")
_ZERO = ("current_device", "memory_allocated", "max_memory_allocated", "memory_reserved")


def stay_on_the_cpu() -> None:
    """From now on, `.cuda()` and its kin do nothing. With a GPU, this changes nothing.

    `torch.cuda.is_available()` stays false, so a script that asks takes its own way for the CPU.
    """
    if torch.cuda.is_available():
        return
    plain_load: Callable[..., object] = torch.load
    plain_default: Callable[..., None] = torch.set_default_tensor_type

    def stay(self: object, *_: object, **__: object) -> object:
        return self

    def load(f: str, map_location: object = None, *arguments: object, **options: object) -> object:
        return plain_load(f, "cpu", *arguments, **options)

    def data_parallel(module: nn.Module, inputs: object, *_: object, **options: object) -> object:
        named = options.get("module_kwargs")
        arguments = inputs if isinstance(inputs, tuple) else (inputs,)
        return module(*arguments, **(named if isinstance(named, dict) else {}))

    load.__module__ = plain_load.__module__
    stand_ins: list[tuple[object, str, object]] = [
        (torch.Tensor, "cuda", stay),
        (torch.Tensor, "pin_memory", stay),
        (nn.Module, "cuda", stay),
        (nn.parallel, "data_parallel", data_parallel),
        (torch, "load", load),
        (torch, "set_default_tensor_type", lambda kind: plain_default(_on_cpu(kind))),
        (torch.cuda, "get_device_name", lambda *_: "CPU"),
        (torch.cuda.device, "__init__", lambda *_, **__: None),
        (torch.cuda.device, "__enter__", contextlib.nullcontext().__enter__),
        (torch.cuda.device, "__exit__", contextlib.nullcontext().__exit__),
        *((torch.cuda, f"{kind}Tensor", getattr(torch, f"{kind}Tensor")) for kind in _TYPES),
        *((torch.cuda, name, lambda *_, **__: None) for name in _IDLE),
        *((torch.cuda, name, lambda *_, **__: 0) for name in _ZERO),
    ]
    for owner, name, stand_in in stand_ins:
        setattr(owner, name, stand_in)
    contextlib.ExitStack().enter_context(_OnCpu())  # and never left


def _on_cpu(value: object) -> object:
    """The CPU's counterpart of a device, or of the name of a type of tensor."""
    if isinstance(value, torch.device) and value.type == "cuda":
        return torch.device("cpu")
    if isinstance(value, str):
        return (
            "cpu" if value.partition(":")[0] == "cuda" else value.replace("torch.cuda.", "torch.")
        )
    return value


class _OnCpu(TorchFunctionMode):
    """Redirects `device=`, `.to(...)` and `.type(...)`."""

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: object,
        arguments: Sequence[object] = (),
        keywords: Mapping[str, object] | None = None,
    ) -> object:
        keywords = dict(keywords or {})
        if "device" in keywords:
            device = keywords["device"]
            keywords["device"] = "cpu" if isinstance(device, int) else _on_cpu(device)
        if keywords.get("pin_memory"):
            keywords["pin_memory"] = False
        if function in (torch.Tensor.to, torch.Tensor.type, torch._C._nn._parse_to):
            arguments = ["cpu" if type(value) is int else _on_cpu(value) for value in arguments]
        return function(*arguments, **keywords)
