"""What a model's file holds besides the model: vocabularies, options, means."""

from typing import Any

from migrate.loaders.objects import LuaFunction, TorchObject
from migrate.shims.builder import Built
from migrate.shims.lookup import Found, find_modules

# Buffers and bookkeeping of containers. The rest of their fields is the author's.
_PLUMBING = {
    *("output", "train", "modules", "size", "outputSize", "totalOutputSize", "verbose", "name"),
    *("fg", "bg", "innode", "outnode", "forwardnodes", "backwardnodes", "nInputs"),
    *("dimension", "inputDimension", "outputDimension", "flattenedParams", "impl"),
}
_PLUMBING_PREFIXES = ("_", "grad", "dpnn_", "flattened")


def gather_extras(root: Any, found: Found, built: Built) -> Any:
    """The value to store beside the model, or None if there is nothing."""
    fields = _author_fields(found.source) if built.model._modules else {}
    if root is found.source:
        return fields or None
    return _with_fields(root, found.source, fields, found.key.split(".")) if fields else root


def _author_fields(source: TorchObject) -> dict[Any, Any]:
    return {
        name: value
        for name, value in source.fields.items()
        if name not in _PLUMBING and not str(name).startswith(_PLUMBING_PREFIXES)
        if not isinstance(value, LuaFunction) and not find_modules(value)
    }


def _with_fields(table: Any, model: TorchObject, fields: dict[Any, Any], path: list[str]) -> Any:
    """A copy of the tables on the way to the model, with its fields where it stood."""
    if table is model:
        return fields
    step, below = path[0] if path else None, path[1:]

    def item(key: Any, value: Any) -> Any:
        leads_on = value is model or str(key) == step
        return _with_fields(value, model, fields, below) if leads_on else value

    if isinstance(table, TorchObject):
        return TorchObject(table.typename, _with_fields(table.fields, model, fields, path))
    if isinstance(table, dict):
        return {key: item(key, value) for key, value in table.items()}
    return (
        [item(i, value) for i, value in enumerate(table, 1)] if isinstance(table, list) else table
    )
