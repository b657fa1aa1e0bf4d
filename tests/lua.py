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
