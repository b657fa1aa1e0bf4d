"""Makes the IR's layers from shims: stock modules, and copies with their children."""

import inspect
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from migrate.conversion.ir.nodes import Chain, Layer, Node, transformed
from migrate.errors import MigrateError
from migrate.shims.aliasing import Container
from migrate.shims.base import Shim
from migrate.shims.layers.containers import Sequential
from migrate.shims.lowering import Stock


class CannotConvert(MigrateError):
    """The caller adds the file's name."""


def stock_layer(stock: Stock, shim: Shim) -> Layer:
    # The recurrent modules take *args, and hand them to their base class after its `mode`.
    recurrent = issubclass(stock.module_class, nn.RNNBase)
    names = list(inspect.signature(nn.RNNBase if recurrent else stock.module_class).parameters)
    arguments = (
        dict(zip(names[1:] if recurrent else names, stock.args, strict=False)) | stock.kwargs
    )
    holder = shim if stock.weights_holder is None else stock.weights_holder
    return Layer(
        stock.module_class,
        shim,
        positional=len(stock.args),
        tensors=dict(holder.state_dict(keep_vars=True)),
        arguments=arguments,
        name=shim.origin.name,
    )


def copied_layer(shim: Shim, convert_child: Callable[[Shim], Node]) -> Layer:
    """`convert_child` makes the nodes of the modules among the constructor's arguments."""
    if not shim.copyable:
        raise CannotConvert(
            f"{shim.origin} can only be converted for a known input. "
            "Give one with --input-shape or --input."
        )
    converted: dict[nn.Module, Node] = {}

    def argument(value: Any) -> Any:
        if isinstance(value, Tensor) or (
            isinstance(value, nn.Module) and not isinstance(value, Shim)
        ):
            raise CannotConvert(
                f"the shim of {shim.origin} was constructed with a {type(value).__name__}. "
                "Give it only literals and child shims, and its tensors through `lua.fill`."
            )
        if isinstance(value, Shim) and value not in converted:
            converted[value] = convert_child(value)
        return converted[value] if isinstance(value, Shim) else value

    arguments = transformed(shim.arguments(), argument)
    positional = min(len(shim.constructed_with[0]), _leading_plain_arguments(shim, arguments))
    layer = Layer(type(shim), shim, positional, arguments=arguments, name=shim.origin.name)
    _collect(shim, "", converted, layer)
    return layer


def untraced(shim: Shim) -> Node:
    """The model as it stands, for inputs of any rank: stock layers inside copied containers."""
    if _is_plain_chain(shim):
        return Chain([untraced(layer) for layer in _layers(shim)], name=shim.origin.name)
    return _untraced_layer(shim)


def _untraced_layer(shim: Shim) -> Layer:
    if (stock := shim.stock()) is not None:
        return stock_layer(stock, shim)
    return copied_layer(shim, _with_sharing if isinstance(shim, Container) else untraced)


def _with_sharing(shim: Shim) -> Node:
    layer = _untraced_layer(shim)
    layer.sharing = shim.sharing, shim.buffering
    return layer


def _layers(chain: Shim) -> list[Shim]:
    return [layer for layer in chain._modules.values() if isinstance(layer, Shim)]


def _is_plain_chain(shim: Shim) -> bool:
    """With no branches, no layer can see another's in-place result."""
    return type(shim) is Sequential and all(
        _is_plain_chain(layer) for layer in _layers(shim) if isinstance(layer, Container)
    )


def _leading_plain_arguments(shim: Shim, arguments: dict[str, Any]) -> int:
    """Sizes and children read well without their keyword; options do not."""
    parameters = inspect.signature(type(shim).__init__).parameters
    for count, (name, value) in enumerate(arguments.items()):
        is_option = parameters[name].default is not inspect.Parameter.empty
        if is_option or isinstance(value, bool) or (count >= 2 and not isinstance(value, Node)):
            return count
    return len(arguments)


def _collect(
    module: nn.Module, prefix: str, converted: dict[nn.Module, Node], layer: Layer
) -> None:
    """Sort what a shim holds into its own tensors and its converted children."""
    for name, tensor in (module._parameters | module._buffers).items():
        if tensor is not None and name not in module._non_persistent_buffers_set:
            layer.tensors[prefix + name] = tensor
    for name, child in module._modules.items():
        if child in converted:
            layer.children[prefix + name] = converted[child]
        elif child is not None:
            _collect(child, f"{prefix}{name}.", converted, layer)
