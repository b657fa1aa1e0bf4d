"""Builds Torch7 objects by hand, for layers and options that have no recording."""

from migrate.loaders.objects import TorchObject


def lua(typename, /, **fields):
    return TorchObject(typename, fields)


def holding(typename, /, *modules, **fields):
    return lua(typename, modules=list(modules), **fields)


def sequential(*modules):
    return holding("nn.Sequential", *modules)
