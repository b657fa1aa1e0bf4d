"""In Python 2 a file that was opened as text gave bytes, which the code then decoded."""

import ast
from collections.abc import Iterator

from migrate.codemods.context import File, keyword
from migrate.codemods.findings import Match
from migrate.codemods.index.flow import definitions
from migrate.codemods.index.module import literal
from migrate.codemods.index.tensors import words
from migrate.codemods.python2 import is_guarded
from migrate.codemods.registry import Example, if_python_2, rule

_KEEP_TEXT = words(
    "read readline readlines splitlines split rsplit partition strip lstrip rstrip lower upper "
    "replace"
)
_KEEP_ITEMS = ("builtins.enumerate", "builtins.list", "builtins.next", "csv.reader")
_MESSAGE = (
    "A text file gives `str` now, which has no `decode`. Give the encoding to `open`, and remove "
    "this call."
)


@rule(
    "PY009",
    Example("import cPickle\nwords = [line.strip().decode('utf-8') for line in open(path)]"),
    when=if_python_2,
    prefilter=("decode",),
)
def check(file: File) -> Iterator[Match]:
    """`decode` on what was read from a text file.

    It is only reported, since `split` and `strip` take more characters for spaces in decoded text.
    """
    for call, method in file.method_calls("decode"):
        if _is_from_text_file(file, method.value, set()) and not is_guarded(file.module, call):
            yield Match(call, _MESSAGE)


def _is_from_text_file(file: File, node: ast.AST, seen: set[ast.AST]) -> bool:
    if node in seen:
        return False
    seen.add(node)
    sources: list[ast.AST] = []
    match node:
        case ast.Call() if file.name(node.func) == "builtins.open":
            mode = node.args[1] if len(node.args) > 1 else keyword(node, "mode")
            spelled = literal(mode) if mode else "r"
            return isinstance(spelled, str) and "b" not in spelled
        case ast.Call() if file.name(node.func) in _KEEP_ITEMS:
            sources += node.args[:1]
        case ast.Call(func=ast.Attribute() as method) if method.attr in _KEEP_TEXT:
            sources.append(method.value)
        case ast.Subscript():
            sources.append(node.value)
        case ast.ListComp():
            sources.append(node.elt)
        case ast.Name():
            sources += filter(None, (_given(file, b) for b in definitions(file.module, node)))
    return any(_is_from_text_file(file, source, seen) for source in sources)


def _given(file: File, binding: ast.AST) -> ast.expr | None:
    """What a name is bound to, or to a part of."""
    holder = next(up for up in file.module.ancestors(binding) if not isinstance(up, ast.Tuple))
    match holder:
        case ast.For() | ast.comprehension():
            return holder.iter
        case ast.withitem():
            return holder.context_expr
        case ast.Assign():
            return holder.value
    return None
