"""NumPy values in a pickle: arrays of numbers become tensors, others lists, and scalars numbers.

NumPy's own `__setstate__` trusts its input, so it is never given anything from a file.
"""

import math
import re
from typing import Any

import numpy as np
import torch

from migrate.loaders.limits import MAX_DIMENSIONS
from migrate.loaders.objects import PickledObject

_PLAIN_TYPE = re.compile(r"b1|[iu][1248]|f[248]|c8|c16|[SU][1-9]\d{0,8}|O[48]")


def from_state(shape: Any, description: Any, is_fortran: Any, data: Any) -> Any:
    """The array, or None for element types with no plain form, such as records and dates."""
    dtype = _dtype(description)
    if dtype is None:
        return None
    if len(shape) > MAX_DIMENSIONS or not all(type(size) is int and size >= 0 for size in shape):
        raise ValueError("not a shape")
    if dtype.hasobject:
        if not isinstance(data, list) or len(data) != math.prod(shape):
            raise ValueError("the items do not fit the shape")
        # Objects are listed in C order, whatever the layout was.
        array = np.fromiter(data, object, len(data)).reshape(shape)
    else:
        array = np.frombuffer(_raw(data), dtype).reshape(shape, order="F" if is_fortran else "C")
    if dtype.kind in "OSU":
        return _items(array)
    return torch.from_numpy(array.astype(dtype.newbyteorder("=")))


def from_buffer(data: Any, description: Any, shape: Any, order: str, axes: Any = None) -> Any:
    """Pickle protocol 5 passes the elements to a call instead of a state."""
    array = from_state(shape, description, order == "F", data)
    if array is None:
        return PickledObject("numpy.ndarray", extras=[shape, description, order, data])
    return array.permute(axes) if order == "K" and axes else array


def scalar(description: Any, data: Any = b"") -> Any:
    dtype = _dtype(description)
    if description.extras[0] in ("U0", "S0"):
        return "" if description.extras[0] == "U0" else b""
    if dtype is None or dtype.hasobject:
        return PickledObject("numpy.generic", extras=[description, data])
    (item,) = _items(np.frombuffer(_raw(data), dtype))
    return item


def _items(array: np.ndarray[Any, Any]) -> Any:
    if not array.size:
        return []
    if array.dtype.kind == "U":
        # NumPy fails with a SystemError on a code point beyond Unicode; this is a ValueError.
        array.tobytes().decode("utf-32-be" if array.dtype.str[0] == ">" else "utf-32-le")
    return array.tolist()


def _raw(data: Any) -> bytes:
    """Elements in a Python 2 string were decoded if they happened to be UTF-8."""
    return data if isinstance(data, bytes) else str.encode(data)


def _dtype(description: PickledObject) -> np.dtype[Any] | None:
    code, state = description.extras[0], description.extras[-1]
    if description.typename != "numpy.dtype" or state[1] not in ("<", ">", "|", "="):
        raise TypeError("not a dtype")
    if not _PLAIN_TYPE.fullmatch(code):
        return None
    dtype: np.dtype[Any] = np.dtype("O" if code[0] == "O" else state[1] + code)
    return dtype
