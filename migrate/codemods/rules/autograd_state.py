"""Since PyTorch 1.10, autograd saves a tensor itself, and so sees a later `x.data = y`."""

import ast
from collections.abc import Iterator

from migrate.codemods.changes import Change
from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.index.module import is_same, last_name
from migrate.codemods.index.tensors import words
from migrate.codemods.registry import Example, if_before, rule
from migrate.codemods.versions import ASK_FOR_VERSION

_PRODUCTS = words("dot mv mm bmm matmul mul div ger")
_EXAMPLE = """
        class Normed(nn.Module):
            def forward(self, v):
                self.u.data = F.normalize(self.weight.data.mv(v), dim=0)
                return self.weight / self.u{}.dot(self.weight.mv(v))
"""


@rule(
    "NUM021",
    Example(_EXAMPLE.format(""), _EXAMPLE.format(".clone()"), from_torch="1.0"),
    when=if_before(Change.DATA_SWAP),
    prefilter=("data",),
)
def check(file: File) -> Iterator[Match]:
    """The values that a backward pass uses, and what is left in `.grad`.

    A method that replaces `x.data` and then multiplies by `x`, as spectral normalisation does, gets
    a copy of `x` there. Otherwise its next call would change the gradient of this one.
    `audit` finds the cases that the source does not show.
    """
    module, message = file.module, Change.DATA_SWAP.description
    factors: dict[ast.expr, None] = {}
    for data in module.named("data"):
        if isinstance(data, ast.Attribute) and isinstance(data.ctx, ast.Store):
            factors |= dict.fromkeys(_later_factors(file, data))
    for factor in factors:
        if file.torch.predates(Change.DATA_SWAP):
            yield Match(factor, message, file.append(factor, ".clone()"))
        else:
            yield Match(factor, f"{message} {ASK_FOR_VERSION}")


def _later_factors(file: File, data: ast.Attribute) -> Iterator[ast.expr]:
    module, tensor = file.module, data.value
    method = module.scope(data)
    if not isinstance(method, ast.FunctionDef) or method.name == "__init__":
        return
    is_argument = isinstance(tensor, ast.Name) and tensor.id in (a.arg for a in method.args.args)
    if is_argument or not isinstance(module.parent(method), ast.ClassDef):
        return
    if not file.value(tensor).may_be_tensor or not file.is_about_torch:
        return
    end = module.span(module.statement(data))[1]
    for read in module.named_in(method, last_name(tensor)):
        if module.span(read)[0] > end and is_same(read, tensor) and _is_factor(file, read):
            yield read


def _is_factor(file: File, node: ast.expr) -> bool:
    """Whether a product saves it for the backward pass. What goes into `.data` has no such pass."""
    module = file.module
    targets = getattr(module.statement(node), "targets", ())
    if any(last_name(target) == "data" for target in targets):
        return False
    parent = module.parent(node)
    if isinstance(parent, ast.BinOp):
        return isinstance(parent.op, ast.Mult | ast.Div | ast.MatMult)
    if isinstance(parent, ast.Call):
        return node in parent.args and last_name(parent.func) in _PRODUCTS
    return module.attribute_of(node) in _PRODUCTS
