"""A shim's settings and weights under the names that Lua and the old port gave them."""

from __future__ import annotations

import copy
import re
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from migrate.errors import MigrateError
from migrate.loaders.objects import TorchObject
from migrate.loaders.tensors import is_storage
from migrate.shims.base import Shim
from migrate.shims.builder import build
from migrate.shims.legacy_nn import ported_name
from migrate.shims.values import leaves

if TYPE_CHECKING:
    from migrate.compat.translation import Translator

_GRADIENT = re.compile(r"grad(?:_(\w)|([A-Z]))(\w*)")
# Wrappers hand these on to the recurrent layers inside them.
_STATES = ("userPrevOutput", "userPrevCell", "startState", "hiddenInput", "cellInput", "h0", "c0")


def gradient_of(parameter: Tensor) -> Tensor:
    """Allocated on first use, since many scripts only read weights."""
    if parameter.grad is None:
        parameter.grad = torch.zeros_like(parameter)
    return parameter.grad


class Attributes:
    def __init__(self, source: TorchObject, shim: Shim, translator: Translator) -> None:
        self.source = TorchObject(source.typename, dict(source.fields), source.version)
        self.shim = shim
        self.translator = translator
        # The shim's tensors that hold a field's elements in the field's order, with its shape.
        self.linked = {
            name: shape
            for name, tensor in [*shim._parameters.items(), *shim._buffers.items()]
            if tensor is not None and (shape := self._lua_shape(name, tensor)) is not None
        }
        # Other tensors that were handed out, each with its count of changes at that time.
        self._lent: dict[str, tuple[Tensor, int]] = {}

    def __deepcopy__(self, memo: dict[int, Any]) -> Attributes:
        """The file's objects are only ever read, so a clone shares them."""
        clone = copy.copy(self)
        clone.shim, clone._lent = copy.deepcopy(self.shim, memo), {}
        return clone

    def get(self, name: str) -> Any:
        if name in self.linked:
            return getattr(self.shim, name).data.view(self.linked[name])
        if trained := self._trained_by(name):
            return gradient_of(getattr(self.shim, trained)).view(self.linked[trained])
        field, from_0 = ported_name(self.source.typename, name)
        if field not in self.source:
            if _field_of_gradient(name) in self._absent() or name in self._absent():
                return None
            raise AttributeError(f"{self.source.typename} has no attribute {name!r}")
        value = self.source[field]
        if isinstance(value, Tensor):
            return self._tensor(name, value)
        if from_0 and isinstance(value, int) and value > 0:
            return value - 1
        return self.translator.translate(value)

    def assign(self, name: str, value: Any) -> bool:
        """Change the layer, and return True, if this is one of its fields."""
        field, from_0 = ported_name(self.source.typename, name)
        if trained := self._trained_by(name):
            if value is not None:
                self.get(name).copy_(value.reshape(self.linked[trained]))
        elif name in self.linked and getattr(value, "shape", None) == self.linked[name]:
            self.get(name).copy_(value.data)
        elif name not in self.linked and self._is_state(name, value):
            raise MigrateError(
                f"{self.translator.file}: {self.shim.origin}: {name!r} cannot be assigned, since "
                "the layer keeps its own state. `forget()` resets it, and SeqLSTM, SeqGRU and "
                "torch-rnn's layers take a first state with the input, as in `[c0, h0, x]`."
            )
        elif name in self.linked or name in self._absent() or self._is_setting(field, value):
            self._rebuild(
                field, value + 1 if from_0 and value is not None and value >= 0 else value
            )
        else:
            return False
        return True

    def check_unchanged(self) -> None:
        for name, (tensor, changes) in self._lent.items():
            if tensor._version != changes:
                raise self._refusal(f"{name!r} was changed in place, which has no effect here")

    def _lua_shape(self, name: str, tensor: Tensor) -> torch.Size | None:
        saved = self.source.get(name)
        if not isinstance(saved, Tensor):
            # Before 2016 the variance was saved in another form.
            return tensor.shape if name == "running_var" else None
        if saved.numel() != tensor.numel():
            return None
        values = saved.reshape(tensor.shape).to(tensor.dtype)
        same = torch.equal(values, tensor) or values.allclose(tensor, 0, 0, equal_nan=True)
        return saved.shape if same else None

    def _absent(self) -> set[str]:
        """Parameters that the layer could have had."""
        names = ("weight", "bias")
        return {name for name in names if getattr(self.shim, name, True) is None}

    def _trained_by(self, name: str) -> str | None:
        field = _field_of_gradient(name)
        return field if field in self.linked and field in self.shim._parameters else None

    def _is_state(self, name: str, new: Any) -> bool:
        """Whether a script sets a recurrent state, such as `userPrevOutput` or `hiddenInput`."""
        is_recurrent = type(self.shim).forget is not Shim.forget
        has_tensors = any(isinstance(item, Tensor) for item in leaves(new))
        return has_tensors and (is_recurrent or name in _STATES) and name not in ("weight", "bias")

    def _is_setting(self, field: str, new: Any) -> bool:
        value = self.source.get(field)
        if value is None:
            # It may be an option that old files lack, such as `ceil_mode`.
            return isinstance(new, int | float) and not (self.shim._modules or self._rearranged())
        is_buffer = isinstance(value, Tensor) and (not value.numel() or field.startswith("_"))
        is_scratch = is_buffer or field in ("finput", "fgradInput", "name")
        return not is_scratch and not _GRADIENT.fullmatch(field)

    def _tensor(self, name: str, saved: Tensor) -> Any:
        if is_storage(saved) and saved.dtype == torch.int64:
            return torch.Size(saved.tolist())
        is_trained = any(parameter.grad is not None for parameter in self._rearranged())
        if self._rearranged() and saved.numel() and (is_trained or _GRADIENT.fullmatch(name)):
            raise self._refusal(f"it has another layout here, so {name!r} is out of date")
        if self._rearranged():
            self._lent.setdefault(name, (saved, saved._version))
        return saved

    def _rearranged(self) -> list[nn.Parameter]:
        """The parameters of a layer without children that match no field."""
        if "modules" in self.source:
            return []
        return [item for name, item in self.shim.named_parameters() if name not in self.linked]

    def _rebuild(self, field: str, value: Any) -> None:
        """Read the fields anew, and keep the weights that were not replaced."""
        if self.shim._modules or self._rearranged():
            raise self._refusal(f"its {field!r} cannot be changed")
        current = {name: self.get(name) for name in self.linked}
        source = TorchObject(
            self.source.typename, self.source.fields | current, self.source.version
        )
        source[field] = list(value) if isinstance(value, tuple) else value
        rebuilt = build(source, self.translator.file).model.train(self.shim.training)
        for name in self.linked.keys() - {field}:
            if (
                getattr(getattr(rebuilt, name, None), "shape", None)
                == getattr(self.shim, name).shape
            ):
                setattr(rebuilt, name, getattr(self.shim, name))
        # In place, because its parents hold it, and may be of any class.
        self.shim.__class__, self.shim.__dict__ = type(rebuilt), vars(rebuilt)
        vars(self).update(vars(Attributes(source, self.shim, self.translator)))

    def _refusal(self, cause: str) -> MigrateError:
        return MigrateError(
            f"{self.translator.file}: {self.shim.origin}: {cause}. Use `parameters()`, or change "
            "the value that `migrate.load` gives and pass it to `migrate.load_module`."
        )


def _field_of_gradient(name: str) -> str | None:
    match = _GRADIENT.fullmatch(name)
    return (match[1] or match[2].lower()) + match[3] if match else None
