"""Since PyTorch 0.4, `type(x)` is `torch.Tensor` whatever the dtype and device of `x`."""

from collections.abc import Iterator

from migrate.codemods.changes import Change
from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.registry import Example, if_old, rule


@rule(
    "NUM012",
    Example("out = type(x.double())(2, 3)", "out = x.double().new(2, 3)"),
    when=if_old,
    prefilter=("type",),
)
def check(file: File) -> Iterator[Match]:
    """`type(x)(...)`, which made a tensor like `x` and now makes a float tensor on the CPU."""
    for call, _ in (
        file.calls("builtins.type") if file.torch.predates(Change.TENSOR_TYPE) is not False else ()
    ):
        if (
            len(call.args) == 1
            and file.module.call_of(call)
            and file.value(call.args[0]).is_always_tensor
        ):
            edit = file.replace(call, f"{file.atom(call.args[0])}.new")
            yield Match(call, "`type(x)` no longer carries the dtype and device.", [edit])
