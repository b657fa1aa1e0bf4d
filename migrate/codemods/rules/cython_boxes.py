"""The Cython of old detection repos uses NumPy types that are gone, so it no longer builds."""

import ast
from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.kernels import cython
from migrate.codemods.registry import Example, rule, unless_current

_REBUILD = "To build it today, respell `np.int` and `np.float`, which NumPy has dropped."


@rule(
    "EXT008",
    Example("from .cython_bbox import bbox_ious"),
    when=unless_current,
    prefilter=(*cython.MODULES, "Cython"),
)
def check(file: File) -> Iterator[Match]:
    """NMS and box overlaps in Cython.

    A Python module of the same name is added beside the source, so the imports stay. It calls
    `migrate.ops`, and takes and gives NumPy arrays. A function is known by its source, as in
    EXT007. Any other function of the module fails when it is called.
    """
    project = file.project
    for compiled in cython.imports(file):
        verdicts = {n: compiled.verdict(project, n) for n in compiled.names or compiled.defined}
        ported = {name: verdict for name, verdict in verdicts.items() if not verdict.unknown}
        if ported:
            message = f"{compiled.path.name} stands in for this Cython module, with `migrate.ops`."
            unsafe = not all(verdict.known for verdict in ported.values())
            creates = {compiled.path: compiled.stand_in(project)}
            yield Match(compiled.statement, message, unsafe=unsafe, notable=True, creates=creates)
        if others := [f"`{name}`" for name in verdicts if name not in ported]:
            message = f"No op is known to equal Cython's {', '.join(others)} here. {_REBUILD}"
            yield Match(compiled.statement, message)
    for node in file.module.nodes(ast.Raise) if cython.NOT_PORTED in file.module.text else ():
        if cython.NOT_PORTED in file.code(node):
            yield Match(node, f"This function of the Cython module is not ported. {_REBUILD}")
