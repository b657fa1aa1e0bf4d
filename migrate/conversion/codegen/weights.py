"""Finds each tensor's name in the generated model, and writes the weights file."""

from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from migrate.conversion.ir.nodes import Block, Layer, walk
from migrate.shims.base import Shim


@dataclass
class WeightPlan:
    file: str
    # Each tensor once, by the first of its names.
    tensors: dict[str, Tensor] = field(default_factory=dict)
    # Further names of a tensor or module, and the first.
    ties: dict[str, str] = field(default_factory=dict)
    frozen: list[str] = field(default_factory=list)
    state_dict: dict[str, Tensor] = field(default_factory=dict)

    @property
    def parameter_count(self) -> int:
        parameters = (t for t in self.tensors.values() if isinstance(t, nn.Parameter))
        return sum(tensor.numel() for tensor in parameters if tensor.requires_grad)

    def write(self, folder: Path) -> None:
        if self.file.endswith(".pth"):
            # torch.save would write the whole file that a view points into.
            copies = {id(tensor): tensor.detach().clone() for tensor in self.tensors.values()}
            state = {name: copies[id(tensor)] for name, tensor in self.state_dict.items()}
            try:
                torch.save(state, folder / self.file)
            except RuntimeError as error:
                # That is how torch reports a full disk.
                raise OSError(f"{self.file} was cut short") from error
        else:
            tensors = {name: _own_storage(tensor) for name, tensor in self.tensors.items()}
            save_file(tensors, folder / self.file)


def plan_weights(root: Block, file: str) -> WeightPlan:
    plan = WeightPlan(file)
    first_name: dict[int, str] = {}
    first_module: dict[Shim, str] = {}
    for path, layer in walk(root):
        if not isinstance(layer, Layer):
            continue
        # One module in two places has one state, and one output buffer.
        if (layer.may_keep_state or layer.sharing) and layer.shim in first_module:
            plan.ties[path] = first_module[layer.shim]
        first_module.setdefault(layer.shim, path)
        # A copied class that trains only some of its weights sees to that itself.
        freezes_own = layer.is_copied and any(x.requires_grad for x in layer.tensors.values())
        for name, tensor in layer.tensors.items():
            full_name = f"{path}.{name}"
            plan.state_dict[full_name] = tensor
            if first_name.setdefault(id(tensor), full_name) != full_name:
                if path not in plan.ties:
                    plan.ties[full_name] = first_name[id(tensor)]
                continue
            plan.tensors[full_name] = tensor
            if isinstance(tensor, nn.Parameter) and not (tensor.requires_grad or freezes_own):
                plan.frozen.append(full_name)
    return plan


def attribute_path(path: str) -> str:
    """`features.0.weight` as `self.features[0].weight`."""
    return "self" + "".join(
        f"[{step}]" if step.isdigit() else f".{step}" for step in path.split(".")
    )


def _own_storage(tensor: Tensor) -> Tensor:
    """The same memory without a copy. safetensors refuses tensors that share a storage."""
    return torch.from_numpy(tensor.detach().numpy())
