"""PyTorch 1.0 changed the default of `training` here from False to True."""

from collections.abc import Iterator

from migrate.codemods.analysis.handed_on import HANDED_ON, as_values, partial_of
from migrate.codemods.changes import Change
from migrate.codemods.context import File, keyword
from migrate.codemods.findings import Match
from migrate.codemods.index.callers import bind
from migrate.codemods.registry import Example, if_old, rule

_NAMES = [f"torch.nn.functional.{name}" for name in ("dropout", "dropout2d", "dropout3d")]


@rule(
    "NUM011",
    Example("y = F.dropout(x, 0.5)", "y = F.dropout(x, 0.5, training=False)"),
    when=if_old,
    prefilter=("dropout",),
)
def check(file: File) -> Iterator[Match]:
    """`F.dropout` without `training`, which did nothing before 1.0.

    The rewrite keeps that. The author may well have meant `training=self.training`.
    """
    was_off = file.torch.predates(Change.DROPOUT_DEFAULT)
    message = "Without `training=` this did nothing before PyTorch 1.0, and drops values since."
    for call, _ in file.calls(*_NAMES) if was_off is not False else ():
        bound = bind(call, ["input", "p", "training", "inplace"])
        if bound and "training" not in bound:
            edits = [file.add_argument(call, "training=False")] if was_off else []
            yield Match(call, message, edits, notable=True)
    for node, _ in as_values(file, *_NAMES) if was_off is not False else ():
        partial = partial_of(file, node)
        if not (partial and keyword(partial, "training")):
            yield Match(node, f"{message} {HANDED_ON}")
