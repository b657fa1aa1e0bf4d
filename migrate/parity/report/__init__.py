"""The result of `migrate check`, for the terminal and the browser."""

import io
import os

from rich.console import Console

from migrate.parity.report.html import write_report
from migrate.parity.report.text import show_report
from migrate.parity.results import CheckResult
from migrate.parity.sources.inputs import save_inputs
from migrate.support.files import refuse_to_replace


class ParityReport(CheckResult):
    """True if the port agrees with the old side. `str()` gives the text that the command prints."""

    def __repr__(self) -> str:
        return f"ParityReport(ok={self.ok}, faults={[layer.name for layer in self.faults]})"

    def __str__(self) -> str:
        text = io.StringIO()
        self.show(Console(file=text, color_system=None, markup=False, emoji=False, soft_wrap=True))
        return text.getvalue()

    def show(self, console: Console) -> None:
        show_report(self, console)

    def write_html(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained page."""
        refuse_to_replace(path, self.files)
        write_report(self, path)

    def save_input(self, path: str | os.PathLike[str]) -> None:
        """Write the probe that failed, or else the first, as a .safetensors file for `--input`."""
        assert self.inputs is not None
        refuse_to_replace(path, self.files)
        save_inputs(self.inputs, path)
