"""Puts translations into one file, with the imports and the helpers that they need."""

import ast
import inspect
from collections.abc import Iterable

from migrate.lua.ir.helpers import HELPERS

_IMPORTS = {
    "math": "import math",
    "Callable": "from collections.abc import Callable",
    "Sequence": "from collections.abc import Sequence",
    "Path": "from pathlib import Path",
    "Any": "from typing import Any",
    "F": "import torch.nn.functional as F",
    "Tensor": "from torch import Tensor",
    "nn": "from torch import nn",
    **{
        key: f"from migrate.shims import {key}"
        for key in ("Criterion", "Expected", "Fields", "Shim", "Unsupported", "register")
    },
}
# No class of a translation may be called so.
TAKEN = frozenset([*_IMPORTS, *HELPERS, "Model"])


def _names_in(text: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Name)}


def plug_in(texts: Iterable[str], *, stands_alone: bool = True) -> str:
    """The helpers are copied if the user is to keep the file, and else imported."""
    body = "\n\n".join(texts)
    for key, helper in reversed(HELPERS.items()):  # a helper uses only those before it
        if key in _names_in(body):
            source = (
                inspect.getsource(helper)
                if stands_alone
                else f"from {helper.__module__} import {key}"
            )
            body = f"{source}\n\n{body}"
    used = _names_in(body)
    # Each `forward` that the user has yet to write is likely to need it.
    torch = "import torch" if "torch" in used else "import torch  # noqa: F401"
    return "\n".join(
        [torch, *(line for key, line in _IMPORTS.items() if key in used), "", "", body]
    )
