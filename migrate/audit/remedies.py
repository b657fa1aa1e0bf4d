"""The kinds of edit, as data.

Each holds a piece of code. `running/restoring.py` runs it to put the old meaning back, and
`edits.py` writes it, so the run sees what the edited file will do. In that code `{x}` is the
operand or the result, `{0}` and `{1}` are the `others`, and `{callee}` is the layer that is called.
"""

from dataclasses import dataclass

from migrate.audit.syntax import Key


@dataclass(frozen=True)
class Convert:
    """Change an operand."""

    key: Key
    code: str
    others: tuple[Key, ...] = ()


@dataclass(frozen=True)
class Rebind:
    """Convert a tensor that is changed in place, in a statement before the site."""

    key: Key
    code: str


@dataclass(frozen=True)
class Option:
    """Set a keyword argument. `position` is where it may have been given without its name."""

    name: str
    code: str
    position: int | None = None


@dataclass(frozen=True)
class Rename:
    """Call another method, or another function or class of the same module."""

    name: str


@dataclass(frozen=True)
class Helper:
    """Call a function or class that is added to the file. A receiver becomes its first argument."""

    name: str
    code: str
    needs: "Helper | None" = None


@dataclass(frozen=True)
class Result:
    """Change the result."""

    code: str
    others: tuple[Key, ...] = ()
    helper: Helper | None = None  # which the code calls


@dataclass(frozen=True)
class Replace:
    """Write the site anew from its operands."""

    code: str
    others: tuple[Key, ...] = ((0,), (1,))


@dataclass(frozen=True)
class AssignData:
    """Turn the statement `x.data.method_(...)` into `x.data = x.data.method_(...)`."""


@dataclass(frozen=True)
class FloorDivide:
    """Write `//` for `/`."""


@dataclass(frozen=True)
class FitGradient:
    """Give a gradient that `backward` returns the shape of an input of `forward`."""

    key: Key
    input: str


@dataclass(frozen=True)
class Report:
    """No edit is sure to keep the old meaning, so the site is only named.

    Other remedies beside it only keep the run going.
    """


Remedy = (
    Convert
    | Rebind
    | Option
    | Rename
    | Helper
    | Result
    | Replace
    | AssignData
    | FloorDivide
    | FitGradient
    | Report
)
