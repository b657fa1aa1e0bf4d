"""Defaults and checks of layers, and of the functions behind them."""

import math
import pickle
from collections import OrderedDict
from collections.abc import Mapping

import numpy as np
import torch
from torch import nn

from migrate.audit.calls import Call
from migrate.audit.habits.registry import Remedies, always, habit
from migrate.audit.remedies import Convert, Helper, Option, Rename, Report
from migrate.audit.syntax import Key
from migrate.codemods.changes import Change
from migrate.codemods.rules.dotted_names import ADD_MODULE, EXPECT_OWN_KEYS

_BATCH_NORM_FOR_RANK = {2: "BatchNorm1d", 3: "BatchNorm1d", 4: "BatchNorm2d", 5: "BatchNorm3d"}
_BATCH_NORMS = "BatchNorm1d.forward BatchNorm2d.forward BatchNorm3d.forward"
# The name and position of each mask that ends up as `attn_mask`.
_ATTENTION_MASKS = {
    "multi_head_attention_forward": {"attn_mask": 16},
    "MultiheadAttention.forward": {"attn_mask": 5},
    "TransformerEncoderLayer.forward": {"src_mask": 1},
    "TransformerEncoder.forward": {"mask": 1},
    "TransformerDecoderLayer.forward": {"tgt_mask": 2, "memory_mask": 3},
    "TransformerDecoder.forward": {"tgt_mask": 2, "memory_mask": 3},
    "Transformer.forward": {"src_mask": 2, "tgt_mask": 3, "memory_mask": 4},
}
_POOLS = " ".join(f"{kind}_pool{rank}d" for kind in ("max", "avg") for rank in (1, 2, 3))
_POOL_LAYERS = " ".join(f"{k}Pool{rank}d.forward" for k in ("Max", "Avg") for rank in (1, 2, 3))


@habit(Change.UPSAMPLE_CORNERS, "interpolate upsample")
@habit(Change.UPSAMPLE_CORNERS, "Upsample.forward", at_maker=True)
def upsampled_corners(call: Call) -> Remedies:
    """Pass `align_corners=True`."""
    if "linear" in str(call.setting(3, "mode")) and call.setting(4, "align_corners") is None:
        yield Option("align_corners", "True", 4 if call.layer is None else 3)


def _has_scale(call: Call) -> bool:
    return call.setting(2, "scale_factor") is not None


@habit(Change.RECOMPUTED_SCALE, "interpolate upsample upsample_nearest", harmless=_has_scale)
@habit(
    Change.RECOMPUTED_SCALE,
    "Upsample.forward UpsamplingNearest2d.forward",
    at_maker=True,
    harmless=_has_scale,
)
def fractional_size(call: Call) -> Remedies:
    """Pass `recompute_scale_factor=True` to `interpolate` or `Upsample`."""
    image, scale = call.tensor(0, "input"), call.setting(2, "scale_factor")
    is_given = call.setting(5, "recompute_scale_factor") is not None
    if image is None or scale is None or is_given or call.setting(4, "align_corners"):
        return
    if np.any(np.array(image.shape[2:]) * np.asarray(scale) % 1):
        takes_it = call.name in ("interpolate", "Upsample.forward")
        yield Option("recompute_scale_factor", "True") if takes_it else Report()


@habit(Change.GRID_CORNERS, "grid_sample affine_grid")
def grid_corners(call: Call) -> Remedies:
    """Pass `align_corners=True`."""
    position = 4 if call.name == "grid_sample" else 2
    if call.get(position, "align_corners") is None:
        yield Option("align_corners", "True", position)


@habit(Change.DROPOUT_DEFAULT, "dropout dropout2d dropout3d")
def dropout_without_mode(call: Call) -> Remedies:
    """Pass `training=False` to keep that; the author probably meant `training=self.training`."""
    if call.get(2, "training") is None and "train" not in call.keywords:
        yield Option("training", "False")


@habit(Change.BATCH_NORM_RANK, _BATCH_NORMS, at_maker=True, fails=True)
def batch_norm_of_another_rank(call: Call) -> Remedies:
    """Use the class for the rank of its input."""
    tensor = call.tensor(0)
    wanted = _BATCH_NORM_FOR_RANK.get(tensor.dim()) if tensor is not None else None
    if wanted and wanted != type(call.layer).__name__:
        yield Rename(wanted)


def _at(value: object, axis: int) -> int:
    item = value[axis % len(value)] if isinstance(value, list | tuple) else value
    return item if isinstance(item, int) else 0


@habit(Change.POOLING_WINDOW, _POOLS)
@habit(Change.POOLING_WINDOW, _POOL_LAYERS, at_maker=True)
def window_outside(call: Call) -> Remedies:
    """The result is smaller now: pad the input if you need the old size."""
    image, is_max = call.tensor(0, "input"), call.name.lower().startswith("max")
    if image is None or not call.setting(5 if is_max else 4, "ceil_mode"):
        return
    rank = int(call.name.removesuffix(".forward")[-2])
    kernel, stride = call.setting(1, "kernel_size"), call.setting(2, "stride")
    if any(_at(call.setting(3, "padding"), axis) for axis in range(rank)):
        return
    for axis, size in enumerate(image.shape[-rank:]):
        step = _at(stride or kernel, axis) or 1
        if math.ceil((size - _at(kernel, axis)) / step) * step >= size:
            yield Report()
            return


def _sorted_modules(call: Call) -> tuple[Key, Mapping[str, object]] | None:
    """The argument of `ModuleDict` or its `update`, if it is of a kind that was sorted."""
    is_update = call.name == "Module.update"
    if is_update and getattr(type(call.get(0)), "update", None) is not nn.ModuleDict.update:
        return None
    modules = call.get(int(is_update), "modules")
    if isinstance(modules, Mapping) and not isinstance(modules, OrderedDict):
        return call.key(int(is_update), "modules"), modules
    return None


@habit(
    Change.MODULE_DICT_ORDER,
    "ModuleDict Module.update",
    harmless=lambda call: _sorted_modules(call) is not None,
)
def unsorted_modules(call: Call) -> Remedies:
    """Sort the items."""
    if found := _sorted_modules(call):
        key, modules = found
        if list(modules) != sorted(modules):
            yield Convert(key, "sorted({x}.items())")


def _attention_masks(call: Call) -> list[tuple[Key, torch.Tensor]]:
    keys = [call.key(position, name) for name, position in _ATTENTION_MASKS[call.name].items()]
    return [(key, tensor) for key, tensor in call.tensors() if key in keys]


@habit(Change.ADDED_ATTENTION_MASK, " ".join(_ATTENTION_MASKS), harmless=always)
def added_attention_mask(call: Call) -> Remedies:
    """Call `.float()` on it to keep that; masking was probably meant."""
    for key, mask in _attention_masks(call):
        if not mask.is_floating_point():
            yield Convert(key, "{x}.float()")


@habit(
    Change.DISTRIBUTION_CHECKS,
    "Normal Categorical Beta MultivariateNormal",
    error=ValueError,
    harmless=always,
)
def unchecked_parameters(call: Call) -> Remedies:
    """Pass `validate_args=False`."""
    if "validate_args" not in call.keywords:
        yield Option("validate_args", "False")


@habit(Change.DISTRIBUTION_CHECKS, "Bernoulli Uniform", harmless=always, if_open=False)
def unchecked_values(call: Call) -> Remedies:
    """Pass `validate_args=False`, for `log_prob` of values outside its support."""
    if "validate_args" not in call.keywords:
        yield Option("validate_args", "False")


@habit(Change.LINSPACE_STEPS, "linspace logspace", fails=True)
def default_steps(call: Call) -> Remedies:
    """Pass `steps=100`."""
    if call.get(2, "steps") is None:
        yield Option("steps", "100")


@habit(
    Change.WEIGHTS_ONLY, "torch.load", error=pickle.UnpicklingError, harmless=always, unsafe=True
)
def loaded_objects(call: Call) -> Remedies:
    """For a file that you trust, pass `weights_only=False`, which runs any code in it.
    --unsafe-fixes makes this change."""
    if "weights_only" not in call.keywords:
        is_used_up = hasattr(call.get(0, "f"), "read")
        yield Report() if is_used_up else Option("weights_only", "False")


@habit(Change.SINGLE_PIXEL, "interpolate upsample Upsample.forward")
def single_pixel(call: Call) -> Remedies:
    """For the old numbers, take the first element along that axis."""
    image, size = call.tensor(0, "input"), call.setting(1, "size")
    is_linear = "linear" in str(call.setting(3, "mode")) and not call.setting(4, "align_corners")
    if image is None or size is None or not is_linear:
        return
    if any(_at(size, axis) == 1 < length for axis, length in enumerate(image.shape[2:])):
        yield Report()


@habit(Change.SMALL_POOLING_INPUT, _POOLS, fails=True)
@habit(Change.SMALL_POOLING_INPUT, _POOL_LAYERS, at_maker=True, fails=True)
def small_pooling_input(call: Call) -> Remedies:
    """Pass `ceil_mode=True`, which keeps a window that is not full."""
    image, is_max = call.tensor(0, "input"), call.name.lower().startswith("max")
    if image is None:
        return
    sizes = image.shape[-int(call.name.removesuffix(".forward")[-2]) :]
    if all(size < _at(call.setting(1, "kernel_size"), axis) for axis, size in enumerate(sizes)):
        yield Option(
            "ceil_mode", "True", (5 if is_max else 4) - (call.layer is not None and not is_max)
        )


@habit(Change.PADDING_MODES, "Conv1d Conv2d Conv3d")
def padding_mode(call: Call) -> Remedies:
    """Pad by hand for the old numbers."""
    mode = call.get(8, "padding_mode")
    if mode == "circular":
        yield Report()
    elif mode in ("reflect", "replicate"):
        yield Option("padding_mode", "'zeros'", 8)


@habit(Change.UNBATCHED_DROPOUT, "dropout3d Dropout3d.forward")
def dropout3d_of_four_axes(call: Call) -> Remedies:
    """Use the dropout for two spatial axes."""
    tensor = call.tensor(0, "input")
    if tensor is not None and tensor.dim() == 4 and call.setting(2, "training") is not False:
        yield Rename("dropout2d") if call.layer is None else Report()


@habit(Change.UNTRACKED_STATISTICS, _BATCH_NORMS, at_maker=True)
def untracked_statistics(call: Call) -> Remedies:
    """Set its `running_mean` and `running_var` to `None` too."""
    layer = call.layer
    is_off = layer is not None and not layer.training and not layer.track_running_stats
    if is_off and getattr(layer, "running_mean", None) is not None:
        yield Report()


@habit(
    Change.SINGLE_ELEMENT_INSTANCE,
    "instance_norm InstanceNorm1d.forward InstanceNorm2d.forward InstanceNorm3d.forward",
    fails=True,
)
def instance_of_one_element(call: Call) -> Remedies:
    """Leave the layer out here, or give it a larger input."""
    tensor = call.tensor(0, "input")
    if tensor is not None and tensor.shape[2:].numel() == 1:
        yield Report()


@habit(Change.CONVOLUTION_RANK, "Conv1d Conv2d", raises_later=True)
def kernel_of_another_rank(call: Call) -> Remedies:
    """Use the class for the kernel's rank."""
    kernel = call.get(2, "kernel_size")
    if isinstance(kernel, tuple | list) and int(call.name[-2]) < len(kernel) <= 3:
        yield Rename(f"Conv{len(kernel)}d")


@habit(Change.ATTENTION_SCALE, "MultiheadAttention", if_open=False)
def attention_weights(call: Call) -> Remedies:
    """This matters only for training from scratch."""
    yield Report()


@habit(Change.TRAINING_FLAG, "Module.train", fails=True, harmless=always)
def training_flag(call: Call) -> Remedies:
    """Write `bool(...)`."""
    if len(call.arguments) + len(call.keywords) == 2 and not isinstance(call.get(1, "mode"), bool):
        yield Convert(call.key(1, "mode"), "bool({x})")


@habit(Change.REAL_STFT, "stft", fails=True)
def real_spectrum(call: Call) -> Remedies:
    """Pass `return_complex=False`."""
    if "return_complex" not in call.keywords:
        yield Option("return_complex", "False")


def _adds_a_module(call: Call) -> bool:
    method = getattr(type(call.get(0)), "add_module", None)
    return call.name == "Module.add_module" and method is nn.Module.add_module


@habit(
    Change.DOTTED_NAMES,
    "Module.add_module Module.register_buffer Module.register_parameter",
    error=KeyError,
    harmless=_adds_a_module,
)
def dotted_name(call: Call) -> Remedies:
    """Keep the name through a helper, or change it and the keys of any saved weights."""
    if "." in str(call.get(1, "name")):
        helper = Helper("_add_module", ADD_MODULE, Helper("_expect_own_keys", EXPECT_OWN_KEYS))
        yield helper if _adds_a_module(call) else Report()


@habit(Change.INSTANCE_STATISTICS, "Module.load_state_dict", error=RuntimeError)
def saved_instance_statistics(call: Call) -> Remedies:
    """Leave them out; `migrate codemod` makes this change."""
    model, weights = call.get(0), call.get(1, "state_dict")
    assert isinstance(model, nn.Module)
    if not isinstance(weights, dict):
        return
    for name, layer in model.named_modules():
        is_norm = isinstance(layer, nn.InstanceNorm1d | nn.InstanceNorm2d | nn.InstanceNorm3d)
        is_saved = f"{name}.running_mean".lstrip(".") in weights
        if is_norm and is_saved and not layer.track_running_stats:
            yield Report()
            return
