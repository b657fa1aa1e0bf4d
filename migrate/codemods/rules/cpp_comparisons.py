"""Comparisons gave bytes before PyTorch 1.2. Bools do not add up, and have no byte pointer."""

from collections.abc import Iterator

from migrate.codemods.changes import Change
from migrate.codemods.editing.spans import Edit
from migrate.codemods.native import expressions
from migrate.codemods.native.code import Call, Code
from migrate.codemods.native.inference import NAMESPACES, POINTER_READS
from migrate.codemods.native.rule import NativeFile, NativeMatch, native_rule
from migrate.codemods.native.values import COMPARISONS, KEEP_THE_DTYPE, Dtype, Sort
from migrate.codemods.registry import Example

_STILL_A_MASK = KEEP_THE_DTYPE - {"neg", "abs", "mm", "bmm", "matmul"} | {
    "&",
    "|",
    "^",
    "any",
    "all",
}
_SAME_FOR_BOOLS = frozenset(
    ("sum", "nonzero", "toType", "type_as", "item", "size", "sizes", "numel", "dim", "is_cuda")
)
_TAKE_MASKS = ("masked_", "where", "index", "nonzero", "sum")
_CHECKS = ("AT_CHECK", "TORCH_CHECK", "AT_ASSERT", "TORCH_INTERNAL_ASSERT", "THArgCheck")
_COUNTING = ("+", "-", "+=", "-=", "add", "add_", "sub", "sub_", "neg")
_MESSAGE = "A comparison gave bytes before PyTorch 1.2, and gives bools now."


@native_rule(
    "CPP013",
    Example(
        "at::Tensor outside(at::Tensor x) { return 1 - x.gt(0); }",
        "at::Tensor outside(at::Tensor x) { return 1 - x.gt(0).to(at::kByte); }",
        "1.0",
    ),
    prefilter=("Tensor", "at::", "torch::"),
)
def check(file: NativeFile) -> Iterator[NativeMatch]:
    """A comparison of tensors in C++ whose result is added, read as bytes or handed on.

    In code for 1.1 or older it is made `kByte` again, unless it only serves as a mask. If the code
    only looks old, that needs `--unsafe-fixes`, and is done only for sums, differences and byte
    pointers.
    """
    gave_bytes = file.torch.predates(Change.BYTE_MASKS)
    if gave_bytes is False:
        return
    code = file.code
    for place, span in _comparisons(file):
        value = file.value(span)
        if value.dtype is not Dtype.BOOL or not value.may_be_tensor:
            continue
        uses = list(expressions.destinations(code, file.variables, span, _STILL_A_MASK))
        if any(_is_a_condition(code, use) for use in uses):
            continue
        if gave_bytes and value.is_tensor:
            if not all(_is_the_same_for_bools(file, use) for use in uses):
                yield NativeMatch(place, _MESSAGE, _as_bytes(code, place, span))
        elif any(_is_counted(code, use) for use in uses) and (gave_bytes or file.signs.is_dated):
            if value.is_tensor:
                message = f"{_MESSAGE} The version is open: pass --from-torch."
                yield NativeMatch(place, message, _as_bytes(code, place, span), unsafe=True)
            else:
                yield NativeMatch(place, f"{_MESSAGE} If this is a tensor, add `.to(at::kByte)`.")


def _comparisons(file: NativeFile) -> Iterator[tuple[int, range]]:
    code = file.code
    for call in code.calls(*COMPARISONS, "isnan"):
        if code.is_member(call.name) or code.qualifier(call.name) in NAMESPACES:
            yield call.name, expressions.whole_call(code, call)
    for place in code.named(*expressions.RELATIONS):
        is_shift = code.word(place) in (code.word(place - 1), code.word(place + 1))
        if is_shift or not expressions.is_binary(code, place):
            continue
        left, right = expressions.operands(code, place)
        may_close_a_template = code.word(place) == ">" and not file.value(left).may_be_tensor
        if may_close_a_template and code.word(place + 1) == "(":
            continue
        if left and right and code.directive_of(place) in ("", "define"):
            yield place, range(left.start, right.stop)


def _as_bytes(code: Code, place: int, span: range) -> list[Edit]:
    if code.is_name(place):
        return [code.after(span[-1], ".to(at::kByte)")]
    if code.partner.get(span.stop) == span.start - 1 and not code.call_ending(span.stop):
        return [code.after(span.stop, ".to(at::kByte)")]
    return [code.before(span.start, "("), code.after(span[-1], ").to(at::kByte)")]


def _is_a_condition(code: Code, use: range) -> bool:
    """A tensor cannot be one, so what looked like a tensor is none."""
    neighbours = {code.word(use.start - 1), code.word(use.stop)}
    if code.word(use.start - 1) == "(" and code.word(use.stop) in (")", ","):
        head = code.word(use.start - 2)
        return head in ("if", "while", "assert") or head.startswith(_CHECKS)
    return not neighbours.isdisjoint(("&&", "||", "!")) or code.word(use.stop) == "?"


def _is_the_same_for_bools(file: NativeFile, use: range) -> bool:
    code = file.code
    if method := expressions.method_on(code, use):
        name = code.word(method.name)
        if name == "to":
            return any(file.value(span).sort is Sort.OPTIONS for span in method.arguments)
        return name in _SAME_FOR_BOOLS or code.word(method.name + 2) == "bool"
    if code.word(code.parent[use.start]) == "{" and code.word(use.stop) in (",", "}"):
        return code.word(code.parent[use.start] - 2) in ("index", "index_put_")
    if call := expressions.call_taking(code, use):
        return _takes_a_mask(code, call)
    if code.word(use.start - 1) == "return" and code.word(use.stop) == ";":
        return not _is_called_here(file, use.start)
    return code.word(use.start - 1) == "~"


def _takes_a_mask(code: Code, call: Call) -> bool:
    is_torchs = code.is_member(call.name) or code.qualifier(call.name) in NAMESPACES
    return is_torchs and code.word(call.name).startswith(_TAKE_MASKS)


def _is_called_here(file: NativeFile, place: int) -> bool:
    """Whether the function around a place gives its result to C++, and not only to Python."""
    code = file.code
    while place >= 0:
        place = code.parent[place]
        if head := code.call_ending(place - 1):
            return len(list(code.calls(code.word(head.name)))) > 1
        if code.word(code.partner.get(place - 1, 0) - 1) == "]":  # a lambda
            return True
    return False


def _is_counted(code: Code, use: range) -> bool:
    if method := expressions.method_on(code, use):
        is_bytes = code.word(method.name + 2) in ("uint8_t", "unsigned")
        name = code.word(method.name)
        return name in _COUNTING or (name in POINTER_READS and is_bytes)
    return code.word(use.start - 1) in _COUNTING or code.word(use.stop) in _COUNTING
