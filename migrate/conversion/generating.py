"""From shims to the source of model.py and the plan of its weights."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from migrate.conversion.codegen.forward import function_form
from migrate.conversion.codegen.module import ModelFile, render
from migrate.conversion.codegen.weights import WeightPlan, plan_weights
from migrate.conversion.frontend.signature import Interface, traced_call, untraced_call
from migrate.conversion.frontend.tracer import Tracer
from migrate.conversion.ir.literals import docstring_text
from migrate.conversion.ir.nodes import Block, Layer, Node, Program
from migrate.conversion.options import ConvertOptions
from migrate.conversion.passes.merge import fold_repeats, merge_blocks, splice_chains
from migrate.conversion.passes.names import name_members
from migrate.conversion.passes.outline import as_block
from migrate.conversion.passes.zero_based import count_from_zero
from migrate.inputs.examples import ExampleInput
from migrate.inputs.meta import on_meta
from migrate.inputs.zero_based import input_hint
from migrate.shims.base import Criterion, Shim
from migrate.shims.builder import Built
from migrate.shims.input_hints import has_ids
from migrate.support.text import listed


@dataclass
class Generated:
    source: str
    weights: WeightPlan
    # Each call of a generated module that stands for one legacy layer, in order.
    layers: list[dict[str, Any]]
    notes: list[str]


def generate(
    built: Built, example: ExampleInput | None, title: str, options: ConvertOptions
) -> Generated:
    notes: list[str] = []
    program, interface = _program(built, example, notes, first_id=0 if options.zero_based else 1)
    if options.zero_based:
        count_from_zero(program, built.model)
    root = as_block(program)
    fold_repeats(root)
    name_members(root)
    templates = merge_blocks(root)
    splice_chains(root)
    weights = plan_weights(root, f"weights.{options.weights_format}")
    notes += _unused_weights(built.model, weights)
    heading = f"{docstring_text(title)}, converted from Torch7."
    docstring = "\n".join([heading, "", *interface.description, ""])
    source = render(ModelFile(root, templates, interface, weights, built.dtype, docstring))
    return Generated(source, weights, list(_layer_calls(root, "")), notes)


def _program(
    built: Built, example: ExampleInput | None, notes: list[str], first_id: int
) -> tuple[Program, Interface]:
    if example is not None and not isinstance(built.model, Criterion):
        tracer = Tracer()
        value = on_meta(example.value) if example.runs_on_meta else example.tensors()
        program = tracer.trace(built.model, value)
        if example.rank_is_known or not tracer.depends_on_rank:
            notes += tracer.notes
            return program, traced_call(program, example, tracer.depends_on_rank, first_id)
    hint = input_hint(built.model)
    program, interface = untraced_call(built, hint)
    if has_ids(hint):
        interface.description.append(f"Ids and labels count from {first_id}.")
    return program, interface


def _unused_weights(model: Shim, weights: WeightPlan) -> list[str]:
    kept = set(map(id, weights.tensors.values()))
    left = [
        str(shim.origin)
        for shim in model.modules()
        if isinstance(shim, Shim) and any(id(p) not in kept for p in shim.parameters(recurse=False))
    ]
    return [f"{listed(left, 1)}: left out, since no output depends on it."] if left else []


def _layer_calls(node: Node, path: str) -> Iterator[dict[str, Any]]:
    if isinstance(node, Layer) and path and node.module_class.__name__ != "Identity":
        origin = node.shim.origin
        yield {"name": path, "legacy": origin.typename, "legacy_path": origin.path}
    if isinstance(node, Block):
        members = [(s.attribute, n) for s, n in node.calls() if function_form(n) is None]
    else:
        members = list(node.members().items())
    for name, member in members:
        yield from _layer_calls(member, f"{path}.{name}" if path else name)
