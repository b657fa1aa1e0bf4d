"""Reads a Function around a kernel. It may be replaced only if it does nothing but call it."""

import ast
import re

from migrate.codemods.context import File
from migrate.codemods.functions.classes import Class, inputs_of, is_static
from migrate.codemods.index.flow import assigned_value, definitions
from migrate.codemods.index.module import last_name, literal, positional
from migrate.codemods.index.tensors import words
from migrate.codemods.kernels.calls import KernelCall, spellings
from migrate.codemods.kernels.sources import import_of

_ALLOCATIONS = words(
    "new new_zeros new_empty zeros zeros_like empty empty_like Tensor FloatTensor IntTensor"
)
_KEEPS_VALUES = words("contiguous clone cuda Variable")
_SIZES = words("size shape dim numel")
_BOOKKEEPING = _ALLOCATIONS | _KEEPS_VALUES | _SIZES
_BOOKKEEPING |= words(
    "resize_ resize_as_ zero_ is_contiguous device_of save_for_backward get_device current_device "
    "int float type to permute isinstance len format NotImplementedError ValueError"
)


def replacement(file: File, cls: Class, call: KernelCall) -> list[str] | None:
    """The statements of the new forward pass; None if the wrapper has logic of its own."""
    forward, backward = cls.method("forward"), cls.method("backward")
    assert forward
    if not all(_is_thin(file, cls, method, call) for method in (forward, backward) if method):
        return None
    outputs = [file.code(node) for name, node in call.arguments if name.startswith("output")]
    for result in file.module.returns(forward) or [ast.Return()]:
        parts = getattr(result.value, "elts", [result.value])
        if [part and file.code(part) for part in parts] != outputs:
            return None
    values = spellings(file, cls.node)
    for name, node in call.arguments:
        if name.isdigit() and literal(node) != int(name):
            return None
        if name[0].isalpha() and not name.startswith("output"):
            values[name] = _in_terms_of_inputs(file, cls, forward, node)
    if not all(values.values()):
        return None
    code = re.sub(r"(?<=, )\(([\w.]+), \1\)", r"\1", call.kernel.code.format(**values))
    guard = (
        refusal(call.kernel.unless[0].format(**values), call.kernel.unless[1])
        if call.kernel.unless
        else []
    )
    return [*guard, f"return {code}"]


def refusal(condition: str, reason: str) -> list[str]:
    return [f"if {condition}:", f'    raise NotImplementedError("{reason}")']


def _is_thin(file: File, cls: Class, method: ast.FunctionDef, call: KernelCall) -> bool:
    """Whether a pass only makes buffers, hands them to the extension and returns them."""
    module, tensors = file.module, _tensors(file, method, call)
    helpers = {other.name for other in cls.methods}

    def is_tensor(node: ast.AST) -> bool:
        return last_name(node) in tensors and module.attribute_of(node) not in _SIZES

    for node in ast.walk(method):
        if isinstance(node, ast.Call) and import_of(module, node.func) is not call.alias:
            # A helper may work out a shape, which is all that an allocation takes.
            holder = module.enclosing(node, ast.Call)
            gives_shape = holder and last_name(holder.func) in _ALLOCATIONS
            if not (
                last_name(node.func) in _BOOKKEEPING
                or (last_name(node.func) in helpers and gives_shape)
            ):
                return False
        is_row = isinstance(getattr(node, "left", None), ast.Tuple)
        computes = isinstance(node, ast.BinOp | ast.AugAssign | ast.Subscript) and not is_row
        computes |= isinstance(getattr(node, "op", None), ast.USub)
        if computes and any(map(is_tensor, ast.walk(node))):
            return False
    return True


def _tensors(file: File, method: ast.FunctionDef, call: KernelCall) -> set[str]:
    """The names that hold an input, a gradient or a buffer."""
    names = set(inputs_of(method))
    if method.name == "forward":
        kinds = [
            "x",
            "a",
            "b",
            "features",
            "rois",
            "image",
            "flow",
            "boxes",
            "index",
            "grid",
            "offset",
            "mask",
            "weight",
            "bias",
        ]
        names = {last_name(node) for name, node in call.arguments if name in kinds}
    for statement in (node for node in ast.walk(method) if isinstance(node, ast.Assign)):
        sources = {last_name(part) for part in ast.walk(statement.value)}
        is_buffer = not isinstance(statement.value, ast.List) and sources & _ALLOCATIONS
        if (is_buffer and "ffi" not in sources) or sources & {"saved_tensors", "saved_variables"}:
            targets = (getattr(target, "elts", [target]) for target in statement.targets)
            names |= {last_name(part) for parts in targets for part in parts}
    return names - {""}


def _in_terms_of_inputs(file: File, cls: Class, forward: ast.FunctionDef, node: ast.expr) -> str:
    """Code for the node that needs only forward's parameters; empty if there is none."""

    def of(inner: ast.expr | None) -> str:
        return _in_terms_of_inputs(file, cls, forward, inner) if inner else ""

    module, accesses = file.module, cls.accesses(forward)
    if isinstance(node, ast.Constant):
        return file.code(node)
    if isinstance(node, ast.Call) and last_name(node.func) in ("contiguous", "clone"):
        return of(getattr(node.func, "value", None))
    if node in accesses:
        stores = [a for a in accesses if a.attr == last_name(node) and isinstance(a.ctx, ast.Store)]
        if not stores and not is_static(cls):
            return f"{positional(forward)[0].arg}.{last_name(node)}"
        return of(assigned_value(module, stores[0])) if len(stores) == 1 else ""
    if isinstance(node, ast.Attribute):
        return (owner := of(node.value)) and f"{owner}.{node.attr}"
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
        return (owner := of(node.value)) and f"{owner}[{file.code(node.slice)}]"
    if not isinstance(node, ast.Name):
        return ""
    found = {
        node.id if isinstance(binding, ast.arg) else of(assigned_value(module, binding))
        for binding in definitions(module, node)
    }
    return found.pop() if len(found) == 1 else ""
