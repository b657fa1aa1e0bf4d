"""Which PyTorch the code is taken to be for."""

from pathlib import Path

import pytest

from migrate import MigrateError, codemods
from tests.codemods.tools import IMPORTS, contents, project


def assumed(files, **options):
    with project({"main.py": IMPORTS, **files}):
        return codemods.run(**options).to_json()["assumed"][0].removeprefix("Assumed PyTorch ")


@pytest.mark.parametrize(
    ("name", "text", "version"),
    [
        ("requirements.txt", "torchvision==0.2.0\ntorch==0.3.1.post2", "0.3.1"),
        ("requirements.txt", "# torch==0.2.0\ntorch >= 2.1", "2.1 or newer"),
        ("requirements.txt", "torch>=0.3,<0.5", "0.3 to 0.4"),
        ("requirements.txt", "torch~=0.4.1", "0.4.1 to 0.4"),
        ("requirements.txt", "./wheels/torch-0.2.0.post3-cp27-none.whl", "0.2"),
        ("requirements/dev.txt", "torch==1.0.*", "1.0"),
        ("setup.py", "setup(install_requires=['pytorch-nlp==0.1', 'torch<0.4'])", "0.3 or older"),
        ("environment.yml", "dependencies:\n  - pytorch=0.4.1=py36_0", "0.4.1"),
        ("pyproject.toml", '[tool.poetry.dependencies]\ntorch = "^2.0"', "2.0 to 2.13"),
        ("Pipfile", '[packages]\ntorch = "==1.1.0"', "1.1"),
    ],
)
def test_from_a_pin(name, text, version):
    assert assumed({name: text}).startswith(f"{version}: the pin in ")


@pytest.mark.parametrize(
    ("code", "version"),
    [
        ("x = 1", "of unknown version"),
        ("text = 'Variable(x, volatile=True)'", "of unknown version"),
        ("Variable(x, volatile=True)", "0.3 or older"),
        ("x.sum(1, keepdim=True).mean().data[0]", "0.2 to 0.3"),
        ("loss.item()", "0.4 or newer"),
        ("loss.item(), row_loss.data[0]", "0.4 or newer"),
        ("loss.item(), torch.gesv(b, a)", "0.4 to 1.1"),
        ("loss.item(), Variable(x, volatile=True)", "0.3 or newer"),
        ("Variable(x), torch.compile(f)", "2.0 or newer"),
    ],
)
def test_from_the_code(code, version):
    assert assumed({"train.py": IMPORTS + code}).startswith(f"{version}: ")


def test_the_option_outranks_a_pin():
    assert assumed({"requirements.txt": "torch==2.1"}, from_torch="0.3.1").startswith("0.3.1: ")


def test_a_folder_with_its_own_pin_is_dated_apart():
    code = IMPORTS + "F.grid_sample(x, g)"
    files = {
        "new.py": code,
        "requirements.txt": "torch>=2",
        "old/a.py": code,
        "old/requirements.txt": "torch==0.4.0",
    }
    with project(files):
        assert codemods.run().to_json()["changed"] == ["old/a.py"]


def test_current_code_without_a_pin_is_left_alone():
    code = """
with torch.autocast("cpu"):
    x = Variable(torch.arange(4)) / 2
    y = F.tanh(F.grid_sample(x.t().float().view(1, 1, 2, 2), g))
    loss = (x > 0) + (x > 2)
    print(loss.data[0], torch.load(path), torch.full((2,), 1), F.dropout(y))
    optimizer.zero_grad()
"""
    with project({"main.py": IMPORTS + code}) as folder:
        before = contents(folder)
        assert not codemods.run(write=True, unsafe_fixes=True).findings
        assert contents(folder) == before


def test_a_checkpoint_of_objects_is_found_after_the_signs_of_age_are_gone():
    code = "import argparse\nVariable(x)\ntorch.save({'a': argparse.Namespace()}, p)\ntorch.load(p)"
    with project({"main.py": IMPORTS + code}) as folder:
        codemods.run(write=True)
        codemods.run(write=True, unsafe_fixes=True)
        assert b"weights_only=False" in contents(folder)["main.py"]


def test_a_version_must_be_one():
    with project({}), pytest.raises(MigrateError, match="not a version"):
        codemods.run(from_torch="old")


@pytest.mark.parametrize(
    "text",
    [
        (Path(__file__).parents[2] / "docs" / "examples" / "resnet-bottleneck.py").read_text(),
        "# migrate: ignore-file\nimport torch\ntorch.no_grad()",
    ],
    ids=["converted", "ignored"],
)
def test_files_that_are_not_the_old_code_do_not_date_it(text):
    files = {"train.py": IMPORTS + "Variable(x, volatile=True)", "out/model.py": text}
    assert assumed(files).startswith("0.3 or older")


def test_a_converted_model_is_never_rewritten():
    text = '"""a.t7, converted from Torch7.\n"""\n' + IMPORTS + "F.grid_sample(x, grid)\n"
    with project({"model.py": text}):
        assert not codemods.run(from_torch="0.3").findings
