"""Decides which PyTorch and Python each file was written for: by option, pin or the code."""

import ast
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from migrate.codemods import settings, versions
from migrate.codemods.context import File
from migrate.codemods.functions.classes import defines_old_function
from migrate.codemods.index.project import Project
from migrate.codemods.python2 import decision
from migrate.codemods.scalar_reads import scalar_reads
from migrate.codemods.settings import Settings
from migrate.codemods.source import Source
from migrate.codemods.versions import END_OF_EARLY, Age, Python, Release, TorchVersion
from migrate.errors import MigrateError

# A name stands for itself, and for everything inside it if it ends with a dot.
_GONE_IN = {
    "1.0": "torch.utils.ffi. torch.legacy. torch.utils.serialization.load_lua "
    "torch.utils.serialization.read_lua_file.",
    "1.2": "torch.gesv torch.potrf torch.potrs torch.trtrs torch.pstrf torch.btrifact",
    "1.3": "torch._thnn.",
}
_NEW_IN = {
    "0.2": "torch.nn.Upsample torch.nn.functional.upsample torch.optim.lr_scheduler. keepdim=",
    "0.4": "torch.no_grad torch.set_grad_enabled torch.device torch.tensor .item .requires_grad_",
    "0.4.1": "torch.nn.functional.interpolate torch.as_tensor",
    "1.2": "torch.bool .bool torch.optim.AdamW torch.nn.Flatten torch.utils.tensorboard.",
    "1.5": (
        "torch.inference_mode torch.autocast torch.compile torch.amp. torch.cuda.amp. torch.fx. "
        "torch.linalg. torch.special. torch.func. torch.vmap torch.nn.SiLU torch.backends.mps. "
        "torch.nn.functional.silu torch.nn.functional.scaled_dot_product_attention "
        "torch.serialization.add_safe_globals set_to_none= rounding_mode= weights_only="
    ),
}
_CLUE_WORDS = {"Variable", "volatile", "retain_variables", "Function", "InplaceFunction"} | {
    re.findall(r"\w+", name)[-1]
    for names in (*_GONE_IN.values(), *_NEW_IN.values())
    for name in names.split()
}
_MAY_READ_SCALAR = re.compile(r"\bdata\b")


@dataclass(frozen=True, order=True)
class Clue:
    release: Release
    what: str


@dataclass
class Clues:
    oldest: list[Clue]
    newest: list[Clue]
    hints: list[Clue]  # like `newest`, but any sign of a later release outweighs them
    wraps_in_variable: bool


@dataclass
class Group:
    """Files that were written together: those under one pin, or one file of settings."""

    settings: Settings
    ages: dict[Path, Age]


def groups(project: Project, sources: list[Source], given: TorchVersion | None) -> list[Group]:
    @cache
    def home(folder: Path) -> Path:
        own = settings.read(folder)
        if own.options and folder != project.root:
            raise MigrateError(
                f"{os.path.relpath(own.path)}: `{own.options[0]}` holds for a whole project. "
                f"Move it to the settings in {os.path.relpath(project.root)}{os.sep}."
            )
        is_home = folder == project.root or own.tells_the_age or versions.from_pin(folder)
        return folder if is_home else home(folder.parent)

    by_home: dict[Path, list[Source]] = defaultdict(list)
    for source in sources:
        by_home[home(source.path.parent)].append(source)
    found = []
    for folder, members in by_home.items():
        if any(source.is_target for source in members):
            own = settings.read(folder)
            known = given or own.torch() or versions.from_pin(folder) or TorchVersion()
            is_settled = known.is_exact or bool(own.torch() and not given)
            ages = _detect(project, members, known, is_settled)
            ages = {s.path: _as_recorded(project, s, ages[s.path], own, given) for s in members}
            found.append(Group(own, ages))
    return found


def _as_recorded(
    project: Project, source: Source, age: Age, own: Settings, given: TorchVersion | None
) -> Age:
    torch = given or own.torch(source.path) or age.torch
    if not (recorded := own.python(source.path)) or source.was_python_2:
        return replace(age, torch=torch)
    # A file that was added later may be in a syntax that no rewrite produces.
    is_new = recorded[0] is not Python.THREE and decision.has_syntax_of_3(project, source)
    return Age(torch, Python.THREE) if is_new else Age(torch, *recorded)


def _detect(
    project: Project, sources: list[Source], known: TorchVersion, is_settled: bool
) -> dict[Path, Age]:
    """Notebooks come and go, so each is dated by itself, and none dates the files beside it."""
    words = () if is_settled else _CLUE_WORDS
    telling = {path for word in words for path in project.mentions(word)}
    # Not in workers: they would throw away the trees that the rules need next.
    clues = {
        s.path: _clues(project, s)
        for s in filter(_tells_the_age, sources)
        if s.history or s.path in telling or (not is_settled and _MAY_READ_SCALAR.search(s.text))
    }
    files = [source for source in sources if not source.notebook]
    shared = [clues[source.path] for source in files if source.path in clues]
    torch = known if is_settled else _narrowed(known, shared)
    pythons = decision.pythons(project, files, torch)
    ages = {path: Age(torch, python) for path, python in pythons.items()}
    for source in sources:
        if source.notebook:
            own = [clues[source.path]] if source.path in clues else []
            version = known if is_settled else _narrowed(known, own)
            if not (is_settled or version.is_current or (torch.is_current and version.is_old)):
                version = _narrowed(known, [*shared, *own])
            is_2 = source.notebook.python == 2 or decision.shows_python_2(project, source)
            ages[source.path] = Age(version, Python.TWO if is_2 else Python.THREE)
    return ages


def hides_age(source: Source, age: Age) -> bool:
    """Whether a later run might date the rewritten file otherwise."""
    if not source.is_changed:
        return False
    if age.torch.is_old or age.python is not Python.THREE:
        return True
    before = source.data.decode(source.encoding)
    has_new_clue = any(source.text.count(word) > before.count(word) for word in _CLUE_WORDS)
    return has_new_clue and not age.torch.is_current


def _tells_the_age(source: Source) -> bool:
    """A converted model or an ignored file, such as our recorder, is no part of the old code."""
    return not source.suppresses("any rule")


def _clues(project: Project, source: Source) -> Clues:
    file = File(project, project.module(source.path), {})
    place = os.path.relpath(source.path)
    used = _used_names(file)
    oldest = [
        Clue(versions.parse_release(release), f"`{name}` in {place}")
        for release, name in _among(_NEW_IN, used)
    ]
    newest = [
        Clue(versions.just_before(versions.parse_release(release)), f"{what} in {place}")
        for release, what in _dead_idioms(file, used)
    ]
    if source.history and "torch" in source.text:
        newest.append(Clue(versions.just_before(END_OF_EARLY), f"the syntax of {place}"))
    reads_loss = next(scalar_reads(file, by_name=True), None)
    hints = [Clue((0, 3, 99), f"`.data[0]` in {place}")] if reads_loss else []
    wraps = any(file.calls("torch.autograd.Variable"))
    return Clues(oldest, newest, hints, wraps)


def _used_names(file: File) -> set[str]:
    """Dotted names, `.method` for each method called, and `keyword=` for each keyword passed."""
    module = file.module
    used = {f"{keyword.arg}=" for keyword in module.nodes(ast.keyword)}
    used |= {f".{c.func.attr}" for c in module.nodes(ast.Call) if isinstance(c.func, ast.Attribute)}
    for alias in module.nodes(ast.alias):
        target = file.project.bound_by(module, alias)
        if isinstance(target, str) and target.startswith("torch"):
            used |= {target, alias.name}
            for node in module.named(alias.asname or alias.name.partition(".")[0]):
                dotted, inner = target, node
                while isinstance(outer := module.parent(inner), ast.Attribute):
                    dotted, inner = f"{dotted}.{outer.attr}", outer
                used.add(dotted)
    return used


def _among(table: dict[str, str], used: set[str]) -> Iterator[tuple[str, str]]:
    for release, names in table.items():
        for name in names.split():
            if name in used or (name[-1] == "." and any(f"{u}.".startswith(name) for u in used)):
                yield release, name.rstrip(".")


def _dead_idioms(file: File, used: set[str]) -> Iterator[tuple[str, str]]:
    yield from ((release, f"`{name}`") for release, name in _among(_GONE_IN, used))
    calls = file.calls("torch.autograd.Variable")
    if any(keyword.arg == "volatile" for call, _ in calls for keyword in call.keywords):
        yield "0.4", "`volatile=`"
    if "retain_variables=" in used:
        yield "0.4", "`retain_variables=`"
    if next(scalar_reads(file, by_name=False), None):
        yield "0.4", "`.data[0]`"
    if defines_old_function(file.project, file.module):
        yield "1.3", "an old-style Function"  # they have warned since then


def _narrowed(known: TorchVersion, clues: list[Clues]) -> TorchVersion:
    lower = max((c for found in clues for c in found.oldest), default=None, key=lambda c: c.release)
    oldest = max(known.oldest, lower.release) if lower else known.oldest
    oldest = min(oldest, known.newest)
    uppers = [clue for found in clues for clue in found.newest]
    uppers += [clue for found in clues for clue in found.hints if clue.release >= oldest]
    uppers.sort()
    newest = min([known.newest, *(clue.release for clue in uppers if clue.release >= oldest)])
    reasons = [known.reason] if known.is_given else []
    reasons += [lower.what] if lower and oldest > known.oldest else []
    reasons += [uppers[0].what] if uppers and uppers[0].release < known.newest else []
    if uppers and uppers[0].release < oldest:  # half ported, so either age may hold
        oldest = max(known.oldest, (*uppers[0].release[:2], 0))
    looks_old = bool(uppers) or any(found.wraps_in_variable for found in clues)
    if looks_old and not reasons:
        reasons = ["it uses `Variable`"]
    reason = " and ".join(reasons) or known.reason
    return replace(known, oldest=oldest, newest=newest, reason=reason, looks_old=looks_old)
