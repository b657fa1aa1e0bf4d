"""Compiles each kernel that the recordings launch, for a GPU that need not be there.

Usage: python -m tests.build_kernels ARCHITECTURE, such as 80. It prints each kernel's name.
"""

import os
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from migrate.shims.ops import trial
from migrate.shims.ops.kernels.launching import OPTIONS, Kernel
from tests.recorded_ops import FLOW_RECORDINGS, RECORDINGS, replay


def build_all(architecture):
    """Gives each distinct kernel, compiled from the arguments of a real launch."""
    built = {}
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", architecture, 32),
    )
    triton.runtime.driver.set_active(driver)

    def build(kernel, grid, *arguments, warps=4, **constants):
        function = kernel.function
        compiled = function.warmup(*arguments, grid=grid, num_warps=warps, **constants, **OPTIONS)
        built[function.__name__, compiled.hash] = compiled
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
        assert "fma.rn.f32" not in compiled.asm["ptx"]
        print(name)
