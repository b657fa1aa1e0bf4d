"""Since PyTorch 1.5 a result keeps the memory layout of its input."""

from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.registry import Example, if_old, rule


@rule(
    "API009",
    Example("hits = (ranked.t() == labels).view(-1)", "hits = (ranked.t() == labels).reshape(-1)"),
    when=if_old,
    prefilter=(".view",),
)
def check(file: File) -> Iterator[Match]:
    """`.view` on a result computed from a transposed tensor.

    Such a result used to be contiguous. `.reshape` gives the same view where there is one.
    """
    for call, method in file.method_calls("view", "view_as"):
        value = file.value(method.value)
        is_dtype = any(file.name(node) for node in call.args)
        if value.transposed and value.may_be_tensor and call.args and not is_dtype:
            edit = file.rename(method, method.attr.replace("view", "reshape"))
            yield Match(call, "This may no longer be contiguous, which `view` needs.", [edit])
