"""Torch7's aliasing, without changing any tensor.

In Torch7 an in-place layer changes what sibling branches see. A module that runs twice has one
`output`, so whoever holds its earlier result, or a view of it, finds the later one. Real mutation
would break autograd, so layers are pure and containers run them through a `Memory`, which swaps
each outdated tensor for its successor. The converter's symbolic values pass through the same code,
so generated code needs no aliasing at all.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from torch import Tensor, nn

from migrate.shims.base import Inline
from migrate.shims.storages import SCRAMBLED, Aliases, Cut, Order, Part, Place, Storage
from migrate.shims.values import Table, Value, is_table, leaves, mapped


def with_sharing(layer: nn.Module, sharing: str, buffering: str = "keeps") -> nn.Module:
    """Tell `Memory` how this layer's output related to its input and to its last, in Torch7."""
    vars(layer).update(sharing=sharing, buffering=buffering)
    return layer


def reused_within(model: nn.Module) -> dict[int, nn.Module]:
    """The modules that the containers of `model` run more than once in a pass, by their ids."""
    seen: set[int] = set()
    reused: dict[int, nn.Module] = {}
    pending = [model]
    while pending:
        layer = pending.pop()
        if id(layer) in seen:
            reused[id(layer)] = layer
        seen.add(id(layer))
        if isinstance(layer, Container):
            pending.extend(layer)
    return reused


def slice_again(layer: nn.Module, index: int, base: Tensor) -> Tensor:
    """Slice `index` of those that `layer` makes. It is no call of the layer, so no hook sees it."""
    part: Tensor = list(leaves(type(layer).forward(layer, base)))[index]
    return part


def holds(table: Value, inner: Table) -> bool:
    """Whether `inner` is this very list, or one nested in it."""
    return table is inner or (is_table(table) and any(holds(item, inner) for item in table))


class Memory:
    """Runs the layers of one forward pass, and follows what each did to memory in Torch7."""

    def __init__(self, model: nn.Module) -> None:
        self.reused = reused_within(model)
        self.aliases = Aliases(sizes_may_change=bool(self.reused))
        # What reused layers keep from call to call, by the layer's id and a position in it.
        self.storages: dict[tuple[int, int], Storage] = {}
        self.lists: dict[tuple[int, int], list[Value]] = {}

    def run(self, layer: nn.Module, x: Value) -> Value:
        x = self.current(x)
        if isinstance(layer, Container):
            return layer(x, self)
        y = layer(x)
        sharing = getattr(layer, "sharing", "copies")
        if sharing == "rewrites":
            return self.rewritten(layer, x, y[0], y[1])
        if (written := getattr(layer, "written", None)) is not None:
            # A layer that runs as Lua has just found out that it wrote into its input.
            return self.rewritten(layer, x, y, written)
        if sharing == "overwrites":
            return self.overwritten(layer, x, y)
        if sharing == "copies":
            first = x[0] if is_table(x) and len(x) else x
            return self.buffered(layer, y.view_as(y) if y is first and hasattr(y, "dim") else y)
        if is_table(x) or getattr(layer, "buffering", None) == "lists":
            return self.listed(layer, x, y)
        if not hasattr(x, "dim"):
            return y
        if sharing == "slices":
            return self.sliced(layer, x, y)
        return self.viewed(layer, x, y)

    def current(self, x: Value) -> Value:
        """What Torch7 would now find in `x`."""
        if not self.aliases.stale:
            return x
        if not is_table(x):
            return self.aliases.current(x)
        items = [self.current(item) for item in x]
        if all(new is old for new, old in zip(items, x, strict=True)):
            return x
        if any(x is kept for kept in self.lists.values()):
            x[:] = items
            return x
        return items

    def overwritten(self, layer: nn.Module, x: Value, y: Value) -> Value:
        """Note that `y` went over the (first) input."""
        first = x[0] if is_table(x) else x
        if not hasattr(first, "dim"):
            return y
        old = self.aliases.of(first)
        if is_table(x) and any(self.aliases.of(item).place is old.place for item in list(x)[2:]):
            raise ValueError("an in-place layer reads the tensor that it is overwriting")
        if y is not first:
            self.aliases.write(old.place, y)
            self.aliases.replace(old, y)
            self.aliases.add(y, old.place, old.owner)
        return self.kept(layer, y, old.place) if self.reused else y

    def rewritten(self, layer: nn.Module, x: Value, y: Value, after: Value) -> Value:
        """Note that the layer gave `y`, and left `after` in the memory of its input."""
        pairs = list(zip(leaves(x), leaves(after), strict=True))
        for old, new in pairs:
            if new is not old and hasattr(old, "dim"):
                alias = self.aliases.of(old)
                self.aliases.write(alias.place, new)
                self.aliases.replace(alias, new)
                self.aliases.add(new, alias.place, alias.owner)
        if getattr(layer, "returns_input", False):
            return self.kept(layer, y, self.aliases.of(pairs[0][1]).place)
        return self.buffered(layer, y)

    def viewed(self, layer: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        """Note that `y` is all of `x`, in the same or another shape."""
        buffering = getattr(layer, "buffering", "keeps")
        if buffering in ("passes", "casts") and y is x:
            return y
        old = self.aliases.of(x)
        if buffering == "passes":
            self.aliases.add(y, old.place, old.owner)
            return y
        is_shared: bool | None = True
        if buffering == "packs":
            is_shared = old.place.is_contiguous(x)
        elif buffering == "casts":
            # A symbolic value may stand for any type.
            is_shared = False if isinstance(x, Tensor) else None
        if is_shared is None:
            self.aliases.is_dynamic |= id(layer) in self.reused
            return self.kept(layer, y.view_as(y), old.place.within(Part(x, None, Cut())))
        if is_shared:
            return self.kept(layer, y, old.place)
        copy: Tensor = self.buffered(layer, y.view_as(y))
        return copy

    def sliced(self, layer: nn.Module, x: Tensor, y: Value) -> Value:
        """Note that `y` is a part of `x`, or a list of parts that do not overlap."""
        place, cut = self.aliases.of(x).place, Cut()
        if not is_table(y):
            return self.kept(layer, y, place.within(Part(x, partial(slice_again, layer, 0), cut)))
        place.storage.was_split = True
        for index, item in enumerate(y):
            self.aliases.add(item, place.within(Part(x, partial(slice_again, layer, index), cut)))
        return y

    def listed(self, layer: nn.Module, x: Table, y: Value) -> Value:
        """Note that `y` holds the tensors of the list `x`, or views of them in their order."""
        buffering = getattr(layer, "buffering", "keeps")
        if buffering == "passes":
            return y
        if buffering != "lists":
            for old, new in zip(leaves(x), leaves(y), strict=False):
                if new is old:
                    continue
                if getattr(layer, "sharing", None) == "slices":
                    self.part_of(old, new, None, Cut())
                else:
                    self.view_of(old, new)
        self.aliases.is_dynamic |= id(layer) in self.reused
        return self.kept_list(layer, y)

    def buffered(self, layer: nn.Module, y: Value) -> Value:
        """Note that `y` went into the layer's own memory."""
        buffering = getattr(layer, "buffering", "keeps")
        is_reused = id(layer) in self.reused and buffering != "allocates"
        if is_reused and buffering == "steps":
            self.aliases.is_dynamic, is_reused = True, not layer.training
        if is_reused and is_table(y):
            return self.buffered_list(layer, y)
        if not hasattr(y, "dim"):
            return y
        if buffering == "scrambles":
            if is_reused and (id(layer), 0) in self.storages:
                self.aliases.spoil(self.storages[id(layer), 0], SCRAMBLED)
            self.storages[id(layer), 0] = Storage(order=None)
            return self.noted(y, Place(self.storages[id(layer), 0]))
        if not is_reused and buffering != "transposes":
            return y
        order: Order = "transposed" if buffering == "transposes" else "rows"
        place = Place(self.storages.setdefault((id(layer), 0), Storage(order)))
        self.aliases.write(place, y)
        return self.kept(layer, y, place)

    def buffered_list(self, layer: nn.Module, y: Table) -> Value:
        """Note that each tensor of `y` went into the layer's buffer for its position."""
        self.aliases.is_dynamic = True
        y = mapped(lambda item: item.view_as(item), y)
        items = list(leaves(y))
        earlier = sum(1 for owner, _ in self.storages if owner == id(layer))
        is_aligned = earlier == len(items) and getattr(layer, "buffering", None) != "scrambles"
        for position in range(max(len(items), earlier)):
            place = Place(self.storages.setdefault((id(layer), position), Storage()))
            if is_aligned:
                self.aliases.write(place, items[position])
            else:
                # What is left of a list of another length depends on the class and the mode.
                self.aliases.spoil(place.storage, SCRAMBLED)
            if position < len(items):
                self.aliases.add(items[position], place)
        return y

    def kept(self, layer: nn.Module, y: Tensor, place: Place) -> Tensor:
        """`y` as the layer's `output`: one tensor, which each call points to its result."""
        if self.reused:
            # Tensors are told apart by identity, and the layer may have returned another's.
            y = y.view_as(y)
        if id(layer) in self.reused:
            for alias in list(self.aliases.known):
                if alias.owner == id(layer) and alias.tensor() is not None:
                    self.aliases.replace(alias, self.left_behind(layer, y, place))
        self.aliases.add(y, place, id(layer))
        return y

    def left_behind(self, layer: nn.Module, y: Tensor, place: Place) -> Tensor:
        """What the layer's earlier `output` holds once it has computed `y`.

        Some layers compute in it in a shape of their own, and then take a view as their `output`.
        """
        buffering = getattr(layer, "buffering", "keeps")
        if buffering == "flattens" and y.dim() > 2:
            y = y.flatten(0, -2)
        elif buffering == "batches" and y.dim() in (1, 3):
            y = y.unsqueeze(0)
        else:
            return y
        return self.noted(y, place)

    def noted(self, y: Tensor, place: Place) -> Tensor:
        """`y`, noted as lying in `place`."""
        self.aliases.add(y, place)
        return y

    def kept_list(self, layer: nn.Module, items: Table, position: int = 0) -> Table:
        """`items` in the one list that the layer fills on each call."""
        if id(layer) not in self.reused:
            return items
        kept = self.lists.setdefault((id(layer), position), [])
        if holds(items, kept):
            # Fed its own output, the list came to hold itself in Torch7.
            return items
        kept[:] = list(items)
        return kept

    def view_of(self, base: Tensor, view: Tensor) -> Tensor:
        """`view`, noted as all of `base` in another shape."""
        return self.noted(view, self.aliases.of(base).place)

    def part_of(
        self, base: Tensor, part: Tensor, take: Callable[[Tensor], Tensor] | None, cut: Cut
    ) -> Tensor:
        """`part`, noted as what `take` cuts from `base`."""
        return self.noted(part, self.aliases.of(base).place.within(Part(base, take, cut)))


class Container(Inline):
    """Runs child layers through a `Memory`. Children are indexed from 0."""

    def __init__(self, layers: Iterable[nn.Module]) -> None:
        super().__init__()
        for index, layer in enumerate(layers):
            self.add_module(str(index), layer)

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[nn.Module]:
        return iter([layer for layer in self._modules.values() if layer is not None])

    def __getitem__(self, index: int) -> nn.Module:
        return list(self)[index]

    def __setitem__(self, index: int, layer: nn.Module) -> None:
        self.add_module(list(self._modules)[index], layer)

    def forward(self, x: Value, memory: Memory | None = None) -> Value:
        memory = Memory(self) if memory is None else memory
        return memory.current(self.compute(x, memory))

    def compute(self, x: Value, memory: Memory) -> Value:
        raise NotImplementedError
