"""The functions that well-known C++ extensions gave to Python, without a compiler.

Each takes the arguments of its original, by position, and fills the same buffers. So the author's
autograd Functions stay as they are. `migrate codemod --swap-kernels` writes the code that uses
these. See docs/ops.md.
"""

from migrate.bindings.batch_norm import (
    abn_backward,
    abn_backward_with_parameters,
    abn_edz_eydz,
    abn_elu_backward,
    abn_elu_forward,
    abn_forward,
    abn_leaky_relu_backward,
    abn_leaky_relu_forward,
    abn_mean_var,
)
from migrate.bindings.boxes import (
    mmdet_nms,
    mmdet_roi_align_backward,
    mmdet_roi_align_forward,
    nms,
    roi_align_backward,
    roi_align_forward,
    roi_pool_backward,
    roi_pool_forward,
)
from migrate.bindings.deformable import (
    dcn_v2_backward,
    dcn_v2_forward,
    deform_conv_backward_input,
    deform_conv_backward_parameters,
    deform_conv_forward,
    modulated_deform_conv_backward,
    modulated_deform_conv_forward,
)
from migrate.bindings.modules import stand_in

__all__ = [
    "abn_backward",
    "abn_backward_with_parameters",
    "abn_edz_eydz",
    "abn_elu_backward",
    "abn_elu_forward",
    "abn_forward",
    "abn_leaky_relu_backward",
    "abn_leaky_relu_forward",
    "abn_mean_var",
    "dcn_v2_backward",
    "dcn_v2_forward",
    "deform_conv_backward_input",
    "deform_conv_backward_parameters",
    "deform_conv_forward",
    "mmdet_nms",
    "mmdet_roi_align_backward",
    "mmdet_roi_align_forward",
    "modulated_deform_conv_backward",
    "modulated_deform_conv_forward",
    "nms",
    "roi_align_backward",
    "roi_align_forward",
    "roi_pool_backward",
    "roi_pool_forward",
    "stand_in",
]
