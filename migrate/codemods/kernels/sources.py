"""Knows a kernel by its source. Forks keep a name and a signature, and compute something else."""

import ast
import hashlib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from migrate.codemods.index.flow import definitions
from migrate.codemods.index.module import ParsedModule
from migrate.codemods.index.project import Project

# The op that each known .cu file computes, and where the file is from.
FINGERPRINTS = {
    "42a2d6af236232a5": "nms",  # jwyang/faster-rcnn.pytorch@f9d984d
    "90fed2d5b59dbf17": "nms",  # multimodallearning/pytorch-mask-rcnn@809abba
    "ba05bfa7971f049b": "nms",  # longcw/faster_rcnn_pytorch@d8f842d
    "76ad51212d135567": "roi_pool",  # jwyang/faster-rcnn.pytorch@f9d984d
    "de526d36bb94efcb": "roi_pool",  # longcw/faster_rcnn_pytorch@d8f842d
    "6aaa0d97465f0447": "roi_align_corners",  # jwyang/faster-rcnn.pytorch@f9d984d
    "d5d15297b78727fc": "roi_align",  # roytseng-tw/Detectron.pytorch@1b1c4ba
    "c2498c8e96fb4140": "crop_and_resize",  # multimodallearning/pytorch-mask-rcnn@809abba
    "64454e5739409dbe": "roi_crop",  # jwyang/faster-rcnn.pytorch@f9d984d
    "729aa6bc76c77b2f": "ps_roi_pool",  # PureDiors/pytorch_RFCN@0e53244
    "33f336cf9f7514fd": "deform_conv2d",  # 1zb/deformable-convolution-pytorch@779a928
    "ac56a7198757d1d7": "modulated_deform_conv2d",  # xingyizhou/CenterNet@4c50fd3
    "1080929fc2d7589d": "correlation",  # NVlabs/PWC-Net@940521b
    "8560128d8a5fe06e": "nn_distance",  # fxia22/pointGAN@74b6c43
    "12c447903100205e": "reorg",  # longcw/yolo2-pytorch@f046769
    "d55a0b0e62729a89": "activated_batch_norm",  # speedinghzl/pytorch-segmentation-toolbox@3f8f602
    "d61ad0fa21107864": "shims.Correlation",  # NVIDIA/flownet2-pytorch@3d6db9f
    "272eea32a15e030c": "shims.Correlation",  # NVIDIA/flownet2-pytorch@c334e3f
    "38f11dbca8e8734d": "shims.Correlation",  # NVIDIA/flownet2-pytorch@573ad5e
    "4b9a968cf1dd6680": "shims.Correlation",  # NVIDIA/flownet2-pytorch@12f794c
    "6d11cde4888427be": "shims.Correlation",  # NVIDIA/flownet2-pytorch@ff19163
    "bc4c40cebb6c5717": "shims.Resample2d",  # NVIDIA/flownet2-pytorch@3d6db9f
    "6039303e6a51322c": "shims.Resample2d",  # NVIDIA/flownet2-pytorch@573ad5e
    "b7c59082bc187cbf": "shims.Resample2d",  # NVIDIA/flownet2-pytorch@12f794c
    "b918e05bcc17d1c6": "shims.Resample2d",  # NVIDIA/flownet2-pytorch@ad8c167
    "40f6e6f48c417d30": "shims.Resample2d",  # NVIDIA/flownet2-pytorch@751857d
    "f2695cc561a3b5d1": "shims.ChannelNorm",  # NVIDIA/flownet2-pytorch@3d6db9f
    "01e9b8115b465593": "shims.ChannelNorm",  # NVIDIA/flownet2-pytorch@573ad5e
    "7a7167cce3c64611": "shims.ChannelNorm",  # NVIDIA/flownet2-pytorch@12f794c
}
_NATIVE = (".cu", ".c", ".cc", ".cpp")
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_BRACE = re.compile("[{}]")


@dataclass(frozen=True)
class Verdict:
    """With neither field set, the project holds no source."""

    known: Path | None = None
    unknown: Path | None = None

    def explain(self, op: str, root: Path) -> str:
        if self.unknown:
            return (
                f"This has the name of `{op}`, but {self.unknown.relative_to(root).as_posix()} is "
                "not a source that is known to compute that, so it stays. Compare the two, and "
                "port the differences by hand."
            )
        if self.known:
            return f"`{op}` computes what {self.known.relative_to(root).as_posix()} did."
        return f"`{op}` computes what the usual kernel of this name did. Its source is not here."


def read(path: Path) -> str:
    """Only the ASCII of a kernel counts. A file that cannot be read matches no fingerprint."""
    return path.read_text("latin-1") if os.access(path, os.R_OK) else ""


def digest(tokens: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(tokens).encode()).hexdigest()[:16]


def fingerprint(text: str) -> str:
    """Of the tokens of each device function, so that comments and layout do not count."""
    text, tokens = _COMMENT.sub(" ", text), []
    for start in re.finditer(r"(?:__global__|__device__)(?=[^;{]*\{)", text):  # no prototypes
        depth, end = 0, len(text)
        for brace in _BRACE.finditer(text, start.start()):
            depth, end = depth + (1 if brace[0] == "{" else -1), brace.end()
            if not depth:
                break
        tokens += re.findall(r"\w+|\S", text[start.start() : end])
    return digest(tokens)


def native_files(folder: Path) -> list[Path]:
    found: list[Path] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name[0] != "." and name != "site-packages"]
        found += [Path(parent, name) for name in names if name.endswith(_NATIVE)]
    return sorted(filter(Path.is_file, found))


def judge(files: list[Path], op: str, project: Project) -> Verdict:
    """Whether the sources of one extension compute `op`."""
    kernels = [path for path in files if path.suffix == ".cu"]
    # Old copies often lie about, so the build script decides among them.
    built = [path for path in kernels if _is_built(path, project)] or kernels
    texts = {path: read(path) for path in built}
    known = [path for path in built if FINGERPRINTS.get(fingerprint(texts[path])) == op]
    if not known:
        return Verdict(unknown=next(iter(built or files), None))
    names = _kernel_names(texts[known[0]])
    rivals = (path for path in built if path not in known and names & _kernel_names(texts[path]))
    return Verdict(unknown=rival) if (rival := next(rivals, None)) else Verdict(known=known[0])


def _is_built(kernel: Path, project: Project) -> bool:
    scripts = (folder / name for folder in kernel.parents for name in ("build.py", "setup.py"))
    return any(kernel.name in project.texts.get(script, "") for script in scripts)


def _kernel_names(text: str) -> set[str]:
    return set(re.findall(r"__global__[^(]*?(\w+)\s*\(", _COMMENT.sub(" ", text)))


def import_of(module: ParsedModule, callee: ast.expr) -> ast.alias | None:
    """The import that `extension.function` goes through."""
    while isinstance(callee, ast.Attribute):
        callee = callee.value
    bindings = definitions(module, callee) if isinstance(callee, ast.Name) else []
    return next((binding for binding in bindings if isinstance(binding, ast.alias)), None)


def sources_of(project: Project, module: ParsedModule, alias: ast.alias, symbol: str) -> list[Path]:
    """The C and CUDA files of the extension that an import names."""
    folders = [folder for folder in module.path.parents if folder.is_relative_to(project.root)]
    statement = module.parent(alias)
    if isinstance(statement, ast.ImportFrom) and 0 < statement.level <= len(folders):
        parts = (statement.module or "_ext").split(".")
        if "_ext" in parts:  # it was built beside its sources
            return native_files(
                folders[statement.level - 1].joinpath(*parts[: parts.index("_ext")])
            )
    # Any folder may have been on the path. Look close by, and further off only for the name.
    name = symbol.partition(".")[0]
    for distance, folder in enumerate(folders):
        files = native_files(folder)
        homes = {path.parent for path in files if name in path.name or name in read(path)}
        if homes:
            return [path for path in files if not homes.isdisjoint(path.parents)]
        if files and distance < 2:
            return files
    return []
