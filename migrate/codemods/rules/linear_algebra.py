"""LAPACK's names left torch between 1.2 and 2.0; `torch.linalg` has other orders and defaults."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from migrate.codemods import python2
from migrate.codemods.context import File, Operation, keyword
from migrate.codemods.editing.editor import is_plain
from migrate.codemods.editing.spans import Edit
from migrate.codemods.findings import Match
from migrate.codemods.index.callers import bind
from migrate.codemods.index.module import is_name, literal
from migrate.codemods.registry import Example, rule, unless_current

_PARAMETERS = {
    "gesv": "B A",
    "solve": "input A",
    "potrf": "a upper",
    "cholesky": "input upper",
    "potrs": "b u upper",
    "potri": "u upper",
    "trtrs": "b A upper transpose unitriangular",
    "symeig": "input eigenvectors upper",
    "btrifact": "A pivot",
    "btrifact_with_info": "A pivot",
    "btrisolve": "b LU_data LU_pivots",
    "qr": "input some",
    "matrix_rank": "input tol symmetric",
}
_COMMON_NAMES = ("solve", "cholesky", "qr", "eig", "lstsq", "matrix_rank")
# The fields of the named pairs that they returned.
_PLACES = {"solution": 0, "eigenvalues": 0, "LU": 1, "QR": 1, "eigenvectors": 1}
_EIG = '''
def _eig(input, eigenvectors=False):
    """As the old `eig`: a real and an imaginary column for each pair of complex vectors."""
    values, vectors = {torch}.linalg.eig(input)
    columns = {torch}.where(values.imag < 0, -vectors.imag, vectors.real)
    return {torch}.view_as_real(values), columns if eigenvectors else input.new_empty(0)
'''
_LSTSQ = '''
def _lstsq(input, A):
    """As the old `lstsq`: the rows below the solution have the residual's norm."""
    b, (rows, columns) = input.reshape(len(input), -1), A.shape
    if rows < columns:
        return {torch}.linalg.lstsq(A, b, driver='gels').solution, {torch}.geqrf(A.t())[0].t()
    factors, scales = {torch}.geqrf(A)
    b = {torch}.ormqr(factors, scales, b, transpose=True)
    solution = {torch}.linalg.solve_triangular(factors[:columns], b[:columns], upper=True)
    return {torch}.cat([solution, b[columns:]]), factors
'''
_HELPERS = {"eig": ("_eig", _EIG), "lstsq": ("_lstsq", _LSTSQ), "gels": ("_lstsq", _LSTSQ)}
_COLUMNS = '''
def _columns(b):
    """The old solvers took a vector for a single column."""
    return b.unsqueeze(1) if b.dim() == 1 else b
'''
_LU_SOLVE = '''
def _lu_solve(b, factors, pivots):
    """Takes a batch of vectors too, as `btrisolve` did."""
    if b.dim() < factors.dim():
        return {solve}(factors, pivots, b.unsqueeze(-1)).squeeze(-1)
    return {solve}(factors, pivots, b)
'''


@rule(
    "API007",
    Example(
        """
        x, _ = torch.gesv(b.t(), a)
        u = torch.potrf(a)
        spectrum = torch.symeig(a)[0]
        """,
        """
        x = torch.linalg.solve(a, b.t())
        u = torch.linalg.cholesky(a, upper=True)
        spectrum = torch.linalg.eigvalsh(a, UPLO='U')
        """,
    ),
    when=unless_current,
    prefilter=(
        "gesv",
        "solve",
        "potr",
        "cholesky",
        "trtrs",
        "symeig",
        "btri",
        "qr",
        "rank",
        "eig",
        "gels",
        "lstsq",
    ),
)
def check(file: File) -> Iterator[Match]:
    """`gesv`, `solve`, `potrf`, `trtrs`, `symeig`, `eig`, `lstsq`, `matrix_rank` and their like.

    They move to `torch.linalg` with their argument order and upper-triangle defaults kept. The
    signs of eigenvectors may differ, and the gradient of a Cholesky factor is symmetric now.
    `eig` and `lstsq` become short functions at the top of the file, with the old results.
    """
    for operation in file.operations(*_PARAMETERS, *_HELPERS):
        if operation.name not in _COMMON_NAMES or _is_old_torch(file, operation):
            edits = _edits(file, operation)
            advice = "" if edits else " Rewrite this call by hand."
            yield Match(
                operation.call, f"`{operation.name}` has moved to `torch.linalg`.{advice}", edits
            )


def _is_old_torch(file: File, operation: Operation) -> bool:
    is_torchs = not operation.is_method or file.value(operation.tensor).is_tensor
    if operation.name in ("cholesky", "qr"):  # they only warn
        return is_torchs and file.torch.is_past
    return is_torchs and not python2.is_fallback(file, operation.call)


def _edits(file: File, operation: Operation) -> list[Edit]:
    call = operation.call
    if operation.name in _HELPERS:
        receiver = [operation.tensor] if operation.is_method else []
        arguments = ", ".join(map(file.code, [*receiver, *file.arguments(call)]))
        code = f"{file.imports.torch_helper(*_HELPERS[operation.name])}({arguments})"
        return [] if keyword(call, "out") else _as_pair(file, call, code)
    if operation.name == "btrisolve":
        solve = file.imports.spell("torch.linalg.lu_solve", file.module.tree.body[-1])
        helper = file.imports.helper("_lu_solve", _LU_SOLVE.format(solve=solve))
        arguments = ", ".join(map(file.code, [operation.tensor, *operation.arguments]))
        return [] if call.keywords else [file.replace(call, f"{helper}({arguments})")]
    parameters = _PARAMETERS[operation.name].split()[1:]
    bound = bind(ast.Call(call.func, operation.arguments, call.keywords), parameters)
    if bound is None or not set(bound) <= set(parameters):
        return []
    return _Rewrite(file, call, operation.tensor, bound).edits(operation.name)


def _as_pair(file: File, call: ast.Call, code: str) -> list[Edit]:
    """Put a plain pair in the place of a named one. None if a field's name is used further off."""
    module = file.module
    if (field := module.attribute_of(call)) in _PLACES:
        return [file.replace(module.parent(call), f"{code}[{_PLACES[field]}]")]
    if any(module.attribute_of(read) in _PLACES for read in file.reads_of(call)):
        return []
    return [file.replace(call, code)]


@dataclass
class _Rewrite:
    file: File
    call: ast.Call
    first: ast.expr
    given: dict[str, ast.expr]

    def edits(self, name: str) -> list[Edit]:
        first = self.file.code(self.first)
        if name in ("gesv", "solve", "trtrs"):
            return self._solve(name) if "A" in self.given else []
        if name == "symeig":
            return self._eigen()
        if name == "matrix_rank":
            return self._rank()
        if name == "qr":
            some = self._option("some", "True")
            mode = {"True": [], "False": ["mode='complete'"]}.get(some)
            return (
                []
                if mode is None
                else [self.file.replace(self.call, self._call("linalg.qr", first, *mode))]
            )
        upper = f"upper={self._option('upper', str(name != 'cholesky'))}"
        pivot = [f"pivot={self._option('pivot', '')}"] if "pivot" in self.given else []
        if name == "potrs":
            code = self._call("cholesky_solve", self._columns(), self._option("u", ""), upper)
        else:
            function, options = {
                "potrf": ("linalg.cholesky", [upper]),
                "cholesky": ("linalg.cholesky", [upper]),
                "potri": ("cholesky_inverse", [upper]),
                "btrifact": ("linalg.lu_factor", pivot),
                "btrifact_with_info": ("linalg.lu_factor_ex", pivot),
            }[name]
            code = self._call(function, first, *options)
        return [self.file.replace(self.call, code)]

    def _call(self, function: str, *arguments: str) -> str:
        return f"{self.file.imports.spell(f'torch.{function}', self.call)}({', '.join(arguments)})"

    def _option(self, name: str, default: str) -> str:
        return ast.unparse(self.given[name]) if name in self.given else default

    def _columns(self) -> str:
        rank = self.file.value(self.first).rank
        if rank == 1:
            return f"{self.file.atom(self.first)}.unsqueeze(1)"
        code = self.file.code(self.first)
        return code if rank else f"{self.file.imports.helper('_columns', _COLUMNS)}({code})"

    def _solve(self, name: str) -> list[Edit]:
        matrix = self.given["A"]
        a, b, options = self.file.code(matrix), self._columns(), []
        if name == "trtrs":
            upper, transpose = self._option("upper", "True"), self._option("transpose", "False")
            if transpose not in ("True", "False"):
                return []
            if transpose == "True":
                a = f"{self.file.atom(matrix)}.mT"
                upper = {"True": "False", "False": "True"}.get(upper, f"not ({upper})")
            options = [f"upper={upper}"]
            if "unitriangular" in self.given:
                options.append(f"unitriangular={self._option('unitriangular', '')}")
        if re.search(r"rand|normal|next\(|pop\(", ast.unparse(self.first)) and not is_plain(matrix):
            return []  # the arguments swap places, and with them the numbers that they draw
        solution = self._call(
            "linalg.solve_triangular" if name == "trtrs" else "linalg.solve", a, b, *options
        )
        if only_first := self._without_second(solution):
            return only_first
        if not is_plain(matrix):
            return []
        second = (
            f"{self.file.atom(matrix)}.clone()"
            if name == "trtrs"
            else f"{self._call('linalg.lu_factor', a)}[0]"
        )
        return _as_pair(self.file, self.call, f"({solution}, {second})")

    def _rank(self) -> list[Edit]:
        if isinstance(literal(self.given.get("tol")), bool):  # it could be left out
            self.given["symmetric"] = self.given.pop("tol")
        options = [
            f"{new}={self._option(old, '')}"
            for old, new in (("tol", "atol"), ("symmetric", "hermitian"))
            if old in self.given
        ]
        code = self._call("linalg.matrix_rank", self.file.code(self.first), *options)
        return [self.file.replace(self.call, code)]

    def _eigen(self) -> list[Edit]:
        upper = self._option("upper", "True")
        triangle = {"True": "'U'", "False": "'L'"}.get(upper, f"'U' if {upper} else 'L'")
        arguments = self.file.code(self.first), f"UPLO={triangle}"
        values = self._without_second(self._call("linalg.eigvalsh", *arguments))
        return values or [self.file.replace(self.call, self._call("linalg.eigh", *arguments))]

    def _without_second(self, code: str) -> list[Edit]:
        """The edits for `call[0]` and `x, _ = call`."""
        module = self.file.module
        parent, target = module.parent(self.call), module.target_of(self.call)
        is_first = isinstance(parent, ast.Subscript) and literal(parent.slice) == 0
        if is_first or _PLACES.get(module.attribute_of(self.call)) == 0:
            return [self.file.replace(parent, code)]
        if isinstance(target, ast.Tuple) and len(target.elts) == 2 and is_name(target.elts[1], "_"):
            return [
                self.file.replace(target, self.file.code(target.elts[0])),
                self.file.replace(self.call, code),
            ]
        return []
