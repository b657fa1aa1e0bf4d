"""Takes away the tests with which a wrapper refuses a CPU tensor before its stand-in sees it."""

import ast
from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.editing.spans import Edit
from migrate.codemods.findings import Match
from migrate.codemods.index.module import last_name, literal
from migrate.codemods.kernels.links import STAND_IN

_MESSAGE = "The stand-in needs no GPU."


def refusals_of_the_cpu(file: File) -> Iterator[Match]:
    for function in _wrappers(file):
        for node in file.module.named_in(function, "is_cuda"):
            statement = file.module.statement(node)
            if edits := _without_test(file, statement, node):
                yield Match(statement, _MESSAGE, edits)


def _wrappers(file: File) -> list[ast.FunctionDef]:
    """The functions that call a stand-in, and nothing in it that the user has put there."""
    module, is_plain = file.module, dict[ast.FunctionDef, bool]()
    for call, _ in file.calls(STAND_IN):
        ours = {
            keyword.arg
            for keyword in call.keywords
            if literal(keyword.value) is None or file.name(keyword.value).startswith("migrate.")
        }
        for read in file.reads_of(call):
            if function := module.enclosing(read, ast.FunctionDef):
                is_ours = module.attribute_of(read) in ours
                is_plain[function] = is_plain.get(function, True) and is_ours
    return [function for function, holds in is_plain.items() if holds]


def _without_test(file: File, statement: ast.stmt, asked: ast.expr) -> list[Edit]:
    if isinstance(statement, ast.Assert):
        test = statement.test
        if test is asked:
            return file.remove(statement)
        if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) and asked in test.values:
            rest = [value for value in test.values if value is not asked]
            code = " and ".join(map(file.whole if len(rest) == 1 else file.atom, rest))
            return [file.replace(test, code)]
    if not isinstance(statement, ast.If) or file.code(statement).startswith("elif"):
        return []
    test = statement.test
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not) and test.operand is asked:
        on_cpu, on_gpu = statement.body, statement.orelse
    elif test is asked:
        on_gpu, on_cpu = statement.body, statement.orelse
    else:
        return []
    if len(on_cpu) != 1 or not isinstance(on_cpu[0], ast.Raise):
        return []
    if last_name(getattr(on_cpu[0].exc, "func", on_cpu[0].exc)) != "NotImplementedError":
        return []
    return _only(file, statement, on_gpu) if on_gpu else file.remove(statement)


def _only(file: File, statement: ast.If, branch: list[ast.stmt]) -> list[Edit]:
    """Put one branch in the place of an `if`."""
    module, first = file.module, branch[0]
    has_long_string = any(
        isinstance(node, ast.Constant | ast.JoinedStr) and node.lineno != node.end_lineno
        for inner in branch
        for node in ast.walk(inner)
    )
    if has_long_string or not file.has_own_lines(first) or file.code(first).startswith("elif"):
        return []
    outer, inner = file.indent_of(statement), file.indent_of(first)
    header = module.line_of(module.tokens.previous_end(module.span(first)[0]))
    start, end = module.line_start(header + 1), file.lines_of(branch[-1])[1]
    lines = module.text[start:end].splitlines(keepends=True)
    code = "".join(outer + row[len(inner) :] if row.startswith(inner) else row for row in lines)
    return [Edit(*file.lines_of(statement), code)]
