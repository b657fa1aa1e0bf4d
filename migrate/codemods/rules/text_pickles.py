"""In Python 2 a file that was opened as text held bytes all the same."""

import ast
from collections.abc import Iterator

from migrate.codemods.context import File, keyword
from migrate.codemods.editing.spans import Edit
from migrate.codemods.findings import Match
from migrate.codemods.index.flow import assigned_value, definitions, uses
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
_ANY_MODE = ("close", "closed", "flush", "name", "fileno", "seek", "tell")
_MESSAGE = "A pickle needs a file that is opened as binary."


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

    The file is opened as binary, unless it is also used in another way, which is reported. A pickle
    that Python 2 wrote may also need `encoding="latin1"`.
    """
    streams = {
        stream
        for call, name in file.calls(*_POSITION)
        for stream in call.args[_POSITION[name] :][:1]
    }
    openings = {opening for stream in streams for opening in _openings(file, stream)}
    for call in sorted(openings, key=file.module.span):
        mode = call.args[1] if len(call.args) > 1 else keyword(call, "mode")
        spelled = literal(mode) if mode else "r"
        if not isinstance(spelled, str) or "b" in spelled:
            continue
        reads = _reads(file, call)
        # Where another file can be meant, that one may be the pickle.
        is_certain = any(read in streams and _is_only(file, read) for read in reads)
        is_all_pickles = all(
            read in streams or file.module.attribute_of(read) in _ANY_MODE for read in reads
        )
        if is_all_pickles and all(option.arg in ("mode", "buffering") for option in call.keywords):
            yield Match(call, _MESSAGE, [_binary(file, call, mode, spelled)])
        elif is_certain:
            yield Match(call, f"{_MESSAGE} Open it so, and let its other uses take bytes.")


def _binary(file: File, call: ast.Call, mode: ast.expr | None, spelled: str) -> Edit:
    binary = (spelled.replace("t", "").replace("U", "") or "r") + "b"
    if not mode:
        return file.add_argument(call, f"mode='{binary}'" if call.keywords else f"'{binary}'")
    quote = file.code(mode)[-1]
    return file.replace(mode, f"{quote}{binary}{quote}")


def _openings(file: File, stream: ast.expr) -> list[ast.Call]:
    sources: list[ast.expr | None] = [stream]
    for binding in definitions(file.module, stream) if isinstance(stream, ast.Name) else ():
        holder = file.module.parent(binding)
        sources.append(getattr(holder, "context_expr", assigned_value(file.module, binding)))
    calls = (source for source in sources if isinstance(source, ast.Call))
    return [
        call
        for call in calls
        if file.name(call.func) == "builtins.open"
        and call.args
        and not any(isinstance(argument, ast.Starred) for argument in call.args)
    ]


def _reads(file: File, opening: ast.Call) -> list[ast.AST]:
    name = getattr(file.module.parent(opening), "optional_vars", None)
    if isinstance(name, ast.Name):
        return [*uses(file.module, name, name.id)]
    return file.reads_of(opening)


def _is_only(file: File, read: ast.AST) -> bool:
    return not isinstance(read, ast.Name) or len(definitions(file.module, read)) == 1
