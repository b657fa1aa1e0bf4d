import gc
import itertools
import os
from contextlib import nullcontext

import pytest
import torch

from migrate.lua.translate.failures import TranslatorBug
from tests.pretend_gpu import pretend_gpu

# The tests run side by side, and their tensors are tiny.
torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="Fail if there is no GPU.")
    parser.addoption("--all-mutants", action="store_true", help="Edit every golden model.")


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: needs a GPU")
    if config.getoption("--require-gpu") and not torch.cuda.is_available():
        raise pytest.UsageError("no GPU is available to torch, so the CUDA tests cannot run")
    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it on import
    # TF32 would round far more than Torch7's float32 did.
    torch.backends.cudnn.allow_tf32 = False


def pytest_collection_finish():
    """Otherwise the collector spends much of the run walking torch and the list of tests."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no GPU")


GPUS = ["stand-in", pytest.param("cuda", marks=pytest.mark.cuda)]


def using(name):
    with pretend_gpu() if name == "stand-in" else nullcontext():
        yield torch.device("cpu" if name == "cpu" else "cuda")


@pytest.fixture(params=["cpu", *GPUS])
def device(request):
    yield from using(request.param)


@pytest.fixture(params=GPUS)
def gpu(request):
    yield from using(request.param)


@pytest.fixture(autouse=True)
def same_random_numbers(monkeypatch):
    """A test's weights and inputs must not depend on which tests ran before it."""
    # Layers that are built on import take the seeds from 0.
    monkeypatch.setattr("tests.lua._seeds", itertools.count(100_000))
    torch.default_generator.manual_seed(0)


@pytest.fixture(autouse=True)
def translator_bugs(monkeypatch):
    """The search goes on after a fault of our own, so a test could pass in spite of one."""
    found, start = [], TranslatorBug.__init__

    def note(bug, place):
        start(bug, place)
        found.append(bug)

    monkeypatch.setattr(TranslatorBug, "__init__", note)
    yield found
    if found:
        raise found[0]
