"""FlowNet2's three kernels, for which `migrate.shims` has layers that match their recordings."""

from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.kernels import swap
from migrate.codemods.kernels.table import FLOW_KERNELS, words_of
from migrate.codemods.registry import Example, always, rule


@rule(
    "EXT002",
    Example(
        """
        import channelnorm_cuda

        class ChannelNormFunction(Function):
            @staticmethod
            def forward(ctx, image, norm_deg=2):
                output = image.new()
                channelnorm_cuda.forward(image, output, norm_deg)
                return output
        """,
        """
        from migrate import shims

        class ChannelNormFunction:
            @staticmethod
            def apply(image, norm_deg=2):
                return shims.ChannelNorm(norm_deg)(image)
        """,
    ),
    when=always,
    prefilter=words_of(FLOW_KERNELS),
)
def check(file: File) -> Iterator[Match]:
    """A Function around one of FlowNet2's kernels: channel norm, resampling or correlation.

    It is replaced by the layer from `migrate.shims`, on the same terms as in EXT007. Both the ffi
    form and the later C++ form are known.
    """
    return swap.functions(file, FLOW_KERNELS)
