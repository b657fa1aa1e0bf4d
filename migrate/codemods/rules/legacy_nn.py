"""PyTorch 1.0 removed `torch.legacy`, its copy of Torch7's `nn` and `optim`."""

from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.registry import Example, always, rule

# Today's package of this name has `config`.
_GONE = tuple(f"torch.utils.serialization.{name}" for name in ("read_lua_file", "T7Reader"))


@rule(
    "EXT004",
    Example("import torch.legacy.nn as legacy"),
    when=always,
    prefilter=("legacy", "serialization"),
)
def check(file: File) -> Iterator[Match]:
    """`torch.legacy`.

    A saved model can be read with `migrate.load_lua` or turned into code with `migrate convert`.
    Layers with `updateOutput` and `updateGradInput`, and their training loop, need rewriting.
    """
    for node, name in file.imported():
        if f"{name}.".startswith("torch.legacy."):
            advice = "Rebuild the model with `torch.nn`; `migrate convert` does so from a .t7 file."
            yield Match(node, f"`torch.legacy` is gone. {advice}")
        elif name.startswith(_GONE) and not name.endswith("load_lua"):
            yield Match(node, f"`{name}` is gone. Read .t7 files with `migrate.load_lua`.")
