"""A file's `#include` lines, and the place for another one or for a helper function."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from migrate.codemods.editing.spans import Edit
from migrate.codemods.native.code import TOP, Code, Conditions

ATEN = "ATen/ATen.h"
CUDA_CONTEXT = "ATen/cuda/CUDAContext.h"
CUDA_EXCEPTION = "c10/cuda/CUDAException.h"

_BRING_THE_CONTEXT = (CUDA_CONTEXT, "ATen/cuda/CUDAApplyUtils.cuh", "THC/THC.h")
_BRING_ATEN = (ATEN, "torch/extension.h", "torch/torch.h", "torch/all.h", "torch/script.h")
_BROUGHT_BY = {
    ATEN: (*_BRING_ATEN, "torch/types.h", "torch/serialize/tensor.h"),
    CUDA_CONTEXT: _BRING_THE_CONTEXT,
    CUDA_EXCEPTION: (CUDA_EXCEPTION, *_BRING_THE_CONTEXT),
}


@dataclass(frozen=True)
class Include:
    header: str
    directive: range
    name: range  # with its quotes or angle brackets


@dataclass(frozen=True)
class Need:
    """What has to stand above each use of a word."""

    word: str
    header: str = ""
    helper: str = ""  # the code that defines the word


def providers(header: str) -> tuple[str, ...]:
    """The header, and the usual ones that include it."""
    return _BROUGHT_BY.get(header, (header,))


def includes_of(code: Code) -> list[Include]:
    names = ((d, d[2:-1]) for d in code.directives if code.word(d.start + 1) == "include")
    return [Include(code.source(name)[1:-1], directive, name) for directive, name in names if name]


def covers(outer: Conditions, inner: Conditions) -> bool:
    """Whether what is under `outer` is compiled whenever what is under `inner` is."""
    return inner[: len(outer)] == outer


def supply(code: Code, needs: Iterable[Need]) -> list[Edit]:
    """Add the headers and helpers that are missing, under the `#if` of the code that uses them.

    So a file that is also built for the CPU alone gets CUDA's headers only where it has CUDA.
    """
    includes = includes_of(code)
    added: dict[int, str] = {}
    met: dict[str, list[Conditions]] = {}
    for need in sorted(needs, key=lambda need: (bool(need.helper), need.header, need.word)):
        text = need.helper or f"#include <{need.header}>"
        given = [i.directive.start for i in includes if i.header in providers(need.header)]
        if need.helper:
            given = [p for p in code.named(need.word) if code.word(p - 1) == "void"]
        for use in code.named(need.word):
            wanted = code.conditions[use]
            above = [*(code.conditions[p] for p in given if p <= use), *met.get(text, ())]
            if any(covers(conditions, wanted) for conditions in above):
                continue
            met.setdefault(text, []).append(wanted)
            offset, held = _place_above(code, use)
            lines = [line for group in wanted[len(held) :] for line in group]
            lines += [text, *["#endif"] * (len(wanted) - len(held))]
            gap = "\n" if need.helper else ""
            added[offset] = added.get(offset, "") + gap + "".join(f"\n{line}" for line in lines)
    return [
        Edit(offset, offset, text if offset else text.lstrip("\n") + "\n")
        for offset, text in added.items()
    ]


def _place_above(code: Code, use: int) -> tuple[int, Conditions]:
    """Where a new line can go for a use, and the conditions that hold there.

    That is after the file's first run of includes, and after any macro that the use's `#if` tests.
    """
    wanted = code.conditions[use]
    tested = {word for group in wanted for line in group for word in re.findall(r"\w+", line)}
    offset, held = 0, Conditions()
    previous_end, is_in_first_run, is_due = 0, True, False
    for directive in code.directives:
        if directive.stop > use:
            break
        is_in_first_run &= not offset or directive.start == previous_end
        keyword, name = code.word(directive.start + 1), code.word(directive.start + 2)
        is_due |= keyword == "define" and name in tested
        is_include = keyword == "include" or (keyword, name) == ("pragma", "once")
        conditions = code.conditions[directive.start]
        is_seen = code.parent[directive.start] == TOP and covers(conditions, wanted)
        if is_seen and (is_due or (is_include and is_in_first_run and covers(held, conditions))):
            offset, held, is_due = code.tokens[directive[-1]].end, conditions, False
        previous_end = directive.stop
    return offset, held
