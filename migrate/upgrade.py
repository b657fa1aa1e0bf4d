"""Brings modules that an old PyTorch pickled whole up to date."""

import inspect
import weakref
from collections.abc import Mapping
from typing import Any, TypeVar
from unittest.mock import patch

import torch
from torch import nn

T = TypeVar("T")

# Arguments that a constructor takes and does not keep.
_NOT_KEPT = ("device", "dtype", "bias", "size_average", "reduce")
_LINEAR_MODES = ("linear", "bilinear", "trilinear")


def load_upgraded(*arguments: Any, **options: Any) -> Any:
    """`torch.load` with the same arguments, and then `upgrade_module`.

    Old recurrent layers fail inside `torch.load` itself, so they are mended as they are read.
    """
    restore = vars(nn.RNNBase)["__setstate__"]

    def restore_old(module: nn.RNNBase, state: dict[str, Any]) -> None:
        restore(module, {"_flat_weights": [], **state})

    with patch.object(nn.RNNBase, "__setstate__", restore_old):
        return upgrade_module(torch.load(*arguments, **options))


def upgrade_module(loaded: T) -> T:
    """Give each module in what `torch.load` returned the attributes that torch reads today.

    The modules may be inside lists, tuples and dicts. They are changed in place, and keep the
    behaviour that they had. Anything else is returned as it is.
    """
    pending: list[Any] = [loaded]
    seen: set[int] = set()
    while pending:
        if id(item := pending.pop()) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, nn.Module):
            _keep_old_behaviour(item)
            _add_later_settings(item)
            pending += vars(item).values()
        elif isinstance(item, Mapping):
            pending += item.values()
        elif isinstance(item, list | tuple):
            pending += item
    return loaded


def _keep_old_behaviour(module: nn.Module) -> None:
    """Where today's default is not what the old release did, or there is no default."""
    state = vars(module)
    if isinstance(module, nn.UpsamplingBilinear2d | nn.UpsamplingNearest2d):  # 0.1 had no modes
        state.setdefault(
            "mode", "nearest" if isinstance(module, nn.UpsamplingNearest2d) else "bilinear"
        )
    if isinstance(module, nn.Upsample):
        state.setdefault("align_corners", True if module.mode in _LINEAR_MODES else None)
        if "recompute_scale_factor" not in state:
            state["recompute_scale_factor"] = True if module.scale_factor else None
    elif isinstance(module, nn.modules.loss._Loss):
        reduced = "mean" if state.get("size_average", True) else "sum"
        reduction = state.get("reduction", reduced if state.get("reduce", True) else "none")
        state["reduction"] = "mean" if reduction == "elementwise_mean" else reduction
    elif isinstance(module, nn.modules.batchnorm._NormBase):
        _normalisation(module)
    elif isinstance(module, nn.modules.conv._ConvNd):
        padding = [side for side in reversed(module.padding) for _ in range(2)]
        state.setdefault("_reversed_padding_repeated_twice", padding)
    elif isinstance(module, nn.RNNBase):
        _recurrent(module)
    elif isinstance(module, nn.RNNCellBase):
        state.setdefault("bias", module.bias_ih is not None)
    elif isinstance(module, nn.DataParallel):
        # Without a GPU it calls its module directly, as a new one does.
        devices = [i for i in module.device_ids if i < torch.cuda.device_count()]
        module.device_ids = devices
        if devices:
            state.setdefault("src_device_obj", torch.device("cuda", devices[0]))


def _normalisation(module: nn.modules.batchnorm._NormBase) -> None:
    state = vars(module)
    if "track_running_stats" not in state:
        # In 0.3 an instance norm kept running statistics, and used them only when told to.
        is_instance = isinstance(module, nn.modules.instancenorm._InstanceNorm)
        state["track_running_stats"] = not is_instance or state.get("_use_running_stats", False)
        if not module.track_running_stats:
            module.running_mean = module.running_var = None
    if not hasattr(module, "num_batches_tracked"):
        mean = module.running_mean
        count = None if mean is None else torch.zeros((), dtype=torch.long, device=mean.device)
        module.register_buffer("num_batches_tracked", count)


def _recurrent(module: nn.RNNBase) -> None:
    state = vars(module)
    state.setdefault("proj_size", 0)
    names = state.setdefault("_flat_weights_names", [n for row in module._all_weights for n in row])
    if not state.get("_flat_weights"):
        state["_flat_weights"] = [getattr(module, name, None) for name in names]
    weights = module._flat_weights
    state["_flat_weight_refs"] = [None if w is None else weakref.ref(w) for w in weights]


def _add_later_settings(module: nn.Module) -> None:
    """An argument that torch added later has the default that keeps the earlier behaviour."""
    for cls in type(module).__mro__:
        if cls.__module__.startswith("torch.nn.") and "__init__" in vars(cls):
            for name, parameter in inspect.signature(vars(cls)["__init__"]).parameters.items():
                is_setting = not name.startswith("_") and name not in _NOT_KEPT
                if (
                    is_setting
                    and parameter.default is not parameter.empty
                    and not hasattr(module, name)
                ):
                    vars(module)[name] = parameter.default
