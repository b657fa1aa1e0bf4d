"""Ties, which depend on values that the source lacks."""

from migrate.codemods.registry import Example, register

register(
    "NUM020",
    """Which of several equal values is chosen, or gets the gradient.

    The old choices are those of the CPU. On a GPU they were often others.
    """,
    Example("best = torch.zeros(2, 3).argmax(1)", needs_run=True),
    module=__name__,
)
