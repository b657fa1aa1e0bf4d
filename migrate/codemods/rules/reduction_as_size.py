"""Up to PyTorch 0.3, reducing a plain tensor over all axes gave a Python number."""

import ast
from collections.abc import Iterator

from migrate.codemods.changes import Change
from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.index.flow import uses
from migrate.codemods.index.module import last_name, literal
from migrate.codemods.registry import Example, if_old, rule


@rule(
    "NUM013",
    Example(
        """
        labels = torch.LongTensor(rows)
        head = nn.Linear(64, labels.max() + 1)
        """,
        """
        labels = torch.LongTensor(rows)
        head = nn.Linear(64, labels.max().item() + 1)
        """,
    ),
    when=if_old,
    prefilter=("max", "min", "sum"),
)
def check(file: File) -> Iterator[Match]:
    """The `max`, `min` or `sum` of an integer tensor, passed to a constructor as a size.

    It is a tensor now, and `torch.Tensor(n)` takes a tensor for its data, not for its size.
    """
    for operation in (
        file.operations("max", "min", "sum")
        if file.torch.predates(Change.REDUCTION_AS_SIZE)
        else ()
    ):
        call = operation.call
        is_full = not operation.arguments and not call.keywords
        if is_full and _builds_something(file, call) and file.value(call).is_integer_tensor:
            yield Match(
                call, "This was a Python integer.", file.append(call, ".item()"), retypes=True
            )


def _builds_something(file: File, node: ast.AST) -> bool:
    module = file.module
    parent = module.parent(node)
    if isinstance(target := module.target_of(node), ast.Name):
        reads = uses(module, target, target.id)
        is_tensor = any(map(module.attribute_of, reads))
        return not is_tensor and any(_is_argument_of_class(file, read) for read in reads)
    if isinstance(parent, ast.BinOp) and literal(parent.right) is not ...:
        return _builds_something(file, parent)
    return _is_argument_of_class(file, node)


def _is_argument_of_class(file: File, node: ast.AST) -> bool:
    parent = file.module.parent(node)
    while isinstance(parent, ast.keyword | ast.BinOp):
        parent = file.module.parent(parent)
    callee = getattr(parent, "func", None)
    if not callee or not file.project.resolve(file.module, callee):
        return False  # such as a model that is called `D`
    name = last_name(callee)
    return name[:1].isupper() and name not in ("Variable", "Parameter")
