"""Puts ops in the place of kernels: in a Function, whose name and constructor stay, or a call."""

import ast
from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.editing.imports import is_used
from migrate.codemods.editing.spans import Edit
from migrate.codemods.findings import Match
from migrate.codemods.functions.classes import FUNCTION, Class, function_classes, is_static
from migrate.codemods.index.flow import origins
from migrate.codemods.index.module import bound_name, is_decorated, last_name, literal, positional
from migrate.codemods.kernels import batch_norm, wrappers
from migrate.codemods.kernels.calls import kernel_calls, spellings
from migrate.codemods.kernels.table import BATCH_NORM, FLOW_KERNELS, KERNELS, NMS_KERNELS, Kernel

MISSING = "_MissingExtension"
_MISSING_CODE = f'''
class {MISSING}:
    """Lets this file be imported. Only what still needs the compiled code fails."""

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        raise NotImplementedError(name + " was compiled for an old PyTorch, and is not ported")
'''
_OWN_LOGIC = " The wrapper does more than call it, so put the op in by hand."
_LINE_LENGTH = 100


def functions(file: File, kernels: list[Kernel]) -> Iterator[Match]:
    module = file.module
    calls = list(kernel_calls(file.project, module, kernels))
    done: list[ast.AST] = []
    for cls in function_classes(file.project, module) if calls else ():
        forward = cls.method("forward")
        call = next((c for c in calls if forward and module.contains(forward, c.node)), None)
        if not call:
            continue
        done.append(cls.node)
        if call.verdict.unknown:
            yield Match(cls.node, call.message(file))
            continue
        is_norm = call.kernel is BATCH_NORM
        body = (
            batch_norm.replacement(file, cls) if is_norm else wrappers.replacement(file, cls, call)
        )
        if body and len(cls.node.bases) == 1 and file.name(cls.node.bases[0]) == FUNCTION:
            edits, unsafe = _rewritten(file, cls, body), not call.verdict.known
            yield Match(cls.node, call.message(file), edits, unsafe=unsafe, notable=True)
        else:
            yield Match(cls.node, call.message(file) + _OWN_LOGIC)
    for call in calls:
        if not any(module.contains(node, call.node) for node in done):
            yield Match(
                call.node, call.message(file) + ("" if call.verdict.unknown else _OWN_LOGIC)
            )


def _rewritten(file: File, cls: Class, body: list[str]) -> list[Edit]:
    """The class as a plain one, which is called as before. Autograd gives the backward pass."""
    module, node, forward = file.module, cls.node, cls.method("forward")
    assert forward
    name_end = file.after_token(node, "class") + len(node.name)
    colon = module.tokens.previous_end(min(map(module.span, _heads(node.body[0])))[0])
    colon = module.text.rindex(":", name_end, colon)
    edits = [Edit(name_end, colon, "")]
    for statement in cls.base_init_calls():
        edits += file.remove(statement)
    dead = _dead_helpers(file, cls)
    edits += [_removal(file, function) for function in dead]
    start, end = _lines(file, forward)
    indent, step = file.indent_of(forward), file.indent_step(forward)
    gone = [(name_end, colon), (start, end), *(_lines(file, function) for function in dead)]
    lines = [*_docstring(file, forward), *_remarks(file, gone), *body]
    lines = [part for line in lines for part in _wrapped(line, len(indent + step))]
    text = [*_header(file, cls, forward), *(f"    {line}" for line in lines)]
    code = "".join(f"{indent}{_indented(line, step)}\n" for line in text)
    return [*edits, Edit(start, end, code)]


def _heads(statement: ast.stmt) -> list[ast.AST]:
    return [statement, *getattr(statement, "decorator_list", ())]


def _lines(file: File, function: ast.FunctionDef) -> tuple[int, int]:
    first = min([function.lineno, *(head.lineno for head in function.decorator_list)])
    return file.module.line_start(first), file.lines_of(function)[1]


def _removal(file: File, function: ast.FunctionDef) -> Edit:
    """With the blank lines above it."""
    start, end = _lines(file, function)
    above = len(file.module.text[:start].rstrip())
    return Edit(file.module.line_start(file.module.line_of(above) + 1) if above else 0, end, "")


def _dead_helpers(file: File, cls: Class) -> list[ast.FunctionDef]:
    """Backward, and the private methods that only the passes used."""
    passes = [method for method in cls.methods if method.name in ("forward", "backward")]
    helpers = [
        method
        for method in cls.methods
        if method.name.startswith("_")
        and not method.name.endswith("__")
        and (uses := file.module.named_in(cls.node, method.name))
        and all(any(file.module.contains(owner, use) for owner in passes) for use in uses)
    ]
    return [method for method in passes if method.name == "backward"] + helpers


def _header(file: File, cls: Class, forward: ast.FunctionDef) -> list[str]:
    kept = positional(forward)
    if is_static(cls):
        kept = kept[2 if is_decorated(forward, "classmethod") else 1 :]
    given = forward.args.defaults
    tails = [""] * (len(kept) - len(given)) + [f"={ast.unparse(value)}" for value in given]
    parameters = ", ".join(p.arg + tail for p, tail in zip(kept, tails, strict=True))
    line = f"def {'apply' if is_static(cls) else '__call__'}({parameters}):"
    return ["@staticmethod"] * is_static(cls) + _wrapped(line, len(file.indent_of(forward)))


def _docstring(file: File, forward: ast.FunctionDef) -> list[str]:
    return [file.code(forward.body[0])] if ast.get_docstring(forward) else []


def _remarks(file: File, spans: list[tuple[int, int]]) -> list[str]:
    """Comments beside or inside statements. Those between them describe steps that are gone."""
    module, text = file.module, file.module.text
    # An earlier rewrite may have moved a comment out of its statement.
    before = file.project.as_read(module.path)
    kept = {
        before.text[start:end].rstrip()
        for start, end in before.tokens.comments
        if before.text[before.line_start(before.line_of(start)) : start].strip()
        or before.text[before.tokens.previous_end(start) - 1] in "([,"
        or before.text.startswith(tuple(".)]"), before.tokens.next_start(end))
    }
    return [
        text[start:end].rstrip()
        for start, end in module.tokens.comments
        if any(first <= start < last for first, last in spans) and text[start:end].rstrip() in kept
    ]


def _wrapped(line: str, indent: int) -> list[str]:
    is_call = line.startswith(("def ", "return ", "y = ")) and ")(" not in line
    if len(line) + indent <= _LINE_LENGTH or not is_call:
        return [line]
    opening, closing = line.index("(") + 1, line.rindex(")")
    rows = [""]
    for part in line[opening:closing].split(", "):
        if len(rows[-1]) + len(part) + indent + 6 > _LINE_LENGTH:
            rows.append("")
        rows[-1] += f"{part}, "
    return [line[:opening], *(f"    {row.rstrip()}" for row in rows), line[closing:]]


def _indented(line: str, step: str) -> str:
    code = line.lstrip(" ")
    return step * ((len(line) - len(code)) // 4) + code


def nms_calls(file: File) -> Iterator[Match]:
    module = file.module
    for call in kernel_calls(file.project, module, NMS_KERNELS):
        statement, nodes = module.statement(call.node), dict(call.arguments)
        is_alone = getattr(statement, "value", None) is call.node and isinstance(
            statement, ast.Expr
        )
        if call.verdict.unknown:
            yield Match(call.node, call.message(file))
        elif not (is_alone and file.has_own_lines(statement) and _is_usual_order(file, nodes)):
            yield Match(call.node, call.message(file) + _OWN_LOGIC)
        else:
            values = {name: file.atom(node) for name, node in nodes.items()}
            kept = file.imports.fresh_name("kept")
            lines = [
                f"{kept} = {call.kernel.code.format(**values, **spellings(file, call.node))}",
                f"{values['keep']}.view(-1)[:len({kept})] = {kept}",
                f"{values['count']}[0] = len({kept})",
            ]
            edit = file.replace(statement, f"\n{file.indent_of(statement)}".join(lines))
            unsafe = not call.verdict.known
            yield Match(call.node, call.message(file), [edit], unsafe=unsafe, notable=True)


def _is_usual_order(file: File, arguments: dict[str, ast.expr]) -> bool:
    """The C side is handed the order and the areas, which the op works out itself."""
    if "order" not in arguments:
        return True
    order, areas = (
        [ast.unparse(origin) for origin in origins(file.module, arguments[name])]
        for name in ("order", "areas")
    )
    is_descending = all("descending=True" in code or "[::-1]" in code for code in order)
    return is_descending and all(code.count("+ 1)") == 2 for code in areas)


def leftovers(file: File) -> Iterator[Match]:
    """After a swap: what only the old passes used goes, and what is left fails when called."""
    module = file.module
    for node in module.named(MISSING):
        yield Match(node, "What uses this extension is not ported, and fails when it is called.")
    imported = [file.project.bound_by(module, alias) for alias in module.nodes(ast.alias)]
    if not {"migrate.ops", "migrate.shims"} & set(imported) or _has_pending_swap(file):
        return
    dead = [alias for alias in module.nodes(ast.alias) if _is_extension(file, alias)]
    idle = [f for f in module.tree.body if dead and _is_idle(file, f)]
    for function in idle:
        assert isinstance(function, ast.FunctionDef)
        yield Match(function, "Only the old passes used this.", [_removal(file, function)])
    for alias in dead if not idle else ():
        statement = module.statement(alias)
        if is_used(module, alias) and getattr(statement, "names", None) == [alias]:
            code = f"{bound_name(alias)} = {MISSING}()"
            stand_in = _MISSING_CODE.strip("\n").replace("    ", file.indent_step(statement))
            if not module.bindings(module.tree, MISSING):
                code = f"\n\n{stand_in}\n\n\n{code}"
            if statement in module.tree.body:
                edit = file.replace(statement, code)
                yield Match(alias, "This cannot be imported.", [edit], mends=False)


def _is_idle(file: File, node: ast.stmt) -> bool:
    """A private function that an earlier pass left without a caller."""
    if not (isinstance(node, ast.FunctionDef) and node.name.startswith("_")):
        return False
    before = file.project.as_read(file.module.path)
    is_own = file.project.mentions(node.name) == [file.module.path]
    return is_own and bool(before.named(node.name)) and not file.module.named(node.name)


def _is_extension(file: File, alias: ast.alias) -> bool:
    package = getattr(file.module.parent(alias), "module", None) or ""
    return "_ext" in f"{package}.{alias.name}".split(".")


def _has_pending_swap(file: File) -> bool:
    found = [*functions(file, [*KERNELS, *FLOW_KERNELS, BATCH_NORM]), *nms_calls(file)]
    return any(match.edits for match in found)


def unported_settings(file: File) -> Iterator[Match]:
    """Calls that ask for what the replacement refuses."""
    project = file.project
    for call in file.module.nodes(ast.Call):
        name, options = last_name(call.func).lower(), {k.arg: k.value for k in call.keywords}
        if name == "correlation" and project.mentions("corr_cuda_forward"):
            multiply = options.get("corr_multiply", call.args[5] if len(call.args) > 5 else None)
            if literal(multiply) not in (..., None, 1) and not file.name(call.func).startswith(
                "migrate"
            ):
                yield Match(
                    call,
                    "The kernel took absolute differences here, which no op does.",
                )
        is_deformable = name.replace("_", "") == "convoffset2d"
        if is_deformable and len({*map(literal, getattr(options.get("dilation"), "elts", ()))}) > 1:
            yield Match(call, "The kernel mixed up unequal dilations, so no op gives its numbers.")
