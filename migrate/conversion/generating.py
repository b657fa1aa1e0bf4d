"""From shims to the source of model.py and the plan of its weights."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from migrate.conversion.forward import function_form
from migrate.conversion.interface import Interface, has_ids, traced_call, untraced_call
from migrate.conversion.ir import Block, Layer, Node, Program
from migrate.conversion.layers import untraced
from migrate.conversion.literals import docstring_text
from migrate.conversion.merging import fold_repeats, merge_blocks
from migrate.conversion.naming import name_members
from migrate.conversion.rendering import Module, render
from migrate.conversion.structuring import as_block
from migrate.conversion.tracing import Tracer
from migrate.conversion.weights import WeightPlan, plan_weights
from migrate.inputs.examples import Example
from migrate.inputs.meta import on_meta
from migrate.shims.base import Criterion, Shim
from migrate.shims.building import Built


@dataclass
class Generated:
    source: str
    weights: WeightPlan
    # Each call of a generated module that stands for one legacy layer, in order.
    layers: list[dict[str, Any]]
    notes: list[str]


def generate(
    built: Built, example: Example | None, title: str, weights_file: str, zero_based: bool
) -> Generated:
    notes: list[str] = []
    program, interface = _program(built.model, example, notes, zero_based)
    root = as_block(program)
    fold_repeats(root)
    name_members(root)
    templates = merge_blocks(root)
    weights = plan_weights(root, weights_file)
    notes += _unused_weights(built.model, weights)
    heading = f"{docstring_text(title)}, converted from Torch7."
    docstring = "\n".join([heading, "", *interface.description, ""])
    source = render(Module(root, templates, interface, weights, built.dtype, docstring))
    return Generated(source, weights, list(_layer_calls(root, "")), notes)


def _program(
    model: Shim, example: Example | None, notes: list[str], zero_based: bool
) -> tuple[Program, Interface]:
    if example is not None and not isinstance(model, Criterion):
        tracer = Tracer()
        value = on_meta(example.value) if example.runs_on_meta else example.tensors()
        program = tracer.trace(model, value)
        if example.rank_is_known or not tracer.depends_on_rank:
            notes += tracer.notes
            return program, traced_call(program, example, tracer.depends_on_rank, 1)
    guess = model.expects(None)
    program, interface = untraced_call(model, untraced(model), guess)
    if has_ids(guess):
        interface.description.append("Ids and labels count from 1.")
    return program, interface


def _unused_weights(model: Shim, weights: WeightPlan) -> list[str]:
    kept = set(map(id, weights.tensors.values()))
    left = [
        str(shim.origin)
        for shim in model.modules()
        if isinstance(shim, Shim) and any(id(p) not in kept for p in shim.parameters(recurse=False))
    ]
    more = f" and {len(left) - 1} more" if len(left) > 1 else ""
    return [f"{left[0]}{more}: left out, since no output depends on it."] if left else []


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
