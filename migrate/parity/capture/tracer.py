"""Traces an old side that runs in this process: the shims, or any module."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from migrate.errors import NoBackward
from migrate.parity.capture.dropout import DrawingMasks
from migrate.parity.capture.intercept import intercepted
from migrate.parity.capture.nested import map_tensors, tensors_in, with_tensors
from migrate.parity.capture.runner import Side, Variant, class_name
from migrate.parity.capture.store import Reloading, Stored, TensorStore
from migrate.parity.capture.trace import Activation, Call, Inputs, Trace, Weight
from migrate.shims import registry
from migrate.shims.base import Origin, Shim
from migrate.shims.values import Value


def trace_of(
    side: Side, inputs: Inputs, store: TensorStore, variant: Variant, *, whole: bool = False
) -> Trace:
    """One pass, forward and backward. `whole` leaves the model's insides and its dropout alone."""
    with side.running(inputs.train, variant), torch.enable_grad():
        return _Tracer(side, store, whole).run(inputs, variant)


def inner_modules(module: nn.Module) -> list[nn.Module]:
    """The children that are layers. A parametrisation is a part of its layer."""
    if isinstance(module, torch.jit.ScriptModule):
        # Its children are called inside TorchScript, where nothing can intercept them.
        return []
    return [child for name, child in module.named_children() if name != "parametrizations"]


def reachable_modules(model: nn.Module) -> dict[nn.Module, str]:
    """The modules below the model whose calls can be intercepted, with their names."""
    reached, pending = set(), [model]
    while pending:
        children = [child for child in inner_modules(pending.pop()) if child not in reached]
        reached.update(children)
        pending += children
    return {module: name for name, module in model.named_modules() if module in reached}


class _Tracer:
    def __init__(self, side: Side, store: TensorStore, whole: bool) -> None:
        self.side = side
        self.store = store
        self.whole = whole
        self.paths = {} if whole else _layer_paths(side.module)
        self.calls: list[Call] = []
        self.reloading = Reloading()
        self.kept = WeakIdKeyDictionary()
        self.differentiable: list[Activation] = []
        named = [*side.module.named_parameters(), *side.module.named_buffers()]
        self.weights = {
            tensor: Weight(name, isinstance(tensor, nn.Parameter), self.keep_if_needed(tensor))
            for name, tensor in named
            if tensor.is_floating_point()
        }

    def run(self, inputs: Inputs, variant: Variant) -> Trace:
        model = self.side.module
        leaves = [self.side.placed(variant(x)) for x in tensors_in(inputs.input)]
        root = Call("", _typename(model), [Activation(self.store.keep(x)) for x in leaves])
        for leaf in leaves:
            leaf.requires_grad_(leaf.is_floating_point())
        given = with_tensors(inputs.input, [leaf.clone() for leaf in leaves])
        dropouts, state = DrawingMasks(self.store), self.side.random_state()
        with intercepted(self.paths, self.visit), nullcontext() if self.whole else dropouts:
            outputs = tensors_in(self.side.call(given, inputs, variant))
        root.samples = not self.whole and state != self.side.random_state()
        root.outputs = [Activation(self.store.keep(y)) for y in outputs]
        root.weights = list(self.weights.values())
        self.backward(root, leaves, outputs)
        for weight in root.weights:
            if inputs.train and not weight.is_parameter:
                weight.result = self.keep_if_needed(model.get_buffer(weight.name))
        return Trace(inputs, root, self.calls, root.weights, dropouts.masks)

    def backward(self, root: Call, leaves: list[Tensor], outputs: list[Tensor]) -> None:
        """Output gradients are random: that of a sum or a mean is zero through a softmax."""
        generator = torch.Generator().manual_seed(1)
        is_cut, seeded = any(call.stops_gradient for call in self.calls), {}
        for activation, y in zip(root.outputs, outputs, strict=True):
            if y.requires_grad or (is_cut and y.is_floating_point()):
                seed = torch.randn(y.shape, generator=generator) if y.dim() else torch.tensor(1.5)
                activation.gradient = self.store.keep(seed.to(y.dtype))
                seeded[activation] = y, seed.to(y)
        if not seeded:
            return
        parameters = [tensor for tensor in self.weights if tensor.requires_grad]
        wanted = [*(leaf for leaf in leaves if leaf.requires_grad), *parameters]
        if live := [(y, seed) for y, seed in seeded.values() if y.requires_grad and wanted]:
            ends, seeds = zip(*live, strict=True)
            try:
                found = torch.autograd.grad(ends, wanted, seeds, materialize_grads=True)
            except NoBackward:
                for activation in (*seeded, *self.differentiable):
                    activation.gradient = None
                return
        else:
            found = tuple(map(torch.zeros_like, wanted))
        gradients = dict(zip(wanted, found, strict=True))
        for activation, leaf in zip(root.inputs, leaves, strict=True):
            activation.gradient = self.store.keep(gradients[leaf]) if leaf in gradients else None
        for parameter in parameters:
            self.weights[parameter].result = self.keep_if_needed(gradients[parameter])
        for activation in self.differentiable:
            activation.gradient = activation.gradient or _zeros(activation.value)
        for call in self.calls:
            call.drop_unexplained_gradients()

    def visit(self, module: nn.Module, run: Callable[..., Value], args: Any, kwargs: Any) -> Value:
        inputs = tensors_in((args, kwargs))
        call = Call(
            self.paths[module], _typename(module), [Activation(self.keep(x)) for x in inputs]
        )
        call.is_leaf = not any(inner in self.paths for inner in inner_modules(module))
        owned = [*module.parameters(call.is_leaf), *module.buffers(call.is_leaf)]
        call.weights = [self.weights[tensor] for tensor in owned if tensor in self.weights]
        if call.is_leaf:
            state = self.side.random_state()
            with self.reloading:
                y = self.visit_leaf(call, module, run, (args, kwargs))
            call.samples = state != self.side.random_state()
        else:
            y = run(*args, **kwargs)
            call.outputs = [Activation(self.keep(tensor)) for tensor in tensors_in(y)]
        self.calls.append(call)
        return y

    def visit_leaf(
        self, call: Call, module: nn.Module, run: Callable[..., Value], arguments: Any
    ) -> Value:
        """Run on copies, whose gradients come from this layer alone."""
        inputs = tensors_in(arguments)
        # Our own shims never change their input, so for them a view is as good as a copy.
        is_pure = registry.is_built_in(type(module))
        copies = [x.view_as(x) if is_pure and not x.is_sparse else x.clone() for x in inputs]
        versions = {copy: copy._version for copy in copies}
        for activation, copy in zip(call.inputs, copies, strict=True):
            self.watch(activation, copy)
            self.reloading.offer(copy, activation.value)
        args, kwargs = with_tensors(arguments, copies)
        y = run(*args, **kwargs)
        originals = dict(zip(copies, inputs, strict=True))
        changed = {copy for copy in copies if copy._version != versions[copy]}
        hands_on = any(copy in originals and copy not in changed for copy in tensors_in(y))
        for copy in changed:
            originals[copy].copy_(copy)
        # Later layers may depend on getting the very tensor that this one was given.
        copy_ok = _tolerates_copy(module, args)
        y = y if copy_ok else map_tensors(lambda tensor: originals.get(tensor, tensor), y)
        outputs = tensors_in(y)
        call.outputs = [Activation(self.keep(tensor)) for tensor in outputs]
        if any(x.requires_grad for x in inputs) and not any(y.requires_grad for y in outputs):
            digests = ([x.value.digest for x in end] for end in (call.inputs, call.outputs))
            call.stops_gradient = next(digests) == next(digests)
        if copy_ok or not hands_on:
            for activation, tensor in zip(call.outputs, outputs, strict=True):
                self.watch(activation, tensor)
        return y

    def watch(self, activation: Activation, tensor: Tensor) -> None:
        """Hook the node: a tensor's own hooks would be merged across a change in place."""
        position = tensor.output_nr

        def note(gradients: tuple[Tensor | None, ...]) -> None:
            if (gradient := gradients[position]) is not None:
                activation.gradient = self.keep_if_needed(gradient)

        if tensor.grad_fn is not None:
            self.differentiable.append(activation)
            tensor.grad_fn.register_prehook(note)

    def keep(self, tensor: Tensor) -> Stored:
        """One layer's output is the next one's input, and is stored once."""
        version, stored = self.kept.get(tensor, (None, None))
        if version != tensor._version:
            stored = self.store.keep(tensor, may_drop=True, for_pairing=True)
            self.kept[tensor] = tensor._version, stored
        assert isinstance(stored, Stored)
        return stored

    def keep_if_needed(self, tensor: Tensor) -> Stored:
        return self.store.keep(tensor, may_drop=True)


def _tolerates_copy(module: nn.Module, args: tuple[Value, ...]) -> bool:
    """Whether it may hand on a copy of its input. Shims track aliases, but not through lists."""
    return isinstance(module, Shim) and module.sharing != "overwrites" and torch.is_tensor(args[0])


def _zeros(like: Stored) -> Stored:
    return Stored(lambda: torch.zeros_like(like.load()), like.shape)


def _typename(module: nn.Module) -> str:
    return module.origin.typename if isinstance(module, Shim) else class_name(module)


def _layer_paths(model: nn.Module) -> dict[nn.Module, str]:
    """Every layer below the model, by its Lua path if it has one."""
    names = reachable_modules(model)
    if not isinstance(model, Shim):
        return names
    shims = [module for module in names if isinstance(module, Shim)]
    return {shim: shim.origin.path for shim in shims if shim.origin != Origin(type(shim).__name__)}
