"""Files put together byte by byte, for what neither `save` nor torch.save would write."""

import pickle
import struct
from pathlib import Path

import torch

from migrate.loaders.objects import IdentityKey, LuaFunction, TorchObject
from migrate.loaders.tensors import is_storage

FORMATS = Path(__file__).parents[2] / "fixtures" / "formats"
GOOD, BAD = FORMATS / "good", FORMATS / "bad"
GOOD_TORCH7 = [p for p in sorted(GOOD.glob("*.t7*")) if p.name != "pytorch_named_ckpt.t7"]


def ints(*values):
    return struct.pack(f"<{len(values)}i", *values)


def longs(*values, width=8):
    return struct.pack(f"<{len(values)}{'q' if width == 8 else 'i'}", *values)


def text(raw):
    return ints(len(raw)) + raw


def number(value):
    return ints(1) + struct.pack("<d", value)


def string(raw):
    return ints(2) + text(raw)


def boolean(value):
    return ints(5, value)


def table(index, *keys_and_values):
    return ints(3, index, len(keys_and_values) // 2) + b"".join(keys_and_values)


def sequence(index, *items):
    return table(index, *(part for n, item in enumerate(items, 1) for part in (number(n), item)))


def header(index, name):
    return ints(4, index) + text(b"V 1") + text(name.encode())


def float_storage(index, values, width=8):
    elements = struct.pack(f"<{len(values)}f", *values)
    return header(index, "torch.FloatStorage") + longs(len(values), width=width) + elements


def float_tensor(index, values, width=8):
    layout = ints(1) + longs(len(values), 1, 1, width=width)
    return header(index, "torch.FloatTensor") + layout + float_storage(index + 1, values, width)


def ascii_storage(name, count, elements):
    return b"4\n1\n3\nV 1\n%d\n%s\n%d\n%s\n" % (len(name), name, count, elements)


def pickle_stream(body):
    """A PyTorch checkpoint without storages, around a ready-made pickle."""
    head = (0x1950A86A20F9469CFC6C, 1001, {})
    return b"".join(pickle.dumps(part, 2) for part in head) + body + pickle.dumps([], 2)


def assert_same(left, right):
    """Equal contents, with the same tables and objects shared on both sides."""
    pending, partners = [(left, right)], {}
    while pending:
        a, b = pending.pop()
        assert type(a) is type(b)
        if isinstance(a, int | float | str | bytes | None):
            assert repr(a) == repr(b)
        elif id(a) in partners:
            assert partners[id(a)] is b
        else:
            partners[id(a)] = b
            pending.extend(zip(_parts(a), _parts(b), strict=True))


def _parts(value):
    if isinstance(value, torch.Tensor):
        corner = value[(slice(100),) * value.dim()]
        return [str(value.dtype), repr(value.shape), is_storage(value), repr(corner.tolist())]
    if isinstance(value, TorchObject):
        return [value.typename, value.version, value.fields, value.extras]
    if isinstance(value, LuaFunction):
        return [value.bytecode, value.named_upvalues, value.upvalues]
    if isinstance(value, IdentityKey):
        return [value.value]
    return [*value, *value.values()] if isinstance(value, dict) else value
