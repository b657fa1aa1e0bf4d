"""What a file and its headers declare about members and functions, by name alone."""

from collections.abc import Iterator, Sequence

from migrate.codemods.native.code import TOP, Call, Code

TENSOR_TYPES = frozenset(("Tensor", "Variable", "TensorList", "variable_list", "tensor_list"))


class Declarations:
    def __init__(self, codes: Sequence[Code]) -> None:
        self._codes = codes
        self._holds_tensors: dict[str, bool] = {}

    def heads(self, name: str) -> Iterator[tuple[Code, Call]]:
        """Each declaration of a function, a lambda or a macro. Its arguments are the parameters."""
        for code in self._codes:
            for place in code.named(name):
                before = code.qualified_start(place) - 1
                is_typed = code.is_name(before) or code.word(before) in (">", "&", "*", "define")
                if (call := code.call(place)) and is_typed and not _is_local(code, place):
                    yield code, call
                elif code.words(range(place + 1, place + 3)) == ["=", "["]:
                    opening = code.partner.get(place + 2, place) + 1
                    if code.word(opening) == "(" and (closing := code.partner.get(opening)):
                        parameters = code.split(range(opening + 1, closing))
                        yield code, Call(place, opening, closing, parameters)

    def holds_tensors(self, name: str) -> bool:
        """Whether a member, a global or the result of a function of this name has tensors."""
        if name not in self._holds_tensors:
            self._holds_tensors[name] = any(
                not TENSOR_TYPES.isdisjoint(code.words(range(code.statement_start(place), place)))
                for code in self._codes
                for place in code.named(name)
                if code.word(place + 1) in (";", ",", "=", "(", "[") and not _is_local(code, place)
            )
        return self._holds_tensors[name]

    def takes_by_reference(self, name: str, index: int) -> bool | None:
        """Whether a function or a macro can assign to an argument. None if it is not declared."""
        found = []
        for code, head in self.heads(name):
            if index >= len(head.arguments):
                continue
            words = code.words(head.arguments[index])
            if code.word(head.name - 1) == "define":
                found.append("=" in code.words(body_of(code, head)))
            else:
                found.append(("&" in words or "&&" in words) and "const" not in words)
        return any(found) if found else None


def body_of(code: Code, head: Call) -> range:
    """Of a function, a lambda or a macro. A prototype has an empty one."""
    start = head.closing + 1
    if code.word(head.name - 1) == "define":
        return range(start, code.partner.get(head.name - 2, start))
    for place in code.outermost(range(start, len(code.tokens))):
        if code.word(place) in ("{", ";"):
            return range(place, code.partner.get(place, place))
    return range(0)


def _is_local(code: Code, place: int) -> bool:
    """Whether a token is in a function or among parameters, and not right in a type or a file."""
    bracket = code.parent[place]
    if bracket == TOP or code.word(place - 1) == "define":
        return False
    head = code.words(range(code.statement_start(bracket), bracket))
    is_scope = not {"struct", "class", "namespace", "extern"}.isdisjoint(head) and "(" not in head
    return code.word(bracket) != "{" or not is_scope
