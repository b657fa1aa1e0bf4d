"""FlowNet2's three kernels, for which `migrate.shims` has layers that match their recordings."""

import ast
from collections.abc import Iterator
from textwrap import indent

from migrate.codemods.context import File
from migrate.codemods.editing.spans import Edit
from migrate.codemods.findings import Match
from migrate.codemods.functions.classes import Class, function_classes, inputs_of, is_static
from migrate.codemods.index.callers import defaults
from migrate.codemods.index.flow import assigned_value, definitions
from migrate.codemods.index.module import last_name
from migrate.codemods.index.tensors import words
from migrate.codemods.registry import Example, always, rule

# For each kernel: the layer, and how many inputs, buffers and settings the kernel takes.
_KERNELS = {
    "ChannelNorm_cuda_forward": ("ChannelNorm", 1, 1, 1),
    "Resample2d_cuda_forward": ("Resample2d", 2, 1, 1),
    "Correlation_forward_cuda": ("Correlation", 2, 3, 6),
}
_REPLACEMENT = '''
class {cls}:
    """Plain torch in place of the ffi kernel; autograd supplies the backward."""

    @staticmethod
    def apply({parameters}):
        return {layer}({inputs})
'''
_BOOKKEEPING = words("new resize_ zero_ size is_contiguous contiguous device_of save_for_backward")


@rule(
    "EXT002",
    Example(
        """
        from _ext import channelnorm

        class ChannelNormFunction(Function):
            @staticmethod
            def forward(ctx, image, norm_deg=2):
                output = image.new()
                channelnorm.ChannelNorm_cuda_forward(image, output, norm_deg)
                return output
        """,
        '''
        from migrate.shims import ChannelNorm

        class ChannelNormFunction:
            """Plain torch in place of the ffi kernel; autograd supplies the backward."""

            @staticmethod
            def apply(image, norm_deg=2):
                return ChannelNorm(norm_deg)(image)
        ''',
    ),
    when=always,
    prefilter=_KERNELS,
)
def check(file: File) -> Iterator[Match]:
    """A Function around one of FlowNet2's kernels: channel norm, resampling or correlation.

    With `--unsafe-fixes` it is replaced by the layer from `migrate.shims`, and its callers stay as
    they are. A name does not prove what a kernel computes, so check that yours is unchanged.
    """
    for cls in function_classes(file.project, file.module):
        forward = cls.method("forward")
        if not forward or not is_static(cls):
            continue  # FN001 comes first
        calls = [node for node in ast.walk(forward) if isinstance(node, ast.Call)]
        kernels = [call for call in calls if last_name(call.func) in _KERNELS]
        if len(kernels) == 1:
            name = last_name(kernels[0].func)
            is_thin = {last_name(call.func) for call in calls} <= {name, *_BOOKKEEPING}
            edits = _replaced(file, cls, forward, kernels[0]) if is_thin else []
            message = f"`migrate.shims.{_KERNELS[name][0]}` computes what FlowNet2's kernel did."
            yield Match(cls.node, message, edits, unsafe=True)


def _replaced(file: File, cls: Class, forward: ast.FunctionDef, kernel: ast.Call) -> list[Edit]:
    module = file.module
    layer, inputs, buffers, settings = _KERNELS[last_name(kernel.func)]
    if len(kernel.args) != inputs + buffers + settings:
        return []
    output = file.code(kernel.args[inputs + buffers - 1])
    passed = [
        _parameter(file, cls, forward, node)
        for node in (*kernel.args[:inputs], *kernel.args[-settings:])
    ]
    results = [file.code(r.value) if r.value else "" for r in module.returns(forward)]
    has_arithmetic = any(isinstance(node, ast.BinOp | ast.AugAssign) for node in ast.walk(forward))
    if not all(passed) or results != [output] or has_arithmetic:
        return []
    given = defaults(forward)
    parameters = [
        f"{name}={file.code(given[name])}" if name in given else name for name in inputs_of(forward)
    ]
    name = file.imports.spell(f"migrate.shims.{layer}", cls.node, from_import=True)
    code = _REPLACEMENT.format(
        cls=cls.node.name,
        parameters=", ".join(parameters),
        layer=f"{name}({', '.join(passed[inputs:])})",
        inputs=", ".join(passed[:inputs]),
    )
    code = indent(code.replace("    ", file.indent_step(cls.node)), file.indent_of(cls.node))
    return [file.replace(cls.node, code.strip())]


def _parameter(file: File, cls: Class, forward: ast.FunctionDef, node: ast.expr) -> str:
    """The node in terms of forward's parameters, through `ctx.a = a`; empty if it is more."""
    accesses = cls.accesses(forward)
    if node in accesses:
        stores = [a for a in accesses if a.attr == last_name(node) and isinstance(a.ctx, ast.Store)]
        value = assigned_value(file.module, stores[0]) if len(stores) == 1 else None
        return _parameter(file, cls, forward, value) if value else ""
    name = getattr(node, "value", node) if isinstance(node, ast.Attribute) else node
    if not isinstance(name, ast.Name) or name.id not in inputs_of(forward):
        return ""
    values = (assigned_value(file.module, b) for b in definitions(file.module, name))
    is_unchanged = all(not v or file.code(v) == f"{name.id}.contiguous()" for v in values)
    return file.code(node) if is_unchanged else ""
