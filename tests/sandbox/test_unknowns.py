"""What the sandbox cannot know is named, and never picks a branch in silence."""

import pytest
import torch

import migrate
from migrate.lua.given import typed_value
from tests.converted import load_converted
from tests.lua import lua
from tests.lua_repos import class_of, command, write

pytestmark = pytest.mark.filterwarnings("ignore:.*untrained")
ONE = torch.ones(1, 1, dtype=torch.float64)


def model_of(tmp_path, body, **options):
    source = f"local kit, net = require 'kit', nn.Sequential():add(nn.Mul())\n{body}\nreturn net"
    return migrate.load_module(write(tmp_path / "m.lua", source), **options)


@pytest.mark.parametrize(
    "body",
    [
        "if kit.wide then end",
        "while kit.more() do end",
        "local x = not kit.wide",
        "local x = kit.width or 3",
        "local x = kit.name == 'wide'",
        "local x = kit.depth + 1 > 2",
        "local x = ({})[kit.name]",
        "local x = tonumber(kit.name)",
        "local x = type(kit.name)",
        "local x = torch.isTensor(kit.x)",
        "local x = tostring(kit.name) == 'a'",
        "local x = ('%s'):format(kit.name) == 'a'",
        "local x = math.max(kit.depth, 1)",
        "for i = 1, #kit.list do end",
        "for _ in ipairs(kit.list) do end",
        "for _ in pairs(kit.list) do end",
        "pcall(function() if kit.wide then end end)",
        "coroutine.resume(coroutine.create(function() if kit.wide then end end))",
        "pcall(math.floor, kit.width)",
        "kit.each({1, 2}, function() end)",
        "kit.finish{model = net}",
        "kit.initialise(net.modules[1].weight)",
        "net:add(nn.ReLU(kit.in_place))",
    ],
)
def test_an_inert_value_that_could_matter_is_named(tmp_path, body):
    with pytest.raises(migrate.MigrateError, match=r"kit\.\w+ is not known"):
        model_of(tmp_path, body)


@pytest.mark.parametrize(
    "number",
    ["7LL / 2LL", "('%d, %.1f'):format(1, 0.25):len()", "select(2, torch.ones(16):sort())[1]"],
)
def test_what_torch7s_builds_did_in_their_own_way_is_inert(tmp_path, number):
    with pytest.raises(migrate.MigrateError, match="is not known"):
        model_of(tmp_path, f"net:add(nn.MulConstant({number}))")


def test_one_that_cannot_matter_is_absorbed(tmp_path):
    body = "if kit then kit.log('run ' .. kit.name(), torch.ones(2), {every = kit.steps * 2}) end"
    assert len(model_of(tmp_path, body)) == 1


def test_the_results_of_threads_are_inert(tmp_path):
    body = """local pool, n = require('threads').Threads(2, function() end), 0
        pool:addjob(function() return 3 end, function(count) n = count end); pool:synchronize()
        for i = 1, n do net:add(nn.Tanh()) end"""
    with pytest.raises(migrate.MigrateError, match="a job of `threads` is not known"):
        model_of(tmp_path, body)


@pytest.mark.parametrize(
    ("body", "note"),
    [
        ("local x = os.getenv('DEPTH')", "variables of the environment: DEPTH"),
        ("if useBN then end", "nothing had set: useBN"),
        ("paths.filep('best.t7')", "do not exist: best.t7"),
        ("pcall(require, 'fastnn')", "they are not: fastnn"),
        ("paths.dir('.')", r"listed these folders.*\(1\)"),
        ("cutorch.getDeviceCount()", "it has one GPU"),
    ],
)
def test_a_nil_that_the_lua_got_is_named(tmp_path, body, note):
    with pytest.warns(migrate.MigrateWarning, match=note):
        model_of(tmp_path, body)


def test_the_environment_is_what_the_user_gives(tmp_path, monkeypatch):
    monkeypatch.setenv("DEPTH", "5")
    body = "for i = 1, tonumber(os.getenv('DEPTH')) do net:add(nn.Tanh()) end"
    assert len(model_of(tmp_path, body, env={"DEPTH": 2})) == 3


def test_a_file_that_the_script_has_written_is_not_read_as_it_was_before(tmp_path):
    migrate.save(tmp_path / "n.t7", 1)
    with pytest.raises(migrate.MigrateError, match="which it has written before"):
        model_of(tmp_path, "torch.save('n.t7', 2); torch.load('n.t7')")


def test_a_script_does_not_guess_a_setting_of_another_file(tmp_path):
    write(tmp_path / "main.lua", "useBN = true; dofile(arg[1])")
    with pytest.raises(migrate.MigrateError, match=r"main.lua:1 sets it.* --set useBN=VALUE"):
        model_of(tmp_path, "if useBN then net:add(nn.Tanh()) end")
    assert (
        len(model_of(tmp_path, "if useBN then net:add(nn.Tanh()) end", settings={"useBN": None}))
        == 1
    )


def gained(tmp_path, files, expression="config.gain", top="", named=(), **options):
    """What a layer multiplies by, in a repo with these other files."""
    write(tmp_path / "own.lua", top + class_of(f"return input * {expression}"))
    for name, text in files.items():
        write(tmp_path / name, text)
    roots = [tmp_path, *(tmp_path / name for name in named)]
    return migrate.load_module(lua("nn.Own"), lua=roots, **options)(ONE).item()


DIFFERING = {"a.lua": "config = {gain = 2}", "b.lua": "config = {gain = 3}"}


@pytest.mark.parametrize(
    ("files", "options", "expected", "source"),
    [
        (DIFFERING, {"settings": {"config.gain": 5}, "named": ["b.lua"]}, 5, "--set"),
        (DIFFERING, {"named": ["b.lua"]}, 3, "b.lua:1"),
        (
            {"a.lua": "config = {gain = 2, n = 1}", "b.lua": "config = {gain=2, n=4}"},
            {},
            2,
            "a.lua",
        ),
        ({"a.lua": "config = config or {}\nconfig.gain = 2^3"}, {}, 8, "a.lua:2"),
        ({"a.lua": "local n = 3; config = {gain = n * 2}"}, {}, 6, "a.lua:1"),
        ({"a.lua": "config = {gain = 2}", "b.lua": "local config = {gain = 3}"}, {}, 2, "a.lua"),
        (
            {"a.lua": "config = lapp[[--gain (default 2)]]"},
            {"settings": {"config.gain": 4}},
            4,
            "--set",
        ),
    ],
)
def test_a_global_and_where_it_came_from(tmp_path, files, options, expected, source):
    with pytest.warns(migrate.MigrateWarning, match=f"`config.gain` from {source}"):
        assert gained(tmp_path, files, **options) == expected


@pytest.mark.parametrize(
    ("files", "top"),
    [
        (DIFFERING, ""),
        ({"a.lua": "config = {gain = 2}", "b.lua": "config.gain = 3"}, ""),
        ({"a.lua": "config = {gain = 2}", "b.lua": "config = {depth = 3}"}, ""),
        ({"a.lua": "config = {gain = 2}\nif big then config.gain = 3 end"}, ""),
        ({"a.lua": "function setup() config = {gain = 2} end"}, ""),
        ({"a.lua": "config = {gain = 2}", "b.lua": "function f(c) c.gain = 3 end f(config)"}, ""),
        ({"a.lua": "for k, v in pairs{config = {gain = 2}} do _G[k] = v end"}, ""),
        ({"a.lua": "config = lapp[[--gain (default 2)]]"}, ""),
        ({"b.lua": "config = {gain = 3}"}, "config = {gain = 2} "),
        ({}, "local cmd = torch.CmdLine(); cmd:option('-gain', 2); local config = cmd:parse(arg) "),
        ({}, "local config = {gain = 2}; if require('kit').big then config.gain = 3 end "),
    ],
)
def test_a_global_that_is_in_doubt_is_asked_for(tmp_path, files, top):
    with pytest.raises(migrate.MigrateError, match=r"--set config\.gain=VALUE"):
        gained(tmp_path, files, top=top)


@pytest.mark.filterwarnings("ignore::migrate.MigrateWarning")
@pytest.mark.parametrize(
    ("source", "main", "name"),
    [
        (
            class_of("return input * Own.gain", more="Own.gain = 1"),
            "nn.Own.gain = 4",
            "nn.Own.gain",
        ),
        (
            "local c = require 'config' " + class_of("return input * c.gain"),
            "local settings = require 'config'; settings.gain = 4",
            "config.gain",
        ),
        (
            "local gain = 1 "
            + class_of("return input * gain", more="function Own.setGain(x) gain = x end"),
            "nn.Own.setGain(4)",
            "gain",
        ),
    ],
)
def test_a_value_that_another_file_changes_is_asked_for(tmp_path, source, main, name):
    files = {"own.lua": source, "config.lua": "return {gain = 1}"}
    assert gained(tmp_path, files) == 1
    with pytest.raises(migrate.MigrateError, match=f"changes it. Give it with --set {name}=VALUE"):
        gained(tmp_path, files | {"main.lua": main})
    assert gained(tmp_path, files, settings={name: 4}) == 4


@pytest.mark.parametrize(
    "patch",
    [
        "function nn.Threshold:updateOutput(x) return x * 3 end",
        "for _, n in ipairs{'ReLU'} do local c = nn[n]\n"
        "c.updateOutput = function(_, x) return x * 3 end end",
        "local old = nn.ReLU.updateOutput\n"
        "function nn.ReLU:updateOutput(x) return old(self, x):mul(3) end",
    ],
)
def test_a_patch_is_found_however_it_is_written(tmp_path, patch):
    write(tmp_path / "patch.lua", patch)
    with pytest.warns(migrate.MigrateWarning, match="patch.lua:1 replaces the stock nn.ReLU"):
        assert migrate.load_module(lua("nn.ReLU", threshold=0, val=0), lua=tmp_path)(ONE) == 3


@pytest.mark.filterwarnings("ignore::migrate.MigrateWarning")
def test_a_table_that_its_file_fills_is_whole(tmp_path):
    files = {"a.lua": "gains = {}\nfor i = 1, 3 do gains[i] = 2 * i end"}
    assert gained(tmp_path, files, "gains[3]") == 6


def test_functions_that_differ_are_asked_for(tmp_path):
    files = {"a.lua": "function gain() return 2 end", "b.lua": "function gain() return 3 end"}
    with pytest.raises(
        migrate.MigrateError, match=r"a.lua:1.* b.lua:1 define it in different ways"
    ):
        gained(tmp_path, files, "gain()")
    assert gained(tmp_path, files, "gain()", named=["b.lua"]) == 3


def test_a_setting_reaches_the_converted_code(tmp_path):
    write(tmp_path / "own.lua", class_of("return input * opt.gain"))
    migrate.save(tmp_path / "m.t7", lua("nn.Own"))
    words = "--lua", tmp_path, "--input-shape", "2,3", "-o", tmp_path / "out"
    result = command("convert", tmp_path / "m.t7", *words, "--set", "opt.gain=2.5")
    assert result.exit_code == 0 and "`opt.gain` from --set" in result.stdout
    assert load_converted(tmp_path / "out")(ONE) == 2.5


@pytest.mark.filterwarnings("ignore::migrate.MigrateWarning")
def test_a_layer_sees_the_globals_that_its_script_has_left(tmp_path):
    source = "gain = tonumber(os.getenv('GAIN')) + 1\n" + class_of("return input * gain")
    script = write(tmp_path / "m.lua", source + "return nn.Own()")
    assert migrate.load_module(script, env={"GAIN": 2})(ONE) == 3


@pytest.mark.parametrize(
    ("text", "value"),
    {
        "20": 20,
        "-.5e1": -5,
        "false": False,
        "nil": None,
        "'7'": "7",
        "{3, 32}": [3, 32],
        "inf": "inf",
    }.items(),
)
def test_the_type_of_a_setting(text, value):
    assert typed_value(text) == value


SCALED = "function nn.Tanh:updateOutput(input) return self.output:tanh(input):mul(2) end"


def replaced_tanh(tmp_path, factor):
    """Converts a model whose cached outputs are those of `factor` times the stock class."""
    write(tmp_path / "repo/stray.lua", SCALED)
    x = torch.tensor([[0.5, -1.0]])
    layers = [lua("nn.Sigmoid", output=x), lua("nn.Tanh", output=factor * x.tanh()), lua("nn.Abs")]
    migrate.save(tmp_path / "m.t7", lua("nn.Sequential", modules=layers))
    words = "--lua", tmp_path / "repo", "--input-shape", "2,2", "-o", tmp_path / "out"
    result = command("convert", tmp_path / "m.t7", *words)
    return result.exit_code, " ".join(result.stdout.split())


@pytest.mark.parametrize(
    ("factor", "verdict"), [(1, "but is not used"), (2, "is used, though no other file loads it")]
)
def test_cached_outputs_decide_whether_a_stock_class_was_replaced(tmp_path, factor, verdict):
    status, printed = replaced_tanh(tmp_path, factor)
    assert status == 0 and "stray.lua:1 replaces the stock nn.Tanh" in printed
    assert verdict in printed
    torch.testing.assert_close(load_converted(tmp_path / "out")(ONE), factor * ONE.sigmoid().tanh())


def test_a_layer_that_the_cached_outputs_contradict_gives_status_1(tmp_path):
    migrate.save(
        tmp_path / "m.t7",
        lua("nn.Sequential", modules=[lua("nn.Abs", output=ONE), lua("nn.Tanh", output=3 * ONE)]),
    )
    result = command("convert", tmp_path / "m.t7", "--input-shape", "2,2", "-o", tmp_path / "out")
    assert result.exit_code == 1 and "1 contradicted" in result.stdout


@pytest.mark.parametrize("body", ["error('no luck')", "return kernels.run(input)"])
@pytest.mark.parametrize("shape", [[], ["--input-shape", "2,3"]])
def test_skeleton_works_on_lua_that_does_not(tmp_path, body, shape):
    write(tmp_path / "own.lua", class_of(body))
    migrate.save(tmp_path / "m.t7", lua("nn.Sequential", modules=[lua("nn.Own")]))
    result = command(
        "skeleton", tmp_path / "m.t7", "--lua", tmp_path, *shape, "-o", tmp_path / "p.py"
    )
    assert result.exit_code == 0 and body in (tmp_path / "p.py").read_text()


def test_an_error_of_the_lua_is_not_taken_for_a_lack_of_input(tmp_path):
    write(tmp_path / "own.lua", class_of("return self.absent.field"))
    first = lua("nn.Linear", weight=torch.ones(2, 3), bias=torch.ones(2))
    migrate.save(tmp_path / "m.t7", lua("nn.Sequential", modules=[first, lua("nn.Own")]))
    result = command("convert", tmp_path / "m.t7", "--lua", tmp_path, "-o", tmp_path / "out")
    assert result.exit_code == 2 and "own.lua:6: attempt to index field 'absent'" in result.stderr


def test_a_method_that_another_file_replaces_is_named(tmp_path):
    files = {"test.lua": "nn.Own.updateOutput = kept"}
    with pytest.warns(migrate.MigrateWarning, match=r"nn\.Own\.updateOutput at test\.lua:1"):
        assert gained(tmp_path, files, "2") == 2


def test_the_functions_of_autograd_need_no_require(tmp_path):
    assert gained(tmp_path, {}, "torch.size(torch.t(torch.ones(2, 3)), 1)") == 3
