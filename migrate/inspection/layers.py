"""The module tree of a Torch7 model, or of a pickled PyTorch one."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from torch import Tensor, nn

from migrate.errors import MigrateError
from migrate.inputs.examples import choose_example
from migrate.inputs.trial import trial_run
from migrate.loaders.describe import dimensions, type_name
from migrate.loaders.objects import PickledObject, TorchObject
from migrate.loaders.pytorch.state_dicts import own_parameters
from migrate.loaders.views import MAX_EXPANSION, check_size, is_expanded, view_identity
from migrate.lua.hosting import lua_notes
from migrate.plugins.field_roles import Role, parameters_of, roles
from migrate.shims.base import Shim
from migrate.shims.builder import Built, Placeholder, Problem, build_partially
from migrate.shims.lookup import modules_within
from migrate.support.text import listed, shortened


@dataclass
class LayerRow:
    path: str
    depth: int
    typename: str
    name: str | None = None
    # The shape of each of its own parameters.
    shapes: dict[str, list[int]] = field(default_factory=dict)
    # Its children's included, and tied ones counted once.
    parameters: int = 0
    output: str | None = None
    supported: bool = True
    # The path at which a layer that is used again first appeared.
    same_as: str | None = None


@dataclass
class Model:
    key: str
    kind: Literal["torch7", "pytorch"]
    layers: list[LayerRow]
    dtype: str | None
    outputs_cached: bool = False
    # The input for which output shapes were worked out, if the file has none cached.
    guessed_input: str | None = None
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def classes(self) -> dict[str, int]:
        return dict(Counter(layer.typename for layer in self.layers).most_common())


def lua_model(key: str, source: TorchObject, file: str) -> Model:
    _check_weights(source, file)
    built = build_partially(source, file)
    tree = _Tree(built)
    tree.add(built.model, "", 0)
    cached = any(layer.output for layer in tree.layers)
    dtype = type_name(built.dtype) if tree.layers[0].parameters else None
    model = Model(key, "torch7", tree.layers, dtype, cached, None, built.problems, built.notes)
    model.notes += lua_notes(built.model)
    if not cached and not built.problems:
        model.guessed_input = _trace_outputs(built, tree, file)
    return model


def _trace_outputs(built: Built, tree: "_Tree", file: str) -> str | None:
    """Fill in the outputs from a run on shapes alone, and return that run's input."""
    example = choose_example(built, file)
    if example is None or not example.rank_is_known:
        return None

    def note(shim: Shim, _: Any, output: Any) -> None:
        tree.first_rows[shim].output = tree.first_rows[shim].output or shape_text(output)

    for shim in tree.first_rows:
        shim.register_forward_hook(note)
    trial_run(built.model, example.value)
    return shape_text(example.value)


def pickled_model(key: str, modules: Iterable[tuple[tuple[str, ...], PickledObject]]) -> Model:
    layers: list[LayerRow] = []
    # The layers above the current one, each with the parameters that it has counted.
    above: list[tuple[LayerRow, set[Any]]] = []
    types = set()
    for path, module in modules:
        own = own_parameters(module)
        layers.append(LayerRow(".".join(path), len(path), module.typename, shapes=_shapes(own)))
        above = [entry for entry in above if entry[0].depth < len(path) or _wraps(entry[0], path)]
        above.append((layers[-1], set()))
        for tensor in own.values():
            types.add(type_name(tensor.dtype))
            for layer, counted in above:
                layer.parameters += 0 if view_identity(tensor) in counted else tensor.numel()
                counted.add(view_identity(tensor))
    return Model(key, "pytorch", layers, ", ".join(sorted(types)) or None)


def _wraps(layer: LayerRow, path: tuple[str, ...]) -> bool:
    """DataParallel and its module have one path."""
    return layer.path == ".".join(path)


def _check_weights(root: TorchObject, file: str) -> None:
    """To the builder an expanded weight is one more unsupported layer, but it is bad input."""
    weights, seen, pending = {}, {root}, [root]
    while pending:
        source = pending.pop()
        for name, role in roles(source).items():
            if role is Role.PARAMETER or (role is Role.BUFFER and name.startswith("running_")):
                if is_expanded(source[name]):
                    raise MigrateError(
                        f"{file}: refused, because {name!r} of its {shortened(source.typename)} is "
                        f"expanded (stride 0) to {source[name].numel():,} elements, and the "
                        f"limit is {MAX_EXPANSION:,} more than it stores. The likely cause is "
                        "`expand` in place of `repeatTensor`. Save a contiguous copy of it."
                    )
                weights[view_identity(source[name])] = source[name]
        children = {child for _, child in modules_within(source)} - seen
        seen |= children
        pending += children
    check_size(weights.values(), file)


class _Tree:
    def __init__(self, built: Built) -> None:
        self.layers: list[LayerRow] = []
        self._sources = built.sources
        self._shims = {source: shim for shim, source in built.sources.items()}
        self.first_rows: dict[Shim, LayerRow] = {}
        self._sizes: dict[Shim, dict[Any, int]] = {}

    def add(self, shim: Shim, path: str, depth: int) -> dict[Any, int]:
        """Add the layer and those in it. Return the size of each parameter among them."""
        source, supported = self._sources[shim], not isinstance(shim, Placeholder)
        own = _own_parameters(shim, self._sources) if supported else parameters_of(source)
        output = shape_text(source.get("output"))
        layer = LayerRow(path, depth, source.typename, shim.origin.name, _shapes(own), 0, output)
        layer.supported = supported
        self.layers.append(layer)
        if shim in self.first_rows:
            layer.same_as, sizes = self.first_rows[shim].path, self._sizes[shim]
        else:
            sizes = {view_identity(tensor): tensor.numel() for tensor in own.values()}
            # Noted first, since a layer inside may refer back to this one.
            self.first_rows[shim], self._sizes[shim] = layer, {}
            for step, child in self._children(shim):
                sizes |= self.add(child, f"{path}.{step}" if path else step, depth + 1)
            self._sizes[shim] = sizes
        layer.parameters = sum(sizes.values())
        return sizes

    def _children(self, shim: Shim) -> Iterator[tuple[str, Shim]]:
        if isinstance(shim, Placeholder):
            within = modules_within(self._sources[shim])
            yield from ((step, self._shims[item]) for step, item in within if item in self._shims)
            return
        prefix = f"{shim.origin.path}." if shim.origin.path else ""
        steps = set()
        for position, child in enumerate(_built_within(shim, self._sources), 1):
            # The origin of a layer that is used again tells only its first place.
            step = child.origin.path.removeprefix(prefix)
            is_first = child not in self.first_rows and step not in steps
            steps.add(step)
            yield (
                step if is_first and child.origin.path.startswith(prefix) else str(position),
                child,
            )


def _parts(module: nn.Module) -> list[tuple[str, nn.Module]]:
    """`named_children` would leave out a child that is used twice."""
    return [(name, part) for name, part in module._modules.items() if part is not None]


def _built_within(module: nn.Module, sources: dict[Shim, TorchObject]) -> Iterator[Shim]:
    for _, part in _parts(module):
        if isinstance(part, Shim) and part in sources:
            yield part
        else:
            yield from _built_within(part, sources)


def _own_parameters(module: nn.Module, sources: dict[Shim, TorchObject]) -> dict[str, Tensor]:
    own: dict[str, Tensor] = dict(module.named_parameters(recurse=False))
    for prefix, part in _parts(module):
        if part not in sources:
            inner = _own_parameters(part, sources)
            own |= {f"{prefix}.{name}": tensor for name, tensor in inner.items()}
    return own


def _shapes(tensors: dict[str, Tensor]) -> dict[str, list[int]]:
    return {name: list(tensor.shape) for name, tensor in tensors.items()}


def shape_text(value: Any, depth: int = 0) -> str | None:
    """The shapes in a tensor or a table of them, or None if it holds nothing."""
    if isinstance(value, Tensor):
        return dimensions(value.shape) if value.numel() else None
    if not isinstance(value, list | tuple) or depth > 2:
        return None
    parts = [shape_text(item, depth + 1) for item in value[:5]]
    names = [part or "?" for part in parts] + ["?"] * (len(value) - len(parts))
    return f"{{{listed(names)}}}" if any(parts) else None
