"""PyTorch 1.11 removed the headers of TH and THC, and a few of ATen's have moved."""

from collections.abc import Iterator

from migrate.codemods.native.code import Code
from migrate.codemods.native.includes import (
    ATEN,
    CUDA_CONTEXT,
    Include,
    Need,
    covers,
    includes_of,
    providers,
    supply,
)
from migrate.codemods.native.rule import NativeFile, NativeMatch, native_rule
from migrate.codemods.registry import Example

_MOVED = {
    "ATen/Allocator.h": ["c10/core/Allocator.h"],
    "ATen/CPUGenerator.h": ["ATen/CPUGeneratorImpl.h"],
    "ATen/CUDAGenerator.h": ["ATen/cuda/CUDAGeneratorImpl.h"],
    "ATen/CUDAGeneratorImpl.h": ["ATen/cuda/CUDAGeneratorImpl.h"],
    "ATen/CUDAGuard.h": ["c10/cuda/CUDAGuard.h"],
    "ATen/CUDAStream.h": ["c10/cuda/CUDAStream.h"],
    "ATen/Error.h": ["c10/util/Exception.h"],
    "ATen/Half.h": ["c10/util/Half.h"],
    "ATen/SparseTensorUtils.h": ["ATen/native/SparseTensorUtils.h"],
    "ATen/Type.h": [ATEN],
    "ATen/cuda/CUDAGuard.h": ["c10/cuda/CUDAGuard.h"],
    "ATen/cuda/CUDAHalf.cuh": ["cuda_fp16.h"],
    "ATen/cuda/CUDAStream.h": ["c10/cuda/CUDAStream.h"],
    "c10/Device.h": ["c10/core/Device.h"],
    "c10/DeviceGuard.h": ["c10/core/DeviceGuard.h"],
    "c10/Half.h": ["c10/util/Half.h"],
    "THC/THCApply.cuh": [ATEN, CUDA_CONTEXT],
    "THC/THCAsmUtils.cuh": ["ATen/cuda/AsmUtils.cuh"],
    "THC/THCCachingAllocator.h": ["c10/cuda/CUDACachingAllocator.h"],
    "THC/THCNumerics.cuh": [ATEN, CUDA_CONTEXT],
}
# These two still forward to ATen's, but no longer bring in all of ATen and THC.
_FORWARDED = ("THC/THCAtomics.cuh", "THC/THCDeviceUtils.cuh")
_ONCE_BROUGHT_IN = [
    Need("Tensor", ATEN),
    Need("AT_CUDA_CHECK", CUDA_CONTEXT),
    Need("getCurrentCUDABlasHandle", CUDA_CONTEXT),
    Need("getCurrentCUDAStream", CUDA_CONTEXT),
    Need("getCurrentDeviceProperties", CUDA_CONTEXT),
]


@native_rule(
    "CPP001",
    Example("#include <THC/THC.h>", "#include <ATen/cuda/CUDAContext.h>", "1.0"),
    prefilter=("TH/", "THC", "TH.h", *_MOVED),
)
def check(file: NativeFile) -> Iterator[NativeMatch]:
    """Headers that are gone, such as `THC/THC.h` and `TH/TH.h`.

    Each becomes the header that brings in the same things today, and a CPU header never becomes a
    CUDA one. `THCAtomics.cuh` and `THCDeviceUtils.cuh` still exist, and stay.
    """
    code, includes = file.code, includes_of(file.code)
    above: dict[str, list[Include]] = {}
    for include in includes:
        successors = _successors(include.header)
        if not successors or file.project.find(file.path, include.header):
            above.setdefault(include.header, []).append(include)
            continue
        conditions = code.conditions[include.name.start]
        if any(i.header in successors and _is_other_branch(code, i, include) for i in includes):
            continue
        lines = []
        for header in successors:
            if not any(
                covers(code.conditions[i.name[0]], conditions) for i in above.get(header, ())
            ):
                above.setdefault(header, []).append(include)
                lines.append(f"<{header}>")
        edit = code.replace(include.name, "\n#include ".join(lines))
        edits = [edit if lines else code.remove(include.directive[:-1])]
        message = f"`{include.header}` is gone. `{successors[-1]}` takes its place."
        yield NativeMatch(include.directive.start, message, edits)
    for include in [include for include in includes if include.header in _FORWARDED][:1]:
        lost = [
            need
            for need in _ONCE_BROUGHT_IN
            if not file.project.includes(file.path, providers(need.header))
        ]
        if edits := supply(code, lost):
            message = f"`{include.header}` no longer brings in the other headers that this needs."
            yield NativeMatch(include.directive.start, message, edits)


def _is_other_branch(code: Code, one: Include, other: Include) -> bool:
    """Whether one `#if` chooses between two includes, as in a file for both old and new torch."""
    a, b = (code.conditions[include.name.start] for include in (one, other))
    return bool(a and b) and a != b and a[:-1] == b[:-1] and a[-1][0] == b[-1][0]


def _successors(header: str) -> list[str]:
    if header in _MOVED:
        return _MOVED[header]
    if header.startswith("TH/") or header == "TH.h":
        return [ATEN]
    if (header.startswith(("THC/", "THCUNN/")) or header == "THC.h") and header not in _FORWARDED:
        return [CUDA_CONTEXT]
    return []
