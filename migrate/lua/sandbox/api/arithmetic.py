"""Elementwise arithmetic and comparisons."""

import math
import operator
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from migrate.lua.sandbox.api.forms import Style, form
from migrate.lua.sandbox.tensors import Refused, like, paired, scalar

Unary = Callable[[Tensor], Tensor]
Binary = Callable[[Tensor, Tensor | float], Tensor]

_AS_IN_PYTORCH = (
    "abs acos asin atan ceil cos cosh exp floor frac lgamma log log1p neg rsqrt sigmoid sin sinh "
    "sqrt tan tanh trunc"
)
_UNARY: dict[str, Unary] = {name: getattr(torch, name) for name in _AS_IN_PYTORCH.split()}
_UNARY["cinv"] = torch.reciprocal
_UNARY["sign"] = lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype)
_UNARY["round"] = lambda x: torch.where(x.frac().abs() >= 0.5, x.trunc() + x.sign(), x.trunc())


def _double(number: float) -> Tensor:
    return torch.tensor(number, dtype=torch.float64)


def _unary(name: str, compute: Unary) -> None:
    form(name, "T", Style.IN_PLACE)(lambda x: compute(x).to(x.dtype))
    form(name, "n", results=0)(lambda n: compute(_double(n)).item())


def _divide(x: Tensor, other: Tensor | float) -> Tensor:
    return torch.div(x, other, rounding_mode=None if x.is_floating_point() else "trunc")


def _fmod(x: Tensor, other: Tensor | float) -> Tensor:
    """C's own. PyTorch's gives NaN where the quotient overflows."""
    if not x.is_floating_point():
        return x.fmod(other)
    divisor = other.clone().numpy() if isinstance(other, Tensor) else other
    return torch.tensor(np.fmod(x.clone().numpy(), divisor))


def _remainder(x: Tensor, other: Tensor | float) -> Tensor:
    """Lua's formula, which gives 0 for `1 % 0.1`. PyTorch's exact remainder is almost 0.1."""
    return x - other * (x / other).floor() if x.is_floating_point() else x % other


def _power(x: Tensor, exponent: Tensor | float) -> Tensor:
    return x**exponent if x.is_floating_point() else (x.double() ** exponent).long()


def _left_shift(x: Tensor, places: Tensor | float) -> Tensor:
    return x * 2.0**places if x.is_floating_point() else x << places


def _right_shift(x: Tensor, places: Tensor | float) -> Tensor:
    """Whole numbers shift as if they had no sign."""
    if x.is_floating_point():
        return x / 2.0**places
    kept = 8 * x.element_size() - torch.as_tensor(places).long()
    return (x >> places).long() & ~(torch.tensor(-1) << kept)


def _bitwise(combine: Binary) -> Binary:
    def compute(x: Tensor, other: Tensor | float) -> Tensor:
        if x.is_floating_point():
            raise Refused("only tensors of whole numbers have bitwise operations")
        return combine(x, other)

    return compute


def _binary(name: str, pattern: str, compute: Callable[..., Tensor]) -> None:
    # That one read the divisor again after it had written.
    unordered = int(name == "cremainder")
    form(name, pattern, Style.IN_PLACE, unordered=unordered)(
        lambda x, other: compute(x, like(x, other)).to(x.dtype)
    )


def _comparison(name: str) -> None:
    compare = getattr(operator, name)
    form(name, "T (n|T)", Style.POINTWISE)(lambda x, other: compare(x, like(x, other)))


for _name, _compute in _UNARY.items():
    _unary(_name, _compute)
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    _comparison(_name)
# Each takes a number, and under its name with a `c` in front a tensor.
_BINARY: dict[str, Binary] = {
    "mul": torch.mul,
    "div": _divide,
    "pow": _power,
    "fmod": _fmod,
    "mod": _fmod,
    "remainder": _remainder,
    "lshift": _left_shift,
    "rshift": _right_shift,
    "bitand": _bitwise(operator.and_),
    "bitor": _bitwise(operator.or_),
    "bitxor": _bitwise(operator.xor),
}
for _name, _function in _BINARY.items():
    _binary(_name, "T n", _function)
    _binary(f"c{_name}", "T T", _function)
_binary("atan2", "T T", torch.atan2)
_binary("cmax", "T (n|T)", lambda x, y: torch.where(x > y, x, y))
_binary("cmin", "T (n|T)", lambda x, y: torch.where(x < y, x, y))

form("add", "T (n|T)", Style.ADDS)(lambda x, y: x + like(x, y))
form("add", "T n T", Style.ADDS)(lambda x, scale, y: x + like(x, scale) * like(x, y))
form("csub", "T (n|T)", Style.ADDS)(lambda x, y: x - like(x, y))
form("csub", "T n T", Style.ADDS)(lambda x, scale, y: x - like(x, scale) * like(x, y))


@form("addcmul", "T n T T", Style.ADDS)
def _add_product(x: Tensor, scale: float, a: Tensor, b: Tensor) -> Tensor:
    return x + like(x, scale) * paired(x, a) * paired(x, b)


@form("addcdiv", "T n T T", Style.ADDS)
def _add_quotient(x: Tensor, scale: float, a: Tensor, b: Tensor) -> Tensor:
    """C worked out the term of narrow whole numbers in a wider type."""
    top = paired(x, a) if x.is_floating_point() else paired(x, a).long()
    return x + _divide(like(x, scale) * top, paired(x, b)).to(x.dtype)


form("addcmul", "T T T", Style.ADDS)(lambda x, a, b: _add_product(x, 1, a, b))
form("addcdiv", "T T T", Style.ADDS)(lambda x, a, b: _add_quotient(x, 1, a, b))


@form("clamp", "T n n", Style.IN_PLACE)
def _clamp(x: Tensor, low: float, high: float) -> Tensor:
    """If the bounds cross, what is below the lower one becomes that, unlike in PyTorch."""
    low, high = scalar(x.dtype, low), scalar(x.dtype, high)
    return torch.where(x < low, low, torch.where(x > high, high, x))


form("lerp", "T T n", Style.IN_PLACE)(lambda a, b, weight: a + weight * (paired(a, b) - a))
form("lerp", "n n n", results=0)(lambda a, b, weight: a + weight * (b - a))
form("pow", "n T", Style.POINTWISE)(lambda base, x: torch.pow(float(base), x))
form("pow", "n n", results=0)(lambda a, b: _double(a).pow(b).item())
form("atan2", "n n", results=0)(math.atan2)
