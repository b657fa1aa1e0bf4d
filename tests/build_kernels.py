"""Compiles each kernel that the recordings launch, for a GPU that need not be there.

Usage: python -m tests.build_kernels ARCHITECTURE, such as 80. It prints each kernel's name.
"""

import os
import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from migrate.shims.ops import trial
from migrate.shims.ops.kernels.launching import OPTIONS, Kernel
from tests.recorded_ops import FLOW_RECORDINGS, RECORDINGS, replay

POINTERS = {
    torch.float32: "*fp32",
    torch.float16: "*fp16",
    torch.bfloat16: "*bf16",
    torch.int32: "*i32",
    torch.int64: "*i64",
    torch.bool: "*u1",
}


def type_of(argument):
    if isinstance(argument, torch.Tensor):
        return POINTERS[argument.dtype]
    return "fp32" if isinstance(argument, float) else "i32"


def build_all(architecture):
    """Gives the compiled form of each distinct launch."""
    built = {}

    def build(kernel, grid, *arguments, warps=4, **constants):
        function, types = kernel.function, [type_of(argument) for argument in arguments]
        signature = dict(
            zip(function.arg_names, types + ["constexpr"] * len(constants), strict=True)
        )
        key = function.__name__, *types, *constants.values()
        if key not in built:
            source, target = (
                ASTSource(function, signature, constants),
                GPUTarget("cuda", architecture, 32),
            )
            built[key] = triton.compile(source, target, {**OPTIONS, "num_warps": warps})
        if function.__name__ == "_nearest":
            arguments[2].zero_()  # torch goes on to use them as indices

    Kernel.launch = build
    os.environ["MIGRATE_KERNELS"] = "triton"
    for path in RECORDINGS + FLOW_RECORDINGS:
        replay(path, "cpu")
    for op, dtype in (("roi_pool", torch.float16), ("Resample2d", torch.bfloat16)):
        trial.results(trial.TRIALS[op].kernel, trial.TRIALS[op].arguments, "cpu", dtype)
    return built


if __name__ == "__main__":
    for (name, *_), compiled in build_all(int(sys.argv[1])).items():
        assert compiled.asm["cubin"]
        print(name)
