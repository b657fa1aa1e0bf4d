"""Works out what a recurrent cell computes, so that a standard one can become a stock module.

The rnn package builds its cells from dozens of table layers, or as a graph, and scripts edit them.
So the class name proves nothing. This runs the saved layers on names and gives a formula such as
`tanh(add(linear1(h),linear0(x)))`, in which the terms of sums and products are sorted.
`[0/4]` is the first of four equal parts.
"""

from typing import Any

from migrate.loaders.objects import TorchObject
from migrate.shims.fields import Unsupported, as_list
from migrate.shims.recurrent.inner import children_of, is_plain

# Several times what an LSTM needs. They bound the work on cells that are something else.
MAX_LAYERS = 400
MAX_FORMULA = 1000

_FUNCTIONS = {"nn.Sigmoid": "sigmoid", "nn.Tanh": "tanh"}
_FOLDS = {"nn.CAddTable": "add", "nn.CMulTable": "mul"}


class _Unknown(Exception):
    """The cell has a layer that no standard cell has."""


def formula_of(cell: TorchObject, names: list[str]) -> tuple[Any, list[TorchObject]]:
    """The cell's output for these inputs, or None, and the linear layers that it numbers."""
    reader = _Reader()
    try:
        return reader.run(cell, names), reader.linears
    except (_Unknown, Unsupported, AttributeError, LookupError, TypeError, ValueError):
        return None, []


class _Reader:
    def __init__(self) -> None:
        self.linears: list[TorchObject] = []
        self.layers_run = 0

    def run(self, layer: TorchObject, x: Any) -> Any:
        self.layers_run += 1
        if self.layers_run > MAX_LAYERS or not is_plain(layer, layer.typename):
            raise _Unknown
        if "modules" in layer or layer.typename == "nn.gModule":
            return self._container(layer, x)
        if layer.typename == "nn.Identity":
            return x
        if layer.get("inplace"):
            raise _Unknown
        return self._on_tensor(layer, x) if isinstance(x, str) else _on_table(layer, x)

    def _container(self, layer: TorchObject, x: Any) -> Any:
        children = children_of(layer)
        match layer.typename:
            case "nn.Sequential":
                for child in children:
                    x = self.run(child, x)
                return x
            case "nn.ConcatTable":
                return [self.run(child, x) for child in children]
            case "nn.ParallelTable" if isinstance(x, list):
                return [self.run(child, x[i]) for i, child in enumerate(children)]
            case "nn.gModule":
                return self._graph(layer, x)
        raise _Unknown

    def _graph(self, graph: TorchObject, x: Any) -> Any:
        values = {}
        for node in as_list(graph["forwardnodes"]):
            data = node["data"]
            if data is graph["innode"]["data"]:
                values[id(data)] = x
                continue
            given = [values[id(source)] for source in as_list(data["mapindex"])]
            value = given[0] if len(given) == 1 else given
            if data.get("module") is not None:
                value = self.run(data["module"], value)
            elif data.get("selectindex"):
                value = value[int(data["selectindex"]) - 1]
            values[id(data)] = value
        return values[id(graph["outnode"]["data"])]

    def _on_tensor(self, layer: TorchObject, x: str) -> Any:
        match layer.typename:
            case "nn.Sigmoid" | "nn.Tanh":
                return f"{_FUNCTIONS[layer.typename]}({x})"
            case "nn.Dropout" if layer["p"] == 0:
                return x
            case "nn.Linear" | "nn.LinearNoBias":
                self.linears.append(layer)
                return f"linear{len(self.linears) - 1}({x})"
            case "nn.SAdd" if layer["addend"] == -1 and layer["negate"] is True:
                return f"one_minus({x})"
            case "nn.Reshape" if len(layer["size"]) == 2 and layer.get("batchMode") is not False:
                return f"{int(layer['size'][0])} rows:{x}"
            case "nn.SplitTable" if x.startswith(("2 rows:", "4 rows:")) and _splits_rows(layer):
                rows, whole = x.split(" rows:", 1)
                return [f"{whole}[{row}/{rows}]" for row in range(int(rows))]
        raise _Unknown


def _on_table(layer: TorchObject, table: list[Any]) -> Any:
    match layer.typename:
        case "nn.SelectTable" if layer["index"] > 0:
            return table[int(layer["index"]) - 1]
        case "nn.NarrowTable" if layer["offset"] > 0 and layer["length"] > 0:
            return table[int(layer["offset"]) - 1 :][: int(layer["length"])]
        case "nn.FlattenTable" if len(table) < MAX_LAYERS:
            return _flattened(table, depth=3)
        case "nn.CAddTable" | "nn.CMulTable" if all(isinstance(term, str) for term in table):
            formula = f"{_FOLDS[layer.typename]}({','.join(sorted(table, key=_by_argument))})"
            if len(formula) <= MAX_FORMULA:
                return formula
    raise _Unknown


def _by_argument(term: str) -> str:
    """Sorts terms whatever the numbers of their linear layers."""
    return "".join(character for character in term if not character.isdigit())


def _flattened(table: list[Any], depth: int) -> list[str]:
    items: list[str] = []
    for item in table:
        if depth == 0 or len(items) > MAX_LAYERS:
            raise _Unknown
        items += [item] if isinstance(item, str) else _flattened(item, depth - 1)
    return items


def _splits_rows(split: TorchObject) -> bool:
    return (split["dimension"], split.get("nInputDims")) in ((1, 2), (2, None))
