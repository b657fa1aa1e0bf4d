"""Masks were bytes before PyTorch 1.2. Since 2.1 the masked operations take only bools."""

from collections.abc import Iterator

from migrate.codemods.changes import Change
from migrate.codemods.editing.spans import Edit
from migrate.codemods.native.code import Call, Code
from migrate.codemods.native.inference import NAMESPACES, POINTER_READS
from migrate.codemods.native.rule import NativeFile, NativeMatch, native_rule
from migrate.codemods.native.values import COMPARISONS, Dtype
from migrate.codemods.registry import Example

# Where the mask stands among the arguments of the function. A method has one fewer.
_MASK_POSITION = {
    **dict.fromkeys(["masked_fill", "masked_fill_", "masked_scatter", "masked_scatter_"], 1),
    "masked_select": 1,
    "masked_select_out": 2,
}
_BYTE = {"kByte": "kBool", "kUInt8": "kBool", "kU8": "kBool", "Byte": "Bool"}
_MESSAGE = "A mask of bytes compiles, and fails when it is run. It has to be `kBool`."


@native_rule(
    "CPP008",
    Example(
        """
        void clip(at::Tensor x, at::Tensor limit) {
          auto over = at::zeros(x.sizes(), x.options().dtype(at::kByte));
          at::gt_out(over, x, limit);
          x.masked_fill_(over, 0);
        }
        """,
        """
        void clip(at::Tensor x, at::Tensor limit) {
          auto over = at::zeros(x.sizes(), x.options().dtype(at::kBool));
          at::gt_out(over, x, limit);
          x.masked_fill_(over, 0);
        }
        """,
        "1.0",
    ),
    prefilter=("masked_", "uint8_t", "char"),
)
def check(file: NativeFile) -> Iterator[NativeMatch]:
    """A mask of bytes in C++, for `masked_fill_`, `masked_scatter_` or `masked_select`.

    A tensor that serves only as a mask is made as `kBool`. One that has other uses, such as a
    byte pointer, stays as it is and is converted where it masks. So is a mask of unknown dtype in
    old code. A comparison that is read through a byte pointer is reported.
    """
    code = file.code
    masks = [mask for call in code.calls(*_MASK_POSITION) if (mask := _mask_of(code, call))]
    plain = {mask.start for mask in masks if len(mask) == 1}
    was_old = file.torch.predates(Change.BYTE_AS_MASK)
    for mask in masks:
        dtype = file.value(mask).dtype
        if dtype is Dtype.BYTE and (made := _made_as_bytes(file, mask, plain)):
            yield NativeMatch(made, _MESSAGE, [code.rename(made, _BYTE[code.word(made)])])
        elif dtype is Dtype.BYTE or (
            dtype is not Dtype.BOOL and (was_old or (was_old is None and file.signs.is_dated))
        ):
            yield NativeMatch(mask.start, _MESSAGE, _converted(code, mask))
    for call in code.calls(*POINTER_READS):
        element = code.words(range(call.name + 2, call.opening))
        is_byte = element[:1] == ["uint8_t"] or element[:2] == ["unsigned", "char"]
        if is_byte and file.value(code.receiver(call.name)).dtype is Dtype.BOOL:
            message = "This tensor holds bools now. Read it as `bool`, or make it `.to(at::kByte)`."
            yield NativeMatch(call.name, message)


def _mask_of(code: Code, call: Call) -> range | None:
    position = _MASK_POSITION[code.word(call.name)]
    if code.is_member(call.name):
        position -= 1
    elif code.qualifier(call.name) not in NAMESPACES:
        return None
    return call.arguments[position] if position < len(call.arguments) else None


def _made_as_bytes(file: NativeFile, mask: range, masks: set[int]) -> int | None:
    """The `kByte` with which a variable is made, if bools would serve all of its uses."""
    code = file.code
    variable = file.variables.at(mask.start) if len(mask) == 1 else None
    value = file.variables.assigned(variable.name) if variable else None
    factory = code.call_ending(value[-1]) if value else None
    if not variable or not factory:
        return None
    if code.word(factory.name).removesuffix("_like") not in ("zeros", "ones", "empty"):
        return None
    for use in variable.uses:
        is_written = code.word(use - 1) == "(" and code.word(use - 2).endswith("_out")
        is_written = is_written and code.word(use - 2).removesuffix("_out") in COMPARISONS
        is_cleared = code.words(range(use + 1, use + 6)) == [".", "zero_", "(", ")", ";"]
        if not (use in masks or is_written or is_cleared):
            return None
    return next((p for p in range(factory.opening, factory.closing) if code.word(p) in _BYTE), None)


def _converted(code: Code, mask: range) -> list[Edit]:
    if len(mask) == 1 or code.receiver(mask.stop + 1) == mask:
        return [code.after(mask[-1], ".to(at::kBool)")]
    return [code.before(mask.start, "("), code.after(mask[-1], ").to(at::kBool)")]
