"""PyTorch 2.0 removed `torch._six`."""

import ast
from collections.abc import Iterator

from migrate.codemods import python2
from migrate.codemods.context import File
from migrate.codemods.editing.imports import is_passed_on, replace_alias, without
from migrate.codemods.findings import Match
from migrate.codemods.index.module import bound_name
from migrate.codemods.registry import Example, always, rule

_SIX = "torch._six"
_LOADER = "torch.utils.data.dataloader"
_TYPES = {
    "float64": "Double",
    "float32": "Float",
    "float16": "Half",
    "int64": "Long",
    "int32": "Int",
    "int16": "Short",
    "int8": "Char",
    "uint8": "Byte",
}
_VALUES = {
    "string_classes": "(str, bytes)",
    "int_classes": "int",
    "PY2": "False",
    "PY3": "True",
    "PY37": "True",
    "imap": "map",
    "FileNotFoundError": "FileNotFoundError",
}
_IMPORTS = {
    "container_abcs": "collections.abc",
    "queue": "queue",
    "builtins": "builtins",
    "StringIO": "io.StringIO",
    "inf": "math.inf",
    "nan": "math.nan",
}


@rule(
    "API014",
    Example(
        """
        from torch._six import string_classes
        is_text = isinstance(item, string_classes)
        """,
        "is_text = isinstance(item, (str, bytes))",
    ),
    when=always,
    prefilter=("_six", "dataloader"),
)
def check(file: File) -> Iterator[Match]:
    """`torch._six`, whose names the standard library has, and the loader's `numpy_type_map`."""
    for node, dotted in file.references(f"{_LOADER}.numpy_type_map"):
        if file.is_imported_name(node) and not python2.is_guarded(file.module, node):
            torch = file.imports.spell("torch", file.module.tree.body[-1])
            rows = "".join(f"    '{old}': {torch}.{new}Tensor,\n" for old, new in _TYPES.items())
            name = file.imports.helper("_NUMPY_TYPES", f"_NUMPY_TYPES = {{\n{rows}}}")
            yield Match(node, f"`{dotted}` is gone.", [file.replace(node, name)])
    names = [f"{_SIX}.{name}" for name in (*_VALUES, *_IMPORTS)]
    names += [f"{_LOADER}.{name}" for name in ("string_classes", "int_classes", "container_abcs")]
    for node, dotted in file.references(*names):
        name = dotted.rpartition(".")[2]
        # A test of `PY3` looks like a guard, and is what raises.
        is_needed = name.startswith("PY") or not python2.is_fallback(file, node)
        if file.is_imported_name(node) and is_needed:
            code = _VALUES.get(name) or file.imports.spell(_IMPORTS[name], node)
            if not (isinstance(node, ast.Name) and node.id == code):
                yield Match(node, f"`{dotted}` is gone.", [file.replace(node, code)])
    yield from _imports(file)


def _imports(file: File) -> Iterator[Match]:
    """The imports that stay when their uses in this file are gone."""
    module, message = file.module, f"`{_SIX}` is gone."
    for alias in module.nodes(ast.alias):
        statement = module.statement(alias)
        if python2.is_guarded(module, alias):
            continue
        if alias.name == _SIX and not alias.asname and not module.named("_six"):
            yield Match(alias, message, [file.replace(alias, "torch")])
        elif isinstance(statement, ast.ImportFrom) and statement.module == _SIX:
            name = bound_name(alias)
            if _VALUES.get(alias.name) == name:  # a builtin
                yield Match(alias, message, without(file, statement, [alias]))
            elif is_passed_on(file.project, module, alias) and (
                code := _definition(alias.name, name)
            ):
                yield Match(alias, message, replace_alias(file, statement, alias, code))


def _definition(member: str, name: str) -> str:
    """A statement that binds a name to what `torch._six` had. Empty if there is none."""
    if member not in _IMPORTS:
        return f"{name} = {_VALUES[member]}" if member in _VALUES else ""
    package, _, last = _IMPORTS[member].rpartition(".")
    start = f"from {package} import {last}" if package else f"import {last}"
    return start if last == name else f"{start} as {name}"
