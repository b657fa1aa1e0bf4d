"""Which branches of a translation no probe reached."""

import ast
import linecache
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def lines_run(file: str) -> Iterator[set[int]]:
    reached: set[int] = set()

    def trace(frame: Any, event: str, _: Any) -> Any:
        reached.update([frame.f_lineno] if frame.f_code.co_filename == file else [])
        return trace if frame.f_code.co_filename == file else None

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        yield reached
    finally:
        sys.settrace(before)


def unreached(file: str, reached: set[int]) -> list[str]:
    """The tests of those branches, except of the ones that only reject an input."""
    tree, found = ast.parse("".join(linecache.getlines(file))), []
    for node in (node for node in ast.walk(tree) if isinstance(node, ast.If)):
        for title, block in (("if", node.body), ("the else of if", node.orelse)):
            rejects = block and ast.unparse(block[0]).startswith(("raise Value", "raise Unsup"))
            if block and node.lineno in reached and block[0].lineno not in reached and not rejects:
                found.append(f"{title} {ast.unparse(node.test)}")
    return found
