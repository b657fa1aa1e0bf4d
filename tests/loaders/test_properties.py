import contextlib
import io
import random

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from migrate import MigrateError
from migrate.loaders.objects import TorchObject, text_or_bytes
from migrate.loaders.tensor_files import load_tensors
from migrate.loaders.tensors import ELEMENT_TYPES
from tests.loaders.builders import GOOD, assert_same


@st.composite
def tensors(draw):
    shape = draw(st.lists(st.integers(1, 3), min_size=1, max_size=4))
    dtype = draw(st.sampled_from(list(ELEMENT_TYPES.values())))
    storage = torch.frombuffer(
        bytearray(draw(st.randoms(use_true_random=True)).randbytes(512)), dtype=dtype
    )
    strides = [draw(st.integers(0, 6)) for _ in shape]
    return storage.as_strided(shape, strides, draw(st.integers(0, 9)))


FRACTIONS = st.floats().filter(lambda number: not number.is_integer())
LEAVES = st.one_of(
    st.booleans(),
    st.integers(-(2**53), 2**53),
    FRACTIONS,
    st.text(),
    st.binary().map(text_or_bytes),
    tensors(),
)


def containers(children):
    tables = st.dictionaries(st.text() | st.integers(-9, 0), children, max_size=4)
    objects = st.builds(TorchObject, st.just("lab.Thing"), tables, st.integers(0, 9))
    return (
        st.lists(children, min_size=1, max_size=4)
        | tables
        | objects
        | children.map(lambda c: [c, c])
    )


@settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.recursive(LEAVES, containers, max_leaves=12))
def test_load_undoes_save(round_trip, value):
    assert_same(round_trip(value), value)


def damaged_copies(content, count):
    rng = random.Random(len(content))
    for _ in range(count):
        position = rng.randrange(len(content))
        yield content[:position]
        byte = rng.choice([0, 255, rng.randrange(256), content[position] ^ (1 << rng.randrange(8))])
        yield content[:position] + bytes([byte]) + content[position + 1 :]


def count_refusals(load, copies):
    """Any exception but a MigrateError fails the test."""
    loaded = 0
    for copy in copies:
        with contextlib.suppress(MigrateError):
            load(copy)
            loaded += 1
    return len(copies) - loaded


@pytest.mark.filterwarnings("ignore::migrate.MigrateWarning")
@pytest.mark.parametrize(
    "name", sorted(p.name for p in GOOD.iterdir() if p.stat().st_size < 20_000)
)
def test_damage_gives_a_value_or_a_migrate_error(load_bytes, name):
    assert count_refusals(load_bytes, list(damaged_copies((GOOD / name).read_bytes(), 30))) > 0


@pytest.mark.parametrize(
    "save",
    [
        lambda file: torch.save({"w": torch.eye(2), "a": np.eye(2)}, file),
        lambda file: np.save(file, np.eye(2)),
        lambda file: np.savez_compressed(file, a=np.eye(2)),
    ],
    ids=["zip", "npy", "npz"],
)
def test_damaged_tensor_files(tmp_path, save):
    def load(content):
        (tmp_path / "file").write_bytes(content)
        load_tensors(tmp_path / "file")

    save(file := io.BytesIO())
    assert count_refusals(load, list(damaged_copies(file.getvalue(), 150))) >= 150
