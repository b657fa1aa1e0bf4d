"""A `getParameters()` vector for a script's model, and the batch-norm statistics beside it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from migrate.errors import MigrateError
from migrate.loaders.objects import TorchObject
from migrate.loaders.tensor_files import load_tensors
from migrate.lua.contents import contents, tensors_in
from migrate.support.files import StrPath
from migrate.support.text import listed

NO_STATISTICS = (
    "A flat vector has no batch-norm statistics, so they are 0 and 1. Estimate them on data in "
    "training mode before you evaluate."
)
# Other vectors that a checkpoint holds: gradients, an optimiser's state, and statistics.
_NOT_WEIGHTS = re.compile(r"(?i)grad|dfdx|optim|momentum|mean|var")


@dataclass(frozen=True)
class SavedVectors:
    label: str
    # The vectors of floats in the file, by dotted key.
    vectors: dict[str, Tensor]
    key: str | None
    # The numbers, texts and truths in its tables, each with its dotted key.
    settings: list[tuple[str, int | float | str]]

    @staticmethod
    def read(weights: StrPath | Tensor, key: str | None) -> "SavedVectors":
        label = "the weights" if isinstance(weights, Tensor) else str(weights)
        value = weights if isinstance(weights, Tensor) else load_tensors(weights)
        found = [((), value)] if isinstance(value, Tensor) else tensors_in(value)
        vectors = {
            ".".join(map(str, steps)): x.detach().to(torch.promote_types(x.dtype, torch.float32))
            for steps, x in found
            if x.dim() == 1 and x.is_floating_point()
        }
        if not vectors:
            raise MigrateError(
                f"{label}: it is not a flat vector. Give what getParameters() returned, "
                "or convert the saved model itself."
            )
        if key is not None and key not in vectors:
            raise MigrateError(f"{label}: it has no vector {key!r}, but {listed(list(vectors))}.")
        settings = [
            (".".join(map(str, (*steps, name))), x)
            for steps, table in contents(value)
            if isinstance(table, dict)
            for name, x in table.items()
            if isinstance(x, int | float | str)
        ]
        return SavedVectors(label, vectors, key, settings)

    def other_options(self, options: dict[str, object]) -> list[str]:
        """A note if the file holds options that have other values in the script."""
        differing = [
            f"{key} = {saved!r} (here {options[name]!r})"
            for key, saved in self.settings
            if (name := key.rpartition(".")[2]) in options and options[name] != saved
        ]
        if not differing:
            return []
        return [
            f"The vector was saved with other options: {', '.join(differing)}. If they shape the "
            "model, give them to the script."
        ]

    def flat(self, count: int, script: StrPath) -> Tensor:
        """The one vector that has a value for each of the model's parameters."""
        keys = list(self.vectors) if self.key is None else [self.key]
        fitting = [key for key in keys if len(self.vectors[key]) == count]
        if not fitting:
            longest = max(len(self.vectors[key]) for key in keys)
            raise MigrateError(
                f"{self.label}: it has {longest:,} values, and the model of {script} has "
                f"{count:,} parameters. Give the script the options that it was trained with."
            )
        likely = [key for key in fitting if key == self.key or not _NOT_WEIGHTS.search(key)]
        if len(likely) != 1 and len(self.vectors) > 1:
            raise MigrateError(
                f"{self.label}: the weights may be {listed(fitting)}. Name one with --weights-key."
            )
        return self.vectors[(likely or fitting)[0]]

    def fill_statistics(self, norms: Sequence[TorchObject]) -> str:
        """Give the layers their running means and variances, in order, and say what was done."""
        sizes = [len(norm["running_mean"]) for norm in norms]
        means, variances = (self._statistics(word, sizes) for word in ("mean", "var"))
        pairs = [(means[name], variances[name]) for name in means if name in variances]
        if len(pairs) != 1:
            return NO_STATISTICS
        for field, (_, parts) in zip(("running_mean", "running_var"), pairs[0], strict=True):
            for norm, part in zip(norms, parts, strict=True):
                norm[field].copy_(part)
        (mean, _), (variance, _) = pairs[0]
        return f"The batch-norm statistics are `{mean}` and `{variance}`, beside the vector."

    def _statistics(self, word: str, sizes: list[int]) -> dict[str, tuple[str, list[Tensor]]]:
        """The lists of vectors, and joined vectors, that have this word in their keys and fit.

        Each has its key and a vector for each layer, and goes by that key without the word.
        """
        in_key = re.compile(
            rf"(?:^|(?<=[._])|(?<=[a-z])(?=[A-Z]))(?i:{word}(?:s|iances?)?)(?![a-z])"
        )
        groups: dict[str, list[tuple[list[int], Tensor]]] = {}
        for key, vector in self.vectors.items():
            if in_key.search(key):
                numbers = list(map(int, re.findall(r"\d+", key)))
                groups.setdefault(re.sub(r"\d+", "*", key), []).append((numbers, vector))
        found = {}
        for pattern, items in groups.items():
            parts = [vector for _, vector in sorted(items, key=lambda item: item[0])]
            if list(map(len, parts)) in (sizes, [sum(sizes)]):
                found[in_key.sub("", pattern)] = pattern, list(torch.cat(parts).split(sizes))
        return found
