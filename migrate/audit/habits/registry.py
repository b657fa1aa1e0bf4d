"""What a habit is, and the list of them."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache

from migrate.audit.calls import Call, Script
from migrate.audit.remedies import Remedy
from migrate.codemods.changes import Change

Remedies = Iterator[Remedy]
Tell = Callable[[Call], Iterable[Remedy]]

HABITS: list["Habit"] = []
ANY_TENSOR_FUNCTION = ""
# These have effects before they raise, so only a habit that names them runs them again.
_NOT_REPEATED = frozenset(("backward", "return", "set_data", "unpack"))


def always(_: Call) -> bool:
    return True


def never(_: Call) -> bool:
    return False


@dataclass(frozen=True, eq=False)
class Habit:
    name: str
    code: str
    message: str
    change: Change | None  # None for a habit of Python 2
    names: frozenset[str] = frozenset()  # of calls, as `running/naming.py` gives them
    tell: Tell = lambda _: ()
    # Whether the edit would leave a visit as it is that does not show the habit.
    harmless: Callable[[Call], bool] = never
    fails: bool = False  # today the call raises, so it is only asked about after that
    raises_later: bool = False  # today something raises for it, so the habit itself shows the age
    error: type[Exception] | None = None  # the class that it raises then
    at_maker: bool = (
        False  # told from a layer's call or an optimizer's step, mended where it is made
    )
    since: Change | None = None  # before this change, the call meant something else again
    if_open: bool = True  # worth a finding even if the code may be too new for it
    unsafe: bool = False
    in_python: Callable[[Script], bool | None] = lambda script: script.is_python_2

    def is_old(self, script: Script) -> bool | None:
        """Whether a file is of the age that had this habit; None if that is open."""
        if self.change is None:
            return self.in_python(script)
        is_too_old = script.torch.predates(self.since) if self.since else False
        is_old = script.torch.predates(self.change)
        if is_too_old or is_old is False:
            return False
        return None if is_too_old is None else is_old

    def doubt(self, script: Script) -> str | None:
        """The release that the code has to predate, if nothing else is open."""
        if self.change and not (self.since and script.torch.predates(self.since) is None):
            return self.change.release
        return None


def habit(
    change: Change,
    names: str,
    *,
    harmless: Callable[[Call], bool] = never,
    fails: bool = False,
    raises_later: bool = False,
    error: type[Exception] | None = None,
    at_maker: bool = False,
    since: Change | None = None,
    if_open: bool = True,
    unsafe: bool = False,
) -> Callable[[Tell], Tell]:
    """Register a habit of old PyTorch code for the calls in `names`."""

    def register(tell: Tell) -> Tell:
        message = f"{change.description} {_advice(tell)}"
        HABITS.append(
            Habit(
                f"{tell.__name__} {change.name}",
                change.code,
                message,
                change,
                frozenset(names.split()),
                tell,
                harmless,
                fails or error is not None,
                raises_later,
                error,
                at_maker,
                since,
                if_open,
                unsafe,
            )
        )
        return tell

    return register


def python_habit(
    code: str,
    names: str,
    *,
    when: Callable[[Script], bool | None] = lambda script: script.is_python_2,
    harmless: Callable[[Call], bool] = never,
    fails: bool = False,
    raises_later: bool = False,
) -> Callable[[Tell], Tell]:
    """Register a habit of Python 2. Its docstring is the whole finding."""

    def register(tell: Tell) -> Tell:
        listed = frozenset(names.split())
        HABITS.append(
            Habit(
                f"{tell.__name__} {code}",
                code,
                _advice(tell),
                None,
                listed,
                tell,
                harmless,
                fails,
                raises_later,
                in_python=when,
            )
        )
        return tell

    return register


def later_habit(name: str, change: Change, advice: str) -> Habit:
    """Register a habit that a module of `running` tells."""
    HABITS.append(Habit(name, change.code, f"{change.description} {advice}", change))
    return HABITS[-1]


def _advice(tell: Tell) -> str:
    return " ".join(inspect.cleandoc(tell.__doc__ or "").split())


@cache
def for_name(name: str, is_for_maker: bool) -> list[Habit]:
    """The habits to ask about a call: those that name it, and then those for any function."""
    named = [known for known in HABITS if name in known.names and known.at_maker == is_for_maker]
    if not name.isidentifier() or not name.islower() or name in _NOT_REPEATED:
        return named
    return named + [known for known in HABITS if known.fails and not known.names]


def listed_names() -> frozenset[str]:
    followed = ["Optimizer.step", "Adam", "AdamW", "SGD", "torch.backward"]
    return frozenset(followed).union(*(known.names for known in HABITS))
