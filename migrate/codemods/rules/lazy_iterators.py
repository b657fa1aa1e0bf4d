"""In Python 2 these gave lists."""

import ast
import re
from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.index.flow import uses
from migrate.codemods.index.module import last_name
from migrate.codemods.index.tensors import words
from migrate.codemods.registry import Example, if_python_2, rule

_ONE_PASS = words(
    "list tuple set frozenset dict sorted sum min max any all enumerate zip map filter iter next "
    "join extend update OrderedDict chain reduce izip product deque Counter"
)
_LAZY = {"range": "xrange", "zip": "izip", "map": "imap", "filter": "ifilter"}
_VIEWS = ("keys", "values", "items")
_LIKE_A_RANGE = words("len reversed choice sample array asarray LongTensor Tensor tqdm")


@rule(
    "PY005",
    Example(
        """
        print "sizes"
        sizes = map(int, text.split())
        first = table.keys()[0]
        """,
        """
        print("sizes")
        sizes = list(map(int, text.split()))
        first = list(table.keys())[0]
        """,
    ),
    when=if_python_2,
    prefilter=("map(", "filter(", "zip(", "range(", ".keys(", ".values(", ".items("),
)
def check(file: File) -> Iterator[Match]:
    """`map`, `filter`, `zip`, `range` and dict views that are used as lists.

    One that is only looped over once, unpacked or passed to something like `sum` stays as it is.
    """
    calls = [
        call
        for call, _ in file.calls(*(f"builtins.{n}" for n in ("map", "filter", "zip", "range")))
    ]
    calls += [
        call
        for call, m in file.method_calls(*_VIEWS)
        if not call.args and not file.value(m.value).is_tensor
    ]
    for call in calls:
        if _needs_list(file, call, last_name(call.func)) and not _was_lazy(file, call):
            message = f"`{last_name(call.func)}` gave a list in Python 2."
            yield Match(call, message, file.wrap(call, "list(", ")"))


def _was_lazy(file: File, call: ast.Call) -> bool:
    """Whether another rule made this of `xrange` or `izip`. It may well never end."""
    name = last_name(call.func)
    start = re.match(r"\w+\((\W*\w*)", file.code(call))
    before = file.project.texts[file.module.path]
    return bool(start and name in _LAZY and f"{_LAZY[name]}({start[1]}" in before)


def _needs_list(file: File, node: ast.expr, maker: str) -> bool:
    module = file.module
    parent = module.parent(node)
    if isinstance(parent, ast.For) and maker in _VIEWS:
        return _changes_dict(file, parent)
    if isinstance(parent, ast.For | ast.comprehension | ast.Starred):
        return False
    if isinstance(parent, ast.Compare):
        return not isinstance(parent.ops[0], ast.In | ast.NotIn)
    if isinstance(parent, ast.Call) and node in parent.args:
        callee = last_name(parent.func)
        is_enough = (maker == "range" and callee in _LIKE_A_RANGE) or (
            maker in _VIEWS and callee in ("len", "tqdm")
        )
        return callee not in _ONE_PASS and not is_enough
    if isinstance(parent, ast.Subscript) and parent.value is node and maker == "range":
        return isinstance(parent.slice, ast.Slice) or not isinstance(parent.ctx, ast.Load)
    target = module.target_of(node)
    if isinstance(target, ast.Name) and isinstance(node, ast.Call) and maker == "range":
        reads = uses(module, target, target.id)
        return not reads or any(_needs_list(file, read, maker) for read in reads)
    return not isinstance(target, ast.Tuple | ast.List)


def _changes_dict(file: File, loop: ast.For) -> bool:
    """Whether the loop may add keys to the dict that it runs over, or take some away."""
    table = file.code(loop.iter).rpartition(".")[0]
    key = loop.target.elts[0] if isinstance(loop.target, ast.Tuple) else loop.target
    for node in ast.walk(loop):
        if isinstance(node, ast.Attribute | ast.Subscript) and file.code(node.value) == table:
            if isinstance(node, ast.Attribute):
                if node.attr in ("pop", "update", "setdefault"):
                    return True
            elif isinstance(node.ctx, ast.Del) or (
                isinstance(node.ctx, ast.Store) and file.code(node.slice) != file.code(key)
            ):
                return True
    return False
