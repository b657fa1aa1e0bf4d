"""Results at the edge of a function's domain, which depend on values that the source lacks."""

from migrate.codemods.registry import Example, register

register(
    "NUM019",
    "Losses and other functions at the edge of their domain: saturated, empty or NaN.",
    Example("loss = F.cross_entropy(scores, padding, ignore_index=0)", needs_run=True),
    module=__name__,
)
