"""Replays what Torch7 recorded (see fixtures/README.md) on a shim or on converted code."""

from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from migrate import MigrateWarning
from migrate.loaders.tensor_files import read_safetensors
from migrate.shims.values import is_table, leaves, mapped

GOLDEN = Path(__file__).parent.parent / "fixtures" / "golden"
# Relative to the largest magnitude, and absolute.
TOLERANCES = {torch.float32: (2e-4, 1e-5), torch.float64: (1e-6, 1e-9)}

# Torch7 changed its answer in August 2017, and the shims give the earlier one.
SUPERSEDED = {"SpatialBatchNormalization.train_one_sample"}
# Torch7's second forward pass scrambled its own buffer. extra/ has the step on another size.
WRONG_STEP = {"TemporalRowConvolution.batch_strided"}
# The four recordings whose output is a bug of Torch7's. The shims reproduce two, and warn of two.
REPRODUCED_BUGS = {"LayerNormalization.batch", "SpatialMaxPooling.ceil_empty_window"}
WARNED_BUGS = {
    "SpatialDepthWiseConvolution.non_square",
    "VolumetricDilatedMaxPooling.wide_padding",
}
# Torch7's gradient was wrong, and the shims give the true one.
WRONG_GRADIENT = {"PairwiseDistance.fraction", "SpatialDepthWiseConvolution.multiplier_step"}


def recordings(pattern="*/*.t7"):
    paths = [path for path in sorted(GOLDEN.glob(pattern)) if path.stem not in SUPERSEDED]
    return [pytest.param(path, id=f"{path.parent.name}/{path.stem}") for path in paths]


def argument(tensor, device="cpu"):
    """A recording stores a Lua number as a 0-d tensor."""
    return tensor.item() if tensor.dim() == 0 else tensor.to(device, copy=True)


def paired(actual, recorded):
    """Pair the leaves. Torch7 leaves gaps in a list of gradients, which read as a dict."""
    if isinstance(recorded, dict):
        return [pair for i, item in recorded.items() for pair in paired(actual[int(i)], item)]
    if is_table(recorded):
        assert len(actual) >= len(recorded)
        return [pair for both in zip(actual, recorded, strict=False) for pair in paired(*both)]
    return [] if recorded is None else [(actual, recorded)]


def assert_recorded(actual, recorded, absolute_share=1):
    for got, want in paired(actual, recorded):
        relative, absolute = TOLERANCES.get(want.dtype, (0, 0))
        scale = want[want.abs() < 1e30].abs().max().item()
        allowed = absolute * absolute_share + relative * scale
        got = torch.as_tensor(got, dtype=torch.float64).detach().cpu()
        torch.testing.assert_close(got, want.double(), rtol=0, atol=allowed)


@dataclass
class Recording:
    path: Path
    values: dict
    meta: dict

    @classmethod
    def beside(cls, path):
        return cls(path, *read_safetensors(path.with_suffix(".safetensors")))

    @property
    def key(self):
        return self.meta.get("key")

    @property
    def example(self):
        return mapped(argument, self.values["input"])

    def run(self, module, inputs, *, spread, device="cpu"):
        if hasattr(module, "forget"):
            module.forget()
        if "target" in self.values:
            return module(inputs, mapped(lambda x: argument(x, device), self.values["target"]))
        return module(*inputs) if spread and is_table(inputs) else module(inputs)

    def replay(self, module, *, spread=False, device="cpu"):
        """Check the output, the input gradient and the output after one SGD step."""
        values = self.values
        module.to(device).train(self.meta["mode"] == "train")
        has_gradient = "grad_output" in values or "grad_input" in values
        backward = has_gradient and self.path.stem not in WRONG_GRADIENT
        inputs = mapped(lambda x: argument(x, device), values["input"])
        for x in leaves(inputs):
            if backward and torch.is_tensor(x) and x.is_floating_point():
                x.requires_grad_()
        output = self.run(module, inputs, spread=spread, device=device)
        assert_recorded(output, values["output"])
        if not backward:
            return
        self._check_gradients(inputs, output, device)
        if "output_after_step" in values and self.path.stem not in WRONG_STEP:
            trainable = [p for p in module.parameters() if p.requires_grad]
            torch.optim.SGD(trainable, lr=float(self.meta["step_size"])).step()
            stepped = self.run(module.eval(), inputs, spread=spread, device=device)
            assert_recorded(stepped, values["output_after_step"])

    def _check_gradients(self, inputs, output, device):
        seeds = paired(output, self.values.get("grad_output", torch.ones(())))
        loss = sum((y * seed.to(device)).sum() for y, seed in seeds)
        if loss.requires_grad:
            loss.backward()
        share = min(1, max(seed.abs().max().item() for _, seed in seeds))
        for x, want in paired(inputs, self.values.get("grad_input")):
            if torch.is_tensor(x) and x.requires_grad and x.numel() == want.numel():
                gradient = torch.zeros_like(x) if x.grad is None else x.grad
                assert_recorded(gradient.reshape(want.shape), want, share)


def replay_or_expect_warning(recording, build, **options):
    if recording.path.stem not in WARNED_BUGS:
        return recording.replay(build(), **options)
    with pytest.warns(MigrateWarning, match="Torch7"), pytest.raises(AssertionError):
        recording.replay(build(), **options)
