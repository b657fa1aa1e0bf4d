"""How the generated model is called: its arguments, the checks on them, and their description."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field

from torch import Tensor

from migrate.conversion.ir import Node, Op, Program, Scope, Statement, Variable
from migrate.conversion.simplifying import drop_unread, list_items
from migrate.inputs.examples import Example
from migrate.shims.base import Criterion, Shim
from migrate.shims.expectations import Expected, Guess, item_of
from migrate.shims.values import Value, is_table, leaves

MAX_DESCRIBED_INPUTS = 8


@dataclass
class Interface:
    names: list[str]
    signature: str
    # The first lines of `forward`.
    checks: list[str] = field(default_factory=list)
    description: list[str] = field(default_factory=list)


def one_or_all(inputs: tuple[Value, ...]) -> Value:
    """One argument is handed on bare, and several as a list."""
    return inputs[0] if len(inputs) == 1 else list(inputs)


def untraced_call(model: Shim, node: Node, guess: Guess) -> tuple[Program, Interface]:
    """Call a model whose code suits inputs of any rank."""
    result = Variable()
    if isinstance(model, Criterion):
        parameters = [Variable(), Variable()]
        interface = Interface(["input", "target"], "input: Tensor, target: Tensor")
        interface.description = ["Call it with (input, target). It returns the loss."]
        body = [Statement([result], node, list(parameters), shim=model)]
    elif isinstance(guess, Expected):
        parameters, interface = [Variable()], Interface(["x"], "x: Tensor")
        body = [Statement([result], node, list(parameters), shim=model)]
    else:
        parameters, interface = [Variable()], Interface(["inputs"], "*inputs: Tensor")
        x, bare = Variable(), Op("function", one_or_all.__name__, one_or_all)
        body = [Statement([x], bare, list(parameters)), Statement([result], node, [x], shim=model)]
    if not interface.description:
        interface.description = [
            "It takes what the Torch7 model took, a list as several arguments."
        ]
    return Program(parameters, Scope(None, list(body)), result), interface


def traced_call(program: Program, example: Example, check_ranks: bool, first_id: int) -> Interface:
    """Spread a list input over arguments, and refuse ranks that the code was not written for."""
    value, [whole] = example.value, program.parameters
    items = [(whole, value, example.guess)]
    if is_table(value):
        variables = [statement.targets[0] for statement in list_items(program)[whole].values()]
        drop_unread(program)
        if not list_items(program).get(whole) or not value:
            return _variadic(example, check_ranks, first_id)
        program.body.rewrite(lambda s: [] if s.targets[0] in variables else [s])
        program.substitute({whole: variables})
        program.parameters = variables
        items = [(v, value[i], item_of(example.guess, i)) for i, v in enumerate(variables)]

    names = ["x"] if len(items) == 1 else [f"x{number}" for number in range(1, len(items) + 1)]
    types = [_annotation(item) for _, item, _ in items]
    interface = Interface(names, ", ".join(map("{}: {}".format, names, types)))
    tensors = [
        found
        for name, (_, item, guess) in zip(names, items, strict=True)
        for found in _tensors(name, item, guess)
    ]
    if check_ranks:
        interface.checks = _rank_checks([(name, tensor) for name, tensor, _ in tensors])
    interface.description = _describe(tensors, first_id)
    return interface


def _variadic(example: Example, check_ranks: bool, first_id: int) -> Interface:
    """The list is only ever used whole, so it may have any length."""
    interface = Interface(["inputs"], "*inputs: Tensor")
    tensors = list(_tensors("inputs", example.value, example.guess))
    ranks = {tensor.dim() for _, tensor, _ in tensors}
    if check_ranks and len(ranks) == 1 and all(isinstance(x, Tensor) for x in example.value):
        [rank] = ranks
        interface.checks = _refusal(f"any(x.dim() != {rank} for x in inputs)", f"{rank}-D inputs")
    elif check_ranks:
        interface.checks = _rank_checks([(name, tensor) for name, tensor, _ in tensors])
    interface.description = _describe(tensors, first_id)
    return interface


def _annotation(value: Value) -> str:
    return (
        "Sequence[Tensor]"
        if is_table(value)
        else "Tensor"
        if isinstance(value, Tensor)
        else "float"
    )


def _tensors(name: str, value: Value, guess: Guess) -> Iterator[tuple[str, Tensor, Guess]]:
    if isinstance(value, Tensor):
        yield name, value, guess
    elif is_table(value):
        for index, item in enumerate(value):
            yield from _tensors(f"{name}[{index}]", item, item_of(guess, index))


def _rank_checks(tensors: list[tuple[str, Tensor]]) -> list[str]:
    ranks = [tensor.dim() for _, tensor in tensors]
    if len(tensors) == 1:
        return _refusal(f"{tensors[0][0]}.dim() != {ranks[0]}", f"a {ranks[0]}-D input")
    if not tensors:
        return []
    test = f"[x.dim() for x in ({', '.join(name for name, _ in tensors)})] != {ranks}"
    wanted = f"{ranks[0]}-D inputs" if len(set(ranks)) == 1 else f"inputs of ranks {ranks}"
    return _refusal(test, wanted)


def _refusal(test: str, wanted: str) -> list[str]:
    return [f"if {test}:", f'    raise ValueError("expected {wanted}: check the batch axis")']


def _describe(tensors: list[tuple[str, Tensor, Guess]], first_id: int) -> list[str]:
    lines = []
    for name, tensor, guess in tensors[:MAX_DESCRIBED_INPUTS]:
        kind = f"{str(tensor.dtype).removeprefix('torch.')} tensor"
        if isinstance(guess, Expected) and guess.ids:
            kind = f"tensor of ids from {first_id} to {guess.ids - 1 + first_id}"
        lines.append(f"{name}: a {kind}, such as {tuple(tensor.shape)}")
    if len(tensors) > MAX_DESCRIBED_INPUTS:
        lines.append(f"and {len(tensors) - MAX_DESCRIBED_INPUTS} more")
    if len(lines) == 1:
        return textwrap.wrap(f"Input {lines[0]}.", 88)
    return ["Inputs:", *(f"    {line}" for line in lines)] if lines else []


def has_ids(guess: Guess) -> bool:
    return any(isinstance(item, Expected) and item.ids for item in leaves(guess))
