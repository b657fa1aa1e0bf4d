"""Internals of old releases, which went without notice."""

import ast
import re
from collections.abc import Iterator

from migrate.codemods import python2
from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.registry import Example, rule, unless_current

_ADVICE = {
    "torch._thnn": "Call the matching function of `torch.nn.functional`.",
    "torch.nn._functions": "Call the matching function of `torch.nn.functional`.",
    "torch.nn.backends": "Call the matching function of `torch.nn.functional`.",
    "torch.autograd._functions": "Call the tensor's method of that name.",
    "torch._C._cudnn_": "Use `F.conv2d` or `F.batch_norm`; `torch.utils.checkpoint` saves memory.",
    "torch._C._functions": "Call the matching function of `torch.nn.functional`.",
    "torch._six": "The standard library has its names.",
    "torch._utils._accumulate": "Use `itertools.accumulate`.",
    **dict.fromkeys(
        (f"torch.utils.data.dataloader.{name}DataLoaderIter" for name in ("", "_")),
        "Call `iter(loader)`.",
    ),
    "torch.backends.cudnn.lib": "Use the layers of `torch.nn`.",
}
_PRIVATE_MODULE = re.compile(r"torch(\.\w+)*\._[A-Za-z]\w*\.|torch\._[A-Za-z]\w*$")


@rule(
    "EXT003",
    Example("from torch._thnn import type2backend"),
    when=unless_current,
    prefilter=("_", "backends"),
)
def check(file: File) -> Iterator[Match]:
    """Torch's private modules: `torch._thnn`, `Module._backend`, `torch._C._cudnn_*` and others."""
    for node, name in file.imported():
        advice = next((text for prefix, text in _ADVICE.items() if name.startswith(prefix)), None)
        if python2.is_guarded(file.module, node):
            continue
        if advice:
            yield Match(node, f"`{name}` was private and is gone. {advice}")
        elif file.torch.is_past and _PRIVATE_MODULE.match(name):
            yield Match(node, f"`{name}` is private to torch. Check that it still exists.")
    for node in file.module.named("_backend"):
        if isinstance(node, ast.Attribute) and file.is_about_torch and not _is_own(file):
            yield Match(node, f"Modules have no `_backend` now. {_ADVICE['torch._thnn']}")


def _is_own(file: File) -> bool:
    return any(isinstance(node.ctx, ast.Store) for _, node in file.project.named("_backend"))
