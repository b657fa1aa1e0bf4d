"""Python 3.0 dropped several statements, and 3.7 made `async` a keyword."""

import ast
import re

from migrate.codemods import python2
from migrate.codemods.editing.spans import Edit, between, split_lines, with_line_ends_of
from migrate.codemods.editing.tokens import STRING
from migrate.codemods.findings import Finding
from migrate.codemods.index.module import ParsedModule, syntax_error
from migrate.codemods.registry import Example, register
from migrate.codemods.rules.unreadable import UNREADABLE
from migrate.codemods.source import Source

OLD_SYNTAX = register(
    "PY001",
    """Syntax that Python no longer parses.

    `print` and `exec` statements, `except E, e`, `raise E, text`, backticks, `<>`, `10L`, `0755`,
    `ur""`, `"C:\\Users"`, tuple parameters, tabs that stand for eight spaces, and `async=` (now
    `non_blocking=`).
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
    rf"""|(?P<name>\basync\b(?!\s+(?:def|for|with)\b))|(?P<string>{STRING})"""
    r"""|(?P<indent>(?<=\n)[ \t]*\t[ \t]*)""",
    re.DOTALL,
)
# What fissix writes for `def f((a, b)):` and for `except E, (a, b):`.
_PLACEHOLDER = re.compile(r"([^\r\n:;]*?) = (xxx_todo_changeme\d*)\b(\.args)?")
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
    return source, source.finding_at(*place, UNREADABLE.code, message, fixed=False)


def _prints_to_stream(source: Source) -> bool:
    """`print >> f, x` is an expression to Python 3, which fails only when it is run."""
    if not _STILL_PARSES.search(source.text):
        return False
    module = ParsedModule(source.path, source.text)
    return any(isinstance(module.parent(node), ast.BinOp) for node in module.named("print"))


def _mend_python_2(source: Source) -> None:
    source.was_python_2 = True
    if not re.search(r"(?m)^from +__future__ +import [^#]*?\bunicode_literals", source.text):
        message = "In a plain string of Python 2, `\\u`, `\\U` and `\\N` were no escapes."
        _change(source, _backslashes(source.text), message)
    if (error := syntax_error(source.text)) is None and not _prints_to_stream(source):
        return
    if not isinstance(error, IndentationError):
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
    _change(source, between(source.text, _with_real_names(source.text, mended)), "Python 2 syntax.")


def _with_real_names(old: str, new: str) -> str:
    names: dict[str, str] = {}
    for line in split_lines(new) if "xxx_todo" in new else ():
        for targets, placeholder, of_error in _PLACEHOLDER.findall(line):
            name = (
                "error" if of_error or "(" not in targets else "_".join(re.findall(r"\w+", targets))
            )
            while re.search(rf"\b{name}\b", old):
                name += "_"
            names[placeholder] = placeholder if placeholder in old else name
    return re.sub(r"xxx_todo_changeme\d*", lambda found: names.get(found[0], found[0]), new)


def _backslashes(text: str) -> list[Edit]:
    return [
        Edit(escape.start(), escape.start(), "\\")
        for token in _TOKENS.finditer(text)
        if token.lastgroup == "string"
        and not re.search(
            r"\b[uUbB]?[rR]$|\b[uU]$", text[max(0, token.start() - 3) : token.start()]
        )
        for escape in re.compile(r"\\.", re.DOTALL).finditer(text, *token.span())
        if escape[0][1] in "uUN"
    ]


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
    source.change(with_line_ends_of(source.text, edits))
