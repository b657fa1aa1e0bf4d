"""Converts a model and imports the result, as a user would."""

import ast
import importlib.util
import sys

import torch

import migrate
from migrate.loaders.objects import TorchObject
from migrate.shims.values import leaves

ALLOWED_IMPORTS = {"torch", "safetensors", *sys.stdlib_module_names}


def load_converted(folder):
    for node in ast.walk(ast.parse((folder / "model.py").read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            name = node.module if isinstance(node, ast.ImportFrom) else node.names[0].name
            assert name.partition(".")[0] in ALLOWED_IMPORTS
    spec = importlib.util.spec_from_file_location("converted_model", folder / "model.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.load_model()


def saved(source, folder, name="model.t7"):
    migrate.save(folder / name, source)
    return folder / name


def convert(source, scratch, **options):
    """The converted model and its source, from a path or from objects built by hand."""
    path = saved(source, scratch) if isinstance(source, TorchObject | dict) else source
    migrate.convert(path, scratch / "out", **options)
    return load_converted(scratch / "out"), (scratch / "out" / "model.py").read_text("utf-8")


def assert_trains_like_shims(model, source, x):
    """Outputs, and outputs after an SGD step, which shows gradients, ties and frozen weights."""
    shims, results = migrate.load_module(source), []
    arguments = x if isinstance(x, list) else [x]
    for module, run in ((model, lambda: model(*arguments)), (shims, lambda: shims(x))):
        module.eval()
        before = list(leaves(run()))
        sum(y.sin().sum() for y in before).backward()
        trained = [p for p in module.parameters() if p.requires_grad]
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        torch.optim.SGD(trained, lr=0.1).step()
        results.append([*before, *leaves(run())])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
