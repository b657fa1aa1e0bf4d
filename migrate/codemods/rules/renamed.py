"""Names that changed and nothing else. A new one is a row in a table."""

import ast
from collections.abc import Iterator

from migrate.codemods import python2
from migrate.codemods.context import File
from migrate.codemods.editing.spans import Edit
from migrate.codemods.findings import Match
from migrate.codemods.index.module import last_name
from migrate.codemods.index.tensors import words
from migrate.codemods.registry import Example, rule, unless_current

_INIT = words(
    "uniform normal constant eye dirac xavier_uniform xavier_normal kaiming_uniform kaiming_normal "
    "orthogonal sparse"
)
_ABCS = words("Iterable Iterator Mapping MutableMapping Sequence MutableSequence Callable Hashable")
_GONE = {
    **{
        f"numpy.{name}": f"builtins.{name}" for name in ("float", "int", "object", "str", "complex")
    },
    **{f"collections.{name}": f"collections.abc.{name}" for name in _ABCS},
    "numpy.float_": "numpy.float64",
    "numpy.unicode": "builtins.str",
    "numpy.Inf": "numpy.inf",
    "numpy.NaN": "numpy.nan",
    **{f"scipy.misc.{n}": f"scipy.special.{n}" for n in ("comb", "factorial", "logsumexp")},
    "numpy.product": "numpy.prod",
    "numpy.string_": "numpy.bytes_",
    "numpy.infty": "numpy.inf",
    "time.clock": "time.perf_counter",
    "torch.btriunpack": "torch.lu_unpack",
    "torchvision.transforms.Scale": "torchvision.transforms.Resize",
    "torchvision.transforms.RandomSizedCrop": "torchvision.transforms.RandomResizedCrop",
}
_DEPRECATED = {
    **{f"torch.nn.init.{name}": f"torch.nn.init.{name}_" for name in _INIT},
    "torch.nn.utils.clip_grad_norm": "torch.nn.utils.clip_grad_norm_",
    "torch.nn.NLLLoss2d": "torch.nn.NLLLoss",
}
# Today's releases take these without a word, so only code that is known to be old is changed.
_OUTDATED = {
    "torch.nn.functional.tanh": "torch.tanh",
    "torch.nn.functional.sigmoid": "torch.sigmoid",
    "numpy.bool": "builtins.bool",
}
_METHODS = {"masked_copy_": "masked_scatter_", "masked_copy": "masked_scatter"}
_KEYWORDS = {"retain_variables": "retain_graph", "grad_variables": "grad_tensors"}


@rule(
    "API001",
    Example(
        """
        nn.init.xavier_uniform(layer.weight)
        boxes = np.zeros(4, dtype=np.float)
        loss.backward(retain_variables=True)
        """,
        """
        nn.init.xavier_uniform_(layer.weight)
        boxes = np.zeros(4, dtype=float)
        loss.backward(retain_graph=True)
        """,
    ),
    when=unless_current,
    prefilter=(
        "torch",
        "np",
        "numpy",
        "collections",
        "clock",
        "scipy",
        "init",
        "F",
        *_METHODS,
        *_KEYWORDS,
    ),
)
def check(file: File) -> Iterator[Match]:
    """Functions, methods and keywords that only changed their name.

    The functions of `nn.init`, `clip_grad_norm`, `F.tanh`, `NLLLoss2d`, `retain_variables`,
    `masked_copy_`, `np.float`, `collections.Iterable`, `transforms.Scale` and their like.
    """
    table = _GONE | _DEPRECATED | (_OUTDATED if file.torch.is_old else {})
    yield from renames(file, table)
    for call, method in file.method_calls(*_METHODS):
        if not file.project.has_method(method.attr):
            new = _METHODS[method.attr]
            yield Match(call, f"`{method.attr}` is `{new}` now.", [file.rename(method, new)])
    for node in file.module.nodes(ast.keyword):
        callee = getattr(file.module.parent(node), "func", None)
        if (
            node.arg in _KEYWORDS
            and last_name(callee) == "backward"
            and not _is_parameter(file, node.arg)
        ):
            start, new = file.module.span(node)[0], _KEYWORDS[node.arg]
            yield Match(
                node, f"`{node.arg}` is `{new}` now.", [Edit(start, start + len(node.arg), new)]
            )


def _is_parameter(file: File, name: str) -> bool:
    functions = (node for _, node in file.project.functions("backward"))
    return any(
        getattr(part, "arg", None) == name and isinstance(part, ast.arg)
        for node in functions
        for part in ast.walk(node)
    )


def renames(file: File, table: dict[str, str]) -> Iterator[Match]:
    for node, old in file.references(*table):
        if file.is_imported_name(node) and not python2.is_guarded(file.module, node):
            new = table[old]
            message = f"`{old}` is `{new.removeprefix('builtins.')}` now."
            yield Match(node, message, file.respell(node, new))
