"""In Python 2 a file that was opened as text held bytes all the same."""

import ast
from collections.abc import Iterator

from migrate.codemods.context import File, keyword
from migrate.codemods.findings import Match
from migrate.codemods.index.flow import assigned_value, definitions
from migrate.codemods.index.module import literal
from migrate.codemods.registry import Example, always, rule

# Where each function takes its file.
_POSITION = {
    **{
        f"{module}.{name}": 0
        for module in ("pickle", "cPickle", "six.moves.cPickle")
        for name in ("load", "Pickler", "Unpickler")
    },
    **{f"{module}.dump": 1 for module in ("pickle", "cPickle", "six.moves.cPickle")},
    **dict.fromkeys(("torch.load", "numpy.load", "numpy.save", "numpy.savez"), 0),
    "torch.save": 1,
}


@rule(
    "PY008",
    Example(
        """
        import pickle
        with open(path, 'w') as stream:
            pickle.dump(pickle.load(open(old)), stream)
        """,
        """
        import pickle
        with open(path, 'wb') as stream:
            pickle.dump(pickle.load(open(old, 'rb')), stream)
        """,
    ),
    when=always,
    prefilter=("open",),
)
def check(file: File) -> Iterator[Match]:
    """A pickle in a file that is opened as text.

    The file is opened as binary. A pickle that Python 2 wrote may also need `encoding="latin1"`.
    """
    openings = dict.fromkeys(
        opening
        for call, name in file.calls(*_POSITION)
        for stream in call.args[_POSITION[name] :][:1]
        for opening in _openings(file, stream)
    )
    for call in openings:
        mode = call.args[1] if len(call.args) > 1 else keyword(call, "mode")
        spelled = literal(mode) if mode else "r"
        if isinstance(spelled, str) and "b" not in spelled:
            binary = spelled.replace("t", "").replace("U", "") + "b"
            quote = file.code(mode)[-1] if mode else "'"
            code = f"{quote}{binary}{quote}"
            edit = file.replace(mode, code) if mode else file.add_argument(call, code)
            edits = [] if call.keywords and not mode else [edit]
            yield Match(call, "A pickle needs a file that is opened as binary.", edits)


def _openings(file: File, stream: ast.expr) -> list[ast.Call]:
    sources: list[ast.expr | None] = [stream]
    for binding in definitions(file.module, stream) if isinstance(stream, ast.Name) else ():
        holder = file.module.parent(binding)
        sources.append(getattr(holder, "context_expr", assigned_value(file.module, binding)))
    calls = (source for source in sources if isinstance(source, ast.Call))
    return [call for call in calls if file.name(call.func) == "builtins.open" and call.args]
