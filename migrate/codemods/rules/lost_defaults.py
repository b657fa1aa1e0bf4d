"""Arguments that had a default once, and are required now."""

from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.index.callers import bind
from migrate.codemods.registry import Example, always, rule


@rule(
    "API013",
    Example("ramp = torch.linspace(0, 1)", "ramp = torch.linspace(0, 1, steps=100)"),
    when=always,
    prefilter=("linspace", "logspace", "multinomial"),
)
def check(file: File) -> Iterator[Match]:
    """`linspace` and `logspace` without `steps`, and `multinomial` without a count."""
    for call, name in file.calls("torch.linspace", "torch.logspace"):
        bound = bind(call, ["start", "end", "steps", "base"])
        if bound and "steps" not in bound:
            yield Match(call, f"`{name}` took 100 steps.", [file.add_argument(call, "steps=100")])
    for operation in file.operations("multinomial") if file.torch.is_old else ():
        if not operation.arguments and not operation.call.keywords:
            edit = file.add_argument(operation.call, "1")
            yield Match(operation.call, "`multinomial` drew one sample.", [edit])
