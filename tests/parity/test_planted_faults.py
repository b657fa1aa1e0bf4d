"""Faults planted in converted models are traced to their layer, and nothing else is blamed."""

import re

import pytest
from safetensors.torch import load_file, save_file

import migrate
from tests.replay import GOLDEN

MODELS = sorted(path.stem for path in (GOLDEN / "models").glob("*.t7"))
CONV, NORM, POOL = "nn.SpatialConvolution", "nn.SpatialBatchNormalization", "nn.SpatialMaxPooling"


def hook(expression):
    return f"layer.register_forward_hook(lambda _, __, y: {expression})"


def blamed(report):
    return [(layer.name, layer.legacy) for layer in report.faults]


def test_all_the_golden_models_are_there():
    assert len(MODELS) == 44


@pytest.mark.parametrize("name", MODELS)
def test_an_unchanged_model_raises_no_alarm(converted, name):
    port = converted(name)
    report = migrate.check(port.recording, port.folder)
    assert report.ok, str(report)
    assert report.reference.startswith("a recording from")
    assert len(report.layers) > 1
    assert not any("not compared" in note for note in report.notes)


@pytest.mark.parametrize(
    "name", ["loadcaffe-vgg16", "enet", "char-rnn-lstm", "pix2pix-unet", "torch-rnn-lstm"]
)
def test_an_unchanged_model_raises_no_alarm_in_training(converted, name):
    report = converted(name).check(train=True)
    assert report.ok and report.mode == "training", str(report)
    assert not any(layer.is_random for layer in report.layers)


# The model, the legacy class and which of its layers, the fault, and what the report must say.
LAYER_FAULTS = {
    "weights": ("resnet-basic", CONV, 3, "layer.weight.data *= 1.02", "old * 1.02"),
    "bias": (
        "waifu2x-vgg7-ascii",
        "nn.SpatialConvolutionMM",
        2,
        "layer.bias.data += 0.1",
        "offset",
    ),
    "padding": ("resnet-basic", CONV, 2, "layer.padding = (0, 0)", "lacks 2 rows and 2 columns"),
    "padding mode": ("segnet", CONV, 0, "layer.padding_mode = 'reflect'", "only the border"),
    "stride": ("dcgan-discriminator", CONV, 1, "layer.stride = (1, 1)", "its shape is"),
    "ceil mode": ("loadcaffe-vgg16", POOL, 0, "layer.ceil_mode = False", "at the end"),
    "eps": ("resnet-bottleneck", NORM, 4, "layer.eps = 1e-3", "output"),
    "statistics": ("densenet", NORM, 3, "layer.running_mean.zero_()", "running_mean"),
    "slope": ("dcgan-discriminator", "nn.LeakyReLU", 1, "layer.negative_slope = 0.01", "output"),
    "activation": ("dcgan-generator", "nn.ReLU", 1, "layer.forward = torch.tanh", "output"),
    "softmax axis": ("text-cnn", "nn.LogSoftMax", 0, "layer.dim = 0", "output"),
    "BGR": ("segnet", CONV, 0, "layer.weight.data = layer.weight.flip(1)", "RGB and BGR"),
    "kernel axes": ("segnet", CONV, 1, "layer.weight.data = layer.weight.mT.clone()", "transposed"),
    "NaN": ("siamese", "nn.Linear", 0, "layer.bias.data[0] = torch.nan", "NaN: 0 on the old"),
    "shared tower": ("siamese", CONV, 1, "layer.weight.data *= 1.02", "old * 1.02"),
    "embedding": ("text-cnn", "nn.LookupTable", 0, "layer.weight.data *= 1.02", "old * 1.02"),
    "between transposes": ("text-cnn", "nn.TemporalConvolution", 1, "layer.bias.data += 1", "+ 1"),
    "pooling indices": ("enet", POOL, 1, "layer.kernel_size, layer.padding = 3, 1", "output"),
    "crash": ("dcgan-discriminator", CONV, 2, "layer.groups = 2", "raises RuntimeError"),
    "gradient only": ("resnet-basic", NORM, 2, hook("2 * y - y.detach()"), "input gradient"),
    "gradient cut": ("resnet-basic", CONV, 4, hook("y.detach()"), "all zeros"),
    "frozen": ("siamese", "nn.Linear", 0, "layer.weight.requires_grad_(False)", "gradient of"),
}


@pytest.mark.parametrize("kind", LAYER_FAULTS)
def test_a_fault_in_a_layer_names_that_layer_only(editable, kind):
    model, legacy, nth, statement, said = LAYER_FAULTS[kind]
    port = editable(model)
    name = port.name_of(legacy, nth)
    port.plant(name, statement)
    report = port.check()
    assert set(blamed(report)) == {(name, legacy)}, str(report)
    assert said in str(report)


@pytest.mark.parametrize(
    ("model", "legacy", "statement"),
    [
        ("loadcaffe-vgg16", "nn.Dropout", "layer.p = 0.4"),
        ("enet", "nn.SpatialDropout", "layer.p = 0.3"),
        ("dcgan-generator", NORM, "layer.momentum = 0.01"),
    ],
)
def test_a_fault_that_shows_only_in_training(editable, model, legacy, statement):
    port = editable(model)
    name = port.name_of(legacy, 1)
    port.plant(name, statement)
    assert set(blamed(port.check(train=True))) == {(name, legacy)}


# The model, an edit of the first match in model.py, and the legacy layer that it breaks.
EXPRESSION_FAULTS = {
    "swapped branches": ("text-cnn", r"cat\(\[(\w+), (\w+)", r"cat([\2, \1", "nn.JoinTable"),
    "swapped in a Concat": ("googlenet", r"\(\[(\w+), (\w+),", r"([\2, \1,", "nn.DepthConcat"),
    "inline activation": ("char-rnn-gru", r"torch\.tanh\(", "torch.sigmoid(", "nn.Tanh"),
    "subtraction": ("resnet-basic", r"\) \+ (\w+)", r") - \1", "nn.CAddTable"),
    "ids from 0": ("text-cnn", r"\.long\(\) - 1", ".long() % 30", "nn.LookupTable"),
    "detached shortcut": ("resnet-basic", r"\) \+ (\w+)", r").detach() + \1", "nn.CAddTable"),
    "wrong axis": ("text-cnn", r"\.max\(dim=1\)", ".max(dim=2)", "nn.Max"),
}


@pytest.mark.parametrize("kind", EXPRESSION_FAULTS)
def test_a_fault_in_an_expression_names_its_legacy_layer(editable, kind):
    model, pattern, replacement, legacy = EXPRESSION_FAULTS[kind]
    port = editable(model)
    source = port.folder / "model.py"
    text, count = re.subn(pattern, replacement, source.read_text(), count=1)
    assert count, "the generated code no longer has this expression"
    source.write_text(text)
    report = port.check()
    assert {layer.legacy for layer in report.faults} == {legacy}, str(report)
    if legacy != "nn.LookupTable":
        # The enclosing module is named, and not the layer that comes next.
        assert {layer.name for layer in report.faults}.isdisjoint(x["name"] for x in port.layers)


def test_two_changes_to_the_weights_file_are_named_earliest_first(editable):
    port = editable("resnet-bottleneck")
    names = [port.name_of(CONV, 4), port.name_of("nn.Linear")]
    weights = load_file(port.folder / "weights.safetensors")
    changed = {f"{name}.weight": weights[f"{name}.weight"] * 1.02 for name in names}
    save_file(weights | changed, port.folder / "changed")
    (port.folder / "changed").replace(port.folder / "weights.safetensors")
    assert [layer.name for layer in migrate.check(port.recording, port.folder).faults] == names


def test_neighbours_that_are_both_wrong_are_both_named(editable):
    port = editable("segnet")
    names = [port.name_of(CONV, 1), port.name_of(NORM, 1)]
    for name in names:
        port.plant(name, "layer.weight.data *= 1.02")
    assert [layer.name for layer in port.check().faults] == names


@pytest.mark.parametrize(
    ("model", "legacy"), [("torch-rnn-lstm", "nn.LookupTable"), ("googlenet", CONV)]
)
def test_a_fault_is_traced_without_the_converters_report(editable, model, legacy, device):
    port = editable(model)
    (port.folder / "report.json").unlink()
    assert port.check(device=device).ok
    port.plant(port.name_of(legacy, -1), "layer.weight.data *= 1.02")
    assert blamed(port.check(device=device)) == [(port.name_of(legacy, -1), legacy)]


def test_state_that_carries_gradients_between_calls_raises_no_alarm(converted):
    assert converted("rnn-NormStabilizer").check(train=True).ok
