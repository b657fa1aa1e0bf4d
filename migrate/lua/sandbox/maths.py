"""Torch7's arithmetic, reductions and linear algebra."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from migrate.lua.sandbox.tensors import Refused, axis, form, like, shape_of, sizes_in

Unary = Callable[[Tensor], Tensor]

_UNARY: dict[str, Unary] = {
    name: getattr(torch, name)
    for name in [
        "abs",
        "acos",
        "asin",
        "atan",
        "ceil",
        "cos",
        "cosh",
        "exp",
        "floor",
        "frac",
        "lgamma",
        "log",
        "log1p",
        "neg",
        "rsqrt",
        "sigmoid",
        "sin",
        "sinh",
        "sqrt",
        "tan",
        "tanh",
        "trunc",
    ]
}
_UNARY["cinv"] = torch.reciprocal
_UNARY["sign"] = lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype)
_UNARY["round"] = lambda x: x.trunc() + ((x - x.trunc()).abs() >= 0.5) * x.sign()


def _unary(name: str, compute: Unary) -> None:
    form(name, "T", "in place")(lambda x: compute(x).to(x.dtype))
    form(name, "n", results=0)(lambda n: compute(torch.tensor(n, dtype=torch.float64)).item())


def _divide(x: Tensor, other: Any) -> Tensor:
    return torch.div(x, like(x, other), rounding_mode=None if x.is_floating_point() else "trunc")


def _binary(name: str, pattern: str, compute: Callable[..., Tensor]) -> None:
    form(name, pattern, "in place")(lambda x, other: compute(x, like(x, other)).to(x.dtype))


def _comparison(name: str) -> None:
    compare = getattr(operator, name)
    form(name, "T (n|T)")(lambda x, other: compare(x, like(x, other)))


for _name, _compute in _UNARY.items():
    _unary(_name, _compute)
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    _comparison(_name)
for _name, _pattern, _function in (
    ("mul", "T n", torch.mul),
    ("cmul", "T T", torch.mul),
    ("div", "T n", _divide),
    ("cdiv", "T T", _divide),
    ("pow", "T n", torch.pow),
    ("cpow", "T T", torch.pow),
    ("fmod mod", "T n", torch.fmod),
    ("cfmod cmod", "T T", torch.fmod),
    ("remainder", "T n", torch.remainder),
    ("cremainder", "T T", torch.remainder),
    ("atan2", "T T", torch.atan2),
    ("cmax", "T (n|T)", lambda x, y: torch.where(x > y, x, y)),
    ("cmin", "T (n|T)", lambda x, y: torch.where(x < y, x, y)),
):
    _binary(_name, _pattern, _function)

form("add", "T (n|T)", "adds")(lambda x, y: x + like(x, y))
form("add", "T n T", "adds")(lambda x, scale, y: x + like(x, scale) * like(x, y))
form("csub", "T (n|T)", "adds")(lambda x, y: x - like(x, y))
form("csub", "T n T", "adds")(lambda x, scale, y: x - like(x, scale) * like(x, y))
form("addcmul", "T T T", "adds")(lambda x, a, b: x + like(x, a) * like(x, b))
form("addcmul", "T n T T", "adds")(lambda x, v, a, b: x + like(x, v) * like(x, a) * like(x, b))
form("addcdiv", "T T T", "adds")(lambda x, a, b: x + _divide(like(x, a), b))
form("addcdiv", "T n T T", "adds")(lambda x, v, a, b: x + _divide(like(x, v) * like(x, a), b))
form("pow", "n T")(lambda base, x: torch.pow(base, x))
form("pow", "n n", results=0)(lambda a, b: torch.tensor(a, dtype=torch.float64).pow(b).item())
form("atan2", "n n", results=0)(math.atan2)
form("clamp", "T n n", "in place")(lambda x, low, high: x.clamp(like(x, low), like(x, high)))
form("lerp", "T T n", "in place")(lambda a, b, weight: a + weight * (like(a, b) - a))
form("equal", "T T", results=0)(lambda a, b: a.shape == b.shape and bool((a == b).all()))
form("all", "T", results=0)(lambda x: bool(x.all()))
form("any", "T", results=0)(lambda x: bool(x.any()))


def _wide(x: Tensor) -> Tensor:
    """Totals were taken in double."""
    return x.double() if x.is_floating_point() else x.long()


def _filled(x: Tensor) -> Tensor:
    if not x.numel():
        raise Refused("the tensor is empty")
    return x


form("sum", "T", results=0)(lambda x: _wide(x).sum().item())
form("prod", "T", results=0)(lambda x: _wide(x).prod().item())
form("mean", "T", results=0)(lambda x: _filled(x).double().mean().item())
form("max", "T", results=0)(lambda x: _filled(x).max().item())
form("min", "T", results=0)(lambda x: _filled(x).min().item())
form("var", "T", results=0)(lambda x: x.double().var().item())
form("std", "T", results=0)(lambda x: x.double().std().item())
form("median", "T", results=2)(lambda x: _along(torch.median, x, x.dim()))
form("trace", "T", results=0)(lambda x: x.trace().item())
form("norm", "T n?", results=0)(lambda x, p=2: torch.linalg.vector_norm(x.double(), p).item())
form("dist", "T T n?", results=0)(lambda a, b, p=2: torch.dist(a.double(), like(a, b), p).item())
form("dot", "T T", results=0)(lambda a, b: (_wide(a) * like(a, b)).sum().item())
form("sum", "T n")(lambda x, d: x.sum(axis(x, d), keepdim=True, dtype=x.dtype))
form("prod", "T n")(lambda x, d: x.prod(axis(x, d), keepdim=True, dtype=x.dtype))
form("mean", "T n")(lambda x, d: x.mean(axis(x, d), keepdim=True))
form("var", "T n b?")(lambda x, d, biased=False: x.var(axis(x, d), not biased, keepdim=True))
form("std", "T n b?")(lambda x, d, biased=False: x.std(axis(x, d), not biased, keepdim=True))
form("norm", "T n n")(lambda x, p, d: torch.linalg.vector_norm(x, p, axis(x, d), keepdim=True))
form("cumsum", "T n?")(lambda x, d=1: x.cumsum(axis(x, d), dtype=x.dtype))
form("cumprod", "T n?")(lambda x, d=1: x.cumprod(axis(x, d), dtype=x.dtype))


@form("renorm", "T n n n", "in place")
def _renorm(x: Tensor, p: float, dimension: float, most: float) -> Tensor:
    return x.renorm(p, axis(x, dimension), most)


def _along(find: Callable[..., Any], x: Tensor, dimension: float) -> tuple[Tensor, Tensor]:
    values, indices = find(x, axis(x, dimension), keepdim=True)
    return values, indices + 1


form("max", "T n", results=2)(lambda x, d: _along(torch.max, x, d))
form("min", "T n", results=2)(lambda x, d: _along(torch.min, x, d))
form("median", "T n", results=2)(lambda x, d: _along(torch.median, x, d))
form("mode", "T n?", results=2)(lambda x, d=None: _along(torch.mode, x, d or x.dim()))


@form("sort", "T n? b?", results=2)
def _sort(x: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    dimension = next((o for o in options if not isinstance(o, bool)), x.dim())
    descending = any(option is True for option in options)
    values, indices = x.sort(dim=axis(x, dimension), descending=descending, stable=True)
    return values, indices + 1


@form("topk", "T n? n? b? b?", results=2)
def _topk(x: Tensor, *options: Any) -> tuple[Tensor, ...]:
    """The smallest, unless told otherwise. Torch7 left their order open; here they are sorted."""
    k, dimension = [*(o for o in options if not isinstance(o, bool)), None, None][:2]
    largest = next((o for o in options if isinstance(o, bool)), False)
    found = _sort(x, dimension or x.dim(), largest)
    return tuple(part.narrow(axis(x, dimension or x.dim()), 0, int(k or 1)) for part in found)


@form("topk_reversed", "T n? n? b? b?", results=2)
def _topk_reversed(x: Tensor, *options: float | bool) -> tuple[Tensor, ...]:
    """`topk` for checking. Unless the Lua asks for an order, no code that needs one may pass."""
    flags = [option for option in options if isinstance(option, bool)]
    dimension = [*options[1 : len(options) - len(flags)], x.dim()][0]
    found = _topk(x, *options)
    return found if any(flags[1:]) else tuple(part.flip(axis(x, dimension)) for part in found)


@form("kthvalue", "T n n?", results=2)
def _kthvalue(x: Tensor, k: float, dimension: float | None = None) -> tuple[Tensor, Tensor]:
    values, indices = x.kthvalue(int(k), axis(x, dimension or x.dim()), keepdim=True)
    return values, indices + 1


def _ranked(name: str, ranks: tuple[int, int], multiply: Callable[..., Tensor]) -> Any:
    def product(a: Tensor, b: Tensor) -> Tensor:
        if (a.dim(), b.dim()) != ranks:
            raise Refused(
                f"{name} expects {ranks} dimensions, not {list(a.shape)}, {list(b.shape)}"
            )
        return multiply(a, b.to(a.dtype))

    return product


def _accumulating(name: str, product: Callable[[Tensor, Tensor], Tensor]) -> None:
    def combine(beta: float, base: Tensor, alpha: float, a: Tensor, b: Tensor) -> Tensor:
        term = product(a, b).to(base.dtype)
        if term.shape != base.shape:
            raise Refused(f"size mismatch in {name}: {list(base.shape)} and {list(term.shape)}")
        return alpha * term if beta == 0 else beta * base + alpha * term

    form(name, "T T T", "adds")(lambda base, a, b: combine(1, base, 1, a, b))
    form(name, "T n T T", "adds")(lambda base, *rest: combine(1, base, *rest))
    form(name, "n T T T")(lambda beta, base, a, b: combine(beta, base, 1, a, b))
    form(name, "n T n T T")(combine)
    form(name, "T n n T T", "in place", 0)(lambda base, beta, *rest: combine(beta, base, *rest))


for _name, _adding, _ranks, _function in (
    ("mm", "addmm", (2, 2), torch.mm),
    ("mv", "addmv", (2, 1), torch.mv),
    ("ger", "addr", (1, 1), torch.outer),
    ("bmm", "baddbmm", (3, 3), torch.bmm),
):
    _accumulating(_adding, form(_name, "T T")(_ranked(_name, _ranks, _function)))
_accumulating("addbmm", lambda a, b: torch.bmm(a, b).sum(0))


@form("times", "T T", results=0)
def _times(a: Tensor, b: Tensor) -> Any:
    """The operator `*`."""
    if (a.dim(), b.dim()) not in ((1, 1), (2, 1), (2, 2)):
        raise Refused(f"cannot multiply {list(a.shape)} by {list(b.shape)}")
    product = a @ b.to(a.dtype)
    return product if product.dim() else product.item()


@form("cross", "T T n?")
def _cross(a: Tensor, b: Tensor, dimension: float | None = None) -> Tensor:
    return torch.cross(a, b, axis(a, dimension or a.shape.index(3) + 1))


def _correlated(x: Tensor, kernel: Tensor, mode: str = "V") -> Tensor:
    if kernel.dim() != x.dim() + (x.dim() == 3 and kernel.dim() == 4):
        raise Refused(f"cannot convolve {list(x.shape)} with {list(kernel.shape)}")
    padding = [size - 1 for size in kernel.shape[-2:]] if mode == "F" else [0, 0]
    if kernel.dim() == 4:
        return F.conv2d(x, kernel, padding=padding)
    planes, filters = x.view(-1, *x.shape[-2:]), kernel.reshape(-1, 1, *kernel.shape[-2:])
    result = F.conv2d(planes, filters, padding=padding, groups=len(planes))
    return result if x.dim() == 3 else result[0]


form("xcorr2", "T T s?")(_correlated)
form("conv2", "T T s?")(lambda x, kernel, *mode: _correlated(x, kernel.flip(-2, -1), *mode))
form("diag", "T n?")(lambda x, k=0: x.diag(int(k)))
form("tril", "T n?")(lambda x, k=0: x.tril(int(k)))
form("triu", "T n?")(lambda x, k=0: x.triu(int(k)))
form("inverse", "T")(torch.inverse)
form("svd", "T s?", results=3)(lambda x, some="S": tuple(torch.svd(x, some == "S")))
form("qr", "T", results=2)(lambda x: tuple(torch.linalg.qr(x)))
form("potrf", "T s?")(lambda x, side="U": torch.linalg.cholesky(x, upper=side == "U"))
form("gesv", "T T", results=0)(lambda b, a: torch.linalg.solve(a, b))
form("histc", "T n? n? n?")(lambda x, bins=100, low=0, high=0: x.histc(int(bins), low, high))


@form("symeig", "T s? s?", results=2)
def _symeig(x: Tensor, _: str = "N", side: str = "U") -> tuple[Tensor, ...]:
    return tuple(torch.linalg.eigh(x, side))


form("zeros", "n+|S", "makes")(lambda dtype, *n: torch.zeros(shape_of(sizes_in(n)), dtype=dtype))
form("ones", "n+|S", "makes")(lambda dtype, *n: torch.ones(shape_of(sizes_in(n)), dtype=dtype))
form("eye", "n n?", "makes")(lambda dtype, n, m=None: torch.eye(int(n), int(m or n), dtype=dtype))


@form("range", "n n n?", "makes")
def _range(dtype: torch.dtype, first: float, last: float, step: float = 1) -> Tensor:
    if not step or (last - first) * step < 0:
        raise Refused("the bounds of the range do not suit its step")
    count = int((last - first) / step + 1)
    return (first + step * torch.arange(count, dtype=torch.float64)).to(dtype)


@form("linspace", "n n n?", "makes")
def _linspace(dtype: torch.dtype, first: float, last: float, count: float = 100) -> Tensor:
    return torch.linspace(first, last, int(count), dtype=torch.float64).to(dtype)


form("logspace", "n n n?", "makes")(lambda *arguments: 10 ** _linspace(*arguments))
