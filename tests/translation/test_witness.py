"""Slips are planted in right translations, and the witness must catch them."""

import random
import re

import torch

from migrate.lua.porting.porter import Porter
from migrate.lua.porting.ports import load_class
from migrate.lua.scripts import run_script
from migrate.lua.witness.expectations import Expectations
from migrate.lua.witness.judge import Witness
from migrate.lua.witness.originals import OriginalLayer
from migrate.lua.witness.probes import probes_for
from tests.lua_repos import EXAMPLES, ROOT, write

SLIPS = {
    r" \+ ": " - ",
    r" - ": " + ",
    r" \* ": " / ",
    r" / ": " * ",
    r" < ": " > ",
    r" > ": " < ",
    r" - 1\b": "",
    r"\(-1, 1\)": "(-1000, 1000)",
    r"\(1, 2\)": "(0, 2)",
    r"x\.size\(0\)": "x.size(-1)",
    r"h \* w": "w * w",
    r"sigmoid": "tanh",
    r"if self.training": "if False",
    r"sign\(\)": "tanh()",
    r"self\.weight\b(?= \+|\n)": "self.weight.detach()",
    r" \* grad_output": "",
    r"return (?=\w+ [*/])": "return 1e-7 + ",
}
MOST_FOR_EACH = 25


def planted(text):
    """Each copy has one slip in what it computes."""
    start = text.index("    def forward")
    end = text.find("(Shim):", start) if "autograd.Function" in text else len(text)
    end = text.index("(Criterion):") if end < 0 else end
    for pattern, slip in SLIPS.items():
        for found in re.compile(pattern).finditer(text, start, end):
            if not text[text.rindex("\n", 0, found.start()) :].lstrip().startswith("#"):
                yield text[: found.start()] + slip + text[found.end() :]


def test_planted_slips_are_caught(tmp_path):
    judgements = str(ROOT / "fixtures/scenarios/ranking-loss/judgements.csv")
    cases = {
        "nn.Gram()": [torch.randn(2, 3, 4, 4).double()],
        "nn.Gate(4, 0.1)": [torch.randn(2, 4).double()],
        "nn.Ternary(0.5)": [torch.randn(2, 4).double()],
        "nn.WHDRHingeLossPara(0.1, 0.05, 1)": [torch.rand(1, 3, 11, 13).double(), judgements],
    }
    tried, missed = 0, []
    for made, call in cases.items():
        script = write(
            tmp_path / "m.lua", f"require 'layers'; require 'RankingLoss'; return {made}"
        )
        script = run_script(script, [EXAMPLES, ROOT / "fixtures/lua"])
        porter = Porter(script.repo, "m.lua", torch.float64)
        original = OriginalLayer(porter.hosted(script.model, "top"), porter.in_own_type)
        porter.port_layer(original, [call])
        [port], expectations = porter.ports, Expectations(original)
        expectations.add(probes_for([call], has_weights=True, has_modes=True))
        expectations.steer(call, (False, True))
        right = port.translation.text(None)
        texts = list(planted(right))
        for text in random.Random(0).sample(texts, min(len(texts), MOST_FOR_EACH)):
            shim = load_class(text, port.shim.__name__)
            tried += 1
            if porter.judge(script.model, [call], Witness(expectations), shim).objection is None:
                missed += set(text.splitlines()) - set(right.splitlines())
    assert tried >= 40 and missed == []
