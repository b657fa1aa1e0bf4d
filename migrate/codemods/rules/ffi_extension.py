"""PyTorch 1.0 removed `torch.utils.ffi` and the TH API that such extensions were built on."""

import ast
import re
from collections.abc import Iterator

from migrate.codemods.file import File
from migrate.codemods.findings import Match
from migrate.codemods.registry import Example, always, rule

_CANDIDATES = {
    "channelnorm|resample2d|correlation": "the layer of that name in `migrate.shims`",
    "roi_?pool": "`torchvision.ops.roi_pool`",
    "roi_?align|crop_and_resize": "`torchvision.ops.roi_align`, whose sampling differs",
    "roi_?crop|sampler|stn": "`F.grid_sample` with `align_corners=True`; check layout and coordinate order",
    "nms": "`torchvision.ops.nms`; old code adds 1 to box sizes",
    "deform": "`torchvision.ops.deform_conv2d`",
}


@rule("EXT001", Example("from ._ext import roi_pooling"), when=always, needles=("ffi", "_ext"))
def check(file: File) -> Iterator[Match]:
    """An extension built with `torch.utils.ffi`.

    It cannot be built any more. Rewrite it in plain torch or with `torch.utils.cpp_extension`. A
    candidate is named where the name suggests one; test it against the kernel's source.
    """
    for node, name in file.imported():
        is_extension = is_ffi_import(file, name)
        if not is_extension and not f"{name}.".startswith("torch.utils.ffi."):
            continue
        if not isinstance(node, ast.alias) and re.search(
            r"import torch\.utils\.ffi", file.module.text
        ):
            continue
        subject = name if is_extension else file.module.path.parent.name
        found = (text for key, text in _CANDIDATES.items() if re.search(key, subject.lower()))
        candidate = next(found, None)
        advice = (
            f"A candidate is {candidate}."
            if candidate
            else "Rewrite it in plain torch, or with `torch.utils.cpp_extension`."
        )
        yield Match(node, f"`{name}` needs torch's old C interface, which is gone. {advice}")


def is_ffi_import(file: File, name: str) -> bool:
    """`_ext` is where `create_extension` put its output, but a current project may have one too."""
    is_old = file.torch.is_old or bool(file.project.mentions("create_extension"))
    return "_ext" in name.split(".") and is_old
