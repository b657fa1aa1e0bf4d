"""`zeros_like` and `clone` gave contiguous tensors until PyTorch 1.5. Now they keep the strides."""

from collections.abc import Iterator

from migrate.codemods.native.code import Call
from migrate.codemods.native.rule import NativeFile, NativeMatch, native_rule
from migrate.codemods.registry import Example

_COPY_THE_STRIDES = ("zeros_like", "ones_like", "empty_like", "full_like", "clone")
_PERMUTE = frozenset(("transpose", "transpose_", "permute", "t", "t_"))
_NEED_NO_GAPS = frozenset(("view", "view_as", "data", "data_ptr"))


@native_rule(
    "CPP012",
    Example(
        "void f(at::Tensor x) { auto y = at::zeros_like(x.t()); use(y.view(-1)); }",
        "void f(at::Tensor x) { auto y = at::zeros_like(x.t()).contiguous(); use(y.view(-1)); }",
        "1.0",
    ),
    prefilter=_COPY_THE_STRIDES,
)
def check(file: NativeFile) -> Iterator[NativeMatch]:
    """`zeros_like`, its kin and `clone` in C++, which were contiguous before 1.5.

    The result is made contiguous if it is viewed or read through a pointer, and the function shows
    that its model may not be contiguous: it transposes it, or takes a `contiguous()` copy of it.
    """
    was_contiguous = file.torch.before("1.5")
    if was_contiguous is False:
        return
    code = file.code
    for call in code.calls(*_COPY_THE_STRIDES):
        models = [code.receiver(call.name)] if code.is_member(call.name) else call.arguments
        if not (models and _needs_no_gaps(file, call) and _may_be_permuted(file, models[0])):
            continue
        if was_contiguous or file.signs.is_dated:
            message = f"`{code.word(call.name)}` was contiguous before 1.5, and keeps strides now."
            yield NativeMatch(call.name, message, [code.after(call.closing, ".contiguous()")])


def _needs_no_gaps(file: NativeFile, call: Call) -> bool:
    """Whether the result goes to a variable that is viewed, or read through a pointer."""
    code = file.code
    start = code.qualified_start(call.name)
    if code.is_member(call.name):
        start = code.receiver(call.name).start
    if code.word(start - 1) != "=" or code.word(call.closing + 1) != ";":
        return False
    variable = file.variables.at(start - 2)
    return variable is not None and any(
        code.word(use + 1) == "." and code.word(use + 2) in _NEED_NO_GAPS for use in variable.uses
    )


def _may_be_permuted(file: NativeFile, model: range) -> bool:
    code, variables = file.code, file.variables
    variable = variables.at(model.start) if len(model) == 1 else None
    if not variable:
        return _ends_permuted(file, model)
    earlier = [variable.name, *(use for use in variable.uses if use < model.start)]
    for place in reversed(earlier):
        if code.word(place + 1) == "." and code.word(place + 2) in ("transpose_", "t_"):
            return True
        if value := variables.assigned(place):
            return _ends_permuted(file, value)
    return any(code.words(range(use + 1, use + 3)) == [".", "contiguous"] for use in variable.uses)


def _ends_permuted(file: NativeFile, span: range) -> bool:
    call = file.code.call_ending(span[-1])
    return call is not None and file.code.word(call.name) in _PERMUTE
