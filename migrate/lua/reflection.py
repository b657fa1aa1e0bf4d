"""What the translator may ask about the Lua that the sandbox has loaded."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from migrate.loaders.objects import TorchObject
from migrate.lua import tree
from migrate.lua.contents import as_list
from migrate.lua.index import Index

Plain = bool | int | float | str | None


@dataclass(frozen=True)
class Native:
    """A function of the sandbox's own."""

    name: str


@dataclass(frozen=True)
class Missing:
    reason: str


@dataclass(frozen=True)
class LoadedTable:
    handle: int
    # Set for one of the sandbox's own, such as `nn`.
    library: str | None


@dataclass(frozen=True)
class LoadedLayer:
    handle: int
    layer: TorchObject
    # Whether it is a function of torch-autograd, which is handed the layer's weights.
    is_functional: bool


@dataclass(frozen=True)
class LoadedFunction:
    handle: int
    function: tree.Function
    # As the user would name it.
    file: str
    line: int


Described = Plain | Tensor | Native | Missing | LoadedTable | LoadedLayer | LoadedFunction


@dataclass(frozen=True)
class Upvalue:
    name: str
    # Equal for functions that share the variable.
    identity: int
    value: Described


class Reflection:
    """`request` reaches a Lua state in which no pass has run."""

    def __init__(self, index: Index, request: Callable[..., object]) -> None:
        self._index, self._request = index, request
        self._answers: dict[tuple[object, ...], object] = {}

    def _ask(self, *question: Plain | tuple[Plain, ...]) -> object:
        key = (*question, *map(type, question))
        if key not in self._answers:
            self._answers[key] = self._request(*question)
        return self._answers[key]

    def _described(self, answer: object, name: str = "") -> Described:
        if answer is None or isinstance(answer, int | float | str | Tensor):
            return answer
        if not isinstance(answer, dict):
            return Missing("it uses bytes that are no text")
        if "builtin" in answer:
            return Native(answer["builtin"])
        if "missing" in answer:
            return Missing(answer["missing"])
        handle = answer["handle"]
        if "layer" in answer or "functional" in answer:
            is_functional = "functional" in answer
            return LoadedLayer(
                handle, answer["functional" if is_functional else "layer"], is_functional
            )
        if "file" not in answer:
            return LoadedTable(handle, answer.get("library"))
        file = Path(answer["file"])
        function = tree.function_at(file, answer["line"], answer["last"], name)
        if function is None:
            return Missing("two functions share a line, so they cannot be told apart")
        return LoadedFunction(handle, function, self._index.shown(file), answer["line"])

    def method(self, typename: str, name: str) -> Described:
        return self._described(self._ask("method", typename, name), name)

    def tensor_method(self, name: str) -> Described:
        """One that the repo has added."""
        return self._described(self._ask("tensor_method", name), name)

    def member(self, handle: int, name: str) -> Described:
        """An entry of a library, or with the handle 0 a global."""
        return self._described(self._ask("member", handle, name), name)

    def entries(self, handle: int) -> list[tuple[str | int | float, Described]]:
        rows = map(as_list, as_list(self._ask("entries", handle)))
        return [
            (key, self._described(x, str(key)))
            for key, x in rows
            if isinstance(key, str | int | float)
        ]

    def upvalues(self, handle: int) -> list[Upvalue]:
        rows = (row for row in as_list(self._ask("upvalues", handle)) if isinstance(row, dict))
        return [
            Upvalue(x["name"], x["identity"], self._described(x.get("value"), x["name"]))
            for x in rows
        ]

    def returned(self) -> Described:
        """The function that a script returned."""
        return self._described(self._ask("returned"))

    def construct(self, typename: str, arguments: Sequence[Plain]) -> TorchObject:
        found = self._request("construct", typename, list(arguments))
        assert isinstance(found, TorchObject)
        return found

    def on_strings(self, name: str, arguments: Sequence[Plain]) -> list[Plain]:
        """The results of a function of Lua's `string`."""
        found = as_list(self._request("on_strings", name, list(arguments)))
        return [x if isinstance(x, int | float | str) else None for x in found]

    def matches(self, arguments: Sequence[Plain]) -> list[list[str]]:
        """The captures of each round of `string.gmatch`."""
        rows = as_list(self._request("on_strings", "gmatch", list(arguments)))
        return [list(map(str, as_list(row))) for row in rows]

    def descends(self, typename: str, ancestor: str) -> bool:
        return bool(self._ask("descends", typename, ancestor))

    def is_custom(self, typename: str) -> bool:
        return bool(self._index.find("class", typename))

    def extra_methods(self, typename: str) -> list[str]:
        """The author's methods other than the passes and what builds, casts or saves a layer."""
        return list(map(str, as_list(self._ask("extra_methods", typename))))
