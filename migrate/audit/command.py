"""Starts the script under the watcher, in a process of its own, and reports what came back."""

import json
import linecache
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from migrate.audit.habits import habit_behind
from migrate.codemods import settings, versions
from migrate.codemods.dating.pins import from_pin
from migrate.codemods.dating.readme import from_readme
from migrate.codemods.source import SUPPRESSION, suppressed_by
from migrate.codemods.versions import TorchVersion
from migrate.errors import MigrateError
from migrate.support.terminal import one_line, plain_console
from migrate.support.text import counted

FORMAT_VERSION = 1
# `-c` puts the working directory first, where the user's modules would hide ours.
_START = (
    "import sys; sys.path[:] = filter(None, sys.path); "
    "from migrate.audit.watcher import main; main(*sys.argv[1:])"
)
_STDERR = 2


@dataclass(frozen=True, order=True)
class Note:
    path: str
    line: int
    code: str | None  # None for an error that is no known habit
    message: str


@dataclass(frozen=True)
class AuditReport:
    version: TorchVersion
    findings: list[Note]
    stopped_at: Note | None
    error: str | None
    script_status: int

    @property
    def exit_status(self) -> int:
        return int(bool(self.findings or self.script_status))

    @property
    def _assumed(self) -> str:
        return f"Assumed PyTorch {self.version}: {self.version.reason}."

    def to_json(self) -> dict[str, Any]:
        return {
            "version": FORMAT_VERSION,
            "ok": self.exit_status == 0,
            "assumed": self._assumed,
            "script_status": self.script_status,
            "findings": list(map(asdict, self.findings)),
            "stopped": self.stopped_at and {**asdict(self.stopped_at), "error": self.error},
        }

    def show(self, console: Console) -> None:
        for note in [*self.findings, *filter(None, [self.stopped_at])]:
            console.print(
                Text.assemble(
                    (f"{one_line(note.path)}:{note.line}: ", "bold"),
                    (f"{note.code} " if note.code else "", "red"),
                    "The script stopped here. " if note is self.stopped_at else "",
                    one_line(note.message),
                )
            )
        console.print(one_line(self._assumed))
        lines = counted(len({(note.path, note.line) for note in self.findings}), "line")
        ending = f"failed with status {self.script_status}" if self.script_status else "finished"
        console.print(
            f"The script {ending}. {lines} showed a known change of meaning. "
            "Code that did not run was not checked."
        )


def audit(script: Path, arguments: Sequence[str], from_torch: str | None = None) -> AuditReport:
    if not script.is_file() or script.suffix == ".ipynb":
        raise MigrateError(f"{script}: not a Python script. Give the .py file that you would run.")
    version = versions.from_option(from_torch) if from_torch else _version_near(script)
    plain_console(stderr=True).print(
        f"Running {one_line(script)}. This executes your code, with all of its effects."
    )
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "log")
        log.touch()
        command = [
            sys.executable,
            "-c",
            _START,
            str(log),
            versions.spell_range(version),
            str(script),
        ]
        # The report has stdout to itself.
        status = subprocess.run([*command, *arguments], stdout=_STDERR).returncode
        entries = [json.loads(line) for line in log.read_text("utf-8").splitlines()]
    findings: dict[tuple[str, int, str], Note] = {}
    stopped_at = error = None
    for entry in entries:
        place = os.path.relpath(entry["path"]), entry["line"]
        if "error" in entry:
            error = entry["error"]
            stopped_at = Note(*place, *(habit_behind(error) or (None, error.partition("\n")[0])))
        elif not _is_settled(entry["path"], entry["line"], entry["code"]):
            findings[(*place, entry["code"])] = Note(*place, entry["code"], entry["message"])
    return AuditReport(version, sorted(findings.values()), stopped_at, error, status)


def _version_near(script: Path) -> TorchVersion:
    """From the nearest settings or pin. The ported code no longer shows its age."""
    for start in (script.resolve().parent, Path.cwd()):
        for folder in (start, *start.parents):
            if version := settings.read(folder).torch() or from_pin(folder) or from_readme(folder):
                if version.is_current:
                    raise MigrateError(
                        f"{os.path.relpath(folder)}: {version.reason} is PyTorch {version}, so no "
                        "call would differ. Give the old version with --from-torch."
                    )
                return version
            if (folder / ".git").exists() or folder == Path.cwd():
                break
    return TorchVersion(reason="nothing records it, so every change counts. Pass --from-torch")


def _is_settled(path: str, number: int, code: str) -> bool:
    """Whether a comment turns the rule off, or the line casts the integers that it makes."""
    linecache.checkcache(path)
    line = linecache.getline(path, number)
    if code == "NUM009" and re.search(r"\)\s*\.(long|int|float|double|type|type_as)\(", line):
        return True
    comments = [c for c in SUPPRESSION.finditer("".join(linecache.getlines(path))) if c[1]]
    return any(code.startswith(suppressed_by(c)) for c in [*comments, *SUPPRESSION.finditer(line)])
