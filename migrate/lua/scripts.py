"""Runs a script that defines a model, and gives the model as a file would have held it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from migrate.errors import MigrateError
from migrate.loaders.objects import TorchObject
from migrate.loaders.tensor_files import load_tensors
from migrate.lua.contents import contents
from migrate.lua.index import code_of
from migrate.lua.repo import Repo
from migrate.support.files import StrPath

UNTRAINED = "It is untrained: its weights are those that the script drew."


@dataclass
class Script:
    repo: Repo
    machine: int
    # None if the script gave a function, which the machine then holds.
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
    arguments: Sequence[str] = (),
) -> Script:
    """Without `roots`, the script may load what lies in its own folder."""
    if not path.is_file():
        raise MigrateError(f"{path}: no such file. Give the script that defines the model.")
    flat = None if weights is None else _flat_vector(weights)
    repo = Repo([*(roots or [path.resolve().parent]), path], classes={})
    seed = int(torch.randint(2**31, ()))
    for precise in (False, True):  # a function is held to its translation in float64
        script = Script(repo, repo.open({}, torch.float64, precise, seed))
        report = _ask(script, path, "script", str(path.resolve()), list(arguments), key)
        _check_outcome(script, path, key, report)
        if not report["is_function"]:
            break
    else:
        if flat is not None:
            raise MigrateError(f"{path}: it returns a function, which has no weights. Give none.")
        return script
    answer = _ask(script, path, "model", flat)
    script.model = answer["model"]
    repo.classes = {name: Path(file) for name, file in answer["classes"].items()}
    if flat is None:
        script.notes.append(UNTRAINED)
    elif answer["count"] != len(flat):
        raise MigrateError(
            f"{_label(weights)}: it has {len(flat):,} values, and the model of {path} has "
            f"{answer['count']:,} parameters. Give the script the options that it was trained with."
        )
    elif any(steps[-1:] == ("running_mean",) for steps, _ in contents(script.model)):
        script.notes.append(
            "A flat vector has no batch-norm statistics, so they are 0 and 1. Estimate them on "
            "data in training mode before you evaluate."
        )
    return script


def _ask(script: Script, path: Path, action: str, *arguments: Any) -> Any:
    return script.repo.process.request(str(path), action, script.machine, *arguments)


def _label(weights: Any) -> str:
    return "the weights" if isinstance(weights, Tensor) else str(weights)


def _flat_vector(weights: StrPath | Tensor) -> Tensor:
    value = weights if isinstance(weights, Tensor) else load_tensors(weights)
    if isinstance(value, dict) and len(value) == 1:
        [value] = value.values()
    if not (isinstance(value, Tensor) and value.dim() == 1 and value.is_floating_point()):
        raise MigrateError(
            f"{_label(weights)}: it is not a flat vector. Give what getParameters() returned, "
            "or convert the saved model itself."
        )
    return value.detach().to(torch.promote_types(value.dtype, torch.float32))


def _check_outcome(script: Script, path: Path, key: str | None, report: dict[str, Any]) -> None:
    failure = (
        f"{report.get('place', path)}: {report['cause']}".rstrip(".") if "cause" in report else ""
    )
    missing = report.get("missing", "")
    lacks_class = bool(missing) and f"'{missing.rpartition('.')[2]}' (a nil value)" in failure
    if lacks_class:
        failure = f"{report['place']}: neither the sandbox nor the script defines {missing}"
    is_found = report["is_layer"] or (report["is_function"] and not failure)
    if (
        is_found
        and failure
        and (lacks_class or report.get("is_refusal") or _is_unfinished(path, key, report))
    ):
        raise MigrateError(f"{failure}. The script stopped before it had finished {key}.")
    if is_found:
        script.notes += [f"{key} is as it was when the script failed, at {failure}."] * bool(
            failure
        )
        return
    lines = [f"  {name}  {typename}" for name, typename in sorted(report["models"].items())]
    choices = "\n".join(["Choose one of the models that it made with --key:", *lines[:20]])
    if failure:
        advice = "Correct it, or add the folder of what it lacks with --lua."
        raise MigrateError(f"{failure}. {choices if lines else advice}")
    wanted = f"it has no model called {key!r}" if key else "it does not return one model"
    advice = "Make it `return` the model, or call the function that builds it in a script of yours."
    raise MigrateError(f"{path}: {wanted}. {choices if lines else advice}")


def _is_unfinished(path: Path, key: str | None, report: dict[str, Any]) -> bool:
    """Whether the lines that did not run would have added or removed layers."""
    rest = "\n".join(code_of(path).split("\n")[report.get("line", 1) - 1 :])
    return bool(re.search(rf"(?<![\w.]){re.escape(key or '')}\s*:\s*(add|insert|remove)\b", rest))
