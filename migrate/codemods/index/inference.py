"""Works out what an expression holds by following names, calls and attributes across files.

It leans towards "unknown": a rule that cannot be sure reports instead of rewriting.
"""

import ast
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, partial

from migrate.codemods.changes import Change
from migrate.codemods.index import containers, dispatch, libraries, tensors
from migrate.codemods.index.callers import (
    Source,
    arguments_for,
    attribute_stores,
    calls_of,
    class_of_self,
)
from migrate.codemods.index.flow import definitions, uses
from migrate.codemods.index.module import ParsedModule, last_name, literal, positional
from migrate.codemods.index.project import Definition, Project
from migrate.codemods.index.tensors import Arguments
from migrate.codemods.index.usage import (
    is_asked_for_type,
    is_attribute_reshaped,
    is_attribute_retyped,
    is_reshaped_in_place,
    is_retyped_in_place,
    is_used_as_tensor,
    switches_reduction_off,
)
from migrate.codemods.index.values import (
    FLOAT,
    INT,
    NONE,
    STR,
    TENSOR,
    UNKNOWN,
    Value,
    join,
    join_given,
    sequence,
)
from migrate.codemods.versions import TorchVersion

_DEEPEST = 60
_CONSTANTS = {int: INT, bool: INT, float: FLOAT, str: STR, bytes: STR, type(None): NONE}


class Inference:
    def __init__(
        self,
        project: Project,
        torch: TorchVersion,
        floors: Callable[[ParsedModule], bool | None],
        transposed_inputs: bool = False,
    ) -> None:
        """With `transposed_inputs`, any layer's input may come from a transposed tensor."""
        self._project = project
        self._torch = torch
        self._had_numbers = torch.predates(Change.PYTHON_NUMBERS) is not False
        self._floors = floors
        self._calls_of = cache(partial(calls_of, project))
        self._stores_of = cache(partial(attribute_stores, project))
        self._methods = cache(partial(dispatch.methods, project))
        self._added_to = cache(partial(containers.added_to_variable, project))
        self._resolve = cache(project.resolve)
        self._under_key = cache(partial(containers.stored_under, project))
        self._added_to_attribute = cache(partial(containers.added_to_attribute, project))
        self._transposed_inputs = transposed_inputs
        self._known: dict[ast.AST, Value] = {}
        # For cyclic definitions such as `n = n + 1`. `_open` has the depth of each node that is
        # being inferred. A result that depends on an open node is only provisional, and
        # `_rests_on` is the least depth that the current result depends on.
        self._open: dict[ast.AST, int] = {}
        self._provisional: dict[ast.AST, tuple[Value, int]] = {}
        self._rests_on = _DEEPEST

    def value(self, module: ParsedModule, node: ast.AST) -> Value:
        if node in self._known:
            return self._known[node]
        depth = len(self._open)
        if node in self._open:  # once more, now without the assignments that led here
            self._rests_on = min(self._rests_on, self._open[node])
            return self._evaluate(module, node)
        if depth == _DEEPEST and node not in self._provisional:
            return UNKNOWN  # always safe, so what follows from it may be kept
        if node in self._provisional:
            guess, rests_on = self._provisional[node]
            self._rests_on = min(self._rests_on, rests_on)
            return guess
        outer, self._rests_on, count = self._rests_on, _DEEPEST, len(self._provisional)
        self._open[node] = depth
        result = self._evaluate(module, node)
        del self._open[node]
        if self._rests_on < depth:
            self._provisional[node] = result, self._rests_on
            self._rests_on = min(self._rests_on, outer)
            return result
        while len(self._provisional) > count:
            self._provisional.popitem()
        self._known[node], self._rests_on = result, outer
        return result

    def result_of(self, function: Definition) -> Value:
        module, node = function
        if dispatch.is_wrapped(node):
            return UNKNOWN
        if node in module.generators:
            return Value("instance", cls="builtins.iter")
        return self._join((module, r.value) for r in module.returns(node) if r.value)

    def _join(self, sources: Iterable[tuple[ParsedModule, ast.AST]]) -> Value:
        """A source that is being worked out adds nothing: `n = n + 1` keeps what `n` was."""
        values = []
        for module, node in sources:
            if node in self._open:
                self._rests_on = min(self._rests_on, self._open[node])
            else:
                values.append(self.value(module, node))
        return join(values)

    def _evaluate(self, module: ParsedModule, node: ast.AST) -> Value:
        if isinstance(getattr(node, "ctx", None), ast.Store):
            return self._assigned(module, node)
        match node:
            case ast.Constant():
                value = _CONSTANTS.get(type(node.value), UNKNOWN)
                return replace(value, is_zero=True) if node.value == 0 else value
            case ast.JoinedStr():
                return STR
            case ast.Name():
                return self._name(module, node)
            case ast.arg():
                return self._as_used(module, node, node.arg, self._parameter(module, node))
            case ast.Attribute():
                return self._attribute(module, node)
            case ast.Subscript():
                return self._subscript(module, node)
            case ast.Call():
                result = self._call(module, node)
                if self._was_number(module, node, result):
                    return INT if result.is_integer_tensor else FLOAT
                return result
            case ast.Dict() | ast.DictComp():
                return self._dict(module, node)
            case ast.BinOp():
                left, right = self.value(module, node.left), self.value(module, node.right)
                is_inversion = isinstance(node.op, ast.Sub) and literal(node.left) == 1
                if is_inversion and right.is_tensor and right.dtype == "mask":
                    return right  # as it is once rewritten
                return tensors.arithmetic(type(node.op), left, right, self._floors(module))
            case ast.UnaryOp():
                return INT if isinstance(node.op, ast.Not) else self.value(module, node.operand)
            case ast.Compare():
                return self._comparison(module, node)
            case ast.IfExp():
                return self._join([(module, node.body), (module, node.orelse)])
            case ast.BoolOp():
                return self._join((module, operand) for operand in node.values)
            case ast.Tuple() | ast.List():
                return self._row(module, node.elts)
            case ast.ListComp() | ast.GeneratorExp():
                return Value("sequence", element=self.value(module, node.elt))
        is_set = isinstance(node, ast.Set | ast.SetComp)
        return Value("instance", cls="builtins.set") if is_set else UNKNOWN

    def _was_number(self, module: ParsedModule, call: ast.Call, result: Value) -> bool:
        """Not if the code goes on as with a tensor, since it knows better."""
        if last_name(call.func) not in tensors.REDUCTIONS or not tensors.was_number(
            result, self._torch
        ):
            return False
        target = module.target_of(call)
        places = [call, *(uses(module, target, target.id) if isinstance(target, ast.Name) else ())]
        return not any(map(module.step_from, places))

    def _dict(self, module: ParsedModule, node: ast.Dict | ast.DictComp) -> Value:
        values = node.values if isinstance(node, ast.Dict) else [node.value]
        element = self._join((module, value) for value in values) if values else None
        under_any_key = None if containers.has_written_key(node) else element
        return Value("instance", cls="builtins.dict", element=element, under_any_key=under_any_key)

    def _row(self, module: ParsedModule, items: list[ast.expr]) -> Value:
        if any(isinstance(item, ast.Starred) for item in items):
            return Value("sequence")
        return sequence(*(self.value(module, item) for item in items))

    def _comparison(self, module: ParsedModule, node: ast.Compare) -> Value:
        left, right = self.value(module, node.left), self.value(module, node.comparators[0])
        is_test = isinstance(node.ops[0], ast.Is | ast.IsNot | ast.In | ast.NotIn)
        if is_test or len(node.ops) > 1 or (left.is_number and right.is_number):
            return INT
        return replace(tensors.broadcast(left, right), dtype="mask", needs_grad=False)

    def _name(self, module: ParsedModule, node: ast.Name) -> Value:
        bindings = definitions(module, node)
        if any(isinstance(binding, ast.Name | ast.arg) for binding in bindings):
            value = self._join((module, binding) for binding in bindings)
            if value != UNKNOWN:
                if value.kind != "sequence" and not value.is_dict:
                    return value
                added = [item for b in bindings for item in self._added_to(module, b, node.id)]
                return self._filled(value, added)
        target = self._resolve(module, node)
        return Value(cls=target) if isinstance(target, str) else UNKNOWN

    def _filled(self, container: Value, added: list[Source]) -> Value:
        """A list or dict holds more than it started with."""
        if not added or (container.cls and not container.is_dict):
            return container
        if container.is_dict:
            if computed := [item for item in added if not containers.has_written_key(item[1])]:
                under_any_key = join_given(container.under_any_key, self._join(computed))
                container = replace(container, under_any_key=under_any_key)
            return replace(container, element=join_given(container.element, self._join(added)))
        start = [container.item()] if container.items != () else []
        return Value("sequence", element=join([*start, self._join(added)]))

    def _assigned(self, module: ParsedModule, target: ast.AST) -> Value:
        parent = module.parent(target)
        value = UNKNOWN
        if isinstance(parent, ast.Assign | ast.AnnAssign | ast.NamedExpr) and parent.value:
            value = self.value(module, parent.value)
        elif isinstance(parent, ast.For | ast.comprehension):
            value = self.value(module, parent.iter).item()
        elif isinstance(parent, ast.AugAssign):
            before, change = self.before(module, parent), self.value(module, parent.value)
            value = tensors.arithmetic(type(parent.op), before, change, self._floors(module))
        elif isinstance(parent, ast.Tuple | ast.List):
            value = self._unpacked(module, parent, target)
        if isinstance(target, ast.Name):
            return self._as_used(module, target, target.id, value)
        return value

    def before(self, module: ParsedModule, statement: ast.AugAssign) -> Value:
        """What the target of `target += value` held."""
        target = statement.target
        if isinstance(target, ast.Name):
            return self._name(module, target)
        if isinstance(target, ast.Attribute):
            return self._attribute(module, target)
        return self._subscript(module, target)

    def _unpacked(self, module: ParsedModule, row: ast.Tuple | ast.List, target: ast.AST) -> Value:
        has_star = any(isinstance(item, ast.Starred) for item in row.elts)
        index = next(i for i, item in enumerate(row.elts) if item is target)
        return self._assigned(module, row).item(None if has_star else index)

    def _as_used(self, module: ParsedModule, binding: ast.AST, name: str, value: Value) -> Value:
        """What the uses of a binding add to its value, or take from it."""
        if value.dtype and not value.needs_grad and is_retyped_in_place(module, binding, name):
            value = replace(value, dtype=None)
        if value.rank is not None and is_reshaped_in_place(module, binding, name):
            return replace(value, rank=None, is_column=False)
        if value.kind == "unknown" and is_used_as_tensor(module, binding, name):
            return replace(value, kind="tensor")
        return value

    def _parameter(self, module: ParsedModule, parameter: ast.arg) -> Value:
        function = module.scope(parameter)
        if not isinstance(function, ast.FunctionDef):
            return UNKNOWN
        if cls := class_of_self(module, function, parameter):
            return Value("instance", cls=cls)
        if parameter is function.args.vararg:
            return Value("sequence")
        if function.name in ("forward", "backward") and self._is_torch_class(module, function):
            is_first = parameter in positional(function)[1:2]
            is_open = not is_first or (
                self._is_layer(module, function)
                and is_asked_for_type(module, parameter, parameter.arg, "type")
            )
            kind = UNKNOWN if is_open else TENSOR
            return replace(kind, transposed=self._transposed_inputs)
        if dispatch.is_wrapped(function):
            return UNKNOWN
        callee = Definition(module, function)
        calls = [call for call in self._calls_of(callee) if self._may_reach(callee, *call)]
        return self._join(arguments_for(callee, calls, parameter))

    def _may_reach(self, callee: Definition, module: ParsedModule, call: ast.Call) -> bool:
        """`table.update(...)` is no call of a meter's `update`."""
        if not isinstance(call.func, ast.Attribute) or call.func.attr != callee.node.name:
            return True
        owner = self.value(module, call.func.value)
        if isinstance(owner.cls, Definition):
            methods = self._methods(owner.cls, callee.node.name)
            return callee in methods or not methods
        return not owner.is_dict and owner.kind not in ("sequence", "str")

    def _is_torch_class(self, module: ParsedModule, method: ast.FunctionDef) -> bool:
        cls = module.parent(method)
        if not isinstance(cls, ast.ClassDef):
            return False
        bases = self._project.lineage(Definition(module, cls))
        return any(isinstance(base, str) and base.startswith("torch.") for base in bases)

    def _is_layer(self, module: ParsedModule, method: ast.FunctionDef) -> bool:
        """Unlike a Function, a layer can be given anything."""
        cls = module.enclosing(method, ast.ClassDef)
        bases = self._project.lineage(Definition(module, cls)) if cls else []
        return any(isinstance(base, str) and base.startswith("torch.nn.") for base in bases)

    def _attribute(self, module: ParsedModule, node: ast.Attribute) -> Value:
        target = self._resolve(module, node)
        if isinstance(target, str):
            return FLOAT if node.attr in ("pi", "e", "inf") else Value(cls=target)
        owner = self.value(module, node.value)
        if isinstance(owner.cls, Definition):
            if node.attr in ("saved_tensors", "saved_variables"):
                return self._saved(owner.cls)
            stored = self._join(self._stores_of(owner.cls, node.attr))
            if stored.rank is not None and is_attribute_reshaped(module, node.attr):
                stored = replace(stored, rank=None, is_column=False)
            if stored.dtype and not stored.needs_grad and is_attribute_retyped(module, node.attr):
                stored = replace(stored, dtype=None)
            if stored.kind != "sequence" and not stored.is_dict:
                return stored
            filled = self._filled(stored, self._added_to_attribute(node.attr))
            if stored != sequence() and not stored.is_dict:
                return filled
            # It may be filled out of sight too, so only the likely kind of tensors is kept.
            return replace(filled, items=None, element=_if_tensor(filled.element))
        if owner.cls == "argparse.Namespace":
            return libraries.option(module, node.attr)
        if node.attr == "shape":
            return tensors.shape_of(owner)
        if node.attr in ("weight", "bias") and owner.is_instance_of("torch.nn."):
            return Value("tensor", "float", needs_grad=True)
        if node.attr == "data" and owner.may_be_tensor:
            return replace(owner, needs_grad=False, is_data=True, may_be_number=False)
        if node.attr == "grad" and owner.may_be_tensor:
            return Value("tensor", "float", owner.rank)
        if node.attr == "T":
            return replace(owner, transposed=True)
        return INT if node.attr == "ndim" else UNKNOWN

    def _subscript(self, module: ParsedModule, node: ast.Subscript) -> Value:
        if last_name(node.value) == "shape" and not isinstance(node.slice, ast.Slice):
            return INT
        owner = self.value(module, node.value)
        if owner.is_dict:
            key = literal(node.slice)
            stores = self._under_key(key) if isinstance(key, str) else []
            held = join_given(self._join(stores), owner.under_any_key) if stores else owner.element
            return _if_tensor(held) or UNKNOWN
        if owner.kind == "sequence":
            if isinstance(node.slice, ast.Slice):
                return Value("sequence", element=owner.item())
            index = literal(node.slice)
            return owner.item(index if isinstance(index, int) else None)
        if owner.kind not in ("tensor", "array", "unknown"):
            return STR if owner.kind == "str" else UNKNOWN
        indices = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        picks = [self.value(module, i) for i in indices if not isinstance(i, ast.Slice)]
        is_plain = all(pick.kind == "int" for pick in picks)
        rank = owner.rank - len(picks) if owner.rank and is_plain else None
        was_number = False
        if is_plain and picks and len(picks) == len(indices):
            if owner.rank == 0 and (owner.is_tensor or owner.is_data):
                return owner.as_number()  # the old way to read a scalar
            was_number = owner.is_data and not rank and self._had_numbers
        return replace(
            owner, rank=rank, cls=None, is_column=False, may_be_number=was_number, is_zero=False
        )

    def _saved(self, cls: Definition) -> Value:
        rows = [self._row(cls.module, call.args) for call in containers.saves(cls)]
        items = join(rows).items
        if items is None:
            return Value("sequence", element=TENSOR)
        return sequence(*(replace(i, kind="tensor") if i.may_be_tensor else TENSOR for i in items))

    def _call(self, module: ParsedModule, call: ast.Call) -> Value:
        keywords = {keyword.arg: keyword.value for keyword in call.keywords}
        arguments = Arguments(call.args, keywords, lambda node: self.value(module, node))
        target = self._resolve(module, call.func)
        if isinstance(target, str):
            return libraries.result(target, arguments, self._torch)
        if isinstance(target, Definition):
            is_class = isinstance(target.node, ast.ClassDef)
            return Value("instance", cls=target) if is_class else self.result_of(target)
        if isinstance(call.func, ast.Attribute) and tensors.is_count(call.func.attr, arguments):
            return INT
        callee = self.value(module, call.func)
        if callee.kind == "instance":
            return self._called(callee, arguments)
        if not isinstance(call.func, ast.Attribute):
            return UNKNOWN
        name, owner = call.func.attr, self.value(module, call.func.value)
        if name == "parse_args":
            return Value("instance", cls="argparse.Namespace")
        if owner.kind == "instance":
            return self._method(owner, name, arguments)
        if owner == UNKNOWN and name in tensors.OF_TABLES and "pandas" in module.imported:
            return UNKNOWN
        if owner.kind in ("tensor", "array", "unknown"):
            return tensors.method(name, owner, arguments, self._torch)
        if name in tensors.CASTS:  # it is a tensor after all
            return tensors.method(name, TENSOR, arguments, self._torch)
        return STR if owner.kind == "str" and name in ("format", "join") else UNKNOWN

    def _called(self, instance: Value, arguments: Arguments) -> Value:
        if instance.is_instance_of("torch.nn."):
            if instance.rank == 0 and self._project.remembered(switches_reduction_off):
                instance = replace(instance, rank=None)
            return tensors.layer(instance, arguments.value(0))
        if isinstance(instance.cls, Definition):
            for name in ("__call__", "forward"):
                if methods := self._methods(instance.cls, name):
                    result = join(map(self.result_of, methods))
                    if result.is_number:  # which a Function wrapped
                        return replace(TENSOR, may_be_number=True)
                    return replace(result, needs_grad=None)
        return UNKNOWN

    def _method(self, instance: Value, name: str, arguments: Arguments) -> Value:
        if isinstance(instance.cls, Definition) and (methods := self._methods(instance.cls, name)):
            return join(map(self.result_of, methods))
        if instance.is_dict and (element := _if_tensor(instance.element)):
            if name.endswith(("values", "items")):
                pair = sequence(UNKNOWN, element)
                return Value("sequence", element=pair if name.endswith("items") else element)
            return element if name in ("get", "pop") else UNKNOWN
        if name in ("cuda", "cpu", "to", "float", "double", "half", "train", "eval"):
            return instance
        if name == "parameters":
            return Value("sequence", element=Value("tensor", "float", needs_grad=True))
        return self._called(instance, arguments) if name == "forward" else UNKNOWN


def _if_tensor(value: Value | None) -> Value | None:
    return value if value and value.is_tensor else None
