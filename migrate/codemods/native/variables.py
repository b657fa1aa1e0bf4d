"""Finds the declaration of each variable in a file, and its uses."""

from dataclasses import dataclass, field

from migrate.codemods.native.code import TOP, Code
from migrate.codemods.native.declarations import TENSOR_TYPES

_QUALIFIERS = ("const", "*", "&", "&&", "__restrict__")
# `a * b` declares `b` only if `a` is known to be a type.
_TYPES = frozenset(("auto", "char", "double", "float", "int", "long", "short", "unsigned", "void"))
_TYPES |= {
    "bool",
    "T",
    *TENSOR_TYPES,
    "THCState",
    "TensorOptions",
    "DeprecatedTypeProperties",
}
_AFTER_A_DECLARED_NAME = ("=", ";", ",", ")", "(", "{", "[", ":")


@dataclass(eq=False)
class Variable:
    name: int
    # `Tensor` for `const at::Tensor&`, `Tensor[]` for a template of it, `float*` for a pointer.
    type: str
    scope_end: int
    uses: list[int] = field(default_factory=list)


class Variables:
    def __init__(self, code: Code) -> None:
        self._code = code
        self._at: dict[int, Variable] = {}
        self._indexed: set[str] = set()

    def at(self, place: int) -> Variable | None:
        """The variable that a name declares or uses."""
        if (name := self._code.word(place)) not in self._indexed:
            self._indexed.add(name)
            self._index(name)
        return self._at.get(place)

    def assigned(self, place: int) -> range | None:
        """The `value` of `name = value`."""
        code = self._code
        if code.word(place + 1) != "=":
            return None
        return expression_from(code, place + 2)

    def _index(self, name: str) -> None:
        code = self._code
        visible: list[Variable] = []
        for place in code.named(name):
            if code.is_member(place) or code.word(place - 1) == "::":
                continue
            while visible and visible[-1].scope_end < place:
                visible.pop()
            declared = self._type_of(place)
            if declared and visible and self._is_alternative(visible[-1], place):
                visible[-1].uses.append(place)
                if declared != visible[-1].type:
                    visible[-1].type = "auto"
            elif declared:
                visible.append(Variable(place, declared, self._scope_end(place)))
            elif visible:
                visible[-1].uses.append(place)
            if visible:
                self._at[place] = visible[-1]

    def _is_alternative(self, variable: Variable, name: int) -> bool:
        """Whether another branch of an `#if` declares the same variable."""
        conditions = self._code.conditions
        is_apart = conditions[name] != conditions[variable.name]
        return is_apart and variable.scope_end == self._scope_end(name)

    def _type_of(self, name: int) -> str:
        """The type with which a name is declared here, if it is."""
        code = self._code
        if code.word(name + 1) not in _AFTER_A_DECLARED_NAME:
            return ""
        place = name - 1
        while code.word(place) in _QUALIFIERS:
            place -= 1
        between, word = code.words(range(place + 1, name)), code.word(place)
        star = "*" if "*" in between or code.word(name + 1) == "[" else ""
        if word == ",":
            first = self._first_declared(name)
            return first and first.rstrip("*") + star
        if word == ">":
            element = f"{code.word(place - 1)}[]"
            return element if self._closes_a_type(place) else ""
        is_known = word in _TYPES or word.endswith("_t") or "const" in between
        return word + star if code.is_name(place) and (is_known or not between) else ""

    def _closes_a_type(self, closing: int) -> bool:
        code, place = self._code, closing - 1
        while code.is_name(place) or code.word(place) in ("::", ",", "*", ">"):
            place -= 1
        return code.word(place) == "<"

    def _first_declared(self, name: int) -> str:
        """The type of `a`, for the `b` of `int a = 1, b = 2;`."""
        code = self._code
        if code.word(code.parent[name]) in ("(", "["):
            return ""
        place = code.statement_start(name)
        while place < name and (code.is_name(place) or code.word(place) in ("::", *_QUALIFIERS)):
            place += 1
        is_declarator = code.is_name(place - 1) and code.word(place - 2) != ","
        return self._type_of(place - 1) if is_declarator and place <= name else ""

    def _scope_end(self, name: int) -> int:
        code = self._code
        bracket = code.parent[name]
        if bracket == TOP or bracket not in code.partner:
            return len(code.tokens)
        end = code.partner[bracket]
        if code.word(bracket) != "(":
            return end
        # A parameter, or a loop's variable, lasts through the body.
        for place in code.outermost(range(end + 1, len(code.tokens))):
            if code.word(place) in ("{", ";", ")", "}"):
                return max(place, code.partner.get(place, place))
        return end


def expression_from(code: Code, start: int) -> range:
    """The span from a place to the next comma, semicolon or closing bracket."""
    for place in code.outermost(range(start, len(code.tokens))):
        if code.word(place) in (",", ";") or code.partner.get(place, place) < place:
            return range(start, place)
    return range(start, len(code.tokens))
