"""Recognises the rnn package's step-wise layers that are a standard LSTM, GRU or tanh RNN."""

import re
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from migrate.loaders.objects import TorchObject
from migrate.shims.fields import Fields
from migrate.shims.recurrent.formulas import formula_of
from migrate.shims.recurrent.inner import children_of, is_plain

_PART = r"(?:\[(\d)/(\d)\])?"
_GATE = rf"\(add\(linear(\d+)\(h\),linear(\d+)\(x\)\){_PART}\)"
_NEW_CELL = re.compile(rf"add\(mul\(c,sigmoid{_GATE}\),mul\(sigmoid{_GATE},tanh{_GATE}\)\)")
_GRU = re.compile(
    r"add\(mul\(h,(?P<update>.+)\),mul\(one_minus\((?P=update)\),tanh\(add\("
    r"linear(?P<from_state>\d+)\(mul\(h,(?P<reset>.+)\)\),linear(?P<from_input>\d+)\(x\)\)\)\)\)"
)
_KINDS = {4: "lstm", 3: "gru", 1: "rnn"}


@dataclass(frozen=True, eq=False)
class Gate:
    """`from_input(x) + from_state(h)`, or one of its equal parts."""

    from_state: TorchObject
    from_input: TorchObject
    part: int = 0
    parts: int = 1


@dataclass(frozen=True, eq=False)
class StandardCell:
    """Its gates are in PyTorch's order."""

    gates: list[Gate]
    mask_zero: bool

    @property
    def kind(self) -> str:
        return _KINDS[len(self.gates)]

    @property
    def two_biases(self) -> bool:
        return _has_bias(self.gates[0].from_state)

    def weights(self, lua: Fields) -> dict[str, Tensor]:
        """Under the names of a stock cell. A missing second bias is zero."""
        tensors = {
            "weight_ih": self._joined(lua, "from_input", "weight"),
            "weight_hh": self._joined(lua, "from_state", "weight"),
            "bias_ih": self._joined(lua, "from_input", "bias"),
        }
        if self.two_biases:
            return tensors | {"bias_hh": self._joined(lua, "from_state", "bias")}
        return tensors | {"bias_hh": torch.zeros_like(tensors["bias_ih"])}

    def _joined(self, lua: Fields, side: str, name: str) -> Tensor:
        parts = [
            lua.inside(side, getattr(gate, side)).tensor(name).chunk(gate.parts)[gate.part]
            for gate in self.gates
        ]
        return torch.cat(parts) if len(parts) > 1 else parts[0]


def standard_cell(source: TorchObject) -> StandardCell | None:
    """The gates of a step-wise layer, if it is a standard one."""
    if is_plain(source, "nn.LSTM", "nn.FastLSTM"):
        return lstm_cell(source.get("recurrentModule"))
    if is_plain(source, "nn.Recurrence") and source.get("nInputDim") == 1:
        return _rnn_cell(source.get("recurrentModule"))
    return _gru_cell(source.get("recurrentModule")) if is_plain(source, "nn.GRU") else None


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


def _gru_cell(source: Any) -> StandardCell | None:
    cell, mask_zero = _unmasked(source)
    output, linears = formula_of(cell, ["x", "h"])
    found = _GRU.fullmatch(output) if isinstance(output, str) else None
    if found is None:
        return None
    reset, update = (re.fullmatch(f"sigmoid{_GATE}", found[name]) for name in ("reset", "update"))
    if reset is None or update is None:
        return None
    candidate = Gate(linears[int(found["from_state"])], linears[int(found["from_input"])])
    standard = _checked([*_gates(reset, update, linears=linears), candidate], mask_zero)
    return None if standard is None or standard.two_biases else standard


def _unmasked(cell: Any) -> tuple[Any, bool]:
    masks = is_plain(cell, "nn.MaskZero", "nn.TrimZero") and cell.get("nInputDim") == 1
    return (children_of(cell)[0], True) if masks and children_of(cell) else (cell, False)


def _gates(*matches: re.Match[str], linears: list[TorchObject]) -> list[Gate]:
    groups = [group for match in matches for group in match.groups()]
    return [
        Gate(linears[int(state)], linears[int(given)], int(part or 0), int(parts or 1))
        for state, given, part, parts in (groups[i : i + 4] for i in range(0, len(groups), 4))
    ]


def _checked(gates: list[Gate], mask_zero: bool) -> StandardCell | None:
    """A stock module cannot tie one gate to another, or train the biases of only some."""
    sides = [(side, gate.part) for gate in gates for side in (gate.from_input, gate.from_state)]
    if not all(isinstance(side.get("weight"), Tensor) for side, _ in sides):
        return None
    untied = len({(side["weight"].data_ptr(), part) for side, part in sides}) == len(sides)
    biases = {(_has_bias(gate.from_input), _has_bias(gate.from_state)) for gate in gates}
    if untied and biases in ({(True, False)}, {(True, True)}):
        return StandardCell(gates, mask_zero)
    return None


def _has_bias(linear: TorchObject) -> bool:
    bias = linear.get("bias")
    return isinstance(bias, Tensor) and bias.numel() > 0
