"""The ways in which Lua leaves a block."""

from migrate.lua.translate.values import Value


class Exit(Exception):
    pass


class Returns(Exit):
    def __init__(self, values: list[Value]) -> None:
        super().__init__()
        self.values = values


class RoundEnds(Exit):
    """The rest of a loop's body has been evaluated inside a branch."""


class Breaks(Exit):
    pass


class PathEnds(Exit):
    """This path raises an error or leaves its loop, in code that has been written."""
