"""Reads the JSON and safetensors of `migrate convert` back into what `migrate.load` gave."""

import functools
import json

import torch
from safetensors.torch import load_file

from migrate.loaders.objects import (
    IdentityKey,
    LuaFunction,
    PickledObject,
    TorchObject,
    add_boolean_keys,
)
from migrate.loaders.tensors import mark_as_storage

SCALARS = {
    "bytes": lambda node: bytes.fromhex(node["hex"]),
    "text": lambda node: bytes.fromhex(node["hex"]).decode(errors="surrogatepass"),
    "int": lambda node: int(node["text"], 16),
    "float": lambda node: float(node["text"]),
    "complex": lambda node: complex(node["text"]),
}
COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}


def read_data(folder, stem):
    document = json.loads((folder / f"{stem}.json").read_bytes(), parse_constant=_not_strict)
    assert document["format_version"] == 1
    return _Decoder(document, folder).read()


def _not_strict(constant):
    raise AssertionError(f"{constant} is not JSON")


class _Decoder:
    """Tables are made empty and filled later, which allows cycles and any depth."""

    def __init__(self, document, folder):
        self.document = document
        self.load = functools.cache(lambda name: load_file(folder / name))
        self.made = {}
        self.unfilled = []

    def read(self):
        value = self.decode(self.document["value"])
        while self.unfilled:
            self.fill(*self.unfilled.pop())
        return value

    def decode(self, node):
        if not isinstance(node, dict | list):
            return node
        if id(node) not in self.made:
            self.made[id(node)] = self.make(node)
        return self.made[id(node)]

    def make(self, node):
        kind = node.get("$type") if isinstance(node, dict) else None
        if kind in SCALARS:
            return SCALARS[kind](node)
        if kind in COLLECTIONS:
            return COLLECTIONS[kind](map(self.decode, node["items"]))
        if kind == "ref":
            return self.decode(functools.reduce(_step, node["to"].split("/")[1:], self.document))
        if kind in ("tensor", "storage"):
            return self.tensor(node)
        if kind == "weights":
            return self.load(node["file"])
        if kind == "function":
            value = LuaFunction(self.decode(node["bytecode"]), None, node["named_upvalues"])
        elif kind in ("object", "pickled", "module"):
            record = PickledObject if kind == "pickled" else TorchObject
            value = record(self.decode(node["class"]), version=node.get("version", 1))
        else:
            value = type(node)()
        self.unfilled.append((value, node))
        return value

    def tensor(self, node):
        tensor, dtype = self.load(node["file"])[node["name"]], getattr(torch, node["dtype"])
        if tensor.dtype != dtype:
            tensor = (
                tensor.clone().view(dtype) if tensor.numel() else tensor.new_empty(0, dtype=dtype)
            )
            tensor = tensor.view(node["shape"])
        return mark_as_storage(tensor.detach()) if node["$type"] == "storage" else tensor

    def fill(self, value, node):
        if isinstance(value, list):
            value.extend(map(self.decode, node))
        elif isinstance(value, LuaFunction):
            value.upvalues = self.decode(node["upvalues"])
        elif isinstance(value, TorchObject):
            value.fields = self.decode(node.get("fields", value.fields))
            value.extras = self.decode(node.get("extras", value.extras))
        else:
            booleans = {}
            for key, item in node["pairs"] if "$type" in node else node.items():
                key = self.decode(key)
                key = IdentityKey(key) if isinstance(key, dict | list) else key
                (booleans if isinstance(key, bool) else value)[key] = self.decode(item)
            add_boolean_keys(value, booleans)


def _step(node, step):
    return node[int(step) if isinstance(node, list) else step.replace("~1", "/").replace("~0", "~")]
