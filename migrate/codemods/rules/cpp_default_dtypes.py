"""In C++, `full`, `arange`, `randint` and `randperm` made floats unless they were given a dtype."""

from collections.abc import Iterator

from migrate.codemods.native.code import Call
from migrate.codemods.native.inference import NAMESPACES
from migrate.codemods.native.rule import NativeFile, NativeMatch, native_rule
from migrate.codemods.native.values import Dtype, Sort
from migrate.codemods.registry import Example

# The release in which each stopped, which is later than in Python, and its fewest arguments.
_FLOAT_UNTIL = {
    "arange": ("1.4", 1),
    "full": ("1.6", 2),
    "randperm": ("1.9", 1),
    "randint": ("1.13", 2),
}
_NO_DTYPE = ("device", "requires_grad", "TensorOptions", "kCPU", "kCUDA", "Device")
_SET_A_DTYPE = frozenset(("dtype", "options", "type"))


@native_rule(
    "CPP014",
    Example("auto best = at::full({n}, -1);", "auto best = at::full({n}, -1, at::kFloat);", "1.0"),
    prefilter=tuple(_FLOAT_UNTIL),
)
def check(file: NativeFile) -> Iterator[NativeMatch]:
    """`full`, `arange`, `randint` and `randperm` in C++ with no dtype, which make integers now.

    They get `at::kFloat`. If the code only looks old, that needs `--unsafe-fixes`. A call is
    reported if its options may lack a dtype.
    """
    code = file.code
    for call in code.calls(*_FLOAT_UNTIL):
        name = code.word(call.name)
        release, fewest = _FLOAT_UNTIL[name]
        was_float = file.torch.before(release)
        if was_float is False or len(call.arguments) < fewest or not _is_torchs(file, call):
            continue
        values = [file.value(argument) for argument in call.arguments]
        if any(v.sort is Sort.NUMBER and v.dtype is Dtype.FLOAT for v in values):
            continue
        if values[0].sort is Sort.OPTIONS or not (was_float or file.signs.is_dated):
            continue
        message = f"With no dtype, `{name}` made floats before PyTorch {release}, and integers now."
        last = call.arguments[-1]
        if len(values) == fewest or _ends_without_options(file, call):
            edit = code.after(last[-1], ", at::kFloat")
            yield NativeMatch(call.name, message, [edit], unsafe=not was_float)
        elif values[-1].sort is not Sort.OPTIONS or _lacks_a_dtype(file, last):
            yield NativeMatch(call.name, f"{message} If it has none, give it `at::kFloat`.")


def _is_torchs(file: NativeFile, call: Call) -> bool:
    if file.code.is_member(call.name):
        return False
    if qualifier := file.code.qualifier(call.name):
        return qualifier in NAMESPACES
    return file.means_torch(call.name) and file.value(range(call.name, call.closing + 1)).is_tensor


def _ends_without_options(file: NativeFile, call: Call) -> bool:
    """For `arange(start, end, step)` and `randint(low, high, sizes)`."""
    code, name = file.code, file.code.word(call.name)
    last, is_braced = call.arguments[-1], code.word(call.closing - 1) == "}"
    if name == "arange":
        return file.value(last).sort is Sort.NUMBER and not is_braced
    if name != "randint" or len(call.arguments) != 3 or code.word(call.arguments[1].start) == "{":
        return False
    return is_braced or code.words(last[-3:]) == ["sizes", "(", ")"]


def _lacks_a_dtype(file: NativeFile, options: range) -> bool:
    if file.value(options).dtype:
        return False
    words = set(file.code.words(options))
    if (variable := file.variables.at(options.start)) and (
        value := file.variables.assigned(variable.name)
    ):
        words.update(file.code.words(value))
    return words.isdisjoint(_SET_A_DTYPE) and not words.isdisjoint(_NO_DTYPE)
