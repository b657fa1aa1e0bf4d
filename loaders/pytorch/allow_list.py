"""What the names in a pickle mean. `_CALLS` is the allow-list.

No name is imported: each allowed one has a stand-in here, and any other class becomes a record.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from migrate.loaders.errors import Fault, quoted
from migrate.loaders.limits import MAX_KEY_PARTS, MAX_PICKLE_COPY_RATIO, PICKLE_COPY_ALLOWANCE
from migrate.loaders.objects import PickledObject
from migrate.loaders.pytorch import pickled_arrays
from migrate.loaders.tensors import ELEMENT_TYPES, empty, is_storage, view_of

_VARIABLES = {"torch.autograd.variable.Variable", "torch.nn.parameter.Parameter"}
_TENSOR_CLASSES = {
    f"{package}.{element}Tensor": dtype
    for package in ("torch", "torch.cuda")
    for element, dtype in ELEMENT_TYPES.items()
}
_DTYPES = {str(value): value for value in vars(torch).values() if isinstance(value, torch.dtype)}
_RENAMED_PACKAGES = {
    "__builtin__.": "builtins.",
    "copy_reg.": "copyreg.",
    # Python 3.4 wrote any one of the modules that Python 3 merged into `collections`.
    **dict.fromkeys(("UserDict.", "UserList.", "UserString."), "collections."),
    "numpy._core.": "numpy.core.",
    "pathlib._local.": "pathlib.",
}
# Values that pickle spells as a call to their class. They become records of the arguments.
_RECORDED_CALLS = {
    *("builtins.range", "builtins.xrange", "builtins.slice", "builtins.object"),
    *("datetime.date", "datetime.datetime", "datetime.time", "datetime.timedelta"),
    *("datetime.timezone", "decimal.Decimal", "fractions.Fraction", "types.SimpleNamespace"),
    *("pathlib.PosixPath", "pathlib.WindowsPath", "pathlib.PurePosixPath"),
    *("numpy.dtype", "numpy.core.multiarray._reconstruct"),
    # Functions that modules keep: `torch.tanh` and bound methods are pickled as a getattr.
    *("builtins.getattr", "functools.partial", "_functools.partial", "types.MethodType"),
    *("operator.attrgetter", "operator.itemgetter", "operator.methodcaller"),
    *("re._compile", "regex._regex.compile"),
}


class Name(str):
    """The dotted name of a class or function. One that is never called stays in the result."""


class Rebuilder:
    """Builds the values of one file. Its tensors are empty until `fill_tensors`."""

    def __init__(self, file_size: int) -> None:
        self._copies_left = PICKLE_COPY_ALLOWANCE + MAX_PICKLE_COPY_RATIO * file_size
        self._unfilled: list[tuple[torch.Tensor, Callable[[], torch.Tensor]]] = []

    def later(self, make: Callable[[], torch.Tensor]) -> torch.Tensor:
        """A stand-in that takes the data of `make()`. Elements follow the pickle in a stream."""
        tensor = empty(torch.float32)
        self._unfilled.append((tensor, make))
        return tensor

    def fill_tensors(self) -> None:
        for tensor, make in self._unfilled:
            tensor.data = make()
        self._unfilled.clear()

    def charged(self, values: Sequence[Any]) -> Sequence[Any]:
        """Count `values` against what the file may have copied."""
        sized = (str, bytes, list, tuple, dict, set, frozenset)
        self._copies_left -= sum(1 + (len(v) if isinstance(v, sized) else 0) for v in values)
        if self._copies_left < 0:
            raise Fault(
                "its pickle copies the same data over and over, far beyond the size of the file, "
                "so it is refused. Check where the file came from."
            )
        return values

    def call(self, name: Name | PickledObject, arguments: tuple[Any, ...]) -> Any:
        if isinstance(name, PickledObject):
            raise _refusal(f"the result of {quoted(name.typename)}")
        known = _current_name(name)
        if known in _CALLS:
            return _CALLS[known](self, *self.charged(_tuple(arguments)))
        if known in _RECORDED_CALLS or known in _VARIABLES or known in _TENSOR_CLASSES:
            return self.instance(name, arguments)
        raise _refusal(quoted(name))

    def instance(self, name: Name, arguments: tuple[Any, ...]) -> Any:
        known = _current_name(name)
        self.charged([arguments])
        if known in _VARIABLES and arguments:
            return _tensor(arguments[0])
        if known in ("torch.Size", "collections.OrderedDict"):
            return self.call(name, arguments)
        return PickledObject(str(name), extras=list(_tuple(arguments)))

    def with_state(self, target: Any, state: Any) -> Any:
        """Apply a pickled state. A record of a tensor or an array gives way to the real thing."""
        if isinstance(target, torch.Tensor):
            return target  # The flags of a Parameter whose data was an argument.
        if isinstance(target, OrderedDict):
            if isinstance(state.get("_metadata"), dict):
                vars(target)["_metadata"] = state["_metadata"]
            return target
        if not isinstance(target, PickledObject):
            raise TypeError("only an instance has a state")
        if target.typename in _VARIABLES:
            return _tensor(state["data"] if isinstance(state, dict) else state[0])
        if target.typename in _TENSOR_CLASSES:
            storage, offset, sizes, strides = _tuple(state)
            dtype = _TENSOR_CLASSES[target.typename]
            return self.old_tensor(storage, offset, sizes, strides, dtype)
        if target.typename.endswith(".multiarray._reconstruct"):
            array = pickled_arrays.from_state(*self.charged(_tuple(state))[-4:])
            if array is not None:
                return array
        return self._with_attributes(target, state)

    def _with_attributes(self, record: PickledObject, state: Any) -> PickledObject:
        has_slots = type(state) is tuple and len(state) == 2 and isinstance(state[1], dict)
        for part in state if has_slots else [state]:
            if isinstance(part, dict):
                self.add_pairs(record, part.items())
            elif part is not None:
                record.extras.append(part)
        return record

    def add_items(self, target: Any, items: Iterable[Any]) -> Any:
        if isinstance(target, set):
            target.update(map(self._key, _collection(items)))
        else:
            (target.extras if isinstance(target, PickledObject) else target).extend(items)
        return target

    def add_pairs(self, target: Any, pairs: Iterable[Any]) -> Any:
        entries = target.fields if isinstance(target, PickledObject) else target
        if not isinstance(entries, dict):
            raise TypeError("only a dict has keys")
        for key, value in pairs:
            entries[self._key(key)] = value
        return target

    def _key(self, key: Any) -> Any:
        parts = [key]
        for part in parts:
            if isinstance(part, tuple | frozenset):
                parts.extend(part)
            # Wide integers can be chosen so that all their hashes collide.
            if len(parts) > MAX_KEY_PARTS or (isinstance(part, int) and part.bit_length() > 64):
                raise Fault(
                    f"its pickle has a key of more than {MAX_KEY_PARTS} parts or 64 bits, which "
                    "is the limit. Check where the file came from."
                )
        self.charged([part if _is_long_text(part) else None for part in parts])
        return key

    def tensor(
        self, storage: Any, offset: int, sizes: Any, strides: Any, dtype: torch.dtype | None = None
    ) -> torch.Tensor:
        """A view of `storage`, whose bytes are taken as `dtype` if that is given."""
        if not is_storage(_tensor(storage)):
            raise TypeError("a tensor needs a storage")
        (offset,), sizes, strides = integers([offset]), integers(sizes), integers(strides)
        return self.later(
            lambda: view_of(storage.view(dtype) if dtype else storage, offset, sizes, strides)
        )

    def old_tensor(
        self, storage: Any, offset: int, sizes: Any, strides: Any, dtype: torch.dtype | None = None
    ) -> torch.Tensor:
        """Before 0.4 there were no scalars: a tensor without sizes is empty."""
        if storage is None and not _collection(sizes):
            return empty(dtype or torch.float32)
        return self.tensor(storage, offset, sizes or (0,), strides if sizes else (1,))


def _refusal(callee: str) -> Fault:
    return Fault(
        f"its pickle calls {callee}, which is not on the allow-list, so it is refused; nothing was "
        "run. If you trust the file, load it with torch.load(weights_only=False) and save only its "
        "tensors."
    )


def integers(values: Any) -> tuple[int, ...]:
    if not all(type(value) is int and value.bit_length() <= 64 for value in _collection(values)):
        raise TypeError("sizes are integers")
    return tuple(values)


def _is_long_text(value: Any) -> bool:
    """Short keys are repeated for each object of a class, and cost nothing to compare."""
    return isinstance(value, str | bytes) and len(value) > 256


def _current_name(name: Name) -> str:
    if not isinstance(name, Name) or len(name) > 1000:
        raise TypeError("only a name can be called")
    for old, new in _RENAMED_PACKAGES.items():
        if name.startswith(old):
            return new + name.removeprefix(old)
    return name


def _tuple(value: Any) -> tuple[Any, ...]:
    if not isinstance(value, tuple):
        raise TypeError("not a tuple")
    return value


def _collection(value: Any) -> Any:
    """Anything else that iterates, such as a stride-0 tensor, could do so without end."""
    if not isinstance(value, list | tuple | set | frozenset):
        raise TypeError("not a collection")
    return value


def _tensor(value: Any) -> torch.Tensor:
    if not isinstance(value, torch.Tensor):
        raise TypeError("not a tensor")
    return value


def _mapping(rebuilder: Rebuilder, items: Any = ()) -> OrderedDict[Any, Any]:
    pairs = items.items() if isinstance(items, dict) else map(_collection, _collection(items))
    mapping: OrderedDict[Any, Any] = rebuilder.add_pairs(OrderedDict(), pairs)
    return mapping


def _bytes(_: Rebuilder, data: str | bytes = b"", encoding: str = "utf-8") -> bytes:
    """Python 2 strings that happen to be UTF-8 were decoded, so that is the default."""
    if isinstance(data, bytes):
        return data
    if encoding not in ("latin1", "latin-1", "utf-8"):
        raise ValueError("looking up a codec imports it")
    return str.encode(data, encoding)


def _flagged(rebuilder: Rebuilder, tensor: torch.Tensor, flags: Any) -> torch.Tensor:
    """Apply the lazy negation and conjugation that a view may have been saved with."""
    if flags and flags.get("conj") is True:
        tensor = rebuilder.later(tensor.conj)
    if flags and flags.get("neg") is True:
        tensor = rebuilder.later(tensor._neg_view)
    return tensor


def _tensor_v2(rebuilder: Rebuilder, *arguments: Any) -> torch.Tensor:
    flags = arguments[6] if len(arguments) > 6 else None
    return _flagged(rebuilder, rebuilder.tensor(*arguments[:4]), flags)


def _tensor_v3(rebuilder: Rebuilder, *arguments: Any) -> torch.Tensor:
    storage, offset, sizes, strides, _, _, dtype, *flags = arguments
    tensor = rebuilder.tensor(storage, offset, sizes, strides, _DTYPES[_current_name(dtype)])
    return _flagged(rebuilder, tensor, flags[0] if flags else None)


def _reconstructed(rebuilder: Rebuilder, name: Name, _base: Name, value: Any) -> Any:
    record = rebuilder.instance(name, ())
    return record if value is None else rebuilder.with_state(record, value)


_CALLS: dict[str, Callable[..., Any]] = {
    "_codecs.encode": _bytes,
    "builtins.bytearray": _bytes,
    "builtins.bytes": _bytes,
    "builtins.complex": lambda _, real, imaginary: complex(real, imaginary),
    "builtins.frozenset": lambda r, items=(): frozenset(r.add_items(set(), items)),
    "builtins.set": lambda r, items=(): r.add_items(set(), items),
    "collections.Counter": _mapping,
    "collections.OrderedDict": _mapping,
    "collections.defaultdict": lambda _, _factory=None: {},
    "collections.deque": lambda _, items=(), _limit=None: list(_collection(items)),
    "copyreg._reconstructor": _reconstructed,
    "numpy.core.multiarray.scalar": lambda _, *parts: pickled_arrays.scalar(*parts),
    "numpy.core.numeric._frombuffer": lambda _, *parts: pickled_arrays.from_buffer(*parts),
    "torch.Size": lambda _, sizes=(): integers(sizes),
    "torch.device": lambda _, kind, index=None: kind if index is None else f"{kind:s}:{index:d}",
    "torch._tensor._rebuild_from_type_v2": lambda r, name, _type, parts, _: r.call(name, parts),
    "torch._utils._rebuild_parameter": lambda _, data, *_rest: _tensor(data),
    "torch._utils._rebuild_parameter_with_state": lambda _, data, *_rest: _tensor(data),
    "torch._utils._rebuild_tensor": lambda r, *parts: r.old_tensor(*parts[:4]),
    "torch._utils._rebuild_tensor_v2": _tensor_v2,
    "torch._utils._rebuild_tensor_v3": _tensor_v3,
    "torch.nn.backends.thnn._get_thnn_function_backend": lambda _: None,
}
