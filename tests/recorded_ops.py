"""Replays what the authors' own kernels gave."""

import json
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file

from migrate import ops, shims

FIXTURES = Path(__file__).parents[1] / "fixtures"
RECORDINGS = sorted((FIXTURES / "ops").iterdir())
FLOW_RECORDINGS = sorted((FIXTURES / "scenarios/flow-layers").iterdir())
each_recording = pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.stem)


def replay(path, device):
    """Pairs of what the op gives and what the kernel gave."""
    with safe_open(path, "pt") as file:
        meta = file.metadata()
    values = load_file(path)

    def named(prefix):
        return {n[len(prefix) :]: v for n, v in sorted(values.items()) if n.startswith(prefix)}

    on_cpu = ("2", "3") if meta.get("op") == "ctc_loss" else ()  # the lengths
    inputs = {i: v.to("cpu" if i in on_cpu else device) for i, v in named("input/").items()}
    for i in named("grad_input/"):
        inputs[i].requires_grad_()
    arguments = json.loads(meta["arguments"])
    if "layer" in meta:
        outputs = getattr(shims, meta["layer"])(**arguments)(*inputs.values())
    else:
        outputs = getattr(ops, meta["op"])(*inputs.values(), **arguments)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    pairs = list(zip(outputs, named("output").values(), strict=True))
    pairs += [(inputs[i], after) for i, after in named("input_after/").items()]
    if named("grad_input/"):
        torch.autograd.backward(outputs, [g.to(device) for g in named("grad_output").values()])
    for i, wanted in named("grad_input/").items():
        pairs.append(
            (torch.zeros_like(wanted) if inputs[i].grad is None else inputs[i].grad, wanted)
        )
    return pairs


def assert_same(pairs):
    for got, wanted in pairs:
        torch.testing.assert_close(got.cpu(), wanted, rtol=1e-4, atol=2e-5)
