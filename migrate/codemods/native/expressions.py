"""Finds the operands of an operator, and the places where the value of an expression ends up."""

from collections.abc import Collection, Iterator

from migrate.codemods.native.code import KEYWORDS, MEMBER_ACCESS, Call, Code
from migrate.codemods.native.lexer import END_OF_DIRECTIVE, Kind
from migrate.codemods.native.variables import Variables

RELATIONS = ("==", "!=", "<", ">", "<=", ">=")
ASSIGNMENTS = ("=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=")
_ENDS = (",", ";", "?", ":", "&&", "||", "#", END_OF_DIRECTIVE, *KEYWORDS)
# From the loosest to the tightest.
_LEVELS = (_ENDS, ASSIGNMENTS, ("&", "|", "^"), RELATIONS, ("+", "-"), ("*", "/", "%"))
_LEVEL = {word: level for level, words in enumerate(_LEVELS) for word in words}


def is_binary(code: Code, place: int) -> bool:
    """Whether an operator stands between two operands, and is no sign and no template's bracket."""
    before = code.word(place - 1)
    is_symbol = code.tokens[place - 1].kind is Kind.SYMBOL or before in KEYWORDS
    if (is_symbol and before not in (")", "]")) or code.template_end(place):
        return False
    return code.word(place) != ">" or code.template_start(place) is None


def operands(code: Code, operator: int) -> tuple[range, range]:
    """The `b * c` and the `d` of `a > b * c + d`, for the `+`."""
    level = _LEVEL[code.word(operator)]

    def is_looser(place: int, than: int) -> bool:
        found = _LEVEL.get(code.word(place), than)
        return found < than and (not found or is_binary(code, place))

    start = operator - 1
    while start >= 0 and not is_looser(start, level) and code.word(start - 1) != "define":
        opening = code.partner.get(start, start)
        if opening > start or code.word(start) == "}":
            break
        if opening < start and _opens_a_head(code, opening):
            break
        if code.word(start) == ">":
            opening = code.template_start(start) or start
        start = opening - 1
    stop = len(code.tokens)
    for place in code.outermost(range(operator + 1, stop)):
        if is_looser(place, level + 1) or code.partner.get(place, place) < place:
            stop = place
            break
    return range(start + 1, operator), range(operator + 1, stop)


def _opens_a_head(code: Code, bracket: int) -> bool:
    """Whether a bracket holds a condition, or the parameters of a macro."""
    return code.word(bracket - 1) in ("if", "for", "while") or code.word(bracket - 2) == "define"


def whole_call(code: Code, call: Call) -> range:
    """A call with its namespace or its receiver."""
    if code.is_member(call.name):
        return range(code.receiver(call.name).start, call.closing + 1)
    return range(code.qualified_start(call.name), call.closing + 1)


def inputs_of(code: Code, call: Call) -> list[range]:
    """The arguments, after the receiver if there is one."""
    return (
        [code.receiver(call.name), *call.arguments] if code.is_member(call.name) else call.arguments
    )


def method_on(code: Code, span: range) -> Call | None:
    """The call of `span.method(...)`."""
    return code.call(span.stop + 1) if code.word(span.stop) in MEMBER_ACCESS else None


def call_taking(code: Code, span: range) -> Call | None:
    """The call of which a span is a whole argument."""
    call = code.call_ending(code.partner.get(code.parent[span.start], -1))
    return call if call and span in call.arguments else None


def destinations(
    code: Code, variables: Variables, span: range, through: Collection[str]
) -> Iterator[range]:
    """Follow a value through brackets, variables, and some methods and operators, to its uses."""
    pending, seen = [span], set()
    while pending:
        if (span := pending.pop()) in seen:
            continue
        seen.add(span)
        before, after = span.start - 1, span.stop
        method = method_on(code, span)
        operators = [p for p in (before, after) if code.word(p) in through and is_binary(code, p)]
        target = variables.at(before - 1) if variables.assigned(before - 1) == span else None
        if method and code.word(method.name) in through:
            pending.append(range(span.start, method.closing + 1))
        elif method:
            yield span
        elif code.word(before) == "(" == code.word(code.partner.get(after, -1)) and not (
            code.call_ending(after) or _opens_a_head(code, before)
        ):
            pending.append(range(before, after + 1))
        elif target:
            pending += [range(use, use + 1) for use in target.uses if code.word(use + 1) != "="]
        elif sides := [s for p in operators if span in (s := operands(code, p))]:
            pending.append(range(sides[0][0].start, sides[0][1].stop))
        else:
            yield span
