"""The runner reports under this code each file that it has to skip."""

from migrate.codemods.registry import Example, register

UNREADABLE = register(
    "ERR001",
    """A file that cannot be read or parsed.

    It is named and left as it is, and the run goes on. The parser is that of the Python that runs
    the codemod, so syntax newer than that Python is reported too.
    """,
    Example("layers = [nn.ReLU() nn.Tanh()]"),
    module=__name__,
)
