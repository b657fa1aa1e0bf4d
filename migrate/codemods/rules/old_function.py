"""PyTorch 1.5 refuses to call an instance of an autograd Function."""

from pathlib import Path

from migrate.codemods.discovery import Tree
from migrate.codemods.fixer import Fixer
from migrate.codemods.functions.port import Porter
from migrate.codemods.registry import Example, register
from migrate.codemods.source import Source

OLD_FUNCTION = register(
    "FN001",
    """An old-style autograd Function, with its callers in every file.

    The class takes the plainest of three forms that keeps its behaviour:

    - Static `forward` and `backward`, called as `Fn.apply(x, a)`, if the constructor only stores
      its arguments and every use is `Fn(a)(x)`.
    - Otherwise the name stays a callable class over a private static Function, and no caller
      changes. This also holds for a class that a package exports or its docs call.
    - With inheritance, passes called by hand, or state that others read, `forward` and `backward`
      stay ordinary methods, and the private Function runs them with separate state for each call.

    A loss in the style of Torch7, with a float result and a `backward()` that takes no gradient,
    takes the last form: its result becomes a tensor and its gradient is scaled by the incoming one.
    """,
    Example(
        """
        class Scale(Function):
            def __init__(self, gain):
                self.gain = gain

            def forward(self, x):
                return x * self.gain

            def backward(self, grad):
                return grad * self.gain

        y = Scale(3)(x)
        """,
        """
        class Scale(Function):
            @staticmethod
            def forward(ctx, x, gain):
                ctx.gain = gain
                return x * gain

            @staticmethod
            def backward(ctx, grad):
                return grad * ctx.gain, None

        y = Scale.apply(x, 3)
        """,
    ),
    module=__name__,
)


def port_functions(fixer: Fixer, sources: dict[Path, Source], tree: Tree) -> list[Source]:
    return Porter(OLD_FUNCTION, fixer, sources, tree).port()
