"""The known functions of C++ extensions, by the fingerprint that definitions.py takes."""

from typing import NamedTuple


class Binding(NamedTuple):
    function: str  # its name in C++
    replacement: str  # in `migrate.bindings`


BINDINGS = {
    # facebookresearch/maskrcnn-benchmark@57eec25, and jwyang/faster-rcnn.pytorch@6f0c63b
    "7cebde9d37615a00": Binding("nms", "nms"),
    "e7df6543ce55ae38": Binding("ROIAlign_forward", "roi_align_forward"),
    "c8cbd68285fd3502": Binding("ROIAlign_backward", "roi_align_backward"),
    "4ae3dae699c68908": Binding("ROIPool_forward", "roi_pool_forward"),
    "1db333d53d008552": Binding("ROIPool_backward", "roi_pool_backward"),
    "bdaa782738b07af1": Binding("deform_conv_forward", "deform_conv_forward"),
    "290f81cc712c0a65": Binding("deform_conv_backward_input", "deform_conv_backward_input"),
    "199ded82f18c7435": Binding(
        "deform_conv_backward_parameters", "deform_conv_backward_parameters"
    ),
    "c579eea44f5ad6a2": Binding("modulated_deform_conv_forward", "modulated_deform_conv_forward"),
    "84c1b773f9d4b36e": Binding("modulated_deform_conv_backward", "modulated_deform_conv_backward"),
    # facebookresearch/maskrcnn-benchmark@61ffdb3
    "6a7bc7faca7a3f3d": Binding("nms", "nms"),
    # CharlesShang/DCNv2@c7f778f
    "99cf7fbf9dbeedad": Binding("dcn_v2_forward", "dcn_v2_forward"),
    "378eda7439d0d1f3": Binding("dcn_v2_backward", "dcn_v2_backward"),
    # CharlesShang/DCNv2@a3bebeb
    "14ac5bdee3048b0e": Binding("dcn_v2_forward", "dcn_v2_forward"),
    "1f8e82699f67d6ea": Binding("dcn_v2_backward", "dcn_v2_backward"),
    # CharlesShang/DCNv2, tag pytorch_1.0
    "b59be1fafe0f6150": Binding("dcn_v2_forward", "dcn_v2_forward"),
    "71b11018f26e9f61": Binding("dcn_v2_backward", "dcn_v2_backward"),
    # jinfagang/DCNv2_latest@c14535d
    "a60ae0551a27e2b3": Binding("dcn_v2_forward", "dcn_v2_forward"),
    "c059ee2bde8b865f": Binding("dcn_v2_backward", "dcn_v2_backward"),
    # xinntao/EDVR@b02e63a
    "9e73c0c48e5ab659": Binding("modulated_deform_conv_backward", "modulated_deform_conv_backward"),
    # mmdetection 1 in WXinlong/SOLO@f4cd03b
    "f5fc1409b00f41ab": Binding("deform_conv_forward_cuda", "deform_conv_forward"),
    "fbed8972e9ec1a17": Binding("deform_conv_backward_input_cuda", "deform_conv_backward_input"),
    "3c487d25e7cba0c5": Binding(
        "deform_conv_backward_parameters_cuda", "deform_conv_backward_parameters"
    ),
    "6ed17db0303e0de3": Binding(
        "modulated_deform_conv_cuda_forward", "modulated_deform_conv_forward"
    ),
    "722471a96bf8fe02": Binding(
        "modulated_deform_conv_cuda_backward", "modulated_deform_conv_backward"
    ),
    "9a11beb0e893eb12": Binding("nms", "mmdet_nms"),
    "c245dc8925226f2e": Binding("nms", "mmdet_nms"),
    "ff533151588ed526": Binding("roi_align_forward_cuda", "mmdet_roi_align_forward"),
    "906c7c9cf4b8625d": Binding("roi_align_backward_cuda", "mmdet_roi_align_backward"),
    # mmdetection 1 in WXinlong/SOLO@e421e83
    "eee3e53961b05868": Binding(
        "modulated_deform_conv_cuda_backward", "modulated_deform_conv_backward"
    ),
    "ee3d02fcd5ea9d73": Binding("nms", "mmdet_nms"),
    "d20934d1cc2948b1": Binding("roi_align_forward_cuda", "mmdet_roi_align_forward"),
    "4c594eb352492ed1": Binding("roi_align_backward_cuda", "mmdet_roi_align_backward"),
    # MhLiao/DB@65ca77a
    "a78e187f470c175f": Binding(
        "modulated_deform_conv_cuda_forward", "modulated_deform_conv_forward"
    ),
    "17d0098cf8780075": Binding(
        "modulated_deform_conv_cuda_backward", "modulated_deform_conv_backward"
    ),
    # mapillary/inplace_abn 0.1 and 0.1.1
    "bb6fc896c94e31c1": Binding("mean_var", "abn_mean_var"),
    "a4e4a52290fce339": Binding("forward", "abn_forward"),
    "5d48b96dab24e5c8": Binding("edz_eydz", "abn_edz_eydz"),
    "15d9c3a7347d667e": Binding("backward", "abn_backward"),
    "d9918fe43adbbdf2": Binding("leaky_relu_forward", "abn_leaky_relu_forward"),
    "eef4f86ae17cca93": Binding("leaky_relu_backward", "abn_leaky_relu_backward"),
    "60b0610258b3af09": Binding("elu_forward", "abn_elu_forward"),
    "fbb158af07dbb010": Binding("elu_backward", "abn_elu_backward"),
    # mapillary/inplace_abn 0.0.2 and 0.0.3
    "6d7e1225f47568f1": Binding("mean_var", "abn_mean_var"),
    "cc5782131ed867e3": Binding("forward", "abn_forward"),
    "cfbe4d0c916059cb": Binding("edz_eydz", "abn_edz_eydz"),
    "7439e9bbde5256a6": Binding("backward", "abn_backward_with_parameters"),
    "8729b78d92777b64": Binding("leaky_relu_backward", "abn_leaky_relu_backward"),
    "a100705bcf584ffd": Binding("elu_backward", "abn_elu_backward"),
}
