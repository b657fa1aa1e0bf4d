"""The much-copied CUDA kernels, for which `migrate.ops` has functions with the same numbers."""

import ast
from collections.abc import Iterator
from pathlib import Path

from migrate.codemods.context import File
from migrate.codemods.editing.spans import Edit
from migrate.codemods.findings import Match
from migrate.codemods.kernels import batch_norm, cython, swap
from migrate.codemods.kernels.calls import kernel_calls
from migrate.codemods.kernels.sources import Verdict
from migrate.codemods.kernels.table import BATCH_NORM, FLOW_KERNELS, KERNELS, NMS_KERNELS, words_of
from migrate.codemods.registry import Example, always, rule

_ALL = [*KERNELS, *FLOW_KERNELS, *NMS_KERNELS, BATCH_NORM]


@rule(
    "EXT007",
    Example(
        """
        from _ext import reorg_layer

        class ReorgFunction(Function):
            def __init__(self, stride):
                self.stride = stride

            def forward(self, x):
                out = x.new()
                reorg_layer.reorg_cuda(x, w, h, c, n, self.stride, 0, out)
                return out
        """,
        """
        from migrate import ops

        class ReorgFunction:
            def __init__(self, stride):
                self.stride = stride

            def __call__(self, x):
                return ops.reorg(x, self.stride)
        """,
    ),
    when=always,
    prefilter=(
        *words_of(_ALL),
        *("migrate", swap.MISSING, "is_available", "inplace_abn_sync"),
        *("orrelation", "ConvOffset2d", "conv_offset2d"),
    ),
)
def check(file: File) -> Iterator[Match]:
    """A well-known compiled op: NMS, the RoI ops, deformable convolution, in-place ABN and others.

    The body of its Function becomes a call of `migrate.ops`, and the name, the constructor and the
    callers stay. The kernel is known by its source. If that is the usual one, the fix is safe. If
    the project holds no source, it needs `--unsafe-fixes`. Any other source is only reported, since
    forks keep the name and compute something else.

    An import that only ran with CUDA now always runs. Whatever shares the old extension and has no
    replacement fails when it is called.
    """
    yield from swap.functions(file, [*KERNELS, BATCH_NORM])
    yield from swap.nms_calls(file)
    yield from swap.leftovers(file)
    yield from batch_norm.device_lookups(file)
    yield from _cuda_guards(file)
    if file.project.mentions("corr_cuda_forward") or file.project.mentions("ConvOffset2d"):
        yield from swap.unported_settings(file)


def _cuda_guards(file: File) -> Iterator[Match]:
    module = file.module
    for call, _ in file.calls("torch.cuda.is_available"):
        guard = module.parent(call)
        if not isinstance(guard, ast.If) or guard.orelse or file.code(guard).startswith("elif"):
            continue
        imports = [s for s in guard.body if isinstance(s, ast.ImportFrom)]
        verdicts = [_verdicts(file, statement) for statement in imports]
        if imports != guard.body or not all(verdicts):
            continue
        found = [verdict for some in verdicts for verdict in some]
        if not any(verdict.unknown for verdict in found):
            code = f"\n{file.indent_of(guard)}".join(map(file.code, imports))
            edit = Edit(module.span(guard)[0], module.span(imports[-1])[1], code)
            unsafe = not all(verdict.known for verdict in found)
            yield Match(call, "What this imports needs no CUDA now.", [edit], unsafe=unsafe)


def _verdicts(file: File, statement: ast.ImportFrom) -> list[Verdict]:
    project = file.project
    if compiled := next((c for c in cython.imports(file) if c.statement is statement), None):
        return [compiled.verdict(project, alias.name) for alias in statement.names]
    location = project.imported_from(file.module, statement)
    path = project.file_of(location) if isinstance(location, Path) else None
    return (
        [call.verdict for call in kernel_calls(project, project.module(path), _ALL)] if path else []
    )
