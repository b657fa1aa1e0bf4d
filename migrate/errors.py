"""The errors and warnings that the user's input causes. Every part may import this leaf."""


class MigrateError(Exception):
    """Bad input or usage. The message names the file, the cause and the next step."""


class MigrateWarning(UserWarning):
    """Something about the input that the user should know, though work can go on."""


class NoBackward(MigrateError):
    """The author's Lua has no backward pass, or none for this mode."""
