"""Before PyTorch 1.0 a tensor was made by its `Type`, or with the `Type` before the sizes."""

from collections.abc import Iterator

from migrate.codemods.native.code import Call
from migrate.codemods.native.inference import NAMESPACES
from migrate.codemods.native.rule import NativeFile, NativeMatch, native_rule
from migrate.codemods.native.values import Sort
from migrate.codemods.registry import Example

_FUNCTIONS = (
    "zeros",
    "ones",
    "empty",
    "full",
    "rand",
    "randn",
    "eye",
    "arange",
    "range",
    "linspace",
    "logspace",
    "randperm",
    "randint",
)
_METHODS = {name: name for name in _FUNCTIONS} | {"tensor": "empty", "tensorFromBlob": "from_blob"}
_MESSAGE = "A tensor's type goes after its sizes now."


@native_rule(
    "CPP007",
    Example(
        "auto index = at::zeros(torch::CUDA(at::kLong), {n});",
        "auto index = at::zeros({n}, at::device(at::kCUDA).dtype(at::kLong));",
        "0.4",
    ),
    prefilter=tuple(_METHODS),
)
def check(file: NativeFile) -> Iterator[NativeMatch]:
    """`at::zeros(type, sizes)`, `type.zeros(sizes)`, `type.tensor(sizes)` and their kin.

    The new tensor keeps both its device and its dtype. `range(start, end)` gets its step.
    """
    code = file.code
    for call in code.calls(*_METHODS):
        name = code.word(call.name)
        if code.is_member(call.name):
            yield from _method(file, call)
        elif name == "range" and _lacks_a_step(file, call):
            edit = code.after(call.closing - 1, ", 1")
            yield NativeMatch(call.name, "`range` without a step is ambiguous now.", [edit])
        elif name in _FUNCTIONS and code.qualifier(call.name) in ("", *NAMESPACES):
            if len(call.arguments) < 2 or file.value(call.arguments[0]).sort is not Sort.OPTIONS:
                continue
            options = _options(file, call.arguments[0])
            edits = [code.remove_argument(call, 0), code.after(call.closing - 1, f", {options}")]
            if code.qualifier(call.name) or file.means_torch(call.name):
                yield NativeMatch(call.name, _MESSAGE, edits)


def _lacks_a_step(file: NativeFile, call: Call) -> bool:
    sorts = [file.value(argument).sort for argument in call.arguments]
    is_torchs = file.code.qualifier(call.name) in NAMESPACES
    return is_torchs and len(sorts) == 2 and Sort.OPTIONS not in sorts


def _method(file: NativeFile, call: Call) -> Iterator[NativeMatch]:
    code, name = file.code, file.code.word(call.name)
    owner = code.receiver(call.name)
    if file.value(owner).sort is not Sort.OPTIONS or not (call.arguments or name == "tensor"):
        return
    if name == "tensor" and len(call.arguments) > 1:
        yield NativeMatch(call.name, "`Type::tensor` is gone. Use `at::empty_strided`.")
        return
    sizes = "" if call.arguments else "{0}"
    edits = [
        code.replace(range(owner.start, call.name + 1), f"at::{_METHODS[name]}"),
        code.after(call.closing - 1, f"{sizes}, {_options(file, owner)}"),
    ]
    yield NativeMatch(call.name, _MESSAGE, edits)


def _options(file: NativeFile, span: range) -> str:
    """A `Type` still converts to options, but `CUDA(dtype)` has a plainer form."""
    code = file.code
    call = code.call_ending(span[-1])
    if call and code.word(call.name) in ("CPU", "CUDA") and len(call.arguments) == 1:
        return f"at::device(at::k{code.word(call.name)}).dtype({code.source(call.arguments[0])})"
    return code.source(span)
