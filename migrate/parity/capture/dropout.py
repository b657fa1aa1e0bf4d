"""Gives both sides the same dropout masks, whatever their devices and the order of their layers."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from migrate.parity.capture.fingerprints import sketch_distances, sketch_of
from migrate.parity.capture.store import TensorStore
from migrate.parity.capture.trace import Mask

# How many trailing axes share one draw.
_SHARED_AXES: dict[Any, int] = {F.dropout: 0, F.dropout1d: 1, F.dropout2d: 2, F.dropout3d: 3}


class _Dropouts(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Iterable[type],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func in _SHARED_AXES and kwargs["training"] and 0 < kwargs["p"] < 1:
            x, p = args[0], kwargs["p"]
            axes = x.dim() - 2 if func is F.dropout2d else _SHARED_AXES[func]
            draws = (..., *[slice(1)] * axes)
            if (kept := self.kept(x, p, draws)) is not None:
                factors = kept.to(x) / (1 - p)
                return x.mul_(factors) if kwargs["inplace"] else x * factors
        return func(*args, **kwargs)

    def kept(self, x: Tensor, p: float, draws: Any) -> Tensor | None:
        """A mask of the shape of `x[draws]`."""
        raise NotImplementedError


class DrawingMasks(_Dropouts):
    """Draws the old side's masks and keeps them."""

    def __init__(self, store: TensorStore) -> None:
        super().__init__()
        self.masks: list[Mask] = []
        self._store = store
        self._generator = torch.Generator().manual_seed(0)

    def kept(self, x: Tensor, p: float, draws: Any) -> Tensor:
        kept = torch.rand(x[draws].shape, generator=self._generator) >= p
        self.masks.append(Mask(self._store.keep(x), self._store.keep(kept.expand(x.shape))))
        return kept


class ReusingMasks(_Dropouts):
    """Gives each dropout the unused mask that was drawn for the most similar input."""

    def __init__(self, masks: list[Mask]) -> None:
        super().__init__()
        self.unused = list(masks)

    def kept(self, x: Tensor, p: float, draws: Any) -> Tensor | None:
        fitting = [mask for mask in self.unused if mask.kept.shape.numel() == x.numel()]
        if not fitting:
            return None
        sketches = torch.stack([mask.input.sketch for mask in fitting])
        mask = fitting[int(sketch_distances(sketches, sketch_of(x)).argmin())]
        self.unused.remove(mask)
        return mask.kept.load().reshape(x.shape)[draws]
