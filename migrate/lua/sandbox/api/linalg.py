"""Triangles, and what Torch7 took from LAPACK."""

import math
from functools import partial

import torch
from torch import Tensor

from migrate.lua.sandbox.api.forms import Style, form
from migrate.lua.sandbox.tensors import Refused

_lapack = partial(form, style=Style.LAPACK)


def _matrix(x: Tensor) -> Tensor:
    if x.dim() != 2:
        raise Refused(f"expected a matrix, not a tensor of {list(x.shape)}")
    return x


def _columns(x: Tensor) -> Tensor:
    """A vector or a matrix as a matrix that is laid out by columns, as LAPACK's were."""
    return _matrix(x[:, None] if x.dim() == 1 else x).t().contiguous().t()


def _option(given: str, letters: str) -> bool:
    """Whether it is the first of two letters."""
    if given[:1] not in tuple(letters):
        raise Refused(f"expected {letters[0]!r} or {letters[1]!r}, not {given!r}")
    return given[0] == letters[0]


def _symmetric(x: Tensor, side: str) -> Tensor:
    """The matrix of which only one triangle is read."""
    half = _matrix(x).triu() if _option(side, "UL") else _matrix(x).t().triu()
    return half + half.triu(1).t()


form("diag", "T n?")(lambda x, k=0: x.diag(int(k)))
form("tril", "T n?", Style.POINTWISE)(lambda x, k=0: _matrix(x).tril(int(k)))
form("triu", "T n?", Style.POINTWISE)(lambda x, k=0: _matrix(x).triu(int(k)))
_lapack("inverse", "T")(lambda x: _columns(_matrix(x).inverse()))


@_lapack("gesv", "T T", results=2)
def _solve(b: Tensor, a: Tensor) -> tuple[Tensor, Tensor]:
    """The solution, and the LU factors."""
    factors, pivots = torch.linalg.lu_factor(_matrix(a))
    return _columns(torch.linalg.lu_solve(factors, pivots, _columns(b))), _columns(factors)


@_lapack("trtrs", "T T s? s? s?", results=2)
def _solve_triangular(
    b: Tensor, a: Tensor, side: str = "U", transposed: str = "N", diagonal: str = "N"
) -> tuple[Tensor, Tensor]:
    is_upper, is_transposed = _option(side, "UL"), _option(transposed, "TN")
    is_unit = _option(diagonal, "UN")
    if not (is_unit or _matrix(a).diagonal().all()):
        raise Refused("the triangular matrix is singular")
    found = torch.linalg.solve_triangular(
        a.t() if is_transposed else a,
        _columns(b),
        upper=is_upper != is_transposed,
        unitriangular=is_unit,
    )
    return _columns(found), _columns(a.clone())


@_lapack("gels", "T T", results=2)
def _least_squares(b: Tensor, a: Tensor) -> tuple[Tensor, Tensor]:
    """The solution, and the QR factors, or for a wide matrix the LQ factors."""
    found = torch.linalg.lstsq(_matrix(a), _columns(b), driver="gels").solution
    factors = a.geqrf()[0] if a.size(0) >= a.size(1) else a.t().geqrf()[0].t()
    return _columns(found), _columns(factors)


@_lapack("symeig", "T s? s?", results=2)
def _symeig(x: Tensor, job: str = "N", side: str = "U") -> tuple[Tensor, Tensor]:
    """Unless the vectors were asked for, their place held scratch."""
    values, vectors = torch.linalg.eigh(_matrix(x), "U" if _option(side, "UL") else "L")
    return values, _columns(vectors if _option(job, "VN") else vectors.fill_(math.nan))


@_lapack("eig", "T s?", results=2)
def _eig(x: Tensor, job: str = "N") -> tuple[Tensor, Tensor | None]:
    """A conjugate pair has the real and the imaginary part of its first vector in two columns."""
    values, vectors = torch.linalg.eig(_matrix(x))
    packed = torch.where(values.imag < 0, -vectors.imag, vectors.real)
    return torch.view_as_real(values), _columns(packed) if _option(job, "VN") else None


@_lapack("svd", "T s?", results=3)
def _svd(x: Tensor, job: str = "S") -> tuple[Tensor, Tensor, Tensor]:
    u, s, vt = torch.linalg.svd(_matrix(x), full_matrices=_option(job, "AS"))
    return _columns(u), s, vt.t().contiguous()


@_lapack("potrf", "T s?")
def _cholesky(x: Tensor, side: str = "U") -> Tensor:
    return _columns(torch.linalg.cholesky(_symmetric(x, side), upper=_option(side, "UL")))


@_lapack("potrs", "T T s?")
def _cholesky_solve(b: Tensor, factor: Tensor, side: str = "U") -> Tensor:
    return _columns(torch.cholesky_solve(_columns(b), _matrix(factor), _option(side, "UL")))


@_lapack("potri", "T s?")
def _cholesky_inverse(factor: Tensor, side: str = "U") -> Tensor:
    return _columns(torch.cholesky_inverse(_matrix(factor), _option(side, "UL")))


@_lapack("pstrf", "T s?", results=2)
def _pivoted_cholesky(x: Tensor, side: str = "U") -> tuple[Tensor, Tensor]:
    """The factor, and the order of the rows: always next the one with the most left of it."""
    whole = _symmetric(x, side)
    rest, order = whole.clone(), torch.arange(len(whole))
    for i in range(len(order)):
        best = i + int(rest.diagonal()[order[i:]].argmax())
        order[[i, best]] = order[[best, i]]
        rest -= torch.outer(rest[order[i]], rest[order[i]]) / rest[order[i], order[i]]
    return _cholesky(whole[order][:, order], side), order.int() + 1


@_lapack("qr", "T", results=2)
def _qr(x: Tensor) -> tuple[Tensor, Tensor]:
    q, r = torch.linalg.qr(_matrix(x))
    return _columns(q), r.contiguous()


@_lapack("geqrf", "T", results=2)
def _reflectors(x: Tensor) -> tuple[Tensor, Tensor]:
    reflectors, scales = _matrix(x).geqrf()
    return _columns(reflectors), scales


@_lapack("orgqr", "T T")
def _from_reflectors(reflectors: Tensor, scales: Tensor) -> Tensor:
    """Columns beyond the reflectors stay as they were."""
    q = torch.linalg.householder_product(_matrix(reflectors)[:, : len(scales)], scales)
    return _columns(torch.cat([q, reflectors[:, len(scales) :]], 1))


@_lapack("ormqr", "T T T s? s?")
def _times_reflectors(
    reflectors: Tensor, scales: Tensor, x: Tensor, side: str = "L", transposed: str = "N"
) -> Tensor:
    options = _option(side, "LR"), _option(transposed, "TN")
    return _columns(torch.ormqr(_matrix(reflectors), scales, _matrix(x), *options))
