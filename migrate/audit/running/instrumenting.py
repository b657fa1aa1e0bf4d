"""Rewrites a syntax tree, in memory, so that each operation passes through `hooks.Hooks`.

The number of its site goes along, so a site is exact on every Python. Lines and the order of
evaluation stay as they are.
"""

import ast
from collections.abc import Callable

from migrate.codemods.index.module import last_name, positional

HOOKS = "__migrate__"  # the name under which the builtins hold them
_ATTRIBUTES = ("data", "dtype", "grad")
_COMPILERS = frozenset(("jit", "njit", "vectorize", "guvectorize"))  # they read the bytecode


class Instrumenter(ast.NodeTransformer):
    def __init__(self, tree: ast.Module, register: Callable[[int], int]) -> None:
        """`register` takes a node's index in the order of `ast.walk`, and numbers its site."""
        self._indices = {node: index for index, node in enumerate(ast.walk(tree))}
        self._register = register
        self._passes: set[ast.AST] = set()  # the `forward` and `backward` of one class
        self._unwatched: set[ast.AST] = set()  # attributes whose use another hook sees
        self._context: str | None = None  # the first parameter, inside such a `backward`

    def _hook(self, name: str, site: ast.AST, *arguments: ast.expr | str) -> ast.expr:
        number = ast.Constant(self._register(self._indices[site]))
        values = [ast.Constant(a) if isinstance(a, str) else a for a in arguments]
        hook = ast.Attribute(ast.Name(HOOKS, ast.Load()), name, ast.Load())
        return ast.copy_location(ast.Call(hook, [number, *values], []), site)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        return self._hook("operate", node, type(node.op).__name__, node.left, node.right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.operand, ast.Constant):
            return node
        return self._hook("operate", node, type(node.op).__name__, node.operand)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if len(node.ops) > 1 or isinstance(node.ops[0], ast.Is | ast.IsNot):
            return node
        return self._hook("operate", node, type(node.ops[0]).__name__, node.left, *node.comparators)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self._pass_over_data(node.value)
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            return self._hook("operate", node, "Subscript", node.value, node.slice)
        if isinstance(node.ctx, ast.Store):
            node.value = self._hook("target", node, node.value)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self._pass_over_data(node.value)
        self.generic_visit(node)
        is_watched = node.attr in _ATTRIBUTES and node not in self._unwatched
        if isinstance(node.ctx, ast.Load) and is_watched:
            return self._hook("attribute", node, node.value, node.attr)
        if isinstance(node.ctx, ast.Store) and node.attr == "data":
            node.value = self._hook("target", node, node.value)
        return node

    def _pass_over_data(self, owner: ast.expr) -> None:
        """`x.data` is watched only where it may be kept."""
        if isinstance(owner, ast.Attribute) and owner.attr == "data":
            self._unwatched.add(owner)

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        target, operator = node.target, f"Aug{type(node.op).__name__}"
        node.value = self.visit(node.value)
        if isinstance(target, ast.Name):
            value = self._hook(
                "operate", node, operator, ast.Name(target.id, ast.Load()), node.value
            )
            return ast.copy_location(ast.Assign([target], value), node)
        self.generic_visit(target)
        owner = self._hook("target", target, target.value)
        target.value = self._hook("updating", node, operator, owner)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self._unwatched.add(node.func)
        self.generic_visit(node)
        callee = node.func
        if not isinstance(callee, ast.Attribute) or callee.attr.startswith("__"):
            node.func = self._hook("callee", node, callee)
        elif isinstance(callee.value, ast.Attribute) and callee.value.attr == "data":
            node.func = self._hook("method_of_data", node, callee.value.value, callee.attr)
        else:
            node.func = self._hook("method", node, callee.value, callee.attr)
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        row = getattr(node.targets[0], "elts", ())
        is_pair = len(row) == 2 and not any(isinstance(item, ast.Starred) for item in row)
        if is_pair and not isinstance(node.value, ast.Tuple):
            node.value = self._hook("operate", node, "Unpack", node.value)
        return node

    def visit_If(self, node: ast.If | ast.IfExp) -> ast.AST:
        is_value = isinstance(node.test, ast.Name | ast.Attribute)
        self.generic_visit(node)
        if is_value:
            node.test = ast.copy_location(self._hook("operate", node, "If", node.test), node.test)
        return node

    visit_IfExp = visit_If

    def visit_For(self, node: ast.For) -> ast.AST:
        self.generic_visit(node)
        node.iter = ast.copy_location(self._hook("operate", node, "For", node.iter), node.iter)
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        methods = {s.name: s for s in node.body if isinstance(s, ast.FunctionDef) and positional(s)}
        if "forward" in methods and "backward" in methods:
            self._passes |= {methods["forward"], methods["backward"]}
        return self.generic_visit(node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        decorators = (getattr(d, "func", d) for d in node.decorator_list)
        if not _COMPILERS.isdisjoint(map(last_name, decorators)):
            return node
        names = [parameter.arg for parameter in positional(node)]
        outer, is_pass = self._context, node in self._passes
        self._context = names[0] if is_pass and node.name == "backward" else None
        annotation, node.returns = node.returns, None
        self.generic_visit(node)
        node.returns, self._context = annotation, outer
        if is_pass and node.name == "forward":
            values: list[ast.expr] = [ast.Name(name, ast.Load()) for name in names]
            entry = ast.Expr(self._hook("entered", node, " ".join(names[1:]), *values))
            node.body.insert(ast.get_docstring(node) is not None, ast.copy_location(entry, node))
        return node

    def visit_Return(self, node: ast.Return) -> ast.AST:
        self.generic_visit(node)
        if self._context and node.value:
            context = ast.Name(self._context, ast.Load())
            node.value = self._hook("operate", node, "Return", node.value, context)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        node.value = node.value and self.visit(node.value)
        return node

    def _leave(self, node: ast.AST) -> ast.AST:
        """Annotations and patterns are read as they are written."""
        return node

    visit_arg = visit_MatchValue = visit_MatchMapping = _leave
