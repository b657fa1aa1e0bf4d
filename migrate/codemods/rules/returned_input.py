"""An input or a view that a Function returns may no longer be changed in place."""

from collections.abc import Iterator

from migrate.codemods.changes import Change
from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.functions.classes import function_classes, is_old_style
from migrate.codemods.functions.plan import CLONED, returned_views
from migrate.codemods.functions.uses import changes_results_in_place, find_uses
from migrate.codemods.registry import Example, rule, unless_after

_EXAMPLE = """
        class Tap(Function):
            @staticmethod
            def forward(ctx, x):
                return x{}

        y = Tap.apply(x).relu_()
"""


@rule(
    "FN009",
    Example(_EXAMPLE.format(""), _EXAMPLE.format(".clone()")),
    when=unless_after(Change.RETURNED_INPUT),
    prefilter=("Function",),
)
def check(file: File) -> Iterator[Match]:
    """A static Function that returns its input or a view, which is then changed in place.

    The result is cloned.
    """
    for cls in function_classes(file.project, file.module):
        views = [] if is_old_style(file.project, cls) else returned_views(file, cls)
        if views and changes_results_in_place(file.project, find_uses(file.project, cls)):
            for view in views:
                yield Match(view, CLONED, file.append(view, ".clone()"), notable=True)
