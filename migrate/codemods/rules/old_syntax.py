"""Python 3.0 dropped several statements, and 3.7 made `async` a keyword."""

import ast
import re

from migrate.codemods import python2
from migrate.codemods.editing.spans import Edit, between
from migrate.codemods.findings import Finding
from migrate.codemods.index.module import ParsedModule, syntax_error
from migrate.codemods.registry import Example, register
from migrate.codemods.rules.unreadable import UNREADABLE
from migrate.codemods.source import Source

OLD_SYNTAX = register(
    "PY001",
    """Syntax that Python no longer parses.

    `print` and `exec` statements, `except E, e`, `raise E, text`, backticks, `<>`, `10L`, `0755`,
    `ur""`, tuple parameters, tabs that stand for eight spaces, and `async=` (now `non_blocking=`).
    """,
    Example(
        """
        print "loading", name
        batch = batch.cuda(async=True)
        """,
        """
        print("loading", name)
        batch = batch.cuda(non_blocking=True)
        """,
    ),
    module=__name__,
)

# Each fixer, with text that a file must hold for the fixer to be worth its time.
_FIXERS = {
    "except": r"except.*,",
    "exec": r"\bexec\b",
    "ne": "<>",
    "numliterals": r"\b0\d|\d[lL]\b|0[xX]",
    "paren": r"\[.*\bfor\b.*,",
    "print": r"\bprint\b",
    "raise": r"raise.*,",
    "repr": "`",
    "tuple_params": r"lambda *\(|\bdef .*[(,] *\(",
}
_TOKENS = re.compile(
    r"""(?P<skip>\#[^\r\n]*)|(?P<prefix>\b[uU](?=[rR]['"]))|(?P<keyword>\basync(?=\s*=[^=]))"""
    r"""|(?P<name>\basync\b(?!\s+(?:def|for|with)\b))"""
    r"""|"{3}(?:\\.|[^\\])*?"{3}|'{3}(?:\\.|[^\\])*?'{3}|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
    r"""|(?P<indent>(?<=\n)[ \t]*\t[ \t]*)""",
    re.DOTALL,
)
_STILL_PARSES = re.compile(r"(?m)^[ \t]*print *>>")


def mend_syntax(source: Source) -> tuple[Source, Finding | None]:
    """Make a file compile, or say where it fails."""
    error = syntax_error(source.text)
    if not error and not _prints_to_stream(source):
        return source, None
    if error:
        _change(source, _tokens(source.text, "keyword", "name"), "`async` is a keyword now.")
        _change(source, _tokens(source.text, "prefix"), "`ur` strings are Python 2.")
    try:
        if not error or syntax_error(source.text):
            _mend_python_2(source)
        error = syntax_error(source.text)
    except SyntaxError as second:
        # Whichever grammar got further has the real fault.
        error = max(error or second, second, key=lambda found: found.lineno or 0)
    if not error:
        return source, None
    message = f"Skipped, since it cannot be parsed: {error.msg}. Mend it and run again."
    place = max(1, error.lineno or 1), max(1, error.offset or 1)
    return source, Finding(source.path, *place, UNREADABLE.code, message, fixed=False)


def _prints_to_stream(source: Source) -> bool:
    """`print >> f, x` is an expression to Python 3, which fails only when it is run."""
    if not _STILL_PARSES.search(source.text):
        return False
    module = ParsedModule(source.path, source.text)
    return any(isinstance(module.parent(node), ast.BinOp) for node in module.named("print"))


def _mend_python_2(source: Source) -> None:
    source.was_python_2 = True
    if not isinstance(syntax_error(source.text), IndentationError):
        _run_fixers(source)
    if isinstance(syntax_error(source.text), IndentationError):
        message = "Tabs and spaces are mixed; a tab stood for eight columns."
        _change(source, _tokens(source.text, "indent"), message, once=True)
        if syntax_error(source.text):
            _run_fixers(source)


def _run_fixers(source: Source) -> None:
    fixers = [name for name, sign in _FIXERS.items() if re.search(sign, source.text)]
    try:
        mended = python2.run_fixers(source.text, *fixers)
    except SyntaxError:
        others = (name for name in fixers if name != "print")
        if not re.search(r"\bprint\(.*\b(end|file|sep|flush)=", source.text):
            raise
        mended = python2.run_fixers(source.text, *others, print_is_function=True)
    _change(source, between(source.text, mended), "Python 2 syntax.")


def _tokens(text: str, *kinds: str) -> list[Edit]:
    new = {"keyword": "non_blocking", "name": "non_blocking", "prefix": ""}
    return [
        Edit(*token.span(), new.get(token.lastgroup or "", token.group().expandtabs(8)))
        for token in _TOKENS.finditer(text)
        if token.lastgroup in kinds
    ]


def _change(source: Source, edits: list[Edit], message: str, *, once: bool = False) -> None:
    for edit in edits[:1] if once else edits:
        source.findings.append(source.finding(edit.start, OLD_SYNTAX.code, message, fixed=True))
    source.change(edits)
