"""Modules that torch 1.0.1 pickled whole, against what they computed there."""

import io
import pickle
from pathlib import Path

import pytest
import torch
from torch import nn

import migrate

PICKLE = Path(__file__).parents[1] / "fixtures" / "pickles" / "modules.pt"


def first(output):
    return output[0] if isinstance(output, tuple) else output


def test_old_modules_give_their_old_numbers_and_can_be_saved_again():
    cases = migrate.load_upgraded(PICKLE, map_location="cpu", weights_only=False)["cases"]
    again = io.BytesIO()
    torch.save(cases, again)
    for module, inputs, output in [
        *cases,
        *torch.load(io.BytesIO(again.getvalue()), weights_only=False),
    ]:
        torch.testing.assert_close(
            first(module(*inputs)), output, msg=lambda m, at=module: f"{at}: {m}"
        )
        module.load_state_dict(module.double().float().state_dict())


def test_it_runs_no_code_unless_told_to():
    with pytest.raises(pickle.UnpicklingError):
        migrate.load_upgraded(PICKLE, weights_only=True)


def without(module, *names):
    for name in names:
        delattr(module, name)
    return module


def test_what_was_pickled_before_0_4_keeps_the_behaviour_of_then():
    """These are today's modules, less the attributes that 0.3 lacked."""
    image = torch.randn(2, 2, 3, 3)
    up = without(nn.Upsample(scale_factor=2, mode="bilinear"), "align_corners")
    norm = without(nn.BatchNorm2d(2), "track_running_stats", "num_batches_tracked")
    instance = without(nn.InstanceNorm2d(2, track_running_stats=True), "track_running_stats").eval()
    loss = without(nn.MSELoss(), "reduction")
    loss.size_average = False
    migrate.upgrade_module([up, {"a": (norm, instance)}, loss])

    torch.testing.assert_close(up(image), nn.UpsamplingBilinear2d(scale_factor=2)(image))
    torch.testing.assert_close(norm(image), nn.BatchNorm2d(2)(image))
    torch.testing.assert_close(instance(image), nn.InstanceNorm2d(2)(image))
    assert loss(torch.ones(3), torch.zeros(3)) == 3


def test_a_current_module_is_left_as_it_is():
    model = nn.Sequential(nn.Upsample(scale_factor=1.5, mode="bilinear"), nn.InstanceNorm2d(2))
    before = [dict(vars(module)) for module in model]
    assert migrate.upgrade_module(model) is model
    assert [vars(module) for module in model] == before
