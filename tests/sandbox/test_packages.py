"""Penlight, moses, cjson, lfs and the option parsers, against what the real ones gave."""

from pathlib import Path

import pytest
import torch

import migrate
from migrate.lua.scripts import run_script
from tests.converted import load_converted
from tests.lua_repos import command, saved_model, write

pytestmark = pytest.mark.filterwarnings("ignore:.*untrained")

FOLDER = Path(__file__).parents[2] / "fixtures/lua/packages"
LINES = (FOLDER / "calls.txt").read_text().splitlines()
RECORDED = dict(line.split("  --> ") for line in LINES if line and not line.startswith("--"))

REFUSED = {
    "cmdline():parse{'-x'}": "no option -x",
    "cmdline():parse{'-n', 'many'}": "-n needs a number",
    "cmdline():parse{'-s'}": "-s needs a value",
    "local cmd = cmdline() cmd:argument('data') return cmd:parse{}": "needs the argument data",
    r"lapp('--depth (number) layers\n', {})": "needs the option --depth",
    r"lapp('--n (1..3)\n', words'--n 4')": "a number from 1 to 3",
    r"lapp('--kind (a|b)\n', words'--kind c')": r"one of a\|b",
    r"lapp('--n (integer)\n', {})": r"lapp with \(integer\) for --n",
    r"lapp('--n (default 1)\n', words'--m 2')": "no option --m",
    "stringx.split(5)": "stringx.split with a number as argument 1",
    "stringx.startswith(require('hdf5').name, 'a')": "hdf5",
    "_.contains({require('hdf5').name}, 'a')": "hdf5",
    "tablex.filter({1}, function() return require('hdf5').ok end)": "hdf5",
    "tablex.map('|x| x', {1})": r'the string "\|x\| x" for a function',
    "tablex.index_map{'a'}:keys()": "pl.Map.keys",
    "stringx.shorten('a', 1)": "stringx.shorten",
    "_.map({1}, function(k, v) return k, v end)": "two results",
    "_({1}):map(even)": "moses to start a chain",
    "dir.getfiles('tree', 'a.*')": "releases of Penlight disagree",
    "tablex.insertvalues({}, 0, {1})": "a position outside the list",
    "cjson.decode('{')": "cjson.decode cannot read its text",
    "require('json').decode('[null]')": "a text that has null",
    "lfs.chdir('tree')": "lfs.chdir",
    "torch.zeros(sys.execute('nproc'))": "sys.execute",
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    driver = write(tmp_path_factory.mktemp("driver") / "driver.lua", "return require 'calls'")
    script = run_script(driver, [FOLDER])
    return lambda line: script.repo.process.request("the call", "call", script.machine, [line])


def width_of(script, **options):
    return migrate.load_module(script, **options).weight.shape[0]


@pytest.mark.parametrize("line", RECORDED)
def test_call(run, line):
    assert run(line) == RECORDED[line]


@pytest.mark.parametrize("line", REFUSED)
def test_refusal(run, line):
    with pytest.raises(migrate.MigrateError, match=REFUSED[line]):
        run(line)


def test_options_reach_lapp_from_the_command_line(tmp_path):
    source = "local opt = lapp '--width (number) units\\n'\nreturn nn.Linear(3, opt.width)"
    command("convert", write(tmp_path / "m.lua", source), "-o", tmp_path / "out", "--", "--width=7")
    assert next(load_converted(tmp_path / "out").parameters()).shape == (7, 3)


def test_imported_string_methods_and_the_two_splits(tmp_path):
    start = "stringx.import()\nlocal name = ('net_6 '):strip()\n"
    script = write(tmp_path / "m.lua", start + "return nn.Linear(1, tonumber(name:split('_')[2]))")
    assert width_of(script) == 6
    with pytest.raises(migrate.MigrateError, match="whether th or luajit ran it"):
        width_of(write(script, start + "return nn.Linear(1, #name:split('.'))"))


def test_a_repos_own_copy_of_a_package_is_used(tmp_path):
    write(tmp_path / "moses.lua", "return {size = function() return 5 end}")
    assert width_of(write(tmp_path / "m.lua", "return nn.Linear(1, require('moses').size{})")) == 5


def test_a_layer_gets_the_repos_utils_before_penlights(tmp_path):
    source = """
        local Own = torch.class('nn.Own', 'nn.Module')
        function Own:updateOutput(x) return x * utils.factor() * tablex.size{1, 2} end"""
    model, repo = saved_model(tmp_path, source)
    write(repo / "tools.lua", "utils = {factor = function() return 3 end}")
    assert migrate.load_module(model, lua=repo)(torch.ones(1)).item() == 6


def test_a_relative_path_starts_in_the_folder_that_has_it(tmp_path):
    write(tmp_path / "data/width.txt", "4")
    source = "return nn.Linear(1, tonumber(file.read(paths.concat('data', 'width.txt'))))"
    assert width_of(write(tmp_path / "models/m.lua", source), lua=tmp_path) == 4
