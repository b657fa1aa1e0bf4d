"""The passes of stock layers: the shim of the live Lua object, and autograd."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from migrate.loaders.objects import TorchObject
from migrate.lua.sandbox.tensors import LuaTensor, Refused, Types
from migrate.shims.base import Shim
from migrate.shims.builder import Builder
from migrate.shims.recurrent.inner import keeps_state, modules_below
from migrate.shims.values import Value, leaves, mapped
from migrate.shims.weights import Weights

# Their backward read what their forward had left, and not the input that it was handed.
_REMEMBER = ("Tanh", "Sigmoid", "SoftM", "SoftPlus", "Exp", "Sqrt", "ELU", "Max", "Min")
_GRADIENTS = {"weight": "gradWeight", "bias": "gradBias", "v": "gradV", "g": "gradG"}
_GRADIENTS |= {"weightO": "gradWeightO", "diagCov": "gradDiagCov"}


class _LiveWeights(Weights):
    """The shim computes on Lua's own tensors, so autograd undoes any rearranging."""

    def assign(self, module: nn.Module, name: str, source: Tensor) -> None:
        slot = getattr(module, name)
        module._parameters.pop(name, None)
        value = source.reshape(slot.shape)
        setattr(module, name, value if slot.is_floating_point() else value.to(slot.dtype))

    def is_filled(self, tensor: Tensor) -> bool:
        return True


@dataclass
class Pass:
    """What a forward pass leaves for the backward pass."""

    random_state: Tensor
    input: Value = None


def _shim(source: TorchObject, dtype: torch.dtype) -> Shim:
    if keeps_state(source):
        raise Refused(f"{source.typename} runs in the sandbox only inside an nn.Sequencer")
    builder = Builder("the sandbox", dtype)
    builder.weights = _LiveWeights(dtype, builder.file)
    shim = builder.build(source, "")
    for problem in builder.problems:
        cause = problem.reason or f"Lua classes cannot run inside a stock {source.typename}"
        raise Refused(f"{problem.origin.typename}: {cause}")
    if getattr(shim, "remember", "neither") not in ("neither", False):
        raise Refused(f"{source.typename} keeps a state between calls, which the sandbox does not")
    for inner in shim.modules():
        inner.training = getattr(getattr(inner, "origin", None), "training", shim.origin.training)
    return shim


def _values(value: Value) -> Value:
    return mapped(lambda x: x.value if isinstance(x, LuaTensor) else x, value)


def _float_type(types: Types, source: TorchObject, arguments: Value) -> torch.dtype:
    tensors = [source.get("weight"), *leaves(arguments)]
    floats = (x.dtype for x in tensors if isinstance(x, Tensor) and x.is_floating_point())
    return next(floats, types.dtype(types.default))


def _stored(types: Types, buffer: Any, value: Value, given: list[LuaTensor]) -> Value:
    """A result in the module's own buffer, unless it is a view of what the module was given."""
    if isinstance(value, list | tuple):
        buffers = [*(buffer if isinstance(buffer, list) else []), *[None] * len(value)]
        return [_stored(types, b, item, given) for b, item in zip(buffers, value, strict=False)]
    if not isinstance(value, Tensor):
        return value
    kind = next((x.kind for x in given if x.value.dtype == value.dtype), None)
    memory = {x.value.untyped_storage().data_ptr() for x in given}
    if value.untyped_storage().data_ptr() in memory:
        return next((x for x in given if x.value is value), None) or types.adopt(value, kind)
    is_own = isinstance(buffer, LuaTensor) and buffer not in given
    fits = is_own and buffer.value.dtype == value.dtype and buffer.value.is_contiguous()
    if fits and not (buffer.sizes and buffer.value.untyped_storage().data_ptr() in memory):
        return buffer.assign(value)
    return types.adopt(value.detach().clone(memory_format=torch.contiguous_format), kind)


def _tensors(value: Value) -> list[LuaTensor]:
    return [x for x in leaves(value) if isinstance(x, LuaTensor)]


def forward(types: Types, source: TorchObject, buffer: Any, *given: Value) -> tuple[Value, Pass]:
    """`given` is the input, and for a criterion the target too."""
    arguments = _values(given)
    shim, record = _shim(source, _float_type(types, source, arguments)), Pass(torch.get_rng_state())
    name = source.typename.partition(".")[2]
    _check_rule_is_known(source, shim, arguments[0])
    if shim.sharing == "overwrites" or any(part in name for part in _REMEMBER):
        record.input = mapped(lambda x: x.clone() if isinstance(x, Tensor) else x, arguments[0])
    with torch.no_grad():
        output = shim(*arguments)
    if len(given) > 1:
        return output.item(), record
    if shim.sharing == "overwrites":
        return _tensors(given)[0].assign(output), record
    is_view = shim.sharing != "copies" or isinstance(output, list)
    if not is_view and any(output is x for x in leaves(arguments)):
        output = output.clone()
    return _stored(types, buffer, output, _tensors(given)), record


def _check_rule_is_known(source: TorchObject, shim: Shim, x: Value) -> None:
    """Torch7 normalised a batch of one by its own statistics until August 2017, and then not."""
    if not ("BatchNormalization" in source.typename and shim.training and len(x) == 1):
        return
    is_unused = (source["running_var"] == 1).all() and not source["running_mean"].any()
    if source.get("momentum") == 0 and not is_unused:
        raise Refused(
            "it normalises a batch of one, with statistics that no training gave. Torch7 read "
            "those from August 2017 on and not before, and the file does not say which is meant"
        )


def _leaf(x: Any) -> Any:
    is_float = isinstance(x, Tensor) and x.is_floating_point()
    return x.detach().requires_grad_() if is_float else x


def _gradients(
    types: Types,
    source: TorchObject,
    record: Pass | None,
    given: tuple[Value, Value],
    wanted: list[Tensor] | None,
) -> tuple[Value, list[Tensor | None]]:
    """Runs forward again, with the same random numbers and on copies of any statistics."""
    x, second = _values(given)
    if record and record.input is not None:
        x = record.input
    for module in modules_below(source):
        module.fields |= {
            name: value.clone()
            for name, value in module.fields.items()
            if str(name).startswith("running_")
        }
    x = mapped(_leaf, x) if wanted is None else x
    with torch.enable_grad(), torch.random.fork_rng(devices=[]):
        shim = _shim(source, _float_type(types, source, x))
        if record:
            torch.set_rng_state(record.random_state)
        is_criterion = "Criterion" in source.typename or source.typename == "nn.L1Cost"
        output = shim(x, second) if is_criterion else shim(x)
        total = output if is_criterion else _weighted(output, second)
    if wanted is None:
        wanted = [leaf for leaf in leaves(x) if isinstance(leaf, Tensor) and leaf.requires_grad]
    if not (wanted and isinstance(total, Tensor) and total.requires_grad):
        return x, [None] * len(wanted)
    return x, list(torch.autograd.grad(total, wanted, allow_unused=True))


def _weighted(output: Value, gradient: Value) -> Any:
    if isinstance(output, list | tuple):
        return sum(map(_weighted, output, gradient))
    if not isinstance(output, Tensor) or not output.requires_grad:
        return 0
    if not isinstance(gradient, Tensor) or gradient.numel() != output.numel():
        raise Refused(f"gradOutput does not have the size of the output, {list(output.shape)}")
    return (output * gradient.reshape(output.shape)).sum()


def grad_input(
    types: Types, source: TorchObject, buffer: Any, record: Pass | None, x: Value, second: Value
) -> Value:
    """`second` is gradOutput, or a criterion's target."""
    inputs, found = _gradients(types, source, record, (x, second), None)
    found.reverse()

    def gradient(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return 0
        result = found.pop() if leaf.requires_grad else None
        return torch.zeros_like(leaf) if result is None else result.detach()

    gradients = mapped(gradient, inputs)
    if record and source.typename in ("nn.MulConstant", "nn.AddConstant") and source.get("inplace"):
        x.assign(record.input)  # they undid their work
    return _stored(types, buffer, gradients, _tensors([x, second]))


def accumulate(
    types: Types, source: TorchObject, record: Pass | None, x: Value, grad: Value, scale: float
) -> None:
    totals, wanted = [], []
    for module in dict.fromkeys(modules_below(source)):
        for name, total in _GRADIENTS.items():
            if isinstance(module.get(name), Tensor) and isinstance(module.get(total), Tensor):
                module[name] = module[name].detach().requires_grad_()
                wanted.append(module[name])
                totals.append(module[total])
    found = _gradients(types, source, record, (x, grad), wanted)[1] if wanted else []
    for sums, gradient in zip(totals, found, strict=True):
        if gradient is not None:
            sums.add_(gradient.reshape(sums.shape), alpha=scale)
