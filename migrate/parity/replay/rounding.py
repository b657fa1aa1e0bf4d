"""Tells rounding from a fault, among the tensors that miss their tolerance.

Rounding can be large. A gradient that should cancel to zero is all noise, and a value within
rounding of a ReLU's kink or of a tie in a pooling window switches a whole gradient on or off. Each
excuse needs an experiment that shows it, and is printed in the report.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from torch import Tensor

from migrate.numerics.compare import gaps_between, relative_gaps, wrong_elements
from migrate.numerics.scale import magnitudes, scale_of
from migrate.numerics.tolerances import (
    FLOAT64_SHRINKS_BY,
    KERNEL_SLACK,
    KINK_SLACK,
    MAX_FLIPPED_SHARE,
    MAX_KINK_SHARE,
    MAX_OUTPUT_ROUNDING,
    NEGLIGIBLE_SHARE,
    NOISE_SHARE,
)
from migrate.parity.capture.runner import Variant
from migrate.parity.capture.trace import Trace
from migrate.parity.replay.replay import Aspect, Key, Observation, Replay, Results

_TRIALS = 6

CANCELS = "it cancels to nothing beside the other gradients of its layer"
SATURATED = "it is within the tolerance of the gradient that was fed in, on a probe that saturates"
GONE_IN_FLOAT64 = "it goes away in float64"
UNSTABLE = "the port's own result moves as much when its inputs change by a millionth"

Mismatches = dict[Key, Observation]
WideTrace = Callable[[], Trace | None]


@dataclass
class Judgement:
    faults: Mismatches
    # The mismatches that are only rounding, each with the evidence for that.
    excuses: dict[Key, str] = field(default_factory=dict)


def judge(results: Results, replay: Replay, wide_trace: WideTrace) -> Judgement:
    """`wide_trace` gives the old side in float64, if it can be run so."""
    mismatches = results.mismatches()
    doubtful = {k: seen for k, seen in mismatches.items() if math.isfinite(seen.difference.largest)}
    if replay.tolerance is not None:
        # The user's own bound is final. No bound suits a gradient at a kink, though.
        doubtful = {key: seen for key, seen in doubtful.items() if not key.aspect.is_forward}
    shares = {key: _share_of_layer_tolerance(key, results) for key in doubtful}
    excuses = {key: CANCELS for key in doubtful if shares[key] <= NEGLIGIBLE_SHARE}
    if replay.trace.inputs.is_stress:
        # Far out on a sigmoid, right formulas give slopes of 1e-30, 1e-8 and 0. The gradient that
        # is fed in has a size of 1, and the ordinary probes judge small gradients in full.
        excuses |= {
            key: SATURATED
            for key, seen in _without(doubtful, excuses).items()
            if not key.aspect.is_forward and seen.difference.largest <= seen.difference.tolerance
        }
    doubtful = _without(doubtful, excuses)
    if doubtful and (trace := wide_trace()) is not None:
        wide = _in_float64(replay, trace, doubtful)
        gone = [key for key in wide if _is_gone(key, doubtful[key], wide[key])]
        excuses |= dict.fromkeys(gone, GONE_IN_FLOAT64)
        doubtful = _without(doubtful, excuses)
        # An output that stays wrong is a fault, and gradients that follow from it need no trial.
        # A gradient that stays may still be at a kink, if the weights were rounded differently.
        if any(key.aspect.is_forward and key in wide for key in doubtful):
            doubtful = {}
    # In any other gradient, even the least change under perturbation may come from a kink.
    smooth = {key for key in doubtful if key.aspect.is_forward or shares[key] <= 1}
    doubtful = {
        key: seen
        for key, seen in doubtful.items()
        if (_is_slight(seen) if key.aspect.is_forward else key in smooth or not _is_gross(seen))
    }
    lenient = smooth if replay.trace.is_recorded else set()
    excuses |= dict.fromkeys(_unstable(_repeatable(doubtful, replay), replay, lenient), UNSTABLE)
    return Judgement(_without(mismatches, excuses), excuses)


def _without(mismatches: Mismatches, excuses: dict[Key, str]) -> Mismatches:
    return {key: seen for key, seen in mismatches.items() if key not in excuses}


def _tensors(seen: Observation) -> tuple[Tensor, Tensor]:
    assert seen.new is not None
    return seen.old.load(), seen.new.load()


def _share_of_layer_tolerance(key: Key, results: Results) -> float:
    """A parameter gradient's difference, over what the largest of its layer's may be off by."""
    if key.aspect is not Aspect.GRAD_PARAMETER:
        return math.inf
    layer, difference = str(key.item).rpartition(".")[0], results.observations[key].difference
    allowed = difference.tolerance * max(
        scale_of(seen.old.load()).largest
        for other, seen in results.observations.items()
        if other.aspect is key.aspect and str(other.item).rpartition(".")[0] == layer
    )
    return difference.largest / allowed if allowed else math.inf


def _in_float64(replay: Replay, trace: Trace, doubtful: Mismatches) -> Mismatches:
    twins = dict(zip(replay.trace.parts, trace.parts, strict=False))
    wide = replace(replay, trace=trace, twins=twins).run(Variant(wide=True), keep=doubtful)
    return {key: seen for key, seen in wide.observations.items() if key in doubtful}


def _is_gone(key: Key, narrow: Observation, wide: Observation) -> bool:
    """Whether every wrong element is right in float64, or far nearer."""
    (old, new), (wide_old, wide_new) = _tensors(narrow), _tensors(wide)
    if not old.shape == wide_old.shape == wide_new.shape:
        return False
    allowed = narrow.difference.tolerance * scale_of(old).sizes(old)
    allowed = allowed.maximum(gaps_between(old, new) / FLOAT64_SHRINKS_BY)
    wrong = wrong_elements(old, new, narrow.difference)
    if (gaps_between(wide_old, wide_new) > allowed)[wrong].any():
        return False
    if not key.aspect.is_forward or _is_slight(narrow):
        return True
    # A port that loses far more digits than the old side did is wrong in the type that it runs in.
    own_rounding = relative_gaps(old, wide_old).max().item()
    return narrow.difference.error <= MAX_OUTPUT_ROUNDING * own_rounding


def _is_slight(seen: Observation) -> bool:
    """Whether an output is little beyond its tolerance, or wrong in few places."""
    difference = seen.difference
    is_near = difference.error <= MAX_OUTPUT_ROUNDING * difference.tolerance
    if is_near and not difference.changes_whole_numbers:
        return True
    return wrong_elements(*_tensors(seen), difference).double().mean().item() <= MAX_FLIPPED_SHARE


def _is_gross(seen: Observation) -> bool:
    """A port that is this unstable could excuse anything."""
    old, new = _tensors(seen)
    distance, norm = gaps_between(old, new).double().norm(), magnitudes(old).double().norm()
    return bool(distance > MAX_KINK_SHARE * norm)


def _moves(
    doubtful: Mismatches, replay: Replay, variant: Variant
) -> dict[Key, tuple[float, float]]:
    """How far the port's own results move in another run."""
    again, moves = replay.run(variant, keep=doubtful).observations, {}
    for key, seen in doubtful.items():
        moved = again[key].new if key in again else None
        if moved is not None and moved.shape == seen.old.shape:
            old, new = _tensors(seen)
            moves[key] = _extent(old, new, moved.load())
    return moves


def _extent(old: Tensor, first: Tensor, second: Tensor) -> tuple[float, float]:
    """The largest gap and the Euclidean distance, relative to the sizes of the old elements."""
    sizes = scale_of(old).sizes(old).nan_to_num(1)
    gaps = gaps_between(first, second).double() / sizes.where(sizes > 0, 1)
    return gaps.max().item(), gaps.norm().item()


def _mismatch_extent(seen: Observation) -> tuple[float, float]:
    old, new = _tensors(seen)
    return _extent(old, old, new)


def _repeatable(doubtful: Mismatches, replay: Replay) -> Mismatches:
    """A port that adds noise also moves under perturbation, which must not count for it."""
    moves = _moves(doubtful, replay, Variant()) if doubtful else {}
    return {
        key: doubtful[key]
        for key, (_, distance) in moves.items()
        if distance <= NOISE_SHARE * _mismatch_extent(doubtful[key])[1]
    }


def _unstable(doubtful: Mismatches, replay: Replay, lenient: set[Key]) -> list[Key]:
    """Those within what the port's own result does when its inputs and weights are perturbed."""
    moves: dict[Key, list[tuple[float, float]]] = {key: [] for key in doubtful}
    left = dict(doubtful)
    for seed in range(_TRIALS):
        if not left:
            break
        for key, move in _moves(left, replay, Variant(perturbation_seed=seed)).items():
            if math.isfinite(move[0]):
                moves[key].append(move)
                if _is_within(left[key], moves[key], KERNEL_SLACK if key in lenient else 0):
                    del left[key]
    return [key for key in doubtful if key not in left]


def _is_within(seen: Observation, moves: list[tuple[float, float]], slack: float) -> bool:
    """Both in the largest gap and in the distance."""
    old, new = _tensors(seen)
    # What is within the tolerance needs no excuse.
    wrong = wrong_elements(old, new, seen.difference)
    extent = _extent(old, old, new.where(wrong, old.to(new.dtype)))
    return all(
        size <= seen.difference.tolerance + KINK_SLACK * max(sizes) + slack * min(sizes)
        for size, sizes in zip(extent, zip(*moves, strict=True), strict=True)
    )
