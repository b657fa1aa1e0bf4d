"""Hints about the inputs of layers that take sequences."""

from migrate.shims.base import Shim
from migrate.shims.input_hints import Expected, InputHint, merged, shaped

# Enough for an example sequence to exercise the state.
HINTED_STEPS = 3


def expected_step(after: InputHint) -> InputHint:
    """The hint about one step, from that about a list of steps or a tensor with time first."""
    if isinstance(after, Expected):
        return shaped(*after.shape[1:], ids=after.ids)
    step = None
    for item in after or ():
        step = merged(step, item)
    return step


def expected_sequence(step: InputHint, after: InputHint, sequencer: Shim) -> InputHint:
    """A list of steps or a tensor: what the next layer wants, or else what the author gave."""
    took_tensor = vars(sequencer).get("took_tensor", False)
    as_tensor = took_tensor if after is None else isinstance(after, Expected)
    if as_tensor and not isinstance(step, list):
        return shaped(None, *step.shape, ids=step.ids) if step and step.shape else step
    return [step] * max(HINTED_STEPS, len(after) if isinstance(after, list) else 0)


def expected_with_states(input_size: int, state_size: int, states: int) -> InputHint:
    """`x`, or a list of that many first states and `x`."""
    x = shaped(None, None, input_size)
    return [*[shaped(None, state_size)] * states, x] if states else x
