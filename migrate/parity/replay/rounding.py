"""Tells rounding from a fault, among the tensors that miss their tolerance.

Rounding can be large. A gradient that should cancel to zero is all noise, and a value within
rounding of a ReLU's kink or of a tie in a pooling window switches a whole gradient on or off.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from migrate.numerics.compare import Difference, compare
from migrate.numerics.tolerances import (
    FLOAT64_SHRINKS_BY,
    KERNEL_SLACK,
    KINK_SLACK,
    MAX_KINK_SHARE,
    NEGLIGIBLE_SHARE,
)
from migrate.parity.capture.runner import Variant
from migrate.parity.capture.trace import Trace
from migrate.parity.replay.replay import Aspect, Key, Observation, Replay, Results

_TRIALS = 6

Mismatches = dict[Key, Observation]


def faults_among(
    results: Results, replay: Replay, wide_trace: Callable[[], Trace | None]
) -> Mismatches:
    """The mismatches that rounding does not explain."""
    mismatches = results.mismatches()
    doubtful = {key: seen for key, seen in mismatches.items() if _is_finite(seen.difference)}
    if replay.tolerance is not None:
        # The user's own bound is final. No bound suits a gradient at a kink, though.
        doubtful = {key: seen for key, seen in doubtful.items() if not key.aspect.is_forward}
    certain = mismatches.keys() - doubtful.keys()
    shares = {key: _share_of_layer_tolerance(key, results) for key in doubtful}
    doubtful = {key: seen for key, seen in doubtful.items() if shares[key] > NEGLIGIBLE_SHARE}
    if doubtful and (trace := wide_trace()) is not None:
        doubtful, settled = _left_in_float64(doubtful, replay, trace)
        certain |= settled
    # In any other gradient, even the least change may come from a kink.
    smooth = {key for key in doubtful if key.aspect.is_forward or shares[key] <= 1}
    certain |= {key for key in doubtful.keys() - smooth if _is_gross(doubtful[key])}
    doubtful = {key: seen for key, seen in doubtful.items() if key not in certain}
    doubtful = _beyond_perturbations(
        doubtful, replay, smooth if replay.trace.is_recorded else set()
    )
    return {key: seen for key, seen in mismatches.items() if key in certain or key in doubtful}


def _share_of_layer_tolerance(key: Key, results: Results) -> float:
    """A parameter gradient's difference, over what the largest of its layer's may be off by."""
    if key.aspect is not Aspect.GRAD_PARAMETER:
        return math.inf
    layer, difference = str(key.item).rpartition(".")[0], results.observations[key].difference
    allowed = difference.tolerance * max(
        seen.difference.scale
        for other, seen in results.observations.items()
        if other.aspect is key.aspect and str(other.item).rpartition(".")[0] == layer
    )
    return difference.largest / allowed if allowed else math.inf


def _left_in_float64(
    doubtful: Mismatches, replay: Replay, trace: Trace
) -> tuple[Mismatches, set[Key]]:
    """What is still in doubt after both sides ran in float64, and what is surely a fault."""
    twins = _twins(replay.trace, trace)
    wide = replace(replay, trace=trace, twins=twins).run(Variant(wide=True)).observations
    left, settled = {}, set()
    for key, seen in doubtful.items():
        narrow = seen.difference
        allowed = max(narrow.tolerance * narrow.scale, narrow.largest / FLOAT64_SHRINKS_BY)
        if key in wide and wide[key].difference.largest <= allowed:
            continue
        # Weights that were rounded differently, as by folding, still move a kink.
        if key in wide and key.aspect.is_forward:
            settled.add(key)
        else:
            left[key] = seen
    # Gradients that follow from a wrong output need no further trials.
    return ({}, settled | left.keys()) if settled else (left, settled)


def _beyond_perturbations(doubtful: Mismatches, replay: Replay, lenient: set[Key]) -> Mismatches:
    """Those that are larger than what the port's own result does when its input is perturbed."""
    moves: dict[Key, list[Difference]] = {key: [] for key in doubtful}
    for seed in range(_TRIALS):
        if not doubtful:
            break
        perturbed = replay.run(Variant(perturbation_seed=seed), keep=doubtful).observations
        for key, seen in doubtful.items():
            if key in perturbed and seen.new and (moved := perturbed[key].new):
                move = compare(seen.new.load(), moved.load())
                moves[key] += [move] if _is_finite(move) else []
        doubtful = {
            key: seen
            for key, seen in doubtful.items()
            if not _is_within(seen.difference, moves[key], KERNEL_SLACK if key in lenient else 0)
        }
    return doubtful


def _is_within(difference: Difference, moves: list[Difference], slack: float) -> bool:
    def reach(sizes: list[float]) -> float:
        return KINK_SLACK * max(sizes, default=0) + slack * min(sizes, default=0)

    allowed = difference.tolerance * difference.scale
    return difference.largest <= allowed + reach([move.largest for move in moves]) and (
        difference.distance <= allowed + reach([move.distance for move in moves])
    )


def _is_gross(seen: Observation) -> bool:
    """A port that is this unstable could excuse anything."""
    return seen.difference.distance > MAX_KINK_SHARE * float(seen.old.load().double().norm())


def _is_finite(difference: Difference) -> bool:
    return math.isfinite(difference.largest)


def _twins(narrow: Trace, wide: Trace) -> dict[Any, Any]:
    def parts(trace: Trace) -> list[Any]:
        activations = [
            activation for call in trace.calls for activation in (*call.inputs, *call.outputs)
        ]
        return [*trace.weights, *activations]

    return dict(zip(parts(narrow), parts(wide), strict=False))
