"""Writes a torch.autograd.Function, for a layer whose backward pass is its own."""

import ast
from collections.abc import Iterator

import torch

from migrate.lua.ir.expressions import (
    arguments_of,
    code,
    constant_of,
    field_name,
    fields_in,
    name,
    node_of,
    own_field,
    same,
    substitution,
)
from migrate.lua.ir.liveness import live_before, pruned
from migrate.lua.ir.statements import (
    Assign,
    Block,
    Do,
    If,
    Return,
    SetField,
    Statement,
    Unpack,
    all_heads,
    count_sets,
    stored_in,
    walk,
    with_expressions,
)
from migrate.lua.translate.instance.inputs import leaf_nodes, list_nodes
from migrate.lua.translate.program import Backward, Program, Role
from migrate.lua.translate.task import Task
from migrate.lua.writing.passes.names import plain_name
from migrate.lua.writing.tidy import body_of, tidied
from migrate.shims.values import Value, is_table
from migrate.support.python_source import first_free


def without_idle_guards(block: Block) -> Block:
    """The block without each `if 2 != 2:`."""

    def is_idle(statement: Statement) -> bool:
        match statement:
            case If(value=ast.Compare(left, [ast.NotEq()], [right]), otherwise=[]):
                return constant_of(left) is not None and same(left, right)
        return False

    return [x.with_blocks(*map(without_idle_guards, x.blocks())) for x in block if not is_idle(x)]


def nested(like: Value, items: Iterator[ast.expr]) -> ast.expr:
    """Code for lists like those of `like`, with the next of `items` for each leaf."""
    return node_of([nested(item, items) for item in like]) if is_table(like) else next(items)


class FunctionWriter:
    """Autograd sees only tensors that are passed one by one, so lists are taken apart."""

    def __init__(self, task: Task, program: Program, backward: Backward, class_name: str) -> None:
        self.task, self.program, self.backward = task, program, backward
        self.name = f"{class_name}Function"
        self.variables, self.examples = program.variables, program.examples
        self.layer = self.variables.new("layer")
        # The Function's parameters, each with what the layer passes for it and its gradient.
        self.given: dict[str, tuple[ast.expr, ast.expr]] = {}
        # What comes after those: the items of an open list, and the inner layers' parameters.
        self.spread: list[tuple[ast.expr, ast.expr]] = []
        # The code for a field or an item of the input, and the parameter that stands for it.
        self.taken: list[tuple[ast.expr, str]] = []

    def write(self) -> tuple[list[str], Block, ast.expr, dict[int, ast.expr]]:
        """The Function, the statements that call it, the layer's output and the written inputs."""
        own, results = (
            self.backward,
            [*self.backward.outputs, *self.program.written_inputs.values()],
        )
        if own.has_open_output:
            results[0] = ast.Starred(results[0], ast.Load())
        returned = (
            results[0]
            if len(results) == 1 and not own.has_open_output
            else node_of(tuple(results[::-1] if own.has_open_output else results))
        )
        gradients = Return(
            node_of([*own.input_grads, *own.parameter_grads.values(), *self._totals()])
        )
        needed = pruned([*self.program.forward, Do(returned), *own.block, gradients])
        forward = [*self._take_arguments(needed), *self.program.forward]
        grads = [grad for _, grad in (*self.given.values(), *self.spread)]
        is_single = len(grads) == 1 and not self.spread
        backward = pruned([*own.block, Return(grads[0] if is_single else node_of(tuple(grads)))])
        forward, backward = self._with_old_state(self._counted(forward), self._counted(backward))
        forward, backward = (
            self._localised(forward),
            tidied(self._localised(backward), self.program),
        )
        kept = (
            v
            for v in live_before(backward)
            if v in self.variables.hints and v not in own.grad_outputs
        )
        saved = sorted(kept, key=list(self.variables.hints).index)
        names = self._names([*self.given, *own.grad_outputs, *saved])
        stored = stored_in(backward)
        saving, backward = self._through_ctx(saved, names, backward)
        forward = tidied([*forward, *saving, Return(returned)], self.program, stored)
        return self._lines(forward, backward, names, saved), *self._call(len(results))

    def _totals(self) -> list[ast.expr]:
        return [name(self.backward.totals)] if self.backward.totals else []

    def _take(self, node: ast.expr, hint: str, gradient: ast.expr | None = None) -> str:
        variable = self.variables.new(hint)
        self.taken.append((node, variable))
        self.given[variable] = node, gradient or node_of(None)
        self.examples.values[variable] = self.examples.of(node)
        return variable

    def _take_arguments(self, needed: Block) -> Block:
        """Choose the parameters, and give the statements that put the input together again."""
        own, (first, *others) = self.backward, self.program.inputs
        opening: Block = []
        if own.has_open_input:
            count = self._take(code("len({0})", name(first)), "count")
            opening.append(Assign(code("list(tensors[:{0}])", name(count)), first))
            self.spread.append((_starred(name(first)), _starred(own.input_grads[0])))
        elif is_table(example := self.task.arguments[0]):
            items = []
            for i, ((node, _), grad) in enumerate(
                zip(leaf_nodes(name(first), example), own.input_grads, strict=True)
            ):
                is_flat = same(node, code("{0}[{1}]", name(first), i))
                hint = self.variables.item_names.get((first, i)) if is_flat else None
                items.append(name(self._take(node, hint or f"x{i + 1}", grad)))
            opening.append(Assign(nested(example, iter(items)), first))
        else:
            self.given[first] = name(first), own.input_grads[0]
        for key, grad in own.parameter_grads.items():
            self._take(own_field(key), key, grad)
        self.given |= {v: (name(v), node_of(None)) for v in others if v in live_before(needed)}
        fields = [key for key in fields_in(all_heads(needed)) if key not in own.parameter_grads]
        roles = {self.program.attributes[key].role for key in fields if key != "training"}
        if self.program.state or self.program.results or roles - {Role.PLAIN, Role.TENSOR}:
            self.given[self.layer] = name("self"), node_of(None)
            self.examples.values[self.layer] = self.examples.layer
        else:
            for key in fields:
                self._take(own_field(key), key)
        if self.program.backward_state or self.program.backward_acts:
            # Backward has to run even if nothing else needs a gradient, as it did in Torch7.
            self._take(code("torch.empty(0, requires_grad=True)"), "anchor")
        if own.totals:
            totals = code("map({0}.get, self.parameters())", name(own.totals))
            self.spread.append((_starred(code("self.parameters()")), _starred(totals)))
        return opening

    def _with_old_state(self, forward: Block, backward: Block) -> tuple[Block, Block]:
        """Where backward reads an attribute, it means the value from before forward stored it."""
        stored, old = {x.key for x in walk(forward) if isinstance(x, SetField)} | {"training"}, {}
        for key in fields_in(all_heads(backward)):
            if key in stored and self.layer in self.given:
                old[key] = self.variables.new(key)
                self.examples.values[old[key]] = self.examples.of(own_field(key))
                is_trained = key != "training" and self.task.is_trained(
                    self.program.attributes[key].value
                )
                node = code("{0}.detach()" if is_trained else "{0}", own_field(key))
                forward = [Assign(node, old[key]), *forward]
        return forward, with_expressions(
            backward, lambda x: name(old[key]) if (key := field_name(x) or "") in old else x
        )

    def _counted(self, block: Block) -> Block:
        """The layer has checked the lengths of the lists that it takes apart."""
        if self.backward.has_open_input:
            return block
        lists = list_nodes(name(self.program.inputs[0]), self.task.arguments[0])

        def count(node: ast.expr) -> ast.expr:
            counted = arguments_of(node, "len")
            found = (n for other, n in lists if counted and same(counted[0], other))
            return next(map(node_of, found), node)

        return without_idle_guards(with_expressions(block, count))

    def _localised(self, block: Block) -> Block:
        def take(node: ast.expr) -> ast.expr:
            if isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
                return next((name(v) for other, v in self.taken if same(node, other)), node)
            return node

        return with_expressions(
            with_expressions(block, take), substitution({"self": name(self.layer)})
        )

    def _names(self, variables: list[str]) -> dict[str, str]:
        names = {self.layer: "layer"}
        for variable in variables:
            if variable not in names:
                names[variable] = first_free(
                    plain_name(self.variables.hints[variable]), names.values()
                )
        return names

    def _through_ctx(
        self, saved: list[str], names: dict[str, str], backward: Block
    ) -> tuple[Block, Block]:
        """What `forward` does to keep the variables, and a `backward` that finds them."""
        tensors = [v for v in saved if torch.is_tensor(self.examples.values.get(v))]
        saving: Block = (
            [Do(code("ctx.save_for_backward(*{0})", list(map(name, tensors))))] if tensors else []
        )
        finding: Block = [Unpack(code("ctx.saved_tensors"), tensors)] if tensors else []
        stored, changed, places = stored_in(backward), count_sets(backward), {}
        finding += [Assign(code("{0}.clone()", name(v)), v) for v in tensors if v in stored]
        for variable in (v for v in saved if v not in tensors):
            is_taken = hasattr(torch.autograd.function.BackwardCFunction, names[variable])
            key = f"{names[variable]}_" if is_taken else names[variable]
            place = code(f"ctx.{key}")
            saving.append(SetField(name(variable), name("ctx"), key))
            if variable in changed or variable in stored:
                finding.append(
                    Assign(code("{0}.copy()", place) if variable in stored else place, variable)
                )
            else:
                places[variable] = place
        return saving, [*finding, *with_expressions(backward, substitution(places))]

    def _lines(
        self, forward: Block, backward: Block, names: dict[str, str], saved: list[str]
    ) -> list[str]:
        own, written = self.backward, self.program.written_inputs
        parameters = [names[v] for v in self.given]
        if self.spread:
            parameters.append("*tensors" if own.has_open_input else "*parameters")
        unused = [f"_written{number}" for number in written]
        grads = [names[v] for v in own.grad_outputs]
        grads = [*unused[::-1], f"*{grads[0]}"] if own.has_open_output else [*grads, *unused]
        return [
            f"class {self.name}(torch.autograd.Function):",
            '    """Its backward pass is the author\'s, in place of autograd\'s."""',
            "",
            "    @staticmethod",
            f"    def forward(ctx, {', '.join(parameters)}):",
            *body_of(forward, self.program, {v: names[v] for v in (*self.given, *saved)}),
            "",
            "    @staticmethod",
            f"    def backward(ctx, {', '.join(grads)}):",
            *body_of(backward, self.program, names),
            "",
            "",
        ]

    def _call(self, count: int) -> tuple[Block, ast.expr, dict[int, ast.expr]]:
        arguments = [node for node, _ in (*self.given.values(), *self.spread)]
        call = code(f"{self.name}.apply(*{{0}})", arguments)
        example, written = self.examples.of(self.program.result), self.program.written_inputs
        if not written and not is_table(example):
            return [], call, {}
        is_flat = isinstance(example, list) and count > 1 and not any(map(is_table, example))
        if not written and (self.backward.has_open_output or is_flat):
            return [], code("list({0})", call), {}
        variable = name(self.variables.new("results"))
        items = [code("{0}[{1}]", variable, i) for i in range(count)] if count > 1 else [variable]
        if self.backward.has_open_output:
            output, after = (
                code("list({0}[{1}:])", variable, len(written)),
                items[: len(written)][::-1],
            )
        else:
            output, after = nested(example, iter(items)), items[len(self.backward.outputs) :]
        return [Assign(call, variable.id)], output, dict(zip(written, after, strict=True))


def _starred(node: ast.expr) -> ast.expr:
    return ast.Starred(node, ast.Load())
