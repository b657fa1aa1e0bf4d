"""Helpers of torch's own that other code borrowed."""

import ast
from collections.abc import Iterator

from migrate.codemods import python2
from migrate.codemods.changes import Change
from migrate.codemods.context import File
from migrate.codemods.editing.imports import is_passed_on, replace_alias
from migrate.codemods.findings import Match
from migrate.codemods.index.module import bound_name
from migrate.codemods.registry import Example, always, rule

_ZOO = "torch.utils.model_zoo"
_MOVED = {
    f"{_ZOO}._download_url_to_file": "torch.hub.download_url_to_file",
    f"{_ZOO}.urlparse": "urllib.parse.urlparse",
    f"{_ZOO}.urlopen": "urllib.request.urlopen",
    f"{_ZOO}.HASH_REGEX": "torch.hub.HASH_REGEX",
    "torch.hub._download_url_to_file": "torch.hub.download_url_to_file",
}
_ZERO_GRADIENTS = "torch.autograd.gradcheck.zero_gradients"
_ZEROING = '''
def _zero_gradients(x):
    """Zero the gradient of a tensor, or of each one in a nested list."""
    if not {torch}.is_tensor(x):
        for item in x if hasattr(x, '__iter__') else ():
            _zero_gradients(item)
    elif x.grad is not None:
        x.grad.detach_().zero_()
'''


@rule(
    "API025",
    Example(
        """
        from torch.utils.model_zoo import _download_url_to_file
        _download_url_to_file(url, path, None, progress=True)
        """,
        """
        from torch.hub import download_url_to_file as _download_url_to_file
        _download_url_to_file(url, path, None, progress=True)
        """,
        from_torch="1.0",
    ),
    when=always,
    prefilter=("zero_gradients", "model_zoo", "_download_url_to_file"),
)
def check(file: File) -> Iterator[Match]:
    """`gradcheck.zero_gradients`, and the download helpers of `model_zoo` and `hub`.

    `zero_gradients` becomes a short function at the top of the file. The download helpers are taken
    from where they are today. That needs `--unsafe-fixes`, since they went through `requests` if it
    was installed, with its proxies and certificates.
    """
    module = file.module
    for node, _ in file.references(_ZERO_GRADIENTS):
        if file.is_imported_name(node) and not python2.is_fallback(file, node):
            helper = file.imports.torch_helper("_zero_gradients", _ZEROING)
            yield Match(node, Change.ZERO_GRADIENTS.description, [file.replace(node, helper)])
    for statement in module.nodes(ast.ImportFrom):
        for alias in statement.names if not statement.level else ():
            dotted = f"{statement.module}.{alias.name}"
            if dotted in _MOVED and not python2.is_fallback(file, alias):
                yield _reimport(file, statement, alias, _MOVED[dotted])
            elif dotted == _ZERO_GRADIENTS and is_passed_on(file.project, module, alias):
                yield Match(alias, "`zero_gradients` is gone, and other files take it from here.")
    for node, dotted in file.references(*_MOVED):
        if isinstance(node, ast.Attribute) and not python2.is_fallback(file, node):
            message = f"`{dotted}` is `{_MOVED[dotted]}` now."
            new = file.imports.spell(_MOVED[dotted], node, from_import=True)
            yield Match(node, message, [file.replace(node, new)], unsafe=True)


def _reimport(file: File, statement: ast.ImportFrom, alias: ast.alias, new: str) -> Match:
    package, _, member = new.rpartition(".")
    name = bound_name(alias)
    code = f"from {package} import {member}" + ("" if name == member else f" as {name}")
    edits = replace_alias(file, statement, alias, code)
    return Match(alias, f"`{statement.module}.{alias.name}` is `{new}` now.", edits, unsafe=True)
