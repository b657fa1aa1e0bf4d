"""In Python 2 these gave lists."""

import ast
import re
from collections.abc import Iterator

from migrate.codemods import python2
from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.index.callers import is_argument_of
from migrate.codemods.index.flow import definitions, lineage, uses
from migrate.codemods.index.module import is_same, last_name, literal
from migrate.codemods.index.project import Definition
from migrate.codemods.index.tensors import words
from migrate.codemods.registry import Example, rule, unless_current
from migrate.codemods.versions import Python

_ONE_PASS = words(
    "list tuple set frozenset dict sorted sum min max any all enumerate zip map filter iter next "
    "join extend update OrderedDict chain reduce izip product deque Counter"
)
_LAZY = {"range": "xrange", "zip": "izip", "map": "imap", "filter": "ifilter"}
_VIEWS = ("keys", "values", "items")
_OF_SETS = (ast.BitAnd, ast.BitOr, ast.BitXor, ast.Sub)
_ENDLESS = words("itertools.cycle itertools.count itertools.repeat")
_LIST_METHODS = words("append extend insert remove reverse sort")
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
    when=unless_current,
    prefilter=(*_LAZY, *_VIEWS),
)
def check(file: File) -> Iterator[Match]:
    """`map`, `filter`, `zip`, `range` and dict views that are used as lists.

    One that is only looped over once, unpacked or passed to something like `sum` stays as it is.
    In a project that is not taken for Python 2, only what fails is changed, as `filter(...)[0]`.
    """
    calls = [call for call, _ in file.calls(*(f"builtins.{name}" for name in _LAZY))]
    calls += [call for call, _ in file.method_calls(*_VIEWS) if not call.args]
    is_python_2 = file.python is not Python.THREE and not file.is_python_ported
    was_lazy = _written_lazy(file) if is_python_2 else set()
    for call in calls:
        name = last_name(call.func)
        is_needed = any(_fails(file, read, name) for read in _only_reads(file, call))
        if is_python_2 and not is_needed and not _is_used_lazily(file, call):
            is_needed = _needs_list(file, call, name) and _outline(name, call) not in was_lazy
        if is_needed and (name in _LAZY or _is_dict_view(file, call, is_python_2)):
            edits = file.wrap(call, f"{file.builtin('list', call)}(", ")")
            message = f"`{name}` gave a list in Python 2."
            yield Match(call, message, edits, unsafe=not file.is_old_code)


def _is_dict_view(file: File, call: ast.Call, is_python_2: bool) -> bool:
    """Sparse tensors and much else have a `values` too."""
    owner, name = file.value(getattr(call.func, "value", call.func)), last_name(call.func)
    if owner.is_tensor or (
        isinstance(owner.cls, Definition) and file.project.method(owner.cls, name)
    ):
        return False
    is_likely = name != "values" and not file.project.has_method(name)
    return is_python_2 or owner.is_dict or (is_likely and file.torch.is_old)


def _is_used_lazily(file: File, call: ast.Call) -> bool:
    """Whether a list would not do: for `next`, for the operators of sets, or without an end."""
    module = file.module
    for read in file.reads_of(call):
        operator = getattr(module.parent(read), "op", None)
        if python2.is_advanced(module, read) or isinstance(operator, _OF_SETS):
            return True
    if file.python is Python.TWO:
        return False
    parts = lineage(module, call)
    return any(isinstance(part, ast.Call) and file.name(part.func) in _ENDLESS for part in parts)


def _only_reads(file: File, call: ast.Call) -> list[ast.AST]:
    """The uses of the result that nothing else can reach."""
    reads = file.reads_of(call)
    return [
        r for r in reads if not isinstance(r, ast.Name) or len(definitions(file.module, r)) == 1
    ]


def _fails(file: File, node: ast.AST, maker: str) -> bool:
    module, step = file.module, file.module.step_from(node)
    if module.attribute_of(node) in _LIST_METHODS or (step and isinstance(step.ctx, ast.Store)):
        return True
    if last_name(getattr(module.parent(node), "func", None)) == "shuffle":
        return True
    if isinstance(getattr(module.parent(node), "op", None), ast.Add | ast.Mult):
        is_repeated = isinstance(getattr(module.parent(node), "op", None), ast.Mult)
        other = (side for side in ast.iter_child_nodes(module.parent(node)) if side is not node)
        return any(
            isinstance(side, ast.List)
            or (is_repeated and isinstance(literal(side), int))
            or last_name(getattr(side, "func", None)) in (*_LAZY, *_VIEWS, "list")
            for side in other
        )
    has_no_length = maker in ("map", "filter", "zip") and is_argument_of(module, node, "len")
    return has_no_length or (isinstance(step, ast.Subscript) and maker != "range")


def _written_lazy(file: File) -> set[tuple[str, ...]]:
    """The calls that another rule makes of `xrange` or `izip`. They may well never end."""
    before = file.project.as_read(file.module.path)
    return {
        _outline(new, call)
        for new, old in _LAZY.items()
        for node in before.named(old)
        if (call := before.call_of(node))
    }


def _outline(name: str, call: ast.Call) -> tuple[str, ...]:
    """What stays of a call when other rules change its arguments."""
    names = re.findall(r"\w+", " ".join(map(ast.unparse, call.args)))
    return name, *names[:1]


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
    table = getattr(getattr(loop.iter, "func", None), "value", loop.iter)
    key = loop.target.elts[0] if isinstance(loop.target, ast.Tuple) else loop.target
    for node in ast.walk(loop):
        if isinstance(node, ast.Attribute | ast.Subscript) and is_same(node.value, table):
            if isinstance(node, ast.Attribute):
                if node.attr in ("pop", "update", "setdefault"):
                    return True
            elif isinstance(node.ctx, ast.Del) or (
                isinstance(node.ctx, ast.Store) and not is_same(node.slice, key)
            ):
                return True
    return False
