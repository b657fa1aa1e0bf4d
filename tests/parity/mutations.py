"""Edits to converted code: careless ones, and rewrites that compute the same."""

import ast
import re

# A pattern, and what a slip would put in its place.
SLIPS = [
    (r", ceil_mode=True", ""),
    (r"(Pool\dd\(kernel_size=\d, stride=\d)\)", r"\1, ceil_mode=True)"),
    (r"nn\.MaxPool(\d)d\(", r"nn.AvgPool\1d("),
    (r"nn\.AvgPool(\d)d\(", r"nn.MaxPool\1d("),
    (r"(nn\.AvgPool\dd\(.*padding=\d)", r"\1, count_include_pad=False"),
    (r"(nn\.Conv\dd\(.*padding=\d)", r"\1, padding_mode='replicate'"),
    (r"(nn\.Conv2d\(.*kernel_size=3,.* padding=)1", r"\g<1>2, dilation=2"),
    (r"nn\.ReflectionPad", "nn.ReplicationPad"),
    (r"nn\.ReLU\(", "nn.ReLU6("),
    (r"nn\.ReLU\(", "nn.LeakyReLU("),
    (r"nn\.ReLU\(", "nn.ELU("),
    (r"nn\.LeakyReLU\(0\.2", "nn.LeakyReLU(0.1"),
    (r"nn\.Tanh\(", "nn.Hardtanh("),
    (r"nn\.Sigmoid\(", "nn.Hardsigmoid("),
    (r"(nn\.BatchNorm\dd\(\w+)\)", r"\1, eps=1e-3)"),
    (r"nn\.LogSoftmax", "nn.Softmax"),
    (r"nn\.Flatten\(\)", "Calling(lambda x: x.flatten(1).squeeze())"),
    (r"nn\.Flatten\(\)", "Calling(lambda x: x.reshape(2, -1))"),
    (r"nn\.Flatten\(\)", "Calling(lambda x: x.mT.flatten(1))"),
    (r"torch\.tanh\(", "torch.nn.functional.hardtanh("),
    (r"torch\.sigmoid\(", "torch.nn.functional.hardsigmoid("),
    (r"torch\.sigmoid\(", "torch.tanh("),
    (r"\.max\(dim=(\d)\)\.values", r".mean(dim=\1)"),
    (r"\.long\(\) - 1", ".long().clamp(min=2) - 1"),
    (r"x\.size\(0\)", "2"),
    (r"dim=1\b", "dim=0"),
    (r"\[(\w+), (\w+)(?=[],])", r"[\2, \1"),
    (r"(?<=[)\w]) \+ (?=\w)", " - "),
    (r"(?<=[)\w]) \+ (?=\w)", " + 0.98 * "),
    (r"self\.(?:relu|bn|norm|dropout|prelu|leaky_relu)\w*\(", "("),
    (r"self\.(?:relu|bn|norm)\w*\((\w+)\)", r"\g<0>.clamp(max=20)"),
    (r"self\.(conv\w*)\((\w+)\)", r"self.\1(\2.flip(-1)).flip(-1)"),
    (r"self\.(conv\w*)\((\w+)\)", r"self.\1(\2.half().float())"),
]

# What the edits call by name. The layers compute the same as their parents, with other roundings.
EQUIVALENTS = """
import torch
from torch import nn


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


class FlippedConv2d(nn.Conv2d):
    def forward(self, x):
        if self.groups > 1:
            return super().forward(x)
        return self._conv_forward(x.flip(-3), self.weight.flip(1), self.bias)


class SummedLinear(nn.Linear):
    def forward(self, x):
        y = (x.unsqueeze(-2) * self.weight).sum(-1)
        return y if self.bias is None else y + self.bias


class SpeltOutBatchNorm2d(nn.BatchNorm2d):
    def forward(self, x):
        y = (x.movedim(1, -1) - self.running_mean) / (self.running_var + self.eps).sqrt()
        return (y * self.weight + self.bias if self.affine else y).movedim(-1, 1)


def sigmoid_by_tanh(x):
    return torch.tanh(x / 2) / 2 + 0.5
"""

REWRITES = [
    (r"nn\.Conv2d\(", "FlippedConv2d("),
    (r"nn\.Linear\(", "SummedLinear("),
    (r"nn\.BatchNorm2d\(", "SpeltOutBatchNorm2d("),
    (r"torch\.sigmoid\(", "sigmoid_by_tanh("),
    (r"nn\.ReLU\((inplace=True)?\)", "Calling(lambda x: x * (x > 0))"),
    (r"nn\.Flatten\(\)", "Calling(lambda x: x.reshape(len(x), -1))"),
    (r"(\w+\(\w+\)) \+ (\w+)\)", r"\1.add(\2))"),
    (r"return model\.eval\(\)", "return model.eval().to(memory_format=torch.channels_last)"),
]


def careless_edits(source):
    """Each slip at each place where it fits, in one list for each kind, as (line, source)."""
    # The docstring at the top is no code.
    start = source.index("\nclass ")
    for pattern, replacement in SLIPS:
        edits = []
        for match in re.compile(pattern).finditer(source, start):
            before = source[: match.start()] + match.expand(replacement)
            edited = before + source[match.end() :]
            line = edited.splitlines()[before.count("\n")].strip()
            edits.append((line, _with_equivalents(edited)))
        if edits:
            yield edits


def harmless_rewrites(source):
    """Each rewrite at all its places at once, as (pattern, source)."""
    for pattern, replacement in REWRITES:
        edited, count = re.subn(pattern, replacement, source)
        # In torch 2.13, instance_norm of one image gets a channels-last gradient wrong.
        is_unfit = "Conv2d" not in source or "InstanceNorm" in source
        if count and not ("channels_last" in replacement and is_unfit):
            yield pattern, _with_equivalents(edited)


def _with_equivalents(source):
    docstring = ast.parse(source).body[0]
    lines = source.splitlines(keepends=True)
    return "".join([*lines[: docstring.end_lineno], EQUIVALENTS, *lines[docstring.end_lineno :]])
