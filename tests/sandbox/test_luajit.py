"""The Lua is read as Torch7's LuaJIT read it. The expected values are from there."""

import pytest
import torch

import migrate
from migrate.lua.sandbox import runtime
from tests.lua_repos import class_of, saved_model, write

pytestmark = pytest.mark.filterwarnings("ignore::migrate.MigrateWarning")

# Each leaves a number in `n`.
EVERYWHERE = {
    "n = #setmetatable({}, {__len = function() return 5 end})": 5,
    "for i = 3, 9 do n = i; break; n = 0 end;;": 3,
    "local t = setmetatable({}, {__pairs = function() return next, {7} end})\n"
    "for _, x in pairs(t) do n = x end": 7,
    "n = math.floor(math.log(1000, 10))": 3,
    "n = 0; for _, x in pairs{a = 1, b = 2, c = 4} do n = n + x end": 7,
    "local t = {a = 1, b = 2}; n = 0; for k, x in next, t do t[k] = nil; n = n + x end": 3,
}
ONLY_LUAJIT = {
    "n = 0; for _, x in pairs{[1] = 1, [2] = 2, [3] = 3, [4] = 4} do n = 10 * n + x end": 1234,
    "arg[1] = 8; n = (function(...) return arg[1] end)(2)": 8,
    "n = 1; goto done; n = 2; ::done::": 1,
    "n = require('bit').band(6, 3)": 2,
    "n = ('\\x41'):byte() + #'a\\z   b'": 67,
    "math.randomseed(5); math.random(); n = math.random(3, 100)": 99,
}
needs_luajit = pytest.mark.skipif(not runtime.HAS_LUAJIT, reason="lupa has no LuaJIT here")


def number_of(tmp_path, source):
    script = write(tmp_path / "m.lua", f"{source}\nreturn nn.MulConstant(n)")
    return migrate.load_module(script)(torch.ones(1)).item()


@needs_luajit
@pytest.mark.parametrize(("source", "expected"), (EVERYWHERE | ONLY_LUAJIT).items())
def test_on_luajit(tmp_path, source, expected):
    assert number_of(tmp_path, source) == expected


@pytest.mark.skipif(torch.cuda.is_available(), reason="the child is no fork, and has its own flag")
class TestOnLua51:
    @pytest.fixture(autouse=True)
    def without_luajit(self, monkeypatch):
        monkeypatch.setattr(runtime, "HAS_LUAJIT", False)

    @pytest.mark.parametrize(("source", "expected"), EVERYWHERE.items())
    def test_what_is_alike(self, tmp_path, source, expected):
        assert number_of(tmp_path, source) == expected

    @pytest.mark.parametrize("source", ONLY_LUAJIT)
    def test_the_rest_is_refused(self, tmp_path, source):
        with pytest.raises(migrate.MigrateError, match=r"LuaJIT|bit\.band is not known"):
            number_of(tmp_path, source)


WALK = "local n = 0; for _, x in pairs{one = 1, two = 2} do n = 10 * n + x end"


def test_a_model_that_depends_on_the_order_of_names_is_refused(tmp_path):
    with pytest.raises(migrate.MigrateError, match=r"order in which `pairs` .* at m.lua:1"):
        number_of(tmp_path, WALK)


def test_so_is_a_layer(tmp_path):
    path, repo = saved_model(tmp_path, class_of(f"{WALK} return input * n"))
    with pytest.raises(migrate.MigrateError, match=r"order in which `pairs` .* at own.lua:6"):
        migrate.load_module(path, lua=repo)(torch.ones(1))


def test_and_a_function(tmp_path):
    script = write(tmp_path / "f.lua", f"return function(x) {WALK} return x * n end")
    with pytest.raises(migrate.MigrateError, match="cannot be translated"):
        migrate.convert(script, tmp_path / "out", example=torch.ones(2))
