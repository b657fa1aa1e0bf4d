"""C++ functions with the arguments of TH's and THC's BLAS, which a rewrite copies into a file.

A function, unlike an expansion at each call, evaluates every argument once, and keeps a temporary
such as `x.contiguous()` alive. torch's own `gemm` cannot be used: its libraries do not export it.
"""

from string import Template
from textwrap import dedent
from typing import NamedTuple

from migrate.codemods.native.includes import ATEN, CUDA_CONTEXT, Need

_CPU_GEMM = """
    // c = alpha * op(a) * op(b) + beta * c, in column-major order. A beta of 0 does not read c.
    static inline void $name(
        char transa, char transb, int64_t m, int64_t n, int64_t k, $real alpha,
        const $real* a, int64_t lda, const $real* b, int64_t ldb,
        $real beta, $real* c, int64_t ldc) {
      auto matrix = [](const $real* data, char trans, int64_t rows, int64_t columns, int64_t ld) {
        const bool plain = trans == 'n' || trans == 'N';
        return at::from_blob(const_cast<$real*>(data), {rows, columns},
                             {plain ? 1 : ld, plain ? ld : 1}, at::dtype<$real>());
      };
      matrix(c, 'n', m, n, ldc)
          .addmm_(matrix(a, transa, m, k, lda), matrix(b, transb, k, n, ldb), beta, alpha);
    }
"""
_CPU_GEMV = """
    // y = alpha * op(a) * x + beta * y, in column-major order. A beta of 0 does not read y.
    static inline void $name(
        char trans, int64_t m, int64_t n, $real alpha, const $real* a, int64_t lda,
        const $real* x, int64_t incx, $real beta, $real* y, int64_t incy) {
      auto view = [](const $real* data, at::IntArrayRef sizes, at::IntArrayRef strides) {
        return at::from_blob(const_cast<$real*>(data), sizes, strides, at::dtype<$real>());
      };
      auto matrix = view(a, {m, n}, {1, lda});
      if (trans != 'n' && trans != 'N') matrix = matrix.t();
      view(y, {matrix.size(0)}, {incy})
          .addmv_(matrix, view(x, {matrix.size(1)}, {incx}), beta, alpha);
    }
"""
_CUDA_GEMM = """
    // c = alpha * op(a) * op(b) + beta * c, in column-major order, on the current stream.
    static inline void $name(
        char transa, char transb, int64_t m, int64_t n, int64_t k, $real alpha,
        $input a, int64_t lda$stride_a, $input b, int64_t ldb$stride_b,
        $real beta, $output c, int64_t ldc$stride_c$count) {
      const bool ta = transa != 'n' && transa != 'N', tb = transb != 'n' && transb != 'N';
      // cuBLAS checks the leading dimension of a single column too, though it does not use it.
      if ((ta ? m : k) <= 1) lda = std::max<int64_t>(ta ? k : m, 1);
      if ((tb ? k : n) <= 1) ldb = std::max<int64_t>(tb ? n : k, 1);
      if (n <= 1) ldc = std::max<int64_t>(m, 1);
      TORCH_CHECK(std::max({m, n, k, lda, ldb, ldc}) <= INT_MAX, "too large for cuBLAS");
      TORCH_CUDABLAS_CHECK($cublas(
          at::cuda::getCurrentCUDABlasHandle(),
          ta ? CUBLAS_OP_T : CUBLAS_OP_N, tb ? CUBLAS_OP_T : CUBLAS_OP_N,
          m, n, k, &alpha, $operands));
    }
"""
_CUDA_GEMV = """
    // y = alpha * op(a) * x + beta * y, in column-major order, on the current stream.
    static inline void $name(
        char trans, int64_t m, int64_t n, $real alpha, const $real* a, int64_t lda,
        const $real* x, int64_t incx, $real beta, $real* y, int64_t incy) {
      // cuBLAS checks the leading dimension of a single column too, though it does not use it.
      if (n <= 1) lda = std::max<int64_t>(m, 1);
      TORCH_CHECK(std::max({m, n, lda, incx, incy}) <= INT_MAX, "too large for cuBLAS");
      TORCH_CUDABLAS_CHECK($cublas(
          at::cuda::getCurrentCUDABlasHandle(),
          trans == 'n' || trans == 'N' ? CUBLAS_OP_N : CUBLAS_OP_T,
          m, n, &alpha, a, lda, x, incx, &beta, y, incy));
    }
"""


class Routine(NamedTuple):
    name: str
    takes_state: bool
    need: Need


def _routine(template: str, name: str, header: str, **fields: str) -> Routine:
    code = Template(dedent(template).strip("\n")).substitute(name=name, **fields)
    # Several files of one translation unit may each hold a copy.
    guard = f"{name.upper()}_DEFINED"
    helper = f"#ifndef {guard}\n#define {guard}\n#include <{header}>\n{code}\n#endif"
    return Routine(name, header == CUDA_CONTEXT, Need(name, helper=helper))


def _cuda_gemm(letter: str, real: str, kind: str) -> Routine:
    """`kind` is empty, `Batched` or `StridedBatched`, as in the names of cuBLAS."""
    fields = dict.fromkeys(["stride_a", "stride_b", "stride_c", "count"], "")
    pointer = f"{real}* const*" if kind == "Batched" else f"{real}*"
    suffix, operands = "", "a, lda, b, ldb, &beta, c, ldc"
    if kind == "Batched":
        suffix, operands = "_batched", f"{operands}, count"
    if kind == "StridedBatched":
        suffix = "_strided_batched"
        operands = "a, lda, stride_a, b, ldb, stride_b, &beta, c, ldc, stride_c, count"
        fields |= {f"stride_{x}": f", int64_t stride_{x}" for x in "abc"}
    if kind:
        fields["count"] = ", int64_t count"
    fields |= {"input": f"const {pointer}", "output": pointer, "operands": operands}
    name, cublas = f"blas_{letter.lower()}gemm{suffix}_cuda", f"cublas{letter}gemm{kind}"
    return _routine(_CUDA_GEMM, name, CUDA_CONTEXT, real=real, cublas=cublas, **fields)


def _routines(letter: str, real: str) -> dict[str, Routine]:
    cpu, cuda, small = f"TH{real.title()}Blas_", f"THCudaBlas_{letter}", letter.lower()
    return {
        f"{cpu}gemm": _routine(_CPU_GEMM, f"blas_{small}gemm_cpu", ATEN, real=real),
        f"{cpu}gemv": _routine(_CPU_GEMV, f"blas_{small}gemv_cpu", ATEN, real=real),
        f"{cuda}gemv": _routine(
            _CUDA_GEMV,
            f"blas_{small}gemv_cuda",
            CUDA_CONTEXT,
            real=real,
            cublas=f"cublas{letter}gemv",
        ),
        **{
            f"{cuda}gemm{kind}": _cuda_gemm(letter, real, kind)
            for kind in ("", "Batched", "StridedBatched")
        },
    }


ROUTINES = _routines("S", "float") | _routines("D", "double")
