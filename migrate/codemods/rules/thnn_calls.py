"""THNN's kernels, which Functions called directly for what `torch.nn.functional` lacked then."""

import ast
from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.index.module import last_name
from migrate.codemods.registry import Example, always, rule

_SIZES = "kh kw dh dw ph pw sh sw"
_WINDOW = "({kh}, {kw}), ({dh}, {dw}), ({ph}, {pw}), ({sh}, {sw})"
_UNFOLD = f"x output {_SIZES}", f"{{F}}.unfold({{x}}, {_WINDOW})"
_FOLD = f"x output height width {_SIZES}", f"{{F}}.fold({{x}}, ({{height}}, {{width}}), {_WINDOW})"
_MAX_POOLING = "SpatialAdaptiveMaxPooling_updateOutput"
# The arguments after the library's state, and what the kernel wrote to `output` and `places`.
_KERNELS = {
    "Im2Col_updateOutput": _UNFOLD,
    "Im2Col_updateGradInput": _FOLD,
    "Col2Im_updateOutput": _FOLD,
    "Col2Im_updateGradInput": _UNFOLD,
    _MAX_POOLING: (
        "x output places width height",
        "{F}.adaptive_max_pool2d({x}, ({height}, {width}), return_indices=True)",
    ),
    "SpatialAdaptiveMaxPooling_updateGradInput": (
        "x grad output indices",
        "{torch}.ops.aten.adaptive_max_pool2d_backward({grad}, {x}, {indices})",
    ),
    "SpatialAdaptiveAveragePooling_updateOutput": (
        "x output width height",
        "{F}.adaptive_avg_pool2d({x}, ({height}, {width}))",
    ),
    "SpatialAdaptiveAveragePooling_updateGradInput": (
        "x grad output",
        "{torch}.autograd.functional.vjp("
        "{torch}.nn.AdaptiveAvgPool2d({grad}.shape[-2:]), {x}, {grad})[1]",
    ),
}
_FUNCTIONS = {
    "torch.nn._functions.thnn.fold.Im2Col.apply": "unfold",
    "torch.nn._functions.thnn.fold.Col2Im.apply": "fold",
    "torch.nn._functions.thnn.Im2Col.apply": "unfold",
    "torch.nn._functions.thnn.Col2Im.apply": "fold",
}
_MESSAGE = "THNN is gone, and torch has a function with the same result."
_ROUNDING = (
    "THNN is gone. Early releases rounded the edges of these windows in float32, so that a few "
    "were one wider than today's, as from 21 to 7."
)


@rule(
    "EXT011",
    Example(
        """
        from torch._thnn import type2backend

        def pool(x, output):
            thnn = type2backend[x.type()]
            thnn.SpatialAdaptiveAveragePooling_updateOutput(thnn.library_state, x, output, 4, 2)
        """,
        """
        def pool(x, output):
            result = F.adaptive_avg_pool2d(x, (2, 4))
            output.resize_(result.shape).copy_(result)
        """,
        "0.4",
    ),
    when=always,
    prefilter=("library_state", "type2backend", "thnn"),
)
def check(file: File) -> Iterator[Match]:
    """A call of THNN's `Im2Col`, `Col2Im` or adaptive pooling, forward or backward.

    Torch's own function gives the result, which is copied to the tensors that the kernel filled.
    Adaptive max pooling needs `--unsafe-fixes` in code that may be older than 0.4, since a few of
    its windows were one wider at first. EXT003 reports the other kernels.
    """
    for name in _KERNELS:
        for call in filter(None, map(file.module.call_of, file.module.named(name))):
            yield from _replaced(file, call, name)
    for call, name in file.calls(*_FUNCTIONS):
        function = file.imports.spell(f"torch.nn.functional.{_FUNCTIONS[name]}", call)
        yield Match(call, _MESSAGE, [file.replace(call.func, function)])
    yield from _idle_lookups(file)


def _replaced(file: File, call: ast.Call, name: str) -> Iterator[Match]:
    names, code = _KERNELS[name][0].split(), _KERNELS[name][1]
    statement = file.module.statement(call)
    if len(call.args) != len(names) + 1 or last_name(call.args[0]) != "library_state":
        return
    if not isinstance(statement, ast.Expr) or statement.value is not call or call.keywords:
        return
    if any(isinstance(argument, ast.Starred) for argument in call.args):
        return
    values = {key: file.atom(node) for key, node in zip(names, call.args[1:], strict=True)}
    values["F"] = file.imports.spell("torch.nn.functional", call)
    values["torch"] = file.imports.spell("torch", call)
    buffers = (
        {"result": "output", "found_at": "places"} if "places" in names else {"result": "output"}
    )
    filled = {file.imports.fresh_name(result): values[key] for result, key in buffers.items()}
    lines = [f"{', '.join(filled)} = {code.format(**values)}"]
    lines += [f"{buffer}.resize_({new}.shape).copy_({new})" for new, buffer in filled.items()]
    separator = f"\n{file.indent_of(statement)}" if file.has_own_lines(statement) else "; "
    unsafe = name == _MAX_POOLING and file.torch.before("0.4") is not False
    edit = file.replace(statement, separator.join(lines))
    yield Match(call, _ROUNDING if unsafe else _MESSAGE, [edit], unsafe=unsafe)


def _idle_lookups(file: File) -> Iterator[Match]:
    """`backend = type2backend[...]`, once nothing reads the backend."""
    module = file.module
    for node, _ in file.references("torch._thnn.type2backend"):
        lookup = module.parent(node)
        target = module.target_of(lookup) if isinstance(lookup, ast.Subscript) else None
        if not isinstance(target, ast.Name | ast.Attribute):
            continue
        if isinstance(target, ast.Name):
            is_read = bool(file.reads_of(lookup))
        else:
            is_read = any(isinstance(n.ctx, ast.Load) for n in module.named(target.attr))
        was_read = file.project.as_read(module.path).named("library_state")
        if was_read and not is_read:
            statement = module.statement(lookup)
            yield Match(statement, "Nothing needs this backend now.", file.remove(statement))
