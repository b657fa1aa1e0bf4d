"""Looks inside the rnn package's wrappers, whose fields changed names over the years."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from migrate.loaders.objects import LuaFunction, TorchObject
from migrate.shims.fields import Fields, Unsupported, as_list

_METHODS = ("forward", "updateOutput", "backward", "updateGradInput", "accGradParameters")


def children_of(source: TorchObject) -> list[TorchObject]:
    return [item for item in as_list(source.get("modules") or []) if isinstance(item, TorchObject)]


def inner_module(lua: Fields) -> TorchObject:
    """The module that a wrapper runs. `sharedClones` are copies of it, one per step."""
    named = [lua.raw(name, None) for name in ("recurrentModule", "module", "rnn")]
    for source in (*named, *as_list(lua.raw("modules", []))):
        if isinstance(source, TorchObject):
            return source
    raise Unsupported("it holds no module")


def modules_below(source: TorchObject) -> Iterator[TorchObject]:
    """A module and all inside it. One that has several parents is listed again but opened once."""
    pending, opened = [source], set()
    while pending:
        module = pending.pop()
        yield module
        if module not in opened:
            opened.add(module)
            pending += children_of(module)


def keeps_state(source: TorchObject) -> bool:
    """Whether this is one of the classes that take one step per call."""
    return "step" in source and "outputs" in source and source.typename != "nn.Recursor"


def is_plain(source: Any, *typenames: str) -> bool:
    """Whether this is a module of one of these classes, with none of its methods replaced."""
    return (
        isinstance(source, TorchObject)
        and source.typename in typenames
        and not any(isinstance(source.get(method), LuaFunction) for method in _METHODS)
    )


def check_state_is_not_overwritten(lua: Fields, source: TorchObject) -> None:
    """A step's output is also its state, so an in-place layer after it changed the next step."""
    for chain in modules_below(source):
        layers = children_of(chain) if chain.typename == "nn.Sequential" else []
        for first, second in pairwise(layers):
            if not keeps_state(first) or second.get("inplace") in (None, False):
                continue
            if second.typename != "nn.Dropout" or not second.get("v2"):
                raise Unsupported(
                    f"an in-place {second.typename} overwrites the state of its {first.typename}"
                )
            lua.warn(
                "in training, Torch7's in-place dropout also hit the state of its "
                f"{first.typename}. Here it hits only the output."
            )
