"""Since PyTorch 0.3, a buffer cannot take the name of an attribute that is set already."""

import ast
from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.index.module import is_same, last_name, literal
from migrate.codemods.registry import Example, if_old, rule

_MESSAGE = "A buffer cannot take the name of an attribute now."


@rule(
    "API023",
    Example(
        """
        self.bias = torch.zeros(3)
        self.register_buffer("bias", self.bias.data)
        """,
        """
        self.register_buffer("bias", torch.zeros(3))
        """,
        from_torch="0.2",
    ),
    when=if_old,
    prefilter=("register_buffer",),
)
def check(file: File) -> Iterator[Match]:
    """An attribute that is set, and then registered as a buffer."""
    module = file.module
    for call, method in file.method_calls("register_buffer"):
        name = literal(call.args[0]) if len(call.args) == 2 else None
        statement = module.statement(call)
        for node in module.named_in(module.scope(call), name) if isinstance(name, str) else ():
            before = module.statement(node)
            is_set = isinstance(before, ast.Assign) and before.targets == [node]
            is_earlier = before in module.block(statement) and before.lineno <= statement.lineno
            if not (is_set and is_earlier and is_same(getattr(node, "value", node), method.value)):
                continue
            given = call.args[1]
            plain = getattr(given, "value", given) if last_name(given) == "data" else given
            if is_same(plain, node) and module.sibling(before, 1) is statement:
                value = file.code(getattr(before, "value", before))
                yield Match(call, _MESSAGE, [*file.remove(before), file.replace(given, value)])
            else:
                yield Match(call, f"{_MESSAGE} Register it first, and assign to it afterwards.")
