"""The saved tensors as storages. Those that share memory in the file share it here."""

from torch import Tensor

from migrate.loaders.tensors import last_offset
from migrate.lua.contents import Steps, tensors_in
from migrate.lua.ir.expressions import code
from migrate.lua.translate.context import Context
from migrate.lua.translate.forms import Atom, Form, Origin
from migrate.lua.translate.instance.attributes import Attributes, is_shared
from migrate.lua.translate.program import Attribute, Role
from migrate.lua.translate.tensors import contents, shapes, steps
from migrate.lua.translate.values import (
    FLOAT,
    Content,
    Method,
    Num,
    Number,
    Ref,
    SavedSize,
    Storage,
    Unknown,
    Value,
    View,
)

# A constant of the code with no more elements than this is written out.
MOST_LITERAL = 256
# The time at which everything saved was made, however late it is first read.
ALWAYS = -1


def layout_of(x: Tensor) -> tuple[object, ...]:
    return x.data_ptr(), x.shape, x.stride()


def span_of(x: Tensor) -> range:
    """The addresses between its first element and its last."""
    reach = last_offset(x.shape, x.stride())
    return range(x.data_ptr(), x.data_ptr() + (reach + 1) * x.element_size() * bool(x.numel()))


def overlap(a: Tensor, b: Tensor) -> bool:
    left, right = span_of(a), span_of(b)
    return max(left.start, right.start) < min(left.stop, right.stop)


def kept(ref: Ref, path: Steps | None) -> Ref:
    """Mark a tensor as one that was there before the call."""
    for box in (ref, ref.view.storage):
        box.born, box.path = ALWAYS, box.path or path
        box.name = box.name or (str(path[-1]) if path else "")
    return ref


class SavedTensors:
    def __init__(self, cx: Context, attributes: Attributes) -> None:
        self._cx, self._attributes = cx, attributes
        self._paths = {id(x): path for path, x in tensors_in(cx.task.source)}
        self._views: dict[tuple[object, ...], View] = {}
        self._refs: dict[int, Ref] = {}
        # The storage of each attribute, and what it held at first.
        self.storages: dict[str, tuple[Storage, Content]] = {}
        # Each parameter's attribute, with a tensor that sums its gradient.
        self.totals: list[tuple[str, Ref]] = []

    def imported(self, x: Tensor, path: Steps) -> Value:

        if id(x) not in self._refs:
            view = self._view(x, path) if x.numel() else contents.empty(shapes.type_of(x)).view
            if isinstance(view, Unknown):
                return view
            self._refs[id(x)] = kept(Ref(view), path)
        return self._refs[id(x)]

    def new_total(self, parameter: Tensor, path: Steps) -> Ref:
        """The gradient of a parameter, which starts each backward pass as zeros."""
        own = self.imported(parameter, self._paths.get(id(parameter), path))
        assert isinstance(own, Ref)
        total = kept(contents.ref_to(Content(own.shape, FLOAT, fill=0), f"grad_{own.name}"), None)
        total.view.storage.is_gradient = True
        name = next(
            key for key, (storage, _) in self.storages.items() if storage is own.view.storage
        )
        self.totals.append((name, total))
        return total

    def has_changed(self, x: Tensor) -> bool:
        view = self._views.get(layout_of(x))
        pairs = self.storages.values()
        return any(view and view.storage is s and s.content is not first for s, first in pairs)

    def _view(self, x: Tensor, path: Steps) -> View | Unknown:
        if layout_of(x) not in self._views:
            found = self._new_view(x, path)
            if isinstance(found, Unknown):
                return found
            self._views[layout_of(x)] = found
        return self._views[layout_of(x)]

    def _new_view(self, x: Tensor, path: Steps) -> View | Unknown:
        task = self._cx.task
        if any(layout_of(x) == layout_of(own) for own in task.parameters):
            return self._attribute(x, path)
        for parameter, total in task.gradients:
            if layout_of(x) == layout_of(total):
                view = self.new_total(parameter, path).view
                return (
                    view if x.shape == parameter.shape else steps.reshaped(view, x.shape, x.shape)
                )
        for base in (*task.parameters, *(total for _, total in task.gradients)):
            if overlap(x, base):
                return self._part_of(base, x, path)
        if not is_shared(path):
            return self._attribute(x, path)
        if x.numel() > MOST_LITERAL:
            return Unknown("it uses a large tensor that is not saved with the layer")
        example = x.to(dtype := shapes.type_of(x))
        node = self._cx.bind_at_start(
            self._cx.make_at_start("tensor", [x.tolist()], dtype), str(path[-1]), example
        )
        return contents.ref_to(Content(tuple(x.shape), dtype, node, is_inherited=True)).view

    def _part_of(self, base: Tensor, x: Tensor, path: Steps) -> View | Unknown:
        """A field that is a view of a parameter follows it through training."""
        view = self._view(base, self._paths.get(id(base), path))
        if isinstance(view, Unknown):
            return view
        if base.dim() == 2 and layout_of(x) == layout_of(base.t()):
            return steps.stepped(view, Method("t"), view.shape[::-1])
        start, outer = (x.data_ptr() - base.data_ptr()) // x.element_size(), span_of(base)
        is_inside = span_of(x).start in outer and span_of(x).stop <= outer.stop
        if not (is_inside and base.is_contiguous()):
            return Unknown("it uses a field that overlaps one of its parameters")
        self._cx.pins.update(SavedSize(view.storage.path or (), d) for d in range(base.dim()))
        self._cx.pins.update(SavedSize(path, d) for d in range(x.dim()))
        self._cx.is_for_one_instance = True
        if x.stride() == base.stride():
            for d, (size, stride) in enumerate(zip(x.shape, x.stride(), strict=True)):
                first, start = divmod(start, stride)
                view = (
                    view if size == base.size(d) else steps.indexed(self._cx, view, d, first, size)
                )
            return view
        if not x.is_contiguous():
            return Unknown("it uses a field that overlaps one of its parameters")
        flat = steps.indexed(
            self._cx, steps.reshaped(view, (-1,), (base.numel(),)), 0, start, x.numel()
        )
        return steps.reshaped(flat, tuple(x.shape), tuple(x.shape))

    def _attribute(self, x: Tensor, path: Steps) -> View:
        self._cx.examples.reserve(x.numel())
        example = x.detach().to(shapes.type_of(x))
        node = self._attributes.add(Attribute(Role.TENSOR, path, x), example)
        shape: list[Num] = []
        for axis, size in enumerate(x.shape):
            atom = Atom(code("{0}.size({1})", node, axis), Origin.SETTING, 1)
            free = Number(atom.node, size, frozenset([SavedSize(path, axis)]), Form.of(atom))
            is_free = size > 1 or self._cx.task.is_trained(x)
            self._cx.measures[atom.node] = frozenset([atom])
            shape.append(free if is_free else size)
        content = Content(tuple(shape), shapes.type_of(x), node, is_inherited=True)
        view = kept(contents.ref_to(content), path).view
        self.storages[node.attr] = view.storage, content
        return view
