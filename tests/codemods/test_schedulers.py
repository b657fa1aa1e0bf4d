"""Every epoch gets the rate that it had on torch 1.0.1."""

import json
from pathlib import Path

import pytest

from migrate import codemods
from tests.codemods.schedules import SCRIPTS, rates_of
from tests.codemods.tools import assert_reports, assert_unchanged, contents, project

RATES = json.loads((Path(__file__).parents[2] / "fixtures/codemod/rates.json").read_bytes())


def ported(name):
    with project({"main.py": SCRIPTS[name]}) as folder:
        options = {"from_torch": "1.0", "select": ["NUM007"], "unsafe_fixes": "last" in name}
        assert not codemods.run(write=True, **options).open_findings
        again = codemods.run(**options)
        assert not again.findings
        return contents(folder)["main.py"].decode()


@pytest.mark.filterwarnings("ignore:The epoch parameter", "ignore:Detected call of")
@pytest.mark.parametrize("name", SCRIPTS)
def test_every_epoch_has_its_old_rate(name):
    assert rates_of(ported(name)) == pytest.approx(RATES[name], rel=1e-12)


@pytest.mark.parametrize("scheduler", ["step", "milestones", "exponential", "cosine", "lambda"])
def test_the_usual_loop_keeps_torchs_class(scheduler):
    code = ported(f"{scheduler}, first")
    assert "s = lr_scheduler." in code
    assert "    if e > 0:\n        s.step()" in code


def test_a_step_between_backward_and_the_update_is_reported_in_an_open_range():
    code = """
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)
        for batch in batches:
            train_step(batch)
            scheduler.step()  # here
            optimizer.step()
        """
    assert_reports("NUM007", code, torch=None, beside={"requirements.txt": "torch>=0.4.1,<1.2"})


S = "torch.optim.lr_scheduler."
CYCLES = f"for cycle in range(2):\n    s = {S}CosineAnnealingLR(o, 3)"


@pytest.mark.parametrize(
    ("release", "code"),
    [
        ("1.4", f"s = {S}CosineAnnealingLR(o, 8, last_epoch=2)"),
        ("1.13", f"s = {S}ExponentialLR(o, 0.5, start - 1)"),
        ("1.3", f"s = {S}StepLR(o, 2, last_epoch=start)"),
        ("1.9", CYCLES),
    ],
)
def test_another_first_rate_is_reported(release, code):
    assert_reports("NUM007", f"{code}  # here", torch=release)


@pytest.mark.parametrize(
    ("release", "code"),
    [
        ("1.4", f"s = {S}CosineAnnealingLR(o, 8, last_epoch=-1)"),
        ("1.4", f"s = {S}StepLR(o, 2, last_epoch=start)"),
        ("1.4", f"def fit():\n    o = SGD(weights, 1)\n    s = {S}ExponentialLR(o, 0.5)"),
        ("1.4", f"if a:\n    s = {S}ExponentialLR(o, 0.5)\nelse:\n    s = {S}StepLR(o, 2)"),
        ("1.10", CYCLES),
        ("2.8", f"s = {S}ExponentialLR(o, 0.5, start - 1)"),
    ],
)
def test_the_same_first_rate_is_not(release, code):
    assert_unchanged("NUM007", code, torch=release)
