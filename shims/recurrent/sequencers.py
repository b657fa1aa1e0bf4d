"""The rnn package's containers that run a module over the steps of a sequence."""

from collections import Counter
from itertools import groupby

import torch
from torch import Tensor, nn

from migrate.loaders.objects import TorchObject
from migrate.shims.base import Shim
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.input_hints import InputHint, item_of
from migrate.shims.layers.containers import Sequential, expected_by
from migrate.shims.recurrent.cells import standard_cell
from migrate.shims.recurrent.inner import (
    check_state_is_not_overwritten,
    children_of,
    inner_module,
    is_plain,
    keeps_state,
    modules_below,
)
from migrate.shims.recurrent.input_hints import expected_sequence, expected_step
from migrate.shims.recurrent.standard_sequencers import standard_sequencer
from migrate.shims.recurrent.state import (
    Remembering,
    detached,
    read_remember,
    warn_of_saved_state,
)
from migrate.shims.registry import register
from migrate.shims.values import Table, Value, forget_within, is_table, mapped

# The most steps that a file may ask for by itself.
MAX_REPEATS = 10_000


@register("nn.Sequencer")
class Sequencer(Remembering):
    """Runs a recurrent `layer` over a list of steps, or over a tensor with time first."""

    def __init__(self, layer: nn.Module, remember: str = "neither") -> None:
        super().__init__(remember)
        self.layer = layer

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        source, remember = inner_module(lua), read_remember(lua)
        started = any(keeps_state(inner) and inner["step"] != 1 for inner in modules_below(source))
        warn_of_saved_state(lua, remember != "neither" and started)
        parts = _parts(lua, source, remember)
        # `output` is a table until a call on a tensor, which came in with `tableoutput`.
        gave_list = isinstance(lua.raw("output", None), list | dict)
        vars(parts[-1])["took_tensor"] = "tableoutput" in lua and not gave_list
        return parts[0] if len(parts) == 1 else Sequential(parts)

    def forward(self, steps: Value) -> Value:
        self.begin()
        outputs = [self.layer(step) for step in steps]
        for module in self.modules():
            if vars(module).get("state") is not None:
                module.state = detached(module.state)
        return outputs if is_table(steps) else torch.stack(outputs)

    def expects(self, after: InputHint) -> InputHint:
        return expected_sequence(expected_by(self.layer, expected_step(after)), after, self)


class EachStep(Shim):
    """Applies `layer` to each item of a list, or to each slice of a tensor with time first."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, steps: Value) -> Value:
        outputs = [self.layer(step) for step in steps]
        return outputs if is_table(steps) else torch.stack(outputs)

    def expects(self, after: InputHint) -> InputHint:
        return expected_sequence(expected_by(self.layer, expected_step(after)), after, self)


def _looped(layer: Shim, remember: str) -> Shim:
    shims = [module for module in layer.modules() if isinstance(module, Shim)]
    stateless = all(type(shim).forget is Shim.forget for shim in shims)
    return EachStep(layer) if stateless else Sequencer(layer, remember)


def _parts(lua: Fields, source: TorchObject, remember: str) -> list[Shim]:
    """Layers in a chain can take the sequence in turn, so a standard cell gets it in one call."""
    chain = _chain(source)
    cells = [standard_cell(layer) for _, layer in chain]
    if not any(cells):
        return [_looped(lua.build(source, "1"), remember)]
    check_state_is_not_overwritten(lua, source)
    parts = []
    for cell, run in groupby(zip(cells, chain, strict=True), key=lambda pair: pair[0]):
        layers = [link for _, link in run]
        if cell is None:
            built = [lua.build(layer, path) for path, layer in layers]
            parts.append(_looped(built[0] if len(built) == 1 else Sequential(built), remember))
        else:
            parts.append(standard_sequencer(cell, lua.inside(*layers[0]), remember))
    return parts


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

    def expects(self, after: InputHint) -> InputHint:
        return expected_by(self.forwards, [None] * (len(after) if isinstance(after, list) else 0))


@register("nn.BiSequencerLM")
class BiSequencerLM(BiSequencer):
    """A `BiSequencer` whose output for a step sees the steps on either side, but not that step."""

    buffering = "scrambles"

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

    def expects(self, after: InputHint) -> InputHint:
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

    def expects(self, after: InputHint) -> InputHint:
        return item_of(expected_by(self.rnn, expected_step(after)), 0)


def _step_count(lua: Fields, name: str) -> int:
    if not 1 <= lua.integer(name) <= MAX_REPEATS:
        raise Unsupported(f"it asks for {lua.integer(name):,} steps")
    return lua.integer(name)
