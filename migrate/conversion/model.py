"""Converts a Torch7 model: the code, the weights, the extras and the verification."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from migrate.conversion.codegen.forward import function_form
from migrate.conversion.codegen.module import ModelFile, render
from migrate.conversion.codegen.recurrence import step_methods
from migrate.conversion.codegen.weights import WeightPlan, plan_weights
from migrate.conversion.frontend.signature import (
    Interface,
    name_arguments,
    spread_input,
    traced_call,
    untraced_call,
)
from migrate.conversion.frontend.tracer import Tracer
from migrate.conversion.ir.equivalence import are_same_code
from migrate.conversion.ir.layers import CannotConvert
from migrate.conversion.ir.literals import docstring_text
from migrate.conversion.ir.nodes import Block, Layer, Node, Program, all_nodes, variables
from migrate.conversion.options import ConvertOptions
from migrate.conversion.output.data import write_data
from migrate.conversion.output.export import Request, export
from migrate.conversion.output.exporters import check_available
from migrate.conversion.output.extras import gather_extras
from migrate.conversion.output.unused import Unused, find_unused
from migrate.conversion.output.verify import (
    ModelVerifier,
    imported,
    verify_cached,
)
from migrate.conversion.passes.cells import make_cells
from migrate.conversion.passes.inline import inline_branches
from migrate.conversion.passes.merge import fold_repeats, merge_blocks, splice_chains
from migrate.conversion.passes.names import name_members, numbered
from migrate.conversion.passes.outline import as_block
from migrate.conversion.passes.simplify import drop_unread
from migrate.conversion.passes.variations import find_variations
from migrate.conversion.passes.zero_based import count_from_zero
from migrate.conversion.report import Verification, Written
from migrate.inputs.examples import (
    ExampleInput,
    choose_example,
    given_input,
    nested_shapes,
    read_input,
    read_target,
)
from migrate.inputs.meta import on_meta
from migrate.inputs.pictures import is_picture, picture_note
from migrate.inputs.sizes import free_sizes
from migrate.inputs.trial import trial_run
from migrate.inputs.zero_based import input_hint
from migrate.loaders.describe import type_name
from migrate.lua.hosting import Host, hosting, lua_notes
from migrate.lua.replacements import settle_replacements
from migrate.lua.repo import Repo
from migrate.lua.scripts import UNTRAINED
from migrate.numerics.seeding import seeded
from migrate.shims.aliasing import Container
from migrate.shims.base import Criterion
from migrate.shims.builder import Built, build
from migrate.shims.input_hints import has_ids
from migrate.shims.lookup import Found, find_model
from migrate.shims.values import leaves
from migrate.support.python_source import CONVERTED_FROM_TORCH7, identifier
from migrate.support.terminal import Progress

if TYPE_CHECKING:
    from migrate.conversion.lua import Ported

_WHY_LONG = (
    "so model.py is long: it holds Torch7's containers, to take any input. Convert again with "
    "--input-shape or --input for short code."
)
USAGE = [
    "import sys",
    "sys.path.insert(0, FOLDER)",
    "from model import load_model",
    "model = load_model()",
]


class ModelConversion:
    """Constructing it does all that can refuse the model, before `write` touches the disk."""

    def __init__(
        self,
        root: Any,
        path: Path,
        options: ConvertOptions,
        progress: Progress,
        repo: Repo | None = None,
        script: Any = None,
    ) -> None:
        self.root = root
        self.file = str(path)
        self.options = options
        self.progress = progress
        self.probes: list[dict[str, str]] = []
        self.exported: dict[str, str] = {}
        check_available(options.exports)
        self.lua: Ported | None = None
        self.lua_notes: list[str] = []
        if script is not None and script.model is None:
            from migrate.conversion.lua import port_function

            progress("Translating the Lua")
            self.lua = port_function(script, path, options)
            self.root = self.lua.built.sources[self.lua.built.model]
            self.found = Found("", self.root)
        else:
            self.found = find_model(root, options.key, self.file)
            if repo is not None:
                self.lua_notes += settle_replacements(repo, self.found.source, self.file)
            self._build(repo)
        if self.lua:
            self.built = self.lua.built
        if repo is not None:
            self.lua_notes += map(repo.index.shortened, repo.remarks.notes())
        progress("Finding an input")
        self.example = self._example(self.built)
        progress("Generating code")
        title = f"{path.name} ({self.found.key})" if self.found.key else path.name
        self.generated = generate(
            self.built,
            self.example,
            title,
            options,
            script.notes if script else [],
            self.lua.argument_names if self.lua else (),
        )

    def _build(self, repo: Repo | None) -> None:
        self.progress("Building the layers")
        # Weights that are only written out need no copy.
        runs, source = self.options.verify or bool(self.options.exports), self.found.source
        with hosting(repo and Host(repo, yields_to_plugins=False)):
            self.built = build(source, self.file, copy=runs, warn=False)
        if repo and lua_notes(self.built.model):
            from migrate.conversion.lua import port_model

            self.progress("Translating the Lua")
            self.lua = port_model(source, self.file, repo, self.built, self.options)

    def write(self, folder: Path) -> Written:
        self.progress("Writing the weights")
        source, weights, key = self.generated.source, self.generated.weights, self.found.key
        (folder / "model.py").write_text(source, encoding="utf-8", newline="\n")
        weights.write(folder)
        files = {
            "model.py": f"standalone PyTorch code, {len(source.splitlines())} lines",
            weights.file: f"{len(weights.tensors)} tensors",
        }
        files |= self.generated.unused.write(folder, self.file)
        if (extras := gather_extras(self.root, self.found, self.built)) is not None:
            files |= write_data(extras, folder, "extras", self.file)
        verifications = self._verify_and_export(folder)
        for path in sorted(folder.glob("model.*")):
            files.setdefault(path.name, self.exported.get(path.name, "the export's weights"))
        dtype = type_name(self.built.dtype)
        model = self.found.source.typename + (f" at {key}" if key else "")
        inputs = leaves(self.example.value) if self.example else ()
        details = {
            "key": key or None,
            "dtype": dtype,
            "parameters": weights.parameter_count,
            "zero_based": self.options.zero_based,
            "input_shapes": [list(getattr(x, "shape", ())) for x in inputs],
            "input": nested_shapes(self.example.value) if self.example else None,
            "probes": self.probes,
            "layers": self.generated.layers,
        }
        summary = f"{model} with {weights.parameter_count:,} {dtype} parameters"
        notes = [*self.generated.notes, *self.built.notes, *self.lua_notes]
        if self.lua:
            details["lua"] = [port.to_json() for port in self.lua.ports]
            notes += self.lua.notes()
        if self.example and self.options.input_file and is_picture(self.options.input_file):
            notes.append(picture_note(self.options.input_file, self.example.value))
        return Written("model", summary, files, USAGE, notes, verifications, details)

    def _example(self, built: Built) -> ExampleInput | None:
        is_criterion = isinstance(built.model, Criterion)
        if self.lua:
            example = self.lua.example
            is_plain = is_criterion or trial_run(built.model, on_meta(example.value)).failure
            return replace(example, runs_on_meta=not is_plain, rank_is_known=True, other_ranks=())
        if is_criterion and self.options.target is not None:
            x = given_input(self.options)
            given = x and [x.value, read_target(self.options.target)]
        elif self.options.input_file is not None:
            given = read_input(self.options.input_file, built, with_target=is_criterion)
        else:
            # `example` has no place for a target, and a criterion's code needs no example.
            given = None if is_criterion else self.options.example
        return choose_example(built, self.file, given, self.options.input_shapes)

    def _verify_and_export(self, folder: Path) -> list[Verification]:
        if not (self.options.verify or self.options.exports):
            return [Verification("not verified", "model.py", None, "--no-verify was given.")]
        self.progress("Verifying")
        # Building the model draws initial weights.
        with seeded(), imported(folder) as module:
            verifier = ModelVerifier(self.built.model, module.load_model(), self.options.zero_based)
            if self.lua:
                self.lua.hold_states(verifier.converted)
            checks = [verifier.verify(self.example, resize=not self.options.input_shapes)]
            self.probes = verifier.tried
            for kind in dict.fromkeys(self.options.exports):
                if verifier.first is None:
                    raise CannotConvert(f"--export needs an input, but {checks[0].message}")
                if checks[0].status != "mismatch":
                    self.progress(f"Exporting to {kind}")
                    checks.append(self._export(verifier, folder / f"model.{kind}"))
        if self.lua:
            checks.append(self.lua.verification())
        return checks + verify_cached(self.built)

    def _export(self, verifier: ModelVerifier, path: Path) -> Verification:
        assert self.example is not None and verifier.first is not None
        others = free_sizes(self.built.model, self.example) if self.example.runs_on_meta else []
        request = Request(verifier.converted, verifier.first.input, others, self.generated.outputs)
        done = export(request, path)
        self.exported[path.name] = f"exported, with free axes: {', '.join(done.free_axes)}"
        self.generated.notes += done.notes
        return done.verification


@dataclass
class Generated:
    source: str
    weights: WeightPlan
    unused: Unused
    # Each call of a generated module that stands for one legacy layer, in order.
    layers: list[dict[str, Any]]
    notes: list[str]
    # A name for each tensor that the model returns, as far as they are known.
    outputs: list[str]


def generate(
    built: Built,
    example: ExampleInput | None,
    title: str,
    options: ConvertOptions,
    remarks: Sequence[str] = (),
    argument_names: Sequence[str] = (),
) -> Generated:
    notes: list[str] = []
    first_id = 0 if options.zero_based else 1
    traced = _traced(built, example, notes, first_id) if example else None
    program, interface = traced or _untraced(built, first_id)
    if example and argument_names[1:]:
        name_arguments(interface, argument_names, example)
    if options.zero_based:
        count_from_zero(program, built.model)
    root = as_block(program)
    find_variations(root)
    inline_branches(root)
    fold_repeats(root)
    name_members(root)
    templates = merge_blocks(root)
    splice_chains(root)
    weights = plan_weights(root, f"weights.{options.weights_format}")
    unused = find_unused(built, root)
    notes += unused.notes()
    heading = docstring_text(title) + CONVERTED_FROM_TORCH7
    is_given_up = traced is None and not isinstance(built.model, Criterion)
    if (is_given_up or not (example and example.rank_is_known)) and _holds_containers(root):
        cause = "No input was found" if example is None else "No layer fixes the input's rank"
        notes.insert(0, f"{cause}, {_WHY_LONG}")
        interface.description[:0] = [*textwrap.wrap(notes[0], 88), ""]
    notes += remarks
    interface.description += [UNTRAINED] * (UNTRAINED in remarks)
    docstring = "\n".join([heading, "", *interface.description, ""])
    source = render(ModelFile(root, templates, interface, weights, built.dtype, docstring))
    layers = list(_layer_calls(root, ""))
    return Generated(source, weights, unused, layers, notes, _output_names(program))


def _holds_containers(root: Block) -> bool:
    layers = (node for node in all_nodes(root) if isinstance(node, Layer))
    return any(issubclass(layer.module_class, Container) for layer in layers)


def _output_names(program: Program) -> list[str]:
    outputs = list(variables(program.result))
    if any(y.shape is None for y in outputs):
        return []
    return numbered([f"next_{identifier(y.name)}" if y.replaces else "output" for y in outputs])


def _traced(
    built: Built, example: ExampleInput, notes: list[str], first_id: int
) -> tuple[Program, Interface] | None:
    """Code for the example's rank. None if the real input may have a rank that needs other code."""
    if isinstance(built.model, Criterion):
        return None
    tracer = Tracer()
    value = on_meta(example.value) if example.runs_on_meta else example.tensors()
    program = tracer.trace(built.model, value)
    is_spread = spread_input(program)
    if tracer.depends_on_rank:
        if not example.rank_is_known:
            return None
        for x in example.other_ranks:
            drop_unread(other := Tracer().trace(built.model, x))
            if not are_same_code(program, other):
                return None
    notes += tracer.notes
    make_cells(program)
    interface = traced_call(
        program, example, is_spread=is_spread, check_ranks=tracer.depends_on_rank, first_id=first_id
    )
    interface.methods = step_methods(program, interface.names)
    return program, interface


def _untraced(built: Built, first_id: int) -> tuple[Program, Interface]:
    """Code that takes any rank, with Torch7's containers in it."""
    hint = input_hint(built.model)
    program, interface = untraced_call(built, hint)
    if has_ids(hint):
        interface.description.append(f"Ids and labels count from {first_id}.")
    return program, interface


def _layer_calls(node: Node, path: str) -> Iterator[dict[str, Any]]:
    if (
        isinstance(node, Layer)
        and node.module_class.__name__ != "Identity"
        and not node.packed_from
    ):
        origin = node.shim.origin
        yield {"name": path, "legacy": origin.typename, "legacy_path": origin.path}
    if isinstance(node, Block):
        members = [(s.attribute, n) for s, n in node.calls() if function_form(n) is None]
    else:
        members = list(node.members().items())
    for name, member in members:
        yield from _layer_calls(member, f"{path}.{name}" if path else name)
