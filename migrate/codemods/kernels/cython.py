"""The Cython of py-faster-rcnn and Detectron. A Python module of the same name takes its place."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from migrate.codemods.context import File
from migrate.codemods.index.project import Project
from migrate.codemods.kernels.sources import Verdict, digest, judge, native_files, read

# Each module, and the function that it usually holds.
MODULES = {
    "cython_bbox": "bbox_overlaps",
    "cython_nms": "nms",
    "cpu_nms": "cpu_nms",
    "gpu_nms": "gpu_nms",
}
NOT_PORTED = "is Cython that is not ported"

_SORTED = """
    order = dets[:, 4].argsort()[::-1]
    rows = torch.from_numpy(dets[order])
"""
_DOUBLE = """
    # Overlaps are float32 and the threshold was a double, so round it up.
    limit = np.float32(thresh)
    limit = float(np.nextafter(limit, np.float32(np.inf)) if float(limit) < thresh else limit)
""".removeprefix("\n")
# The parameters and the body of each replacement.
_CODE = {
    "overlaps": """(boxes, query_boxes):
    return ops.bbox_overlaps(torch.tensor(boxes.copy()), torch.tensor(query_boxes.copy())).numpy()
""",
    "by score": f"(dets, thresh):{_SORTED}{_DOUBLE}"
    "    return order[ops.nms_by_score(rows, limit).numpy()].tolist()\n",
    "ascending": f"(dets, thresh):{_SORTED}"
    "    return np.sort(order[ops.nms_by_score(rows, float(thresh)).numpy()])\n",
    "gpu": f"(dets, thresh, device_id=0):{_SORTED}"
    "    return list(order[ops.nms(rows, float(thresh)).numpy()])\n",
}
_USUAL = {"bbox_overlaps": "overlaps", "cpu_nms": "by score", "nms": "ascending", "gpu_nms": "gpu"}
# What each known function computes, and where it is from.
FINGERPRINTS = {
    "b4dcd912d2fd1f44": "overlaps",  # jwyang/faster-rcnn.pytorch
    "32a669737bab3495": "overlaps",  # roytseng-tw/Detectron.pytorch
    "0e19d98af7375658": "by score",  # longcw/faster_rcnn_pytorch
    "635cbcbf62c3b13d": "ascending",  # roytseng-tw/Detectron.pytorch
    "f45db074fd78ef80": "gpu",  # longcw/faster_rcnn_pytorch
}
_LAYOUT = re.compile(r'""".*?"""|#[^\n]*|with nogil:|\\(?=\r?\n)', re.DOTALL)
# Forks respell these for newer NumPy. The width of a float is kept, since it decides close calls.
_ALIASES = [(r"np\.int(32|64|p|_)?(_t)?\b", "int"), (r"np\.float(64|_)?(_t)?\b", "double")]


def functions(text: str) -> dict[str, str]:
    """The text of each function that Python can call, with that of the C functions it calls."""
    found = re.findall(r"(?ms)^(c?p?def) [^(\n]*?(\w+)(\(.*?)(?=^[^\s)]|\Z)", _LAYOUT.sub("", text))
    inner = [(n, code) for kind, n, code in found if kind == "cdef" and n not in ("min", "max")]
    return {
        name: code + "".join(more for callee, more in inner if f"{callee}(" in code)
        for kind, name, code in found
        if kind != "cdef"
    }


def fingerprint(function: str) -> str:
    for pattern, name in _ALIASES:
        function = re.sub(pattern, name, function)
    return digest(re.findall(r"\w+|\S", function))


@dataclass(frozen=True)
class Compiled:
    """An import of a Cython module."""

    statement: ast.Import | ast.ImportFrom
    path: Path  # of the Python module that can stand in
    names: list[str]  # what the import takes; empty for the whole module

    @property
    def source(self) -> Path | None:
        stems = self.path.stem, self.path.stem.removeprefix("cython_")
        return next(filter(Path.is_file, (self.path.with_name(f"{s}.pyx") for s in stems)), None)

    @property
    def defined(self) -> list[str]:
        return list(functions(read(self.source))) if self.source else [MODULES[self.path.stem]]

    def _kind(self, name: str) -> str | None:
        if not self.source:
            return _USUAL[name] if name in self.defined else None
        return FINGERPRINTS.get(fingerprint(functions(read(self.source)).get(name, "")))

    def verdict(self, project: Project, name: str) -> Verdict:
        kind = self._kind(name)
        if not kind:
            return Verdict(unknown=self.source or self.path.with_suffix(".pyx"))
        if kind == "gpu":
            return judge(native_files(self.path.parent), "nms", project)
        return Verdict(known=self.source)

    def stand_in(self, project: Project) -> str:
        parts = []
        for name in self.defined:
            missing = (
                "(*args, **kwargs):\n"
                f'    raise NotImplementedError("{name} {NOT_PORTED}. Build it, or port it.")\n'
            )
            kind = None if self.verdict(project, name).unknown else self._kind(name)
            parts.append(f"def {name}{_CODE[kind] if kind else missing}")
        code = "\n\n".join(parts)
        return (
            '"""Stands in for the Cython module of this name. A built one is imported first."""\n\n'
            + ("import numpy as np\n" if "np." in code else "")
            + f"import torch\nfrom migrate import ops\n\n\n{code}"
        )


def imports(file: File) -> Iterator[Compiled]:
    module = file.module
    for statement in dict.fromkeys(map(module.parent, module.nodes(ast.alias))):
        assert isinstance(statement, ast.Import | ast.ImportFrom)
        package, level = getattr(statement, "module", None) or "", getattr(statement, "level", 0)
        wanted = [(package, [alias.name for alias in statement.names if alias.name != "*"])]
        wanted += [(f"{package}.{alias.name}".lstrip("."), []) for alias in statement.names]
        for dotted, names in wanted:
            home, _, stem = dotted.rpartition(".")
            if stem not in MODULES or not (home or level):  # cython_bbox is on PyPI too
                continue
            folder = file.project.imported_from(module, ast.ImportFrom(home, [], level))
            if isinstance(folder, Path) and folder.is_dir():
                path = folder / f"{stem}.py"
                yield from [] if path.exists() else [Compiled(statement, path, names)]
