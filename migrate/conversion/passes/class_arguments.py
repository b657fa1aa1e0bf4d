"""Chooses the parameters of a merged class from the literals that differ between its instances.

Before:  nn.Conv2d(64, 16, 1), nn.Conv2d(16, 128, 1) in one instance; 128, 32 and 256 in another
After:   def __init__(self, in_channels, out_channels): width = out_channels // 8
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from migrate.conversion.ir.equivalence import Slot
from migrate.conversion.ir.literals import default_arguments, literal, same
from migrate.conversion.ir.nodes import Block, Layer, Node, Parameter, Template, shapes_of
from migrate.conversion.passes.names import RESERVED_VARIABLES, numbered

# The value of a literal in an instance that lacks its part, such as the shortcut.
ABSENT: Any = object()

_INPUT_SIZES = {"in_channels", "in_features", "num_features", "num_parameters", "channels"}
_OUTPUT_SIZES = {"out_channels", "out_features", "channels", "features"}
_SIZES = _INPUT_SIZES | _OUTPUT_SIZES | {"mid_channels", "mid_features", "growth_rate"}
# Arguments of different names that are equal by design. A stride that equals a width is not.
_RELATED = [_SIZES | {"size"}, {"kernel_size", "stride"}, {"padding", "dilation"}]
_MAX_RATIO = 8

Values = tuple[Any, ...]


@dataclass(frozen=True)
class SlotValues:
    """One literal of the class's body, and its value in each instance."""

    slot: Slot
    values: Values

    @property
    def name(self) -> str:
        return self.slot[1].rpartition(".")[2].rstrip("0123456789")

    @property
    def is_partial(self) -> bool:
        return any(value is ABSENT for value in self.values)


@dataclass(eq=False)
class _Group:
    """The literals that one name serves."""

    name: str
    values: Values
    entries: list[SlotValues] = field(default_factory=list)
    # The width of the class's input or output.
    is_end: bool = False
    # How it follows from other groups, which stand in it as {0} and {1}.
    formula: tuple[str, list["_Group"]] | None = None

    def admits(self, entry: SlotValues) -> bool:
        names = {self.name, entry.name}
        alike = len(names) == 1 or any(names <= related for related in _RELATED)
        pairs = zip(self.values, entry.values, strict=True)
        return alike and all(b is ABSENT or same(a, b) for a, b in pairs)


def choose_parameters(
    template: Template, instances: Sequence[Node], slots: list[SlotValues], projecting: list[bool]
) -> dict[str, Values]:
    """Fill in the template, and return each parameter's value in each instance."""
    model = template.model
    # A reader expects a block that is used again and again to take its widths, even equal ones.
    is_stock_shape = isinstance(model, Block) and model.role in ("residual", "nest", "cell")
    groups = _groups(_ends(instances, slots), slots, is_stock_shape and len(instances) > 1)
    for group in groups:
        group.values = _completed(group)
    for group in groups:
        group.formula = next(_formulas(group, groups), None)
    needed = [source for group in groups if group.formula for source in group.formula[1]]
    groups = [group for group in groups if group.entries or group in needed]
    groups.sort(key=lambda group: group.is_end and group.name.startswith("out_"))
    _name(groups, {*RESERVED_VARIABLES, *model.members(), *model.arguments})

    arguments: dict[str, Values] = {}
    for group in groups:
        template.expressions |= {entry.slot: group.name for entry in group.entries}
        if group.formula is None:
            arguments[group.name] = group.values
            template.parameters.append(_parameter(group))
        else:
            text, sources = group.formula
            template.derived[group.name] = text.format(*(source.name for source in sources))
    if any(projecting) and not all(projecting):
        template.projects_if = _condition(arguments, projecting) or "project"
        if template.projects_if == "project":
            arguments["project"] = tuple(projecting)
            template.parameters.append(Parameter("project", "bool", "False", keyword=True))
    if (deciding := _deciding_parameter(template)) is not None:
        arguments[deciding.name] = tuple(node.arguments[deciding.name] for node in instances)
        template.parameters.append(deciding)
    template.parameters.sort(key=lambda p: (p.default is not None, p.keyword))
    return arguments


def _ends(instances: Sequence[Node], slots: list[SlotValues]) -> list[_Group]:
    """The widths of the instances' inputs and outputs, as their tensors show them."""
    sizes = [entry for entry in slots if entry.name in _SIZES and not entry.is_partial]
    is_flat = bool(sizes) and not any("channels" in entry.name for entry in sizes)
    shapes = [shapes_of(node) for node in instances]
    if all(shape and len(shape) > 1 for pair in shapes for shape in pair):
        is_flat = is_flat and any(entry.name in ("in_features", "features") for entry in sizes)
        axis = -1 if is_flat else 1
        ins, outs = (tuple((pair[end] or ())[axis] for pair in shapes) for end in (0, 1))
    elif sizes and all(map(_has_plain_width, instances[0].members().values())):
        # There is no example.
        ins, outs = sizes[0].values, sizes[-1].values
    else:
        return []
    unit = "features" if is_flat else "channels"
    named = {unit: ins} if ins == outs else {f"in_{unit}": ins, f"out_{unit}": outs}
    return [_Group(name, values, is_end=True) for name, values in named.items()]


def _has_plain_width(node: Node) -> bool:
    is_stock = isinstance(node, Layer) and not node.is_copied
    return is_stock and getattr(node, "module_class", None) not in (nn.PixelShuffle, nn.Flatten)


def _groups(ends: list[_Group], slots: list[SlotValues], takes_sizes: bool) -> list[_Group]:
    groups = list(ends)
    for entry in slots:
        present = [value for value in entry.values if value is not ABSENT]
        varies = not all(same(value, present[0]) for value in present)
        # A shortcut's size looks constant if few instances have one. It follows the main path's.
        fitting = [g for g in groups if g.admits(entry) and (varies or g.entries or takes_sizes)]
        if entry.name.startswith("out_"):
            fitting.sort(key=lambda group: not group.name.startswith("out_"))
        is_wanted = varies or (takes_sizes and entry.name in _SIZES and not entry.is_partial)
        if fitting and (is_wanted or entry.is_partial or (takes_sizes and entry.name == "size")):
            fitting[0].entries.append(entry)
        elif is_wanted:
            groups.append(_Group(entry.name, entry.values, [entry]))
    return groups


def _default(group: _Group) -> Any:
    """That of the argument which gives the group its name, or ABSENT."""
    holder, name = _leader(group).slot if group.entries else (None, "")
    if isinstance(holder, Layer):
        return default_arguments(holder.module_class.__init__).get(name, ABSENT)
    return ABSENT


def _leader(group: _Group) -> SlotValues:
    return next((e for e in group.entries if e.name == "dilation"), group.entries[0])


def _completed(group: _Group) -> Values:
    present = [value for value in group.values if value is not ABSENT]
    filler = next((value for value in present if same(value, _default(group))), present[0])
    return tuple(filler if value is ABSENT else value for value in group.values)


def _formulas(group: _Group, groups: list[_Group]) -> Iterator[tuple[str, list[_Group]]]:
    """The ways in which it follows from others in every instance, as a bottleneck's width does."""
    if group.is_end or not all(type(value) in (int, float) for value in group.values):
        return
    ends = [other for other in groups if other.is_end]
    if group.name in _SIZES and ends:
        for ratio in range(2, _MAX_RATIO + 1):
            if group.values == tuple(size / ratio for size in ends[-1].values):
                yield f"{{0}} // {ratio}", ends[-1:]
            if group.values == tuple(size * ratio for size in ends[-1].values):
                yield f"{ratio} * {{0}}", ends[-1:]
    if group.name == "pad_width" and group.values == _growth(ends):
        yield "{1} - {0}", ends
    for other in groups:
        names = (group.name, other.name)
        if not all(type(value) in (int, float) for value in other.values):
            continue
        is_half = group.values == tuple(size // 2 for size in other.values)
        if names == ("padding", "kernel_size") and is_half and _leader(group).name == "padding":
            yield "{0} // 2", [other]
        if names == ("scale", "p") and group.values == tuple(1 - p for p in other.values):
            yield "1 - {0}", [other]


def _growth(ends: list[_Group]) -> Values:
    pairs = zip(ends[0].values, ends[-1].values, strict=True) if ends else ()
    return tuple(after - before for before, after in pairs)


def _name(groups: list[_Group], taken: set[str]) -> None:
    def name_of(group: _Group) -> str:
        if group.is_end:
            return group.name
        if group.name not in _SIZES and not any(e.name in _SIZES for e in group.entries):
            return _leader(group).name
        if group.formula is not None:
            return "width"
        return "mid_features" if group.name in ("in_features", "out_features") else "mid_channels"

    for group, name in zip(groups, numbered(list(map(name_of, groups)), taken), strict=True):
        group.name = name


def _parameter(group: _Group) -> Parameter:
    values = group.values
    annotation = " | ".join(sorted({_annotation(value) for value in values}, key=str.swapcase))
    if "channels" in group.name or "features" in group.name:
        return Parameter(group.name, annotation)
    holder, argument = _leader(group).slot
    default = None
    if any(same(value, _default(group)) for value in values):
        default = literal(_default(group))
    elif isinstance(holder, Node) and holder.template is not None:
        default = next(p.default for p in holder.template.parameters if p.name == argument)
    return Parameter(group.name, annotation, default, keyword=True)


def _deciding_parameter(template: Template) -> Parameter | None:
    """The one that decides on the member that varies."""
    variation = template.model.variation if isinstance(template.model, Block) else None
    if variation is None or len(template.choices) == 1:
        return None
    if variation.kind == "choice":
        return Parameter(variation.parameter, "bool", "False", keyword=True)
    annotation = "int" if variation.kind == "recursion" else "nn.Module"
    return Parameter(variation.parameter, annotation, keyword=True)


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
