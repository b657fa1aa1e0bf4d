"""`migrate.load_weights`: fills a hand-written port from Torch7's weights, by order and shape."""

import itertools
import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from migrate.errors import MigrateError, MigrateWarning
from migrate.loaders.keys import follow
from migrate.loaders.load import load_file
from migrate.loaders.t7.torchfile import adopt
from migrate.loaders.tensor_files import load_tensors
from migrate.models import label_of, lua_value
from migrate.port_settings import Effect, differences, may_pad_elsewhere
from migrate.shims.base import Shim
from migrate.shims.builder import build
from migrate.shims.layers.linear import Linear
from migrate.shims.legacy_nn import as_lua
from migrate.shims.lookup import find_model, find_modules, is_module
from migrate.support.text import listed

_STATISTICS = ("running_mean", "running_var")
# How many rows of the two lists are shown on either side of the first that differs.
_ROWS_AROUND = 12


@dataclass(frozen=True)
class Filling:
    """New values by the port's own names, and what the user should know of them."""

    state: dict[str, Tensor]
    notes: list[str]


def load_weights(port: nn.Module, source: Any, key: str | None = None) -> None:
    """Fill a hand-written port from a Torch7 model, or from a flat `getParameters()` vector.

    `source` is a path, a vector, or what `migrate.load` gave. `key` is the dotted path to the model
    or the vector in a table. Tensors are paired by order and shape, so the port must define its
    layers in the original's order. If they do not line up, MigrateError shows both lists, and the
    port is left as it was. So it is if a layer has another stride, `eps` or the like.
    """
    if not isinstance(port, nn.Module):
        raise MigrateError(
            f"The port is a {type(port).__name__}. Give an nn.Module, then the file."
        )
    filling = filling_for(port, read_source(source), label_of(source), key)
    own = port.state_dict(keep_vars=True)
    with torch.no_grad():
        for name, tensor in filling.state.items():
            own[name].copy_(tensor)
    for note in filling.notes:
        warnings.warn(note, MigrateWarning, stacklevel=2)


def read_source(source: Any) -> Any:
    if isinstance(source, Tensor):
        return source.detach()
    if not isinstance(source, str | os.PathLike):
        return as_lua(adopt(source))
    try:
        return lua_value(load_file(source))
    except MigrateError:
        # That reads NumPy's formats and safetensors too, and refuses all else with the same words.
        return load_tensors(source)


def is_flat_vector(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dim() == 1 and value.is_floating_point()


def filling_for(port: nn.Module, root: Any, file: str, key: str | None) -> Filling:
    value = root if key is None else follow(root, key)
    if is_flat_vector(value):
        return _from_vector(port, value, file)
    if not (is_module(value) or find_modules(root)):
        place = f" at {key}" if key else ""
        raise MigrateError(
            f"{file}: it holds neither a Torch7 model nor a flat vector{place}. See what it holds "
            "with `migrate inspect`, and name the vector's place with `key`."
        )
    built = build(find_model(root, key, file).source, file, copy=False, warn=False)
    return _from_model(port, built.model, file)


def _from_model(port: nn.Module, model: Shim, file: str) -> Filling:
    state, labels, notes = {}, _legacy_labels(model), list[str]()
    compared, is_padded_elsewhere = set(), may_pad_elsewhere(model, port)
    for kind, tensors in (("parameters", _parameters), ("running statistics", _statistics)):
        olds, news = tensors(model), tensors(port)
        fits = [
            old is not None and new is not None and _fits(old.shape, new.shape)
            for old, new in itertools.zip_longest(olds.values(), news.values())
        ]
        if not all(fits):
            left = [f"{labels[name]} {_shape(x)}" for name, x in olds.items()]
            right = [f"{name} {_shape(x)}" for name, x in news.items()]
            raise MigrateError(
                f"{file}: its {kind} do not line up with the port's.\n"
                f"{_side_by_side(left, right, fits.index(False))}\n"
                "Define the port's layers in the original's order, with the same sizes and biases."
            )
        for (name, new), (old_name, old) in zip(news.items(), olds.items(), strict=True):
            is_cell = isinstance(_owner(port, name), nn.RNNBase | nn.RNNCellBase)
            if is_cell and isinstance(_owner(model, old_name), Linear):
                raise MigrateError(
                    f"{file}: {labels[old_name]} does not say how its gates are ordered, so it "
                    f"cannot fill {name}. Write that layer with nn.Linear, as the original did."
                )
            layers = _owner(model, old_name), _owner(port, name)
            if layers not in compared:
                compared.add(layers)
                label = f"{file}: {labels[old_name].rpartition(': ')[0]}"
                path = name.rpartition(".")[0]
                own = f"the port's layer {path}" if path else "the port"
                notes += _check_settings(*layers, label, own, is_padded_elsewhere)
            state[name] = old.detach().reshape(new.shape)
    paired = {*_parameters(model), *_statistics(model)}
    others = [
        labels[name]
        for name, x in model.named_buffers()
        if name not in paired and name in model.state_dict() and x.is_floating_point()
    ]
    if others:
        notes.append(
            f"{file}: {listed(others)}: no place in the port is known. Copy them yourself."
        )
    return Filling(state, notes)


def _check_settings(
    old: nn.Module, new: nn.Module, label: str, name: str, is_padded_elsewhere: bool
) -> Iterator[str]:
    """Refuse a layer to which the same weights give other outputs. Yields notes on the doubtful."""
    for found in differences(old, new):
        setting = f"{found.name}={found.wanted!r}"
        fact = f"{label} has {setting}, and {name} has {found.own!r}."
        if found.effect is Effect.TRAINING:
            yield f"{fact} The outputs are the same, but it will train differently."
        elif found.effect is Effect.BORDER and is_padded_elsewhere:
            yield f"{fact} Unless other code makes up for that, give it {setting}."
        elif found.name == "transposed":
            raise MigrateError(f"{fact} Use ConvTranspose for a full convolution, and only there.")
        else:
            raise MigrateError(f"{fact} Give that layer {setting}.")


def _from_vector(port: nn.Module, vector: Tensor, file: str) -> Filling:
    news, modules = _parameters(port), dict(port.named_modules())
    if cells := [n for n, m in modules.items() if isinstance(m, nn.RNNBase | nn.RNNCellBase)]:
        raise MigrateError(
            f"{file}: a flat vector does not say how the weights of {cells[0] or 'the port'} are "
            "ordered. Write that layer with nn.Linear, as the original did, or give the model."
        )
    ends = list(itertools.accumulate((x.numel() for x in news.values()), initial=0))
    if ends[-1] != len(vector):
        spans = [(min(a, len(vector)), min(b, len(vector))) for a, b in itertools.pairwise(ends)]
        left = [f"{a + 1:,} to {b:,}" for a, b in spans if a < b]
        left += [f"{ends[-1] + 1:,} to {len(vector):,}"] if ends[-1] < len(vector) else []
        right = [f"{name} {_shape(x)}" for name, x in news.items()]
        raise MigrateError(
            f"{file}: it has {len(vector):,} values, and the port has {ends[-1]:,} parameters.\n"
            f"{_side_by_side(left, right, sum(end <= len(vector) for end in ends) - 1)}\n"
            "The difference may be anywhere. Look for a bias or a norm that only one side has."
        )
    state, temporal = {}, []
    for (name, new), values in zip(news.items(), vector.tensor_split(ends[1:-1]), strict=False):
        owner = modules[name.rpartition(".")[0]]
        state[name] = values.reshape(new.shape)
        if isinstance(owner, nn.Conv1d) and new is owner.weight and min(new.shape[1:]) > 1:
            state[name] = values.reshape(len(new), new.size(2), new.size(1)).transpose(1, 2)
            temporal.append(name)
    notes = []
    if temporal:
        notes.append(f"{file}: {listed(temporal)}: read in the order of nn.TemporalConvolution.")
    if statistics := list(_statistics(port)):
        notes.append(
            f"{file}: a flat vector has no running statistics, so {listed(statistics, 2)} were "
            "left as they were. Estimate them on data in training mode before you evaluate."
        )
    return Filling(state, notes)


def _owner(module: nn.Module, name: str) -> nn.Module:
    return module.get_submodule(name.rpartition(".")[0])


def _parameters(module: nn.Module) -> dict[str, Tensor]:
    return dict(module.named_parameters())


def _statistics(module: nn.Module) -> dict[str, Tensor]:
    return {name: x for name, x in module.named_buffers() if name.endswith(_STATISTICS)}


def _legacy_labels(model: Shim) -> dict[str, str]:
    """`nn.Linear at 3: weight` for each tensor's name in the shims. The innermost shim counts."""
    labels = {}
    for path, shim in model.named_modules():
        if isinstance(shim, Shim):
            for name, _ in (*shim.named_parameters(), *shim.named_buffers()):
                labels[f"{path}.{name}" if path else name] = f"{shim.origin}: {name}"
    return labels


def _fits(old: torch.Size, new: torch.Size) -> bool:
    """A linear layer may be a 1 x 1 convolution, but a 1 x 5 kernel is no 5 x 1 kernel."""
    if len(old) == len(new):
        return old == new
    return [size for size in old if size > 1] == [size for size in new if size > 1]


def _shape(tensor: Tensor) -> str:
    return "x".join(map(str, tensor.shape))


def _side_by_side(left: list[str], right: list[str], marked: int) -> str:
    rows = list(itertools.zip_longest(left, right, fillvalue="(nothing)"))
    start, stop = max(marked - _ROWS_AROUND, 0), marked + _ROWS_AROUND + 1
    shown = [
        (" ", "Torch7", "the port"),
        *([(" ", f"({start} more)", "")] if start else []),
        *((">" if i == marked else " ", *row) for i, row in enumerate(rows[start:stop], start)),
        *([(" ", f"({len(rows) - stop} more)", "")] if stop < len(rows) else []),
    ]
    width = max(len(row[1]) for row in shown)
    return "\n".join(f"{mark} {old:{width}}  {new}".rstrip() for mark, old, new in shown)
