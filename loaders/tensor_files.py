"""Files of tensors in any of the usual formats, told apart by their content."""

import math
import os
import tokenize
import warnings
from typing import Any

import numpy as np
import safetensors
import torch

from migrate.loaders.archives import Zip, is_zip
from migrate.loaders.arrays import ArrayViews
from migrate.loaders.content import Content, Opened, open_content
from migrate.loaders.errors import CutShort, Damaged, Fault, naming, quoted
from migrate.loaders.formats import is_safetensors
from migrate.loaders.limits import MAX_TREE_DEPTH, expansion_limit
from migrate.loaders.load import load_opened
from migrate.loaders.objects import LuaFunction, TorchObject
from migrate.loaders.pytorch.unpickler import Cursor

_NPY_SIGNATURE = b"\x93NUMPY"


def load_tensors(path: str | os.PathLike[str]) -> Any:
    """A tensor, or nested lists and dicts of them, from a .t7, .pt, .npy, .npz or .safetensors.

    Numbers and strings in a .t7 or .pt are passed on. The result is safe to walk by recursion.
    """
    with naming(path):
        opened = open_content(path)
        content = opened.content
        if is_safetensors(content):
            return _read_safetensors(opened, path)[0]
        if content[: len(_NPY_SIGNATURE)] == _NPY_SIGNATURE:
            return _read_npy(content, 0, len(content))
        if is_zip(content):
            archive = Zip(content, opened.expansion_limit)
            if archive.names and all(name.endswith(".npy") for name in archive.names):
                return _fold(
                    {name[:-4]: _read_npy(*archive.member(name)) for name in archive.names}
                )
        loaded = load_opened(opened, path)
        _check_is_tree(loaded.value, loaded.size)
        return loaded.value


def read_safetensors(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, str]]:
    """The tensors, with keys like `input/0` and `input/1` folded into lists, and the metadata."""
    with naming(path):
        opened = open_content(path)
        if not is_safetensors(opened.content):
            raise Fault("it is not a safetensors file. Check the path, and that the copy is whole.")
        return _read_safetensors(opened, path)


def _read_safetensors(opened: Opened, path: str | os.PathLike[str]) -> tuple[Any, dict[str, str]]:
    if opened.is_gzip:
        raise Fault("it is a safetensors file inside gzip. Unpack it with gunzip.")
    try:
        with safetensors.safe_open(os.fspath(path), framework="pt") as file:
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 (no dict)
            metadata = file.metadata() or {}
    except (safetensors.SafetensorError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise Damaged(f"it is cut short, or invalid as safetensors: {quoted(str(error))}") from None
    return _fold(tensors), metadata


def _fold(tensors: dict[str, torch.Tensor]) -> Any:
    """Nest the tensors by the slashes in their keys. The top level stays a dict."""
    tree: dict[str, Any] = {}
    for key, tensor in tensors.items():
        *folders, leaf = key.split("/", MAX_TREE_DEPTH)
        node = tree
        for folder in folders:
            node = node.setdefault(folder, {}) if isinstance(node, dict) else node
        if not isinstance(node, dict) or leaf in node:
            raise Fault(
                f"the key {quoted(key)} clashes with another: a name cannot be both a tensor and "
                "a list. Rename one of them."
            )
        node[leaf] = tensor
    return {key: _with_lists(value) for key, value in tree.items()}


def _with_lists(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    positions = [str(position) for position in range(len(node))]
    if all(position in node for position in positions):
        return [_with_lists(node[position]) for position in positions]
    return {key: _with_lists(value) for key, value in node.items()}


def _read_npy(content: Content, start: int, end: int) -> torch.Tensor:
    """numpy.load would allocate whatever the header claims."""
    cursor: Any = Cursor(content, start, end)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # NumPy remarks on headers from Python 2.
            is_first_version = np.lib.format.read_magic(cursor) == (1, 0)
            formats = np.lib.format
            read = (
                formats.read_array_header_1_0 if is_first_version else formats.read_array_header_2_0
            )
            shape, is_fortran, dtype = read(cursor)
        if dtype.kind not in "biufc":
            raise Fault(
                f"it holds an array of {quoted(str(dtype))}, not numbers. Save a numeric one."
            )
        count = math.prod(shape)
        if min(shape, default=0) < 0:
            raise ValueError("negative size")
        if count * dtype.itemsize > end - cursor.position:
            raise CutShort(end, f"inside an array of shape {list(shape)}")
        flat = np.frombuffer(content, dtype, count, cursor.position).copy()
        return ArrayViews().tensor(flat.reshape(shape, order="F" if is_fortran else "C"))
    except (ValueError, TypeError, SyntaxError, RecursionError, tokenize.TokenError):
        raise Damaged("its .npy header is invalid") from None


def _check_is_tree(root: Any, size: int) -> None:
    """Refuse a model, and a small file whose shared parts or stride-0 views make it vast."""
    if isinstance(root, TorchObject | LuaFunction | str | bytes | None):
        kind = quoted(root.typename) if isinstance(root, TorchObject) else type(root).__name__
        raise Fault(f"it holds a {kind}, not tensors. Name a file with a tensor or a list of them.")
    values_left, bytes_left = size + 2**16, expansion_limit(size)
    pending = [(root, 0)]
    while pending:
        value, depth = pending.pop()
        if isinstance(value, torch.Tensor):
            bytes_left -= value.numel() * value.element_size()
        elif isinstance(value, dict | list | tuple):
            values_left -= len(value)
            children = value.values() if isinstance(value, dict) else value
            pending.extend((child, depth + 1) for child in children)
        if depth > MAX_TREE_DEPTH:
            raise Fault(
                f"its tables hold themselves, or nest more than {MAX_TREE_DEPTH} levels deep. "
                "Save the tensors in a plain list."
            )
        if min(values_left, bytes_left) < 0:
            raise Fault(
                f"its {size} bytes stand for far more data, through shared tables or expanded "
                "tensors. Save a copy in which each tensor is cloned."
            )
