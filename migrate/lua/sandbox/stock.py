"""The passes of stock layers: the shim of the live Lua object, and autograd."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from migrate.loaders.objects import TorchObject
from migrate.lua.sandbox import results, sampling
from migrate.lua.sandbox.chance import Twister
from migrate.lua.sandbox.tensors import LuaTensor, Refused, Types, write
from migrate.shims.base import Criterion, Shim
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
    # Torch7's stream as it was before the pass, if the pass drew from it.
    stream: Twister | None = None
    # For an unpooling, what its pooling had been given.
    pooled: Value = None


def _shim(source: TorchObject, dtype: torch.dtype, record: Pass | None) -> Shim:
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
    if record and record.pooled is not None:
        builder.shims[source["pooling"]](record.pooled)
    return shim


def _values(value: Value) -> Value:
    return mapped(lambda x: x.value if isinstance(x, LuaTensor) else x, value)


def _float_type(types: Types, source: TorchObject, arguments: Value) -> torch.dtype:
    tensors = [source.get("weight"), *leaves(arguments), source.get("output")]
    floats = (x.dtype for x in tensors if isinstance(x, Tensor) and x.is_floating_point())
    return next(floats, types.dtype(types.default))


def _tensors(value: Value) -> list[LuaTensor]:
    return [x for x in leaves(value) if isinstance(x, LuaTensor)]


def _torch7_stream(types: Types, given: list[LuaTensor]) -> Twister | None:
    """The stream of a script. A pass that a port is held to has none, and nor has a GPU."""
    stream = types.chance.generator().stream
    is_on_gpu = any(x.kind.startswith("Cuda") for x in given)
    return stream if isinstance(stream, Twister) and not is_on_gpu else None


def forward(
    types: Types, source: TorchObject, buffer: Value, x: Value, second: Value
) -> tuple[Value, Pass, list[list[str | LuaTensor]]]:
    """The output, the record of the pass, and the names and values of other fields that it set.

    `second` is a criterion's target, or for an unpooling the last pass of its pooling.
    """
    record = Pass(torch.get_rng_state(), pooled=second.input if isinstance(second, Pass) else None)
    given, values = _tensors(x), _values([x, second])
    shim = _shim(source, _float_type(types, source, values), record)
    name, left = source.typename.partition(".")[2], {}
    _check_rule_is_known(source, shim, values[0])
    if shim.sharing == "overwrites" or any(part in name for part in _REMEMBER):
        record.input = mapped(lambda x: x.clone() if isinstance(x, Tensor) else x, values[0])
    if sampling.samples(shim) and (stream := _torch7_stream(types, given)):
        sampling.check_is_known(source)
        record.stream, left = stream.copy(), sampling.draw_from(stream, shim)
    with torch.no_grad():
        if isinstance(shim, Criterion):
            return shim(*values).item(), record, []
        output = shim(values[0])
    if shim.sharing == "overwrites":
        output = given[0].assign(output).value
    elif results.is_input_itself(shim):
        output = values[0]
    output = results.placed(types, buffer, output, given, results.output_placement(shim))
    return output, record, [[field, types.adopt(value)] for field, value in left.items()]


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


def _leaf(x: Value) -> Value:
    is_float = isinstance(x, Tensor) and x.is_floating_point()
    return x.detach().requires_grad_() if is_float else x


def _gradients(
    types: Types,
    source: TorchObject,
    record: Pass | None,
    given: tuple[Value, Value],
    wanted: list[Tensor] | None,
) -> tuple[Shim, Value, list[Tensor | None]]:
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
        shim = _shim(source, _float_type(types, source, x), record)
        if record:
            torch.set_rng_state(record.random_state)
        if record and record.stream:
            sampling.draw_from(record.stream.copy(), shim)
        if isinstance(shim, Criterion):
            loss = shim(x, second)
            pairs = _paired(loss, torch.ones_like(loss))
        else:
            pairs = _paired(shim(x), second)
    if wanted is None:
        wanted = [leaf for leaf in leaves(x) if isinstance(leaf, Tensor) and leaf.requires_grad]
    if not (wanted and pairs):
        return shim, x, [None] * len(wanted)
    outputs, incoming = zip(*pairs, strict=True)
    return shim, x, list(torch.autograd.grad(outputs, wanted, incoming, allow_unused=True))


def _paired(output: Value, gradient: Value) -> list[tuple[Tensor, Tensor]]:
    """Each tensor of the output that has a gradient, with its part of gradOutput."""
    if isinstance(output, list | tuple):
        return [pair for pairs in map(_paired, output, gradient) for pair in pairs]
    if not isinstance(output, Tensor) or not output.requires_grad:
        return []
    if not isinstance(gradient, Tensor) or gradient.numel() != output.numel():
        raise Refused(f"gradOutput does not have the size of the output, {list(output.shape)}")
    fitted = gradient if gradient.shape == output.shape else gradient.reshape(output.shape)
    return [(output, fitted.to(output.dtype))]


def grad_input(
    types: Types, source: TorchObject, buffer: Value, record: Pass | None, x: Value, second: Value
) -> Value:
    """`second` is gradOutput, or a criterion's target."""
    shim, inputs, found = _gradients(types, source, record, (x, second), None)
    found.reverse()

    def gradient(leaf: Value) -> Value:
        if not isinstance(leaf, Tensor):
            return 0
        result = found.pop() if leaf.requires_grad else None
        return torch.zeros_like(leaf) if result is None else result

    gradients = mapped(gradient, inputs)
    if shim.sharing == "overwrites" and isinstance(gradients, Tensor):
        write(second.value, gradients)
        gradients = second.value
    if record and source.typename in ("nn.MulConstant", "nn.AddConstant") and source.get("inplace"):
        x.assign(record.input)  # they undid their work
    given = _tensors([x, second])
    return results.placed(types, buffer, gradients, given, results.gradient_placement(shim))


def accumulate(
    types: Types, source: TorchObject, record: Pass | None, x: Value, grad: Value, scale: float
) -> None:
    totals, wanted = [], []
    # nn.PartialLinear keeps its weight in a `network`.
    roots = [root for root in (source, source.get("network")) if isinstance(root, TorchObject)]
    for module in dict.fromkeys(module for root in roots for module in modules_below(root)):
        for name, total in _GRADIENTS.items():
            if isinstance(module.get(name), Tensor) and isinstance(module.get(total), Tensor):
                module[name] = module[name].detach().requires_grad_()
                wanted.append(module[name])
                totals.append(module[total])
    found = _gradients(types, source, record, (x, grad), wanted)[2] if wanted else []
    for sums, gradient in zip(totals, found, strict=True):
        if gradient is not None:
            sums.add_(gradient.reshape(sums.shape), alpha=scale)
