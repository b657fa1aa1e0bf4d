"""fissix's fixer for `print`, which fissix finds by the name of this file."""

from typing import Any

from fissix.fixes import fix_print


class FixPrint(fix_print.FixPrint):  # type: ignore[misc]
    def transform(self, node: Any, results: dict[str, Any]) -> Any:
        """Leave `print(...)` as it is, where fissix would double the parentheses."""
        operands = [] if "bare" in results else node.children[1:]
        if len(operands) == 1 and operands[0].type == self.syms.atom:
            return (
                None if operands[0].children[0].value == "(" else super().transform(node, results)
            )
        return super().transform(node, results)
