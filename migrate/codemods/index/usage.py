"""What the uses of a name tell about its value."""

import ast

from migrate.codemods.index.flow import assigned_value, uses
from migrate.codemods.index.module import ParsedModule, is_name, last_name
from migrate.codemods.index.project import Project
from migrate.codemods.index.tensors import OF_TABLES, TORCH_ONLY, reduces

_SHOW_A_TENSOR = TORCH_ONLY - {"backward", "cuda", "float", "view"}
_RESHAPES = ("resize_", "resize_as_", "set_", "squeeze_", "unsqueeze_")
_TYPE_TESTS = ("isinstance", "is_tensor", "hasattr")


def is_used_as_tensor(module: ParsedModule, binding: ast.AST, name: str) -> bool:
    """Whether a method that only tensors have is called on it, without asking what it is."""
    methods = _SHOW_A_TENSOR - OF_TABLES if "pandas" in module.imported else _SHOW_A_TENSOR
    is_called = any(
        module.attribute_of(use) in methods and module.call_of(module.parent(use))
        for use in uses(module, binding, name)
    )
    return is_called and not is_asked_for_type(module, binding, name)


def is_asked_for_type(module: ParsedModule, binding: ast.AST, name: str, *also: str) -> bool:
    """Whether the code expects several types. A test for `Variable` is one between tensors."""
    for use in uses(module, binding, name):
        call = module.parent(use)
        is_test = isinstance(call, ast.Call) and last_name(call.func) in (*_TYPE_TESTS, *also)
        if is_test and not any(last_name(part) == "Variable" for part in ast.walk(call)):
            return True
    return False


def is_reshaped_in_place(module: ParsedModule, binding: ast.AST, name: str) -> bool:
    return any(_is_reshaped(module, use) for use in uses(module, binding, name))


def is_attribute_reshaped(module: ParsedModule, name: str) -> bool:
    """Whether the file changes the shape of any `something.name` in place."""
    key = module.tree, f".{name}"
    if key not in module.changed:
        attributes = (node for node in module.named(name) if isinstance(node, ast.Attribute))
        module.changed[key] = any(_is_reshaped(module, node) for node in attributes)
    return module.changed[key]


def is_retyped_in_place(module: ParsedModule, binding: ast.AST, name: str) -> bool:
    return any(_gets_data(module, use) for use in uses(module, binding, name))


def is_attribute_retyped(module: ParsedModule, name: str) -> bool:
    """Whether the file assigns to any `something.name.data`."""
    key = module.tree, f".{name}.data"
    if key not in module.changed:
        attributes = (node for node in module.named(name) if isinstance(node, ast.Attribute))
        module.changed[key] = any(_gets_data(module, node) for node in attributes)
    return module.changed[key]


def switches_reduction_off(project: Project) -> bool:
    """Whether any code may tell a criterion that exists to give a loss for each sample."""
    for name in ("reduction", "reduce"):
        for module, node in project.named(name):
            is_foreign = isinstance(node, ast.Attribute) and not is_name(node.value, "self")
            is_set = is_foreign and isinstance(node.ctx, ast.Store)
            if is_set and not reduces({name: assigned_value(module, node) or node}):
                return True
    return False


def _gets_data(module: ParsedModule, node: ast.AST) -> bool:
    step = module.parent(node)
    is_stored = isinstance(step, ast.Attribute) and isinstance(step.ctx, ast.Store)
    is_in_place = isinstance(module.parent(step), ast.AugAssign)
    return is_stored and last_name(step) == "data" and not is_in_place


def _is_reshaped(module: ParsedModule, node: ast.AST) -> bool:
    step = module.parent(node)
    if isinstance(step, ast.keyword):
        return step.arg == "out"
    if isinstance(step, ast.Attribute) and step.attr == "data":
        return isinstance(step.ctx, ast.Store) or _is_reshaped(module, step)
    return module.attribute_of(node) in _RESHAPES
