"""Chooses the parameters of a merged class from the literals that differ between its instances.

Before:  nn.Conv2d(64, 16, 1), nn.Conv2d(16, 128, 1) in one instance; 128, 32 and 256 in another
After:   def __init__(self, in_channels, out_channels): mid_channels = out_channels // 8
"""

from dataclasses import dataclass
from typing import Any

from migrate.conversion.ir.equivalence import Slot
from migrate.conversion.ir.literals import default_arguments, literal, same
from migrate.conversion.ir.nodes import Block, Layer, Parameter, Template
from migrate.conversion.passes.names import RESERVED_VARIABLES, numbered

# The value of a shortcut's literal in an instance that has no shortcut.
ABSENT: Any = object()

_INPUT_SIZES = {"in_channels", "in_features", "num_features", "num_parameters", "channels"}
_OUTPUT_SIZES = {"out_channels", "out_features", "channels"}
_SIZES = _INPUT_SIZES | _OUTPUT_SIZES | {"mid_channels"}
_MAX_RATIO = 8

Values = tuple[Any, ...]


@dataclass(frozen=True)
class SlotValues:
    """One literal of the class's body, and its value in each instance."""

    slot: Slot
    values: Values


def choose_parameters(
    template: Template, slots: list[SlotValues], projecting: list[bool]
) -> dict[str, Values]:
    """Fill in the template, and return each parameter's value in each instance."""
    groups: list[list[SlotValues]] = []
    # A reader expects a block that is used again and again to take its widths, even equal ones.
    model = template.model
    takes_sizes = isinstance(model, Block) and model.role == "residual" and len(projecting) > 1
    for entry in slots:
        present = [value for value in entry.values if value is not ABSENT]
        is_size = entry.slot[1] in _SIZES and len(present) == len(entry.values)
        if all(same(value, present[0]) for value in present) and not (takes_sizes and is_size):
            _share_with_varying(entry, groups)
            continue
        group = next((g for g in groups if _joins(entry, g[0])), None)
        if group is None:
            groups.append([entry])
        else:
            group.append(entry)

    names = _names(groups, slots)
    found = {name: _completed(group[0].values) for name, group in zip(names, groups, strict=True)}
    for name, group in zip(names, groups, strict=True):
        template.expressions |= {entry.slot: name for entry in group}
    template.derived = _derivations(found)
    arguments = {name: values for name, values in found.items() if name not in template.derived}
    firsts = {name: group[0].slot for name, group in zip(names, groups, strict=True)}
    parameters = [_parameter(name, values, firsts[name]) for name, values in arguments.items()]

    if any(projecting) and not all(projecting):
        template.projects_if = _condition(found, projecting)
        if template.projects_if is None:
            template.projects_if = "project"
            arguments["project"] = tuple(projecting)
            parameters.append(Parameter("project", "bool", "False", keyword=True))
    template.parameters = sorted(parameters, key=lambda p: (p.default is not None, p.keyword))
    return arguments


def _joins(entry: SlotValues, first: SlotValues) -> bool:
    """Whether one parameter can serve both. A stride that equals a width does so by chance."""
    names = [slot[1].rstrip("0123456789") for slot in (entry.slot, first.slot)]
    alike = names[0] == names[1] or set(names) <= _SIZES or set(names) == {"kernel_size", "stride"}
    pairs = zip(first.values, entry.values, strict=True)
    return alike and all(b is ABSENT or same(a, b) for a, b in pairs)


def _share_with_varying(entry: SlotValues, groups: list[list[SlotValues]]) -> None:
    """A shortcut's size looks constant if few instances have one. Tie it to the main path's."""
    name = entry.slot[1]
    if not any(value is ABSENT for value in entry.values):
        return
    for group in reversed(groups) if name not in ("in_channels", "in_features") else groups:
        if _joins(entry, group[0]):
            group.append(entry)
            return


def _completed(values: Values) -> Values:
    present = next(value for value in values if value is not ABSENT)
    return tuple(present if value is ABSENT else value for value in values)


def _names(groups: list[list[SlotValues]], slots: list[SlotValues]) -> list[str]:
    whole = [c for c in slots if not any(value is ABSENT for value in c.values)]
    first = next((c for c in whole if c.slot[1] in _INPUT_SIZES), None)
    last = next((c for c in reversed(whole) if c.slot[1] in _OUTPUT_SIZES), None)
    names = []
    for group in groups:
        name = group[0].slot[1]
        if name.rstrip("0123456789") in _SIZES:
            unit = "features" if name in ("in_features", "out_features") else "channels"
            is_first, is_last = (any(c is end for c in group) for end in (first, last))
            place = "in_" if is_first else "out_" if is_last else "mid_"
            name = unit if is_first and is_last else place + unit
        names.append(name)
    return numbered(names, RESERVED_VARIABLES)


def _derivations(found: dict[str, Values]) -> dict[str, str]:
    """Values that follow from another in every instance, such as a bottleneck's width."""
    derived: dict[str, str] = {}
    whole = {name: values for name, values in found.items() if all(type(v) is int for v in values)}
    for name, values in whole.items():
        options: list[tuple[str, list[float]]] = []
        if name == "padding" and "kernel_size" in whole:
            options.append(("kernel_size // 2", [size // 2 for size in whole["kernel_size"]]))
        width = next((end for end in ("out_channels", "channels") if end in whole), None)
        if name.startswith("mid_") and width:
            for ratio in range(2, _MAX_RATIO + 1):
                options.append((f"{width} // {ratio}", [size / ratio for size in whole[width]]))
                options.append((f"{ratio} * {width}", [size * ratio for size in whole[width]]))
        for expression, computed in options:
            if computed == list(values):
                derived.setdefault(name, expression)
    return derived


def _parameter(name: str, values: Values, slot: Slot) -> Parameter:
    holder, argument = slot
    default = None
    if isinstance(holder, Layer):
        defaults = default_arguments(holder.module_class.__init__)
        if argument in defaults and any(same(value, defaults[argument]) for value in values):
            default = literal(defaults[argument])
    elif holder.template is not None:
        default = next(p.default for p in holder.template.parameters if p.name == argument)
    is_size = "channels" in name or "features" in name
    annotation = " | ".join(sorted({_annotation(value) for value in values}, key=str.swapcase))
    return Parameter(name, annotation, None if is_size else default, keyword=not is_size)


def _annotation(value: Any) -> str:
    if isinstance(value, tuple) and value:
        return f"tuple[{', '.join(map(_annotation, value))}]"
    if value is None:
        return "None"
    return type(value).__name__ if type(value).__module__ == "builtins" else "torch.dtype"


def _condition(found: dict[str, Values], projecting: list[bool]) -> str | None:
    tests: dict[str, list[bool]] = {}
    if "stride" in found:
        tests["stride != 1"] = [stride != 1 for stride in found["stride"]]
    if "in_channels" in found and "out_channels" in found:
        pairs = zip(found["in_channels"], found["out_channels"], strict=True)
        tests["in_channels != out_channels"] = [a != b for a, b in pairs]
    either = {" or ".join(tests): list(map(any, zip(*tests.values(), strict=True)))}
    return next((test for test, held in (either | tests).items() if held == projecting), None)
