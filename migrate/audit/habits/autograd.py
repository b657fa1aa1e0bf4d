"""What autograd and Functions once let pass."""

import ast
from collections.abc import Mapping

import torch
from torch.utils.weak import WeakIdKeyDictionary

from migrate.audit.calls import Call
from migrate.audit.habits.registry import ANY_TENSOR_FUNCTION, Remedies, always, habit
from migrate.audit.habits.shapes import fitted, have_equal_counts
from migrate.audit.remedies import Convert, FitGradient, Report
from migrate.audit.syntax import Key
from migrate.codemods.changes import Change

# For the `ctx` or `self` of a `forward`, the shape of each input; None for what is no tensor.
_INPUTS = WeakIdKeyDictionary()


def note_inputs(context: object, inputs: Mapping[str, object]) -> None:
    if not isinstance(context, torch.nn.Module) and hasattr(context, "__weakref__"):
        _INPUTS[context] = {name: getattr(value, "shape", None) for name, value in inputs.items()}


def input_shape(context: object, name: str) -> tuple[int, ...]:
    return tuple(_INPUTS[context][name])


def _gradients(call: Call) -> list[tuple[Key, object]]:
    returned = call.get(0)
    if isinstance(returned, tuple):
        return [((0, index), value) for index, value in enumerate(returned)]
    return [((0,), returned)]


def _inputs(call: Call) -> dict[str, object]:
    context = call.get(1)
    return _INPUTS.get(context, {}) if hasattr(context, "__weakref__") else {}


def _has_every_gradient(call: Call) -> bool:
    pairs = zip(_gradients(call), _inputs(call).values(), strict=False)
    return all(value is not None or shape is None for (_, value), shape in pairs)


@habit(Change.GRADIENT_SHAPE, "return", harmless=_has_every_gradient, raises_later=True)
def gradient_of_another_shape(call: Call) -> Remedies:
    """Reshape it, and check that the author meant that order of elements."""
    for (key, gradient), (name, shape) in zip(
        _gradients(call), _inputs(call).items(), strict=False
    ):
        if isinstance(gradient, torch.Tensor) and isinstance(shape, torch.Size):
            # Today's engine sums away leading axes of length 1.
            is_taken = gradient.shape[max(0, gradient.dim() - len(shape)) :] == shape
            if gradient.numel() == shape.numel() and not is_taken:
                yield FitGradient(key, name)


@habit(Change.MISSING_GRADIENTS, "return", raises_later=True)
def missing_gradients(call: Call) -> Remedies:
    """Return `None` for each other argument; `migrate codemod` makes this change."""
    needs = getattr(call.get(1), "needs_input_grad", ())
    is_static = isinstance(call.get(1), torch.autograd.function.FunctionCtx)
    if is_static and not isinstance(call.get(0), list) and len(_gradients(call)) < len(needs):
        yield Report()


@habit(Change.OLD_FUNCTIONS, "Function.__call__", fails=True)
def called_instance(call: Call) -> Remedies:
    """Run `migrate codemod --write`."""
    yield Report()


def _fits_its_output(call: Call) -> bool:
    output, gradient = call.tensor(0), call.tensor(1, "gradient")
    return output is not None and gradient is not None and output.shape == gradient.shape


@habit(Change.SCALAR_GRADIENT, "backward torch.backward", fails=True, harmless=_fits_its_output)
def gradient_given_in_another_shape(call: Call) -> Remedies:
    """Give it the shape of the output."""
    output, gradient = call.tensor(0), call.tensor(1, "gradient")
    if output is not None and gradient is not None and have_equal_counts(output, gradient):
        key = call.key(1, "gradient")
        yield Convert(key, "{x}.squeeze()") if output.dim() == 0 else fitted(call, key, (0,))


@habit(Change.SCALAR_GRADIENT, "torch.grad", fails=True)
def grad_outputs_in_another_shape(call: Call) -> Remedies:
    """Give it the shape of the output."""
    output, gradient = call.tensor(0, "outputs"), call.tensor(2, "grad_outputs")
    if output is not None and gradient is not None and have_equal_counts(output, gradient):
        yield fitted(call, call.key(2, "grad_outputs"), call.key(0, "outputs"))


@habit(Change.PLAIN_TENSORS, "numpy numpy.array numpy.asarray", fails=True, harmless=always)
def array_of_variable(call: Call) -> Remedies:
    """Call `.detach()` first."""
    tensor = call.tensor(0)
    if tensor is not None and tensor.requires_grad:
        yield Convert((0,), "{x}.detach()")


@habit(Change.LEAF_VIEW_WRITE, ANY_TENSOR_FUNCTION, fails=True)
def written_leaf(call: Call) -> Remedies:
    """Change its `.data`."""
    target = call.tensor(0)
    if not call.is_in_place or target is None or not target.requires_grad:
        return
    base = target if target._base is None else target._base
    # A value with a history would lose it. A part that is stored again is a second site.
    has_history = any(tensor.requires_grad for key, tensor in call.tensors() if key != (0,))
    if base.is_leaf and not has_history and not isinstance(call.place.node, ast.AugAssign):
        yield Convert((0,), "{x}.data")


@habit(Change.COPIED_GRADIENT, "copy.deepcopy", if_open=False)
def copied_gradient(call: Call) -> Remedies:
    """Set the copy's `.grad` to `None`."""
    tensor = call.tensor(0)
    if type(tensor) is torch.Tensor and tensor.is_leaf and tensor.grad is not None:
        yield Report()


@habit(Change.CHOLESKY_GRADIENT, "cholesky", if_open=False)
def cholesky_gradient(call: Call) -> Remedies:
    """This matters if the matrix is a parameter, and not built to be symmetric."""
    matrix = call.tensor(0)
    if matrix is not None and matrix.requires_grad and torch.is_grad_enabled():
        yield Report()
