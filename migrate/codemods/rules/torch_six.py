"""PyTorch 2.0 removed `torch._six`."""

from collections.abc import Iterator

from migrate.codemods import python2
from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.registry import Example, always, rule

_SIX = "torch._six"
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
    prefilter=("_six",),
)
def check(file: File) -> Iterator[Match]:
    """`torch._six`, whose names the standard library has."""
    for node, dotted in file.references(*(f"{_SIX}.{name}" for name in (*_VALUES, *_IMPORTS))):
        name = dotted.rpartition(".")[2]
        if file.is_imported_name(node) and not python2.is_guarded(file.module, node):
            code = _VALUES.get(name) or file.imports.spell(_IMPORTS[name], node)
            yield Match(node, f"`{dotted}` is gone.", [file.replace(node, code)])
