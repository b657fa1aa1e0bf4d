import pytest
import torch


@pytest.fixture(params=["interpreter", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request, monkeypatch):
    """Where the kernels run. They are forced, so that no failure can hide behind the plain form."""
    pytest.importorskip("triton")
    if request.param == "interpreter" and torch.cuda.is_available():
        pytest.skip("Triton compiles for the GPU in this process")
    monkeypatch.setenv("MIGRATE_KERNELS", "triton")
    return torch.device("cuda" if request.param == "cuda" else "cpu")
