"""How the generated model is called: its arguments, the checks on them, and their description."""

import itertools
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from torch import Tensor

from migrate.conversion.ir.layers import untraced
from migrate.conversion.ir.literals import default_arguments
from migrate.conversion.ir.nodes import Op, Program, Scope, Statement, Variable, variables
from migrate.conversion.passes.names import RESERVED_VARIABLES, numbered
from migrate.conversion.passes.simplify import drop_unread, list_items
from migrate.inputs.examples import ExampleInput
from migrate.loaders.describe import type_name
from migrate.shims.base import Criterion, Shim
from migrate.shims.builder import Built, widened
from migrate.shims.input_hints import Expected, InputHint, item_of
from migrate.shims.layers.reshaping import Reshape, View
from migrate.shims.values import Value, is_table
from migrate.support.python_source import identifier
from migrate.support.text import listed

MAX_DESCRIBED_INPUTS = 8


@dataclass
class Interface:
    names: list[str]
    signature: str
    # The first lines of `forward`.
    checks: list[str] = field(default_factory=list)
    description: list[str] = field(default_factory=list)
    # Further methods of the model, each a list of lines.
    methods: list[list[str]] = field(default_factory=list)


def one_or_all(inputs: tuple[Value, ...]) -> Value:
    """One argument is handed on bare, and several as a list."""
    return inputs[0] if len(inputs) == 1 else list(inputs)


def untraced_call(built: Built, hint: InputHint) -> tuple[Program, Interface]:
    """Call a model whose code suits inputs of any rank."""
    body: list[Statement | Scope] = []

    def apply(function: Callable[..., Value], x: Variable) -> Variable:
        body.append(Statement([y := Variable()], Op("function", function.__name__, function), [x]))
        return y

    args = parameters = [Variable(())]
    if isinstance(built.model, Criterion):
        args = parameters = [Variable(()), Variable(())]
        optional = "target" in default_arguments(type(built.model).forward)
        target = "target: Tensor | None = None" if optional else "target: Tensor"
        interface = Interface(["input", "target"], f"input: Tensor, {target}")
        interface.description = ["Call it with (input, target). It returns the loss."]
    elif isinstance(hint, Expected):
        interface = Interface(["x"], "x: Tensor", [], ["It takes what the Torch7 model took."])
    else:
        description = "It takes what the Torch7 model took, a list as several arguments."
        interface = Interface(["inputs"], "*inputs: Tensor", [], [description])
        args = [apply(one_or_all, parameters[0])]
    if built.mixes_types:
        args = [apply(widened, x) for x in args]
    body.append(
        Statement([result := Variable()], untraced(built.model), list(args), shim=built.model)
    )
    return Program(parameters, Scope(None, body), result), interface


def spread_input(program: Program) -> bool:
    """Make each item of a list input a parameter, unless the list is only ever used whole."""
    [whole] = program.parameters
    items = [statement.targets[0] for statement in list_items(program)[whole].values()]
    drop_unread(program)
    if not list_items(program).get(whole):
        return False
    program.body.rewrite(lambda s: [] if s.targets[0] in items else [s])
    program.substitute({whole: items})
    program.parameters = items
    return True


def traced_call(
    program: Program, example: ExampleInput, *, is_spread: bool, check_ranks: bool, first_id: int
) -> Interface:
    """Name the arguments, and refuse ranks that the code was not written for."""
    value = example.value
    if is_spread:
        items = [(v, value[i], item_of(example.hint, i)) for i, v in enumerate(program.parameters)]
    elif is_table(value):
        return _variadic(example, check_ranks, first_id)
    else:
        items = [(program.parameters[0], value, example.hint)]

    functions = {s.callee.name for s in program.body.statements() if isinstance(s.callee, Op)}
    reserved = RESERVED_VARIABLES | functions
    names = numbered([_input_name(variable, hint, reserved) for variable, _, hint in items])
    types = [_annotation(item) for _, item, _ in items]
    interface = Interface(names, ", ".join(map("{}: {}".format, names, types)))
    tensors = [
        found
        for name, (_, item, hint) in zip(names, items, strict=True)
        for found in _tensors(name, item, hint)
    ]
    pairs = zip(names, program.parameters, strict=True)
    free = [name for name, variable in pairs if _is_only_reshaped(program, variable)]
    interface.description = _describe(tensors, first_id)
    if example.other_ranks and not free:
        ranks = sorted(x.dim() for x in (value, *example.other_ranks))
        wanted = f"{', '.join(map(str, ranks[:-1]))} or {ranks[-1]} axes"
        interface.description.append(f"It may have {wanted}.")
        if check_ranks:
            interface.checks = _refusal(f"{names[0]}.dim() not in {tuple(ranks)}", wanted)
    elif check_ranks:
        interface.checks = _rank_checks([(name, x) for name, x, _ in tensors if name not in free])
        for name in free:
            interface.checks += _refusal(f"{name}.dim() < 2", "a batch")
    if free:
        interface.description.append(f"The samples of {listed(free)} may have any shape.")
    return interface


def _is_only_reshaped(program: Program, x: Variable) -> bool:
    """Whether every layer that reads this batch goes by its count alone, as `nn.View(784)` does."""

    def goes_by_count(shim: Shim | None) -> bool:
        if isinstance(shim, View):
            return shim.sample_rank is None or -1 not in shim.shape
        return isinstance(shim, Reshape)

    readers = [statement.shim for statement in program.body.statements() if x in statement.reads()]
    is_batch = x.shape is not None and len(x.shape) > 1
    is_returned = x in variables(program.result)
    return is_batch and bool(readers) and not is_returned and all(map(goes_by_count, readers))


def _variadic(example: ExampleInput, check_ranks: bool, first_id: int) -> Interface:
    """The list is only ever used whole, so it may have any length."""
    interface = Interface(["inputs"], "*inputs: Tensor")
    tensors = list(_tensors("inputs", example.value, example.hint))
    ranks = {tensor.dim() for _, tensor, _ in tensors}
    if check_ranks and len(ranks) == 1 and all(isinstance(x, Tensor) for x in example.value):
        [rank] = ranks
        interface.checks = _refusal(f"any(x.dim() != {rank} for x in inputs)", f"{rank}-D inputs")
    elif check_ranks:
        interface.checks = _rank_checks([(name, tensor) for name, tensor, _ in tensors])
    alike = len({tensor.shape for _, tensor, _ in tensors}) == 1
    shown = [("(each of any number)", *tensors[0][1:])] if alike else tensors
    interface.description = _describe(shown, first_id)
    return interface


def name_arguments(interface: Interface, names: Sequence[str], example: ExampleInput) -> None:
    """For a plain function, whose list of inputs is that of its arguments."""
    pairs = list(zip(names, example.value, strict=True))
    interface.signature = ", ".join(f"{name}: {_annotation(x)}" for name, x in pairs)
    interface.checks = [f"inputs = [{', '.join(names)}]"]
    interface.description = _describe([t for name, x in pairs for t in _tensors(name, x, None)], 1)


def _input_name(variable: Variable, hint: InputHint, reserved: set[str]) -> str:
    if variable.name:
        return identifier(variable.name, reserved)
    return "ids" if isinstance(hint, Expected) and hint.ids else "x"


def _annotation(value: Value) -> str:
    return (
        "Sequence[Tensor]"
        if is_table(value)
        else "Tensor"
        if isinstance(value, Tensor)
        else "float"
    )


def _tensors(name: str, value: Value, hint: InputHint) -> Iterator[tuple[str, Tensor, InputHint]]:
    if isinstance(value, Tensor):
        yield name, value, hint
    elif is_table(value):
        for index, item in enumerate(value):
            yield from _tensors(f"{name}[{index}]", item, item_of(hint, index))


def _rank_checks(tensors: list[tuple[str, Tensor]]) -> list[str]:
    ranks = [tensor.dim() for _, tensor in tensors]
    if len(tensors) == 1:
        return _refusal(f"{tensors[0][0]}.dim() != {ranks[0]}", f"a {ranks[0]}-D input")
    if not tensors:
        return []
    test = f"[x.dim() for x in ({', '.join(name for name, _ in tensors)})] != {ranks}"
    return _refusal(test, f"{ranks[0]}-D inputs" if len(set(ranks)) == 1 else f"ranks {ranks}")


def _refusal(test: str, wanted: str) -> list[str]:
    return [f"if {test}:", f'    raise ValueError("expected {wanted}: check the batch axis")']


def _describe(tensors: list[tuple[str, Tensor, InputHint]], first_id: int) -> list[str]:
    described = []
    for name, tensor, hint in tensors[:MAX_DESCRIBED_INPUTS]:
        kind = f"{type_name(tensor.dtype)} tensor"
        if isinstance(hint, Expected) and hint.ids:
            kind = f"tensor of ids from {first_id} to {hint.ids - 1 + first_id}"
        described.append((name, f"a {kind}, such as {tuple(tensor.shape)}"))
    lines = []
    for text, alike in itertools.groupby(described, key=lambda entry: entry[1]):
        names = [name for name, _ in alike]
        lines.append(f"{', '.join(names)}: {'each ' if names[1:] else ''}{text}")
    if len(tensors) > MAX_DESCRIBED_INPUTS:
        lines.append(f"and {len(tensors) - MAX_DESCRIBED_INPUTS} more")
    if len(tensors) == 1:
        return textwrap.wrap(f"Input {lines[0]}.", 88)
    return ["Inputs:", *(f"    {line}" for line in lines)] if lines else []
