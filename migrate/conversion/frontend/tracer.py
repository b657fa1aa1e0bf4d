"""Runs shims on symbolic values, so that containers and tables leave only the work they route."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from migrate.conversion.frontend.symbolic import (
    FixedList,
    NotTraceable,
    OpenList,
    Traced,
    Untraceable,
)
from migrate.conversion.ir.layers import copied_layer, stock_layer, untraced
from migrate.conversion.ir.nodes import (
    Layer,
    Node,
    Op,
    Program,
    Scope,
    Statement,
    Variable,
    transformed,
    variables,
)
from migrate.conversion.passes.outline import as_node
from migrate.inputs.inference.pairings import alike_by_chance
from migrate.inputs.meta import ShapesOnly
from migrate.shims.aliasing import Container, Memory
from migrate.shims.base import Criterion, Shim
from migrate.shims.lowering import Stock
from migrate.shims.values import Value, is_table, mapped

_SPLITTERS = ("unbind", "split", "chunk")
_LITERALS = (int, float, str, torch.dtype, type(None), type(Ellipsis))
_KEEPS_CONTAINERS = (
    "what its in-place or reused layers overwrite depends on sizes or on the mode, so model.py "
    "holds Torch7's containers, which follow that as they run."
)


class Tracer:
    def __init__(self) -> None:
        self.depends_on_rank = False
        self.has_several_inputs = False
        self.notes: list[str] = []
        # The layers that call `reshape_as` on equal shapes, and those that need it even so.
        self._dropped_reshapes: set[Shim] = set()
        self._needed_reshapes: set[Shim] = set()
        self._scope = Scope(None)
        self._running: list[Shim] = []
        # While examples are computed, the arguments that each shim gets. None while tracing.
        self._observed: dict[Shim, list[tuple[Value, ...]]] | None = None

    def trace(self, model: Shim, example: Value) -> Program:
        """The model's work on this example, as code that suits other sizes too."""
        self.has_several_inputs = is_table(example)
        program = self._trace(model, example)
        if self._dropped_reshapes:
            self._needed_reshapes = self._dropped_reshapes & alike_by_chance(model, example)
        if self._needed_reshapes:
            self.notes.clear()
            program = self._trace(model, example)
        return program

    def _trace(self, model: Shim, example: Value) -> Program:
        shims = [module for module in model.modules() if isinstance(module, Shim)]
        for shim in shims:
            vars(shim)["forward"] = functools.partial(self._call, shim)
        try:
            with torch.no_grad(), torch.random.fork_rng(devices=[]):
                return self._program(model, (example,))
        finally:
            for shim in shims:
                del vars(shim)["forward"]
            model.forget()

    def apply(
        self,
        callee: Op | Node,
        function: Callable[..., Any],
        args: tuple[Value, ...],
        kwargs: dict[str, Value],
        *,
        open_ended: bool = False,
    ) -> Value:
        """Record a call. `function` computes its example."""
        operands, keywords = transformed((list(args), kwargs), _operand)
        example, _ = self._evaluate(function, args, kwargs)
        splits = isinstance(callee, Op) and callee.name.rpartition(".")[2] in _SPLITTERS
        return self._emit(callee, operands, keywords, example, open_ended or splits)

    def call_stock(self, stock: Stock, args: tuple[Value, ...], kwargs: dict[str, Value]) -> Value:
        layer = stock_layer(stock, self._running[-1])
        module = stock.module_class(*stock.args, **stock.kwargs).eval()
        detached = {name: tensor.detach() for name, tensor in layer.tensors.items()}
        module.load_state_dict(detached, assign=True)
        return self.apply(layer, module, args, kwargs)

    def remark(self, text: str) -> None:
        self.notes.append(f"{self._running[-1].origin}: {text}")

    def may_drop_reshape(self) -> bool:
        """Whether to leave out the running layer's `reshape_as` between equal shapes."""
        if self._running[-1] in self._needed_reshapes:
            return False
        self._dropped_reshapes.add(self._running[-1])
        return True

    def require_container(self) -> None:
        if self._running and not isinstance(self._running[-1], Container):
            raise NotTraceable("it walks a list whose length depends on the input")

    def _program(self, shim: Shim, examples: tuple[Value, ...]) -> Program:
        outer = self._scope, self._running
        self._scope, self._running = Scope(None), []
        try:
            shim.forget()
            parameters = [_variable(example) for example in examples]
            result = shim(*map(self._symbolic, parameters, examples))
            return Program(parameters, self._scope, transformed(result, _operand))
        finally:
            self._scope, self._running = outer

    def _call(self, shim: Shim, *args: Value, **kwargs: Value) -> Value:
        if self._observed is not None:
            self._observed[shim].append(args)
            return type(shim).forward(shim, *args, **kwargs)
        self._running.append(shim)
        try:
            result = self._lowered(shim, args)
            if isinstance(result, Stock):
                layer = stock_layer(result, shim)
                return self.apply(layer, functools.partial(type(shim).forward, shim), args, {})
            if isinstance(result, Traced) and shim.origin.name and not shim._modules:
                result.variable.name = result.variable.name or shim.origin.name
            return self._call_copy(shim, args) if result is None else result
        finally:
            self._running.pop()

    def _lowered(self, shim: Shim, args: tuple[Value, ...]) -> Value:
        takes_number = isinstance(args[0], Traced) and not isinstance(args[0].example, Tensor)
        if isinstance(shim, Criterion) or (takes_number and shim.sharing == "copies"):
            return None
        outer, inner = self._scope, Scope(shim)
        self._scope = inner
        try:
            with _training_hidden(shim):
                if isinstance(shim, Container):
                    result = self._routed(shim, *args)
                else:
                    result = shim.lower(*args)
        except NotTraceable:
            return None
        except TypeError as error:
            # torch refuses a symbolic size by the name of its class. Any other error is a bug.
            if Traced.__name__ not in str(error):
                raise
            return None
        finally:
            self._scope = outer
        if result is not None:
            outer.items += [inner] if shim._modules else inner.items
        return result

    def _routed(self, container: Container, x: Value, memory: Memory | None = None) -> Value:
        """Trace a container. The outermost gives up if its aliasing depends on more than ranks."""
        if memory is not None:
            try:
                return type(container).forward(container, x, memory)
            except NotTraceable:
                # Its copy would run on a memory of its own, blind to what is reused around it.
                memory.aliases.is_dynamic |= bool(memory.reused)
                raise
        memory, noted = Memory(container), len(self.notes)
        try:
            result = type(container).forward(container, x, memory)
        except ValueError:
            if not memory.aliases.is_dynamic:
                raise
        if not memory.aliases.is_dynamic:
            return result
        del self.notes[noted:]
        self.remark(_KEEPS_CONTAINERS)
        raise NotTraceable("what its layers overwrite depends on sizes or on the mode")

    def _call_copy(self, shim: Shim, args: tuple[Value, ...]) -> Value:
        if isinstance(shim, Container):
            args = args[:1]
        forward = functools.partial(type(shim).forward, shim)
        example, observed = self._evaluate(forward, args, {})
        if isinstance(shim, Container):
            node = untraced(shim)
        else:
            node = copied_layer(shim, lambda child: self._child(child, observed[child]))
        return self._emit(node, transformed(list(args), _operand), {}, example, open_ended=True)

    def _child(self, child: Shim, calls: list[tuple[Value, ...]]) -> Node:
        """Trace the child of a copied layer, if all its calls agree on the ranks."""
        ranks = {repr(mapped(lambda x: getattr(x, "ndim", None), args)) for args in calls}
        if len(ranks) != 1 or isinstance(child, Criterion):
            return untraced(child)
        return as_node(self._program(child, calls[0]))

    def _evaluate(
        self, function: Callable[..., Any], args: tuple[Value, ...], kwargs: dict[str, Value]
    ) -> tuple[Value, dict[Shim, list[tuple[Value, ...]]]]:
        args, kwargs = transformed((args, kwargs), lambda x: getattr(x, "example", x))
        observed: dict[Shim, list[tuple[Value, ...]]] = defaultdict(list)
        self._observed = observed
        try:
            with ShapesOnly():
                return function(*args, **kwargs), observed
        finally:
            self._observed = None

    def _emit(
        self, callee: Op | Node, args: Any, kwargs: Any, example: Value, open_ended: bool
    ) -> Value:
        target = _variable(example)
        if isinstance(callee, Layer):
            callee.shapes = next(variables(args), Variable()).shape, target.shape
        shim = self._running[-1] if self._running else None
        self._scope.items.append(Statement([target], callee, args, kwargs, shim))
        return self._symbolic(target, example, open_ended)

    def _symbolic(self, variable: Variable, example: Value, open_ended: bool = False) -> Value:
        if not is_table(example):
            return Traced(self, variable, example)
        # Items that nothing reads are dropped later.
        fields = getattr(type(example), "__match_args__", None)
        items = [
            self._emit(Op("attribute", fields[index]), [variable], {}, item, open_ended)
            if fields
            else self._emit(Op("index"), [variable, index], {}, item, open_ended)
            for index, item in enumerate(example)
        ]
        if open_ended:
            return OpenList(self, items, variable, example)
        return FixedList(items, variable, example)


@contextmanager
def _training_hidden(shim: Shim) -> Iterator[None]:
    training = shim.training
    vars(shim)["training"] = Untraceable()
    try:
        yield
    finally:
        vars(shim)["training"] = training


def _variable(example: Value) -> Variable:
    if isinstance(example, Tensor):
        return Variable(tuple(example.shape), hint="" if example.is_floating_point() else "indices")
    if not is_table(example):
        return Variable(annotation="float")
    is_size = isinstance(example, torch.Size)
    return Variable(None, len(example), "torch.Size" if is_size else "Sequence[Tensor]")


def _operand(value: Value) -> Any:
    if isinstance(value, Traced | FixedList | OpenList):
        return value.variable
    if isinstance(value, _LITERALS):
        return value
    raise NotTraceable(f"a {type(value).__name__} cannot be written as code")
