"""PyTorch 2.0 removed `torch._six`."""

from collections.abc import Iterator

from migrate.codemods import python2
from migrate.codemods.context import File
from migrate.codemods.findings import Match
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
}
_IMPORTS = {
    "container_abcs": "collections.abc",
    "queue": "queue",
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
        if file.is_imported_name(node) and not python2.is_guarded(file.module, node):
            code = _VALUES.get(name) or file.imports.spell(_IMPORTS[name], node)
            yield Match(node, f"`{dotted}` is gone.", [file.replace(node, code)])
