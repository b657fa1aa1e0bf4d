"""`check(device="cuda")`, on the stand-in for a GPU and on a real one."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import migrate
from tests.replay import Recording

# The precision settings belong to the process, so they are tried in one of their own.
PRECISIONS = """
import json, torch, migrate
from tests.pretend_gpu import pretend_gpu

backends, during = torch.backends, []

def settings():
    owners = backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn
    return [owner.fp32_precision for owner in owners]

def port(x):
    during.extend(settings())
    return x.tanh()

def check():
    before = settings()
    with pretend_gpu():
        ok = migrate.check(torch.nn.Tanh(), port, torch.randn(2, 3), device="cuda").ok
    return ok and settings() == before

torch.set_float32_matmul_precision("medium")
results = [check(), torch.get_float32_matmul_precision() == "medium"]
for owner, precision in [(backends, "ieee"), (backends, "tf32"), (backends.cuda.matmul, "tf32")]:
    owner.fp32_precision = precision
    results.append(check())
print(json.dumps([results, sorted(set(during))]))
"""


def test_tf32_is_off_during_a_check_under_either_set_of_switches():
    command = [sys.executable, "-B", "-c", PRECISIONS]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [[True] * 5, ["ieee"]]


@pytest.mark.parametrize("train", [False, True])
@pytest.mark.parametrize("name", ["resnet-basic", "enet", "torch-rnn-lstm"])
def test_an_unedited_conversion_passes_on_every_probe(converted, gpu, name, train):
    port = converted(name)
    report = migrate.check(port.model, port.folder, device=gpu, train=train)
    assert report.verdict == "match" and len(report.probes) > 2, str(report)


def test_the_old_side_may_be_on_the_gpu_already(converted, gpu):
    path = converted("resnet-basic").model
    old, new = migrate.load_module(path).to(gpu), migrate.load_module(path).to(gpu)
    assert migrate.check(old, new, Recording.beside(path).example.to(gpu), device=gpu).ok
    assert migrate.check(old, new, device=gpu).ok
    assert all(parameter.is_cuda for parameter in old.parameters())


def test_an_old_side_without_weights_runs_where_its_input_is(gpu):
    def old(x):
        assert x.is_cuda
        return x * 2

    assert migrate.check(old, lambda x: x + x, torch.randn(2, 3).to(gpu), device=gpu).ok


def test_mixed_devices_are_an_error_on_the_stand_in_too(gpu):
    with pytest.raises(RuntimeError, match="device"):
        torch.ones(2).to(gpu) + torch.ones(2)
