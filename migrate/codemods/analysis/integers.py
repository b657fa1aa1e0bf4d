"""Where only an integer will do, and where one can come from."""

import ast

from migrate.codemods.context import File
from migrate.codemods.index.flow import assigned_value, definitions, uses
from migrate.codemods.index.module import is_same, last_name
from migrate.codemods.index.tensors import words

_COUNTERS = words("range xrange")
# These take sizes after the data, which a method has as its owner.
_SHAPERS = words("view narrow expand repeat reshape resize_ chunk split unfold topk")
_FACTORIES = words("zeros ones empty randn rand")
_SIZED_LAYERS = tuple(
    f"torch.nn.{name}" for name in words("Conv Linear MaxPool AvgPool LSTM GRU Embedding BatchNorm")
)
_SIZE_KEYWORDS = words("padding kernel_size stride dilation groups hidden_size batch_size")
_SLICED_BY_FLOATS = words("loc ix mgrid ogrid r_")
_KEEP_INTEGERS = words("min max abs sum pow prod")
_DEEPEST = 8


def must_be_integer(file: File, node: ast.AST, *, follow: bool = True) -> bool:
    """Whether a float would raise here, or where the name that it is given is read."""
    module = file.module
    parent = module.parent(node)
    if isinstance(parent, ast.BinOp):
        keeps_type = isinstance(parent.op, ast.Add | ast.Sub | ast.Mult | ast.Div)
        return keeps_type and must_be_integer(file, parent, follow=follow)
    if isinstance(target := module.target_of(node), ast.Name):
        reads = uses(module, target, target.id) if follow else []
        needs = [must_be_integer(file, read, follow=False) for read in reads]
        # In Python 3, one such read among others may be a mistake in code that never runs.
        return any(needs) and (file.floors is not False or all(needs))
    if isinstance(parent, ast.Tuple | ast.UnaryOp):
        return must_be_integer(file, parent, follow=follow)
    if isinstance(parent, ast.keyword) and parent.arg in _SIZE_KEYWORDS:
        call = module.parent(parent)
        return file.name(getattr(call, "func", call)).startswith("torch.")
    if isinstance(parent, ast.Call) and isinstance(node, ast.expr) and node in parent.args:
        return _takes_integer(file, parent, parent.args.index(node))
    if isinstance(parent, ast.Subscript) and parent.slice is node:
        kind = file.value(parent.value).kind  # a dict takes any key
        return kind in ("sequence", "str", "tensor", "array") or (
            kind == "unknown" and file.floors is True
        )
    if isinstance(parent, ast.Slice):
        sliced = module.enclosing(parent, ast.Subscript)
        return sliced is not None and last_name(sliced.value) not in _SLICED_BY_FLOATS
    return False


def _takes_integer(file: File, call: ast.Call, position: int) -> bool:
    name, dotted = last_name(call.func), file.name(call.func)
    if name in _COUNTERS:
        return isinstance(call.func, ast.Name) and not file.project.functions(name)
    if dotted.startswith(_SIZED_LAYERS):
        return position < 2 or "Conv" in name or "Pool" in name
    if dotted.startswith(("torch.", "numpy.")):
        is_shape = len(call.args) > 1 and name.endswith("Tensor")
        return is_shape or name in _FACTORIES or (name in _SHAPERS and position > 0)
    is_method = isinstance(call.func, ast.Attribute) and not dotted
    return is_method and name in _SHAPERS and not file.project.functions(name)


def may_be_integer(file: File, node: ast.expr, depth: int = 0) -> bool:
    """Whether a value can be made of integers, settings and arguments alone.

    What a library computes, a running total of such results and a part of an array are not.
    """
    value = file.value(node)
    if value.kind == "int" or value.dtype == "int":
        return not value.is_tensor
    if value.kind not in ("unknown", "number") or value.is_float or value.is_data:
        return last_name(getattr(node, "func", None)) == "prod"
    if depth > _DEEPEST:
        return True
    parts: list[ast.expr] = []
    match node:
        case ast.BinOp():
            parts = [node.left, node.right]
        case ast.UnaryOp():
            parts = [node.operand]
        case ast.Call():
            if last_name(node.func) not in _KEEP_INTEGERS or not isinstance(node.func, ast.Name):
                return False
            parts = node.args
        case ast.Subscript():
            if isinstance(node.slice, ast.Slice | ast.Tuple):
                return False
            parts = [] if file.value(node.value).kind == "sequence" else [node.value]
        case ast.Name() | ast.Attribute():
            sources = _sources(file, node)
            updates = (source for source in sources if isinstance(source, ast.AugAssign))
            if any(file.value(update.value).kind != "int" for update in updates):
                return False
            values = [source for source in sources if isinstance(source, ast.expr)]
            if values and len(values) == len(sources):
                return any(may_be_integer(file, source, depth + 1) for source in values)
    return all(may_be_integer(file, part, depth + 1) for part in parts)


def _sources(file: File, node: ast.Name | ast.Attribute) -> list[ast.AST]:
    """For each binding, what it assigns, or else its statement."""
    module = file.module
    bindings: list[ast.AST] = []
    if isinstance(node, ast.Name):
        bindings = definitions(module, node)
    elif cls := module.enclosing(node, ast.ClassDef):
        others = module.named_in(cls, node.attr)
        bindings = [n for n in others if isinstance(n.ctx, ast.Store) and is_same(n, node)]
    return [assigned_value(module, binding) or module.statement(binding) for binding in bindings]
