"""Torch7's functions on tensors, storages and generators. Each module registers its own."""

from migrate.lua.sandbox.api import (
    arithmetic,
    copies,
    creation,
    draws,
    indexing,
    linalg,
    products,
    reductions,
    views,
)
from migrate.lua.sandbox.api.forms import call

__all__ = [
    "arithmetic",
    "call",
    "copies",
    "creation",
    "draws",
    "indexing",
    "linalg",
    "products",
    "reductions",
    "views",
]
