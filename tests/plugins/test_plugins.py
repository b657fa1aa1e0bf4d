"""Plug-ins, and the skeletons that start them."""

import inspect
import re
import runpy
import subprocess
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from ruff.__main__ import find_ruff_bin

import migrate
from migrate.cli import main
from migrate.loaders.objects import LuaFunction
from migrate.loaders.tensors import mark_as_storage
from migrate.plugins.loader import using_plugins
from migrate.plugins.skeleton import write_skeleton
from migrate.shims import registry
from tests.lua import conv, linear, lua, residual, sequential

ROOT = Path(__file__).parents[2]
MODEL = ROOT / "fixtures/custom/model.t7"
UNWRITTEN = re.compile(r"raise NotImplementedError\(.*\)")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """A working directory and a registry of the test's own."""
    monkeypatch.chdir(tmp_path)
    registry.entries()
    monkeypatch.setattr(registry, "_entries", {k: list(v) for k, v in registry._entries.items()})


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def finish(value, forward):
    """Write a skeleton for `value`, check its style, fill in `forward`, and load both."""
    migrate.save("old.t7", value)
    out = Path("layers.py")
    write_skeleton(Path("old.t7"), out)
    for check in (["format", "--check"], ["check", "--select=E,F,W,B,UP"]):
        subprocess.run([find_ruff_bin(), *check, "--isolated", "--no-cache", out], check=True)
    out.write_text(UNWRITTEN.sub(forward, out.read_text()))
    with using_plugins([out]):
        return migrate.load_module("old.t7")


def test_the_example_in_the_docs():
    page = (ROOT / "docs/plug-ins.md").read_text()
    documented, forward = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert "migrate skeleton" in command("convert", MODEL).stderr
    assert command("skeleton", MODEL, "-o", "layers.py").exit_code == 0
    skeleton = Path("layers.py").read_text()
    assert skeleton.endswith(documented)

    unwritten = command("convert", MODEL, "--plugin", "layers.py")
    assert unwritten.exit_code == 2 and "write its forward in layers.py, line" in unwritten.stderr

    Path("layers.py").write_text(skeleton[: skeleton.index("    def forward")] + forward)
    assert "Every class is supported" in command("inspect", MODEL, "--plugin", "layers.py").stdout
    assert command("convert", MODEL, "--plugin", "layers.py").exit_code == 0
    model = runpy.run_path("model_pytorch/model.py")["load_model"]()
    recording = migrate.load(MODEL.with_name("recording.t7"))
    torch.testing.assert_close(model(recording["input"]), recording["output"])


def test_every_kind_of_field_is_filled_in():
    tanh, weight = lua("nn.Tanh"), torch.randn(2, 3)
    full = lua(
        "my.Block",
        weight=weight,
        gradWeight=weight * 0,
        u=weight[0] + 1,
        grad_u=weight[0] * 0,
        mask=torch.ones(3),
        order=torch.tensor([2, 1]),
        _cache=weight,
        buffer=weight,
        size=mark_as_storage(torch.tensor([4, 5])),
        rates=[1, 0.5],
        mode="max",
        gain=2,
        on=True,
        inplace=True,
        hook=LuaFunction(b"x", {}),
        gate=tanh,
        modules=[tanh, lua("nn.Sigmoid")],
        output=torch.ones(2, 2),
    )
    model = finish(sequential(full, lua("my.Block", gain=0.5, gradInput=torch.ones(0))), "return x")
    first, second = model
    assert set(dict(first.named_parameters())) == {"weight", "u"}
    assert set(dict(first.named_buffers())) == {"mask", "order"}
    assert torch.equal(first.weight, weight) and first.order.dtype == torch.int64
    assert (first.size, first.rates, first.mode, first.on) == ((4, 5), (1, 0.5), "max", True)
    assert first.gate is first.layers[0] and first.sharing == "overwrites"
    assert (second.gain, second.on, second.weight, second.layers) == (0.5, False, None, None)


def test_a_criterion_takes_a_target():
    criterion = finish(lua("nn.MyCriterion", scale=2), "return self.scale * (x - target).sum()")
    assert criterion(torch.ones(3), torch.zeros(3)) == 6


def test_names_from_the_file_stay_text():
    names = ["lambda", "type", "forward", "self", "a b", "a-b", "2", 'x"\nimport evil\n', "é"]
    fields = {name: number for number, name in enumerate(names)}
    layer = finish(lua("nn.class", **fields, note="\nimport evil"), "return x")
    assert sorted(n for n in layer.arguments().values() if isinstance(n, int)) == [*range(9)]


def test_nothing_is_overwritten_or_written_without_need():
    Path("layers.py").write_text("mine")
    assert "--force" in command("skeleton", MODEL).stderr
    assert Path("layers.py").read_text() == "mine"
    assert command("skeleton", MODEL, "--force").exit_code == 0
    migrate.save("known.t7", lua("nn.Tanh"))
    assert command("skeleton", "known.t7", "-o", "known.t7", "--force").exit_code == 2
    assert "Nothing was written" in command("skeleton", "known.t7", "-o", "new.py").stdout
    assert not Path("new.py").exists()


PLUGIN = """
from migrate.shims import Shim, register

@register("nn.Twice")
class Twice(Shim):
    def forward(self, x):
        return 2 * x
"""


def test_loading_twice_is_harmless_and_the_source_can_be_found():
    Path("random.py").write_text(PLUGIN)
    with using_plugins([Path("random.py"), Path("random.py").resolve()]):
        [entry] = [entry for entry in registry.entries() if entry.typename == "nn.Twice"]
    assert "return 2 * x" in inspect.getsource(entry.shim)
    Path("random.py").write_text(PLUGIN.replace("2 *", "30 *"))
    with using_plugins([Path("random.py")]):
        assert migrate.load_module(lua("nn.Twice"))(1) == 30


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\ndef f(:\n", "bad.py, line 2: SyntaxError"),
        ("def f():\n    return 1 / 0\nf()\n", "bad.py, line 2: ZeroDivisionError"),
        ("\n\nimport no_such_package\n", "bad.py, line 3: ModuleNotFoundError"),
        ("raise SystemExit(0)\n", "bad.py, line 1: SystemExit"),
        (PLUGIN.replace("(Shim)", ""), "line 4: MigrateError: cannot register"),
        (None, "no such plug-in"),
    ],
)
def test_a_broken_plugin_gets_its_file_and_line(source, message):
    if source:
        Path("bad.py").write_text(source)
    result = command("inspect", MODEL, "--plugin", "bad.py")
    assert result.exit_code == 2 and message in result.stderr


def test_a_plugin_that_registers_nothing_is_remarked_on():
    Path("idle.py").write_text("x = 1\n")
    with (
        pytest.warns(migrate.MigrateWarning, match="registers no layer"),
        using_plugins([Path("idle.py")]),
    ):
        assert migrate.load_module(lua("nn.Identity"))(1) == 1


def test_a_plugin_holds_for_each_call_that_names_it_and_for_no_other():
    Path("twice.py").write_text(PLUGIN.replace("nn.Twice", "nn.Tanh"))
    migrate.save("old.t7", lua("nn.Tanh"))
    x = torch.linspace(-1, 1, 5)
    for _ in range(2):
        assert migrate.check("old.t7", lambda x: 2 * x, x, plugins=["twice.py"]).ok
        assert torch.equal(migrate.load_module("old.t7")(x), x.tanh())


def test_a_reference_to_the_surrounding_network_is_no_child():
    network = sequential(probe := lua("nn.Probe", gradInput=torch.empty(0)))
    probe["net"] = network
    assert finish(network, "return 2 * x")(torch.ones(1)) == 2
    assert "nn.Probe" in command("inspect", "old.t7").stdout


def plugin_with(forward):
    """Writes old.t7 and layers.py, and returns the number of the line that is `forward`."""
    migrate.save("old.t7", sequential(linear(3, 2), lua("nn.Own", gradInput=torch.empty(0))))
    write_skeleton(Path("old.t7"), Path("layers.py"))
    source = UNWRITTEN.sub(forward, Path("layers.py").read_text())
    Path("layers.py").write_text(source)
    return len(source.splitlines())


@pytest.mark.parametrize(
    ("forward", "error"),
    [("return np.tanh(x)", "NameError"), ("return x * self.gian", "AttributeError")],
)
def test_a_slip_in_a_forward_is_a_message_with_its_line(forward, error):
    line = plugin_with(forward)
    result = command("convert", "old.t7", "--plugin", "layers.py")
    assert result.exit_code == 2 and f"layers.py, line {line}: {error}" in result.stderr


def test_an_error_that_another_input_might_avoid_has_its_line_too():
    line = plugin_with("return x.sum(axes=1)")
    with (
        pytest.warns(migrate.MigrateWarning, match=f"layers.py, line {line}: TypeError"),
        using_plugins([Path("layers.py")]),
    ):
        assert not migrate.convert("old.t7", "out", verify=False)["verified"]
    shaped = command("convert", "old.t7", "--plugin", "layers.py", "--input-shape", "2,3")
    assert shaped.exit_code == 2 and f"layers.py, line {line}: TypeError" in shaped.stderr


def test_the_shapes_of_a_plugins_tensors_follow_the_widths_of_its_block():
    def unit(inputs, outputs):
        def own():
            return lua(
                "nn.Gain",
                a=torch.randn(1, outputs, 1, 1),
                gradA=torch.zeros(1, outputs, 1, 1),
                gradInput=torch.empty(0),
            )

        body = sequential(conv(inputs, outputs), own(), conv(outputs, outputs), own())
        return residual(body, conv(inputs, outputs))

    finish(sequential(unit(3, 4), unit(4, 6)), "return x * self.a")
    assert "model.py verified" in command("convert", "old.t7", "--plugin", "layers.py").stdout
    code = Path("old_pytorch/model.py").read_text()
    assert "ResidualBlock(4, 6)" in code and "Gain(a_shape=(1, out_channels, 1, 1))" in code
