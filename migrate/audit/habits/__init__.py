"""The habits of old code that a run can tell. Each module here registers its own.

A habit is one function. It looks at a call's real arguments and yields the remedies that put the
old meaning back, or none. Its docstring is the advice in the finding.
"""

from migrate.audit.habits import (  # noqa: F401
    autograd,
    integers,
    later,
    layers,
    losses,
    masks,
    optimizers,
    python,
    scalars,
    shapes,
    ties,
)
from migrate.audit.habits.registry import HABITS, Habit, for_name, listed_names

__all__ = ["HABITS", "Habit", "for_name", "listed_names"]
