"""The three containers that torch.save has written: a tar, a stream of pickles and a zip."""

import itertools
import re
import tarfile
from dataclasses import dataclass
from typing import Any

import torch

from migrate.loaders.archives import Zip, is_zip
from migrate.loaders.content import Content, as_file
from migrate.loaders.errors import CutShort, Damaged, Fault, quoted
from migrate.loaders.limits import MAX_DIMENSIONS
from migrate.loaders.pytorch.allow_list import Rebuilder, integers
from migrate.loaders.pytorch.unpickler import MALFORMED, Cursor, unpickle
from migrate.loaders.tensors import ELEMENT_TYPES, elements_at, mark_as_storage, view_of

_MAGIC = b"\x8a\x0a" + (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_STREAM_START = re.compile(
    rb"\x80[\x02-\x05](\x95.{8})?" + re.escape(_MAGIC) + rb"|L119547037146038801333356L", re.DOTALL
)
_STREAM_PROTOCOL = 1001
_TAR_MEMBERS = ("sys_info", "pickle", "tensors", "storages")
_ELEMENT_TYPES = ELEMENT_TYPES | {
    "Bool": torch.bool,
    "BFloat16": torch.bfloat16,
    "ComplexFloat": torch.complex64,
    "ComplexDouble": torch.complex128,
    "Untyped": torch.uint8,
}
_CLASS_NAME = re.compile(r"torch\.(?:cuda\.|storage\.)?_?(\w{1,20})(?:Storage|Tensor)")


@dataclass
class Checkpoint:
    value: Any
    format: str
    size: int
    sources: dict[str, str]
    unread_bytes: int = 0


def read_checkpoint(content: Content, expansion_limit: int) -> Checkpoint | None:
    """The checkpoint, or None if the content is not one."""
    try:
        if _STREAM_START.match(content[:32]) or (b"\x80\x02" + _MAGIC).startswith(content[:32]):
            return _read_stream(content)
        if is_zip(content):
            return _read_zip(Zip(content, expansion_limit), len(content))
        if content[257:262] == b"ustar":
            return _read_tar(content)
    except MALFORMED:
        raise Damaged("its tensors are not described as in a PyTorch checkpoint") from None
    return None


class _Storages:
    """Resolves the persistent ids of a stream or a zip. Elements are supplied afterwards."""

    def __init__(self, rebuilder: Rebuilder) -> None:
        self.claims: dict[str, tuple[torch.dtype, int]] = {}
        self.elements: dict[str, torch.Tensor] = {}
        self.sources: dict[str, str] = {}
        self._rebuilder = rebuilder
        self._stand_ins: dict[str, torch.Tensor] = {}

    def resolve(self, saved_id: tuple[Any, ...]) -> Any:
        kind, *parts = _record(saved_id)
        if kind == "module":
            return _note_source(self.sources, *parts)
        name, key, _location, count, *view = parts
        key, (count,) = _key(key), integers([count])
        claim = self.claims.setdefault(key, (_element_type(name), count))
        if kind != "storage" or (count and claim != (_element_type(name), count)):
            raise Damaged(f"its pickle describes the storage {quoted(key)} in two ways")
        if not view or view[0] is None:
            return self._stand_in(key, lambda: self.elements[key])
        view_key, *extent = _record(view[0])
        offset, length = integers(extent)
        return self._stand_in(
            f"{key}/{_key(view_key)}", lambda: view_of(self.elements[key], offset, [length], [1])
        )

    def _stand_in(self, key: str, make: Any) -> torch.Tensor:
        if key not in self._stand_ins:
            self._stand_ins[key] = mark_as_storage(self._rebuilder.later(make))
        return self._stand_ins[key]


def _record(value: Any) -> tuple[Any, ...]:
    if not isinstance(value, tuple | list) or len(value) > 6:
        raise TypeError("not a record")
    return tuple(value)


def _key(key: Any) -> str:
    if not isinstance(key, str | int) or len(str(key)) > 100:
        raise TypeError("not a key")
    return str(key)


def _element_type(name: str) -> torch.dtype:
    match = _CLASS_NAME.fullmatch(name)
    if not match or match[1] not in _ELEMENT_TYPES:
        raise Fault(
            f"it holds elements of the class {quoted(name)}, which is not supported. "
            "Open it with torch.load."
        )
    return _ELEMENT_TYPES[match[1]]


def _note_source(sources: dict[str, str], name: Any, _path: Any, source: Any) -> Any:
    if isinstance(name, str) and isinstance(source, str | bytes) and name not in sources:
        sources[str(name)] = source if isinstance(source, str) else source.decode("latin-1")
    return name


def _counted_elements(cursor: Cursor, dtype: torch.dtype) -> torch.Tensor:
    (count,) = cursor.longs(1)
    elements = elements_at(cursor.content, cursor.position, count, dtype)
    cursor.skip(count * dtype.itemsize)
    return elements


def _read_stream(content: Content) -> Checkpoint:
    cursor, rebuilder = Cursor(content), Rebuilder(len(content))
    _magic, protocol, _system = (unpickle(cursor, rebuilder) for _ in range(3))
    if type(protocol) is not int or protocol != _STREAM_PROTOCOL:
        raise Damaged(f"its header does not give the protocol {_STREAM_PROTOCOL}")
    storages = _Storages(rebuilder)
    value = unpickle(cursor, rebuilder, storages.resolve)
    for key in map(_key, list.copy(unpickle(cursor, rebuilder))):
        dtype, count = storages.claims[key]
        storages.elements[key] = _counted_elements(cursor, dtype)
        if len(storages.elements[key]) != count:
            raise Damaged(f"the storage {quoted(key)} does not have the {count} elements it claims")
    rebuilder.fill_tensors()
    unread = len(content) - cursor.position
    return Checkpoint(value, "PyTorch pickle stream", len(content), storages.sources, unread)


def _read_zip(archive: Zip, size: int) -> Checkpoint | None:
    pickle = next((name for name in archive.names if re.fullmatch(r"[^/]*/data\.pkl", name)), None)
    if pickle is None:
        return None
    folder = pickle.removesuffix("data.pkl")
    if folder + "constants.pkl" in archive.names:
        raise Fault("it is a TorchScript archive, which holds code. Open it with torch.jit.load.")
    byte_order = "little"
    if folder + "byteorder" in archive.names:
        byte_order = (
            "big" if Cursor(*archive.member(folder + "byteorder")).read(3) == b"big" else "little"
        )
    cursor = Cursor(*archive.member(pickle))
    rebuilder = Rebuilder(cursor.end - cursor.position)
    storages = _Storages(rebuilder)
    value = unpickle(cursor, rebuilder, storages.resolve)
    for key, (dtype, count) in storages.claims.items():
        buffer, start, end = archive.member(f"{folder}data/{key}")
        if count * dtype.itemsize > end - start:
            raise Damaged(f"the storage {quoted(key)} does not have the {count} elements it claims")
        storages.elements[key] = elements_at(buffer, start, count, dtype, byte_order)
    rebuilder.fill_tensors()
    return Checkpoint(value, "PyTorch zip", max(size, archive.bytes_read), storages.sources)


def _read_tar(content: Content) -> Checkpoint | None:
    members = _tar_members(content)
    if members is None:
        return None
    rebuilder = Rebuilder(len(content))
    saved = _tar_storages(members["storages"], rebuilder)
    saved |= _tar_tensors(members["tensors"], rebuilder, saved)
    sources: dict[str, str] = {}

    def resolve(saved_id: Any) -> Any:
        if isinstance(saved_id, tuple):
            return _note_source(sources, *saved_id)
        return saved[_key(saved_id)]

    value = unpickle(members["pickle"], rebuilder, resolve)
    rebuilder.fill_tensors()
    return Checkpoint(value, "PyTorch 0.1 tar", len(content), sources)


def _tar_members(content: Content) -> dict[str, Cursor] | None:
    members: dict[str, Cursor] = {}
    try:
        with tarfile.open(fileobj=as_file(content), mode="r:") as archive:
            for entry in itertools.islice(archive, len(_TAR_MEMBERS)):
                if entry.name not in _TAR_MEMBERS:
                    return None
                end = entry.offset_data + entry.size
                members[entry.name] = Cursor(content, entry.offset_data, min(end, len(content)))
    except (tarfile.TarError, OSError, *MALFORMED):
        pass  # Which members are missing says more than tarfile does.
    if len(members) == len(_TAR_MEMBERS):
        return members
    if len(content) % tarfile.RECORDSIZE:
        raise CutShort(len(content), "before the end of its tar archive")
    missing = ", ".join(name for name in _TAR_MEMBERS if name not in members)
    raise Damaged(f"its tar archive is incomplete, and lacks the members {missing}")


def _tar_storages(cursor: Cursor, rebuilder: Rebuilder) -> dict[str, torch.Tensor]:
    storages = {}
    for _ in range(unpickle(cursor, rebuilder)):
        # The earliest files have no location, and no list of views at the end.
        key, *_location, name = _record(unpickle(cursor, rebuilder))
        storages[_key(key)] = mark_as_storage(_counted_elements(cursor, _element_type(name)))
    views = list.copy(unpickle(cursor, rebuilder)) if cursor.position < cursor.end else []
    for key, root, *extent in map(_record, views):
        offset, length = integers(extent)
        storages[_key(key)] = mark_as_storage(view_of(storages[_key(root)], offset, [length], [1]))
    return storages


def _tar_tensors(
    cursor: Cursor, rebuilder: Rebuilder, storages: dict[str, torch.Tensor]
) -> dict[str, torch.Tensor]:
    tensors = {}
    for _ in range(unpickle(cursor, rebuilder)):
        key, storage_key, name = _record(unpickle(cursor, rebuilder))
        # An int was written as a long, so its upper half is whatever followed it in memory.
        rank = cursor.longs(1)[0] & 0xFFFFFFFF
        if rank > MAX_DIMENSIONS:
            raise Damaged(f"the tensor before byte {cursor.position} claims {rank} dimensions")
        sizes, strides, (offset,) = cursor.longs(rank), cursor.longs(rank), cursor.longs(1)
        storage = None if storage_key is None else storages[_key(storage_key)]
        dtype = _element_type(name)
        tensors[_key(key)] = rebuilder.old_tensor(storage, offset, sizes, strides, dtype)
    return tensors
