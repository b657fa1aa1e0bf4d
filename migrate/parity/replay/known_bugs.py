"""Where Torch7's own gradient was wrong, so that a right port differs from its recording."""

from collections.abc import Iterable

_WRONG_GRADIENTS = {
    "nn.PairwiseDistance": "for a norm between 1 and 2 it leaves out a factor",
    "nn.SpatialDepthWiseConvolution": "with a multiplier above 1 its weight gradient is permuted",
    "nn.MaskZero": "it lets padding into the weight gradient of its last layer",
    "nn.CriterionTable": "it ignores the gradient that arrives",
    "nn.LinearWeightNorm": "it rescales gradients that it had accumulated before",
}


def known_bug_notes(typenames: Iterable[str]) -> list[str]:
    return [
        f"Torch7's own gradient of {name} has a known bug: {_WRONG_GRADIENTS[name]}. The outputs "
        "agree, so the port may be right: check it against the .t7, whose shim has the true one."
        for name in dict.fromkeys(typenames)
        if name in _WRONG_GRADIENTS
    ]
