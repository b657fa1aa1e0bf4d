"""Writes a torch.autograd.Function, for a layer whose backward pass is its own."""

import ast
from collections.abc import Iterator
from typing import Any

import torch

from migrate.lua.translate.code import Expression, assign, code, name, node_of, statement, text_of
from migrate.lua.translate.translator import leaf_nodes
from migrate.lua.writing.names import first_free, lines_of, named, plain_name
from migrate.lua.writing.statements import Block, prune, rewritten
from migrate.lua.writing.tidy import tidied
from migrate.shims.values import Value, is_table

_BODY = " " * 8


def _nested(like: Value, items: Iterator[Any]) -> Expression:
    return node_of([_nested(item, items) for item in like]) if is_table(like) else next(items)


class FunctionWriter:
    def __init__(self, writer: Any) -> None:
        self.writer, self.passes, self.cx = writer, writer.passes, writer.cx
        # The Function's parameters, each with what the layer passes for it.
        self.given: dict[str, Expression] = {}
        # The variable that stands for a field or an item of the input, by its code.
        self.stands_for: dict[str, str] = {}
        self.layer, self.result = self.cx.variable("layer"), self.cx.variable("output")

    def write(self) -> tuple[list[str], list[str]]:
        """The Function, and the body of the layer's `forward`."""
        passes, cx = self.passes, self.cx
        gradients = (*passes.input_grads, *passes.parameter_grads.values())
        backward = prune([*passes.backward, ast.Return(node_of(gradients))], set())[0]
        outputs = passes.outputs[0] if len(passes.outputs) == 1 else tuple(passes.outputs)
        passes.forward.append(assign(result := self.result, outputs))
        forward = self.writer.with_state([], [ast.Expr(name(result)), *backward])
        grads = self._take_arguments(forward, backward)
        if trains_layers := "add_gradients" in text_of(ast.Module(backward, [])):
            spread = code("map({0}.get, self.parameters())", name(cx.totals))
            grads.append(ast.Starred(spread, ast.Load()))
        backward[-1] = ast.Return(node_of(tuple(grads)) if grads[1:] else grads[0])
        forward, backward = (rewritten(block, self._local) for block in (forward, backward))
        backward = tidied(backward, cx)
        needed = {v for v in prune(backward, set())[1] if v in cx.hints} - set(passes.grad_outputs)
        saved = sorted(needed, key=lambda variable: int(variable[1:]))
        names = self._names([*self.given, *passes.grad_outputs, *saved])
        saving, backward = self._through_ctx(saved, names, backward)
        forward = tidied([*forward, *saving, ast.Return(name(result))], cx)
        own = [*(names[v] for v in self.given), *["*parameters"] * trains_layers]
        lines = [
            f"class {self.writer.name}Function(torch.autograd.Function):",
            '    """Its backward is the author\'s, and not what autograd would give."""',
            "",
            "    @staticmethod",
            f"    def forward(ctx, {', '.join(own)}):",
            *lines_of(
                named(forward, cx.hints, {v: names[v] for v in (*self.given, *saved)}), _BODY
            ),
            "",
            "    @staticmethod",
            f"    def backward(ctx, {', '.join(names[v] for v in passes.grad_outputs)}):",
            *lines_of(named(backward, cx.hints, names), _BODY),
            "",
            "",
        ]
        return lines, self._call(trains_layers)

    def _take(self, node: Expression, hint: str) -> str:
        variable: str = self.cx.variable(hint)
        self.stands_for[text_of(node)] = variable
        self.given[variable], self.cx.examples[variable] = node, self.cx.example(node)
        return variable

    def _take_arguments(self, forward: Block, backward: Block) -> list[Any]:
        """Autograd sees only tensors that are passed one by one. Gives a gradient for each."""
        passes, cx, writer = self.passes, self.cx, self.writer
        first, *others = passes.inputs
        if is_table(example := writer.task.arguments[0]):
            leaves = enumerate(leaf_nodes(name(first), example), 1)
            items = [self._take(n, cx.item_names.get(text_of(n), f"x{i}")) for i, (n, _) in leaves]
            forward.insert(0, assign(first, _nested(example, map(name, items))))
        else:
            self.given[first] = name(first)
        grads = list(passes.input_grads)
        fields = {key: ast.Attribute(name("self"), key, ast.Load()) for key in writer.used}
        for key in (key for key in writer.used if key in passes.parameter_grads):
            self._take(fields.pop(key), key)
            grads.append(passes.parameter_grads[key])
            if key in writer.state:  # the pass changes it, so it goes through the layer
                del self.stands_for[f"self.{key}"]
        read = prune([*forward, ast.Expr(name(self.result)), *backward], set())[1]
        self.given |= {variable: name(variable) for variable in others if variable in read}
        kinds = {getattr(writer.attributes.get(key), "kind", "mode") for key in fields}
        if writer.state or kinds - {"number", "tensor"}:
            self.given[self.layer], cx.examples[self.layer] = name("self"), cx.examples["self"]
        else:
            for key, node in fields.items():
                self._take(node, key)
        return [*grads, *[node_of(None)] * (len(self.given) - len(grads))]

    def _local(self, node: Any) -> Any:
        if isinstance(node, ast.Attribute | ast.Subscript) and text_of(node) in self.stands_for:
            return name(self.stands_for[text_of(node)])
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "self":
            return ast.Attribute(name(self.layer), node.attr, node.ctx)
        return node

    def _names(self, variables: list[str]) -> dict[str, str]:
        names = {self.layer: "layer"}
        for variable in (variable for variable in variables if variable not in names):
            names[variable] = first_free(plain_name(self.cx.hints[variable]), names.values())
        return names

    def _through_ctx(
        self, saved: list[str], names: dict[str, str], backward: Block
    ) -> tuple[Block, Block]:
        """What `forward` does to keep the variables, and a `backward` that finds them."""
        tensors = tuple(name(v) for v in saved if torch.is_tensor(self.cx.examples.get(v)))
        kept = {}
        for variable in (v for v in saved if not torch.is_tensor(self.cx.examples.get(v))):
            is_taken = hasattr(torch.autograd.function.BackwardCFunction, names[variable])
            kept[variable] = ast.Attribute(
                name("ctx"), names[variable] + "_" * is_taken, ast.Load()
            )
        saving = [assign(place, name(variable)) for variable, place in kept.items()]
        changed = {
            getattr(s.targets[0], "id", None)
            for s in ast.walk(ast.Module(backward, []))
            if isinstance(s, ast.Assign)
        }
        finding = [
            assign(variable, kept.pop(variable))
            for variable in saved
            if variable in kept and variable in changed
        ]
        backward = rewritten(backward, lambda node: kept.get(getattr(node, "id", ""), node))
        if tensors:
            saving.insert(0, statement("ctx.save_for_backward(*{0})", tensors))
            finding.insert(0, assign(node_of(tensors), code("ctx.saved_tensors")))
        return saving, [*finding, *backward]

    def _call(self, trains_layers: bool) -> list[str]:
        own = self.writer.fixed
        given = rewritten(
            list(self.given.values()),
            lambda n: name(own[n.id]) if getattr(n, "id", "") in own else n,
        )
        arguments = [*map(text_of, given), *["*self.parameters()"] * trains_layers]
        call = f"{self.writer.name}Function.apply({', '.join(arguments)})"
        example, count = self.cx.example(self.passes.result), len(self.passes.outputs)
        if not is_table(example):
            return [f"{_BODY}return {call}"]
        if count > 1 and not any(map(is_table, example)):
            return [f"{_BODY}return list({call})"]
        items = (code("outputs[{0}]", i) if count > 1 else name("outputs") for i in range(count))
        return [f"{_BODY}outputs = {call}", f"{_BODY}return {text_of(_nested(example, items))}"]
