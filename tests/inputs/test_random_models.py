"""Random valid models convert with no help, to code that takes the input they were made for."""

import pytest
import torch

import migrate
from migrate.shims.values import is_table
from tests.converted import load_converted, saved
from tests.random_models import random_model


@pytest.mark.filterwarnings("ignore::migrate.MigrateWarning")
@pytest.mark.parametrize("seed", range(150))
def test_a_random_model_converts_unaided(seed, tmp_path):
    source, x, y = random_model(seed)
    report = migrate.convert(saved(source, tmp_path), tmp_path / "out")
    assert report["verified"], report["verification"]
    model = load_converted(tmp_path / "out")
    torch.testing.assert_close(model(*x) if is_table(x) else model(x), y)
    assert "class Container" not in (tmp_path / "out" / "model.py").read_text()
