"""`check`, on its own probes, catches careless edits to converted code and passes right ones.

`pytest tests/parity/test_mutations.py --all-mutants -s` tries every model, and prints the counts.
"""

import random

import pytest
import torch

import migrate
from migrate.shims.values import is_table, leaves, mapped
from tests.converted import load_converted
from tests.parity.mutations import careless_edits, harmless_rewrites
from tests.replay import GOLDEN, Recording

pytestmark = pytest.mark.filterwarnings("ignore::migrate.MigrateWarning")

QUICK = [
    *("loadcaffe-vgg16", "resnet-basic", "pix2pix-unet", "char-rnn-lstm", "text-cnn"),
    *("fast-neural-style-batch-norm", "siamese"),
]
ALL = sorted(path.stem for path in (GOLDEN / "models").glob("*.t7"))
# Well clear of rounding, relative to the largest output.
VISIBLE = 1e-3


def ordinary_inputs(example):
    """Batches of 1 to 5 and images of other sizes, from normal values up to pixel values."""
    generator = torch.Generator().manual_seed(1)

    def varied(x, batch, growth, scale):
        x = x[torch.randint(len(x), (batch,), generator=generator)]
        # Ids are whole, whatever their type.
        if x.equal(x.round()):
            return x
        shape = [*x.shape[:2], *(size + growth for size in x.shape[2:])]
        return scale * torch.randn(shape, generator=generator, dtype=x.dtype)

    yield example
    for batch, scale in ((1, 1), (2, 100), (5, 10), (2, 0.1)):
        for growth in (0, 1, -1, 2, 5, 32):
            yield mapped(lambda x, how=(batch, growth, scale): varied(x, *how), example)


def outputs(model, x):
    """None if the model rejects the input."""
    if hasattr(model, "forget"):
        model.forget()
    x = mapped(torch.clone, x)
    try:
        with torch.no_grad():
            return list(leaves(model(*x) if is_table(x) else model(x)))
    except (AssertionError, IndexError, RuntimeError, TypeError, ValueError):
        return None


def differs(wanted, got):
    return got is None or any(
        old.shape != new.shape or not (old - new).abs().max() <= VISIBLE * old.abs().max()
        for old, new in zip(wanted, got, strict=True)
    )


def matters(folder, cases):
    """Whether the edited model loads, runs on the example, and differs on some input.

    It shares no code with `check`. An edit that always crashes would be too easy to catch.
    """
    try:
        model = load_converted(folder)
    except (RuntimeError, SyntaxError, TypeError):
        return False
    runs = outputs(model, cases[0][0]) is not None
    return runs and any(differs(wanted, outputs(model, x)) for x, wanted in cases)


@pytest.fixture
def ports(request, converted, tmp_path):
    names = ALL if request.config.getoption("--all-mutants") else QUICK
    return [converted(name).copy(tmp_path / name) for name in names]


def test_careless_edits_are_caught(ports):
    choose, caught, missed = random.Random(0).choice, 0, []
    for port in ports:
        file, original = port.folder / "model.py", load_converted(port.folder)
        inputs = ordinary_inputs(Recording.beside(port.model).example)
        cases = [(x, wanted) for x in inputs if (wanted := outputs(original, x))]
        for line, source in map(choose, careless_edits(file.read_text("utf-8"))):
            file.write_text(source, "utf-8")
            if not matters(port.folder, cases):
                continue
            if migrate.check(port.model, port.folder).verdict == "mismatch":
                caught += 1
            else:
                missed.append(f"{port.model.stem}: {line}")
    print(f"{caught} of {caught + len(missed)} careless edits caught", *missed, sep="\n")
    assert caught >= 60 and caught >= 0.98 * (caught + len(missed)), missed


def test_harmless_rewrites_raise_no_alarm(ports):
    tried, alarms = 0, []
    for port in ports:
        file = port.folder / "model.py"
        for pattern, source in harmless_rewrites(file.read_text("utf-8")):
            file.write_text(source, "utf-8")
            report = migrate.check(port.model, port.folder)
            tried += 1
            alarms += [] if report.ok else [f"{port.model.stem}: {pattern}\n{report}"]
    print(f"{len(alarms)} false alarms on {tried} harmless rewrites", *alarms, sep="\n")
    assert tried >= 25 and not alarms
