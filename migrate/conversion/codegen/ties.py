"""Writes the lines of the constructor that tie weights."""

from torch import nn

from migrate.conversion.codegen.weights import WeightPlan, attribute_path

# Modules with fewer parameters than this are tied one by one.
MIN_LOOPED = 5


def tie_lines(weights: WeightPlan) -> list[str]:
    ties, lines = dict(weights.ties), []
    while ties:
        name, first = next(iter(ties.items()))
        copy, original = name.partition(".")[0], first.partition(".")[0]
        pairs = {n: original + n.removeprefix(copy) for n in _parameters(weights, copy)}
        is_twin = list(pairs.values()) == _parameters(weights, original) and name in pairs
        if is_twin and len(pairs) >= MIN_LOOPED and pairs.items() <= ties.items():
            # Had the running statistics been tied too, the two would be one module.
            lines += [
                f"for name, parameter in self.{original}.named_parameters():",
                '    layer, _, own_name = name.rpartition(".")',
                f"    setattr(self.{copy}.get_submodule(layer), own_name, parameter)",
            ]
        else:
            pairs = {name: first}
            lines.append(f"{attribute_path(name)} = {attribute_path(first)}")
        ties = {key: value for key, value in ties.items() if key not in pairs}
    return ["# Tied in the original.", *lines] if lines else []


def _parameters(weights: WeightPlan, module: str) -> list[str]:
    return [
        name
        for name, tensor in weights.state_dict.items()
        if name.startswith(f"{module}.") and isinstance(tensor, nn.Parameter)
    ]
