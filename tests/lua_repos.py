"""Small Lua repos of a test's own, and the commands run on them."""

import json
import textwrap
import warnings
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner

import migrate
from migrate.cli import main
from migrate.lua.scripts import run_script
from tests.converted import load_converted

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "docs/examples/lua"


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text))
    return path


def class_of(forward, backward=None, start="", name="nn.Own", parent="nn.Module", more=""):
    """The source of a class, from the bodies of its methods."""
    second = ", target" if "Criterion" in parent else ""
    methods = {f"updateOutput(input{second})": forward}
    methods[f"updateGradInput(input{second or ', gradOutput'})"] = backward
    lines = [f"local Own, parent = torch.class('{name}', '{parent}')"]
    lines += [f"function Own:__init(...)\n   parent.__init(self, ...); {start}\nend"]
    lines += [f"function Own:{head}\n{body}\nend" for head, body in methods.items() if body]
    return "\n".join([*lines, more, ""])


def saved_model(folder, source, made="nn.Own()"):
    """A .t7 of what `made` builds, beside a repo that has the source."""
    repo = write(folder / "repo/own.lua", source).parent
    script = write(folder / "make.lua", f"require 'own'\nreturn {made}")
    migrate.save(folder / "model.t7", run_script(script, [repo]).model)
    return folder / "model.t7", repo


def refusal(folder, source, example, made="nn.Own()", **options):
    """The message with which the conversion stops."""
    with pytest.raises(migrate.MigrateError) as caught:
        translated(folder, source, example, made, **options)
    return str(caught.value)


def report_in(folder):
    return json.loads((folder / "out/report.json").read_text())


def randn(*sizes):
    return torch.randn(sizes, dtype=torch.float64)


def gradient_of(model, x, incoming=None):
    """The gradient of the input, for ones unless another incoming gradient is given."""
    y = model(x := x.clone().requires_grad_())
    y.backward(torch.ones_like(y) if incoming is None else incoming)
    return x.grad


def translated(folder, source, example, made="nn.Own()", **options):
    """The converted model, its source, and its entries in the report."""
    path, repo = saved_model(folder, source, made)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", migrate.MigrateWarning)
        migrate.convert(path, folder / "out", example=example, lua=[repo], **options)
    code = (folder / "out/model.py").read_text()
    return load_converted(folder / "out"), code, report_in(folder)["lua"]
