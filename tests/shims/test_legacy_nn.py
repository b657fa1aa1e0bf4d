from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import migrate
from migrate.loaders.objects import PickledObject
from migrate.shims import registry
from migrate.shims.legacy_nn import KNOWN, as_lua

GOOD = Path(__file__).parents[2] / "fixtures/formats/good"
X = torch.randn(2, 3, 4, 5, generator=torch.Generator().manual_seed(0))


def ported(name, **fields):
    return PickledObject(f"torch.legacy.nn.{name}.{name}", fields)


BRANCHES = [ported("Identity"), ported("Tanh")]
# Each class, its attributes, and what the port computed from X.
CASES = [
    ("Concat", {"dimension": 1, "modules": BRANCHES}, torch.cat([X, X.tanh()], 1)),
    ("DepthConcat", {"dimension": 0, "modules": BRANCHES}, torch.cat([X, X.tanh()])),
    (
        "Parallel",
        {"inputDimension": 0, "outputDimension": 1, "modules": BRANCHES},
        torch.cat([X[0], X[1].tanh()], 1),
    ),
    ("Select", {"dimension": 1, "index": 0}, X[:, 0]),
    ("Select", {"dimension": -1, "index": -2}, X[..., -2]),
    ("Narrow", {"dimension": 3, "index": 1, "length": -2}, X[..., 1:4]),
    ("SplitTable", {"dimension": 0, "nInputDims": 3}, list(X)),
    ("Sum", {"dimension": 1, "sizeAverage": 0}, X.sum(1)),
    ("Mean", {"dimension": 0, "sizeAverage": True}, X.mean(0)),
    ("Max", {"dimension": 2}, X.amax(2)),
    ("Min", {"dimension": -1}, X.amin(-1)),
    ("Unsqueeze", {"dim": 1}, X[:, None]),
    ("Squeeze", {"dim": None}, X),
    ("Replicate", {"nfeatures": 2, "dim": 1}, torch.stack([X, X], 1)),
    ("Transpose", {"permutations": ((0, 1), (1, 3))}, X.transpose(0, 1).transpose(1, 3)),
    ("View", {"size": (-1, 20), "numInputDims": 3}, X.view(-1, 20)),
    ("Reshape", {"size": (60,), "nelement": 60}, X.view(2, 60)),
    ("Padding", {"dim": 3, "pad": 2, "index": 0, "value": 0, "nInputDim": 0}, F.pad(X, (0, 2))),
    ("Padding", {"dim": 2, "pad": -1, "index": 0, "value": 0, "nInputDim": 3}, F.pad(X, (1, 0))),
    ("Threshold", {"threshold": 0.5, "value": 2}, F.threshold(X, 0.5, 2)),
    ("ReLU", {"threshold": 0, "value": 0, "inplace": False}, X.relu()),
    ("HardShrink", {"lambd": 1}, F.hardshrink(X, 1)),
    ("SoftShrink", {"lambd": 1}, F.softshrink(X, 1)),
    ("Dropout", {"p": 0.5, "train": False}, X),
    ("SpatialAdaptiveMaxPooling", {"w": 1, "h": 2}, F.adaptive_max_pool2d(X, (2, 1))),
    (
        "SpatialBatchNormalization",
        {"running_mean": torch.ones(3), "running_var": torch.full([3], 4.0), "eps": 1e-12}
        | {"momentum": 0.1, "affine": False, "weight": None, "bias": None},
        (X - 1) / 2,
    ),
]


@pytest.mark.parametrize(("name", "fields", "expected"), CASES, ids=[case[0] for case in CASES])
def test_a_twin_computes_what_the_port_did(name, fields, expected):
    torch.testing.assert_close(migrate.load_module(ported(name, **fields))(X), expected)


def test_table_positions_count_from_0():
    layers = [ported("NarrowTable", offset=1, length=2), ported("JoinTable", dimension=0)]
    model = migrate.load_module(ported("Sequential", modules=layers))
    torch.testing.assert_close(model([X, X + 1, X + 2]), torch.cat([X + 1, X + 2]))
    assert migrate.load_module(ported("SelectTable", index=1))([X + 1, X]) is X


def test_ids_count_from_1_with_a_warning():
    weight = torch.randn(4, 2)
    with pytest.warns(migrate.MigrateWarning, match="--zero-based"):
        model = migrate.load_module(ported("LookupTable", weight=weight, paddingValue=0))
    output = model(torch.tensor([1, 4]))
    torch.testing.assert_close(output, weight[[0, 3]])
    output.sum().backward()
    assert next(model.parameters()).grad[:, 0].tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize(
    "layer",
    [
        ported("SpatialConvolutionMap"),
        ported("SoftMax", dim=2),
        ported("SpatialDilatedConvolution", dilationW=1, dilationH=2),
        ported("Select", dimension="1", index=0),
    ],
    ids=lambda layer: layer.typename,
)
def test_what_has_no_confirmed_twin_is_refused(layer):
    with pytest.raises(migrate.MigrateError, match=f"{layer.typename} at the top"):
        migrate.load_module(layer)


def test_every_twin_has_a_shim():
    assert {f"nn.{name}" for name in KNOWN} <= {entry.typename for entry in registry.entries()}


def test_a_file_loads_and_its_value_is_left_alone():
    value = migrate.load(GOOD / "pytorch_legacy_nn.pth")
    linear, x = value["modules"][0], torch.ones(1, 3)
    for source in (value, GOOD / "pytorch_legacy_nn.pth"):
        expected = F.linear(x, linear["weight"], linear["bias"])
        torch.testing.assert_close(migrate.load_module(source)(x), expected)
    assert linear.typename == "torch.legacy.nn.Linear.Linear"


def test_other_values_are_returned_as_they_are():
    value = {"epoch": 1, "parts": [PickledObject("__main__.Net")]}
    value["self"] = value
    assert as_lua(value) is value
