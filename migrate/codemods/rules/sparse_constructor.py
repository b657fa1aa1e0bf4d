"""PyTorch 2.1 deprecated the sparse tensor types as constructors."""

import ast
from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.registry import Example, rule, unless_current

_TYPES = {
    "Float": "float32",
    "Double": "float64",
    "Half": "float16",
    "Long": "int64",
    "Int": "int32",
}


@rule(
    "API012",
    Example(
        "adjacency = torch.sparse.FloatTensor(indices, values, shape)",
        "adjacency = torch.sparse_coo_tensor(indices, values, shape, check_invariants=True)",
    ),
    when=unless_current,
    prefilter=("sparse",),
)
def check(file: File) -> Iterator[Match]:
    """`torch.sparse.FloatTensor(...)` and its like.

    They become `torch.sparse_coo_tensor`, which is told to check its indices.
    """
    names = {f"torch.sparse.{name}Tensor": dtype for name, dtype in _TYPES.items()}
    for call, name in file.calls(*names):
        message = "Sparse tensors are made with `torch.sparse_coo_tensor` now."
        kinds = [file.value(node).kind for node in call.args]
        edits = file.respell(call.func, "torch.sparse_coo_tensor")
        if kinds == ["sequence"] or (kinds and set(kinds) == {"int"}):
            size = ", ".join(map(file.code, call.args))
            options = [f"size={size}" if kinds == ["sequence"] else f"size=[{size}]"]
            options.append(f"dtype={file.imports.spell(f'torch.{names[name]}', call)}")
            options += ["device='cuda'"] if "cuda" in ast.unparse(call.func) else []
            yield Match(call, message, [*edits, file.set_arguments(call, options)])
        elif "int" not in kinds and (len(kinds) == 3 or (len(kinds) == 2 and "tensor" in kinds)):
            yield Match(call, message, [*edits, file.add_argument(call, "check_invariants=True")])
        else:
            yield Match(call, message)
