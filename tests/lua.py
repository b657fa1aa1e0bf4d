"""Builds Torch7 objects by hand, for layers and options that have no recording."""

import itertools

import torch

from migrate.loaders.objects import TorchObject

_seeds = itertools.count()


def lua(typename, /, **fields):
    return TorchObject(typename, fields)


def holding(typename, /, *modules, **fields):
    return lua(typename, modules=list(modules), **fields)


def sequential(*modules):
    return holding("nn.Sequential", *modules)


def linear(inputs, outputs, **fields):
    generator = torch.Generator().manual_seed(next(_seeds))
    weights = {
        "weight": torch.randn(outputs, inputs, generator=generator) / inputs**0.5,
        "bias": torch.randn(outputs, generator=generator),
    }
    return lua("nn.Linear", **weights | fields)


def conv(inputs, outputs, kernel=3, stride=1, padding=1, **fields):
    flat = linear(inputs * kernel**2, outputs)
    sizes = {"k": kernel, "d": stride, "pad": padding}
    window = {name + axis: size for name, size in sizes.items() for axis in "WH"}
    planes = {"nInputPlane": inputs, "nOutputPlane": outputs}
    return lua("nn.SpatialConvolution", **flat.fields | window | planes | fields)


def relu(inplace=False):
    return lua("nn.ReLU", inplace=inplace, threshold=0, val=0)


def view(*size, **fields):
    return lua("nn.View", size=list(size), **fields)


def fork(*modules):
    return holding("nn.ConcatTable", *modules)


def residual(body, shortcut=None):
    return sequential(fork(body, shortcut or lua("nn.Identity")), lua("nn.CAddTable"))


class Node:
    """A node of an nngraph: `Node(linear(2, 3), x)`. With no arguments it is an input."""

    def __init__(self, module=None, *sources):
        self.sources = sources
        self.data = {"module": module or lua("nn.Identity"), "mapindex": [s.data for s in sources]}

    def __add__(self, other):
        return Node(lua("nn.CAddTable"), self, other)

    def __sub__(self, other):
        return Node(lua("nn.CSubTable"), self, other)

    def __mul__(self, other):
        return Node(lua("nn.CMulTable"), self, other)

    def then(self, *modules):
        node = self
        for module in modules:
            node = Node(lua(module) if isinstance(module, str) else module, node)
        return node


def joined(*nodes):
    return Node(lua("nn.JoinTable", dimension=2), *nodes)


def graph(inputs, outputs):
    entry, order = {"data": {}, "children": []}, {}

    def visit(node):
        if node not in order:
            for source in node.sources:
                visit(source)
            order[node] = {"data": node.data}

    for node in outputs:
        visit(node)
    selections = [{"selectindex": i + 1, "mapindex": [entry["data"]]} for i in range(len(inputs))]
    selections = selections if len(inputs) > 1 else []
    for node, source in zip(inputs, selections or [entry["data"]], strict=True):
        node.data["mapindex"] = [source]
    end = {"data": {"mapindex": [node.data for node in outputs]}}
    nodes = [entry, *({"data": data} for data in selections), *order.values(), end]
    return lua("nn.gModule", innode=entry, outnode=end, forwardnodes=nodes, nInputs=len(inputs))
