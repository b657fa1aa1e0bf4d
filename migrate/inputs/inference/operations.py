"""A tensor of symbolic shape, and what each torch function requires of shapes and makes of them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from typing import Any, TypeVar

import torch
from torch import Tensor

from migrate.inputs.inference.oddities import Oddity
from migrate.inputs.inference.problem import (
    Contradiction,
    Dim,
    Problem,
    Size,
    is_same,
    product,
    quotient,
)
from migrate.shims.values import is_table, leaves

Rule = TypeVar("Rule", bound=Callable[..., Any])
_RULES: dict[str, Callable[..., Any]] = {}


class NoRule(Exception):
    """The layer has to be measured instead."""


class Shaped:
    """What the shims get in place of a tensor."""

    def __init__(self, problem: Problem, shape: Iterable[Dim], dtype: torch.dtype) -> None:
        self.problem = problem
        # `shape` is this, with the sizes filled in that have since become known.
        self.declared = tuple(shape)
        self.dtype = dtype
        self.was_read = False

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _apply(func.__name__, *args, **kwargs or {})

    def __getattr__(self, name: str) -> Any:
        if name not in _RULES:
            raise AttributeError(name) if name.startswith("_") else NoRule
        return partial(_apply, name, self)

    @property
    def shape(self) -> tuple[Dim, ...]:
        self.was_read = True
        return tuple(map(self.problem.resolved, self.declared))

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        self.was_read = True
        return len(self.declared)

    def numel(self) -> Dim:
        return product(self.shape)

    def like(self, shape: Iterable[Dim], dtype: torch.dtype | None = None) -> Shaped:
        return Shaped(self.problem, shape, dtype or self.dtype)

    def with_size(self, dim: int, *sizes: Dim) -> Shaped:
        """With these sizes in the place of one axis."""
        dim = range(self.dim())[dim]
        return self.like([*self.shape[:dim], *sizes, *self.shape[dim + 1 :]])

    def __iter__(self) -> Iterator[Shaped]:
        return iter(_unbind(self))

    def __len__(self) -> int:
        return self.problem.fixed(self.size(0))

    def __bool__(self) -> bool:
        raise NoRule

    def __getitem__(self, index: Any) -> Any:
        return _index(self, *index if isinstance(index, tuple) else [index])


def _apply(name: str, /, *args: Any, **kwargs: Any) -> Any:
    name = name.strip("_")
    if name not in _RULES:
        raise NoRule
    problem = next(x for x in leaves([args, [*kwargs.values()]]) if isinstance(x, Shaped)).problem
    problem.budget.spend(0.3)

    def shaped(x: Any) -> Any:
        if isinstance(x, Tensor):
            return Shaped(problem, x.shape, x.dtype)
        return type(x)(map(shaped, x)) if type(x) in (list, tuple) else x

    return _RULES[name](*shaped(args), **{key: shaped(x) for key, x in kwargs.items()})


def _rule(names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


_OPERATORS = "add sub mul truediv pow radd rsub rmul rtruediv rpow neg lt le gt ge"
for _name in _OPERATORS.split():
    setattr(Shaped, f"__{_name}__", lambda *operands: _apply("add", *operands))


@_rule(f"{_OPERATORS} div rdiv where maximum minimum")
def _broadcast(*operands: Any) -> Shaped:
    tensors = [x for x in operands if isinstance(x, Shaped)]
    columns = itertools.zip_longest(*(reversed(x.shape) for x in tensors), fillvalue=1)
    equate = tensors[0].problem.equate
    sizes = [reduce(equate, [x for x in column if not is_same(x, 1)] or [1]) for column in columns]
    dtype = next((x.dtype for x in tensors if x.dtype.is_floating_point), None)
    return tensors[0].like(reversed(sizes), dtype)


@_rule(
    "relu relu6 leaky_relu rrelu elu threshold hardtanh hardshrink softshrink softplus softsign "
    "sigmoid logsigmoid log_sigmoid tanh exp log sqrt rsqrt square abs sign clamp softmax "
    "log_softmax softmin dropout dropout2d dropout3d normalize local_response_norm flip roll "
    "contiguous clone detach float double masked_fill zeros_like ones_like"
)
def _same_shape(x: Shaped, *_: Any, **__: Any) -> Shaped:
    return x.like(x.shape)


@_rule("long")
def _long(x: Shaped) -> Shaped:
    return x.like(x.shape, torch.long)


@_rule("to type_as")
def _to(x: Shaped, other: Any) -> Shaped:
    return x.like(x.shape, getattr(other, "dtype", other))


@_rule("batch_norm instance_norm prelu")
def _per_channel(x: Shaped, *args: Any, **kwargs: Any) -> Shaped:
    for vector in (*args, *kwargs.values()):
        if isinstance(vector, Shaped) and not is_same(vector.numel(), 1):
            x.problem.equate(x.size(1), vector.numel())
    return x.like(x.shape)


@_rule("linear")
def _linear(x: Shaped, weight: Shaped, bias: Any = None) -> Shaped:
    x.problem.equate(x.size(-1), weight.size(1))
    return x.with_size(-1, weight.size(0))


@_rule("embedding")
def _embedding(ids: Shaped, weight: Shaped, *_: Any, **__: Any) -> Shaped:
    return weight.like([*ids.shape, weight.size(1)])


@_rule("mm bmm")
def _matrix_product(a: Shaped, b: Shaped) -> Shaped:
    if a.dim() != b.dim() or a.dim() > 3:
        raise Contradiction
    a.problem.equate(a.size(-1), b.size(-2))
    return a.like([*map(a.problem.equate, a.shape[:-2], b.shape[:-2]), a.size(-2), b.size(-1)])


def _per_axis(axes: int, *settings: Any) -> list[tuple[int, ...]]:
    """Each setting, such as a stride, is one number or one for each axis."""
    rows = [x if is_table(x) else [x] * axes for x in settings]
    return list(zip(*rows, strict=True))


def _slid(x: Shaped, windows: list[tuple[int, ...]], ceil_mode: bool = False) -> Shaped:
    """Each window is a kernel size, a stride, a padding and a dilation."""
    if x.dim() - len(windows) not in (1, 2):
        raise Contradiction
    problem, sizes = x.problem, []
    if x.dim() - len(windows) == 1:
        problem.note_oddity(Oddity.NO_BATCH)
    for size, (kernel, stride, padding, dilation) in zip(
        x.shape[-len(windows) :], windows, strict=True
    ):
        room = size + 2 * padding - dilation * (kernel - 1) - 1
        count = (room + (stride - 1 if ceil_mode else 0)) // stride + 1
        if ceil_mode and padding:
            # The last window has to start before the padding.
            count = count - ((count - 1) * stride) // (size + padding)
        problem.at_least(count, 1)
        if isinstance(size, Size) and kernel * stride > 1:
            problem.windowed.append(size)
        # A stride beyond the kernel skips rows on purpose.
        if isinstance(size, Size) and not ceil_mode and padding + 1 < stride <= kernel:
            padding += problem.padding_at_end.get(size.number, 0)
            problem.avoid_ignoring(room % stride - padding)
        sizes.append(count)
    return x.like([*x.shape[: -len(windows)], *sizes])


@_rule("conv1d conv2d conv3d")
def _convolution(
    x: Shaped,
    weight: Shaped,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Shaped:
    axes = weight.dim() - 2
    y = _slid(x, _per_axis(axes, weight.shape[2:], stride, padding, dilation))
    x.problem.equate(x.size(-axes - 1), weight.size(1) * groups)
    return y.with_size(-axes - 1, weight.size(0))


@_rule("conv_transpose2d conv_transpose3d")
def _transposed_convolution(
    x: Shaped,
    weight: Shaped,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
) -> Shaped:
    axes = weight.dim() - 2
    if x.dim() - axes not in (1, 2):
        raise Contradiction
    x.problem.equate(x.size(-axes - 1), weight.size(0))
    windows = _per_axis(axes, x.shape[-axes:], weight.shape[2:], stride, padding, output_padding)
    sizes = [
        (size - 1) * step - 2 * pad + kernel + more for size, kernel, step, pad, more in windows
    ]
    for size in sizes:
        x.problem.at_least(size, 1)
    return x.like([*x.shape[: -axes - 1], weight.size(1) * groups, *sizes])


def _max_pool(
    axes: int,
    x: Shaped,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    y = _slid(x, _per_axis(axes, kernel_size, stride or kernel_size, padding, dilation), ceil_mode)
    return (y, _long(y)) if return_indices else y


def _average_pool(
    axes: int,
    x: Shaped,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    *_: Any,
    **__: Any,
) -> Any:
    return _max_pool(axes, x, kernel_size, stride, padding, 1, ceil_mode)


def _unpool(axes: int, x: Shaped, indices: Shaped, *args: Any, **kwargs: Any) -> Shaped:
    sizes = kwargs["output_size"] if "output_size" in kwargs else args[-1]
    return x.like([*_reshape_as(x, indices).shape[:-axes], *sizes[-axes:]])


for _axes in (1, 2, 3):
    _rule(f"max_pool{_axes}d max_pool{_axes}d_with_indices")(partial(_max_pool, _axes))
    _rule(f"avg_pool{_axes}d")(partial(_average_pool, _axes))
    _rule(f"max_unpool{_axes}d")(partial(_unpool, _axes))


@_rule("pad")
def _pad(x: Shaped, pad: Sequence[Dim], mode: str = "constant", value: Any = None) -> Shaped:
    for axis, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True), 1):
        if mode == "reflect":
            x.problem.at_least(x.size(-axis), max(before, after) + 1)
        x = x.with_size(-axis, x.size(-axis) + before + after)
        x.problem.at_least(x.size(-axis), 1)
        if isinstance(size := x.size(-axis), Size):
            x.problem.padding_at_end[size.number] = after
    return x


@_rule("interpolate")
def _interpolate(x: Shaped, size: Any = None, scale_factor: Any = None, **_: Any) -> Shaped:
    if size is None:
        scales = _per_axis(x.dim() - 2, x.shape[2:], scale_factor)
        if any(scale != int(scale) for _, scale in scales):
            raise NoRule
        size = [length * int(scale) for length, scale in scales]
    return x.like([*x.shape[:2], *(length for (length,) in _per_axis(x.dim() - 2, size))])


@_rule("sum mean amax amin prod logsumexp")
def _reduction(x: Shaped, dim: Any, keepdim: bool = False) -> Shaped:
    axes = {range(x.dim())[axis] for axis in leaves(dim)}
    kept = [(i, size) for i, size in enumerate(x.shape) if keepdim or i not in axes]
    return x.like(1 if i in axes else size for i, size in kept)


@_rule("max min")
def _extreme(x: Shaped, dim: int, keepdim: bool = False) -> Any:
    y: Any = _reduction(x, dim, keepdim)
    return torch.return_types.max((y, y.long()))


@_rule("cat")
def _cat(tensors: Sequence[Shaped], dim: int = 0) -> Shaped:
    first = tensors[0]
    if any(x.dim() != first.dim() for x in tensors):
        raise Contradiction
    dim = range(first.dim())[dim]
    if dim == 0:
        first.problem.note_oddity(Oddity.NO_BATCH)
    columns = zip(*(x.shape for x in tensors), strict=True)
    return first.like(
        _total(column) if axis == dim else reduce(first.problem.equate, column)
        for axis, column in enumerate(columns)
    )


def _total(sizes: Sequence[Dim]) -> Dim:
    """A product where that can be, since products have factors to solve by."""
    return sizes[0] * len(sizes) if all(x is sizes[0] for x in sizes) else sum(sizes)


@_rule("stack")
def _stack(tensors: Sequence[Shaped], dim: int = 0) -> Shaped:
    return _cat([_unsqueeze(x, dim) for x in tensors], dim)


@_rule("unbind")
def _unbind(x: Shaped, dim: int = 0) -> list[Shaped]:
    count = x.problem.fixed(x.size(dim))
    x.problem.budget.spend(count / 10)
    return [x.with_size(dim) for _ in range(count)]


@_rule("chunk")
def _chunk(x: Shaped, chunks: int, dim: int = 0) -> list[Shaped]:
    x.problem.equate(x.size(dim) % chunks, 0)
    return [x.with_size(dim, x.size(dim) // chunks) for _ in range(chunks)]


@_rule("split")
def _split(x: Shaped, sizes: Any, dim: int = 0) -> list[Shaped]:
    if not is_table(sizes):
        raise NoRule
    x.problem.equate(x.size(dim), sum(sizes))
    return [x.with_size(dim, size) for size in sizes]


@_rule("unfold")
def _unfold(x: Shaped, dimension: int, size: int, step: int) -> Shaped:
    x.problem.at_least(x.size(dimension), size)
    windows = x.with_size(dimension, (x.size(dimension) - size) // step + 1)
    return x.like([*windows.shape, size])


@_rule("narrow")
def _narrow(x: Shaped, dim: int, start: Dim, length: Dim) -> Shaped:
    end = start + length if start >= 0 else -start
    x.problem.at_least(length, 1)
    x.problem.at_least(x.size(dim), end)
    if isinstance(start, Size):
        x.problem.at_least(start, 0)
    elif isinstance(end, int):
        x.problem.avoid_ignoring(x.size(dim) - end)
    return x.with_size(dim, length)


@_rule("select")
def _select(x: Shaped, dim: int, index: int) -> Shaped:
    x.problem.at_least(x.size(dim), index + 1 if index >= 0 else -index)
    return x.with_size(dim)


def _index(x: Shaped, *parts: Any) -> Shaped:
    axis = 0
    for position, part in enumerate(parts):
        if part is Ellipsis:
            axis = x.dim() - sum(later is not None for later in parts[position + 1 :])
        elif isinstance(part, int):
            x = _select(x, axis, part)
        elif part is None:
            x, axis = _unsqueeze(x, axis), axis + 1
        elif isinstance(part, slice) and part.step is None:
            size = x.size(axis)
            ends = (part.start or 0, size if part.stop is None else part.stop)
            start, stop = (size + end if end < 0 else end for end in ends)
            x, axis = _narrow(x, axis, start, min(stop, size) - start), axis + 1
        else:
            raise NoRule
    return x


@_rule("unsqueeze")
def _unsqueeze(x: Shaped, dim: int) -> Shaped:
    dim = range(x.dim() + 1)[dim]
    return x.like([*x.shape[:dim], 1, *x.shape[dim:]])


@_rule("squeeze")
def _squeeze(x: Shaped, dim: int | None = None) -> Shaped:
    problem = x.problem

    def is_removed(axis: int) -> bool:
        if isinstance(size := x.size(axis), int):
            return size == 1
        # The author squeezed for a reason, though hardly to lose the batch.
        options: list[Callable[[], Any]]
        options = [partial(problem.equate, size, 1), partial(problem.at_least, size, 2)]
        return problem.choose(options[:: -1 if dim is None and axis == 0 else 1]) is not None

    axes = range(x.dim()) if dim is None else [range(x.dim())[dim]]
    return _reduction(x, list(filter(is_removed, axes)))


@_rule("atleast_1d")
def _atleast_1d(x: Shaped) -> Shaped:
    return x.like(x.shape or [1])


@_rule("transpose")
def _transpose(x: Shaped, first: int, second: int) -> Shaped:
    return x.with_size(first, x.size(second)).with_size(second, x.size(first))


@_rule("t")
def _t(x: Shaped) -> Shaped:
    return x.like(reversed(x.shape))


@_rule("permute")
def _permute(x: Shaped, *order: Any) -> Shaped:
    return x.like(x.size(axis) for axis in leaves(order))


@_rule("expand")
def _expand(x: Shaped, *sizes: Any) -> Shaped:
    wanted = list(leaves(sizes))
    pairs = zip([1] * (len(wanted) - x.dim()) + list(x.shape), wanted, strict=True)
    return x.like(
        own if is_same(size, -1) else size if is_same(own, 1) else x.problem.equate(own, size)
        for own, size in pairs
    )


@_rule("expand_as")
def _expand_as(x: Shaped, other: Shaped) -> Shaped:
    return x.like(_expand(x, other.shape).shape)


@_rule("new_zeros new_ones new_empty")
def _new(x: Shaped, *sizes: Any) -> Shaped:
    return x.like(leaves(sizes))


@_rule("flatten")
def _flatten(x: Shaped, start_dim: int = 0, end_dim: int = -1) -> Shaped:
    start, end = (range(x.dim())[axis] for axis in (start_dim, end_dim))
    return x.like([*x.shape[:start], product(x.shape[start : end + 1]), *x.shape[end + 1 :]])


@_rule("unflatten")
def _unflatten(x: Shaped, dim: int, sizes: Sequence[Dim]) -> Shaped:
    return x.with_size(dim, *_reshape(x.like([x.size(dim)]), sizes).shape)


@_rule("reshape_as view_as")
def _reshape_as(x: Shaped, other: Shaped) -> Shaped:
    """Torch7 pairs any tensors of one count, but a model nearly always pairs equal shapes."""

    def alike() -> Shaped:
        # nn.LayerNormalization pairs a batch with its transpose. That asks for no square batch.
        is_turned = x.dim() == 2 and all(map(is_same, x.shape, reversed(other.shape)))
        if x.dim() != other.dim() or is_turned:
            raise Contradiction
        return x.like([*map(x.problem.equate, x.shape, other.shape)])

    def in_order() -> Shaped:
        x.problem.note_oddity(Oddity.UNLIKE_SHAPES)
        return _reshape(x, other.shape)

    if len(x.shape) == len(other.shape) and all(map(is_same, x.shape, other.shape)):
        return x.like(x.shape)
    x.problem.paired.append((x.shape, other.shape))
    return x.problem.choose([alike, in_order])


@_rule("reshape view")
def _reshape(x: Shaped, *sizes: Any) -> Shaped:
    problem, source, target = x.problem, x.shape, list(leaves(sizes))
    free = next((i for i, size in enumerate(target) if is_same(size, -1)), None)
    if free is None:
        # The batch axis cancels, which leaves a constraint on the others alone.
        shared = sum(1 for _ in itertools.takewhile(bool, map(is_same, source, target)))
        problem.equate(product(source[shared:]), product(target[shared:]))
        return x.like(target)
    shared = sum(1 for _ in itertools.takewhile(bool, map(is_same, source, target[:free])))
    rest = source[shared:]
    before, after = product(target[shared:free]), product(target[free + 1 :])

    def between(start: int, stop: int) -> Dim:
        """The -1 stands for these whole axes."""
        if not 0 <= start < stop:
            raise Contradiction
        problem.equate(product(rest[:start]), before)
        problem.equate(product(rest[stop:]), after)
        return product(rest[start:stop])

    def across_axes() -> Dim:
        problem.equate(product(rest) % (before * after), 0)
        return product(rest) // (before * after)

    start = next((i for i in range(len(rest)) if is_same(product(rest[:i]), before)), None)
    stop = next((i for i in range(len(rest), 0, -1) if is_same(product(rest[i:]), after)), None)
    if start is not None and stop is not None and start < stop:
        size = between(start, stop)
    elif len(rest) == 1 and (exact := quotient(rest[0], before * after)) is not None:
        size = exact
    else:
        first = (stop or len(rest) - (after != 1)) - 1 if start is None else start
        options = [lambda: between(first, stop or first + 1), across_axes]
        size = problem.choose(options if problem.prefers_likely else options[::-1])
    return x.like([*target[:free], size, *target[free + 1 :]])
