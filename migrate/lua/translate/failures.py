"""The ways in which an evaluation ends without a program."""

import enum

from migrate.lua.translate.choices import Lessons


class Obstacle(enum.Enum):
    """The kinds of refusal that another way of evaluating may get round."""

    UNSUPPORTED = enum.auto()
    PATHS_DIFFER = enum.auto()
    NOT_ELEMENTWISE = enum.auto()


class Untranslatable(Exception):
    """The Lua does something that no rule covers. The evaluator adds the file and the line."""

    def __init__(self, reason: str, obstacle: Obstacle = Obstacle.UNSUPPORTED) -> None:
        super().__init__(reason)
        self.obstacle, self.place = obstacle, ""


class TranslatorBug(Exception):
    """A fault of ours. Its cause is the exception that it was raised from."""

    def __init__(self, place: str) -> None:
        super().__init__(place)
        self.place = place


class OverLimit(Exception):
    """The evaluation needs more memory than the sandbox is allowed."""


class Restart(Exception):
    """The evaluation has learnt something, and starts afresh."""

    def __init__(self, lessons: Lessons) -> None:
        super().__init__()
        self.lessons = lessons
