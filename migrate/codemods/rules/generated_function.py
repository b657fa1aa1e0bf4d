"""A class in a string is out of reach of any rewrite."""

import ast
import re
from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.functions.classes import FUNCTION
from migrate.codemods.registry import Example, always, rule

_ADVICE = "Port the template by hand, or write the class out and run again."
_OLD_CLASS = re.compile(
    r"class\s+\S+\(\s*[\w.]*Function\s*\):(?!.*@staticmethod).*def forward", re.DOTALL
)


@rule(
    "FN006",
    Example(
        '''
        exec("""
        class Sine(Function):
            def forward(self, x):
                return x.sin()
        """)
        '''
    ),
    when=always,
    prefilter=("Function",),
)
def check(file: File) -> Iterator[Match]:
    """An old-style Function that is made at run time, by `exec` or `type`.

    Port the template by hand, or write the classes out and run the codemod again.
    """
    module = file.module
    strings = (node.value for node in module.nodes(ast.Constant) if isinstance(node.value, str))
    if "torch" in module.text and _OLD_CLASS.search("".join(strings)):
        for call, _ in file.calls("builtins.exec"):
            yield Match(call, f"This makes an old-style Function from text. {_ADVICE}")
    for call, _ in file.calls("builtins.type"):
        bases = getattr(call.args[1], "elts", ()) if len(call.args) == 3 else ()
        if FUNCTION in map(file.name, bases):
            maker = module.enclosing(call, ast.FunctionDef) or call
            if "staticmethod" not in ast.unparse(maker):
                yield Match(call, f"This may make an old-style Function at run time. {_ADVICE}")
