"""Guesses what each field of a saved layer is for, where no shim says so."""

import re
from enum import Enum, auto
from typing import Any

import torch
from torch import Tensor

from migrate.loaders.objects import TorchObject
from migrate.loaders.tensors import is_storage
from migrate.shims.lookup import is_module

# Longer lists of numbers are data, and no argument for a constructor.
MAX_LIST = 64

_EVERY_LAYER_HAS = {"output", "gradInput", "train", "_type", "name"}
_SCRATCH = re.compile(r"^(_|f?grad|finput$|ones$|tmp|temp|save_)|[bB]uf(fer)?\d*$")


class Role(Enum):
    PARAMETER = auto()
    BUFFER = auto()
    CHILD = auto()
    CHILDREN = auto()
    FLAG = auto()
    INTEGER = auto()
    NUMBER = auto()
    TEXT = auto()
    INTEGERS = auto()
    NUMBERS = auto()
    SCRATCH = auto()
    OTHER = auto()


def roles(layer: TorchObject) -> dict[str, Role]:
    """The fields that are set, by name, without those that every layer has."""
    named = {
        name: value
        for name, value in layer.fields.items()
        if isinstance(name, str) and name not in _EVERY_LAYER_HAS and value is not None
    }
    return {name: _role(layer, name, named[name]) for name in sorted(named)}


def parameters_of(layer: TorchObject) -> dict[str, Tensor]:
    return {name: layer[name] for name, role in roles(layer).items() if role is Role.PARAMETER}


def _role(layer: TorchObject, name: str, value: Any) -> Role:
    if isinstance(value, Tensor):
        return _tensor_role(layer, name, value)
    if is_module(value):
        # A layer may keep a reference to the network around it.
        return Role.OTHER if _holds(value, layer) else Role.CHILD
    if isinstance(value, list) and value:
        return _list_role(name, value)
    if isinstance(value, dict | list) and not value:
        return Role.SCRATCH
    plain = {bool: Role.FLAG, int: Role.INTEGER, float: Role.NUMBER, str: Role.TEXT}
    return plain.get(type(value), Role.OTHER)


def _tensor_role(layer: TorchObject, name: str, tensor: Tensor) -> Role:
    if not tensor.numel():
        return Role.SCRATCH
    gradients = (f"grad{name[:1].upper()}{name[1:]}", f"grad_{name}", f"grad{name}")
    is_trained = name in ("weight", "bias") or any(other in layer for other in gradients)
    if is_trained and tensor.is_floating_point() and name not in ("input", "Input"):
        return Role.PARAMETER
    if _SCRATCH.search(name):
        return Role.SCRATCH
    if is_storage(tensor) and tensor.dtype == torch.int64 and len(tensor) <= MAX_LIST:
        return Role.INTEGERS
    # What has the shape of the last batch was most likely computed from it.
    for cached in (layer.get("output"), layer.get("gradInput")):
        if isinstance(cached, Tensor) and cached.dim() > 1 and cached.shape == tensor.shape:
            return Role.SCRATCH
    return Role.BUFFER


def _list_role(name: str, items: list[Any]) -> Role:
    if all(map(is_module, items)):
        return Role.CHILDREN
    if len(items) <= MAX_LIST and all(type(item) is int for item in items):
        return Role.INTEGERS
    if len(items) <= MAX_LIST and all(type(item) in (int, float) for item in items):
        return Role.NUMBERS
    return Role.SCRATCH if _SCRATCH.search(name) else Role.OTHER


def _holds(module: TorchObject, layer: TorchObject) -> bool:
    """Whether the layer is the module, or is listed among the `modules` somewhere inside it."""
    seen, pending = {module}, [module]
    while pending:
        listed = pending.pop().get("modules")
        children = set(filter(is_module, listed)) - seen if isinstance(listed, list) else set()
        seen |= children
        pending += children
    return layer in seen
