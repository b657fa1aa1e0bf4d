"""Weights that no output depends on are written out beside the model."""

import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

import migrate
from tests.converted import convert
from tests.lua import fork, linear, lua, sequential
from tests.replay import GOLDEN

X = torch.ones(2, 4)


def beside(head, first=None):
    return sequential(fork(first or linear(4, 2), head), lua("nn.SelectTable", index=1))


def unused_of(source, scratch, note, example=X):
    with pytest.warns(migrate.MigrateWarning, match=rf"{note}.*unused\.safetensors"):
        convert(source, scratch, example=example)
    return load_file(scratch / "out" / "unused.safetensors")


def test_a_dropped_head_keeps_its_weights_and_statistics(tmp_path):
    head, mean, variance = linear(4, 3), torch.randn(3), torch.rand(3)
    statistics = {"running_mean": mean, "running_var": variance}
    norm = lua("nn.BatchNormalization", eps=1e-5, momentum=0.1, affine=False, **statistics)
    found = unused_of(beside(sequential(head, norm)), tmp_path, "nn.Linear at 1.2.1")
    wanted = {"0.1.0.weight": head["weight"], "0.1.0.bias": head["bias"]}
    assert_close(found, wanted | {"0.1.1.running_mean": mean, "0.1.1.running_var": variance})


def test_a_dropped_lstm_keeps_its_weights(tmp_path):
    source = beside(migrate.load(GOLDEN / "packages/rnn-SeqLSTM.t7"), lua("nn.Tanh"))
    found = unused_of(source, tmp_path, "nn.SeqLSTM at 1.2", torch.ones(3, 2, 4))
    assert_close(found, dict(migrate.load_module(source).state_dict()))


def test_a_module_in_a_field_of_a_container_keeps_its_weights(tmp_path):
    used, spare = linear(4, 2), linear(2, 4, gradWeight=torch.ones(4, 2), output=torch.ones(4))
    source = sequential(used)
    tied = lua("nn.Linear", **used.fields)
    source.fields.update(decoder=sequential(spare), first=used, others={"twin": tied})
    found = unused_of(source, tmp_path, "nn.Linear at decoder.modules.1")
    assert_close(found, {f"decoder.modules.1.{name}": spare[name] for name in ("weight", "bias")})


@pytest.mark.filterwarnings("ignore::migrate.MigrateWarning")
def test_the_file_goes_when_nothing_is_unused(tmp_path):
    used = linear(4, 2)
    convert(beside(linear(4, 3)), tmp_path)
    convert(beside(lua("nn.Linear", **used.fields), used), tmp_path, force=True)
    assert not (tmp_path / "out" / "unused.safetensors").exists()
