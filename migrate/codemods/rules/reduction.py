"""PyTorch 0.4.1 replaced `size_average` and `reduce` by `reduction`."""

import ast
from collections.abc import Iterator

from migrate.codemods.changes import Change
from migrate.codemods.context import File
from migrate.codemods.editing.spans import Edit
from migrate.codemods.findings import Match
from migrate.codemods.index.callers import defaults
from migrate.codemods.index.flow import assigned_value
from migrate.codemods.index.module import is_name, last_name, literal
from migrate.codemods.registry import Example, rule, unless_current

_OLD = "size_average reduce"
# The parameters of each loss, as a module and as a function; a function takes its tensors first.
_LOSSES = [
    ("L1Loss", "l1_loss", 2, _OLD),
    ("MSELoss", "mse_loss", 2, _OLD),
    ("KLDivLoss", "kl_div", 2, _OLD),
    ("SmoothL1Loss", "smooth_l1_loss", 2, _OLD),
    ("SoftMarginLoss", "soft_margin_loss", 2, _OLD),
    ("MultiLabelMarginLoss", "multilabel_margin_loss", 2, _OLD),
    ("BCELoss", "binary_cross_entropy", 2, f"weight {_OLD}"),
    ("BCEWithLogitsLoss", "binary_cross_entropy_with_logits", 2, f"weight {_OLD}"),
    ("MultiLabelSoftMarginLoss", "multilabel_soft_margin_loss", 2, f"weight {_OLD}"),
    ("NLLLoss", "nll_loss", 2, "weight size_average ignore_index reduce"),
    ("NLLLoss2d", "nll_loss", 2, "weight size_average ignore_index reduce"),
    ("CrossEntropyLoss", "cross_entropy", 2, "weight size_average ignore_index reduce"),
    ("PoissonNLLLoss", "poisson_nll_loss", 2, "log_input full size_average eps reduce"),
    ("HingeEmbeddingLoss", "hinge_embedding_loss", 2, f"margin {_OLD}"),
    ("CosineEmbeddingLoss", "cosine_embedding_loss", 3, f"margin {_OLD}"),
    ("MarginRankingLoss", "margin_ranking_loss", 3, f"margin {_OLD}"),
    ("MultiMarginLoss", "multi_margin_loss", 2, f"p margin weight {_OLD}"),
    ("TripletMarginLoss", "triplet_margin_loss", 3, f"margin p eps swap {_OLD}"),
]
_PARAMETERS = {
    **{f"torch.nn.{name}": f"{rest} reduction".split() for name, _, _, rest in _LOSSES},
    **{
        f"torch.nn.functional.{name}": [*"abc"[:tensors], *rest.split(), "reduction"]
        for _, name, tensors, rest in _LOSSES
    },
}
_READ = Change.SIZE_AVERAGE_ATTRIBUTE
_MESSAGE = "Losses take `reduction=` now."


@rule(
    "API005",
    Example(
        """
        criterion = nn.MSELoss(size_average=False)
        loss = F.nll_loss(scores, labels, size_average=average)
        """,
        """
        criterion = nn.MSELoss(reduction='sum')
        loss = F.nll_loss(scores, labels, reduction='mean' if average else 'sum')
        """,
    ),
    when=unless_current,
    prefilter=("Loss", "_loss", "kl_div", "cross_entropy", "size_average"),
)
def check(file: File) -> Iterator[Match]:
    """`size_average` and `reduce` of torch's losses.

    They become `reduction=`, whether passed by keyword, by position or from a variable, or set as
    an attribute afterwards.
    """
    for call, name in [*file.calls(*_PARAMETERS), *_base_constructors(file)]:
        yield from _call(file, call, _PARAMETERS[name])
    for node in (
        file.module.named("size_average") if file.torch.predates(_READ) is not False else ()
    ):
        if isinstance(node, ast.Attribute) and file.value(node.value).cls in _PARAMETERS:
            yield _attribute(file, node)


def _base_constructors(file: File) -> Iterator[tuple[ast.Call, str]]:
    for call, method in file.method_calls("__init__"):
        cls = file.module.enclosing(call, ast.ClassDef)
        is_super = is_name(getattr(method.value, "func", None), "super")
        if cls and is_super and len(cls.bases) == 1 and file.name(cls.bases[0]) in _PARAMETERS:
            yield call, file.name(cls.bases[0])


def _call(file: File, call: ast.Call, parameters: list[str]) -> Iterator[Match]:
    if any(isinstance(node, ast.Starred) for node in call.args):
        return
    positions = dict(zip(parameters, call.args, strict=False))
    given = positions | {k.arg or "**": k.value for k in call.keywords}
    old = [given[name] for name in ("size_average", "reduce") if name in given]
    current = given.get("reduction")
    if current and literal(current) == "elementwise_mean" and not old:
        yield Match(call, "`elementwise_mean` is `mean` now.", [file.replace(current, "'mean'")])
    if not old or (current and all(literal(node) is None for node in old)):
        return
    if "**" in given or current:
        yield Match(call, f"{_MESSAGE} Other arguments here may set it too.")
        return
    reduction = _reduction(file, given.get("size_average"), given.get("reduce"))
    first, *others = sorted(old, key=file.module.span)
    edits = [file.replace(file.argument_holding(first), f"reduction={reduction}")]
    edits += [file.remove_argument(call, node) for node in others]
    for name, node in positions.items():  # what follows a keyword has to be one too
        if node not in old and file.module.span(node) > file.module.span(first):
            start = file.outer_span(node)[0]
            edits.append(Edit(start, start, f"{name}="))
    if first in call.args:
        edits[0] = Edit(*file.outer_span(first), edits[0].text)
    yield Match(call, _MESSAGE, edits)


def _reduction(file: File, average: ast.expr | None, reduce: ast.expr | None) -> str:
    return _choice(file, reduce, _choice(file, average, "'mean'", "'sum'"), "'none'")


def _choice(file: File, flag: ast.expr | None, if_true: str, if_false: str) -> str:
    """None has always meant True here."""
    if flag is None or literal(flag) is None:
        return if_true
    if literal(flag) is not ...:
        return if_true if literal(flag) else if_false
    test = file.whole(flag) if isinstance(flag, ast.UnaryOp | ast.Compare) else file.atom(flag)
    if _may_be_none(file, flag):
        test = f"{test} is None or {test}"
    return f"{f'({if_true})' if ' if ' in if_true else if_true} if {test} else {if_false}"


def _may_be_none(file: File, flag: ast.expr) -> bool:
    module, name = file.module, last_name(flag)
    values = [assigned_value(module, node) for node in module.named(name)]
    values += [defaults(function).get(name) for function in module.nodes(ast.FunctionDef)]
    values += [option.value for option in module.nodes(ast.keyword) if option.arg == name]
    return any(value and literal(value) is None for value in values)


def _attribute(file: File, node: ast.Attribute) -> Match:
    message = "A loss ignores its `size_average` attribute now, and goes by `reduction`."
    value = assigned_value(file.module, node)
    if not value or not isinstance(node.ctx, ast.Store) or file.value(node.value).rank != 0:
        return Match(node, message)
    edits = [file.rename(node, "reduction"), file.replace(value, _reduction(file, value, None))]
    return Match(node, message, edits, unsafe=not file.torch.predates(_READ))
