"""The one adapter that gives every shim the methods of a Lua module."""

from __future__ import annotations

import builtins
import copy
import functools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from migrate.compat import autograd
from migrate.compat.attributes import Attributes, gradient_of
from migrate.errors import MigrateError
from migrate.loaders.objects import TorchObject
from migrate.loaders.views import view_identity
from migrate.shims import aliasing
from migrate.shims.base import Criterion, Shim
from migrate.shims.builder import Placeholder
from migrate.shims.fields import as_list
from migrate.shims.layers import containers
from migrate.shims.lookup import modules_within
from migrate.shims.values import Value, leaves

if TYPE_CHECKING:
    from migrate.compat.translation import Translator

# Containers whose `modules` may be edited: they simply run whatever children they have.
_EDITABLE = ("Sequential", "Concat", "DepthConcat", "ConcatTable", "ParallelTable")
_TYPES = {"Float": torch.float32, "Double": torch.float64, "Half": torch.float16}


def adapter_class(typename: str, shim: Shim) -> type[LuaModule]:
    holds_layers = bool(shim._modules) or isinstance(shim, aliasing.Container)
    base = (
        LuaCriterion if isinstance(shim, Criterion) else LuaContainer if holds_layers else LuaModule
    )
    return _named_class(typename.rpartition(".")[2], base)


@functools.cache
def _named_class(name: str, base: type[LuaModule]) -> type[LuaModule]:
    """Scripts tell layers apart by `type(layer).__name__`."""
    return type(name if name.isidentifier() else "Module", (base,), {"__module__": __name__})


class LuaModule:
    """A layer with Lua's interface. Tensors go in and come out without autograd."""

    _attributes: Attributes
    _call: autograd.RecordedCall | None
    # The calls of the layers inside, from this one's last pass.
    _inner: dict[LuaModule, autograd.RecordedCall]
    output: Value

    def __init__(self, source: TorchObject, shim: Shim, translator: Translator) -> None:
        vars(self).update(
            _attributes=Attributes(source, shim, translator),
            _call=None,
            _inner={},
            output=translator.translate(source.get("output", torch.empty(0))),
            gradInput=translator.translate(source.get("gradInput", torch.empty(0))),
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_attributes":
            raise AttributeError(name)
        if name == "gradInput":
            raise MigrateError(
                f"{self._shim.origin}: other layers read its input too, so its share of the "
                "gradient was not kept. RecordedCall its own `backward` to get it."
            )
        return self._shim.training if name == "train" else self._attributes.get(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "train":
            self._shim.training = bool(value)
        elif name in (*vars(self), "gradInput") or not self._attributes.assign(name, value):
            vars(self)[name] = value

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_call": None, "_inner": {}}

    def __repr__(self) -> str:
        settings = self._shim.extra_repr()
        return self.torch_typename() + (f"({settings})" if settings else "")

    @property
    def _shim(self) -> Shim:
        return self._attributes.shim

    def torch_typename(self) -> str:
        return self._attributes.source.typename

    def forward(self, input: Value) -> Value:
        return self._run(input)

    def updateOutput(self, input: Value) -> Value:
        return self.forward(input)

    def backward(self, input: Value, gradOutput: Value, scale: builtins.float = 1) -> Value:
        """Set `gradInput`, and add `scale` times the parameters' gradients to theirs."""
        call = self._call_on(input)
        parameters = [item for item in self._shim.parameters() if scale and item.requires_grad]
        inputs = [inner.input for inner in self._inner.values()]
        found = autograd.gradients(call, gradOutput, [call.input, inputs, parameters])
        for parameter in parameters:
            if id(parameter) in found:
                gradient_of(parameter).add_(found[id(parameter)], alpha=scale)
        self._hand_out(call, found)
        return self.gradInput

    def updateGradInput(self, input: Value, gradOutput: Value) -> Value:
        return self.backward(input, gradOutput, 0)

    def accGradParameters(self, input: Value, gradOutput: Value, scale: builtins.float = 1) -> None:
        self.backward(input, gradOutput, scale)

    def parameters(self) -> tuple[list[Tensor], list[Tensor]] | None:
        """The weights and their gradients, which share memory with the module's."""
        shapes = {
            getattr(layer._shim, name): shape
            for layer in self._synchronized()
            for name, shape in layer._attributes.linked.items()
        }
        found = [(item, shapes.get(item, item.shape)) for item in self._trainable()]
        weights = [item.data.view(shape) for item, shape in found]
        return (
            (weights, [gradient_of(item).view(shape) for item, shape in found]) if found else None
        )

    def flattenParameters(self) -> tuple[Tensor, Tensor] | None:
        """Move all weights into one vector and all gradients into another, and return both."""
        parameters = self._trainable()
        if not parameters:
            return None
        weights = nn.utils.parameters_to_vector(item.data for item in parameters)
        gradients = nn.utils.parameters_to_vector(map(gradient_of, parameters))
        sizes = [item.numel() for item in parameters]
        parts = zip(parameters, weights.split(sizes), gradients.split(sizes), strict=True)
        for parameter, weight, gradient in parts:
            parameter.data, parameter.grad = weight.view_as(parameter), gradient.view_as(parameter)
        return weights, gradients

    getParameters = flattenParameters

    def zeroGradParameters(self) -> None:
        for parameter in self._trainable():
            gradient_of(parameter).zero_()

    def updateParameters(self, learningRate: builtins.float) -> None:
        """As in Lua, each of the layers that share a weight and its gradient takes the step."""
        steps = {parameter: count for (parameter, _), count in Counter(self._holdings()).items()}
        for parameter in self._trainable():
            step = learningRate * steps.get(parameter, 1)
            parameter.data.sub_(gradient_of(parameter), alpha=step)

    def training(self) -> LuaModule:
        return self._change(lambda shim: shim.train())

    def evaluate(self) -> LuaModule:
        return self._change(lambda shim: shim.eval())

    def forget(self) -> LuaModule:
        return self._change(lambda shim: shim.forget())

    def type(self, type: Any = None, tensorCache: Any = None) -> Any:
        """Move to a type such as 'torch.cuda.FloatTensor', or without one return the current."""
        if type is None:
            return next(self._shim.parameters(), torch.empty(0)).data.type()
        name = type if isinstance(type, str) else f"{type.__module__}.{type.__name__}"
        element = name.rpartition(".")[2].removeprefix("Cuda").removesuffix("Tensor") or "Float"
        if element not in _TYPES:
            raise ValueError(f"a module cannot have the type {name}")
        device = "cuda" if "cuda" in name.lower() else "cpu"
        return self._change(lambda shim: shim.to(device, _TYPES[element]))

    def float(self) -> Any:
        return self.type("torch.FloatTensor")

    def double(self) -> Any:
        return self.type("torch.DoubleTensor")

    def cuda(self) -> Any:
        return self.type("torch.cuda.FloatTensor")

    def clone(self) -> LuaModule:
        return copy.deepcopy(self)

    def clearState(self) -> LuaModule:
        for layer in self._layers():
            empty = torch.empty(0)
            vars(layer).update(_call=None, _inner={}, output=empty, gradInput=empty)
        return self

    def listModules(self) -> list[Any]:
        """This module and all inside it, each before its children."""
        found = [self]
        for child in self._children():
            found += child.listModules() if isinstance(child, LuaModule) else [child]
        return found

    def findModules(self, kind: Any) -> tuple[list[Any], list[LuaModule | None]]:
        """The modules of a class, or of a name such as 'nn.ReLU', and the container of each."""
        parents = {id(child): layer for layer in self._layers() for child in layer._children()}
        found = [
            layer
            for layer in self.listModules()
            if (
                layer.torch_typename() == kind if isinstance(kind, str) else isinstance(layer, kind)
            )
        ]
        return found, [parents.get(id(layer)) for layer in found]

    def apply(self, callback: Callable[[Any], object]) -> None:
        for layer in self.listModules():
            callback(layer)

    def _children(self) -> list[Any]:
        return []

    def _layers(self) -> list[LuaModule]:
        return [layer for layer in self.listModules() if isinstance(layer, LuaModule)]

    def _synchronize(self) -> None:
        self._attributes.check_unchanged()

    def _synchronized(self) -> list[LuaModule]:
        """The layers, once their shims reflect what the script did to them."""
        layers = self._layers()
        for layer in layers:
            layer._synchronize()
        return layers

    def _change(self, change: Callable[[Shim], object]) -> LuaModule:
        self._synchronized()
        change(self._shim)
        return self

    def _trainable(self) -> list[nn.Parameter]:
        self._synchronized()
        return [item for item in self._shim.parameters() if item.requires_grad]

    def _holdings(self) -> Iterator[tuple[Tensor, Any]]:
        """Each layer's parameters, with the memory that their gradients had in the file."""
        children = [child for child in self._children() if isinstance(child, LuaModule)]
        # The others are clones, which Lua's MapTable knew to skip.
        for child in children[: 1 if self.torch_typename() == "nn.MapTable" else None]:
            yield from child._holdings()
        for name in self._attributes.linked.keys() & self._shim._parameters.keys():
            saved = self._attributes.source.get(f"grad{name.capitalize()}")
            is_saved = isinstance(saved, Tensor) and saved.numel()
            yield getattr(self._shim, name), view_identity(saved) if is_saved else id(self)

    def _run(self, input: Value, *target: Value) -> Value:
        layers = self._synchronized()
        unknown = [
            item.torch_typename() for item in self.listModules() if not isinstance(item, LuaModule)
        ]
        unknown += [s.origin.typename for s in self._shim.modules() if isinstance(s, Placeholder)]
        if unknown:
            raise MigrateError(
                f"{self._attributes.translator.file}: its {unknown[0]} cannot run. "
                "`migrate inspect` says why, and `migrate skeleton` starts a shim for it."
            )
        for layer in layers:
            # Frees the last pass before the next is built.
            vars(layer).update(_call=None, _inner={})
        calls = autograd.record(self._shim, {layer._shim for layer in layers}, input, *target)
        ran = {layer: calls[layer._shim] for layer in layers if layer._shim in calls}
        for layer, call in ran.items():
            vars(layer).update(_call=call, output=autograd.untracked(call.output))
        for layer in ran:
            vars(layer)["_inner"] = {item: ran[item] for item in layer._layers()[1:] if item in ran}
        return self.output

    def _call_on(self, input: Value) -> autograd.RecordedCall:
        if self._call is not None and autograd.is_same(self._call.input, input):
            return self._call
        # Torch7 mixes such an input with what its layers kept, which is right for a lone layer.
        if self._call is not None and self._shim._modules:
            raise MigrateError(
                f"{self._shim.origin}: backward got another input than the last forward. "
                "RecordedCall forward on this input first."
            )
        self.forward(input)
        assert self._call is not None
        return self._call

    def _hand_out(self, call: autograd.RecordedCall, found: dict[int, Tensor]) -> None:
        """Give each layer its `gradInput`, where autograd has not added others' to it."""
        ends = [inner for layer, inner in self._inner.items() if not layer._children()]
        shared, trunk = autograd.shared_tensors(ends, call.output), self._trunk()
        for layer, inner in {**self._inner, self: call}.items():
            inputs = list(map(id, leaves(inner.input)))
            is_own = len(set(inputs)) == len(inputs) and (
                layer in trunk or shared.isdisjoint(inputs)
            )
            vars(layer).pop("gradInput", None)
            if is_own or layer is self:
                vars(layer)["gradInput"] = autograd.input_gradient(inner, found)

    def _trunk(self) -> set[LuaModule]:
        """The layers that all of the gradient passes through."""
        is_chain = type(self._shim) is containers.Sequential
        return {self}.union(*(child._trunk() for child in self._children() if is_chain))


class LuaContainer(LuaModule):
    """A layer with `modules`. Positions count from 0, as they did in the old port."""

    modules: list[Any]
    _built_with: list[Any] | None

    def __init__(self, source: TorchObject, shim: Shim, translator: Translator) -> None:
        super().__init__(source, shim, translator)
        listed = source.get("modules")
        saved = listed if isinstance(listed, list) else [m for _, m in modules_within(source)]
        is_editable = source.typename.removeprefix("nn.") in _EDITABLE and isinstance(
            shim, aliasing.Container
        )
        if is_editable:
            saved = as_list(listed)
            for child, built in zip(saved, shim._modules.values(), strict=True):
                translator.shims.setdefault(child, built)
        children = [translator.translate(child) for child in saved]
        vars(self).update(modules=children, _built_with=None if is_editable else list(children))

    def __len__(self) -> int:
        return len(self.modules)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        lines = [f"({i}): {layer}".replace("\n", "\n  ") for i, layer in enumerate(self.modules)]
        return "\n  ".join([f"{self.torch_typename()} {{", *lines]) + "\n}"

    def get(self, index: int) -> Any:
        return self.modules[index]

    def size(self) -> int:
        return len(self.modules)

    def add(self, module: LuaModule) -> LuaContainer:
        self.modules.append(module)
        return self

    def insert(self, module: LuaModule, index: int | None = None) -> None:
        self.modules.insert(len(self.modules) if index is None else index, module)

    def remove(self, index: int = -1) -> None:
        del self.modules[index]

    def _children(self) -> list[Any]:
        """A shim may hold only the weights of some children, which then are mere records."""
        if self._built_with is None:
            return self.modules
        return [child for child in self.modules if isinstance(child, LuaModule)]

    def _synchronize(self) -> None:
        super()._synchronize()
        if self._built_with is None:
            shims = [child._shim for child in self.modules if isinstance(child, LuaModule)]
            self._shim._modules = {str(index): shim for index, shim in enumerate(shims)}
        elif list(map(id, self.modules)) != list(map(id, self._built_with)):
            raise MigrateError(
                f"{self._shim.origin}: its modules cannot be changed. "
                f"Only those of {', '.join(_EDITABLE)} can."
            )


class LuaCriterion(LuaModule):
    """A criterion, whose `forward` gives a Python number."""

    def forward(self, input: Value, target: Value = None) -> Value:
        loss = self._run(input, target)
        self.output = loss.item() if loss.numel() == 1 else loss
        return self.output

    def updateOutput(self, input: Value, target: Value = None) -> Value:
        return self.forward(input, target)

    def backward(self, input: Value, target: Value = None) -> Value:  # type: ignore[override]
        call = autograd.record(self._shim, [self._shim], input, target)[self._shim]
        found = autograd.gradients(call, torch.ones_like(call.output), [call.input])
        self.gradInput = autograd.input_gradient(call, found)
        return self.gradInput

    def updateGradInput(self, input: Value, target: Value = None) -> Value:
        return self.backward(input, target)
