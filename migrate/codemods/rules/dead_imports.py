"""An import of something that is gone fails even if nothing uses it."""

import ast
from collections.abc import Iterator

from migrate.codemods import python2
from migrate.codemods.context import File
from migrate.codemods.editing.imports import is_passed_on, is_used, without
from migrate.codemods.findings import Match
from migrate.codemods.index.tensors import words
from migrate.codemods.registry import Example, always, rule

_PACKAGES = words("torch._thnn torch._six torch.legacy torch.nn._functions torch.nn.backends.thnn")
_NAMES = {
    "torch.utils.serialization": words("load_lua read_lua_file"),
    "torch.utils.data.dataloader": words("numpy_type_map DataLoaderIter _DataLoaderIter"),
    "torch.autograd": words("StochasticFunction"),
    "torch.autograd.gradcheck": words("zero_gradients"),
    "torch.utils.model_zoo": words("_download_url_to_file urlparse urlopen HASH_REGEX"),
    "scipy.misc": words("imread imsave imresize imrotate imshow toimage fromimage bytescale"),
}


@rule(
    "API021",
    Example("from torch.utils.serialization import load_lua\nprint(1)", "print(1)"),
    when=always,
    prefilter=("torch", "scipy"),
)
def check(file: File) -> Iterator[Match]:
    """An unused import of something that is gone.

    It is removed, unless another file may get the name from this one.
    """
    module = file.module
    statements: list[ast.Import | ast.ImportFrom] = [
        *module.nodes(ast.Import),
        *module.nodes(ast.ImportFrom),
    ]
    for statement in statements:
        for alias in statement.names:
            if _is_dead(file, statement, alias):
                message = f"`{alias.name}` is gone, and nothing here uses it."
                yield Match(statement, message, without(file, statement, [alias]))


def _is_dead(file: File, statement: ast.Import | ast.ImportFrom, alias: ast.alias) -> bool:
    module, package = file.module, getattr(statement, "module", None)
    name = f"{package}.{alias.name}" if package else alias.name
    is_gone = alias.name in _NAMES.get(package or "", ()) or any(
        f"{name}.".startswith(f"{gone}.") for gone in _PACKAGES
    )
    return (
        is_gone
        and alias.name != "*"
        and not getattr(statement, "level", 0)
        and not is_used(module, alias)
        and not python2.is_guarded(module, alias)
        and not is_passed_on(file.project, module, alias)
    )
