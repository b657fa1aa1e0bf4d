"""What the code itself shows of its age: names that came or went, and dead idioms."""

import ast
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from migrate.codemods import python2
from migrate.codemods.changes import Change
from migrate.codemods.context import File
from migrate.codemods.functions.classes import defines_old_function
from migrate.codemods.index.project import Project
from migrate.codemods.scalar_reads import scalar_reads
from migrate.codemods.source import Source
from migrate.codemods.versions import Release, just_before, parse_release

# A name stands for itself, and for everything inside it if it ends with a dot.
_GONE_IN = {
    Change.FFI.release: "torch.utils.ffi. torch.legacy. torch.utils.serialization.load_lua "
    "torch.utils.serialization.read_lua_file.",
    "1.2": "torch.gesv torch.potrf torch.potrs torch.trtrs torch.pstrf torch.btrifact",
    "1.3": "torch._thnn.",
}
# Current code may have these too, in a corner that never runs.
_GONE_LATER = {
    Change.FOURIER.release: "torch.rfft torch.irfft torch.ifft",
    Change.ZERO_GRADIENTS.release: "torch.autograd.gradcheck.zero_gradients",
    Change.LINEAR_ALGEBRA.release: "torch.solve torch.symeig torch.eig "
    "torch.lstsq torch.matrix_rank",
    Change.SIX.release: "torch._six.",
}
_NEW_IN = {
    "0.2": "torch.nn.Upsample torch.nn.functional.upsample torch.optim.lr_scheduler. keepdim=",
    "0.4": "torch.no_grad torch.set_grad_enabled torch.device torch.tensor .item .requires_grad_",
    "0.4.1": "torch.nn.functional.interpolate torch.as_tensor",
    "1.1": "torch.nn.Identity torch.nn.MultiheadAttention torch.nn.functional.one_hot torch.cdist",
    "1.2": "torch.bool .bool torch.optim.AdamW torch.nn.Flatten torch.utils.tensorboard. "
    "torch.nn.functional.gelu torch.nn.Transformer torch.nn.TransformerEncoder torch.bfloat16",
    "1.4": "torch.nn.GELU",
    "1.5": "torch.cuda.amp. torch.logical_and torch.logical_or torch.square torch.true_divide",
    "1.6": "torch.cuda.amp.autocast torch.nn.Hardswish torch.searchsorted torch.view_as_complex",
    "1.7": "torch.linalg. torch.nn.SiLU torch.nn.functional.silu torch.maximum torch.minimum "
    "torch.amax torch.clip torch.hstack torch.vstack torch.outer set_to_none=",
    "1.8": "torch.fx. torch.profiler. torch.nan_to_num torch.tile torch.nn.LazyLinear "
    "torch.use_deterministic_algorithms rounding_mode=",
    "1.9": "torch.inference_mode torch.special. torch.nn.Mish torch.nn.utils.parametrize.",
    "1.10": "torch.autocast torch.concat torch.optim.RAdam",
    "1.12": "torch.amp. torch.backends.mps. torch.set_float32_matmul_precision",
    "1.13": "weights_only=",
    "2.0": "torch.compile torch.func. torch.vmap torch.set_default_device torch.export. "
    "torch.nn.functional.scaled_dot_product_attention torch.nn.attention. torch.nn.RMSNorm "
    "torch.accelerator. torch.serialization.add_safe_globals",
}
WORDS = {"Variable", "volatile", "retain_variables", "Function", "InplaceFunction"} | {
    re.findall(r"\w+", name)[-1]
    for names in (*_GONE_IN.values(), *_GONE_LATER.values(), *_NEW_IN.values())
    for name in names.split()
}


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


def clues_in(project: Project, source: Source) -> Clues:
    file = File(project, project.module(source.path), {})
    place = os.path.relpath(source.path)

    def before(release: str, what: str) -> Clue:
        return Clue(just_before(parse_release(release)), f"{what} in {place}")

    used = _used_names(file)
    oldest = [
        Clue(parse_release(release), f"`{name}` in {place}")
        for release, name in _among(_NEW_IN, used)
    ]
    newest = [before(release, what) for release, what in _dead_idioms(file, used)]
    if source.history and "torch" in source.text:
        newest.append(before(Change.PYTHON_2.release, "the syntax"))
    hints = [
        before(release, f"`{name}`")
        for release, name in _among(_GONE_LATER, used)
        if _is_needed(file, name)
    ]
    if next(scalar_reads(file, by_name=True), None):
        hints.append(before(Change.SCALARS.release, "`.data[0]`"))
    wraps = any(file.calls("torch.autograd.Variable"))
    return Clues(oldest, newest, hints, wraps)


def _is_needed(file: File, name: str) -> bool:
    """False if the file has a way round it for other releases."""
    places = [node for node, used in file.imported() if f"{used}.".startswith(f"{name}.")]
    return not any(python2.is_guarded(file.module, node) for node in places)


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
        yield Change.VOLATILE.release, "`volatile=`"
    if "retain_variables=" in used:
        yield "0.4", "`retain_variables=`"
    if next(scalar_reads(file, by_name=False), None):
        yield Change.SCALARS.release, "`.data[0]`"
    if defines_old_function(file.project, file.module):
        yield "1.3", "an old-style Function"  # they have warned since then
