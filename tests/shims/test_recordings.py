"""Every recording of real Torch7, on the shims."""

import copy
import io

import pytest
import torch

import migrate
from migrate.shims.values import leaves, mapped
from tests.replay import GOLDEN, Recording, argument, recordings, replay_or_expect_warning

pytestmark = pytest.mark.filterwarnings("ignore::migrate.MigrateWarning")

# The size of their output depends on the input's values, which the meta device lacks.
NEED_VALUES = ("MaskedSelect",)


@pytest.mark.parametrize("path", recordings())
def test_shims_compute_what_torch7_did(path, device):
    recording = Recording.beside(path)
    replay_or_expect_warning(
        recording, lambda: migrate.load_module(path, recording.key), device=device
    )


@pytest.mark.parametrize(
    "path", [case for case in recordings() if not any(name in case.id for name in NEED_VALUES)]
)
def test_nothing_stays_on_the_cpu(path):
    recording = Recording.beside(path)
    shim = migrate.load_module(path, recording.key).to("meta")
    shim.train(recording.meta["mode"] == "train")
    inputs = mapped(lambda x: argument(x, "meta"), recording.values["input"])
    output = recording.run(shim, inputs, spread=False, device="meta")
    assert all(y.is_meta for y in leaves(output))


@pytest.mark.parametrize("name", ["segnet", "siamese", "char-rnn-lstm", "torch-rnn-lstm"])
def test_shims_can_be_copied_and_pickled(name):
    recording = Recording.beside(GOLDEN / "models" / f"{name}.t7")
    shim = migrate.load_module(recording.path, recording.key)
    recording.replay(copy.deepcopy(shim))
    torch.save(shim, stream := io.BytesIO())
    stream.seek(0)
    recording.replay(torch.load(stream, weights_only=False))
