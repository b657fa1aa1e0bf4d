"""Evaluates one class on one example, and gives the statements of its methods."""

import ast
from collections.abc import Callable
from dataclasses import replace

import torch

from migrate.lua import reflection
from migrate.lua.contents import Steps, at
from migrate.lua.ir.expressions import code, fields_in, name, node_of, own_field
from migrate.lua.ir.liveness import live_before, pruned
from migrate.lua.ir.statements import Assign, Block, Return, all_heads
from migrate.lua.translate import numbers, passage
from migrate.lua.translate.choices import Choices, Holding, Lessons
from migrate.lua.translate.context import Context
from migrate.lua.translate.control import branches, caches
from migrate.lua.translate.control.exits import PathEnds
from migrate.lua.translate.evaluator import Evaluator
from migrate.lua.translate.failures import Restart, Untranslatable
from migrate.lua.translate.instance import gradients, ids, inputs, state
from migrate.lua.translate.instance.attributes import is_shared, requirement_for
from migrate.lua.translate.instance.heap import SavedHeap
from migrate.lua.translate.program import Attribute, Program, Role
from migrate.lua.translate.task import Subject, Task
from migrate.lua.translate.tensors import contents
from migrate.lua.translate.values import (
    Content,
    Ref,
    SavedSize,
    Setting,
    Storage,
    Table,
    Truth,
    Value,
)
from migrate.shims.values import Value as PyValue

_MOST_RESTARTS = 40
# The author's methods that PyTorch's `train` and `eval`, and our `forget`, stand for.
SWITCHES = ("training", "evaluate", "forget", "resetStates")

# Fields in which instances may differ, whatever the Lua reads.
_UNREQUIRED = ("_type", "output", "gradInput", "gradWeight", "gradBias")


def evaluate(task: Task, choices: Choices, lessons: Lessons) -> Program:
    """`lessons` may be those of an evaluation of the same task with other choices."""
    for _ in range(_MOST_RESTARTS):
        try:
            with torch.no_grad(), torch.random.fork_rng(devices=[]):
                return _Evaluation(Context(task, choices, lessons)).run()
        except Restart as restart:
            lessons = restart.lessons
        except RecursionError:
            raise Untranslatable("its tables are nested too deeply") from None
    raise Untranslatable("what it keeps from one call to the next does not settle")


class _Evaluation:
    def __init__(self, cx: Context) -> None:
        self.cx, self.task = cx, cx.task
        inputs.declare(cx)
        cx.caller = Evaluator(cx)
        cx.heap = self.heap = SavedHeap(cx)
        self.holdings: dict[Steps, Holding] = dict(cx.lessons.carried)
        self.returned: set[Storage] = set()
        # Each method's block, and what it leaves.
        self.ends: list[tuple[Block, dict[str, state.Left]]] = []

    def run(self) -> Program:
        try:
            program = self._methods()
        except Untranslatable:
            self._learn()  # the failure may come from a field that was taken for a constant
            raise
        except PathEnds:
            self._learn()
            raise Untranslatable("it raises an error on the example") from None
        self._learn()
        for gap in program.gaps:
            if gap.is_required:
                raise gap.error
        self._keep_state(program)
        self._describe(program)
        return program

    def _methods(self) -> Program:
        cx, heap = self.cx, self.heap
        heap.fill(heap.own)
        if cx.like is None:
            trained = (key for key, x in heap.attributes.items() if self.task.is_trained(x.value))
            device = cx.device
            cx.take_type_from(next(map(own_field, trained), None), device)
        arguments = [inputs.argument(cx, place) for place in range(len(cx.inputs))]
        output = self._forward(arguments)
        is_reshaped = self.task.target_form and not cx.lessons.measures_target
        if is_reshaped and any(x is arguments[1] for x in cx.asked_sizes):
            raise Restart(replace(cx.lessons, measures_target=True))
        result = self._result(output)
        program = Program(
            cx.choices,
            cx.lessons,
            cx.variables,
            cx.examples,
            heap.attributes,
            cx.inputs,
            cx.block,
            result,
            gaps=cx.gaps,
        )
        program.written_inputs = inputs.written(cx)
        is_criterion = self.task.subject is Subject.CRITERION
        program.asks_for_kind_of_target = is_criterion and any(
            x is arguments[1] for x in cx.asked_types
        )
        self._end(cx.block)
        if cx.choices.is_function:
            read_before = set(cx.consumed)
            program.backward = gradients.evaluate(cx, heap, arguments, output, result)
            self._note_backward_reads(cx.consumed - read_before)
            self._end(program.backward.block)
            self._keep_what_backward_changes()
            cx.is_backward = False
        program.forward[:0] = cx.opening
        cx.undo(0)
        if self.task.subject is not Subject.FUNCTION:
            self._switches(program)
        return program

    def _forward(self, arguments: list[Value]) -> Value:
        cx, task = self.cx, self.task

        def run() -> Value:
            if task.subject is Subject.FUNCTION:
                found = cx.caller.call(self.heap.function(task.reflection.returned()), arguments)
                return Table(found) if len(found) > 1 else [*found, None][0]
            is_whole = task.manner == "top" or task.subject is Subject.CRITERION
            return [
                *cx.caller.method(
                    self.heap.own, "forward" if is_whole else "updateOutput", arguments
                ),
                None,
            ][0]

        if cx.choices.splits_targets:
            return self._for_each_kind(arguments, run)
        if cx.choices.splits_modes and isinstance(mode := self.heap.mode, Truth):
            return self._whole_on_each_side(
                lambda side: branches.branch(cx, mode, side, side, None), run
            )
        return run()

    def _whole_on_each_side(
        self, branch: Callable[[Callable[[], None]], object], run: Callable[[], Value]
    ) -> Value:
        """The output of a pass whose sides give unlike things."""
        cx, variable = self.cx, self.cx.variables.new("output")
        if cx.choices.is_function:
            raise Untranslatable(
                "its output is of another kind on each path, and its gradient is its own"
            )
        branch(lambda: cx.emit(Assign(self._result(run()), variable)))
        return passage.from_python(cx, name(variable))

    def _for_each_kind(self, arguments: list[Value], run: Callable[[], Value]) -> Value:
        cx, target = self.cx, self.cx.inputs[1]
        kinds: dict[str, PyValue] = {}
        for example in (self.task.arguments[1], *self.task.other_targets):
            kinds.setdefault(inputs.kind_test(example), example)

        def choose(left: list[tuple[str, PyValue]], side: Callable[[], None]) -> None:
            (test, cx.examples.values[target]), *others = left
            if others:
                truth = Truth(code(test, name(target)), True, is_mode=True)
                branches.branch(
                    cx, truth, lambda: choose(left[:1], side), lambda: choose(others, side), None
                )
                return
            del cx.arguments[1]
            arguments[1] = inputs.argument(cx, 1)
            side()

        return self._whole_on_each_side(lambda side: choose(list(kinds.items()), side), run)

    def _result(self, output: Value) -> ast.expr:
        cx, output = self.cx, self.cx.usable(output)
        if output is None:
            raise Untranslatable("it returns nothing")
        refs = (leaf for leaf in inputs.leaves_of(output) if isinstance(leaf, Ref))
        self.returned.update(
            x for ref in refs for x in (ref.view.storage, *ref.view.storage.sources)
        )
        if numbers.is_number(output):
            return cx.bind(contents.as_tensor(cx, output))
        found = passage.to_python(cx, output)
        if isinstance(found, ast.List):  # a later store must not change what it has read
            return node_of(
                [item if isinstance(item, ast.List) else cx.bind(item) for item in found.elts]
            )
        return cx.bind(found, "output")

    def _end(self, block: Block) -> None:
        state.holdings_now(self.cx, self.heap, self.holdings)
        is_settled = self.holdings == self.cx.lessons.carried
        with self.cx.writing(block):
            self.ends.append((block, state.left_now(self.cx, self.heap) if is_settled else {}))

    def _keep_what_backward_changes(self) -> None:
        """The forward pass has stored the rest, and a later one may have since."""
        (_, before), (_, after) = self.ends
        for key, one in list(after.items()):
            if key in before and before[key].is_same(one):
                del after[key]

    def _note_backward_reads(self, read: set[Content]) -> None:
        cx, left = self.cx, self.ends[0][1]
        paths = {self.heap.attributes[key].path for key, one in left.items() if one.content in read}
        cx.lessons = replace(cx.lessons, read_by_backward=cx.lessons.read_by_backward | paths)

    def _switches(self, program: Program) -> None:
        """The author's own `training`, `evaluate` and `forget`, which may set fields."""
        cx, heap = self.cx, self.heap
        cx.is_switch, cx.like, cx.device, cx.known = True, None, None, {}
        for method in SWITCHES:
            if not isinstance(
                self.task.reflection.method(self.task.source.typename, method),
                reflection.LoadedFunction,
            ):
                continue
            gaps, asked = len(cx.gaps), (set(cx.pins), dict(heap.reads))
            reads_of_mode = heap.reads_of_mode
            try:
                with cx.writing([]) as block:
                    cx.caller.method(heap.own, method, [])
                    self._end(block)
                program.methods[method] = block
                if heap.reads_of_mode > reads_of_mode:
                    program.methods_on_mode.add(method)
            except (Untranslatable, PathEnds):  # it is named among the methods that are left out
                heap.methods_used.discard(method)
                cx.pins, heap.reads = asked
                del cx.gaps[gaps:]
            block[:0] = cx.opening
            cx.undo(0)

    def _learn(self) -> None:
        """Start again if a field has turned out to change, or a setting to shape the code."""
        cx = self.cx
        state.holdings_now(cx, self.heap, self.holdings)
        lessons = replace(cx.lessons, carried=self.holdings)
        if self.holdings != cx.lessons.carried:
            raise Restart(lessons)
        if literals := {pin.path for pin in cx.pins if isinstance(pin, Setting)}:
            raise Restart(replace(lessons, literals=lessons.literals | literals))
        written = self.heap.tensors.storages.items()
        caches.confirm(cx, {key for key, (storage, _) in written if storage.writers})

    def _keep_state(self, program: Program) -> None:
        """Store each attribute that a method changes, if any live statement reads it."""
        cx, heap, backward = self.cx, self.heap, program.backward
        left = self.ends[0][1]
        results = [
            key
            for key, one in left.items()
            if one.is_result
            and (
                one.content is None or heap.attributes[key].path not in cx.lessons.read_by_backward
            )
        ]
        results = results if self.task.subject is not Subject.FUNCTION else []
        needed = [program.result, *program.written_inputs.values()]
        if backward is not None:
            needed += [*backward.input_grads, *backward.parameter_grads.values()]
            needed += [name(backward.totals)] if backward.totals else []
        kept: list[str] = []
        while True:
            only_left = [key for key in results if key not in kept]
            stores = [
                state.stores(cx, heap, one, kept, only_left if one is left else [])
                for _, one in self.ends
            ]
            whole = [
                x for (block, _), own in zip(self.ends, stores, strict=True) for x in (*block, *own)
            ]
            live = pruned([*whole, Return(node_of(needed))])
            used = fields_in(all_heads(live))
            more = [
                key for key in used if key not in kept and any(key in one for _, one in self.ends)
            ]
            if not more:
                break
            kept += more
        for variable in live_before(live):
            if variable in cx.undefined:
                raise cx.refusal(cx.undefined[variable])
        for (block, one), own in zip(self.ends, stores, strict=True):
            state.check_kept(cx, heap, one, kept)
            block += own
        program.reads_mode = "training" in used
        used = [key for key in used if key in heap.attributes]
        state.check_saved_overlaps(cx, heap, used, kept)
        program.state, program.results = kept, only_left
        program.backward_state = [key for key in kept if backward and key in self.ends[1][1]]
        for key in only_left:
            saved = heap.attributes[key].value
            is_number = isinstance(saved, int | float)
            heap.attributes[key] = Attribute(
                Role.CONSTANT, heap.attributes[key].path, 0 if is_number else None
            )
        stored = [left[key].storage for key in kept if key in left]
        stored += [storage for key, (storage, _) in heap.tensors.storages.items() if key in used]
        program.keeps_output = not self.returned.isdisjoint(stored)
        paths = (heap.attributes[key].path for key in left if key not in (*kept, *only_left))
        program.scratch = [
            str(path[0]) for path in paths if len(path) == 1 and path[0] not in _UNREQUIRED
        ]
        program.spare = heap.children.spare(used)
        program.used = used

    def _describe(self, program: Program) -> None:
        cx, heap = self.cx, self.heap
        program.lessons, program.assumed = cx.lessons, cx.assumed
        program.cached_sizes, program.methods_used = cx.cached_sizes, heap.methods_used
        program.possible_slopes, program.asks_for_rank = frozenset(cx.slopes), cx.asked_rank
        program.writes_gradient = cx.writes_gradient
        program.unrolls_lengths, program.backward_acts = cx.unrolls_lengths, cx.backward_acts
        program.sorts, program.has_open_order = cx.sorts, cx.has_open_order
        program.is_for_one_instance, program.functions = cx.is_for_one_instance, cx.functions
        reads = dict(heap.reads)
        for field in heap.fields.values():
            if field.attribute in program.used:
                reads[field.path] = requirement_for(field.saved)
        for pin in cx.pins:
            shape = reads.get(pin.path) if isinstance(pin, SavedSize) else None
            if isinstance(pin, SavedSize) and isinstance(shape, tuple):
                saved = at(self.task.source, pin.path)
                assert isinstance(saved, torch.Tensor)
                reads[pin.path] = (*shape[: pin.axis], saved.size(pin.axis), *shape[pin.axis + 1 :])
        program.requirements = {
            p: x
            for p, x in reads.items()
            if not (is_shared(p) or p[-1] in _UNREQUIRED or heap.is_in_storage(p))
        }
        program.shared_reads = {path for path in reads if is_shared(path)}
        program.shared_writes = {path for path in cx.lessons.carried if is_shared(path)}
        ids.describe(cx, program)
