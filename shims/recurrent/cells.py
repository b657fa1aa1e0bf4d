"""Recognises the rnn package's step-wise layers that equal `nn.LSTM` or `nn.RNN`."""

import re
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from migrate.loaders.objects import TorchObject
from migrate.shims.fields import Fields
from migrate.shims.recurrent.formulas import formula_of
from migrate.shims.recurrent.inner import children_of, is_plain

_SUM = r"add\(linear(\d+)\(h\),linear(\d+)\(x\)\)"
_GATE = rf"\({_SUM}(?:\[(\d)\])?\)"
_NEW_CELL = re.compile(rf"add\(mul\(c,sigmoid{_GATE}\),mul\(sigmoid{_GATE},tanh{_GATE}\)\)")


@dataclass(frozen=True, eq=False)
class Gate:
    """`from_input(x) + from_state(h)`, or one quarter of that."""

    from_state: TorchObject
    from_input: TorchObject
    quarter: int | None = None


@dataclass(frozen=True, eq=False)
class StandardCell:
    """Four gates in PyTorch's order for an LSTM, or one for a tanh RNN."""

    gates: list[Gate]
    mask_zero: bool

    @property
    def is_lstm(self) -> bool:
        return len(self.gates) == 4

    @property
    def two_biases(self) -> bool:
        return _has_bias(self.gates[0].from_state)

    def weights(self, lua: Fields) -> dict[str, Tensor]:
        """Under the names of a one-layer stock module. A missing second bias is zero."""
        tensors = {
            "weight_ih_l0": self._joined(lua, "from_input", "weight"),
            "weight_hh_l0": self._joined(lua, "from_state", "weight"),
            "bias_ih_l0": self._joined(lua, "from_input", "bias"),
        }
        if self.two_biases:
            return tensors | {"bias_hh_l0": self._joined(lua, "from_state", "bias")}
        return tensors | {"bias_hh_l0": torch.zeros_like(tensors["bias_ih_l0"])}

    def _joined(self, lua: Fields, side: str, name: str) -> Tensor:
        parts = []
        for gate in self.gates:
            tensor = lua.inside(side, getattr(gate, side)).tensor(name)
            parts.append(tensor if gate.quarter is None else tensor.chunk(4)[gate.quarter])
        return torch.cat(parts) if len(parts) > 1 else parts[0]


def standard_cell(source: TorchObject) -> StandardCell | None:
    """The gates of a step-wise layer, if it is a standard one."""
    if is_plain(source, "nn.LSTM", "nn.FastLSTM"):
        return lstm_cell(source.get("recurrentModule"))
    if is_plain(source, "nn.Recurrence") and source.get("nInputDim") == 1:
        return _rnn_cell(source.get("recurrentModule"))
    return None


def lstm_cell(source: Any) -> StandardCell | None:
    """The gates of a module from `[x, h, c]` to `[h, c]`, if it is a standard LSTM."""
    cell, mask_zero = _unmasked(source)
    outputs, linears = formula_of(cell, ["x", "h", "c"])
    match outputs:
        case [str(h), str(c)]:
            new_cell = _NEW_CELL.fullmatch(c)
            new_output = re.fullmatch(rf"mul\(sigmoid{_GATE},tanh\({re.escape(c)}\)\)", h)
            if new_cell and new_output:
                forget, enter, candidate, output = _gates(new_cell, new_output, linears=linears)
                return _checked([enter, forget, candidate, output], mask_zero)
    return None


def _rnn_cell(source: Any) -> StandardCell | None:
    cell, mask_zero = _unmasked(source)
    output, linears = formula_of(cell, ["x", "h"])
    found = re.fullmatch(f"tanh{_GATE}", output) if isinstance(output, str) else None
    return _checked(_gates(found, linears=linears), mask_zero) if found else None


def _unmasked(cell: Any) -> tuple[Any, bool]:
    masks = is_plain(cell, "nn.MaskZero", "nn.TrimZero") and cell.get("nInputDim") == 1
    return (children_of(cell)[0], True) if masks and children_of(cell) else (cell, False)


def _gates(*matches: re.Match[str], linears: list[TorchObject]) -> list[Gate]:
    groups = [group for match in matches for group in match.groups()]
    return [
        Gate(linears[int(state)], linears[int(given)], None if quarter is None else int(quarter))
        for state, given, quarter in zip(groups[::3], groups[1::3], groups[2::3], strict=True)
    ]


def _checked(gates: list[Gate], mask_zero: bool) -> StandardCell | None:
    """A stock module cannot tie one gate to another, or train the biases of only some."""
    sides = [(side, gate.quarter) for gate in gates for side in (gate.from_input, gate.from_state)]
    if not all(isinstance(side.get("weight"), Tensor) for side, _ in sides):
        return None
    untied = len({(side["weight"].data_ptr(), quarter) for side, quarter in sides}) == len(sides)
    biases = {(_has_bias(gate.from_input), _has_bias(gate.from_state)) for gate in gates}
    if untied and biases in ({(True, False)}, {(True, True)}):
        return StandardCell(gates, mask_zero)
    return None


def _has_bias(linear: TorchObject) -> bool:
    bias = linear.get("bias")
    return isinstance(bias, Tensor) and bias.numel() > 0
