"""`zeros_like` and `clone` gave contiguous tensors until PyTorch 1.5. Now they keep the strides."""

from collections.abc import Iterator

from migrate.codemods.native import expressions
from migrate.codemods.native.code import Call
from migrate.codemods.native.inference import NAMESPACES
from migrate.codemods.native.rule import NativeFile, NativeMatch, native_rule
from migrate.codemods.native.values import COMPARISONS, names
from migrate.codemods.registry import Example

_COPIES = names("zeros_like ones_like empty_like full_like rand_like randn_like clone")
_CASTS = names("to toType type_as")  # which copy only if the dtype or the device is another
_ELEMENTWISE = COMPARISONS | names(
    "abs neg sign sqrt rsqrt exp log log1p sigmoid tanh sin cos floor ceil round reciprocal pow "
    "clamp clamp_min clamp_max relu"
)
_COPY_THE_STRIDES = _COPIES | _CASTS | _ELEMENTWISE
_PERMUTE = names("transpose transpose_ permute t t_")
_VIEWS = names("unsqueeze squeeze select narrow slice detach expand expand_as")
_NEED_NO_GAPS = names("view view_as data data_ptr")
_GO_BY_THE_STORAGE = names("resize_ resize_as_ reshape flatten as_strided")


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
    """`zeros_like`, its kin, `clone` and casts in C++, which were contiguous before 1.5.

    The result is made contiguous if it is viewed, read through a pointer or handed to a helper, and
    the function shows that its model may not be contiguous: it transposes it, or takes a
    `contiguous()` copy of it. An elementwise function of a transposed tensor is reported, and so is
    a cast that may have made no copy.
    """
    was_contiguous = file.torch.before("1.5")
    if was_contiguous is False:
        return
    code = file.code
    for call in code.calls(*_COPY_THE_STRIDES):
        name, models = code.word(call.name), expressions.inputs_of(code, call)
        if not models or not _layout_matters(file, call, models[0]):
            continue
        if not (was_contiguous or file.signs.is_dated):
            return
        message = f"`{name}` was contiguous before 1.5, and keeps strides now."
        dtypes = {
            file.value(span).dtype for span in (models[0], expressions.whole_call(code, call))
        }
        if name in _COPIES or (name in _CASTS and len(dtypes - {None}) == 2):
            yield NativeMatch(call.name, message, [code.after(call.closing, ".contiguous()")])
        else:
            yield NativeMatch(call.name, f"{message} Add `.contiguous()` if the code counts on it.")


def _layout_matters(file: NativeFile, call: Call, model: range) -> bool:
    code = file.code
    is_permuted = _is_permuted(file, model)
    if not (is_permuted or (code.word(call.name) in _COPIES and _is_made_contiguous(file, model))):
        return False
    whole = expressions.whole_call(code, call)
    for use in expressions.destinations(code, file.variables, whole, _VIEWS):
        if method := expressions.method_on(code, use):
            name = code.word(method.name)
            if name in _NEED_NO_GAPS or (is_permuted and name in _GO_BY_THE_STORAGE):
                return True
        elif is_permuted and (taker := expressions.call_taking(code, use)):
            is_library = code.qualifier(taker.name) in (*NAMESPACES, "std")
            if not (is_library or code.is_member(taker.name)):
                return True
    return False


def _is_made_contiguous(file: NativeFile, model: range) -> bool:
    """Whether the function takes a `contiguous()` copy of a tensor that it was given."""
    variable = file.variables.at(model.start) if len(model) == 1 else None
    if not variable:
        return False
    if any(file.variables.assigned(p) for p in (variable.name, *variable.uses) if p < model.start):
        return False
    return any(file.code.words(range(p + 1, p + 3)) == [".", "contiguous"] for p in variable.uses)


def _is_permuted(file: NativeFile, span: range) -> bool:
    """Whether a value comes from a transposition, by steps that keep the order of the strides."""
    code, pending, seen = file.code, [span], set()
    while pending:
        if not (span := pending.pop()) or span in seen:
            continue
        seen.add(span)
        signs = [p for p in code.outermost(span) if code.word(p) in ("+", "-", "*", "/")]
        if signs:
            pending += [range(span.start, signs[0]), range(signs[0] + 1, span.stop)]
        elif call := code.call_ending(span[-1]):
            name = code.word(call.name)
            if name in _PERMUTE:
                return True
            if name in _VIEWS | _COPY_THE_STRIDES or name.endswith("_"):
                pending += expressions.inputs_of(code, call)[:1]
        elif code.word(span[-1]) in (")", "]") and (opening := code.partner.get(span[-1])):
            pending.append(span[1:-1] if opening == span.start else range(span.start, opening))
        elif len(span) == 1 and (variable := file.variables.at(span.start)):
            for place in reversed([p for p in (variable.name, *variable.uses) if p < span.start]):
                if code.word(place + 1) == "." and code.word(place + 2) in ("transpose_", "t_"):
                    return True
                if (value := file.variables.assigned(place)) and span.start not in value:
                    pending.append(value)
                    if code.partner.get(code.parent[place], span.start) >= span.start:
                        break  # it is in no branch that ended since
    return False
