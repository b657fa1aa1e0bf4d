"""The table of functions: how a call finds its form, and where the results go."""

import enum
import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from migrate.lua.sandbox.chance import LuaGenerator
from migrate.lua.sandbox.tensors import (
    LuaStorage,
    LuaTensor,
    Refused,
    Types,
    check_apart,
    check_overlap,
    overlaps_itself,
    positions,
    shares_storage,
    whole_storage,
)

Function = TypeVar("Function", bound=Callable[..., object])


class Style(enum.Enum):
    # It gives new values. A result tensor must not overlap an operand.
    NEW = enum.auto()
    # It goes element by element, so a result tensor may also be an operand.
    POINTWISE = enum.auto()
    # The same, and as a method it overwrites its own tensor.
    IN_PLACE = enum.auto()
    # The same, and it sums into an expanded view.
    ADDS = enum.auto()
    # Its result shares memory with the first operand.
    VIEW = enum.auto()
    # It is first given the type to make.
    MAKES = enum.auto()
    # The same, and a result tensor with as many elements keeps its shape.
    FILLS = enum.auto()
    # It copies its operands first, and lays a result out by columns unless that is contiguous.
    LAPACK = enum.auto()
    # It is given the `Types` and the Lua objects themselves.
    RAW = enum.auto()


@dataclass(frozen=True)
class Form:
    """One way to call a function. The types of the arguments choose among its forms."""

    # A letter for each argument: Tensor, Storage, Generator, number, boolean, string, table, or
    # `-` for nil.
    pattern: re.Pattern[str]
    compute: Callable[..., object]
    style: Style
    # How many result tensors may come before the arguments.
    results: int
    # How many of the last arguments are read in no fixed order, whatever the style.
    unordered: int


FORMS: dict[str, list[Form]] = {}
_LETTERS = {
    LuaTensor: "T",
    LuaStorage: "S",
    LuaGenerator: "G",
    int: "n",
    float: "n",
    bool: "b",
    str: "s",
    list: "t",
}
_NAMES = {
    "S": "storage",
    "G": "generator",
    "n": "number",
    "b": "boolean",
    "s": "string",
    "t": "table",
}
_NUMERAL = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
# These ignored any further arguments, such as the positions in `y:copy(x:max(2))`.
_MOST_ARGUMENTS = {
    **dict.fromkeys(["clone", "contiguous", "dim", "nDimension", "nElement", "t", "totable"], 1),
    **dict.fromkeys(["copy", "isSameSizeAs", "resizeAs", "size", "stride"], 2),
    **dict.fromkeys(["select", "transpose"], 3),
    **dict.fromkeys(["narrow", "unfold"], 4),
}
_OVERWRITING = (Style.IN_PLACE, Style.ADDS)


def form(
    names: str, pattern: str, style: Style = Style.NEW, results: int = 1, unordered: int = 0
) -> Callable[[Function], Function]:
    def register(compute: Function) -> Function:
        compiled = re.compile(pattern.replace(" ", ""))
        entry = Form(compiled, compute, style, 0 if style is Style.RAW else results, unordered)
        for name in names.split():
            FORMS.setdefault(name, []).append(entry)
        return compute

    return register


@functools.lru_cache(4096)
def _matching(name: str, letters: str) -> tuple[Form, int] | None:
    """The form for these arguments, and how many of them are result tensors."""
    for count in (3, 2, 1, 0):
        for entry in FORMS[name]:
            has_results = count <= entry.results and letters[:count] == "T" * count
            if has_results and entry.pattern.fullmatch(letters, count):
                return entry, count
    return None


def _letters(arguments: Sequence[object]) -> str:
    return "".join([_LETTERS.get(type(argument), "-") for argument in arguments])


def with_numbers(value: object) -> object:
    """The value with a number for each string that spells one, as Lua's C interface took it."""
    if isinstance(value, list):
        return list(map(with_numbers, value))
    return float(value) if isinstance(value, str) and _NUMERAL.fullmatch(value) else value


def call(types: Types, name: str, is_method: bool, arguments: list[object]) -> tuple[object, ...]:
    """Run a function of `torch`, or a method, and give what it returns."""
    name = "topk_reversed" if name == "topk" and types.precise else name
    arguments = arguments[: _MOST_ARGUMENTS.get(name)]
    while arguments and arguments[-1] is None:
        arguments.pop()
    found = _matching(name, _letters(arguments))
    if found is None:
        arguments = list(map(with_numbers, arguments))
        found = _matching(name, _letters(arguments))
    if found is None:
        described = ", ".join(map(_described, arguments))
        raise Refused(f"invalid arguments for {name}: {described or 'none'}")
    entry, count = found
    if entry.style is Style.RAW:
        answer = entry.compute(types, *arguments)
        results = answer if isinstance(answer, tuple) else (answer,)
    else:
        is_own = (is_method or not entry.results) and not count and entry.style in _OVERWRITING
        into = [x for x in arguments[: 1 if is_own else count] if isinstance(x, LuaTensor)]
        results = _run(types, entry, into, arguments[count:])
    for x in (*arguments[:1], *results):
        if isinstance(x, LuaTensor | LuaStorage):
            round_halves(x)
    return results


def round_halves(x: LuaTensor | LuaStorage) -> None:
    """A HalfTensor lies in wider floats, which must hold only what 16 bits can."""
    if x.kind.endswith("Half"):
        whole = whole_storage(x.value)
        whole.copy_(whole.half())


def _run(
    types: Types, entry: Form, into: list[LuaTensor], given: list[object]
) -> tuple[object, ...]:
    operands = [x for x in _flat(given) if isinstance(x, LuaTensor)]
    kind = (into + operands)[0].kind if into or operands else types.default
    values = list(map(_unwrapped, given))
    if entry.style in (Style.MAKES, Style.FILLS):
        values.insert(0, types.dtype(kind))
    is_own = entry.style in _OVERWRITING and into and into[0] is given[0]
    if is_own and overlaps_itself(into[0].value):
        return (_add_into_expanded(entry, into[0], values),)
    found = entry.compute(*values)
    results: list[object] = list(found) if isinstance(found, tuple) else [found]
    targets: list[LuaTensor | None] = [*into, None, None, None]
    if len(into) == 1 < entry.results and into[0].kind == "Long" != operands[0].kind:
        targets, kind = [None, into[0]], operands[0].kind  # only the one for the positions
    for place, (result, target) in enumerate(zip(results, targets, strict=False)):
        if result is None:  # Torch7 left this result as it was
            results[place] = target or types.empty(kind)
        elif not isinstance(result, Tensor):
            continue
        elif target is None:
            results[place] = types.adopt(_fresh(entry, result, operands), kind)
        else:
            results[place] = _store(entry, target, result, _flat(values))
    return tuple(results)


def _add_into_expanded(entry: Form, into: LuaTensor, values: list[object]) -> LuaTensor:
    """Torch7 went element by element, so each repeat of an element adds to it."""
    if entry.style is not Style.ADDS:
        raise Refused("it changes an expanded view in place, which only adding may do")
    x = into.value
    for source in values[1:]:
        check_apart(x, source)
    change = entry.compute(torch.zeros(x.shape, dtype=x.dtype), *values[1:])
    assert isinstance(change, Tensor)
    whole_storage(x).index_add_(0, positions(x), change.flatten())
    return into


def _fresh(entry: Form, result: Tensor, operands: list[LuaTensor]) -> Tensor:
    """A result for which no tensor was given. Unless it is a view, it has a storage to itself."""
    if entry.style is Style.VIEW:
        return result
    if entry.style is Style.LAPACK and _is_by_columns(result):
        return result.t().clone(memory_format=torch.contiguous_format).t()
    is_whole = result.is_contiguous() and result.untyped_storage().nbytes() == result.nbytes
    if is_whole and not any(shares_storage(result, x.value) for x in operands):
        return result
    return result.clone(memory_format=torch.contiguous_format)


def _is_by_columns(result: Tensor) -> bool:
    return result.dim() == 2 and not result.is_contiguous()


def _store(entry: Form, target: LuaTensor, result: Tensor, sources: list[object]) -> LuaTensor:
    if entry.style is Style.VIEW:
        target.value = result if result.dim() else result.view(1)
        return target
    if entry.style is Style.FILLS and result.numel() == target.value.numel():
        result = result.view(target.value.shape)
    if entry.style is Style.LAPACK:
        fits = target.value.shape == result.shape and not target.value.is_contiguous()
        if _is_by_columns(result) and not fits:
            target.value = target.resize(result.t().shape).value.t()
        return target.assign(result)
    written = target.resize(result.shape or (1,)).value
    ordered = 0 if entry.style is Style.NEW else len(sources) - entry.unordered
    for place, source in enumerate(sources):
        if place < ordered:
            check_overlap(written, source)
        else:
            check_apart(written, source)
    return target.assign(result)


def _flat(arguments: list[object]) -> list[object]:
    return [item for x in arguments for item in (x if isinstance(x, list) else [x])]


def _unwrapped(argument: object) -> object:
    if isinstance(argument, list):
        return list(map(_unwrapped, argument))
    return argument.value if isinstance(argument, LuaTensor | LuaStorage) else argument


def _described(argument: object) -> str:
    if isinstance(argument, LuaTensor):
        return f"{argument.kind}Tensor {list(argument.sizes)}"
    return _NAMES.get(_letters([argument]), "nil" if argument is None else "object")
