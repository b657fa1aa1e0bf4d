"""Gathers the saved weights that model.py has no place for, since no output depends on them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from torch import Tensor, nn

from migrate.conversion.ir.nodes import Block, Layer, all_nodes
from migrate.conversion.output.tensor_file import save_tensors
from migrate.loaders.objects import TorchObject
from migrate.loaders.views import view_identity
from migrate.shims.aliasing import Container
from migrate.shims.base import Shim
from migrate.shims.builder import Built
from migrate.shims.lookup import find_modules
from migrate.support.text import counted, listed

UNUSED_FILE = "unused.safetensors"

# Any other field is a weight if the layer has a gradient for it, as `gradV` is for `v`.
_WEIGHT_FIELDS = ("weight", "bias", "running_mean", "running_var", "running_std")


@dataclass
class Unused:
    """Tensors by their names in the file, and the layers that they belong to."""

    tensors: dict[str, Tensor] = field(default_factory=dict)
    layers: list[str] = field(default_factory=list)

    def add(self, layer: str, tensors: dict[str, Tensor]) -> None:
        if tensors:
            self.layers.append(layer)
            self.tensors |= tensors

    def notes(self) -> list[str]:
        if not self.layers:
            return []
        return [
            f"{listed(self.layers, 1)}: left out of model.py, since no output depends on it. "
            f"Its weights are in {UNUSED_FILE}."
        ]

    def write(self, folder: Path, file: str) -> dict[str, str]:
        """Write the tensors, if there are any. Return what each file holds."""
        if not self.tensors:
            return {}
        save_tensors(self.tensors, folder / UNUSED_FILE, file)
        return {UNUSED_FILE: f"{counted(len(self.tensors), 'tensor')} that no output depends on"}


def find_unused(built: Built, root: Block) -> Unused:
    """The weights of layers that the code dropped, and of modules that no container runs."""
    unused = Unused()
    layers = [node for node in all_nodes(root) if isinstance(node, Layer)]
    kept = {id(x) for layer in layers for x in (*layer.tensors.values(), *layer.packed_from)}
    shims = [(name, shim) for name, shim in built.model.named_modules() if isinstance(shim, Shim)]
    for name, shim in shims:
        tensors = {key: x for key, x in _own_tensors(shim, name) if id(x) not in kept}
        unused.add(str(shim.origin), tensors)

    seen = _with_children(built.sources.values())
    known = {view_identity(x) for module in seen for _, x in _saved_weights(module)}
    for name, shim in shims:
        if not isinstance(shim, Container) or shim not in built.sources:
            continue
        for path, module in _hung_on(built.sources[shim], name, seen):
            weights = _saved_weights(module)
            tensors = {f"{path}.{key}": x for key, x in weights if view_identity(x) not in known}
            known.update(map(view_identity, tensors.values()))
            unused.add(f"{module.typename} at {path}", tensors)
    return unused


def _own_tensors(module: nn.Module, prefix: str) -> Iterator[tuple[str, Tensor]]:
    """The weights and statistics of a shim, with those of the stock modules that it holds."""
    for name, tensor in (module._parameters | module._buffers).items():
        is_saved = name not in module._non_persistent_buffers_set
        if tensor is not None and is_saved and tensor.is_floating_point():
            yield _below(prefix, name), tensor
    for name, child in module.named_children():
        if not isinstance(child, Shim):
            yield from _own_tensors(child, _below(prefix, name))


def _with_children(sources: Iterable[TorchObject]) -> set[TorchObject]:
    """These and all in their `modules`, where a shim may have read weights without building."""
    found, pending = set(), list(sources)
    while pending:
        if (source := pending.pop()) not in found:
            found.add(source)
            pending += [child.source for child in find_modules(source.get("modules"))]
    return found


def _hung_on(
    source: TorchObject, prefix: str, seen: set[TorchObject]
) -> Iterator[tuple[str, TorchObject]]:
    """The modules in the fields of `source`, at any depth, that are not yet `seen`."""
    pending = [(prefix, source)]
    while pending:
        path, holder = pending.pop()
        for found in find_modules(holder.fields):
            if found.source not in seen:
                seen.add(found.source)
                pending.append((_below(path, found.key), found.source))
                yield pending[-1]


def _saved_weights(module: TorchObject) -> list[tuple[str, Tensor]]:
    def is_weight(name: str) -> bool:
        has_gradient = f"grad{name[:1].upper()}{name[1:]}" in module
        return name in _WEIGHT_FIELDS or (has_gradient and name not in ("input", "output"))

    return [
        (name, value)
        for name, value in module.fields.items()
        if isinstance(name, str) and is_weight(name) and isinstance(value, Tensor) and value.numel()
    ]


def _below(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name
