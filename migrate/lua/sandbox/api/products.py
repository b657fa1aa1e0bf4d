"""Matrix products and convolutions."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from migrate.lua.sandbox.api.forms import Style, form
from migrate.lua.sandbox.tensors import Refused, Unmodelled, axis, like

Product = Callable[[Tensor, Tensor], Tensor]


def _ranked(name: str, ranks: tuple[int, int], multiply: Product) -> Product:
    def product(a: Tensor, b: Tensor) -> Tensor:
        if (a.dim(), b.dim()) != ranks:
            raise Refused(
                f"{name} expects {ranks} dimensions, not {list(a.shape)}, {list(b.shape)}"
            )
        return multiply(a, b.to(a.dtype))

    return product


def _accumulating(name: str, product: Product) -> None:
    def combine(beta: float, base: Tensor, alpha: float, a: Tensor, b: Tensor) -> Tensor:
        term = product(a, b).to(base.dtype)
        if term.shape != base.shape:
            raise Refused(f"size mismatch in {name}: {list(base.shape)} and {list(term.shape)}")
        term = like(base, alpha) * term
        return term if beta == 0 else like(base, beta) * base + term

    add = partial(form, name, unordered=2)
    add("T T T", Style.ADDS)(lambda base, a, b: combine(1, base, 1, a, b))
    add("T n T T", Style.ADDS)(lambda base, *rest: combine(1, base, *rest))
    add("n T T T", Style.POINTWISE)(lambda beta, base, a, b: combine(beta, base, 1, a, b))
    add("n T n T T", Style.POINTWISE)(combine)
    add("T n n T T", Style.IN_PLACE, 0)(lambda base, beta, *rest: combine(beta, base, *rest))


for _name, _adding, _ranks, _function in (
    ("mm", "addmm", (2, 2), torch.mm),
    ("mv", "addmv", (2, 1), torch.mv),
    ("ger", "addr", (1, 1), torch.outer),
    ("bmm", "baddbmm", (3, 3), torch.bmm),
):
    _accumulating(_adding, form(_name, "T T")(_ranked(_name, _ranks, _function)))
_accumulating("addbmm", _ranked("addbmm", (3, 3), lambda a, b: torch.bmm(a, b).sum(0)))


@form("times", "T T", results=0)
def _times(a: Tensor, b: Tensor) -> Tensor | float:
    """The operator `*`."""
    if (a.dim(), b.dim()) not in ((1, 1), (2, 1), (2, 2)):
        raise Refused(f"cannot multiply {list(a.shape)} by {list(b.shape)}")
    product = a @ b.to(a.dtype)
    return product if product.dim() else product.item()


@form("cross", "T T n?")
def _cross(a: Tensor, b: Tensor, dimension: float = 0) -> Tensor:
    """Without a dimension above 0, it is the first of size 3."""
    if a.shape != b.shape or 3 not in a.shape:
        raise Refused(f"there is no cross product of {list(a.shape)} and {list(b.shape)}")
    return torch.cross(a, b, axis(a, dimension) if dimension >= 1 else a.shape.index(3))


@form("match", "T T n?")
def _match(a: Tensor, b: Tensor, gain: float = 1) -> Tensor:
    """The squared distance between each row of `a` and each of `b`."""
    if a.dim() != 2 or b.dim() != 2:
        raise Unmodelled("the sandbox has `match` only for matrices")
    if a.size(1) != b.size(1):
        raise Refused(f"cannot match rows of {a.size(1)} and {b.size(1)} elements")
    return like(a, gain) * (a[:, None] - b).square().sum(2, dtype=a.dtype)


def _convolved(axes: int, flips: bool, x: Tensor, kernel: Tensor, mode: str = "V") -> Tensor:
    """One plane with one kernel, each plane with its own, or all planes with a bank of kernels."""
    ranks = x.dim() - axes, kernel.dim() - axes
    if ranks not in ((0, 0), (1, 1), (1, 2)) or mode not in ("V", "F"):
        raise Refused(f"cannot convolve {list(x.shape)} with {list(kernel.shape)} in mode {mode}")
    if ranks == (1, 1):
        pairs = zip(x, kernel, strict=True)
        return torch.stack([_convolved(axes, flips, *pair, mode) for pair in pairs])
    filters = kernel if ranks[1] else kernel[None, None]
    result = (F.conv2d if axes == 2 else F.conv3d)(
        x.reshape(1, -1, *x.shape[-axes:]).double(),
        (filters.flip(list(range(2, 2 + axes))) if flips else filters).double(),
        padding=[size - 1 if mode == "F" else 0 for size in kernel.shape[-axes:]],
    )
    return (result[0] if ranks[0] else result[0, 0]).to(x.dtype)


for _axes in (2, 3):
    form(f"conv{_axes}", "T T s?")(partial(_convolved, _axes, True))
    form(f"xcorr{_axes}", "T T s?")(partial(_convolved, _axes, False))
