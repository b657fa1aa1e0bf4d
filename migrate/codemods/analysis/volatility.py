"""Follows volatile Variables through a function. Whatever was computed from one kept no graph."""

import ast
import re
from dataclasses import dataclass, field

from migrate.codemods.analysis.gradient_paths import (
    LEAVES_AUTOGRAD,
    ONLY_LOOK,
    STORES,
    Fate,
    fate,
    reads_with_history,
)
from migrate.codemods.context import File
from migrate.codemods.index.flow import definitions, lineage
from migrate.codemods.index.module import ParsedModule, is_same, last_name
from migrate.codemods.index.project import Definition, Project
from migrate.codemods.index.tensors import is_loss, words

_MODEL = re.compile(r"(?i)model|net|encoder|decoder|generator|critic|policy|^self$|^forward$")
_LOSS = re.compile(r"(?i)loss|^crit(erion.*)?$")
_TRAINS = re.compile(r"(?i)train|fit|step|update|backward|optim|grad")
_MOST_BODIES = 30
_KEEPS_NO_VALUES = words("size shape dim numel new type is_cuda")


@dataclass
class Flow:
    """For the Variables of one scope whose flags read the same."""

    to_guard: list[ast.stmt] = field(default_factory=list)
    escaped: set[ast.AST] = field(default_factory=set)  # sources that get out of sight unguarded


def follow(file: File, sources: list[ast.expr], *, is_always: bool) -> Flow:
    """A source is an expression that gave a volatile Variable, or a name that was flagged.

    Without `is_always` the flag is a condition, and the guard will be one too.
    """
    tracer = _Tracer(file, sources, is_always)
    while True:  # take every name for volatile at first, so that loops come out right
        flow, marked, reached = tracer.run()
        doubtful = {
            read for read in reached if not marked.issuperset(definitions(file.module, read))
        }
        if not doubtful:
            return flow
        tracer.doubtful |= doubtful


class _Tracer:
    def __init__(self, file: File, sources: list[ast.expr], is_always: bool) -> None:
        self._is_always = is_always
        self._file = file
        self._module = file.module
        self._sources = sources
        self._scope_trains = bool(file.module.named_in(file.module.scope(sources[0]), "backward"))
        self.doubtful: set[ast.Name] = set()  # reads that something else can reach too

    def run(self) -> tuple[Flow, set[ast.AST], list[ast.Name]]:
        flow, marked, reached = Flow(), set[ast.AST](), []
        for source in self._sources:
            pending = [(node, False) for node in self._starts(source)]
            seen = set(pending)
            for node, is_covered in pending:
                statement = self._module.statement(node)
                needs_guard, end = self._climb(node)
                is_guarded = self._is_guarded(statement)
                if needs_guard and not is_guarded:
                    if not self._can_guard(statement) or self._needs_graph(statement):
                        flow.escaped |= set() if is_covered else {source}
                        continue
                    flow.to_guard.append(statement)
                is_covered |= needs_guard or is_guarded
                targets = self._targets(end) if end else []
                if targets is None and not is_covered:
                    flow.escaped.add(source)
                for target in targets or ():
                    marked.add(target)
                    for read in reads_with_history(self._module, target, target.id):
                        if read in self.doubtful:
                            flow.escaped |= set() if is_covered else {source}
                        elif (read, is_covered) not in seen:
                            seen.add((read, is_covered))
                            pending.append((read, is_covered))
                            reached.append(read)
        flow.to_guard = sorted(set(flow.to_guard), key=self._module.span)
        return flow, marked, reached

    def _starts(self, source: ast.expr) -> list[ast.AST]:
        """After `x.volatile = True`, the reads of `x` in the rest of the block."""
        if isinstance(source, ast.Call):
            return [source]
        found: list[ast.AST] = []
        statement: ast.stmt | None = self._module.statement(source)
        while statement and (statement := self._module.sibling(statement, 1)):
            same = [node for node in ast.walk(statement) if is_same(node, source)]
            if any(self._module.attribute_of(node) == "volatile" for node in same):
                break
            found += [node for node in same if isinstance(getattr(node, "ctx", None), ast.Load)]
            if not set(same) <= set(found):
                break
        return found or [source]

    def _climb(self, node: ast.AST) -> tuple[bool, ast.AST | None]:
        """Whether a graph may be built on the way up, and the largest part that is volatile."""
        module, builds = self._module, False
        while isinstance(parent := module.parent(node), ast.expr | ast.keyword):
            if isinstance(parent, ast.Attribute) and parent.attr in LEAVES_AUTOGRAD:
                return builds, None
            if isinstance(parent, ast.Call) and parent.func is not node:
                name = last_name(parent.func)
                if name in ONLY_LOOK:
                    return builds, None
                if name in STORES or not self._may_guard(parent):
                    return builds, node
                builds |= not self._is_arithmetic(parent) or self._has_weights(parent.args)
            elif isinstance(parent, ast.BinOp):
                builds |= self._has_weights([parent.left, parent.right])
            elif isinstance(parent, ast.Compare):
                return builds, None
            elif isinstance(parent, ast.Lambda | ast.Yield | ast.Dict | ast.IfExp | ast.BoolOp):
                is_move = isinstance(parent, ast.IfExp) and _is_either_way(parent)
                if not is_move:
                    return builds, node
            elif isinstance(parent, ast.Tuple | ast.List) and (
                module.target_of(node) or not isinstance(module.parent(parent), ast.Call)
            ):
                return builds, node
            node = parent
        return builds, node

    def _is_arithmetic(self, call: ast.Call) -> bool:
        """Whether a call has no weights of its own."""
        file, callee = self._file, call.func
        if last_name(callee) == "apply":  # a Function is a layer, and may hold any
            return False
        if (dotted := file.name(callee)) and file.value(callee).kind != "instance":
            return dotted.startswith(("torch.", "builtins."))
        cls = file.value(callee).cls
        if is_loss(str(cls)) if cls else _LOSS.search(last_name(callee)):
            return True
        return isinstance(callee, ast.Attribute) and not cls and file.value(callee.value).is_tensor

    def _has_weights(self, operands: list[ast.expr]) -> bool:
        return any(self._file.value(operand).needs_grad for operand in operands)

    def _may_guard(self, call: ast.Call) -> bool:
        """Whether nothing that the call does can need a gradient."""
        file, name = self._file, last_name(call.func)
        if self._is_arithmetic(call):
            return True
        cls = file.value(call.func).cls
        if file.value(call.func).kind == "instance" and cls:
            bases = file.project.lineage(cls) if isinstance(cls, Definition) else [cls]
            return any(str(base).startswith(("torch.nn.", "torch.autograd.")) for base in bases)
        if _TRAINS.search(name) or name in file.project.remembered(_trainers):
            return False
        is_model = bool(_MODEL.search(name)) and not file.project.functions(name)
        return is_model or name == "forward" or not self._scope_trains

    def _can_guard(self, statement: ast.stmt) -> bool:
        is_simple = isinstance(statement, ast.Assign | ast.AugAssign | ast.Return | ast.Expr)
        if not is_simple or not self._file.has_own_lines(statement):
            return False
        if any(isinstance(node, ast.Yield) for node in ast.walk(statement)):
            return False
        calls = [node for node in ast.walk(statement) if isinstance(node, ast.Call)]
        if any(_TRAINS.search(last_name(call.func)) for call in calls):
            return False
        # In a row of results, another one may need its gradient.
        is_row = isinstance(getattr(statement, "value", None), ast.Tuple | ast.List | ast.Dict)
        return not is_row or sum(not self._is_arithmetic(call) for call in calls) == 1

    def _needs_graph(self, statement: ast.stmt) -> bool:
        """Whether the code shows that not all of a statement's result was volatile."""
        file, value = self._file, getattr(statement, "value", statement)
        end = Fate.DROPPED if _is_cut_off(value) else fate(file.project, self._module, value)
        if end is Fate.BACKWARD and self._is_always:
            return True  # a backward pass from a volatile result raised
        calls = (node for node in ast.walk(value) if isinstance(node, ast.Call))
        bodies = [body for call in calls for body in self._bodies(self._module, call)]
        if any(map(_runs_autograd, bodies)):
            return True
        if end is Fate.DROPPED:
            return False
        return any(map(_starts_afresh, bodies))

    def _bodies(self, module: ParsedModule, call: ast.Call) -> list[Definition]:
        """The project's code that a call runs, with that of the layers which it calls."""
        project, found, calls = self._file.project, list[Definition](), [(module, call)]
        for holder, node in calls:
            cls = self._file.inference.value(holder, node.func).cls
            callee = project.resolve(holder, node.func)
            if isinstance(cls, Definition):
                callee = project.method(cls, "forward")
            if isinstance(callee, Definition) and callee not in found and len(found) < _MOST_BODIES:
                found.append(callee)
                inner = (part for part in ast.walk(callee.node) if isinstance(part, ast.Call))
                calls += [(callee.module, part) for part in inner]
        return found

    def _is_guarded(self, statement: ast.stmt) -> bool:
        heads: list[ast.expr] = []
        for up in self._module.ancestors(statement):
            heads += [item.context_expr for item in getattr(up, "items", ())]
            heads += getattr(up, "decorator_list", ())
        names = (last_name(getattr(head, "func", None)) for head in heads)
        return any(name in ("no_grad", "set_grad_enabled") for name in names)

    def _targets(self, node: ast.AST) -> list[ast.Name] | None:
        """The names that get a volatile value; None if it goes where it cannot be followed."""
        parent, target = self._module.parent(node), self._module.target_of(node)
        if isinstance(parent, ast.Expr | ast.If | ast.While | ast.Assert):
            return []
        if isinstance(parent, ast.AugAssign):
            target = parent.target
        parts = getattr(target, "elts", [target])
        return parts if all(isinstance(part, ast.Name) for part in parts) else None


def _is_cut_off(value: ast.AST) -> bool:
    """Whether a result has no history in any case, as `Variable(net(x).data).cuda()`."""
    while isinstance(value, ast.Call) and last_name(value.func) in ("cuda", "cpu"):
        value = getattr(value.func, "value", value.func)
    return last_name(getattr(value, "func", value)) in ("Variable", "data", "detach")


def _runs_autograd(function: Definition) -> bool:
    module, node = function
    names = (*module.named_in(node, "backward"), *module.named_in(node, "grad"))
    return any(map(module.call_of, names))


def _starts_afresh(function: Definition) -> bool:
    """Whether a function takes the values out of what it was given, and so sheds the flag."""
    module, node = function
    if any(isinstance(flag.ctx, ast.Store) for flag in module.named_in(node, "volatile")):
        return True
    for data in module.named_in(node, "data"):
        if isinstance(data, ast.Attribute) and module.attribute_of(data) not in _KEEPS_NO_VALUES:
            names = (p for p in lineage(module, data.value) if isinstance(p, ast.Name))
            bindings = (b for name in names if name.id != "self" for b in definitions(module, name))
            if any(isinstance(binding, ast.arg) for binding in bindings):
                return True
    return False


def _is_either_way(choice: ast.IfExp) -> bool:
    """As in `x.cuda() if use_gpu else x`."""
    inner = getattr(getattr(choice.body, "func", None), "value", None)
    return bool(inner and is_same(inner, choice.orelse))


def _trainers(project: Project) -> set[str]:
    """The names of the functions that run a backward pass, themselves or through others."""
    names = ["backward"]
    for name in names:
        for module, node in project.named(name):
            function = module.enclosing(node, ast.FunctionDef)
            if function and function.name not in (*names, "forward", "__init__", "main"):
                names.append(function.name)
    return set(names)
