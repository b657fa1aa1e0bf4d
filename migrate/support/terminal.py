"""What the commands share when they talk to a person."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from rich.console import Console
from rich.table import Table
from rich.text import Text

Progress = Callable[[str], None]


class Report(Protocol):
    """The result of a command."""

    @property
    def exit_status(self) -> int: ...

    def to_json(self) -> dict[str, Any]: ...

    def show(self, console: Console) -> None: ...


def printable(text: object) -> str:
    """Escape control characters, so that text from a file cannot drive the terminal."""
    return "".join(
        char if char.isprintable() or char in "\n\t" else repr(char)[1:-1] for char in str(text)
    )


def one_line(text: object) -> str:
    """Like `printable`, for a name that must not forge further lines."""
    return printable(text).replace("\n", "\\n")


def plain_console(*, stderr: bool = False) -> Console:
    """A console that never reads markup out of the text it is given."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def silent(_: str) -> None:
    """The `Progress` of a library call."""


@contextmanager
def spinner() -> Iterator[Progress]:
    """Show the current step on stderr, if that is a terminal."""
    console = plain_console(stderr=True)
    if not console.is_terminal:
        yield silent
        return
    with console.status("Starting") as status:
        yield lambda step: status.update(Text(one_line(step)))


def print_table(console: Console, rows: Iterable[Sequence[str | Text]]) -> None:
    """Aligned columns that are never wrapped or cut, however narrow the terminal."""
    table = Table.grid(padding=(0, 2))
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else Text(one_line(cell)) for cell in row))
    for segments in console.render_lines(table, console.options.update_width(1 << 16), pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        console.print(line)
