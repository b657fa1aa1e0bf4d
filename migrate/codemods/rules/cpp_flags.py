"""Compiler flags that were right for an old torch and an old CUDA."""

import ast
import re
from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.editing.spans import Edit
from migrate.codemods.findings import Match
from migrate.codemods.index.module import last_name, literal
from migrate.codemods.registry import Example, always, rule

_STANDARD = r"(?:--?std[= ]|/std:)(?:c|gnu)\+\+(?:98|03|0x|11|1y|14)"
_ARCHITECTURE = r"--?(?:gencode|generate-code|arch|gpu-architecture|code|gpu-code)[= ]+\S+"
_OLD_STANDARD = re.compile(_STANDARD)
_STANDARD_17 = re.compile(r"(?:--?std[= ]|/std:)(?:c|gnu)\+\+(?:17|1z)")  # 2.14 needs C++20
_ANY_ARCHITECTURE = re.compile(_ARCHITECTURE)
_OLD_GPU = re.compile(r"\b(?:compute|sm)_(?:[1-6]\d|7[02])\b")  # CUDA 13 starts at 7.5
_OLD_CAPABILITY = re.compile(r"(?<![\d.])(?:[1-6]\.\d|7\.[02])")
_FORMATTED_GPU = re.compile(r"\b(?:compute|sm)_(?:[%{]|$)")
_ABI = re.compile(r"-D ?_GLIBCXX_USE_CXX11_ABI=0")  # torch's own libraries have 1 today
_MESSAGE = "Today's torch or CUDA refuses this flag. Without it, torch chooses for itself."

# The elements of a list, or statements that each append one.
Row = list[ast.expr] | list[ast.stmt]


@rule(
    "CPP011",
    Example(
        """
        from torch.utils.cpp_extension import load

        flags = ["-O3", "-std=c++11", "-gencode", "arch=compute_50,code=sm_50"]
        blur = load("blur", ["blur.cu"], extra_cuda_cflags=flags)
        """,
        """
        from torch.utils.cpp_extension import load

        flags = ["-O3"]
        blur = load("blur", ["blur.cu"], extra_cuda_cflags=flags)
        """,
        "1.0",
    ),
    when=always,
    prefilter=("cpp_extension",),
)
def check(file: File) -> Iterator[Match]:
    """`-std=c++11` or `-std=c++14`, and GPU architectures below 7.5, in a build script.

    They are deleted, since torch adds its own standard only if there is none. So is `-std=c++17`
    in code for 1.x. If one architecture is too old, all go: any that stayed would stop torch from
    building for your GPU. Architectures that are put together by formatting are reported.
    `-D_GLIBCXX_USE_CXX11_ABI=0` is deleted too, since the result would not load.
    """
    strings = [
        node
        for node in file.module.nodes(ast.Constant)
        if isinstance(node.value, str) and _may_be_a_flag(file, node)
    ]
    stale = [_OLD_STANDARD, _STANDARD_17] if file.torch.before("2.0") else [_OLD_STANDARD]
    stale.append(_ABI)
    if any(_OLD_GPU.search(str(node.value)) for node in strings):
        stale.append(_ANY_ARCHITECTURE)
    left = set(strings)
    for row in _rows(file, strings):
        flags = [_flag_of(item) for item in row]
        doomed = _doomed([str(flag.value) if flag in left else "" for flag in flags], stale)
        left -= {flags[index] for index in doomed}
        if doomed:
            yield Match(row[doomed[0]], _MESSAGE, _without(file, row, doomed))
    for node in (node for node in strings if node in left):
        text = str(node.value)
        if (
            _OLD_STANDARD.search(text)
            or _OLD_GPU.search(text)
            or _ABI.search(text)
            or (text == "_GLIBCXX_USE_CXX11_ABI" and _is_defined_as_zero(file, node))
        ):
            yield Match(node, f"{_MESSAGE} Delete it.")
        elif _FORMATTED_GPU.search(text) and not file.module.named("get_device_capability"):
            yield Match(
                node,
                "CUDA 13 builds for 7.5 and newer only. Delete these flags, and torch chooses.",
            )
        elif _OLD_CAPABILITY.search(text) and _sets_the_architectures(file, node):
            yield Match(node, "CUDA 13 builds for 7.5 and newer only. Delete the older ones.")


def _may_be_a_flag(file: File, node: ast.Constant) -> bool:
    """False for a docstring, and for the flags of an extension that torch does not build."""
    if isinstance(file.module.parent(node), ast.Expr):
        return False
    calls = (up for up in file.module.ancestors(node) if isinstance(up, ast.Call))
    is_foreign = any(last_name(call.func) == "Extension" for call in calls)
    return not is_foreign or bool(file.module.named("BuildExtension"))


def _rows(file: File, strings: list[ast.Constant]) -> list[Row]:
    rows: dict[int, Row] = {}
    for node in strings:
        parent, statement = file.module.parent(node), file.module.statement(node)
        if isinstance(parent, ast.List | ast.Tuple):
            rows[id(parent)] = parent.elts
        elif _flag_of(statement) is node:
            block = file.module.block(statement)
            rows[id(block)] = block
    return list(rows.values())


def _flag_of(item: ast.AST) -> ast.Constant:
    """The constant that an element is or a statement appends, or else an empty one."""
    if isinstance(item, ast.Expr) and isinstance(call := item.value, ast.Call):
        item = call.args[0] if last_name(call.func) == "append" and call.args else item
    return item if isinstance(item, ast.Constant) else ast.Constant("")


def _doomed(flags: list[str], stale: list[re.Pattern[str]]) -> list[int]:
    """The indices of the stale flags. One may be written as two, an option and its value."""
    doomed: list[int] = []
    for index, flag in enumerate(flags):
        if any(pattern.fullmatch(flag.strip()) for pattern in stale):
            doomed.append(index)
        elif any(pattern.fullmatch(" ".join(flags[index : index + 2])) for pattern in stale):
            doomed += [index, index + 1]
    for index in list(doomed):
        if index and flags[index - 1] in ("-Xcompiler", "--compiler-options"):
            doomed.append(index - 1)
    return sorted(set(doomed))


def _without(file: File, row: Row, doomed: list[int]) -> list[Edit]:
    first = row[doomed[0]]
    if isinstance(first, ast.stmt):
        statements = [item for index in doomed if isinstance(item := row[index], ast.stmt)]
        # A block must not be left empty, which `remove` sees to for a single statement.
        if len(statements) == len(row):
            return [Edit(file.module.span(first)[0], file.module.span(row[-1])[1], "pass")]
        if all(map(file.has_own_lines, statements)):
            return [Edit(*file.lines_of(statement), "") for statement in statements]
        return []
    display = file.module.parent(first)
    kept = [index for index in range(len(row)) if index not in doomed]
    if not kept:
        return [file.replace(display, "[]" if isinstance(display, ast.List) else "()")]
    spans = [file.outer_span(item) for item in row]
    edits = [Edit(spans[i][0], spans[i + 1][0], "") for i in doomed if i < kept[-1]]
    if doomed[-1] > kept[-1]:
        edits.append(Edit(spans[kept[-1]][1], spans[-1][1], ""))
    has_comma = file.module.text.startswith(",", file.module.tokens.next_start(spans[-1][1]))
    if isinstance(display, ast.Tuple) and len(kept) == 1 and not has_comma:
        edits.append(Edit(spans[-1][1], spans[-1][1], ","))
    return edits


def _is_defined_as_zero(file: File, name: ast.Constant) -> bool:
    """For a pair of `define_macros`."""
    pair = file.module.parent(name)
    return isinstance(pair, ast.Tuple) and _flag_of(pair.elts[-1]).value in ("0", 0)


def _sets_the_architectures(file: File, value: ast.Constant) -> bool:
    target = file.module.target_of(value)
    return isinstance(target, ast.Subscript) and literal(target.slice) == "TORCH_CUDA_ARCH_LIST"
