"""The object that takes the place of a compiled module."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import NoReturn


def stand_in(source: str, /, **functions: Callable[..., object] | None) -> SimpleNamespace:
    """An object with these functions. One that is None raises when it is called.

    `source` is the file that defined the module, from the folder of the calling file.
    """
    return SimpleNamespace(
        **{name: function or _not_ported(name, source) for name, function in functions.items()}
    )


def _not_ported(name: str, source: str) -> Callable[..., NoReturn]:
    def fail(*_arguments: object, **_options: object) -> NoReturn:
        raise NotImplementedError(
            f"`{name}` of {source} has no replacement. Write it in torch and pass it to "
            "`stand_in`, or undo the swap and build the extension."
        )

    return fail
