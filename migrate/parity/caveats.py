"""What a comparison does not cover, and what else the user should know of its result."""

from collections import defaultdict

from migrate.parity.capture.trace import Trace
from migrate.parity.replay.blame import Blame, subject_of
from migrate.parity.replay.known_bugs import known_bug_notes, reused_module_notes
from migrate.parity.replay.replay import MODEL, Key, Replay, Results
from migrate.parity.replay.rounding import Judgement
from migrate.parity.results import Run
from migrate.parity.sources.reference import Reference
from migrate.shims.base import Shim
from migrate.support.text import counted, listed

UNRESPONSIVE = (
    "the output does not depend on the input: it is all zeros, saturated or constant, so any port "
    "would agree. Give an input that the model responds to with --input."
)


def contradiction(layers: list[str]) -> str:
    return (
        f"The outputs that are cached in the file contradict the old side for {listed(layers)}. "
        "Run `migrate record`, and check against that recording."
    )


def sampling_doubts(blame: Blame, runs: list[Run], train: bool) -> list[str]:
    names = [layer.name or "the model" for layer in blame.layers() if layer.is_random]
    if not names and all(run.is_compared for run in runs):
        return []
    advice = "Leave out --train, or give" if train else "Give"
    return [
        f"{listed(list(dict.fromkeys(names or ['the model'])))} could not be compared, since the "
        f"two sides draw different random numbers. {advice} both sides the same fixed noise."
    ]


def limits(blame: Blame) -> list[str]:
    trace, notes = blame.trace, []
    if not trace.has_backward:
        notes.append("The old side has no gradients, so only the forward pass was compared.")
    paired = {pair.old for pair in blame.matching.weights}
    left = [w.name for w in trace.weights if w.is_parameter and w.result and w not in paired]
    if left and not blame.found_any:
        notes.append(
            f"The gradients of {counted(len(left), 'old parameter')} were not compared, since "
            f"the port has none with the same values: {listed(left)}."
        )
    return notes


def gradient_notes(blame: Blame, reference: Reference) -> list[str]:
    """For a port whose outputs are right, and whose gradients are not."""
    notes, faults = [], [layer for layer in blame.layers() if not layer.ok]
    if layers := blame.unpaired_gradient_only_layers():
        names = listed([f"{call.typename} at {call.path}" for call in layers])
        notes.append(f"The port may lack {names}, which acts only on gradients.")
    if reference.recording is None or reference.recording.is_from_pytorch:
        return notes
    notes += reused_module_notes(blame.trace)
    return notes + known_bug_notes(
        [layer.legacy for layer in faults]
        if all(layer.name for layer in faults)
        else _classes(reference, blame.trace)
    )


def _classes(reference: Reference, trace: Trace) -> list[str]:
    modules = reference.module.modules() if reference.module is not None else ()
    shims = [module.origin.typename for module in modules if isinstance(module, Shim)]
    return [trace.root.typename, *(call.typename for call in trace.calls), *shims]


def rounding_notes(judgement: Judgement, results: Results, replay: Replay, title: str) -> list[str]:
    """One line for each kind of evidence. `title` says which run it was."""

    def name_of(key: Key) -> str:
        if key.place == MODEL:
            return subject_of(key)
        return f"{subject_of(key)} of {replay.matching.pairs[key.place].name}"

    by_evidence = defaultdict(list)
    for key, evidence in judgement.excuses.items():
        by_evidence[evidence].append(key)
    notes = []
    for evidence, keys in by_evidence.items():
        largest = max(results.observations[key].difference.largest for key in keys)
        names = listed(list(dict.fromkeys(map(name_of, keys))), 3)
        notes.append(
            f"{title}, {names}: a difference of up to {largest:.2g} is excused, as {evidence}."
        )
    return notes
