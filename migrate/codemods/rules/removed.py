"""Functions that are gone, and whose successors, if any, behave differently."""

from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.registry import Example, always, rule

_FUNCTIONS = {
    "pstrf": "Torch has no pivoted Cholesky; try `scipy.linalg.lapack.dpstrf`.",
    "reinforce": "With `torch.distributions`, the loss is `-d.log_prob(action) * reward`.",
}
_NAMES = {
    "torch.autograd.StochasticFunction": _FUNCTIONS["reinforce"],
    "torch.autograd.stochastic_function.StochasticFunction": _FUNCTIONS["reinforce"],
    "torch.autograd.function.NestedIOFunction": "Flatten the inputs and write a static Function.",
    "torch.autograd.NestedIOFunction": "Flatten the inputs and write a static Function.",
}


@rule(
    "EXT005",
    Example("factor, pivots = torch.pstrf(gram)"),
    when=always,
    prefilter=(*_FUNCTIONS, *(name.rpartition(".")[2] for name in _NAMES)),
)
def check(file: File) -> Iterator[Match]:
    """Removed functions without an exact counterpart: `pstrf`, `reinforce` and others."""
    for operation in file.operations(*_FUNCTIONS):
        yield Match(operation.call, f"`{operation.name}` is gone. {_FUNCTIONS[operation.name]}")
    for node, name in file.references(*_NAMES):
        if not file.module.attribute_of(node):
            yield Match(node, f"`{name}` is gone. {_NAMES[name]}")
