"""`--lua`: the author's classes run as layers of a loaded model."""

import copy
import json
import pickle

import pytest
import torch

import migrate
from migrate.loaders.tensor_files import load_tensors
from tests.lua import linear, lua, sequential
from tests.lua_repos import ROOT, class_of, command, saved_model, write

CUSTOM, RANKING = ROOT / "fixtures/custom", ROOT / "fixtures/scenarios/ranking-loss"
DOUBLES = class_of("return input * 2", "self.gradInput = gradOutput * 3")


def test_a_class_in_a_main_script_gives_what_torch7_gave():
    recording = migrate.load(CUSTOM / "recording.t7")
    for load in (migrate.load_module, migrate.load_lua):
        model = load(CUSTOM / "model.t7", lua=[CUSTOM])
        torch.testing.assert_close(model.forward(recording["input"]), recording["output"])


def test_the_backward_pass_is_the_authors(tmp_path, device):
    write(tmp_path / "own.lua", DOUBLES)
    model = migrate.load_module(sequential(linear(2, 2), lua("nn.Own")), lua=tmp_path).to(device)
    model(torch.ones(4, 2, device=device)).sum().backward()
    assert model[0].bias.grad.tolist() == [12, 12]


def test_a_missing_backward_pass_is_an_error_and_check_goes_without(tmp_path):
    model = migrate.load_module(CUSTOM / "model.t7", lua=CUSTOM)
    with pytest.raises(migrate.MigrateError, match="no updateGradInput"):
        model(torch.ones(1, 4).double()).sum().backward()
    migrate.convert(CUSTOM / "model.t7", tmp_path, lua=CUSTOM)
    report = migrate.check(CUSTOM / "model.t7", tmp_path, lua=CUSTOM)
    assert (
        report.ok and "only the forward pass" in str(report) and "the author's Lua" in str(report)
    )


def test_it_can_be_copied_and_pickled(tmp_path):
    path, repo = saved_model(tmp_path, DOUBLES)
    model = migrate.load_module(path, lua=repo)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert twin(torch.ones(1)).tolist() == [2]


@pytest.mark.parametrize(
    "source",
    [DOUBLES.replace("nn.Own", "nn.Tanh"), "function nn.Tanh:updateOutput(x) return x * 2 end"],
    ids=["class", "method"],
)
def test_the_repo_wins_over_a_stock_layer(tmp_path, source):
    write(tmp_path / "deep/down/patch.lua", source)
    assert migrate.load_module(lua("nn.Tanh"), lua=tmp_path)(torch.ones(1)).tolist() == [2]


def test_two_definitions_must_agree_or_the_user_chooses(tmp_path):
    write(tmp_path / "a/own.lua", DOUBLES)
    other = write(tmp_path / "b/own.lua", class_of("return input + input"))
    assert migrate.load_module(lua("nn.Own"), lua=tmp_path)(torch.ones(1)).tolist() == [2]
    write(other, class_of("return input * 5"))
    with pytest.raises(migrate.MigrateError, match=r"a/own.lua, .*b/own.lua. Add the right file"):
        migrate.load_module(lua("nn.Own"), lua=tmp_path)(torch.ones(1))
    assert migrate.load_module(lua("nn.Own"), lua=[tmp_path, other])(torch.ones(1)).tolist() == [5]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: text.replace(b"\n", b"\r"),
        lambda text: b"#!/usr/bin/env th\n-- caf\xe9\n" + text.rstrip(),
        lambda text: b"local data = torch.load('gone.t7'); cutorch.setDevice(data.gpu)\n" + text,
    ],
    ids=["mark", "crlf", "cr", "latin-1", "failing statement"],
)
def test_files_as_people_save_them(tmp_path, change):
    (tmp_path / "own.lua").write_bytes(change(DOUBLES.encode()))
    migrate.save(tmp_path / "model.t7", lua("nn.Own"))
    with pytest.warns(migrate.MigrateWarning, match="not the true gradient"):
        report = migrate.convert(
            tmp_path / "model.t7", tmp_path / "out", example=torch.randn(3), lua=tmp_path
        )
    assert report["verified"] and "x * 2" in (tmp_path / "out/model.py").read_text()


def test_an_unknown_class_names_the_folder_that_defines_it(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert "--lua fixtures/custom" in command("convert", CUSTOM / "model.t7", "-o", tmp_path).stderr
    assert "--lua fixtures/custom" in command("inspect", CUSTOM / "model.t7").stdout
    found = command("inspect", CUSTOM / "model.t7", "--lua", CUSTOM, "--format", "json").stdout
    assert json.loads(found)["models"][0]["notes"] == [
        "nn.ScaledSwish runs as the Lua in make.lua:4."
    ]


@pytest.mark.parametrize("name", ["grey", "colour"])
def test_the_ranking_loss_gives_what_torch7_gave(name):
    values = load_tensors(RANKING / f"{name}.safetensors")
    loss = migrate.load_module(RANKING / f"{name}.t7", lua=ROOT / "fixtures/lua")
    output = loss(x := values["input"].clone().requires_grad_(), RANKING / "judgements.csv")
    output.backward()
    torch.testing.assert_close(
        [output, x.grad], [values["output"], values["grad_input"]], check_dtype=False
    )


def test_a_port_that_counts_pixels_from_0_is_caught():
    right = migrate.load_module(RANKING / "grey.t7")

    def from_zero(x, path):
        return right(x.roll((-1, -1), (2, 3)), path)

    given = RANKING / "grey.safetensors"
    options = {"target": RANKING / "judgements.csv", "lua": ROOT / "fixtures/lua"}
    assert migrate.check(RANKING / "grey.t7", right, given, **options).ok
    report = migrate.check(RANKING / "grey.t7", from_zero, given, **options)
    assert not report.ok and "Reference: the author's Lua" in str(report)


def test_an_output_that_has_been_handed_over_can_still_grow(tmp_path):
    path, repo = saved_model(tmp_path, class_of("return self.output:resizeAs(input):copy(input)"))
    model = migrate.load_module(path, lua=repo)
    assert [model(torch.ones(n)).tolist() for n in (1, 3)] == [[1], [1, 1, 1]]
