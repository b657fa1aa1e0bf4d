"""PyTorch 1.0 removed `torch.utils.ffi` and the TH API that such extensions were built on."""

import ast
import re
from collections.abc import Iterator

from migrate.codemods.context import File, keyword
from migrate.codemods.findings import Match
from migrate.codemods.index.module import literal
from migrate.codemods.registry import Example, always, rule

# The first that matches counts.
_CANDIDATES = {
    "channelnorm|resample2d": "the layer of that name in `migrate.shims`",
    "corr": "`migrate.ops.correlation`",
    "ps_?roi": "`migrate.ops.ps_roi_pool`",
    "roi_?pool": "`migrate.ops.roi_pool`",
    "crop_(and_)?resize": "`migrate.ops.crop_and_resize`",
    "roi_?align": "`migrate.ops.roi_align`, `roi_align_corners` or `crop_and_resize`",
    "roi_?crop": "`migrate.ops.roi_crop`",
    "sampler|stn": "`F.grid_sample` with aligned corners; check the order of axes",
    "nms": "`migrate.ops.nms` or `nms_by_score`",
    "dcn_?v2": "`migrate.ops.modulated_deform_conv2d`",
    "deform": "`migrate.ops.deform_conv2d`",
    "ctc": "`migrate.ops.ctc_loss`",
    "nndist|chamfer": "`migrate.ops.nn_distance`",
    "reorg": "`migrate.ops.reorg`",
}


@rule("EXT001", Example("from ._ext import roi_pooling"), when=always, prefilter=("ffi", "_ext"))
def check(file: File) -> Iterator[Match]:
    """An extension built with `torch.utils.ffi`.

    It cannot be built any more. EXT007 replaces the well-known ones. Rewrite any other in plain
    torch or with `torch.utils.cpp_extension`. A candidate is named where the name suggests one;
    test it against the kernel's source.
    """
    imported = list(file.imported())
    builders = [
        (node, name) for node, name in imported if f"{name}.".startswith("torch.utils.ffi.")
    ]
    for node, name in builders[:1]:
        message = f"`{name}` is gone. Delete this file once nothing imports the extension."
        yield Match(node, f"{message} {_advice(file.module.path.parent.name)}")
    # `_ext` is where `create_extension` put its output, but a current project may have one too.
    for node, name in imported if not file.torch.is_current else ():
        if "_ext" in name.split(".") and not _is_a_cpp_extension(file, node, name):
            message = f"`{name}` needs torch's old C interface, which is gone."
            yield Match(node, f"{message} {_advice(name)}")


def _is_a_cpp_extension(file: File, node: ast.AST, name: str) -> bool:
    """Whether a script that uses `cpp_extension` builds the module that an import names."""
    project = file.project
    if getattr(node, "level", 0) and project.mentions("create_extension"):
        return False  # `._ext` is the output of the ffi script beside it
    scripts = map(project.module, project.mentions("cpp_extension"))
    calls = (call for script in scripts for call in script.nodes(ast.Call))
    built = (literal(call.args[0] if call.args else keyword(call, "name")) for call in calls)
    wanted = name[: f".{name}.".index("._ext.")] + "_ext"
    return any(isinstance(found, str) and f".{found}".endswith(f".{wanted}") for found in built)


def _advice(subject: str) -> str:
    found = (text for key, text in _CANDIDATES.items() if re.search(key, subject.lower()))
    if candidate := next(found, None):
        return f"A candidate for it is {candidate}."
    return "Rewrite it in plain torch, or with `torch.utils.cpp_extension`."
