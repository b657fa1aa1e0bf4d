"""Writes model.py."""

import re
from dataclasses import dataclass

import torch

from migrate.conversion.codegen.constructors import Constructors
from migrate.conversion.codegen.copier import Copier
from migrate.conversion.codegen.forward import forward_body, function_form
from migrate.conversion.codegen.ties import tie_lines
from migrate.conversion.codegen.weights import WeightPlan, attribute_path
from migrate.conversion.frontend.signature import Interface
from migrate.conversion.ir.equivalence import Slot
from migrate.conversion.ir.nodes import (
    Block,
    Chain,
    Layer,
    Node,
    Op,
    Operand,
    Template,
    Variable,
    Variation,
    all_nodes,
)
from migrate.conversion.passes.class_names import class_names
from migrate.conversion.passes.names import numbered
from migrate.shims.values import forget_within
from migrate.support.python_source import formatted

_IMPORTS = {
    r"\bF\.": "import torch.nn.functional as F",
    r"(?<![\w.])torch\.": "import torch",
    r"\bTensor\b": "from torch import Tensor",
    r"\bnn\.": "from torch import nn",
    r"\bSequence\[": "from collections.abc import Sequence",
}


@dataclass(frozen=True)
class ModelFile:
    """Everything that model.py is written from."""

    root: Block
    templates: list[Template]
    interface: Interface
    weights: WeightPlan
    dtype: torch.dtype
    docstring: str


def render(module: ModelFile) -> str:
    copier = Copier()
    _copy_sources(module, copier)
    names = numbered(class_names(module.templates), copier.names)
    for template, name in zip(module.templates, names, strict=True):
        template.name = name
    classes = [_template_class(template, copier) for template in module.templates]
    generated = "\n\n\n".join([*classes, _model_class(module, copier), _loader(module, copier)])
    imports = {line for pattern, line in _IMPORTS.items() if re.search(pattern, generated)}
    constant = f"WEIGHTS = Path(__file__).with_name({module.weights.file!r})"
    parts = [f'"""{module.docstring}"""', "\n".join(sorted(imports | copier.imports)), constant]
    return formatted("\n\n".join([*parts, *copier.definitions, generated]) + "\n")


def _copy_sources(module: ModelFile, copier: Copier) -> None:
    """Copy first, so that generated names can avoid the copied ones."""
    for node in all_nodes(module.root):
        if isinstance(node, Layer) and node.is_copied:
            copier.copy(node.module_class)
        for statement in node.statements if isinstance(node, Block) else []:
            if isinstance(statement.callee, Op) and statement.callee.function is not None:
                statement.callee = Op("function", copier.copy(statement.callee.function))


def _template_class(template: Template, copier: Copier) -> str:
    model, constructors = template.model, Constructors(copier, template.expressions)
    parameters = ["self"] + [
        f"{p.name}: {p.annotation}" + (f" = {p.default}" if p.default else "")
        for p in template.parameters
    ]
    constructed = {name for (at, _), name in template.expressions.items() if isinstance(at, Node)}
    derived = [f"{name} = {text}" for name, text in template.derived.items() if name in constructed]
    start = f"def __init__({', '.join(parameters)}) -> None:"
    if isinstance(model, Chain):
        body = [*derived, f"super().__init__({constructors.chain_arguments(model)})"]
        return _class(template.name, "nn.Sequential", [[start, *body]])
    members = _members(model, constructors, template)
    attributes = {
        at: name for at, name in template.expressions.items() if not isinstance(at[0], Node)
    }
    for name in dict.fromkeys(attributes.values()):
        members.append(
            f"self.{name} = {name if name in constructed else template.derived.get(name, name)}"
        )
    names = numbered([_parameter_name(parameter) for parameter in model.parameters])
    typed = (f"{n}: {p.annotation}" for n, p in zip(names, model.parameters, strict=True))
    forward = _forward(model, Interface(names, ", ".join(typed)), copier, attributes)
    methods = [[start, "super().__init__()", *derived, *members]] if members else []
    return _class(template.name, "nn.Module", [*methods, forward])


def _model_class(module: ModelFile, copier: Copier) -> str:
    root, interface, weights = module.root, module.interface, module.weights
    body = _members(root, Constructors(copier, {}), None)
    if module.dtype == torch.float64:
        body.append("self.double()")
    if weights.frozen:
        body.append("# Torch7 did not train these, or had none.")
    body += [f"{attribute_path(path)}.requires_grad_(False)" for path in weights.frozen]
    body += tie_lines(weights)
    methods = [["def __init__(self) -> None:", "super().__init__()", *body]] if body else []
    methods += [_forward(root, interface, copier, {}), *interface.methods]
    if any(isinstance(node, Layer) and node.keeps_state for node in all_nodes(root)):
        doc = '"""Drop the state that the recurrent layers keep between calls."""'
        methods.append(["def forget(self) -> None:", doc, f"{copier.copy(forget_within)}(self)"])
    return _class("Model", "nn.Module", methods)


def _members(block: Block, constructors: Constructors, template: Template | None) -> list[str]:
    lines, projects_if = [], template and template.projects_if
    for name, node in block.members().items():
        if template and block.variation and node is block.variation.member:
            lines += _varying_member(f"self.{name}", block.variation, constructors, template)
        elif projects_if and block.shortcut is not None and node is block.shortcut.callee:
            lines += [f"self.{name}: nn.Module = nn.Identity()", f"if {projects_if}:"]
            lines.append(f"    self.{name} = {constructors.of(node)}")
        elif function_form(node) is None:
            lines.append(f"self.{name} = {constructors.of(node)}")
    return lines


def _varying_member(
    target: str, variation: Variation, constructors: Constructors, template: Template
) -> list[str]:
    deciding = variation.parameter
    if variation.kind == "argument":
        return [f"{target} = {deciding}"]
    if variation.kind == "recursion":
        arguments = [f"{p.name}={p.name}" if p.keyword else p.name for p in template.parameters]
        arguments[arguments.index(f"{deciding}={deciding}")] += " - 1"
        test, chosen = f"{deciding} > 1", f"{template.name}({', '.join(arguments)})"
        otherwise = constructors.of(variation.options[0])
    elif len(template.choices) == 2:
        test, chosen, otherwise = (
            deciding,
            *(constructors.of(template.choices[flag]) for flag in (True, False)),
        )
    else:
        return [f"{target} = {constructors.of(variation.member)}"]
    return [
        f"if {test}:",
        f"    {target}: nn.Module = {chosen}",
        "else:",
        f"    {target} = {otherwise}",
    ]


def _parameter_name(parameter: Variable) -> str:
    names = {"torch.Size": "size", "Sequence[Tensor]": "inputs"}
    return parameter.hint or names.get(parameter.annotation, "x")


def _forward(
    block: Block, interface: Interface, copier: Copier, attributes: dict[Slot, str]
) -> list[str]:
    start = f"def forward(self, {interface.signature}) -> {annotation(block.result)}:"
    return [
        start,
        *interface.checks,
        *forward_body(block, interface.names, copier.names, attributes),
    ]


def annotation(operand: Operand) -> str:
    if isinstance(operand, Variable):
        return operand.annotation
    items = [annotation(item) for item in operand]
    uniform = len(items) > 3 and len(set(items)) == 1
    return f"tuple[{items[0] + ', ...' if uniform else ', '.join(items) or '()'}]"


def _class(name: str, base: str, methods: list[list[str]]) -> str:
    texts = [
        f"    {start}\n" + "\n".join(f"        {line}" for line in body) for start, *body in methods
    ]
    return f"class {name}({base}):\n" + "\n\n".join(texts)


def _loader(module: ModelFile, copier: Copier) -> str:
    copier.imports.add("from pathlib import Path")
    if module.weights.file.endswith(".pth"):
        load = "model.load_state_dict(torch.load(weights, weights_only=True))"
    elif module.weights.ties:
        copier.imports.add("import safetensors.torch")
        load = "safetensors.torch.load_model(model, weights)"
    else:
        copier.imports.add("from safetensors.torch import load_file")
        load = "model.load_state_dict(load_file(weights))"
    return (
        "def load_model(weights: str | Path = WEIGHTS) -> Model:\n"
        '    """Return the model with its weights, in evaluation mode."""\n'
        f"    model = Model()\n    {load}\n    return model.eval()"
    )
