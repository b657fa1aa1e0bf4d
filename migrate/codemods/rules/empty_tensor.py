"""Up to PyTorch 0.3 only an empty tensor had no axes; since 0.4 only a scalar has none."""

import ast
from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.index.module import literal
from migrate.codemods.registry import Example, if_old, rule


@rule(
    "NUM010",
    Example("is_empty = scores.dim() == 0", "is_empty = scores.numel() == 0"),
    when=if_old,
    prefilter=(".dim()", ".ndimension()"),
)
def check(file: File) -> Iterator[Match]:
    """`x.dim() == 0` as a test for an empty tensor."""
    for call, method in file.method_calls("dim", "ndimension") if file.torch.before("0.4") else ():
        test = file.module.parent(call)
        is_test = isinstance(test, ast.Compare) and literal(test.comparators[0]) == 0
        if is_test and file.value(method.value).may_be_tensor:
            yield Match(call, "An empty tensor has axes now.", [file.rename(method, "numel")])
