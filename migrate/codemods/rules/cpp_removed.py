"""What is left of the old C++ interface, or of old CUDA, once the other rules are done."""

import re
from collections.abc import Iterator

from migrate.codemods.native.code import Code
from migrate.codemods.native.rule import NativeFile, NativeMatch, native_rule
from migrate.codemods.registry import Example

_USE_THE_STATE = "Nothing needs the state today: delete it, and the parameters that pass it on."
_USE_LINALG = "Use `at::linalg_*`, and check the order of its arguments and results."
# The first that matches counts.
_NAMES = {
    r"THCState": _USE_THE_STATE,
    r"TH\w*Blas_\w+": "Call cuBLAS with `at::cuda::getCurrentCUDABlasHandle()`, or use ATen.",
    r"TH[A-Za-z]*(Tensor|Storage)\w*": "Port this code to `at::Tensor`.",
    r"THCNumerics": "Use C++'s operators, CUDA's functions and `at::numeric_limits`.",
    r"THC?[A-Z][a-z]\w*|THC_\w+|TH(CU)?NN_\w+|TH_(API|INDEX_BASE|TENSOR_\w+|CONCAT_\w+)": (
        "PyTorch 1.11 removed TH and THC. Use ATen."
    ),
    r"as_variable_ref": "Every tensor is a variable now: delete the call.",
    r"AT_PRIVATE_CASE_TYPE": "Use `AT_DISPATCH_SWITCH` and `AT_DISPATCH_CASE`.",
    r"AT_CHECK|AT_WARN|AT_DISPATCH_ALL_TYPES_AND_HALF\w*|AT_FORALL_SCALAR_TYPES_EXCEPT_\w+"
    r"|ATenCeilDiv|ScalarConvert|D?CHECK_(EQ|NE|LT|LE|GT|GE|OP|NOTNULL)": (
        "Use its successor in ATen."
    ),
}
_MEMBERS = {
    "getTHCState": _USE_THE_STATE,
    "thc_state": _USE_THE_STATE,
    "tensorFromBlob": "Use `at::from_blob`.",
    "elementSizeInBytes": "Use the tensor's `element_size()`.",
    **dict.fromkeys(["manualSeed", "manualSeedAll"], "Use `at::manual_seed`."),
    **dict.fromkeys(["gesv", "potrf", "potri", "potrs", "pstrf", "trtrs", "gels"], _USE_LINALG),
    **dict.fromkeys(["symeig", "btrifact", "btrifact_with_info", "btrisolve"], _USE_LINALG),
}
_QUALIFIED = {
    "TypeID": "Compare `scalar_type()` and `device()`.",
    "getType": "Use `at::TensorOptions`.",
    "getNonVariableType": "Use `at::TensorOptions`.",
    "CUDAGenerator": "Use `at::CUDAGeneratorImpl`.",
    "CPUGenerator": "Use `at::CPUGeneratorImpl`.",
    **dict.fromkeys(["rfft", "irfft", "ifft"], "Use `at::fft_*`, which has complex numbers."),
    **dict.fromkeys(["gesv", "potrf", "potri", "potrs", "pstrf", "trtrs", "gels"], _USE_LINALG),
    **dict.fromkeys(["symeig", "eig", "solve", "lstsq", "matrix_rank"], _USE_LINALG),
    **dict.fromkeys(["btrifact", "btrifact_with_info", "btrisolve"], _USE_LINALG),
}
_NAMESPACES = ("", "at::cuda", "torch::autograd", "autograd")
_WARP = ("__shfl", "__shfl_up", "__shfl_down", "__shfl_xor", "__ballot", "__any", "__all")
_TORCH_VERSIONS = ("TORCH_VERSION", "TORCH_MAJOR", "TORCH_MINOR", "VERSION_GE_", "TORCH_CHECK")
_CUDA_VERSIONS = ("CUDA_VERSION", "CUDART_VERSION", "__CUDACC_VER", "__CUDA_ARCH__", "HIP", "ROCM")


@native_rule(
    "CPP010",
    Example("float *data = THCudaTensor_data(nullptr, input);", from_torch="1.0"),
    prefilter=(
        *("TH", "AT_", "CHECK_", "ATenCeilDiv", "ScalarConvert", "lazyInitCUDA", "texture"),
        *("at::", "torch::", "as_variable_ref", *_MEMBERS, *_WARP),
    ),
)
def check(file: NativeFile) -> Iterator[NativeMatch]:
    """C++ and CUDA that no longer builds, and that no rule can rewrite.

    That is the rest of TH and THC, some of ATen, texture references, and warp functions without
    `_sync`. Code under an `#if` that asks for a version is taken to be a fallback, and passed
    over. Sources for `torch.utils.ffi` are a matter for EXT001 and EXT007.
    """
    code = file.code
    for place, advice in _removed(code):
        is_cudas = code.word(place) in (*_WARP, "texture")
        is_fallback = code.is_under(place, *(_CUDA_VERSIONS if is_cudas else _TORCH_VERSIONS))
        if not is_fallback and file.means_torch(place) and not file.variables.at(place):
            yield NativeMatch(place, f"`{code.word(place)}` no longer builds. {advice}")


def _removed(code: Code) -> Iterator[tuple[int, str]]:
    for pattern, advice in _NAMES.items():
        for place in code.matching(re.compile(pattern)):
            if not code.is_member(place) and code.qualifier(place) in _NAMESPACES:
                yield place, advice
    for place in filter(code.is_member, code.named(*_MEMBERS)):
        yield place, _MEMBERS[code.word(place)]
    for place in code.named("lazyInitCUDA"):
        start = code.receiver(place).start
        if code.word(start - 1) in ("=", "(", ",", "return"):  # it returns nothing now
            yield place, _USE_THE_STATE
    for place in code.named(*_QUALIFIED):
        if code.qualifier(place) in ("at", "torch"):
            yield place, _QUALIFIED[code.word(place)]
    for place in filter(code.call, code.named(*_WARP)):
        yield place, f"Use `{code.word(place)}_sync`, with the mask of the threads that take part."
    for place in code.named("texture"):
        if code.word(place + 1) == "<" and code.word(place - 1) in ("", ";", "}", "\n", "static"):
            yield place, "CUDA 12 removed texture references. Use a `cudaTextureObject_t`."
