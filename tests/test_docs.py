"""The commands that the manual shows run, and its links and excerpts are current."""

import glob
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import migrate
from migrate.cli import main
from migrate.codemods import registry
from tests.converted import load_converted

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "fixtures"
MODELS = FIXTURES / "golden" / "models"
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]

# The files that the pages speak of. The recordings stand in for those `migrate record` would write.
FILES = {
    "model.t7": MODELS / "resnet-basic-training.t7",
    "resnet.t7": MODELS / "cached-resnet-shared-gradinput.t7",
    "resnet.safetensors": MODELS / "cached-resnet-shared-gradinput.safetensors",
    "checkpoint.t7": MODELS / "char-rnn-lstm.t7",
    "zoo/siamese.t7": MODELS / "siamese.t7",
    "zoo/c3d.t7": MODELS / "c3d.t7",
    "a.t7": FIXTURES / "scenarios" / "grouped-conv" / "output-good.t7",
    "output-good.t7": FIXTURES / "scenarios" / "grouped-conv" / "output-good.t7",
    "output-shifted.t7": FIXTURES / "scenarios" / "grouped-conv" / "output-shifted.t7",
    "net.py": FIXTURES / "recordings" / "old_net.py",
    "old.safetensors": FIXTURES / "recordings" / "pytorch-eval.safetensors",
}
FINDS_A_DIFFERENCE = "diff output-good.t7 output-shifted.t7"


def commands(page):
    """Those in blocks and in the README's table. tests/parity runs `record` on the old runtimes."""
    pattern = r"^(?:\$ |\| `(?=.*\.))?migrate ([^`#\n]+)"
    found = re.findall(pattern, page.read_text("utf-8"), re.MULTILINE)
    return [line.strip() for line in found if not re.match(r"record (?!--script)", line)]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name, source in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(source, tmp_path / name)
    (tmp_path / "train.py").write_text("import torch\nprint(torch.ones(2).sum())\n")
    shutil.copytree(ROOT / "docs/examples/lua", tmp_path / "repo")
    shutil.copytree(FIXTURES / "custom", tmp_path / "fixtures/custom")
    np.save(tmp_path / "flat.npy", np.random.default_rng(0).normal(size=162).astype("float32"))
    np.save(tmp_path / "b.npy", migrate.load(FILES["a.t7"]).numpy())
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run(command):
    words = [path for word in shlex.split(command) for path in sorted(glob.glob(word)) or [word]]
    return CliRunner().invoke(main, words, catch_exceptions=False)


# test_plugins.py follows plug-ins.md, which has a step for the reader to write.
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if commands(page) and page.name != "plug-ins.md"],
    ids=lambda page: page.name,
)
def test_the_commands_run(page, folder):
    if page != README and "resnet_pytorch" in page.read_text("utf-8"):
        migrate.convert("resnet.t7", "resnet_pytorch")
    for command in commands(page):
        if command.startswith("skeleton"):
            shutil.copyfile(FIXTURES / "custom" / "model.t7", "model.t7")
        result = run(command)
        # The old net starts its batch norm otherwise than today, which is left to the reader.
        is_codemod = command.startswith("codemod") and not re.search("--explain|--select", command)
        assert ("1 finding left open" in result.output) == is_codemod, f"{command}\n{result.output}"
        finds = command == FINDS_A_DIFFERENCE or is_codemod
        assert result.exit_code == finds, f"{command}\n{result.output}"


def test_the_readmes_transcript_is_real(folder):
    [(command, shown)] = re.findall(r"(?s)\$ migrate (.*?)\n(.*?)```", README.read_text("utf-8"))

    def without_rounding(text):
        return re.sub(r"error [\d.e-]+", "error", text)

    assert without_rounding(run(command).stdout) == without_rounding(shown)


def test_the_readmes_sample_is_generated_code():
    sample, *_ = re.findall(r"(?s)```python\n(.*?)```", README.read_text("utf-8"))
    example = (ROOT / "docs" / "examples" / "resnet-bottleneck.py").read_text("utf-8")
    assert all(part in example for part in sample.split("        ...\n"))


def test_the_readmes_lua_and_its_translation_are_the_examples():
    [(lua, python)] = re.findall(
        r"(?s)```lua\n(.*?)```\n\n```python\n(.*?)```", README.read_text("utf-8")
    )
    assert lua in (ROOT / "docs/examples/lua/layers.lua").read_text()
    assert python in (ROOT / "docs/examples/lua/layers.py").read_text()


def test_the_readmes_function_is_the_example_that_the_codemod_is_tested_on():
    *_, before, after = re.findall(r"(?s)```python\n(.*?)\n```", README.read_text("utf-8"))
    [rule] = registry.matching(["FN001"])
    assert (before, after) == (rule.example.before, rule.example.after)


def test_the_python_page_runs(folder):
    page = (ROOT / "docs" / "python.md").read_text("utf-8")
    exec("".join(re.findall(r"(?s)```python\n(.*?)```", page)), {})
    assert (folder / "converted" / "model.py").exists()
    assert all(re.search(rf"\b{name}\b", page) for name in migrate.__all__ + migrate.shims.__all__)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def test_the_five_lines_that_sample_text_run(folder):
    [sample] = re.findall(
        r"(?s)```python\n(.*?)```", (ROOT / "docs/converting.md").read_text("utf-8")
    )
    migrate.convert("checkpoint.t7", "rnn", zero_based=True)
    names = {"torch": torch, "model": load_converted(folder / "rnn"), "characters": "abcdefghijkl"}
    exec(sample, names)
    assert (
        len(sample.splitlines()) == 5 and len(names["text"]) == 101 and len(set(names["text"])) > 1
    )
