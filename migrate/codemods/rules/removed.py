"""Functions that are gone, and whose successors, if any, behave differently."""

from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.registry import Example, always, rule

_FUNCTIONS = {
    "pstrf": "Torch has no pivoted Cholesky; try `scipy.linalg.lapack.dpstrf`.",
    "gels": "`torch.linalg.lstsq(A, b)` is close, but returns no residual rows.",
    "eig": "`torch.linalg.eig` is close, but returns complex numbers, not pairs.",
    "reinforce": "With `torch.distributions`, the loss is `-d.log_prob(action) * reward`.",
}
_NAMES = {
    "torch.lstsq": _FUNCTIONS["gels"],
    "torch.rfft": "`torch.fft.rfft` is close, but returns complex numbers, not pairs.",
    "torch.irfft": "`torch.fft.irfft` is close, but takes complex numbers, not pairs.",
    "torch.ifft": "`torch.fft.ifft` is close, but takes complex numbers, not pairs.",
    "torch.fft": "`torch.fft.fft` is close, but takes complex numbers, not pairs.",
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
    """Removed functions without an exact counterpart: `pstrf`, `gels`, `eig`, `reinforce`."""
    for operation in file.operations(*_FUNCTIONS):
        is_common = operation.name == "eig" and operation.is_method
        if not is_common or file.value(operation.tensor).is_tensor:
            yield Match(operation.call, f"`{operation.name}` is gone. {_FUNCTIONS[operation.name]}")
    for node, name in file.references(*_NAMES):
        if not file.module.attribute_of(node):
            yield Match(node, f"`{name}` is gone. {_NAMES[name]}")
