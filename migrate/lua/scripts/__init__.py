"""Runs a script that defines a model, and gives the model as a file would have held it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

import torch
from torch import Tensor

from migrate.errors import MigrateError
from migrate.loaders.keys import entries
from migrate.loaders.objects import TorchObject
from migrate.lua.contents import as_list, contents
from migrate.lua.given import Given
from migrate.lua.remarks import unset_advice
from migrate.lua.remote import open_order
from migrate.lua.repo import Repo
from migrate.lua.scripts.completeness import Frame, Rest
from migrate.lua.scripts.flat_weights import SavedVectors
from migrate.support.files import StrPath
from migrate.support.text import listed

UNTRAINED = "It is untrained: its weights are those that the script drew."
_SUMS = ("gradWeight", "gradBias")


class _Frame(TypedDict):
    file: str
    line: int
    first: int


class _Failure(TypedDict, total=False):
    place: str
    cause: str
    frames: list[_Frame]
    is_training: bool
    is_refusal: bool
    # A global that was nil on the line that failed.
    unset: str


class _Report(TypedDict, total=False):
    is_layer: bool
    is_function: bool
    # Whether that function has made a layer, or has shown that it takes settings.
    has_built: bool
    # What --key could name: models with their classes, and functions.
    models: dict[str, str]
    functions: list[str]
    # The settings that the script has replaced with its own.
    overruled: list[str]
    failure: _Failure
    handles: dict[str, list[str]]


class _Made(TypedDict):
    model: TorchObject
    classes: dict[str, str]
    patches: dict[str, str]
    globals: dict[str, object]
    norms: list[TorchObject]
    # The fields of the script's plain tables, and whether it has run the model.
    options: dict[str, object]
    has_run: bool


@dataclass
class Script:
    repo: Repo
    machine: int
    # None if the script gave a function over tensors, which the machine then holds.
    model: TorchObject | None = None
    notes: list[str] = field(default_factory=list)

    def layers(self, path: Path) -> TorchObject:
        if self.model is None:
            raise MigrateError(
                f"{path}: it returns a function. `migrate convert` translates those."
            )
        return self.model


def run_script(
    path: Path,
    roots: Sequence[Path],
    key: str | None = None,
    weights: StrPath | Tensor | None = None,
    given: Given | None = None,
) -> Script:
    """Without `roots`, the script may load what lies in its own folder."""
    if not path.is_file():
        raise MigrateError(f"{path}: no such file. Give the script that defines the model.")
    folders = [root for root in roots if not root.is_file()] or [path.resolve().parent]
    repo = Repo([*folders, *filter(Path.is_file, roots), path], given, classes={})
    vectors = None if weights is None else SavedVectors.read(weights, repo.given.weights_key)
    seed = int(torch.randint(2**31, ()))
    run = _Run(repo, path, key, seed)
    if run.gave_a_function_of_tensors():
        if vectors is not None:
            raise MigrateError(f"{path}: it returns a function, which has no weights. Give none.")
        repo.remarks.forget()
        # It is held to its translation in float64. That walks names forwards, so their order shows.
        again = _Run(repo, path, key, seed, is_for_function=True, is_reversed=True)
        return Script(repo, again.machine)
    notes = run.check()
    made = run.model(vectors)
    if repo.remarks.open_orders():
        if _difference(made, _Run(repo, path, key, seed, is_reversed=True), vectors) is not None:
            raise MigrateError(f"{path}: {open_order(repo)}")
        repo.remarks.forget("order")
    if vectors is not None:
        notes += _check_draws(made, _Run(repo, path, key, seed + 1), vectors, path)
        notes += vectors.other_options(made["options"])
        repo.remarks.forget("order")
    repo.classes = {name: Path(file) for name, file in made["classes"].items()}
    repo.script_globals = made["globals"]
    repo.known_patches = {name: Path(file) for name, file in made["patches"].items()}
    if vectors is None:
        notes.append(UNTRAINED)
    elif made["norms"]:
        notes.append(vectors.fill_statistics(made["norms"]))
    return Script(repo, run.machine, made["model"], list(map(repo.index.shortened, notes)))


class _Run:
    """One run of a script, in a Lua state of its own."""

    def __init__(
        self,
        repo: Repo,
        path: Path,
        key: str | None,
        seed: int,
        *,
        is_for_function: bool = False,
        is_reversed: bool = False,
    ) -> None:
        self._repo, self._path, self._key = repo, path, key
        self.machine = repo.open({}, torch.float64, is_for_function, seed, is_reversed=is_reversed)
        self.report: _Report = repo.process.request(
            str(path), "script", self.machine, str(path.resolve()), key, not is_for_function
        )

    def gave_a_function_of_tensors(self) -> bool:
        """A function is first called with the settings. If it makes no layer, it is for tensors."""
        return bool(self.report.get("is_function")) and not self.report.get("has_built")

    def model(self, vectors: SavedVectors | None) -> _Made:
        request, name = self._repo.process.request, str(self._path)
        flat = vectors and vectors.flat(request(name, "count", self.machine), self._path)
        made: _Made = request(name, "model", self.machine, flat)
        request(name, "close", self.machine)
        return made

    def check(self) -> list[str]:
        """Raise an error unless the run has made a whole model. Otherwise give any note."""
        report, failure = self.report, self.report.get("failure")
        if report["overruled"]:
            raise MigrateError(
                f"{self._path}: it sets {listed(report['overruled'])} itself, so --set has no "
                "effect. Give the script's own options after `--`, or with --env."
            )
        if not report["is_layer"]:
            if failure is not None and "unset" in failure:
                self._repo.remarks.forget("unset")  # the cause names the one that matters
            raise MigrateError("\n".join([self._why_none().strip(), *self._repo.remarks.notes()]))
        if failure is None:
            return []
        frames = [Frame(Path(x["file"]), x["line"], x["first"]) for x in failure["frames"]]
        parts, holders, files = (
            list(map(str, as_list(report["handles"][x]))) for x in ("parts", "holders", "files")
        )
        rest = Rest(self._repo.index, self._key or "", parts, holders, list(map(Path, files)))
        is_training = failure.get("is_training", False)
        if place := rest.first_change(frames, is_training=is_training):
            raise MigrateError(
                f"{self._described(failure)}. The script stopped before it had finished "
                f"{self._key}, which {place} may still change. Let it get that far, or end a copy "
                f"of it with `return {self._key}` where the model is whole."
            )
        if is_training:
            return [f"{self._key} is as it was when training began, at {failure.get('place')}."]
        return [f"{self._key} is as it was when the script stopped, at {self._described(failure)}."]

    def _described(self, failure: _Failure) -> str:
        text = f"{failure.get('place', self._path)}: {failure['cause']}".rstrip(".")
        return f"{text}. {unset_advice(failure['unset'])}" if "unset" in failure else text

    def _why_none(self) -> str:
        report, failure = self.report, self.report.get("failure")
        lines = [f"  {name}  {typename}" for name, typename in sorted(report["models"].items())]
        lines += [f"  {name}  a function" for name in sorted(report["functions"])]
        when = "If one of these is whole by then, choose it" if failure else "Choose one"
        choices = "\n".join([f"{when} with --key:", *lines[:20], ""])
        if failure is not None and not failure.get("is_training"):
            advice = "Correct it, or add the folder of what it lacks with --lua."
            has_advice = "unset" in failure or failure.get("is_refusal")
            return (
                f"{self._described(failure)}. {choices if lines else '' if has_advice else advice}"
            )
        wanted = f"it has no model called {self._key!r}"
        wanted = wanted if self._key else "it does not return one model"
        advice = "Make it `return` the model, or the function that builds it."
        return f"{self._path}: {wanted}. {choices if lines else advice}"


def _check_draws(made: _Made, again: _Run, vectors: SavedVectors, path: Path) -> list[str]:
    """What a script draws without a seed, and the vector does not hold, is not the author's."""
    place = _difference(made, again, vectors)
    if place is None:
        return []
    cause = f"`{place}` is drawn anew in each run, and is not among the weights"
    if made["has_run"] and not place.endswith("connTable"):
        return [f"The model's {cause}. That does no harm if a trial pass has left it there."]
    raise MigrateError(
        f"{path}: the model's {cause}. Add the author's `torch.manualSeed`, or convert a model "
        "that Torch7 saved."
    )


def _difference(made: _Made, again: _Run, vectors: SavedVectors | None) -> str | None:
    """The first field in which another run's model differs, but for weights that were drawn."""
    if not again.report["is_layer"]:
        return "the model"
    first, second = (dict(contents(x["model"])) for x in (made, again.model(vectors)))
    ignored = _SUMS if vectors is not None else (*_SUMS, "weight", "bias")
    for steps in sorted(
        {*first, *second}, key=lambda x: (x[-1:] != ("connTable",), len(x), str(x))
    ):
        x, y = first.get(steps), second.get(steps)
        if isinstance(x, Tensor) and isinstance(y, Tensor):
            is_same = x.shape == y.shape and (
                steps[-1] in ignored or x.nan_to_num().equal(y.nan_to_num())
            )
        else:
            is_same = type(x) is type(y) and _own_values(x) == _own_values(y)
        if not is_same:
            return ".".join(map(str, steps)) or "the model"
    return None


def _own_values(value: object) -> object:
    """The class of an object, and its numbers, texts and truths."""
    plain = [(key, repr(x)) for key, x in entries(value) if isinstance(x, int | float | str)]
    return getattr(value, "typename", None), plain
