"""Holds the shims to the outputs that Torch7 left in a file saved without `clearState()`.

Each layer is fed the cached output of the one before. A match is good evidence. A mismatch proves
little, since weights are updated, buffers are reused and modes change after a pass.
"""

import operator
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from migrate.inputs.meta import ShapesOnly, on_meta
from migrate.inputs.trial import INPUT_ERRORS
from migrate.numerics.compare import compare
from migrate.numerics.tolerances import CACHE_CONTRADICTION
from migrate.parity.capture.intercept import intercepted
from migrate.parity.capture.runner import temporary_state
from migrate.shims.aliasing import Container
from migrate.shims.base import Criterion, Shim
from migrate.shims.builder import Built
from migrate.shims.values import Value, leaves, mapped

# Of a cache with more elements than this, only the first samples are replayed.
_MAX_ELEMENTS = 1 << 24
_SAMPLES = 2
_MAX_TENSORS = 1000
_UNDONE_BY_BACKWARD = ("nn.AddConstant", "nn.MulConstant")


@dataclass(frozen=True)
class CachedEvidence:
    # Counts of layers.
    confirmed: int
    total: int
    # The largest relative error among the confirmed.
    error: float
    # Layers whose mismatch nothing innocent explains.
    contradicted: list[str]
    # Layers that differ, but whose weights or buffers may have changed after the pass.
    not_confirmed: list[str]
    # Layers whose input or output the file lacks.
    untested: list[str]
    # Those of the last two kinds that have weights.
    open_with_weights: list[str]

    @property
    def is_conclusive(self) -> bool:
        """Activations agree whatever the weights are, so they alone verify nothing."""
        return bool(self.confirmed) and not (self.contradicted or self.open_with_weights)

    def counts(self) -> str:
        kinds = {"contradicted": self.contradicted, "untested": self.untested}
        if self.not_confirmed:
            kinds = {"not confirmed": self.not_confirmed} | kinds
        others = (f"{len(layers)} {kind}" for kind, layers in kinds.items())
        return ", ".join([f"{self.confirmed} confirmed", *others])


def check_cached(built: Built) -> CachedEvidence | None:
    """What the file's cached outputs say of the shims, or None if they say nothing."""
    if isinstance(built.model, Criterion):
        return None
    cache = _Cache(built)
    if not cache.outputs:
        return None
    # The saved mode need not be that of the last pass.
    replays = [_Replay(cache, train=False).run()]
    if any(map(_depends_on_mode, cache.layers - replays[0].errors.keys())):
        replays.append(_Replay(cache, train=True).run())
    errors = {shim: error for replay in reversed(replays) for shim, error in replay.errors.items()}
    contradicted = [
        shim
        for shim in replays[0].contradicted
        if all(shim in replay.contradicted for replay in replays)
    ]
    confirmed = [error for shim, error in errors.items() if shim in cache.layers]
    rest = [s for s in cache.calls if s in cache.layers and not (s in errors or s in contradicted)]
    differing = [shim for shim in rest if any(shim in replay.differing for replay in replays)]
    if not (confirmed or contradicted):
        return None
    return CachedEvidence(
        len(confirmed),
        len(cache.layers),
        max(confirmed, default=0),
        contradicted=_names(contradicted),
        not_confirmed=_names(differing),
        untested=_names([shim for shim in rest if shim not in differing]),
        open_with_weights=_names([shim for shim in rest if shim.state_dict()]),
    )


def _names(shims: list[Shim]) -> list[str]:
    return [str(shim.origin) for shim in shims]


class _Cache:
    """The outputs in the file, and which of them nothing has overwritten since."""

    def __init__(self, built: Built) -> None:
        self.built = built
        self.order = list(_finishing_order(built.model))
        self.layers = {shim for shim in self.order if not isinstance(shim, Container)}
        self.calls = Counter(self.order)
        found = {shim: self.field(shim, "output") for shim in self.calls}
        self.outputs = {shim: value for shim, value in found.items() if value is not None}
        self.last_write = {
            _storage(tensor): position
            for position, shim in enumerate(self.order)
            if shim in self.layers and shim.sharing in ("copies", "overwrites")
            for tensor in leaves(self.outputs.get(shim, []))
        }
        # Scripts and criteria mask or rescale the model's output in place.
        self.unreliable = set(map(_storage, leaves(self.outputs.get(built.model, []))))
        owners = [shim for shim in self.layers & self.outputs.keys() if shim.sharing == "copies"]
        owned = Counter(_storage(x) for shim in owners for x in leaves(self.outputs[shim]))
        self.unreliable |= {storage for storage, count in owned.items() if count > 1}
        tensors = list(leaves(list(self.outputs.values())))
        self.batch = None
        if sum(map(torch.numel, tensors)) > _MAX_ELEMENTS:
            [(self.batch, _)] = Counter(map(len, tensors)).most_common(1)

    def field(self, shim: Shim, *steps: str | int) -> Value:
        """The tensor or list of tensors there, or None."""
        value: Any = self.built.sources.get(shim)
        try:
            for step in steps:
                value = value[step]
        except (LookupError, TypeError):
            return None
        items = value if isinstance(value, list) else [value]
        return value if 0 < len(items) <= _MAX_TENSORS and all(map(_is_filled, items)) else None

    def survives(self, shim: Shim, position: int) -> bool:
        tensors = leaves(self.outputs[shim])
        return all(self.last_write.get(_storage(tensor), 0) <= position for tensor in tensors)

    def is_reliable(self, shim: Shim) -> bool:
        """Whether the buffer is this layer's alone, and was written once."""
        storages = map(_storage, leaves(self.outputs[shim]))
        return self.calls[shim] == 1 and self.unreliable.isdisjoint(storages)

    def loaded(self, value: Value) -> Value:
        def load(tensor: Tensor) -> Tensor:
            tensor = tensor[:_SAMPLES] if len(tensor) == self.batch else tensor
            return tensor.to(self.built.dtype if tensor.is_floating_point() else None, copy=True)

        return mapped(load, value)


@dataclass(frozen=True)
class _Basis:
    """What a tensor rests on. One without a basis is unknown."""

    # The layers that ran since the last cached value, whose own outputs were overwritten.
    pending: frozenset[Shim] = frozenset()
    # False if the cached value may have changed after the pass.
    is_sound: bool = True


class _Rejected(Exception):
    """A container cannot run on what the file has cached."""


class _Replay:
    def __init__(self, cache: _Cache, train: bool) -> None:
        self.cache = cache
        self.train = train
        self.errors: dict[Shim, float] = {}
        self.contradicted: list[Shim] = []
        self.differing: set[Shim] = set()
        # By storage, so that views inherit it.
        self.bases = WeakIdKeyDictionary()
        self.child_bases: list[list[_Basis | None]] = [[]]
        self.position = -1
        self.depth = 0
        self.in_layer = False

    def run(self) -> "_Replay":
        model = self.cache.built.model
        # Where a container rejects the cached data, what was confirmed so far stands.
        with temporary_state(model, self.train), torch.no_grad(), suppress(_Rejected):
            x = self.cache.field(model, "innode", "data", "input", 0)
            if x is None:
                x = mapped(lambda _: torch.empty(0), model.expects(None))
            else:
                x = self.resting_on(self.cache.loaded(x), _Basis(is_sound=False))
            with intercepted(self.cache.calls, self.visit):
                model(x)
        return self

    def visit(self, shim: Any, run: Callable[..., Value], args: Any, kwargs: Any) -> Value:
        if self.in_layer:
            return run(*args, **kwargs)
        self.depth += 1
        y = self.visit_shim(shim, run, args, kwargs)
        self.depth -= 1
        return y

    def run_container(self, run: Callable[..., Value], args: Any, kwargs: Any) -> Value:
        depth = self.depth
        try:
            return run(*args, **kwargs)
        except INPUT_ERRORS as error:
            # An error from the visit of a child is not the container's, but a bug in this file.
            if self.depth > depth:
                raise
            raise _Rejected from error

    def visit_shim(self, shim: Any, run: Callable[..., Value], args: Any, kwargs: Any) -> Value:
        if isinstance(shim, Container):
            self.child_bases.append([])
            y = self.run_container(run, args, kwargs)
            basis = _merged(self.child_bases.pop())
            self.position += 1
            # A container that joins its children's outputs is a layer too.
            if isinstance(y, Tensor) and y.untyped_storage() not in self.bases:
                y = self.settle(shim, y if basis else None, basis)
        else:
            self.position += 1
            basis = self.basis_of(args[0])
            y = self.settle(shim, self.compute(shim, run, args[0]) if basis else None, basis)
        self.child_bases[-1].append(self.basis_of(y))
        return y

    def compute(self, shim: Shim, run: Callable[..., Value], x: Value) -> Value:
        """The layer's output, or None if it rejects the cached data."""
        if self.train and "Dropout" in shim.origin.typename:
            if (noise := self.cache.field(shim, "noise")) is None:
                return None
            run = partial(operator.mul, self.cache.loaded(noise))
        self.in_layer = True
        try:
            if shim not in self.cache.outputs and self.is_vast(run, x):
                return None
            return run(x)
        except INPUT_ERRORS:
            return None
        finally:
            self.in_layer = False

    @staticmethod
    def is_vast(run: Callable[..., Value], x: Value) -> bool:
        with ShapesOnly():
            return sum(map(torch.numel, leaves(run(on_meta(x))))) > _MAX_ELEMENTS

    def settle(self, shim: Shim, y: Value, basis: _Basis | None) -> Value:
        """Judge the computed `y`, which is None if unknown, and choose what to hand on."""
        cache = self.cache
        if basis is not None and y is not None:
            basis = _Basis(basis.pending | {shim}, basis.is_sound)
        else:
            basis = None
        if shim not in cache.outputs:
            return self.resting_on(y if basis else torch.empty(0), basis)
        cached = cache.loaded(cache.outputs[shim])
        if not cache.survives(shim, self.position):
            return self.resting_on(mapped(torch.clone, y) if basis else cached, basis)
        matches = basis is not None and self.judge(shim, y, cached, basis)
        was_computed = all(tensor.any() for tensor in leaves(cached))
        is_own = shim.sharing == "copies" and cache.is_reliable(shim) and was_computed
        return self.resting_on(cached, _Basis(is_sound=matches or is_own))

    def judge(self, shim: Shim, y: Value, cached: Value, basis: _Basis) -> bool:
        saved = list(leaves(self.cache.outputs[shim]))
        got, wanted = list(leaves(y)), list(leaves(cached))
        if len(got) != len(wanted) or not all(x.any() and x.isfinite().all() for x in wanted):
            return False
        triples = zip(saved, wanted, got, strict=True)
        differences = [compare(old.to(x.dtype), new) for x, old, new in triples]
        error = max(difference.error for difference in differences)
        if all(difference.ok for difference in differences):
            self.errors |= dict.fromkeys(basis.pending, error)
            return True
        self.differing |= basis.pending
        # Old constructors preallocate vectors, and a cut batch has other statistics.
        is_telling = basis.is_sound and self.cache.batch is None and wanted[0].dim() > 1
        if (
            is_telling
            and error > CACHE_CONTRADICTION
            and not any(map(self.is_excused, basis.pending))
        ):
            self.contradicted.append(shim)
        return False

    def is_excused(self, shim: Shim) -> bool:
        if shim not in self.cache.outputs or not self.cache.is_reliable(shim):
            return True
        if isinstance(shim, Container):
            return False
        is_view = shim.sharing in ("views", "slices")
        has_state = bool(shim._modules) or type(shim).forget is not Shim.forget
        # Their in-place backward pass turns the buffer back into their input.
        is_undone = shim.sharing == "overwrites" and shim.origin.typename in _UNDONE_BY_BACKWARD
        return is_view or is_undone or has_state or bool(shim._parameters) or _depends_on_mode(shim)

    def basis_of(self, value: Value) -> _Basis | None:
        tensors = [item for item in leaves(value) if isinstance(item, Tensor)]
        return _merged([self.bases.get(tensor.untyped_storage()) for tensor in tensors])

    def resting_on(self, value: Value, basis: _Basis | None) -> Value:
        for item in leaves(value):
            if isinstance(item, Tensor):
                self.bases[item.untyped_storage()] = basis
        return value


def _merged(bases: list[_Basis | None]) -> _Basis | None:
    known = [basis for basis in bases if basis is not None]
    if not known or len(known) < len(bases):
        return None
    pending = frozenset[Shim]().union(*(basis.pending for basis in known))
    return _Basis(pending, all(basis.is_sound for basis in known))


def _finishing_order(module: nn.Module) -> Iterator[Shim]:
    if isinstance(module, Container):
        for child in module:
            yield from _finishing_order(child)
    if isinstance(module, Shim):
        yield module


def _depends_on_mode(shim: Shim) -> bool:
    return any(getattr(module, "samples", False) or module._buffers for module in shim.modules())


def _is_filled(value: Any) -> bool:
    """An expanded tensor could be of any size, however small the file."""
    if not isinstance(value, Tensor) or not value.dim():
        return False
    return 0 < value.numel() * value.element_size() <= value.untyped_storage().nbytes()


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
