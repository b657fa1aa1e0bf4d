"""Where Torch7's own gradient was wrong, so that a right port differs from its recording."""

from collections import Counter
from collections.abc import Iterable

from migrate.parity.capture.trace import Trace
from migrate.support.text import listed

_WRONG_GRADIENTS = {
    "nn.PairwiseDistance": "for a norm between 1 and 2 it leaves out a factor",
    "nn.SpatialDepthWiseConvolution": "with a multiplier above 1 its weight gradient is permuted",
    "nn.MaskZero": "it lets padding into the weight gradient of its last layer",
    "nn.CriterionTable": "it ignores the gradient that arrives",
    "nn.LinearWeightNorm": "it rescales gradients that it had accumulated before",
}
_ADVICE = (
    "The outputs are the same, so the port may be right: check it against the .t7, whose shims "
    "have the true gradient."
)


def known_bug_notes(typenames: Iterable[str]) -> list[str]:
    return [
        f"Torch7's own gradient of {name} has a known bug: {_WRONG_GRADIENTS[name]}. {_ADVICE}"
        for name in dict.fromkeys(typenames)
        if name in _WRONG_GRADIENTS
    ]


def reused_module_notes(trace: Trace) -> list[str]:
    """A Torch7 module has one set of buffers, which its second use overwrites."""
    uses = Counter(f"{call.typename} at {call.path}" for call in trace.calls if call.is_leaf)
    if not (reused := [name for name, count in uses.items() if count > 1]):
        return []
    return [
        f"Torch7's own gradient is wrong where one module runs twice, as {listed(reused)} does: "
        f"the second use overwrites the buffers of the first. {_ADVICE}"
    ]
