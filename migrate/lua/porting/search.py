"""Tries the plainest translation first, and then the one that the witness's complaint suggests."""

import copy
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from migrate.loaders.objects import TorchObject
from migrate.lua.contents import contents
from migrate.lua.porting.coverage import lines_run, unreached
from migrate.lua.porting.ports import NoPort, Port, load_class
from migrate.lua.porting.probes import Probe
from migrate.lua.porting.witness import ERRORS, Verdict, Witness, run
from migrate.lua.remote import as_list
from migrate.lua.translate.code import Untranslatable
from migrate.lua.translate.context import Plan
from migrate.lua.translate.instance import Reflection
from migrate.lua.translate.translator import Task, evaluate
from migrate.lua.writing.names import first_free
from migrate.lua.writing.writer import IMPORTED, Writer, Written
from migrate.shims.builder import UnsupportedModel
from migrate.shims.values import Value
from migrate.support.python_source import identifier
from migrate.support.text import describe_error

if TYPE_CHECKING:
    from migrate.lua.porting.porter import Porter

Calls = list[list[Value]]

_MOST_PLANS = 24


class Search:
    def __init__(
        self,
        porter: "Porter",
        reference: Any,
        calls: Calls,
        form: str | None,
        witness: Witness,
        targets: list[Value],
    ) -> None:
        """`targets` are further guesses that the Lua takes."""
        self.porter, self.reference, self.calls, self.witness = porter, reference, calls, witness
        remote = reference.remote
        self.source = remote.source
        self._answers: dict[Any, Any] = {}
        self._built: dict[TorchObject, nn.Module] = {}
        # Where autograd's gradient was not the Lua's.
        self._differing: Probe | None = None
        kind = "Double" if porter.dtype == torch.float64 else "Float"
        reflection = Reflection(porter.repo.index, self._ask, self._child, kind, self._clones())
        names = getattr(reference, "argument_names", None) or ["x", "target"][: len(calls[0])]
        arguments = calls[0][0] if len(names) > len(calls[0]) else calls[0]
        parameters = {p.data_ptr() for p in reference.parameters()}
        self.task = Task(
            self.source,
            reflection,
            arguments,
            names,
            parameters,
            remote.is_loss,
            remote.manner,
            form,
        )
        self.task.other_targets = targets

    def _ask(self, action: str, *arguments: Any) -> Any:
        key = repr((action, arguments))
        if key not in self._answers or action == "construct":
            self._answers[key] = self.reference.remote.reflect(action, *arguments)
        return self._answers[key]

    def _child(self, source: TorchObject) -> nn.Module:
        if source not in self._built:
            try:
                self._built[source] = self.porter.hosted(source)
            except UnsupportedModel as error:
                problem = error.problems[0]
                raise Untranslatable(
                    f"its {problem.origin.typename} is not supported: {problem.reason}"
                ) from None
        return copy.deepcopy(self._built[source])

    def _clones(self) -> dict[str, Any]:
        """Clones for time steps are made by the first pass, so the Lua is asked after one."""
        parts = contents(self.source)
        layers = [(path, x) for path, x in parts if isinstance(x, TorchObject) and path]
        if not layers:
            return {}
        warm = copy.deepcopy(self.reference)
        run(warm, self.witness.expected()[0][0], [], backward=False)
        addresses = [getattr(self.reference, name).data_ptr() for name in self.reference.names]

        def holds(layer: TorchObject, slot: int) -> bool:
            tensors = (x for _, x in contents(layer) if torch.is_tensor(x))
            return not slot or any(x.data_ptr() == addresses[slot - 1] for x in tensors)

        found: dict[str, dict[Any, Any]] = {}
        for name, key, typename, slot in as_list(warm.remote.ask("clones")):
            saved = self.source.get(name)
            if not (isinstance(saved, list | dict) and len(saved)):
                alike = (path for path, x in layers if x.typename == typename and holds(x, slot))
                found.setdefault(name, {})[key] = next(alike, None)
        return {name: paths for name, paths in found.items() if None not in paths.values()}

    def find(self) -> Port:
        # A stock container runs as Lua only if the layers in it reach each other.
        repo, typename = self.porter.repo, self.source.typename
        is_linked = not (repo.index.find("class", typename) or repo.patches(typename))
        pending, tried, texts = [Plan(inlines=is_linked)], list[str](), dict[str, Verdict]()
        # Each with a rank: the one that came furthest says most.
        complaints: list[tuple[int, str, str]] = []
        has_tried_blank = has_tried_kinds = False
        while pending and len(tried) < _MOST_PLANS:
            plan = pending.pop(0)
            if (key := repr(replace(plan, opened=set(), dynamic=set(), literals=set()))) in tried:
                continue
            tried.append(key)
            rank = 2 * plan.is_function - 4 * bool(plan.blank or plan.splits_targets)
            try:
                written = self._write(plan)
            except Untranslatable as error:
                complaints.append((rank + 1, error.place or self.reference.place, str(error)))
                pending += [replace(plan, blank=dict.fromkeys(error.changed, "empty"))] * bool(
                    error.changed
                )
                pending.append(replace(plan, unrolls=True, dynamic=set()))
                pending += [replace(plan, splits_modes=True)] * ("different" in str(error))
                continue
            if written.asks_for_kind and self.task.other_targets and not has_tried_kinds:
                has_tried_kinds, _ = True, tried.pop()
                pending[:0] = [replace(plan, splits_targets=True), plan]
                continue
            caches = [path for path in written.state if "running" not in str(path[-1])]
            if caches and not has_tried_blank:
                # What looks like a state is mostly a cache, which needs no place in the port.
                has_tried_blank, _ = True, tried.pop()
                blanks = [
                    replace(plan, blank=plan.blank | dict.fromkeys(caches, how))
                    for how in ("nil", "empty", "stale")
                ]
                pending[:0] = [*blanks, plan]
                continue
            if written.text not in texts:
                shim, file = load_class(written.text, written.name)
                with lines_run(file) as reached:
                    verdict = self.porter.judge(self.source, shim, self.calls, self.witness)
                if not verdict.failure:
                    about = self.source.typename, self.reference.place, shim, "translated", verdict
                    missed = unreached(file, reached)
                    return Port(
                        *about,
                        self._gradient(plan),
                        written.text,
                        missed,
                        written.settings,
                        bool(caches),
                        self._left_out(),
                    )
                texts[written.text] = verdict
            verdict = texts[written.text]
            cause = f"the translation was rejected, since {verdict}"
            complaints.append((rank, self.reference.place, cause))
            pending[:0] = self._next_plans(plan, verdict)
        _, place, cause = max(complaints, key=lambda complaint: complaint[0])
        raise NoPort(self.source, place, cause)

    def _write(self, plan: Plan) -> Written:
        plan = replace(plan, literals=set())
        wanted = getattr(self.reference, "class_name", self.source.typename.rpartition(".")[2])
        base = identifier(wanted[:1].upper() + wanted[1:])
        taken = {*IMPORTED, *(port.shim.__name__ for port in self.porter.ports)}
        name = first_free(base, taken)
        place = "".join(c if c.isalnum() or c in "./_-:" else "?" for c in self.reference.place)

        title = f"Translated from {place}."

        def write(plan: Plan) -> Written:
            try:
                writer = Writer(self.task, evaluate(self.task, plan), name, title)
                written = writer.write(self.reference.sharing == "overwrites")
                compile(written.text, name, "exec")
            except (*ERRORS, SyntaxError) as error:
                # Lua can do far more than the rules foresee, and that must end in a refusal.
                raise Untranslatable(f"it is not translated ({describe_error(error)})") from error
            return written

        def for_both_modes() -> Written | None:
            """Many classes branch on the mode only to pick their buffers."""
            plans = (replace(plan, mode=m, dynamic=set(), literals=set()) for m in (False, True))
            with suppress(Untranslatable):
                evaluation, training = map(write, plans)
                return evaluation if evaluation.body == training.body else None
            return None

        try:
            written = write(plan)
        except Untranslatable:
            if plan.splits_modes or not (found := for_both_modes()):
                raise
            return found
        is_branched = ".training" in written.text and not plan.splits_modes
        return (for_both_modes() if is_branched else None) or written

    def _next_plans(self, plan: Plan, verdict: Verdict) -> list[Plan]:
        plans = []
        if verdict.probe and "axis" in verdict.probe.title:
            plans.append(replace(plan, checks_ranks=True))
        if verdict.probe and "list" in verdict.probe.title:
            plans.append(replace(plan, checks_lengths=True))
        if verdict.probe and "batch" in verdict.probe.title:
            plans.append(replace(plan, checks_batch=True))
        if "inplace operation" in str(verdict.failure) or "in-place" in str(verdict.failure):
            plans.append(replace(plan, is_careful=True))
        if verdict.is_gradient and not plan.is_function:
            self._differing = verdict.probe
            owners = frozenset(name.partition(".")[0] for name in verdict.parameters)
            if verdict.is_zero:
                plans.append(
                    replace(
                        plan, detached=plan.detached | verdict.inputs, frozen=plan.frozen | owners
                    )
                )
            if self.source.typename != "function":
                plans.append(
                    replace(plan, is_function=True, detached=frozenset(), frozen=frozenset())
                )
        others = replace(plan, keeps_loops=True), replace(plan, unrolls=True, dynamic=set())
        return [*plans, *others, replace(plan, inlines=True)]

    def _left_out(self) -> list[str]:
        extra = as_list(self._ask("extra_methods", self.source.typename))
        asked = " ".join(self._answers)
        return sorted(name for name in extra if f"{name!r}))" not in asked)

    def _gradient(self, plan: Plan) -> str:
        if plan.is_function and self._differing:
            return "written out" if self.witness.is_true_gradient(self._differing) else "custom"
        return "detached" if plan.detached else "frozen" if plan.frozen else "autograd"
