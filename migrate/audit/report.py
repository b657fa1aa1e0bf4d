"""The result of an audit: the diff, the findings, and where the script stops."""

import os
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console
from rich.text import Text

from migrate.codemods.report import CodemodReport, Mode
from migrate.codemods.versions import TorchVersion
from migrate.support.terminal import one_line
from migrate.support.text import counted

FORMAT_VERSION = 1


@dataclass(frozen=True, order=True)
class Note:
    path: Path
    line: int
    code: str | None  # None for an error that is no known habit
    message: str
    fixed: bool = False  # the diff holds its edit

    def to_json(self) -> dict[str, object]:
        path = os.path.relpath(self.path)
        return {"path": path, "line": self.line, "code": self.code, "message": self.message}


@dataclass(frozen=True)
class Stop:
    note: Note
    error: str
    ended_the_run: bool  # if not, the run went on with the old meaning


@dataclass(frozen=True)
class AuditReport:
    version: TorchVersion
    changes: CodemodReport
    findings: list[Note]
    stop: Stop | None
    script_status: int
    steps: int | None  # after which the run was ended

    @property
    def _is_written(self) -> bool:
        return self.changes.mode is Mode.WRITE

    @property
    def exit_status(self) -> int:
        is_left = any(not (note.fixed and self._is_written) for note in self.findings)
        return int(is_left or bool(self.script_status))

    @property
    def _assumed(self) -> str:
        return f"Assumed PyTorch {self.version}: {self.version.reason}."

    def to_json(self) -> dict[str, object]:
        return {
            "version": FORMAT_VERSION,
            "ok": self.exit_status == 0,
            "written": self._is_written,
            "assumed": self._assumed,
            "script_status": self.script_status,
            "changed": [os.path.relpath(source.path) for source in self.changes.changed],
            "settings": [os.path.relpath(record.path) for record in self.changes.records],
            "findings": [{**note.to_json(), "fixed": note.fixed} for note in self.findings],
            "stopped": self.stop and {**self.stop.note.to_json(), "error": self.stop.error},
        }

    def show(self, console: Console) -> None:
        if not self._is_written:
            self.changes.show_diff(console)
        state = "[fixed] " if self._is_written else "[fixable] "
        last = self.stop.note if self.stop and self.stop.ended_the_run else None
        for note in self.findings:
            if note != last:
                console.print(_line(note, state if note.fixed else ""))
        if last:
            console.print(_line(last, "The script stopped here. "))
        for line in [self._assumed, *self._summary()]:
            console.print(Text(one_line(line)))

    def _summary(self) -> list[str]:
        ending = "finished"
        if self.script_status:
            ending = f"failed with status {self.script_status}"
        elif self.steps:
            ending = f"was ended after {counted(self.steps, 'step')}"
        fixed = sum(note.fixed for note in self.findings)
        edits = f"{counted(fixed, 'edit')} in {counted(len(self.changes.changed), 'file')}."
        lines = [
            f"The script {ending}. Code that did not run was not checked.",
            f"Made {edits}" if self._is_written else f"Would make {edits}",
        ]
        if fixed and not self._is_written:
            lines[-1] += " Apply them with --write."
        if left := len(self.findings) - fixed:
            lines.append(f"{counted(left, 'finding')} left open.")
        for record in self.changes.records if self._is_written else ():
            lines.append(f"Recorded the versions in {os.path.relpath(record.path)}. Commit it.")
        return lines


def _line(note: Note, state: str) -> Text:
    return Text.assemble(
        (f"{one_line(os.path.relpath(note.path))}:{note.line}: ", "bold"),
        (f"{note.code} " if note.code else "", "green" if note.fixed else "red"),
        state,
        one_line(note.message),
    )
