"""The classes of model.py show the architecture, and are named for what they are."""

import ast
import re

import pytest
import torch
from torch.testing import assert_close

import migrate
from tests.converted import assert_trains_like_shims, convert
from tests.lua import Node, conv, fork, graph, holding, linear, lua, relu, residual, sequential
from tests.replay import GOLDEN

IMAGES = torch.randn(3, 4, 16, 32, generator=torch.Generator().manual_seed(0))


def classes(code):
    return re.findall(r"^class (\w+)", code, re.MULTILINE)


def converted(source, tmp_path, x=IMAGES):
    model, code = convert(source, tmp_path, example=x)
    assert_trains_like_shims(model, source, x)
    for method in ast.walk(ast.parse(code)):
        if isinstance(method, ast.FunctionDef) and method.name == "__init__":
            read = {node.id for node in ast.walk(method) if isinstance(node, ast.Name)}
            assert {argument.arg for argument in method.args.args[1:]} <= read
    return code


def pool():
    return lua("nn.SpatialAveragePooling", kW=2, kH=2, dW=2, dH=2)


def upsample():
    return lua("nn.SpatialUpSamplingNearest", scale_factor=2)


def norm(channels, **fields):
    statistics = {"running_mean": torch.rand(channels), "running_var": torch.rand(channels) + 1}
    weights = {"weight": torch.ones(channels), "bias": torch.zeros(channels)}
    return lua(
        "nn.SpatialBatchNormalization", eps=1e-5, momentum=0.1, **statistics | weights | fields
    )


def concat(*branches):
    return holding("nn.Concat", *branches, dimension=2)


def block(channels=4):
    return residual(sequential(conv(channels, 2, 1, padding=0), relu(), conv(2, channels)))


def hourglass_of_containers(depth, core):
    inner = (
        [hourglass_of_containers(depth - 1, core)] if depth > 1 else [block() for _ in range(core)]
    )
    return residual(sequential(pool(), block(), *inner, block(), upsample()), block())


def hourglass_of_nodes(x, depth, core):
    low = x.then(pool(), block())
    low = (
        hourglass_of_nodes(low, depth - 1, core)
        if depth > 1
        else low.then(*(block() for _ in range(core)))
    )
    return x.then(block()) + low.then(block(), upsample())


@pytest.mark.parametrize("core", [0, 1, 2])
@pytest.mark.parametrize("built_with", ["containers", "nodes"])
def test_an_hourglass_is_one_recursive_class(built_with, core, tmp_path):
    x = Node()
    source = graph([x], [hourglass_of_nodes(x.then(conv(4, 4)), 3, core)])
    if built_with == "containers":
        source = sequential(conv(4, 4), hourglass_of_containers(3, core))
    code = converted(source, tmp_path)
    assert classes(code) == ["ResidualBlock", "Hourglass", "Model"]
    assert "Hourglass(4, depth=3)" in code
    assert migrate.check(tmp_path / "model.t7", tmp_path / "out").ok


def test_levels_of_different_widths_are_one_class_that_takes_the_next(tmp_path):
    inner, width = conv(7, 7), 7
    for outer in (6, 5, 4):
        down, up = conv(outer, outer + 1, stride=2), conv(width, outer)
        inner = concat(sequential(down, relu(), inner, up, upsample()), lua("nn.Identity"))
        width = 2 * outer
    code = converted(sequential(conv(4, 4), inner), tmp_path)
    assert classes(code) == ["UNetBlock", "Model"] and "self.inner = inner" in code


def test_blocks_that_differ_in_a_constant_are_one_class(tmp_path):
    def scaled(scale):
        return residual(sequential(conv(4, 4), lua("nn.MulConstant", constant_scalar=scale)))

    code = converted(sequential(scaled(0.1), scaled(0.2)), tmp_path)
    assert classes(code) == ["ResidualBlock", "Model"]
    assert "ResidualBlock(4, scale=0.2)" in code and "* self.scale" in code


def test_blocks_without_weights_that_differ_in_a_constant_stay_two_modules(tmp_path):
    def scaled(scale):
        return residual(sequential(relu(), lua("nn.MulConstant", constant_scalar=scale)))

    assert "scale=0.2" in converted(sequential(conv(4, 4), scaled(0.1), scaled(0.2)), tmp_path)


def test_blocks_that_differ_in_one_layer_are_one_class_with_a_flag(tmp_path):
    def bottleneck(*middle):
        start, end = (
            [conv(4, 2, 1, padding=0), norm(2), relu()],
            [conv(2, 4, 1, padding=0), norm(4)],
        )
        return residual(sequential(*start, *middle, norm(2), relu(), *end))

    plain, double = [bottleneck(conv(2, 2)) for _ in range(2)], bottleneck(conv(2, 2), conv(2, 2))
    code = converted(sequential(plain[0], double, plain[1]), tmp_path)
    assert classes(code) == ["Bottleneck", "Model"]
    assert "Bottleneck(4, factorized=True)" in code
    assert migrate.check(tmp_path / "model.t7", tmp_path / "out").ok


def test_out_channels_is_the_width_of_the_output(tmp_path):
    def fire(inputs, outputs):
        return concat(conv(inputs, outputs // 2, 1, padding=0), conv(inputs, outputs // 2))

    code = converted(sequential(fire(4, 6), fire(6, 10)), tmp_path)
    assert "in_channels: int, out_channels: int" in code and "width = out_channels // 2" in code
    assert "ParallelConvs(6, 10)" in code


def test_a_width_that_is_not_the_outputs_has_another_name(tmp_path):
    def dense(inputs, growth):
        return concat(lua("nn.Identity"), sequential(relu(), conv(inputs, growth)))

    assert "out_channels" not in converted(sequential(dense(4, 3), dense(7, 4)), tmp_path)


def test_branches_that_were_nested_for_lack_of_a_graph_are_one_block(tmp_path):
    def split(inputs, outputs):
        half, quarter = outputs // 2, outputs // 4
        last = concat(lua("nn.Identity"), conv(quarter, quarter))
        rest = concat(lua("nn.Identity"), sequential(conv(half, quarter), last))
        return residual(sequential(conv(inputs, half), rest), conv(inputs, outputs, 1, padding=0))

    code = converted(sequential(split(4, 8), split(8, 12)), tmp_path)
    assert classes(code) == ["ResidualBlock", "Model"] and code.count("torch.cat") == 1


def trunk():
    return [layer for _ in range(4) for layer in (conv(4, 4), norm(4), relu())]


def twin_of(layers, *tied):
    def copy(layer):
        fields = layer.fields.items()
        own = {n: x.clone() for n, x in fields if torch.is_tensor(x) and n not in tied}
        return lua(layer.typename, **layer.fields | own)

    return list(map(copy, layers))


@pytest.mark.parametrize("built_with", ["containers", "nodes"])
def test_a_tied_trunk_is_one_module_called_twice(built_with, tmp_path):
    layers = trunk()
    twin = twin_of(layers, "weight", "bias", "running_mean", "running_var")
    a, b = Node(), Node()
    source = graph([a, b], [a.then(*layers, conv(4, 2)), b.then(*twin, conv(4, 3))])
    if built_with == "containers":
        towers = [sequential(sequential(*part), conv(4, n)) for part, n in ((layers, 2), (twin, 3))]
        source = holding("nn.ParallelTable", *towers)
    code = converted(source, tmp_path, [IMAGES, IMAGES.flip(0)])
    assert code.count("self.layers(") == 2 and "Tied" not in code


def test_trunks_with_running_statistics_of_their_own_are_one_class_and_share_the_rest(tmp_path):
    layers = trunk()
    towers = sequential(*layers), sequential(*twin_of(layers, "weight", "bias"))
    model, code = convert(holding("nn.ParallelTable", *towers), tmp_path)
    assert code.count("ConvBlock()") == 2 and code.count("setattr") == 1
    assert len(list(model.parameters())) == 16 and len(list(model.buffers())) == 24
    assert_trains_like_shims(model, holding("nn.ParallelTable", *towers), [IMAGES, IMAGES.flip(0)])


def test_a_memory_pools_tag_is_no_name(tmp_path):
    source = sequential(
        linear(4, 4, name="G2-reuse", prealloc="G2-reuse"), linear(4, 2, name="out")
    )
    model, _ = convert(source, tmp_path)
    assert [name for name, _ in model.named_children()] == ["fc", "out"]


def test_squeeze_names_its_axes_and_keeps_a_batch_of_one(tmp_path):
    whole = lua("nn.SpatialAveragePooling", kW=32, kH=16, dW=1, dH=1, divide=True)
    source = sequential(conv(4, 4), whole, lua("nn.Squeeze"), linear(4, 2))
    model, code = convert(source, tmp_path, example=IMAGES)
    assert ".squeeze((2, 3))" in code and "atleast_1d" not in code
    assert_close(model(IMAGES[:1]), model(IMAGES)[:1])


def test_a_repeated_stage_may_give_a_side_output(tmp_path):
    first = x = Node()
    outputs = []
    for _ in range(4):
        features = x.then(conv(4, 4), relu())
        outputs.append(features.then(conv(4, 2)))
        x = x + features.then(conv(4, 4)) + outputs[-1].then(conv(2, 4))
    code = converted(graph([first], outputs), tmp_path)
    assert len(classes(code)) == 2 and "output2, x = self.block2(x)" in code


@pytest.mark.parametrize(
    ("name", "expected"),
    [("googlenet", "InceptionBlock"), ("densenet", "DenseLayer"), ("nested-graphs", "Highway")],
)
def test_famous_blocks_have_their_names(name, expected, tmp_path):
    assert expected in classes(convert(GOLDEN / "models" / f"{name}.t7", tmp_path)[1])


def test_two_branches_are_no_inception_block(tmp_path):
    source = sequential(fork(conv(4, 2), conv(4, 2)), lua("nn.JoinTable", dimension=2))
    assert "Inception" not in converted(sequential(conv(4, 4), source, relu()), tmp_path)
