"""Evaluates one class on one example, and gives the statements of its passes."""

import ast
from dataclasses import dataclass, field
from typing import Any

import torch

from migrate.loaders.objects import TorchObject
from migrate.lua.translate import memory, tables
from migrate.lua.translate.code import (
    Expression,
    Untranslatable,
    assign,
    code,
    name,
    node_of,
    text_of,
)
from migrate.lua.translate.context import Context, Plan
from migrate.lua.translate.evaluator import Evaluator
from migrate.lua.translate.flow import Ends, branch
from migrate.lua.translate.instance import Attribute, Instance, Reflection
from migrate.lua.translate.values import Again, Content, Number, Ref, Table
from migrate.shims.values import Value, is_table, leaves

_MOST_RESTARTS = 20


@dataclass
class Task:
    source: TorchObject
    reflection: Reflection
    # The input, and for a criterion the target. For a plain function, its arguments.
    arguments: list[Value]
    names: list[str]
    # The addresses of the tensors that are trained.
    parameters: set[int]
    is_loss: bool = False
    manner: str = "top"
    # The spelling of a guessed target, which makes others of its kind fit too.
    target_form: str | None = None
    other_targets: list[Value] = field(default_factory=list)


@dataclass
class Passes:
    """`backward` is empty unless the gradient is written out."""

    cx: Context
    inputs: list[str]
    forward: list[Any]
    result: Expression
    # The fields that forward changes, by attribute.
    changes: dict[str, Expression]
    backward: list[Any] = field(default_factory=list)
    grad_outputs: list[str] = field(default_factory=list)
    # For each leaf of the first input, and for each trained attribute.
    input_grads: list[Expression] = field(default_factory=list)
    parameter_grads: dict[str, Expression] = field(default_factory=dict)
    # The leaves of the output, for a Function, and the code that puts them into lists again.
    outputs: list[Expression] = field(default_factory=list)

    # Whether the Lua tests what kind of target it has.
    asks_for_kind: bool = False

    @property
    def attributes(self) -> dict[str, Attribute]:
        found: dict[str, Attribute] = self.cx.instance.attributes
        return found


def evaluate(task: Task, plan: Plan) -> Passes:
    for _ in range(_MOST_RESTARTS):
        try:
            with torch.no_grad(), torch.random.fork_rng(devices=[]):
                passes = _evaluate(task, cx := Context(plan))
            numbers = (
                a.path
                for key, a in passes.attributes.items()
                if a.kind == "number" and key not in passes.changes
            )
            if not (folded := passes.cx.folded.intersection(numbers)):
                return passes
            plan.literals |= folded
        except Again:
            continue
        except Untranslatable as error:
            fields = (a for a in cx.instance.attributes.values() if a.kind == "number" and a.slot)
            error.changed = tuple(a.path for a in fields if a.slot[0].get(a.slot[1]) is not a.first)
            raise
        except Ends:
            raise Untranslatable("it raises an error on the example") from None
        except RecursionError:
            raise Untranslatable("its tables are nested too deeply") from None
    raise Untranslatable("too many of its tables and containers depend on the input")


def leaf_nodes(node: Expression, value: Value) -> list[tuple[Expression, Value]]:
    if not is_table(value):
        return [(node, value)]
    return [
        pair for i, item in enumerate(value) for pair in leaf_nodes(code("{0}[{1}]", node, i), item)
    ]


def _evaluate(task: Task, cx: Context) -> Passes:
    inputs = [cx.variable(hint) for hint in task.names]
    cx.examples |= dict(zip(inputs, task.arguments, strict=True))
    cx.given = set(inputs)
    given = [
        pair
        for variable, x in zip(inputs, task.arguments, strict=True)
        for pair in leaf_nodes(name(variable), x)
    ]
    tensors = [(node, x) for node, x in given if torch.is_tensor(x)]
    cx.like = next((node for node, x in tensors if x.is_floating_point()), None)
    cx.device = cx.like or next((node for node, _ in tensors), None)
    cx.evaluator = evaluator = Evaluator(cx)
    cx.instance = instance = Instance(cx, task.source, task.reflection)
    if cx.plan.mode is not None:
        instance.own["train"] = cx.plan.mode
    floats = (
        key
        for key, a in instance.attributes.items()
        if a.kind == "tensor" and a.value.data_ptr() in task.parameters
    )
    cx.like = cx.like or next(
        (ast.Attribute(name("self"), key, ast.Load()) for key in floats), None
    )
    arguments = [tables.from_python(cx, name(variable)) for variable in inputs]
    if task.target_form and not cx.plan.splits_targets:
        form = task.target_form.replace(".reshape_as({0})" * cx.plan.measures_target, "")
        arguments[1] = tables.from_python(cx, cx.bind(code(form, *map(name, inputs)), "target"))
    _detach(cx, arguments[0], iter(range(len(given))))

    def run() -> Any:
        if task.source.typename == "function":
            function = instance.described(task.reflection.ask("returned"))
            return [*evaluator.call(function, arguments), None][0]
        method = "forward" if task.manner == "top" or task.is_loss else "updateOutput"
        return [*evaluator.method(instance.own, method, arguments), None][0]

    if cx.plan.splits_targets:
        output = _for_each_kind(cx, task, inputs[1], arguments, run)
    else:
        output = _in_each_mode(cx, run) if cx.plan.splits_modes else run()
    if (
        task.target_form
        and not cx.plan.measures_target
        and any(x is arguments[1] for x in cx.asked_sizes)
    ):
        cx.plan.measures_target = True
        raise Again
    result = tables.to_python(cx, output)
    if isinstance(cx.example(result), int | float) or (
        task.is_loss and isinstance(output, Number) and not isinstance(result, ast.Name)
    ):
        result = (
            result
            if torch.is_tensor(cx.example(result))
            else cx.make("tensor", [result], memory.FLOAT)
        )
    changes = _changes(cx, instance)
    passes = Passes(cx, inputs, cx.block, result, changes)
    passes.asks_for_kind = task.is_loss and any(x is arguments[1] for x in cx.asked_types)
    if cx.plan.is_function:
        _backward(task, passes, arguments, output)
    passes.forward[:0] = cx.opening
    return passes


def _in_each_mode(cx: Context, run: Any) -> Any:
    own, variable = cx.instance.own, cx.variable("output")

    def side(is_training: bool) -> None:
        mode = own["train"]
        cx.set(own, "train", is_training)
        cx.emit(assign(variable, tables.to_python(cx, run())))
        cx.set(own, "train", mode)

    branch(cx, own["train"], lambda: side(True), lambda: side(False), None)
    return tables.from_python(cx, name(variable))


def kind_test(value: Value) -> str:
    if torch.is_tensor(value):
        return "torch.is_tensor({0})"
    return "isinstance({0}, (list, tuple))" if is_table(value) else "isinstance({0}, (int, float))"


def _for_each_kind(cx: Context, task: Task, target: str, arguments: list[Any], run: Any) -> Any:
    if cx.plan.is_function:
        raise Untranslatable("its gradient depends on the kind of its target")
    kinds: dict[str, Value] = {}
    for example in (task.arguments[1], *task.other_targets):
        kinds.setdefault(kind_test(example), example)
    variable = cx.variable("output")

    def choose(left: list[tuple[str, Value]]) -> None:
        (test, cx.examples[target]), *others = left
        if others:
            truth = Number(code(test, name(target)), True)
            branch(cx, truth, lambda: choose(left[:1]), lambda: choose(others), False)
            return
        arguments[1] = tables.from_python(cx, name(target))
        cx.emit(assign(variable, tables.to_python(cx, run())))

    choose(list(kinds.items()))
    return tables.from_python(cx, name(variable))


def _detach(cx: Context, value: Any, places: Any) -> None:
    if isinstance(value, Table):
        for item in list(value.values()):
            _detach(cx, item, places)
    elif next(places) in cx.plan.detached and isinstance(value, Ref):
        memory.write(
            cx,
            value,
            memory.held(
                cx, code("{0}.detach()", memory.value_of(cx, value)), memory.shape_of(value)
            ),
        )


def _changes(cx: Context, instance: Instance) -> dict[str, Expression]:
    found = {}
    for key, attribute in list(instance.attributes.items()):
        now = attribute.slot and attribute.slot[0].get(attribute.slot[1])
        if (
            attribute.kind == "number"
            and now is not attribute.first
            and isinstance(now, int | float | Number)
        ):
            found[key] = node_of(now)
        elif attribute.kind == "tensor" and isinstance(now, Ref):
            node = memory.value_of(cx, now, to_keep=True)
            if text_of(_origin(cx, node)) != f"self.{key}":
                found[key] = node
    return found


def _origin(cx: Context, node: Expression) -> Expression:
    """What a tensor is a copy of. Layers swap their weights out and back in."""
    made = {
        s.targets[0].id: s.value
        for s in cx.block
        if isinstance(s, ast.Assign) and isinstance(s.targets[0], ast.Name)
    }
    while True:
        if isinstance(node, ast.Name) and node.id in made and node.id not in cx.owned:
            node = made.pop(node.id)
        elif getattr(getattr(node, "func", None), "attr", "") in ("reshape", "reshape_as", "clone"):
            node = node.func.value
        else:
            return node


def _backward(task: Task, passes: Passes, arguments: list[Any], output: Any) -> None:
    cx, instance = passes.cx, passes.cx.instance
    example = cx.example(passes.result)
    whole = (
        cx.bind(passes.result, "output")
        if not isinstance(passes.result, ast.List)
        else passes.result
    )
    items = whole.elts if isinstance(whole, ast.List) and not any(map(is_table, example)) else None
    passes.outputs = items or [node for node, _ in leaf_nodes(whole, example)]
    passes.grad_outputs = [cx.variable("grad_output") for _ in passes.outputs]
    cx.examples |= {
        v: torch.ones_like(y) for v, y in zip(passes.grad_outputs, leaves(example), strict=True)
    }
    variables = iter(passes.grad_outputs)

    def nested(like: Value) -> Any:
        return (
            Table(enumerate(map(nested, like), 1))
            if is_table(like)
            else tables.from_python(cx, name(next(variables)))
        )

    if cx.examples[passes.grad_outputs[0]].is_floating_point() and cx.like:
        cx.like = cx.device = name(passes.grad_outputs[0])  # so that the input need not be kept
    totals = {}
    for key, attribute in list(instance.attributes.items()):
        if (
            attribute.kind == "tensor"
            and attribute.slot
            and attribute.value.data_ptr() in task.parameters
        ):
            table, field = attribute.slot
            title = f"grad{str(field)[:1].upper()}{str(field)[1:]}"
            totals[key] = memory.ref_to(Content(attribute.first.shape, memory.FLOAT, fill=0))
            totals[key].name = title
            cx.set(table, title, totals[key])
    cx.backward = []
    with cx.writing(passes.backward):
        cx.emit(assign(cx.totals, ast.Dict([], [])))
        second = arguments[1] if task.is_loss else nested(example)
        found = _run_backward(task, cx, arguments[0], second)
        scale = name(passes.grad_outputs[0]) if task.is_loss else None
        passes.input_grads = _input_grads(
            cx, found, name(passes.inputs[0]), task.arguments[0], scale
        )
        for key, total in totals.items():
            if total["view"].cell["value"].node is None and not total["view"].cell["value"].fill:
                continue
            node = memory.value_of(cx, total)
            passes.parameter_grads[key] = code("{0} * {1}", node, scale) if scale else node
    passes.backward[:0] = cx.backward


def _run_backward(task: Task, cx: Context, x: Any, second: Any) -> Any:
    own, method = cx.instance.own, cx.evaluator.method
    if task.is_loss:
        return [*method(own, "backward", [x, second]), None][0] or own.get("gradInput")
    if task.manner != "graph":
        return [*method(own, "backward", [x, second, 1]), None][0] or own.get("gradInput")
    found = [*method(own, "updateGradInput", [x, second]), None][0]
    method(own, "accGradParameters", [x, second, 1])
    return found


def _input_grads(
    cx: Context, grad: Any, node: Expression, x: Value, scale: Expression
) -> list[Expression]:
    if is_table(x):
        grad = grad if isinstance(grad, Table) else Table({1: grad})
        parts = (
            (tables.get(cx, grad, i + 1), code("{0}[{1}]", node, i), item)
            for i, item in enumerate(x)
        )
        return [found for part in parts for found in _input_grads(cx, *part, scale)]
    grad = grad.get(1) if isinstance(grad, Table) else grad
    is_float = torch.is_tensor(x) and x.is_floating_point()
    if not (
        is_float and isinstance(grad, Ref) and memory.numel(memory.shape_of(grad)) == x.numel()
    ):
        return [node_of(None)]
    content = memory.converted(cx, memory.read(cx, grad), memory.FLOAT)
    if content.node is None and content.fill in (0, None):
        return [node_of(None)]
    found = memory.realised(cx, memory.fitted(cx, content, memory.sizes_of(node, x)))
    return [code("{0} * {1}", found, scale) if scale else found]
