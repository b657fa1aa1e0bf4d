"""Lua's tables and plain objects. Scripts test the names of these classes, so they are the old."""

from typing import Any


class hashable_uniq_dict(dict[Any, Any]):
    """A table. As in Lua, it is compared by identity and a missing attribute is None."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self.get(name)

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def __eq__(self, other: object) -> bool:
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other


class TorchObject:
    """An instance of a class that does not run here. Its fields are in `_obj`."""

    def __init__(self, typename: str, fields: hashable_uniq_dict) -> None:
        self._typename = typename
        self._obj = fields

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_obj":
            raise AttributeError(name)
        return self._obj.get(name)

    def __getitem__(self, key: Any) -> Any:
        return self._obj.get(key)

    # Otherwise Python would iterate by `__getitem__`, without end.
    __iter__ = None

    def torch_typename(self) -> str:
        return self._typename

    def __repr__(self) -> str:
        return f"TorchObject({self._typename}, {len(self._obj)} fields)"
