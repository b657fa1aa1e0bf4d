"""Gives what is called the name under which habits list it.

| Called | Name |
| --- | --- |
| `a + b`, `a.add_(b)`, `torch.add`, `F.relu` | `add`, `relu` |
| `nn.Linear(...)`, `torch.FloatTensor(...)` | `Linear`, `FloatTensor` |
| an instance of `nn.Linear`, or of any other module | `Linear.forward`, `Module.forward` |
| a method of torch's other classes | `Optimizer.step`, `Function.apply` |
| an attribute of a tensor | `Tensor.dtype` |
| any other method | `.next` |
| a function of another library | `builtins.range`, `numpy.zeros` |
"""

import ast
import operator
from collections.abc import Container
from types import BuiltinFunctionType, FunctionType, MethodType

import numpy as np
import torch

from migrate.audit.calls import Function

_ARITHMETIC = {
    ast.Add: ("add", "add"),
    ast.Sub: ("sub", "sub"),
    ast.Mult: ("mul", "mul"),
    ast.Div: ("div", "truediv"),
    ast.FloorDiv: ("floor_divide", "floordiv"),
    ast.Mod: ("remainder", "mod"),
    ast.Pow: ("pow", "pow"),
    ast.MatMult: ("matmul", "matmul"),
    ast.BitAnd: ("bitwise_and", "and"),
    ast.BitOr: ("bitwise_or", "or"),
    ast.BitXor: ("bitwise_xor", "xor"),
    ast.LShift: ("bitwise_left_shift", "lshift"),
    ast.RShift: ("bitwise_right_shift", "rshift"),
}
# The name and the function, by the class of the node.
OPERATORS: dict[str, tuple[str, Function]] = {
    **{k.__name__: (n, getattr(operator, f"__{f}__")) for k, (n, f) in _ARITHMETIC.items()},
    **{f"Aug{k.__name__}": (n, getattr(operator, f"i{f}")) for k, (n, f) in _ARITHMETIC.items()},
    "Eq": ("eq", operator.eq),
    "NotEq": ("ne", operator.ne),
    "Lt": ("lt", operator.lt),
    "LtE": ("le", operator.le),
    "Gt": ("gt", operator.gt),
    "GtE": ("ge", operator.ge),
    "In": ("in", lambda item, items: item in items),
    "NotIn": ("in", lambda item, items: item not in items),
    "USub": ("neg", operator.neg),
    "UAdd": ("positive", operator.pos),
    "Invert": ("bitwise_not", operator.invert),
    "Not": ("not", operator.not_),
    "If": ("builtins.bool", bool),
    "For": ("builtins.iter", iter),
    "Subscript": ("getitem", operator.getitem),
    "Store": ("setitem", operator.setitem),
    "Unpack": ("unpack", lambda pair: pair),
    "Return": ("return", lambda gradients, context: gradients),
}
_TENSOR_FUNCTIONS = ("torch", "torch.functional", "torch.nn.functional", "torch._C._nn")
_FUNCTIONS = (FunctionType, BuiltinFunctionType, type(np.concatenate), type(torch.Tensor.add))
CLIPS = ("torch.clip_grad_norm_", "torch.clip_grad_norm")
_OWNERS = {
    "Optimizer": torch.optim.Optimizer,
    "LRScheduler": torch.optim.lr_scheduler.LRScheduler,
    "Module": torch.nn.Module,
}


def _is_torchs(value: object) -> bool:
    return str(getattr(value, "__module__", "")).partition(".")[0] == "torch"


def layer_name(cls: type) -> str:
    """By the class of torch whose `forward` it has."""
    forward = getattr(cls, "forward", None)
    if _is_torchs(forward):
        for base in cls.__mro__:
            if _is_torchs(base) and getattr(base, "forward", None) is forward:
                return f"{base.__name__}.forward"
    return "Module.forward"


def function_name(function: object, listed: Container[str]) -> str | None:
    """None for what is not watched, such as the user's own functions."""
    kind = type(function)
    if issubclass(kind, torch.nn.Module):
        return layer_name(kind)
    if issubclass(kind, torch.autograd.Function):
        return "Function.__call__"
    if isinstance(function, MethodType) and _is_function_class(function.__self__):
        return "Function.apply" if function.__name__ == "apply" else None
    if kind not in _FUNCTIONS and not issubclass(kind, type):
        if kind is MethodType and getattr(function, "__module__", None) == "random":
            name = f"random.{getattr(function, '__name__', '')}"
            return name if name in listed else None
        return None
    module, name = str(getattr(function, "__module__", "")), getattr(function, "__name__", "")
    if module in _TENSOR_FUNCTIONS and not issubclass(kind, type):
        return name
    if isinstance(function, type) and _is_torchs(function):
        return name if name in listed or issubclass(function, torch.nn.Module) else None
    name = f"{module.partition('.')[0]}.{name}"
    return name if name in listed else None


def bound_method(function: object) -> tuple[object, str] | None:
    """The `x` and `name` of a function that is `x.name`, if `x` is an object of torch."""
    if not isinstance(function, MethodType | BuiltinFunctionType):
        return None
    owner, name = function.__self__, getattr(function, "__name__", "_")
    if name.startswith("_") or not issubclass(type(owner), (torch.Tensor, *_OWNERS.values())):
        return None
    # `super().name` is another method than `self.name`.
    return (owner, name) if getattr(owner, name, None) == function else None


def _is_function_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, torch.autograd.Function)


def method_name(owner: object, method: str, listed: Container[str]) -> str | None:
    kind = type(owner)
    if issubclass(kind, torch.Tensor):
        return method
    for name, cls in _OWNERS.items():
        if issubclass(kind, cls) and f"{name}.{method}" in listed:
            return f"{name}.{method}"
    is_namespace = issubclass(kind, type | type(torch))
    return f".{method}" if f".{method}" in listed and not is_namespace else None
