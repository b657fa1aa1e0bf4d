import pytest
import torch

# The tests run side by side, and their tensors are tiny.
torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="Fail if there is no GPU.")


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: needs a GPU")
    if config.getoption("--require-gpu") and not torch.cuda.is_available():
        raise pytest.UsageError("no GPU is available to torch, so the CUDA tests cannot run")
    # TF32 would round far more than Torch7's float32 did.
    torch.backends.cudnn.allow_tf32 = False


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return torch.device(request.param)
