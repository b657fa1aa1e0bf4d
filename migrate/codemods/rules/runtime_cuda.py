"""Kernels compiled at run time get raw pointers, which no rewrite can check."""

from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.registry import Example, rule, unless_current

_COMPILERS = ("cupy", "pynvrtc", "pycuda", "skcuda")


@rule(
    "EXT006",
    Example("from pynvrtc.compiler import Program"),
    when=unless_current,
    prefilter=_COMPILERS,
)
def check(file: File) -> Iterator[Match]:
    """CUDA kernels compiled at run time, through cupy, pynvrtc or pycuda.

    They may still work. Check them on a GPU: inputs and gradients are contiguous less often now.
    """
    found = [(node, name) for node, name in file.imported() if name.partition(".")[0] in _COMPILERS]
    for node, name in found[:1] if file.project.mentions("torch") else ():
        advice = "Check it on a GPU, and make its inputs and gradients contiguous."
        yield Match(
            node, f"CUDA code that runs through `{name.partition('.')[0]}` is not ported. {advice}"
        )
