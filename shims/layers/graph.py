"""nngraph's gModule."""

from collections.abc import Iterable
from typing import Any

from torch import nn

from migrate.shims.aliasing import Container, Memory
from migrate.shims.base import Shim
from migrate.shims.fields import Fields, Unsupported, as_list
from migrate.shims.input_hints import InputHint, item_of, merged
from migrate.shims.layers.containers import expected_by
from migrate.shims.registry import register
from migrate.shims.values import Value, is_table

# (action, number, arguments). The action is "call" (the child with that number), "select" (that
# item), "split" (check for that many items) or "pass". Arguments are earlier steps, from 1;
# 0 is the graph's input.
Step = tuple[str, int, tuple[int, ...]]

MAX_SPLIT = 10_000


@register("nn.gModule")
class Graph(Container):
    """Runs its steps in order. One argument is passed bare, and several as a list."""

    def __init__(self, layers: Iterable[nn.Module], steps: list[Step]) -> None:
        super().__init__(layers)
        self.steps = steps
        self.last_reader = {source: i for i, step in enumerate(steps, 1) for source in step[2]}

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        entry = lua.raw("innode")
        inputs = lua.integer("nInputs", len(as_list(entry["children"])))
        layers: list[Shim] = []
        steps: list[Step] = []
        # Forward and backward nodes are different objects, so a node is known by its data.
        position: dict[int, int] = {}
        for node in as_list(lua.raw("forwardnodes")):
            data = node["data"]
            if data is entry["data"]:
                steps.append(("split", _count(inputs), (0,)) if inputs > 1 else ("pass", 0, (0,)))
            else:
                sources = tuple(position[id(source)] for source in as_list(data["mapindex"]))
                steps.append((*_action(data, layers, lua), sources))
            position[id(data)] = len(steps)
        steps.append(("pass", 0, (position[id(lua.raw("outnode")["data"])],)))
        return cls(layers, steps)

    def compute(self, x: Value, memory: Memory) -> Value:
        layers, values = list(self), {0: x}
        for index, (action, number, sources) in enumerate(self.steps, 1):
            if len(sources) == 1:
                x = values[sources[0]]
            else:
                x = memory.kept_list(self, [values[i] for i in sources], index)
            if action == "call":
                x = memory.run(layers[number], x)
            elif action == "select":
                x = x[number]
            elif action == "split" and not (is_table(x) and len(x) == number):
                raise ValueError(f"the graph expects a list of {number} values")
            values[index] = x
            for source in sources:
                if self.last_reader[source] == index:
                    values.pop(source, None)
        return x

    def expects(self, after: InputHint) -> InputHint:
        layers = list(self)
        hints: list[InputHint] = [*[None] * len(self.steps), after]
        for index, (action, number, sources) in reversed(list(enumerate(self.steps, 1))):
            hint = hints[index]
            if action == "call":
                hint = expected_by(layers[number], hint)
            elif action == "select":
                hint = [*[None] * number, hint]
            elif action == "split":
                hint = [item_of(hint, i) for i in range(number)]
            for i, source in enumerate(sources):
                # A layer that takes any number of inputs asks for two that are alike.
                share = hint if len(sources) == 1 else item_of(hint, i) or item_of(hint, 0)
                hints[source] = merged(share, hints[source])
        return hints[0]


def _action(data: dict[str, Any], layers: list[Shim], lua: Fields) -> tuple[str, int]:
    if data.get("module") is not None:
        name = (data.get("annotations") or {}).get("name")
        layers.append(lua.build(data["module"], str(len(layers) + 1), name))
        return "call", len(layers) - 1
    if data.get("selectindex"):
        return "select", _count(data["selectindex"]) - 1
    if data.get("nSplitOutputs"):
        return "split", _count(data["nSplitOutputs"])
    return "pass", 0


def _count(value: Any) -> int:
    if not 1 <= value <= MAX_SPLIT:
        raise Unsupported(f"a node splits {value} ways")
    return int(value)
