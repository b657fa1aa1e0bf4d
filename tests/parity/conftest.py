import json
import shutil
import warnings

import pytest
import torch
from click.testing import CliRunner

import migrate
from migrate.cli import main
from migrate.inputs.examples import read_input
from migrate.loaders.tensor_files import read_safetensors
from tests.replay import GOLDEN


class Converted:
    """A golden model's converted folder, in which faults can be planted."""

    def __init__(self, recording, folder):
        self.recording, self.folder = recording, folder
        self.model = recording.with_suffix(".t7")
        self.layers = json.loads((folder / "report.json").read_text())["layers"]

    def name_of(self, legacy, nth=0):
        return [layer["name"] for layer in self.layers if layer["legacy"] == legacy][nth]

    def copy(self, folder):
        return Converted(self.recording, shutil.copytree(self.folder, folder))

    def plant(self, name, statement):
        """Make `load_model` run a statement on `layer`, whatever the generated text is."""
        with open(self.folder / "model.py", "a") as file:
            file.write(
                "\nimport torch\n"
                "def load_model(load=load_model):\n"
                "    model = load()\n"
                f"    layer = model.get_submodule({name!r})\n"
                f"    {statement}\n"
                "    return model\n"
            )

    def check(self, **options):
        return migrate.check(self.model, self.folder, self.recording, **options)


@pytest.fixture(scope="session")
def converted(tmp_path_factory):
    made = {}

    def convert(name):
        if name not in made:
            recording = next(GOLDEN.glob(f"*/{name}.safetensors"))
            key, folder = read_safetensors(recording)[1].get("key"), tmp_path_factory.mktemp("port")
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", migrate.MigrateWarning)
                example = read_input(recording)
                migrate.convert(recording.with_suffix(".t7"), folder / "out", key, example)
            made[name] = Converted(recording, folder / "out")
        return made[name]

    return convert


@pytest.fixture
def editable(converted, tmp_path):
    return lambda name: converted(name).copy(tmp_path / "port")


@pytest.fixture
def run():
    return lambda *words: CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
