"""Calls that still run, with another meaning. Each test sees the call's real arguments."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from migrate.codemods.versions import TorchVersion


@dataclass(frozen=True)
class Call:
    name: str  # without underscores around it: `add` for `a + b`, `a += b` and `a.add_(b)`
    arguments: Sequence[Any]
    keywords: Mapping[str, Any]
    result: Any

    @property
    def operands(self) -> list[Any]:
        named = (self.keywords[key] for key in ("input", "other", "target") if key in self.keywords)
        return [*self.arguments, *named][:2]

    @property
    def tensors(self) -> list[torch.Tensor]:
        return [operand for operand in self.operands if isinstance(operand, torch.Tensor)]

    def option(self, position: int, name: str) -> Any:
        is_there = position < len(self.arguments)
        return self.arguments[position] if is_there else self.keywords.get(name)


class Difference(NamedTuple):
    code: str  # of the codemod's rule for the same change
    release: str  # the first one with today's meaning
    names: tuple[str, ...]
    describe: Callable[[Call], str | None]
    in_layers: bool = False  # also where a layer of torch makes the call for the user


def _shapes(tensors: Sequence[torch.Tensor]) -> list[str]:
    return [" x ".join(map(str, tensor.shape)) for tensor in tensors]


def _equal_counts(call: Call) -> str | None:
    tensors = call.tensors
    if len(tensors) != 2 or tensors[0].numel() != tensors[1].numel():
        return None
    whole = torch.broadcast_shapes(*(tensor.shape for tensor in tensors))
    if whole.numel() == tensors[0].numel():
        return None
    a, b = _shapes(tensors)
    return (
        f"`{call.name}` broadcasts {a} and {b} to {' x '.join(map(str, whole))}. It used to pair "
        "their elements: give the second the shape of the first, with `view_as`."
    )


def _is_integer(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not (value.is_floating_point() or value.is_complex())


def _division(call: Call) -> str | None:
    has_float = any(tensor.is_floating_point() for tensor in call.tensors)
    if has_float or not call.tensors or "rounding_mode" in call.keywords:
        return None
    return (
        "This divides an integer tensor, which gives floats and used to truncate. Write "
        "`torch.div(a, b, rounding_mode='trunc')`, or `.item()` if it was a Python number."
    )


def _floor(call: Call) -> str | None:
    if not isinstance(call.result, torch.Tensor) or not (call.result < 0).any():
        return None
    return (
        "`//` rounds this negative result down, and used to truncate it. Write "
        "`torch.div(a, b, rounding_mode='trunc')`."
    )


def _float_factor(call: Call) -> str | None:
    operands = call.operands
    if not any(map(_is_integer, operands)) or not any(type(x) is float for x in operands):
        return None
    if all(tensor.dim() == 0 for tensor in call.tensors):  # more likely a Python number then
        return None
    return (
        "An integer tensor meets a Python float, which was cast to an integer first. "
        "Use `.float()` or an integer to say which you want."
    )


def _added_masks(call: Call) -> str | None:
    if [tensor.dtype for tensor in call.tensors] != [torch.bool] * 2:
        return None
    return "Adding masks is a logical or, and used to count. Call `.byte()` on both."


def _mask_in_numpy(call: Call) -> str | None:
    if call.tensors[0].dtype != torch.bool:
        return None
    return "This mask becomes a bool array, and used to be a uint8 one. Call `.byte()` first."


def _grid_corners(call: Call) -> str | None:
    if call.option(4 if call.name == "grid_sample" else 2, "align_corners") is not None:
        return None
    return f"`{call.name}` used to align the corners. Pass `align_corners=True`."


def _upsampling_corners(call: Call) -> str | None:
    if "linear" not in str(call.option(3, "mode")) or call.option(4, "align_corners") is not None:
        return None
    return "Linear upsampling used to align the corners. Pass `align_corners=True`."


def _integer_factory(call: Call) -> str | None:
    if not _is_integer(call.result) or "dtype" in call.keywords or "out" in call.keywords:
        return None
    return f"`{call.name}` gives integers here, and used to give floats. Pass `dtype`."


def _dropped_axis(call: Call) -> str | None:
    is_given = len(call.arguments) > 2 or "keepdim" in call.keywords
    if not isinstance(call.option(1, "dim"), int) or is_given:
        return None
    return f"`{call.name}` used to keep the axis that it reduces. Pass `keepdim=True`."


_ARITHMETIC = ("add", "sub", "rsub", "mul")
_DIVISIONS = ("div", "truediv", "rdiv", "rtruediv")
_POINTWISE = (*_ARITHMETIC, *_DIVISIONS, "pow", "eq", "ne", "lt", "le", "gt", "ge", "max", "min")
_LOSSES = ("mse_loss", "l1_loss", "smooth_l1_loss", "kl_div")
KEPT_AXIS = Difference("NUM005", "0.2", ("sum", "mean", "std", "var", "max", "min"), _dropped_axis)
DIFFERENCES = [
    Difference("NUM016", "0.2", _POINTWISE, _equal_counts),
    Difference("NUM015", "0.4", _LOSSES, _equal_counts, in_layers=True),
    Difference("NUM003", "1.5", _DIVISIONS, _division),
    Difference("NUM003", "1.5", ("floordiv", "rfloordiv", "floor_divide"), _floor),
    Difference("NUM003", "1.3", _ARITHMETIC, _float_factor),
    Difference("NUM004", "1.2", ("add",), _added_masks),
    Difference("NUM004", "1.2", ("numpy",), _mask_in_numpy),
    Difference("NUM002", "1.3", ("grid_sample", "affine_grid"), _grid_corners),
    Difference("NUM001", "0.4", ("interpolate",), _upsampling_corners, in_layers=True),
    Difference("NUM009", "0.4.1", ("arange",), _integer_factory),
    Difference("NUM009", "1.5", ("full",), _integer_factory),
]


def since(version: TorchVersion) -> Iterator[Difference]:
    """The changes that code for a version may have missed."""
    yield from (known for known in DIFFERENCES if version.before(known.release) is not False)
    if version.before(KEPT_AXIS.release):  # every reduction would be reported on a mere doubt
        yield KEPT_AXIS
