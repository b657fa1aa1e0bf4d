"""Turns `Fn(a)(x)` into `Fn.apply(x, a)`."""

import ast

from migrate.codemods.editing.editor import Editor
from migrate.codemods.editing.spans import Edit
from migrate.codemods.functions.uses import Instantiation
from migrate.codemods.index.callers import bind
from migrate.codemods.index.module import last_name, literal
from migrate.codemods.index.tensors import CASTS, words

_HARMLESS_CALLS = CASTS | words(
    "size dim len contiguous view view_as t transpose permute squeeze unsqueeze clone detach cuda "
    "cpu Variable abs min max sum mean"
)


def settings(
    built: Instantiation, parameters: list[str], defaults: dict[str, ast.expr]
) -> list[str] | None:
    """The constructor's arguments in order, or None if they cannot follow the inputs."""
    bound = bind(built.construction, parameters)
    if bound is None or not set(bound) <= set(parameters):
        return None
    if not set(parameters) <= {*bound, *defaults} or not _can_swap(built):
        return None
    given = [name for name in parameters if name in bound]
    if given != list(bound) and not all(map(_is_harmless, bound.values())):
        return None
    needed = parameters[: parameters.index(given[-1]) + 1] if given else []
    gaps = [defaults[name] for name in needed if name not in bound]
    if any(literal(gap) is ... for gap in gaps):
        return None  # a name in a default may mean something else in the caller's file
    # The caller's file may be in another encoding.
    fillers = {
        n: ast.unparse(d).encode("ascii", "backslashreplace").decode() for n, d in defaults.items()
    }
    return [built.module.code(bound[name]) if name in bound else fillers[name] for name in needed]


def _can_swap(built: Instantiation) -> bool:
    """The constructor's arguments used to be evaluated before the inputs."""
    if not built.call:
        return True
    arguments = [*built.construction.args, *(k.value for k in built.construction.keywords)]
    shared = {name for node in built.module.nodes(ast.Global) for name in node.names}
    parts = [part for argument in arguments for part in ast.walk(argument)]
    if any(isinstance(part, ast.Call) and isinstance(part.func, ast.Call) for part in parts):
        return False
    if not any(
        isinstance(part, ast.Call | ast.Attribute | ast.Subscript) or last_name(part) in shared
        for part in parts
    ):
        return True
    inputs = built.call.args
    return all(isinstance(node, ast.Name) for node in inputs) or all(
        map(_is_harmless, [*arguments, *inputs])
    )


def _is_harmless(node: ast.expr) -> bool:
    calls = (part for part in ast.walk(node) if isinstance(part, ast.Call))
    return all(last_name(call.func) in _HARMLESS_CALLS for call in calls)


def to_apply(built: Instantiation, extra: list[str]) -> list[Edit]:
    editor = Editor(built.module)
    edits = editor.replace_steps(built.construction.func, built.construction, ".apply")
    if extra and built.call:
        edits.append(editor.add_argument(built.call, ", ".join(extra)))
    return edits
