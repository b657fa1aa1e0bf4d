"""Ports the sources in fixtures/extensions, and holds the results to a compiler and to numbers.

The CPU one is a plain library, since pybind11 and `torch/extension.h` would triple the build.
"""

import ctypes
import os
import shutil
import subprocess
import sysconfig
from itertools import product
from pathlib import Path

import pytest
import torch

from migrate import codemods

pytestmark = pytest.mark.slow

SOURCES = Path(__file__).parents[2] / "fixtures" / "extensions"
TORCH = Path(torch.__file__).parent
FLAGS = ["-std=c++20", "-O0", "-w", f"-I{TORCH / 'include'}"]
NAN = float("nan")


def ported(name, folder):
    source = Path(shutil.copy(SOURCES / name, folder))
    assert codemods.run([source], write=True, from_torch="1.0").open_findings == []
    return source


def compile_with(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:4000]


def pointer(tensor):
    return ctypes.c_void_p(tensor.data_ptr())


def column_major(matrix, gap=2):
    """Its storage, with NaN between the columns, and the leading dimension."""
    stored = torch.nn.functional.pad(matrix.t(), (0, gap), value=NAN).contiguous()
    return stored, stored.size(1)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    source = ported("traps.cpp", tmp_path_factory.mktemp("extension"))
    built = source.with_suffix(".so")
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"
    link = [f"-L{TORCH / 'lib'}", f"-Wl,-rpath,{TORCH / 'lib'}", "-ltorch_cpu", "-lc10"]
    compile_with("c++", *FLAGS, abi, "-shared", "-fPIC", source, "-o", built, *link)
    return ctypes.CDLL(str(built))


def check_gemm(library):
    for ta, tb, (m, n, k), beta in product("nT", "nt", [(2, 3, 4), (3, 1, 1)], [0.0, 2.0]):
        a, b, c = (torch.randint(9, size).float() for size in [(m, k), (k, n), (m, n)])
        left, lda = column_major(a if ta == "n" else a.t())
        right, ldb = column_major(b if tb == "n" else b.t())
        result, ldc = column_major(c if beta else c * NAN)
        operands = [pointer(left), lda, pointer(right), ldb]
        half, scale = ctypes.c_float(0.5), ctypes.c_float(beta)
        library.gemm(ord(ta), ord(tb), m, n, k, half, *operands, scale, pointer(result), ldc)
        assert torch.equal(result[:, :m].t(), a @ b / 2 + beta * c)
        assert result[:, m:].isnan().all()


def check_gemv(library):
    a = torch.tensor([[1.0, 2, 3], [4, 5, 6]]).double()
    for trans, beta in product("nt", [0.0, 2.0]):
        matrix = a if trans == "n" else a.t()
        x, y = torch.arange(6).double(), torch.full((9,), 1.0 if beta else NAN).double()
        stored, lda = column_major(a)
        scale = ctypes.c_double(beta)
        library.gemv(ord(trans), 2, 3, pointer(stored), lda, pointer(x), scale, pointer(y))
        assert torch.equal(y[::3][: len(matrix)], matrix @ x[::2][: matrix.size(1)] / 2 + beta)


def check_division(library):
    numbers, result = torch.tensor([7, -7, 1]), torch.zeros(3, 3).double()
    library.divide(pointer(numbers), pointer(result))
    assert result.tolist() == [[10, -10, 1], [3.5, -3.5, 0.5], [3, -3, 0]]


def check_masks(library):
    x = torch.tensor([1.0, 2, 3, 4])
    assert library.mask(pointer(x)) == 5
    assert x.tolist() == [-1, 2, 0, 0]


def check_layout(library):
    x, result = torch.arange(6.0), torch.zeros(6)
    library.transpose(pointer(x), pointer(result))
    assert result.tolist() == [0, 3, 1, 4, 2, 5]


def check_defaults(library):
    x, result = torch.tensor([-1.0, 1, 2]), torch.zeros(4, 3)
    library.defaults(pointer(x), pointer(result))
    assert result.tolist() == [[0, 1, 2], [9, 1, 2], [0.25, -1, -1], [0, 0.5, 1]]


def check_messages(library):
    for which, expected in enumerate([b"50% of it", b"row must have 2 dimensions, not 1"]):
        message = ctypes.create_string_buffer(100)
        library.refuse(which, message)
        assert message.value == expected


def test_the_cpu_source_gives_the_old_numbers(library):
    """One test, so that no second process of a parallel run builds the library again."""
    check_gemm(library)
    check_gemv(library)
    check_division(library)
    check_masks(library)
    check_layout(library)
    check_defaults(library)
    check_messages(library)
    assert library.element_sizes() == 82
    assert [library.blocks(n) for n in (4, 5)] == [1, 2]


def test_the_cuda_source_type_checks(tmp_path):
    wheels = Path(sysconfig.get_path("purelib"), "nvidia", "cu13", "include")
    flags = [*FLAGS, f"-I{os.environ.get('MIGRATE_CUDA_INCLUDE', wheels)}"]
    probe = tmp_path / "probe.cpp"
    probe.write_text("#include <cublas_v2.h>\n#include <cusparse.h>\n#include <cusolverDn.h>\n")
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    if subprocess.run(["nvcc", "-E", *flags, probe], capture_output=True).returncode:
        pytest.skip("needs the headers of cuBLAS, cuSPARSE and cuSOLVER: set MIGRATE_CUDA_INCLUDE")
    source = ported("traps.cu", tmp_path)
    # A CPU build of torch lacks the header that its CUDA build generates.
    flags += ["-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE", "--expt-relaxed-constexpr"]
    compile_with("nvcc", "-ptx", *flags, source, "-o", tmp_path / "traps.ptx")
