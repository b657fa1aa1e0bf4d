"""The rnn package's containers that run a module over the steps of a sequence."""

from collections import Counter
from itertools import groupby

import torch
from torch import Tensor, nn

from migrate.loaders.objects import TorchObject
from migrate.shims.base import Shim
from migrate.shims.expectations import Expected, Guess, item_of, merged, shaped
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.layers.containers import Sequential, expected_by
from migrate.shims.recurrent.cells import StandardCell, standard_cell
from migrate.shims.recurrent.inner import (
    check_state_is_not_overwritten,
    children_of,
    inner_module,
    is_plain,
    keeps_state,
    modules_below,
)
from migrate.shims.recurrent.masking import run_rnn_masked
from migrate.shims.recurrent.state import (
    Remembering,
    detached,
    read_remember,
    run_rnn,
    warn_of_saved_state,
)
from migrate.shims.recurrent.stock import call_stock
from migrate.shims.registry import register
from migrate.shims.values import Table, Value, forget_within, is_table, mapped

# Enough for a guessed sequence to exercise the state.
GUESSED_STEPS = 3
# The most steps that a file may ask for by itself.
MAX_REPEATS = 10_000


def expected_step(after: Guess) -> Guess:
    """The guess about one step, from that about a list of steps or a tensor with time first."""
    if isinstance(after, Expected):
        return shaped(*after.shape[1:], ids=after.ids)
    step = None
    for item in after or ():
        step = merged(step, item)
    return step


def expected_sequence(step: Guess, after: Guess) -> Guess:
    """A list of steps, unless the next layer wants a tensor."""
    if isinstance(after, Expected) and not isinstance(step, list):
        return shaped(None, *step.shape, ids=step.ids) if step and step.shape else step
    return [step] * max(GUESSED_STEPS, len(after) if isinstance(after, list) else 0)


@register("nn.Sequencer")
class Sequencer(Remembering):
    """Applies `layer` to each item of a list, or to each slice of a tensor with time first."""

    def __init__(self, layer: nn.Module, remember: str = "neither") -> None:
        super().__init__(remember)
        self.layer = layer

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        source, remember = inner_module(lua), read_remember(lua)
        started = any(keeps_state(inner) and inner["step"] != 1 for inner in modules_below(source))
        warn_of_saved_state(lua, remember != "neither" and started)
        chain = _chain(source)
        cells = [standard_cell(layer) for _, layer in chain]
        if not any(cells):
            return cls(lua.build(source, "1"), remember)
        # Layers in a chain can take the sequence in turn, so a stock module gets it in one call.
        check_state_is_not_overwritten(lua, source)
        parts: list[Shim] = []
        for cell, run in groupby(zip(cells, chain, strict=True), key=lambda pair: pair[0]):
            layers = [link for _, link in run]
            if cell is None:
                built = [lua.build(layer, path) for path, layer in layers]
                parts.append(cls(built[0] if len(built) == 1 else Sequential(built), remember))
            else:
                parts.append(_stock_sequencer(cell, lua.inside(*layers[0]), remember))
        return parts[0] if len(parts) == 1 else Sequential(parts)

    def forward(self, steps: Value) -> Value:
        self.begin()
        outputs = [self.layer(step) for step in steps]
        for module in self.modules():
            if vars(module).get("state") is not None:
                module.state = detached(module.state)
        return outputs if is_table(steps) else torch.stack(outputs)

    def expects(self, after: Guess) -> Guess:
        return expected_sequence(expected_by(self.layer, expected_step(after)), after)


def _chain(source: TorchObject) -> list[tuple[str, TorchObject]]:
    """The layers that a step passes through, with their paths, if each keeps its own state."""
    if any(n > 1 and keeps_state(m) for m, n in Counter(modules_below(source)).items()):
        return []
    path = "1"
    if is_plain(source, "nn.Recursor") and children_of(source):
        path, source = "1.1", children_of(source)[0]
    if is_plain(source, "nn.Sequential"):
        return [(f"{path}.{i}", layer) for i, layer in enumerate(children_of(source), 1)]
    return [(path, source)]


class StockSequencer(Remembering):
    """Runs `self.rnn` over a list of steps, or over a tensor with time first.

    With `mask_zero`, a step of all zeros gives zeros and resets that sample's state.
    """

    def __init__(self, rnn: nn.RNNBase, two_biases: bool, mask_zero: bool, remember: str) -> None:
        super().__init__(remember)
        self.rnn = rnn
        self.rnn.bias_hh_l0.requires_grad_(two_biases)
        self.mask_zero = mask_zero

    def forward(self, steps: Value) -> Value:
        self.begin()
        x = torch.stack(steps) if is_table(steps) else steps
        run = run_rnn_masked if self.mask_zero else run_rnn
        y, state = run(self.rnn, x.unsqueeze(1) if x.dim() == 2 else x, self.state)
        self.state = detached(state)
        y = y.squeeze(1) if x.dim() == 2 else y
        return list(y) if is_table(steps) else y

    def lower(self, x: Value) -> Value:
        if self.mask_zero or self.remember != "neither" or is_table(x):
            return None
        return call_stock(self.rnn, x)

    def expects(self, after: Guess) -> Guess:
        return expected_sequence(shaped(None, self.rnn.input_size), after)


class LSTMSequencer(StockSequencer):
    """An LSTM over a sequence."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        two_biases: bool = False,
        mask_zero: bool = False,
        remember: str = "neither",
    ) -> None:
        super().__init__(nn.LSTM(input_size, hidden_size), two_biases, mask_zero, remember)


class RNNSequencer(StockSequencer):
    """A tanh RNN over a sequence."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        two_biases: bool = False,
        mask_zero: bool = False,
        remember: str = "neither",
    ) -> None:
        super().__init__(nn.RNN(input_size, hidden_size), two_biases, mask_zero, remember)


def _stock_sequencer(cell: StandardCell, lua: Fields, remember: str) -> Shim:
    warn_of_saved_state(lua)
    weights = cell.weights(lua)
    sequencer = (LSTMSequencer if cell.is_lstm else RNNSequencer)(
        weights["weight_ih_l0"].size(1),
        weights["weight_hh_l0"].size(1),
        two_biases=cell.two_biases,
        mask_zero=cell.mask_zero,
        remember=remember,
    )
    lua.fill(sequencer.rnn, **weights)
    return sequencer


@register("nn.BiSequencer")
class BiSequencer(Shim):
    """Reads a list of steps in both directions, and merges the two outputs of each step."""

    def __init__(self, forwards: nn.Module, backwards: nn.Module, merge: nn.Module) -> None:
        super().__init__()
        self.forwards = forwards
        self.backwards = backwards
        self.merge = merge

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        if "forwardSequencer" in lua:
            return cls(
                *(lua.child(f"{part}Sequencer") for part in ("forward", "backward", "merge"))
            )
        return cls(lua.child("fwdSeq"), lua.child("bwdSeq"), lua.child("mergeSeq"))

    def forward(self, steps: Table) -> Value:
        steps = list(steps)
        ahead, behind = self.forwards(steps), self.backwards(steps[::-1])[::-1]
        return self.merge([list(pair) for pair in zip(ahead, behind, strict=True)])

    def expects(self, after: Guess) -> Guess:
        return expected_by(self.forwards, [None] * (len(after) if isinstance(after, list) else 0))


@register("nn.BiSequencerLM")
class BiSequencerLM(BiSequencer):
    """A `BiSequencer` whose output for a step sees the steps on either side, but not that step."""

    def forward(self, steps: Table) -> Value:
        if len(steps) < 2:
            raise ValueError("expected a list of at least two steps")
        steps = list(steps)
        ahead, behind = self.forwards(steps[:-1]), self.backwards(steps[:0:-1])[::-1]
        ahead = [mapped(torch.zeros_like, ahead[0]), *ahead]
        behind = [*behind, mapped(torch.zeros_like, behind[0])]
        return self.merge([list(pair) for pair in zip(ahead, behind, strict=True)])


@register("nn.Repeater")
class Repeater(Shim):
    """Feeds a recurrent `layer` the same input `steps` times, from zeros, and lists the outputs."""

    def __init__(self, layer: nn.Module, steps: int) -> None:
        super().__init__()
        self.layer = layer
        self.steps = steps

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        field = next((name for name in ("nStep", "seqlen") if name in lua), "rho")
        return cls(lua.build(inner_module(lua), "1"), _step_count(lua, field))

    def forward(self, x: Value) -> Table:
        forget_within(self)
        outputs = [self.layer(x) for _ in range(self.steps)]
        forget_within(self)
        return outputs

    def expects(self, after: Guess) -> Guess:
        return expected_by(self.layer, expected_step(after))


@register("nn.RecurrentAttention")
class RecurrentAttention(Shim):
    """Lists `steps` outputs of `h = rnn([x, action(h)])`, from zeros of `state_shape`.

    No gradient passes from `rnn` to `action`.
    """

    def __init__(
        self,
        rnn: nn.Module,
        action: nn.Module,
        steps: int,
        state_shape: tuple[int, ...],
    ) -> None:
        super().__init__()
        self.rnn = rnn
        self.action = action
        self.steps = steps
        self.state_shape = state_shape

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        if lua.flag("forwardActions"):
            raise Unsupported("it feeds its action module a list (forwardActions)")
        lua.warn(
            "in evaluation Torch7 reused its buffers, so that later steps overwrote the outputs "
            "of earlier ones. Here each step keeps its own; the last is the same."
        )
        steps, shape = _step_count(lua, "nStep"), lua.integers("hiddenSize")
        return cls(lua.child("rnn"), lua.child("action"), steps, shape)

    def forward(self, x: Tensor) -> Table:
        forget_within(self)
        outputs = [x.new_zeros(x.size(0), *self.state_shape)]
        for _ in range(self.steps):
            outputs.append(self.rnn([x, detached(self.action(outputs[-1]))]))
        forget_within(self)
        return outputs[1:]

    def expects(self, after: Guess) -> Guess:
        return item_of(expected_by(self.rnn, expected_step(after)), 0)


def _step_count(lua: Fields, name: str) -> int:
    if not 1 <= lua.integer(name) <= MAX_REPEATS:
        raise Unsupported(f"it asks for {lua.integer(name):,} steps")
    return lua.integer(name)
