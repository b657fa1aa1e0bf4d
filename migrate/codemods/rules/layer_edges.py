"""Layers that changed for unusual shapes or options. The source shows only the options."""

from collections.abc import Iterator

from migrate.codemods.changes import Change
from migrate.codemods.context import File, keyword
from migrate.codemods.findings import Match
from migrate.codemods.index.module import literal
from migrate.codemods.registry import Example, rule, unless_current

_CONVOLUTIONS = [f"torch.nn.Conv{rank}d" for rank in (1, 2, 3)]


@rule(
    "NUM022",
    Example(
        "conv = nn.Conv2d(3, 8, 3, padding=1, padding_mode='reflect')",
        "conv = nn.Conv2d(3, 8, 3, padding=1, padding_mode='zeros')",
        from_torch="1.4",
    ),
    when=unless_current,
    prefilter=("padding_mode",),
)
def check(file: File) -> Iterator[Match]:
    """Layers and indexing on unusual shapes, or with unusual options.

    The codemod finds a convolution's `padding_mode`. The rest depend on shapes, which `audit` sees.
    """
    if not file.torch.predates(Change.PADDING_MODES):
        return
    message = Change.PADDING_MODES.description
    for call, _ in file.calls(*_CONVOLUTIONS):
        mode = keyword(call, "padding_mode")
        if mode and literal(mode) in ("reflect", "replicate"):
            yield Match(call, message, [file.replace(mode, "'zeros'")], notable=True)
        elif mode and literal(mode) != "zeros":
            yield Match(call, f"{message} Pass `'zeros'`, or halve the padding for `'circular'`.")
