"""A class in a string is out of reach of any rewrite."""

import ast
import re
from collections.abc import Iterator

from migrate.codemods.file import File
from migrate.codemods.findings import Match
from migrate.codemods.index.module import literal
from migrate.codemods.registry import Example, always, rule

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
    needles=("exec", "type("),
)
def check(file: File) -> Iterator[Match]:
    """An old-style Function that is made at run time, by `exec` or `type`.

    Port the template by hand, or write the classes out and run the codemod again.
    """
    advice = "Port the template by hand, or write the class out and run again."
    texts = (literal(node) for node in file.module.nodes(ast.Constant))
    has_template = "torch" in file.module.text and _OLD_CLASS.search(
        "".join(t for t in texts if isinstance(t, str))
    )
    for call, _ in file.calls("builtins.exec") if has_template else ():
        yield Match(call, f"This makes an old-style Function from text. {advice}")
    for call, _ in file.calls("builtins.type"):
        bases = getattr(call.args[1], "elts", ()) if len(call.args) == 3 else ()
        is_function = "torch.autograd.Function" in map(file.name, bases)
        if is_function and "staticmethod" not in file.code(
            file.module.scope(call) if file.module.scope(call) is not file.module.tree else call
        ):
            yield Match(call, f"This may make an old-style Function at run time. {advice}")
