"""`migrate.load_weights`, and `check --weights` with Torch7's weights."""

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torch import nn
from torch.testing import assert_close

import migrate
from migrate.cli import main
from tests.converted import saved
from tests.lua import conv, linear, lua, relu, sequential, view

IMAGES = torch.randn(2, 3, 4, 4, generator=torch.Generator().manual_seed(0))


def original(with_norm=True):
    names = ("weight", "bias", "running_mean", "running_var")
    fields = {name: torch.linspace(1, 2, 5) + i for i, name in enumerate(names)}
    norm = [lua("nn.SpatialBatchNormalization", eps=1e-5, momentum=0.1, **fields)]
    return sequential(conv(3, 5), *(norm if with_norm else []), relu(), view(80), linear(80, 2))


def port(with_norm=True, bias=True):
    norm = [nn.BatchNorm2d(5)] if with_norm else []
    layers = (
        nn.Conv2d(3, 5, 3, padding=1, bias=bias),
        *norm,
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(80, 2),
    )
    return nn.Sequential(*layers).eval()


def flat(source):
    """As getParameters() gives it."""
    layers = [layer for layer in source["modules"] if "weight" in layer]
    return torch.cat([layer[name].flatten() for layer in layers for name in ("weight", "bias")])


def test_from_a_model_with_its_running_statistics(tmp_path):
    source, new = original(), port()
    migrate.load_weights(new, saved({"net": source, "other": original()}, tmp_path), key="net")
    assert_close(new(IMAGES), migrate.load_module(source)(IMAGES))


@pytest.mark.parametrize("form", ["tensor", "t7", "table", "npy"])
def test_from_a_flat_vector(form, tmp_path):
    source, new = original(with_norm=False), port(with_norm=False)
    np.save(tmp_path / "w.npy", flat(source).double().numpy())
    migrate.save(tmp_path / "w.t7", {"params": flat(source)} if form == "table" else flat(source))
    given = {"tensor": flat(source), "npy": tmp_path / "w.npy"}.get(form, tmp_path / "w.t7")
    migrate.load_weights(new, given, key="params" if form == "table" else None)
    assert_close(new(IMAGES), migrate.load_module(source)(IMAGES))


def test_a_flat_vector_has_no_running_statistics():
    with pytest.warns(migrate.MigrateWarning, match="no running statistics"):
        migrate.load_weights(port(), flat(original()))


@pytest.mark.filterwarnings("ignore:.*TemporalConvolution")
@pytest.mark.parametrize("form", [flat, lambda source: source])
def test_a_temporal_convolution_keeps_its_weights_in_another_order(form):
    sizes = {"inputFrameSize": 4, "outputFrameSize": 5, "kW": 3, "dW": 1}
    source = sequential(lua("nn.TemporalConvolution", **linear(12, 5).fields, **sizes))
    new, x = nn.Conv1d(4, 5, 3), IMAGES.reshape(2, 12, 4)
    migrate.load_weights(new, form(source))
    assert_close(new(x.transpose(1, 2)).transpose(1, 2), migrate.load_module(source)(x))


def test_lists_that_do_not_line_up_are_shown_and_nothing_is_loaded():
    new = port(bias=False)
    before = new[0].weight.clone()
    with pytest.raises(migrate.MigrateError) as raised:
        migrate.load_weights(new, original())
    rows = [" ".join(line.split()) for line in str(raised.value).splitlines()]
    assert "nn.SpatialConvolution at 1: weight 5x3x3x3 0.weight 5x3x3x3" in rows
    assert "> nn.SpatialBatchNormalization at 2: bias 5 4.weight 2x80" in rows
    assert torch.equal(new[0].weight, before)


def test_a_vector_of_another_length_is_shown_beside_the_port():
    with pytest.raises(
        migrate.MigrateError, match="has 302 values, and the port has 297"
    ) as raised:
        migrate.load_weights(port(with_norm=False, bias=False), flat(original(with_norm=False)))
    assert "> 298 to 302 (nothing)" in " ".join(str(raised.value).split())


def test_a_kernel_that_is_turned_round_does_not_fit():
    source = conv(2, 2, 1)
    source.fields.update(kW=5, weight=torch.randn(2, 2, 1, 5))
    with pytest.raises(migrate.MigrateError, match="do not line up"):
        migrate.load_weights(nn.Conv2d(2, 2, (5, 1)), source)


def test_the_gate_order_of_a_flat_vector_is_not_guessed():
    with pytest.raises(migrate.MigrateError, match="does not say how"):
        migrate.load_weights(nn.LSTMCell(1, 1), torch.zeros(16))


def test_gates_that_were_built_by_hand_do_not_fill_a_stock_cell():
    gates = sequential(linear(3, 8, bias=None), linear(2, 8, bias=None))
    with pytest.raises(migrate.MigrateError, match="how its gates are ordered"):
        migrate.load_weights(nn.LSTMCell(3, 2, bias=False), gates)


def test_a_file_with_neither_is_refused(tmp_path):
    with pytest.raises(migrate.MigrateError, match="neither a Torch7 model nor a flat vector"):
        migrate.load_weights(port(), saved({"epoch": 1}, tmp_path))


@pytest.mark.parametrize("form", [flat, lambda source: source])
def test_check_lends_them_to_the_port(form, tmp_path):
    source, new = original(with_norm=False), port(with_norm=False)
    old, weights = saved(source, tmp_path), saved(form(source), tmp_path, "weights.t7")
    assert migrate.check(old, new, IMAGES, weights=weights).ok
    assert not migrate.check(old, new, IMAGES).ok


def test_convert_points_here_for_a_lone_vector(tmp_path):
    path = saved(flat(original()), tmp_path)
    result = CliRunner().invoke(main, ["convert", str(path), "-o", str(tmp_path / "out")])
    assert result.exit_code == 0 and "migrate.load_weights" in result.stdout


def test_a_port_with_another_eps_is_refused_and_left_as_it_was():
    ones = torch.ones(3)
    fields = {"weight": 2 * ones, "bias": 0 * ones, "running_mean": -ones, "running_var": ones}
    saved = migrate.TorchObject("nn.BatchNormalization", {**fields, "eps": 1e-3, "momentum": 0.1})
    with pytest.raises(migrate.MigrateError, match=r"Give that layer eps=0\.001"):
        migrate.load_weights(port := nn.BatchNorm1d(3), saved)
    assert port.weight.equal(ones)
    migrate.load_weights(port := nn.BatchNorm1d(3, eps=1e-3), saved)
    assert port.weight.equal(2 * ones)


def full_convolution(**fields):
    return lua("nn.SpatialFullConvolution", **conv(2, 2, 3, 2).fields | fields)


def temporal(stride):
    sizes = {"inputFrameSize": 2, "outputFrameSize": 2, "kW": 3, "dW": stride}
    return lua("nn.TemporalConvolution", **linear(6, 2).fields, **sizes)


def zero_padding():
    return lua("nn.SpatialZeroPadding", pad_l=1, pad_r=1, pad_t=1, pad_b=1)


@pytest.mark.parametrize(
    ("source", "new", "advice"),
    [
        (conv(2, 2, dH=2), nn.Conv2d(2, 2, 3, (1, 2), 1), "stride=(2, 1)."),
        (conv(2, 2), nn.Conv2d(2, 2, 3), "padding=(1, 1)."),
        (conv(2, 2, 4), nn.Conv2d(2, 2, 4, padding="same"), "padding=(1, 1)."),
        (conv(2, 2), nn.Conv2d(2, 2, 3, padding=1, dilation=2), "dilation=(1, 1)."),
        (conv(2, 2), nn.Conv2d(4, 2, 3, padding=1, groups=2), "groups=1."),
        (conv(2, 2), nn.Conv2d(2, 2, 3, 1, 1, padding_mode="reflect"), "padding_mode='zeros'."),
        (conv(2, 2), nn.ConvTranspose2d(2, 2, 3, padding=1), "and only there."),
        (full_convolution(adjW=1), nn.ConvTranspose2d(2, 2, 3, 2, 1), "output_padding=(0, 1)."),
        (temporal(2), nn.Conv1d(2, 2, 3), "stride=(2,)."),
        (temporal(2), nn.Conv2d(2, 2, (3, 1)), "stride=(2, 1)."),
        (lua("nn.LookupTable", weight=torch.ones(3, 2), maxNorm=1), nn.Embedding(3, 2), "m=1.0."),
    ],
)
def test_a_port_with_other_settings_is_refused(source, new, advice):
    before = new.weight.clone()
    with pytest.raises(migrate.MigrateError) as raised:
        migrate.load_weights(new, source)
    assert str(raised.value).endswith(advice) and new.weight.equal(before)


@pytest.mark.filterwarnings("error::migrate.MigrateWarning")
@pytest.mark.parametrize(
    ("source", "new"),
    [
        (conv(3, 2), nn.Conv2d(3, 2, 3, padding="same")),
        (conv(3, 2, padding=0), nn.Conv2d(3, 2, 3, padding="valid", padding_mode="reflect")),
        (conv(3, 2, 1, padding=0), nn.Conv2d(3, 2, 1, dilation=2)),
    ],
)
def test_settings_that_are_only_spelled_otherwise_pass(source, new):
    migrate.load_weights(new, source)
    assert_close(new(IMAGES), migrate.load_module(source)(IMAGES))


class PadsByItself(nn.Conv2d):
    def forward(self, x):
        return super().forward(nn.functional.pad(x, (1, 1, 1, 1)))


@pytest.mark.parametrize(
    ("source", "new"),
    [
        (sequential(zero_padding(), conv(3, 2, padding=0)), nn.Conv2d(3, 2, 3, padding=1)),
        (conv(3, 2), nn.Sequential(nn.ZeroPad2d(1), nn.Conv2d(3, 2, 3))),
        (conv(3, 2), PadsByItself(3, 2, 3)),
    ],
)
def test_padding_that_other_code_may_do_is_only_named(source, new):
    with pytest.warns(migrate.MigrateWarning, match="Unless other code makes up for that"):
        migrate.load_weights(new, source)
    assert_close(new(IMAGES), migrate.load_module(source)(IMAGES))


def test_a_setting_that_changes_only_training_is_only_named():
    new = port()
    new[1].momentum = 0.5
    with pytest.warns(migrate.MigrateWarning, match="momentum=0.1, .* train differently"):
        migrate.load_weights(new, original())
