"""Large Torch7 files to time the reader on."""

import struct
from pathlib import Path

import torch

import migrate
from migrate.loaders.objects import TorchObject

VGG19_CHANNELS = [3] + [64] * 2 + [128] * 2 + [256] * 4 + [512] * 8


def vgg19_with_gradients(path: Path) -> None:
    def layer(typename: str, *shape: int) -> TorchObject:
        shapes = {"weight": shape, "gradWeight": shape, "bias": shape[:1], "gradBias": shape[:1]}
        return TorchObject(typename, {name: torch.ones(size) for name, size in shapes.items()})

    widths = zip(VGG19_CHANNELS[1:], VGG19_CHANNELS, strict=False)
    modules = [layer("nn.SpatialConvolution", *pair, 3, 3) for pair in widths]
    modules += [layer("nn.Linear", *pair) for pair in ((4096, 25088), (4096, 4096), (1000, 4096))]
    migrate.save(path, TorchObject("nn.Sequential", {"modules": modules}))


def vocabulary(path: Path, entries: int) -> None:
    words = [f"word{n}" for n in range(entries // 2)]
    ids = {word: n for n, word in enumerate(words, 1)}
    migrate.save(path, {"word_to_id": ids, "id_to_word": words})


def small_tensors(path: Path, count: int) -> None:
    """A list of 4 x 4 tensors, packed directly: a million real ones would take a gigabyte."""

    def header(index: int, name: bytes) -> bytes:
        return struct.pack("<iii3si", 4, index, 3, b"V 1", len(name)) + name

    with path.open("wb") as file:
        file.write(struct.pack("<3i", 3, 1, count))
        for n in range(1, count + 1):
            file.write(struct.pack("<id", 1, n))
            file.write(header(2 * n, b"torch.FloatTensor") + struct.pack("<i5q", 2, 4, 4, 4, 1, 1))
            file.write(header(2 * n + 1, b"torch.FloatStorage"))
            file.write(struct.pack("<q16f", 16, *[n] * 16))


def ascii_floats(path: Path, megabytes: int) -> None:
    """One float storage, on one line."""
    block = torch.randn(82_000, generator=torch.Generator().manual_seed(0)).tolist()
    text = b" ".join(b"%.9g" % number for number in block)
    with path.open("wb") as file:
        file.write(b"4\n1\n3\nV 1\n18\ntorch.FloatStorage\n%d\n" % (len(block) * megabytes))
        for left in reversed(range(megabytes)):
            file.write(text + (b" " if left else b"\n"))
