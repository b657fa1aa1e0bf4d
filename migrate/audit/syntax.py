"""Which code stands for each operand of a site."""

import ast

from migrate.codemods.index.flow import assigned_value
from migrate.codemods.index.module import ParsedModule
from migrate.codemods.index.tensors import words

# A position or a keyword, and then the way into a tuple, a list or a slice.
Key = tuple[int | str, ...]

SLICE_PARTS = {"start": "lower", "stop": "upper", "step": "step"}
_PURE_METHODS = words(
    "view view_as reshape reshape_as squeeze unsqueeze contiguous flatten t transpose permute "
    "size float double long bool byte detach cpu cuda to type_as"
)


def operand(module: ParsedModule, node: ast.AST, key: Key, has_receiver: bool) -> ast.expr | None:
    """The code of an operand, unless it has none of its own, as behind `*args`."""
    first, *steps = key
    if isinstance(first, str):
        found = next((k.value for k in getattr(node, "keywords", ()) if k.arg == first), None)
    else:
        found = _item(_positional(module, node, has_receiver), first)
    for step in steps:
        if isinstance(step, str):
            found = getattr(found, SLICE_PARTS[step], None)
        else:
            found = _item(getattr(found, "elts", []), step)
    return None if isinstance(found, ast.GeneratorExp) else found


def _item(nodes: list[ast.expr | None], index: int) -> ast.expr | None:
    if index >= len(nodes) or any(isinstance(node, ast.Starred) for node in nodes[: index + 1]):
        return None
    return nodes[index]


def _positional(module: ParsedModule, node: ast.AST, has_receiver: bool) -> list[ast.expr | None]:
    match node:
        case ast.Call(func=ast.Attribute(value=receiver)) if has_receiver:
            return [receiver, *node.args]
        case ast.Call():
            return [*node.args]
        case ast.BinOp():
            return [node.left, node.right]
        case ast.Compare():
            return [node.left, *node.comparators]
        case ast.UnaryOp():
            return [node.operand]
        case ast.AugAssign():
            return [node.target, node.value]
        case ast.Subscript():
            return [node.value, node.slice, _assigned(module, node)]
        case ast.Attribute():
            return [node.value, _assigned(module, node)]
        case ast.If() | ast.IfExp():
            return [node.test]
        case ast.For():
            return [node.iter]
        case ast.Return() | ast.Assign():
            return [node.value]
    return []


def _assigned(module: ParsedModule, target: ast.AST) -> ast.expr | None:
    parent = module.parent(target)
    return parent.value if isinstance(parent, ast.Assign) and parent.targets == [target] else None


def is_repeatable(node: ast.AST | None) -> bool:
    """Whether code may be written a second time: it has no effect, and costs little."""
    if node is None:
        return False
    for part in ast.walk(node):
        if isinstance(part, ast.NamedExpr | ast.Yield | ast.Await | ast.comprehension):
            return False
        if isinstance(part, ast.Call) and getattr(part.func, "attr", "") not in _PURE_METHODS:
            return False
    return True


def is_only_name(module: ParsedModule, name: ast.Name) -> bool:
    """Whether a variable holds a new tensor that nothing else refers to, as far as the code shows.

    Then assigning to the variable does what changing the tensor in place did.
    """
    scope = module.scope(name)
    bindings = module.bindings(scope, name.id)
    if not bindings or any(module.scope(binding) is not scope for binding in bindings):
        return False
    start = module.span(name)[0]
    earlier = [b for b in bindings if module.span(module.statement(b))[1] <= start]
    latest = max(earlier, key=module.span, default=None)
    if latest is None or module.block(module.statement(latest)) is not module.block(
        module.statement(name)
    ):
        return False
    if not isinstance(assigned_value(module, latest), ast.Call | ast.BinOp | ast.Compare):
        return False
    made = module.span(module.statement(latest))[1]
    between = (n for n in module.named_in(scope, name.id) if made <= module.span(n)[0] < start)
    return len(getattr(module.parent(latest), "targets", ())) == 1 and not any(between)
