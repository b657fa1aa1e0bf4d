"""Finds `x[0]` and `x.data[0]` on scalars, which worked only before PyTorch 0.4."""

import ast
import re
from collections.abc import Iterator

from migrate.codemods.context import File, keyword
from migrate.codemods.index.flow import definitions, is_same_value, origins, uses
from migrate.codemods.index.module import is_name, last_name, literal
from migrate.codemods.index.project import Definition
from migrate.codemods.index.tensors import is_loss, words
from migrate.codemods.index.usage import switches_reduction_off

_LOSS = re.compile(r"(?i)(^|_)(loss|err|cost|criterion|crit)(?!es|s$|ors)|(loss|criterion)$")
_HAS_SCALAR = re.compile(r"(?i)loss|err|cost|crit|^(sum|mean|norm)$")
_POINTWISE = words("abs pow sqrt exp log clamp relu")
_OVER_ELEMENTS = words("mean sum max min topk sort")


def first_element_reads(file: File) -> Iterator[tuple[ast.Subscript, ast.expr, bool]]:
    """Each `x[0]`, with `x` less any `.data`, `.cpu()` and `.numpy()`, and if it had `.data`."""
    for node in file.module.nodes(ast.Subscript):
        if literal(node.slice) != 0 or not isinstance(node.ctx, ast.Load):
            continue
        tensor, has_data = node.value, False
        if isinstance(tensor, ast.Call) and is_name(tensor.func, "list") and len(tensor.args) == 1:
            continue
        while isinstance(step := getattr(tensor, "func", tensor), ast.Attribute):
            if step.attr not in (("data",) if step is tensor else ("cpu", "numpy", "tolist")):
                break
            tensor, has_data = step.value, has_data or step.attr == "data"
        yield node, tensor, has_data


def scalar_reads(file: File, *, by_name: bool) -> Iterator[ast.Subscript]:
    by_name = by_name and bool(file.project.mentions("torch")) and not _has_unreduced_loss(file)
    for node, tensor, has_data in first_element_reads(file):
        if not has_data:
            if file.torch.is_old and last_name(tensor) != "shape":
                value = file.value(tensor)
                yield from [node] if value.is_tensor and value.rank == 0 else []
            continue
        value = file.value(tensor)
        if not value.may_be_tensor:
            continue
        is_open = value.rank is None and not file.module.step_from(node)
        is_single = is_open and (
            _is_backed(file, tensor) or (by_name and _is_named_loss(file, tensor))
        )
        if value.rank == 0 or is_single:
            yield node


def _is_backed(file: File, tensor: ast.expr) -> bool:
    """`backward()` without a gradient works on a single element only."""
    module = file.module
    return any(
        (call := module.call_of(method))
        and not call.args
        and not keyword(call, "gradient")
        and is_same_value(module, tensor, getattr(method, "value", method))
        and module.scope(call) is module.scope(tensor)
        for method in module.named_in(module.scope(tensor), "backward")
    )


def _has_unreduced_loss(file: File) -> bool:
    if file.project.remembered(switches_reduction_off):
        return True
    options = ((option.arg, literal(option.value)) for option in file.module.nodes(ast.keyword))
    return any(option in (("reduce", False), ("reduction", "none")) for option in options)


def _is_named_loss(file: File, tensor: ast.expr) -> bool:
    """A name counts unless the code speaks against it. `.item()` raises if it was wrong."""
    sources = [tensor, *origins(file.module, tensor)]
    if _shows_axes(file, tensor):
        return False
    for formula in (source for source in sources if isinstance(source, ast.BinOp)):
        if not _holds_scalar(formula):
            return False  # as in `loss = (output - target) ** 2`
    names = [last_name(getattr(source, "func", source)) for source in sources]
    holders = [tensor.value] if isinstance(tensor, ast.Subscript) else []
    for binding in definitions(file.module, tensor) if isinstance(tensor, ast.Name) else ():
        loop = next(up for up in file.module.ancestors(binding) if not isinstance(up, ast.Tuple))
        if isinstance(loop, ast.For | ast.comprehension):
            rows = getattr(loop.iter, "func", None)
            holders.append(rows.value if isinstance(rows, ast.Attribute) else loop.iter)
    names += [last_name(holder).removesuffix("es") for holder in holders if _is_many(holder)]
    if isinstance(tensor, ast.Subscript) and isinstance(key := literal(tensor.slice), str):
        names.append(key if file.value(tensor.value).is_dict else "")
    return any(map(_LOSS.search, [*names, *_returned_names(file, tensor)]))


def _returned_names(file: File, tensor: ast.expr) -> Iterator[str]:
    """`loss`, for the `a` of `a, b = run()` where `run` ends in `return loss, output`."""
    module = file.module
    for binding in definitions(module, tensor) if isinstance(tensor, ast.Name) else ():
        row, call = module.parent(binding), getattr(module.statement(binding), "value", None)
        if not isinstance(row, ast.Tuple) or not isinstance(call, ast.Call):
            continue
        callee = file.project.resolve(module, call.func)
        if isinstance(callee, Definition) and isinstance(callee.node, ast.FunctionDef):
            other = File(file.project, callee.module, {}, file.inference)
            for statement in callee.module.returns(callee.node):
                results = getattr(statement.value, "elts", ())
                for target, result in zip(row.elts, results, strict=False):
                    if target is binding and not _shows_axes(other, result):
                        yield last_name(result)


def _shows_axes(file: File, tensor: ast.expr) -> bool:
    """Whether the code makes or uses it as what has several elements."""
    module = file.module
    for origin in origins(module, tensor):
        while isinstance(origin, ast.Call) and last_name(origin.func) in _POINTWISE:
            is_method = isinstance(origin.func, ast.Attribute) and not file.name(origin.func)
            inner = [getattr(origin.func, "value", origin.func)] if is_method else origin.args
            if not inner:
                break
            origin = inner[0]
            if isinstance(origin, ast.BinOp) and not _holds_scalar(origin):
                return True
        if isinstance(origin, ast.Call) and _keeps_axes(file, origin):
            return True
    reads = [
        read
        for binding in (definitions(module, tensor) if isinstance(tensor, ast.Name) else ())
        for read in uses(module, binding, last_name(tensor))
    ]
    for read in reads:
        place = module.parent(read) if module.attribute_of(read) == "data" else read
        step = module.step_from(place)
        if isinstance(step, ast.Subscript) and literal(step.slice) != 0:
            return True
        if module.attribute_of(place) in _OVER_ELEMENTS:
            return True
    return False


def _keeps_axes(file: File, call: ast.Call) -> bool:
    name = last_name(call.func)
    if name in ("sum", "mean"):
        tensors = 1 if file.name(call.func) else 0
        return len(call.args) > tensors and literal(call.args[-1]) != 0
    callee = file.value(call.func)
    is_unreduced = callee.kind == "instance" and is_loss(str(callee.cls)) and callee.rank is None
    return name in ("cat", "stack", "gather") or (is_unreduced and isinstance(callee.cls, str))


def _holds_scalar(formula: ast.BinOp) -> bool:
    return any(_HAS_SCALAR.search(last_name(part)) for part in ast.walk(formula))


def _is_many(holder: ast.expr) -> bool:
    return bool(re.search(r"(?i)(losses|_dict|_list)$", last_name(holder)))
