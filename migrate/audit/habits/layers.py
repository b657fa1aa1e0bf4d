"""Defaults and checks of layers, and of the functions behind them."""

import math
import pickle

from migrate.audit.calls import Call
from migrate.audit.habits.registry import Remedies, always, habit
from migrate.audit.remedies import Convert, Option, Rename, Report
from migrate.codemods.changes import Change

_BATCH_NORM_FOR_RANK = {2: "BatchNorm1d", 3: "BatchNorm1d", 4: "BatchNorm2d", 5: "BatchNorm3d"}
_BATCH_NORMS = "BatchNorm1d.forward BatchNorm2d.forward BatchNorm3d.forward"
_POOLS = " ".join(f"{kind}_pool{rank}d" for kind in ("max", "avg") for rank in (1, 2, 3))
_POOL_LAYERS = " ".join(f"{k}Pool{rank}d.forward" for k in ("Max", "Avg") for rank in (1, 2, 3))


@habit(Change.UPSAMPLE_CORNERS, "interpolate upsample")
@habit(Change.UPSAMPLE_CORNERS, "Upsample.forward", of_layer=True)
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
    of_layer=True,
    harmless=_has_scale,
)
def fractional_size(call: Call) -> Remedies:
    """Pass `recompute_scale_factor=True` to `interpolate` or `Upsample`."""
    image, scale = call.tensor(0, "input"), call.setting(2, "scale_factor")
    is_given = call.setting(5, "recompute_scale_factor") is not None
    if image is None or scale is None or is_given or call.setting(4, "align_corners"):
        return
    scales = scale if isinstance(scale, list | tuple) else [scale] * (image.dim() - 2)
    sizes = [size * float(factor) for size, factor in zip(image.shape[2:], scales, strict=False)]
    if any(size != math.floor(size) for size in sizes):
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


@habit(Change.BATCH_NORM_RANK, _BATCH_NORMS, of_layer=True, fails=True)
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
@habit(Change.POOLING_WINDOW, _POOL_LAYERS, of_layer=True)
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


@habit(
    Change.MODULE_DICT_ORDER, "ModuleDict ParameterDict", harmless=lambda c: type(c.get(0)) is dict
)
def unsorted_modules(call: Call) -> Remedies:
    """Sort the items."""
    modules = call.get(0)
    if type(modules) is dict and list(modules) != sorted(modules):
        yield Convert((0,), "sorted({x}.items())")


@habit(
    Change.DISTRIBUTION_CHECKS,
    "Normal Bernoulli Categorical Beta Uniform MultivariateNormal",
    error=ValueError,
    harmless=always,
)
def unchecked_parameters(call: Call) -> Remedies:
    """Pass `validate_args=False`."""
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
    if "weights_only" not in call.keywords and not hasattr(call.get(0, "f"), "read"):
        yield Option("weights_only", "False")
