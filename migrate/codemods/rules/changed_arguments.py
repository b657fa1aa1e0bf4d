"""Calls whose arguments changed, or that another spelling replaces."""

import ast
from collections.abc import Iterator

from migrate.codemods.context import File, keyword
from migrate.codemods.editing.editor import is_plain
from migrate.codemods.findings import Match
from migrate.codemods.index.module import is_name, last_name, literal
from migrate.codemods.index.values import TENSOR
from migrate.codemods.registry import Example, always, rule

_SCHEDULERS = "torch.optim.lr_scheduler."


@rule(
    "API019",
    Example(
        """
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, verbose=True)
        rows = table.view(-1).index(ids)
        vectors = embed._backend.Embedding.apply(ids, weight, -1, None, 2, False, False)
        """,
        """
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)
        rows = table.view(-1)[ids]
        vectors = F.embedding(ids, weight, None, None, 2, False, False)
        """,
    ),
    when=always,
    prefilter=("lr_scheduler", "index", "_backend", "_ConvNd", "yaml", "device_id"),
)
def check(file: File) -> Iterator[Match]:
    """Calls that today's releases take in another form.

    A scheduler's `verbose`, `Tensor.index`, `_backend.Embedding`, the constructor of `_ConvNd`,
    `cuda(device_id=)`, and `yaml.load` without a loader.
    """
    for find in (_verbose, _index, _embedding, _convolution, _device, _yaml):
        yield from find(file)


def _verbose(file: File) -> Iterator[Match]:
    message = "Schedulers have no `verbose` now. Print `get_last_lr()` to follow the rate."
    for call in file.module.nodes(ast.Call):
        flag = keyword(call, "verbose")
        if (flag or len(call.args) > 4) and file.name(call.func).startswith(_SCHEDULERS):
            is_plateau = file.name(call.func).endswith("Plateau") and len(call.args) > 4
            if is_plateau and isinstance(literal(call.args[4]), bool):
                flag = call.args[4]  # its place is `threshold` now
            if flag:
                yield Match(call, message, [file.remove_argument(call, flag)], notable=True)


def _index(file: File) -> Iterator[Match]:
    for call, method in file.method_calls("index") if not file.torch.is_current else ():
        if len(call.args) == 1 and file.value(method.value).is_tensor:
            edits = file.replace_steps(method.value, call, f"[{file.code(call.args[0])}]")
            # A layer's input is only taken for a tensor, and lists have an `index` too.
            is_shown = file.value(method.value) != TENSOR or file.value(call.args[0]).is_tensor
            message = "`Tensor.index` is gone, and was the same as `[]`."
            yield Match(call, message, edits, unsafe=not is_shown)


def _embedding(file: File) -> Iterator[Match]:
    module = file.module
    for node in module.named("Embedding"):
        if last_name(getattr(node, "value", None)) != "_backend":
            continue
        settings = module.call_of(node)
        call = module.call_of(settings or module.parent(node))
        if not call or call.keywords or (settings and settings.keywords):
            continue
        arguments = [*call.args, *(settings.args if settings else ())]
        if len(arguments) < 3 or not is_plain(padding := arguments[2]):
            continue
        codes = list(map(file.code, arguments))
        # -1 stood for no padding, and is the last row now.
        if literal(padding) == -1:
            codes[2] = "None"
        elif literal(padding) is ...:
            codes[2] = f"None if {file.atom(padding)} == -1 else {file.atom(padding)}"
        name = file.imports.spell("torch.nn.functional.embedding", call)
        edit = file.replace(call, f"{name}({', '.join(codes)})")
        yield Match(call, "`_backend.Embedding` is `F.embedding` now.", [edit])


def _convolution(file: File) -> Iterator[Match]:
    for node in file.module.named("__init__"):
        call, cls = file.module.call_of(node), file.module.enclosing(node, ast.ClassDef)
        if not (call and cls and isinstance(node, ast.Attribute)):
            continue
        is_super = is_name(getattr(node.value, "func", None), "super")
        base = cls.bases[0] if is_super and cls.bases else node.value
        is_torchs = file.name(base).startswith("torch.") and last_name(base) == "_ConvNd"
        if is_torchs and len(file.arguments(call)) == 10 + (not is_super):
            edit = file.add_argument(call, "padding_mode='zeros'")
            yield Match(call, "`_ConvNd` takes a `padding_mode` now.", [edit])


def _device(file: File) -> Iterator[Match]:
    for call, method in file.method_calls("cuda") if not file.project.has_method("cuda") else ():
        owner = file.value(method.value).cls
        is_foreign = isinstance(owner, str) and not owner.startswith("torch")
        if (device := keyword(call, "device_id")) and not is_foreign:
            edit = file.replace(file.argument_holding(device), f"device={file.whole(device)}")
            yield Match(call, "`device_id` is `device` now.", [edit])


def _yaml(file: File) -> Iterator[Match]:
    for call, _ in file.calls("yaml.load") if file.torch.is_past else ():
        if len(file.arguments(call)) == 1:
            loader = file.imports.spell("yaml.FullLoader", call)
            edit = file.add_argument(call, f"Loader={loader}")
            yield Match(call, "`yaml.load` needs a loader since PyYAML 6.", [edit])
