"""Every kernel compiles for real GPUs, also on a machine without one."""

import importlib
import os
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")

from migrate.shims.ops import kernels
from migrate.shims.ops.kernels.launching import Kernel


def without_the_interpreter(*arguments, **settings):
    environment = {**os.environ, "TRITON_INTERPRET": "0", **settings}
    command, root = [sys.executable, *arguments], Path(__file__).parents[3]
    return subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["80", "90"])
def test_every_kernel_compiles(architecture, tmp_path):
    done = without_the_interpreter(
        "-m", "tests.build_kernels", architecture, TRITON_CACHE_DIR=str(tmp_path)
    )
    assert done.returncode == 0, done.stderr
    modules = [
        importlib.import_module(f"{kernels.__name__}.{found.name}")
        for found in pkgutil.iter_modules(kernels.__path__)
    ]
    declared = {
        name
        for module in modules
        for name, value in vars(module).items()
        if isinstance(value, Kernel)
    }
    assert set(done.stdout.split()) == declared


def test_triton_is_imported_on_first_use_and_refuses_the_cpu():
    code = """if True:
        import sys, torch, migrate.ops
        assert "triton" not in sys.modules
        migrate.ops.nms(torch.ones(1, 4), 0.5)"""
    done = without_the_interpreter("-c", code, MIGRATE_KERNELS="triton")
    assert "MigrateError: MIGRATE_KERNELS=triton needs CUDA tensors" in done.stderr
