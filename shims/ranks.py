"""The ranks that Torch7 insisted on, for the classes whose shims could compute more.

An input that Torch7 rejected is not the model's input, so it must not be inferred or verified on.
"""

from migrate.shims import registry
from migrate.shims.base import Shim
from migrate.shims.lowering import Symbolic
from migrate.shims.values import Value, leaves

_CLASSES = {
    (1, 2): "Cosine Euclidean LinearWeightNorm LookupTable PairwiseDistance WeightedEuclidean",
    (2,): "Bilinear PartialLinear",
    (2, 3): "TemporalDynamicKMaxPooling",
    (3, 4): "PixelShuffle SpatialAdaptiveMaxPooling SpatialUpSamplingBilinear "
    "SpatialUpSamplingNearest SpatialZeroPadding",
    (4, 5): "UpSampling",
}
_RANKS = {f"nn.{name}": ranks for ranks, names in _CLASSES.items() for name in names.split()}


def enforce_ranks(shim: Shim) -> None:
    """A plug-in for one of these classes decides for itself."""
    if shim.origin.typename in _RANKS and registry.is_built_in(type(shim)):
        shim.register_forward_pre_hook(_check_rank)


def _check_rank(shim: Shim, args: tuple[Value, ...]) -> None:
    """A hook, which pickled shims refer to by this name."""
    ranks = _RANKS[shim.origin.typename]
    # The converter traces only an input that has passed.
    for x in () if isinstance(args[0], Symbolic) else leaves(args[0]):
        if hasattr(type(x), "dim") and not isinstance(x, Symbolic) and x.dim() not in ranks:
            wanted = " or ".join(map(str, ranks))
            raise ValueError(f"{shim.origin} takes {wanted} axes, as in Torch7, and got {x.dim()}")
