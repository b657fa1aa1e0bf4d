"""The translator's reading of the Tensor API, against what real Torch7 gave."""

import re

import pytest
import torch

from migrate import MigrateError
from migrate.shims.values import leaves
from tests.converted import convert
from tests.sandbox.test_torch7_calls import TENSOR_CALLS, recorded

# These differ by design.
DRAWS = re.compile(r"uniform|normal|bernoulli|rand")
REFUSED = re.compile(
    r"stride|storage|elementSize|mode|histc|conv2|xcorr2|logspace|geometric|exponential|"
    r"t\(\):resize|huge|clamp\(1, -1|half"
)


def numbers_in(value):
    """None for a text, a truth or a list of sizes, which a function cannot return."""
    if isinstance(value, dict):
        return [value["values"]]
    if isinstance(value, list):
        return [item["values"] for item in value] if isinstance(value[0], dict) else None
    return None if isinstance(value, str | bool) else [torch.tensor(value)]


CALLS = [line for line in TENSOR_CALLS if numbers_in(recorded()[line]) and not DRAWS.search(line)]
TRANSLATED = [line for line in CALLS if not REFUSED.search(line)]


def wave(phase, *sizes):
    n = torch.arange(1, torch.Size(sizes).numel() + 1, dtype=torch.float64)
    return (1.5 * torch.sin(phase + n * n)).view(sizes)


def results_of(lines, tmp_path):
    names = ["a", "b", "c", "m", "v", "w", "i", "mask"]
    given, copies = ", ".join(names), ", ".join(f"{name}:clone()" for name in names)
    body = "".join(
        f"   do local {given} = {copies}; local r = a.new(); found[{n}] = ({line}) end\n"
        for n, line in enumerate(lines, 1)
    )
    script = tmp_path / "calls.lua"
    script.write_text(
        f"return function({given})\n   local found = {{}}\n{body}   return found\nend"
    )
    operands = [
        wave(1, 2, 3),
        wave(2, 2, 3),
        wave(3, 2, 2, 3),
        wave(4, 3, 3),
        wave(5, 3),
        wave(6, 3),
    ]
    operands += [torch.tensor([3, 1]), torch.tensor([[1, 0, 1], [0, 0, 1]], dtype=torch.uint8)]
    model, _ = convert(script, tmp_path, example=operands)
    return model(*operands)


@pytest.mark.parametrize("line", [line for line in CALLS if REFUSED.search(line)])
def test_the_rest_is_refused(line, tmp_path):
    with pytest.raises(MigrateError, match="cannot be translated"):
        results_of([line], tmp_path)


@pytest.mark.parametrize("start", range(0, len(TRANSLATED), 25))
def test_translated_calls_give_what_torch7_gave(start, tmp_path):
    lines = TRANSLATED[start : start + 25]
    for line, found in zip(lines, results_of(lines, tmp_path), strict=True):
        for got, want in zip(leaves(found), numbers_in(recorded()[line]), strict=True):
            torch.testing.assert_close(torch.as_tensor(got).double(), want.double(), msg=line)


def test_a_split_into_halves_raises_where_torch7_would_have_skipped_a_slice(tmp_path):
    script = tmp_path / "gate.lua"
    script.write_text(
        "return function(x)\n   local halves = x:split(x:size(2) / 2, 2)\n"
        "   return torch.cmul(halves[1], halves[2])\nend"
    )
    model, _ = convert(script, tmp_path, example=wave(1, 2, 4))
    assert model(torch.tensor([[1.0, 2, 3, 4, 5, 6]]).double()).tolist() == [[4, 10, 18]]
    with pytest.raises(ValueError, match="a size with a fraction"):
        model(wave(1, 2, 5))
