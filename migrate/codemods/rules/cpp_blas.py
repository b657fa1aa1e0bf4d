"""PyTorch 1.6 to 1.8 removed the BLAS wrappers of TH and THC."""

from collections.abc import Iterator
from textwrap import dedent

from migrate.codemods.native.blas import ROUTINES
from migrate.codemods.native.rule import NativeFile, NativeMatch, native_rule
from migrate.codemods.registry import Example

_EXAMPLE = dedent("""
    #include <ATen/ATen.h>
    {helper}
    void add_rows(float *a, float *x, float *y) {{ {name}('n', 2, 3, 1, a, 2, x, 1, 1, y, 1); }}
""")
_SHOWN = ROUTINES["THFloatBlas_gemv"]


@native_rule(
    "CPP005",
    Example(
        _EXAMPLE.format(helper="", name="THFloatBlas_gemv"),
        _EXAMPLE.format(helper=f"\n{_SHOWN.need.helper}\n", name=_SHOWN.name),
        "1.0",
    ),
    prefilter=("Blas_",),
)
def check(file: NativeFile) -> Iterator[NativeMatch]:
    """`THFloatBlas_gemm`, `THCudaBlas_Sgemm`, their `gemv`, and the batched and double forms.

    The calls keep their column-major arguments, and go to a small function that is added to the
    file. It calls cuBLAS with torch's current handle, or on the CPU `addmm_` or `addmv_`.
    """
    code = file.code
    for call, name in file.calls(*ROUTINES):
        routine = ROUTINES[name]
        edits = [code.rename(call.name, routine.name)]
        if routine.takes_state and call.arguments:
            edits.append(code.remove_argument(call, 0))
        message = f"`{name}` is gone. `{routine.name}`, added above, computes the same."
        yield NativeMatch(call.name, message, edits, [routine.need])
