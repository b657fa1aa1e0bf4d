"""PyTorch 1.0 removed `torch.utils.ffi` and the TH API that such extensions were built on."""

import re
from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.registry import Example, always, rule

_CANDIDATES = {
    "channelnorm|resample2d|correlation": "the layer of that name in `migrate.shims`",
    "roi_?pool": "`torchvision.ops.roi_pool`",
    "roi_?align|crop_(and_)?resize": "`torchvision.ops.roi_align`, whose sampling differs",
    "roi_?crop|sampler|stn": "`F.grid_sample` with aligned corners; check the order of axes",
    "nms": "`torchvision.ops.nms`; old code adds 1 to box sizes",
    "deform": "`torchvision.ops.deform_conv2d`",
}


@rule("EXT001", Example("from ._ext import roi_pooling"), when=always, prefilter=("ffi", "_ext"))
def check(file: File) -> Iterator[Match]:
    """An extension built with `torch.utils.ffi`.

    It cannot be built any more. Rewrite it in plain torch or with `torch.utils.cpp_extension`. A
    candidate is named where the name suggests one; test it against the kernel's source.
    """
    imported = list(file.imported())
    builders = [
        (node, name) for node, name in imported if f"{name}.".startswith("torch.utils.ffi.")
    ]
    for node, name in builders[:1]:
        yield Match(node, _message(name, file.module.path.parent.name))
    # `_ext` is where `create_extension` put its output, but a current project may have one too.
    for node, name in imported if not file.torch.is_current else ():
        if "_ext" in name.split("."):
            yield Match(node, _message(name, name))


def _message(name: str, subject: str) -> str:
    found = (text for key, text in _CANDIDATES.items() if re.search(key, subject.lower()))
    advice = "Rewrite it in plain torch, or with `torch.utils.cpp_extension`."
    if candidate := next(found, None):
        advice = f"A candidate is {candidate}."
    return f"`{name}` needs torch's old C interface, which is gone. {advice}"
