"""One C++ or CUDA file as a row of tokens, with its brackets, calls and directives.

A place is the index of a token, and a span is a `range` of places.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from migrate.codemods.editing.spans import Edit
from migrate.codemods.native.lexer import END_OF_DIRECTIVE, Kind, Token, tokenize

TOP = -1  # the parent of what no bracket holds
MEMBER_ACCESS = (".", "->")
KEYWORDS = frozenset(
    ("if", "else", "for", "while", "do", "switch", "case", "return", "throw", "new", "delete")
) | {"goto", "define"}
_OPENERS = {")": "(", "]": "[", "}": "{"}
_LONGEST_TEMPLATE = 40  # tokens between `<` and `>`

# For each `#if` around a token, its directives up to the branch that the token is in.
Conditions = tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class Call:
    name: int
    opening: int
    closing: int
    arguments: list[range]


class Code:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens: list[Token] = []  # without comments, and without what `#if 0` hides
        self.comments: list[Token] = []
        self.conditions: list[Conditions] = []
        self.parent: list[int] = []  # the bracket, or the `#`, that holds each token
        self.partner: dict[int, int] = {}  # of each bracket, and of both ends of a directive
        self.directives: list[range] = []
        self.places: dict[str, list[int]] = defaultdict(list)  # of each name, and each symbol
        self._read()
        self._statement_starts = self._pair_brackets()

    def _read(self) -> None:
        conditions: Conditions = ()
        is_hidden = False
        directive: list[Token] = []
        for token in tokenize(self.text):
            if token.kind is Kind.COMMENT:
                self.comments.append(token)
            elif token.text == END_OF_DIRECTIVE:
                line = self.text[directive[1 % len(directive)].start : directive[-1].end]
                before, conditions = conditions, _after(conditions, directive, f"#{line}")
                if not is_hidden or before != conditions:
                    first = len(self.tokens)
                    self._add([*directive, token], conditions)
                    self.directives.append(range(first, len(self.tokens)))
                is_hidden = any(group[-1].split() == ["#if", "0"] for group in conditions)
                directive = []
            elif directive or token.kind is Kind.DIRECTIVE:
                directive.append(token)
            elif not is_hidden:
                self._add([token], conditions)

    def _add(self, tokens: list[Token], conditions: Conditions) -> None:
        for token in tokens:
            self.places[token.text].append(len(self.tokens))
            self.tokens.append(token)
            self.conditions.append(conditions)

    def _pair_brackets(self) -> list[int]:
        """Fill in `parent` and `partner`, and return where each token's statement starts."""
        inside, directive = TOP, TOP
        at_if: list[int] = []  # each branch of an `#if` starts in the same bracket
        starts, latest = [], {TOP: 0}
        for place, token in enumerate(self.tokens):
            opener = None
            if token.text == END_OF_DIRECTIVE:
                opener = directive
            elif _OPENERS.get(token.text) == self.word(inside):
                opener = inside
            if opener is not None:
                self.partner[opener], self.partner[place] = place, opener
                inside = self.parent[opener]
            self.parent.append(inside)
            starts.append(latest[inside])
            if token.text in (";", "}", END_OF_DIRECTIVE):
                latest[inside] = place + 1
            if token.text in ("(", "[", "{") or token.kind is Kind.DIRECTIVE:
                inside, latest[place] = place, place + 1
            if token.kind is Kind.DIRECTIVE:
                directive = place
            elif token.text == END_OF_DIRECTIVE:
                keyword = self.word(directive + 1)
                if keyword.startswith("if"):
                    at_if.append(inside)
                elif keyword.startswith("el") and at_if:
                    inside = at_if[-1]
                elif keyword == "endif" and at_if:
                    at_if.pop()
        return starts

    def word(self, place: int) -> str:
        return self.tokens[place].text if 0 <= place < len(self.tokens) else ""

    def words(self, span: range) -> list[str]:
        return [self.word(place) for place in span]

    def is_name(self, place: int) -> bool:
        return self.word(place).isidentifier() and self.word(place) not in KEYWORDS

    def source(self, span: range) -> str:
        return self.text[self.tokens[span[0]].start : self.tokens[span[-1]].end] if span else ""

    def named(self, *names: str) -> list[int]:
        return sorted(place for name in names for place in self.places.get(name, ()))

    def matching(self, pattern: re.Pattern[str]) -> list[int]:
        return self.named(*filter(pattern.fullmatch, self.places))

    def statement_start(self, place: int) -> int:
        return self._statement_starts[place]

    def directive_of(self, place: int) -> str:
        """`include`, `ifdef` and so on for a token in a directive, and else nothing."""
        index = bisect_left(self.directives, place + 1, key=lambda span: span.start) - 1
        if index >= 0 and place in self.directives[index]:
            return self.word(self.directives[index].start + 1)
        return ""

    def is_under(self, place: int, *macros: str) -> bool:
        """Whether an `#if` around a token tests a macro whose name holds one of some words."""
        lines = (line for group in self.conditions[place] for line in group)
        return any(macro in line for line in lines for macro in macros)

    def qualified_start(self, name: int) -> int:
        """Where `a::b::name` starts."""
        while self.word(name - 1) == "::":
            name -= 2 if self.is_name(name - 2) else 1
        return name

    def qualifier(self, name: int) -> str:
        return "".join(self.words(range(self.qualified_start(name), name))).strip(":")

    def template_end(self, opening: int) -> int | None:
        """The `>` of `name<...>`, unless the `<` compares."""
        if self.word(opening) != "<" or not self.is_name(opening - 1):
            return None
        depth = 0
        for place in range(opening, opening + _LONGEST_TEMPLATE):
            word = self.word(place)
            depth += {"<": 1, ">": -1}.get(word, 0)
            if not depth:
                return place if self.word(place + 1) in ("(", "::", "{", ">") else None
            if not (word in ("<", ">", "::", ",", "*") or word.isidentifier() or word.isdigit()):
                break
        return None

    def template_start(self, closing: int) -> int | None:
        for place in reversed(range(closing - _LONGEST_TEMPLATE, closing)):
            if self.template_end(place) == closing:
                return place
        return None

    def outermost(self, span: range) -> Iterator[int]:
        """The places of a span, without the inside and the end of each bracket and template."""
        place = span.start
        while place < span.stop:
            yield place
            place = max(place, self.partner.get(place) or self.template_end(place) or place) + 1

    def split(self, span: range) -> list[range]:
        """The parts between commas."""
        commas = [place for place in self.outermost(span) if self.word(place) == ","]
        edges = [span.start - 1, *commas, span.stop]
        return [range(edges[i] + 1, edges[i + 1]) for i in range(len(edges) - 1)] if span else []

    def call(self, name: int) -> Call | None:
        """The call `name(...)` or `name<...>(...)`, if that is how the name is used."""
        opening = (self.template_end(name + 1) or name) + 1
        if self.word(opening) != "(" or opening not in self.partner:
            return None
        closing = self.partner[opening]
        arguments = self.split(range(opening + 1, closing))
        return Call(name, opening, closing, arguments) if all(arguments) else None

    def calls(self, *names: str) -> Iterator[Call]:
        """Every call of a function, a method or a macro of one of the names."""
        return filter(None, map(self.call, self.named(*names)))

    def call_ending(self, closing: int) -> Call | None:
        """The call whose `)` is at a place."""
        if self.word(closing) != ")" or closing not in self.partner:
            return None
        name = self.partner[closing] - 1
        if self.word(name) == ">":
            name = (self.template_start(name) or 0) - 1
        return self.call(name) if self.is_name(name) else None

    def is_member(self, name: int) -> bool:
        return self.word(name - 1) in MEMBER_ACCESS

    def receiver(self, member: int) -> range:
        """The `a.b(c)[d]` of `a.b(c)[d].member`."""
        place = member - 2
        while True:
            if call := self.call_ending(place):
                place = call.name
            elif self.word(place) in (")", "]") and place in self.partner:
                place = self.partner[place]
                if self.word(place) == "[":
                    place -= 1
                    continue
            place = self.qualified_start(place)
            if not self.is_member(place):
                return range(max(place, 0), member - 1)
            place -= 2

    def replace(self, span: range, text: str) -> Edit:
        return Edit(self.tokens[span[0]].start, self.tokens[span[-1]].end, text)

    def rename(self, place: int, text: str) -> Edit:
        return self.replace(range(place, place + 1), text)

    def before(self, place: int, text: str) -> Edit:
        return Edit(self.tokens[place].start, self.tokens[place].start, text)

    def after(self, place: int, text: str) -> Edit:
        return Edit(self.tokens[place].end, self.tokens[place].end, text)

    def remove_argument(self, call: Call, index: int) -> Edit:
        arguments = call.arguments
        if index + 1 < len(arguments):
            start, end = arguments[index].start, arguments[index + 1].start
            return Edit(self.tokens[start].start, self.tokens[end].start, "")
        return self.replace(range(arguments[index].start - bool(index), call.closing), "")

    def remove(self, span: range) -> Edit:
        """Take a statement or a directive away, and its line if nothing else is on it."""
        start, end, _ = self.replace(span, "")
        first = start
        while first and self.text[first - 1] in " \t":
            first -= 1
        rest = re.compile(r"[ \t]*(\r\n|\r|\n|\Z)?").match(self.text, end)
        assert rest
        is_alone = rest[1] is not None and self.text[first - 1 : first] in ("", "\r", "\n")
        if is_alone:
            return Edit(first, rest.end(), "")
        return Edit(start, rest.end(), "") if rest[1] is None else Edit(first, end, "")

    def keeping_comments(self, edit: Edit) -> Edit:
        """The edit, with the comments that it would swallow put before its text."""
        first, last = (bisect_left(self.comments, at, key=lambda c: c.start) for at in edit[:2])
        lost = [c.text for c in self.comments[first:last] if c.text not in edit.text]
        kept = "".join(text + ("\n" if text.startswith("//") else " ") for text in lost)
        return edit._replace(text=kept + edit.text)


def _after(conditions: Conditions, directive: list[Token], line: str) -> Conditions:
    """The conditions that hold after a directive."""
    keyword = directive[1].text if len(directive) > 1 else ""
    if keyword in ("if", "ifdef", "ifndef"):
        return (*conditions, (line,))
    if keyword in ("else", "elif") and conditions:
        return (*conditions[:-1], (*conditions[-1], line))
    return conditions[:-1] if keyword == "endif" else conditions
