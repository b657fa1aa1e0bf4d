"""Writes any loaded value as JSON and safetensors. docs/data-and-checkpoints.md has the format."""

import json
import math
import re
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from migrate.conversion.output.tensor_file import RESERVED_NAME, save_tensors
from migrate.conversion.report import Written
from migrate.loaders.describe import describe, type_name
from migrate.loaders.load import LoadedFile
from migrate.loaders.objects import IdentityKey, LuaFunction, PickledObject, TorchObject
from migrate.loaders.tensors import is_storage
from migrate.loaders.views import view_identity
from migrate.shims.lookup import is_module
from migrate.support.files import replacing
from migrate.support.text import counted
from migrate.weights import is_flat_vector

FORMAT_VERSION = 1
# The key that marks a JSON object as standing for something that JSON lacks.
TYPE = "$type"
# A table whose JSON pointer is longer moves to "parts". That bounds the size of references, and
# the nesting, which JSON readers limit.
MAX_POINTER = 160
# A pickle can repeat one text at two bytes a time, so longer ones are written once.
MAX_REPEATED_TEXT = 256
# A tensor this small, such as a mean, also shows its values in the JSON.
MAX_SHOWN_ELEMENTS = 16

_SURROGATE = re.compile("[\ud800-\udfff]")
_AWKWARD_IN_NAMES = re.compile(r"[^\w.+=@-]")

Json = Any

_FLAT_VECTOR = (
    "If this vector is a model's getParameters(), the file holds no architecture. Write the model "
    "in PyTorch, and fill it with migrate.load_weights(port, FILE)."
)


def convert_data(loaded: LoadedFile, folder: Path, file: str) -> Written:
    """Write a file that holds no model: a tensor, a data set, a vocabulary."""
    files = _write(_Encoder("data", {}, with_modules=True), loaded.value, folder, file)
    notes = [_FLAT_VECTOR] if is_flat_vector(loaded.value) else []
    return Written("data", describe(loaded.value), files, loading_lines("data", files), notes)


def write_data(
    value: Any, folder: Path, stem: str, file: str, elsewhere: Mapping[Any, Json] | None = None
) -> dict[str, str]:
    """Write `stem`.json and, for tensors, `stem`.safetensors. Return what each file holds.

    Modules are only named. `elsewhere` has markers for what other files hold: for a table by its
    id, and for a tensor by its `view_identity`.
    """
    return _write(_Encoder(stem, elsewhere or {}, with_modules=False), value, folder, file)


def loading_lines(stem: str, files: Iterable[str]) -> list[str]:
    """Python that reads what was written under `stem`, for `Written.usage`."""
    imports = ["import json", "from pathlib import Path"]
    lines = [f'{stem} = json.loads(Path(FOLDER, "{stem}.json").read_bytes())["value"]']
    if f"{stem}.safetensors" in files:
        imports.append("from safetensors.torch import load_file")
        lines.append(f'tensors = load_file(Path(FOLDER, "{stem}.safetensors"))')
    return imports + lines


def _write(encoder: "_Encoder", value: Any, folder: Path, file: str) -> dict[str, str]:
    document, stem = encoder.document(value), encoder.stem
    files = {f"{stem}.json": describe(value)}
    if encoder.tensors:
        save_tensors(encoder.tensors, folder / f"{stem}.safetensors", file)
        files[f"{stem}.safetensors"] = f"its {counted(len(encoder.tensors), 'tensor')}"
    with replacing(folder / f"{stem}.json") as path:
        text = json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False)
        path.write_bytes(text.encode() + b"\n")
    return files


@dataclass(frozen=True)
class _Place:
    """Where a value goes: its JSON pointer, and the name it gets if it is a tensor."""

    pointer: str
    name: str

    def at(self, *steps: str | int, label: Any = None) -> "_Place":
        escaped = (str(step).replace("~", "~0").replace("/", "~1") for step in steps)
        name = self.name
        if isinstance(label, str | float) or _is_small_integer(label):
            name = f"{name}.{str(label)[:MAX_POINTER]}" if name else str(label)
        return _Place("/".join([self.pointer, *escaped]), name[-MAX_POINTER:])


class _Encoder:
    """Works breadth first, so that a shared table is written out where it is nearest the top."""

    def __init__(self, stem: str, elsewhere: Mapping[Any, Json], with_modules: bool) -> None:
        self.stem = stem
        self.tensors: dict[str, Tensor] = {}
        self._with_modules = with_modules
        self._markers = dict(elsewhere)
        self._names: dict[Any, str] = {}
        self._parts: list[Json] = []
        self._pending: deque[tuple[Any, Any, Any, _Place]] = deque()

    def document(self, value: Any) -> Json:
        document: Json = {"format_version": FORMAT_VERSION}
        self._fill(document, {"value": value}.items(), _Place("", ""), labelled=False)
        while self._pending:
            parent, slot, item, place = self._pending.popleft()
            parent[slot] = self._encode(item, place)
        return {**document, "parts": self._parts} if self._parts else document

    def _fill(
        self, node: Json, items: Iterable[tuple[Any, Any]], place: _Place, labelled: bool = True
    ) -> Json:
        for slot, item in items:
            node[slot] = item
            if not _is_plain(item):
                below = place.at(slot, label=slot if labelled else None)
                self._pending.append((node, slot, item, below))
        return node

    def _encode(self, value: Any, place: _Place) -> Json:
        if isinstance(value, IdentityKey):
            value = value.value
        if _is_plain(value):
            return value
        if id(value) in self._markers:
            return self._markers[id(value)]
        if isinstance(value, Tensor):
            self._markers[id(value)] = self._tensor(value, place.name or self.stem)
            return self._markers[id(value)]
        if _is_too_small_to_share(value):
            return self._node(value, place)
        is_far = len(place.pointer) > MAX_POINTER
        if is_far:
            place = _Place(f"/parts/{len(self._parts)}", place.name)
        self._markers[id(value)] = {TYPE: "ref", "to": place.pointer}
        node = self._node(value, place)
        if is_far:
            self._parts.append(node)
        return self._markers[id(value)] if is_far else node

    def _node(self, value: Any, place: _Place) -> Json:
        if isinstance(value, list):
            return self._list(value, place)
        if isinstance(value, dict):
            return self._table(value, place)
        if isinstance(value, tuple):
            return {TYPE: "tuple", "items": self._list(value, place.at("items"))}
        if isinstance(value, set | frozenset):
            items = self._list(sorted(value, key=_sort_key), place.at("items"))
            return {TYPE: type(value).__name__, "items": items}
        if isinstance(value, TorchObject | LuaFunction):
            kind, parts = self._record(value)
            return self._fill({TYPE: kind}, parts.items(), place, labelled=False)
        return _scalar(value)

    def _list(self, items: list[Any] | tuple[Any, ...], place: _Place) -> Json:
        return self._fill([None] * len(items), enumerate(items), place)

    def _table(self, table: dict[Any, Any], place: _Place) -> Json:
        if TYPE not in table and all(isinstance(key, str) and _is_plain(key) for key in table):
            return self._fill({}, table.items(), place)
        pairs = [[key, item] for key, item in table.items()]
        for index, pair in enumerate(pairs):
            if not all(map(_is_plain, pair)):
                below = place.at("pairs", index, label=pair[0])
                self._fill(pair, list(enumerate(pair)), below, labelled=False)
        return {TYPE: "table", "pairs": pairs}

    def _record(self, value: TorchObject | LuaFunction) -> tuple[str, dict[str, Any]]:
        if isinstance(value, LuaFunction):
            return "function", vars(value)
        parts: dict[str, Any] = {"class": value.typename}
        if is_module(value) and not self._with_modules:
            return "module", parts
        parts |= {"version": value.version, "fields": value.fields}
        if value.extras:
            parts["extras"] = value.extras
        return "pickled" if isinstance(value, PickledObject) else "object", parts

    def _tensor(self, tensor: Tensor, wanted: str) -> Json:
        view = view_identity(tensor)
        if view in self._markers:
            return self._markers[view]
        if view not in self._names:
            name = _AWKWARD_IN_NAMES.sub("_", wanted)
            if name in self.tensors or name == RESERVED_NAME:
                name = f"{name}#{len(self.tensors)}"
            self._names[view], self.tensors[name] = name, tensor
        return tensor_marker(tensor, f"{self.stem}.safetensors", self._names[view])


def tensor_marker(tensor: Tensor, file_name: str, name: str) -> Json:
    marker = {
        TYPE: "storage" if is_storage(tensor) else "tensor",
        "file": file_name,
        "name": name,
        "dtype": type_name(tensor.dtype),
        "shape": list(tensor.shape),
    }
    is_real = tensor.dtype.itemsize > 1 and not tensor.is_complex()
    if is_real and tensor.dim() <= 1 and tensor.numel() <= MAX_SHOWN_ELEMENTS:
        values = tensor.reshape(-1).tolist()
        if all(map(math.isfinite, values)):
            marker["values"] = values
    return marker


def _is_small_integer(value: Any) -> bool:
    return isinstance(value, int) and value.bit_length() <= 64


def _is_plain(value: Any) -> bool:
    if isinstance(value, str):
        return len(value) <= MAX_REPEATED_TEXT and not _SURROGATE.search(value)
    if isinstance(value, float):
        return math.isfinite(value)
    return value is None or _is_small_integer(value)


def _is_too_small_to_share(value: Any) -> bool:
    """Immutable values, for which a reference would only be harder to read."""
    if isinstance(value, tuple):
        return len(value) <= 8 and all(isinstance(n, int | float) and _is_plain(n) for n in value)
    if isinstance(value, bytes):
        return len(value) <= MAX_REPEATED_TEXT
    return isinstance(value, float | complex)


def _scalar(value: str | bytes | int | float | complex) -> Json:
    if isinstance(value, str):
        if not _SURROGATE.search(value):
            return value
        return {TYPE: "text", "hex": value.encode(errors="surrogatepass").hex()}
    if isinstance(value, bytes | bytearray):
        return {TYPE: "bytes", "hex": value.hex()}
    if isinstance(value, int):
        return {TYPE: "int", "text": hex(value)}
    return {TYPE: "float" if isinstance(value, float) else "complex", "text": repr(value)}


def _sort_key(item: Any) -> str:
    """The order of a set changes from run to run."""
    if isinstance(item, tuple | frozenset):
        parts = list(map(_sort_key, item))
        return " ".join(parts if isinstance(item, tuple) else sorted(parts))
    return describe(item) if isinstance(item, Tensor) else repr(item)
