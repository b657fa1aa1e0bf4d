"""The C functions that wrappers call, and the code that takes the place of each."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Kernel:
    op: str  # as in sources.FINGERPRINTS
    symbol: str  # of the forward pass
    # A name for each argument. `_` is scratch space or follows from the others, a digit has to
    # stand there, and the kernel writes its results into `output` and `output2`.
    arguments: str
    code: str
    # A condition under which the replacement would give other numbers, and what to say then.
    unless: tuple[str, str] | None = None

    @property
    def replacement(self) -> str:
        return f"migrate.{self.op}" if "." in self.op else f"migrate.ops.{self.op}"


_ROI = "{features}, {rois}, ({height}, {width}), {scale}"
_WINDOW = "({sh}, {sw}), ({ph}, {pw}), ({dh}, {dw}), {groups}"
_SEARCH = "{pad}, {kernel}, {reach}, {stride1}, {stride2}"
_CORRELATION = "a b _ _ output pad kernel reach stride1 stride2 multiply"
_CROP = "image boxes index fill height width output"
_CROP_CODE = "{ops}.crop_and_resize({image}, {boxes}, {index}, ({height}, {width}), {fill})"
_NEAREST = "a b output output2 _ _", "{ops}.nn_distance({a}, {b})"
_REORG = "x _ _ _ _ stride 0 output", "{ops}.reorg({x}, {stride})"

# Where a wrapper calls several, the first counts: CUDA trained the released weights.
KERNELS = [
    Kernel(
        "roi_pool",
        "roi_pooling_forward_cuda",
        "height width scale features rois output _",
        f"{{ops}}.roi_pool({_ROI})",
    ),
    Kernel(
        "roi_align_corners",
        "roi_align_forward_cuda",
        "height width scale features rois output",
        f"{{ops}}.roi_align_corners({_ROI})",
    ),
    Kernel(
        "roi_align",
        "roi_align_forward_cuda",
        "height width scale ratio features rois output",
        f"{{ops}}.roi_align({_ROI}, {{ratio}})",
    ),
    Kernel(
        "ps_roi_pool",
        "psroi_pooling_forward_cuda",
        "height width scale group dim features rois output _",
        f"{{ops}}.ps_roi_pool({_ROI}, {{group}}, {{dim}})",
    ),
    Kernel("crop_and_resize", "crop_and_resize_gpu_forward", _CROP, _CROP_CODE),
    Kernel("crop_and_resize", "crop_and_resize_forward", _CROP, _CROP_CODE),
    Kernel(
        "roi_crop",
        "roi_crop.BilinearSamplerBHWD_updateOutput_cuda",  # stn.pytorch's has channels last
        "features grid output",
        "{ops}.roi_crop({features}, {grid})",
    ),
    Kernel(
        "modulated_deform_conv2d",
        "dcn_v2_cuda_forward",
        "x weight bias _ offset mask output _ _ _ sh sw ph pw dh dw groups",
        "{ops}.modulated_deform_conv2d({x}, {offset}, {mask}, {weight}, {bias}, " + _WINDOW + ")",
    ),
    Kernel(
        "deform_conv2d",
        "deform_conv_forward_cuda",
        "x weight offset output _ _ _ _ sw sh pw ph dw dh groups",
        f"{{ops}}.deform_conv2d({{x}}, {{offset}}, {{weight}}, {_WINDOW})",
        ("{dh} != {dw}", "the old kernel mixed up unequal dilations"),
    ),
    Kernel(
        "correlation",
        "corr_cuda_forward",
        _CORRELATION,
        f"{{ops}}.correlation({{a}}, {{b}}, {_SEARCH})",
        ("{multiply} != 1", "the old kernel took absolute differences here"),
    ),
    Kernel("nn_distance", "nnd_forward_cuda", *_NEAREST),
    Kernel("nn_distance", "nnd_forward", *_NEAREST),
    Kernel("reorg", "reorg_cuda", *_REORG),
    Kernel("reorg", "reorg_cpu", *_REORG),
]

_NORM = "x output degree", "{shims}.ChannelNorm({degree})({x})"
_WARP = "image flow output kernel", "{shims}.Resample2d({kernel})({image}, {flow})"
_COSTS = (
    _CORRELATION,
    f"{{shims}}.Correlation({_SEARCH})({{a}}, {{b}})",
    ("{kernel} != 1", "FlowNet2's kernels disagree on a kernel_size above 1"),
)
FLOW_KERNELS = [
    Kernel("shims.ChannelNorm", "ChannelNorm_cuda_forward", *_NORM),
    Kernel("shims.ChannelNorm", "channelnorm_cuda.forward", *_NORM),
    Kernel("shims.Resample2d", "Resample2d_cuda_forward", *_WARP),
    Kernel("shims.Resample2d", "resample2d_cuda.forward", *_WARP),
    Kernel(
        "shims.Resample2d",
        "resample2d_cuda.forward",
        "image flow output kernel bilinear",
        "{shims}.Resample2d({kernel}, {bilinear})({image}, {flow})",
    ),
    Kernel("shims.Correlation", "Correlation_forward_cuda", *_COSTS),
    Kernel("shims.Correlation", "correlation_cuda.forward", *_COSTS),
]

# These stand in plain functions, which differ in sorting and dtype, so only the call is replaced.
NMS_KERNELS = [
    Kernel("nms", "nms_cuda", "keep boxes count threshold", "{ops}.nms({boxes}, {threshold})"),
    Kernel("nms", "gpu_nms", "keep count boxes threshold", "{ops}.nms({boxes}, {threshold})"),
    Kernel(
        "nms",
        "cpu_nms",
        "keep count boxes order areas threshold",
        "{order}[{ops}.nms_by_score({boxes}[{order}], {threshold})]",
    ),
]

# Its wrapper does half of the work in Python. See batch_norm.py.
BATCH_NORM = Kernel("activated_batch_norm", "bn_forward_cuda", "", "")


def words_of(kernels: list[Kernel]) -> list[str]:
    """One of these stands in any file that calls one of the kernels."""
    return [kernel.symbol.removesuffix(".forward").rpartition(".")[2] for kernel in kernels]
