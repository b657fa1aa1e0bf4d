"""Writes the methods that a step network gets beside `forward`: its zero state, and a loop."""

from migrate.conversion.ir.nodes import Operand, Program, Variable, variables
from migrate.conversion.passes.names import numbered
from migrate.conversion.passes.simplify import list_items

_STATE = "tuple[Tensor, ...]"


def step_methods(program: Program, names: list[str]) -> list[list[str]]:
    """`names` are those of the parameters of `forward`. Each method is a list of lines."""
    items = list_items(program)

    def spread(x: Variable) -> Operand:
        return [spread(s.targets[0]) for s in items[x].values()] if x in items else x

    arguments = [spread(parameter) for parameter in program.parameters]
    states = [x for x in variables(arguments) if x in program.states]
    is_whole = all(
        len(found) == table.length for table, found in items.items() if table in program.parameters
    )
    others = [x for x in variables(arguments) if x not in program.states]
    if not (states and is_whole and len(states) == len(program.states)):
        return []
    # A convolutional cell's state has the size of the image, which is not known here.
    if any(len(x.shape or ()) != 2 for x in states):
        return []
    called = dict(zip(program.parameters, names, strict=True))
    called |= {x: x.name for x in states if x not in called}
    methods = [_zero_state(states, called)]
    outputs = [y for y in variables(program.result) if y not in program.states.values()]
    has_batches = all(
        x.shape and x.shape[0] == (states[0].shape or ())[0] for x in others + outputs
    )
    # An output that has the shape of a further input may be meant to be fed back, as in a decoder.
    may_feed_back = len(others) > 1 and any(x.shape == y.shape for x in others for y in outputs)
    if others and has_batches and not may_feed_back and all(x in called for x in others):
        methods.append(_unroll(program, arguments, states, outputs, called))
    return methods


def _zero_state(states: list[Variable], called: dict[Variable, str]) -> list[str]:
    widths = tuple((x.shape or ())[1] for x in states)
    each = f"zeros(batch_size, size) for size in {widths}"
    if len(set(widths)) == 1:
        each = f"zeros(batch_size, {widths[0]}) for _ in range({len(widths)})"
    return [
        f"def zero_state(self, batch_size: int) -> {_STATE}:",
        f'"""The state before the first step: {", ".join(called[x] for x in states)}."""',
        "zeros = next(self.parameters()).new_zeros",
        f"return tuple({each})" if len(widths) > 1 else f"return (zeros(batch_size, {widths[0]}),)",
    ]


def _unroll(
    program: Program,
    arguments: list[Operand],
    states: list[Variable],
    outputs: list[Variable],
    called: dict[Variable, str],
) -> list[str]:
    inputs = [x for x in variables(arguments) if x not in states]
    free = ["state", "outputs", "t", *["output"] * len(outputs)]
    state, collected, t, *results = numbered(free, called.values())
    given = called | {x: f"{called[x]}[:, {t}]" for x in inputs}
    taken = dict(zip(outputs, results, strict=True))
    taken |= {new: called[old] for old, new in program.states.items()}
    # An encoder gives nothing but its state. Its output is the top layer's h.
    top = [old for old in program.states if old.name[:1] != "c"][-1:] or states[-1:]
    results = results or [called[top[0]]]
    first, whole = called[inputs[0]], _text(states, called)
    output, stacked, kind = results[0], f"torch.stack({collected}, dim=1)", "Tensor"
    if len(results) > 1:
        output = f"({', '.join(results)})"
        stacked, kind = f"[torch.stack(y, dim=1) for y in zip(*{collected})]", "list[Tensor]"
    typed = "".join(f"{called[x]}: Tensor, " for x in inputs)
    return [
        f"def unroll(self, {typed}{state}: {_STATE} = ()) -> tuple[{kind}, {_STATE}]:",
        '"""Step along axis 1 of each input. Return all outputs, and the last state."""',
        f"{_bare(whole)} = {state} or self.zero_state(len({first}))",
        f"{collected} = []",
        f"for {t} in range({first}.size(1)):",
        f"    {_bare(_text(program.result, taken))} = self{_text(arguments, given)}",
        f"    {collected}.append({output})",
        f"return {stacked}, {whole}",
    ]


def _text(operand: Operand, names: dict[Variable, str]) -> str:
    if isinstance(operand, Variable):
        return names[operand]
    items = [_text(item, names) for item in operand]
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def _bare(text: str) -> str:
    """The target of an assignment needs no brackets."""
    return text[1:-1] if text.startswith("(") and not text.endswith(",)") else text
