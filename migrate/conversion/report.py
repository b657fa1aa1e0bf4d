"""What a conversion did: shown to the user, and stored as report.json."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from rich.console import Console
from rich.text import Text

from migrate.support.terminal import one_line

FORMAT_VERSION = 1
REPORT_FILE = "report.json"

_STYLES = {"verified": "green", "not verified": "yellow", "mismatch": "bold red"}


@dataclass(frozen=True)
class Verification:
    # "partly confirmed" and "not confirmed" are said of further evidence that neither settles the
    # matter nor speaks against the result.
    status: Literal["verified", "not verified", "mismatch", "partly confirmed", "not confirmed"]
    # What was checked, and against what.
    subject: str
    reference: str | None
    message: str
    error: float | None = None
    allowed: float | None = None


@dataclass
class Written:
    """The files that one kind of source became, and what to say about them."""

    kind: Literal["model", "checkpoint", "data"]
    summary: str
    # File name to what it holds.
    files: dict[str, str]
    # Python that loads the result. FOLDER stands for the folder's path, as a string literal.
    usage: list[str]
    notes: list[str] = field(default_factory=list)
    verifications: list[Verification] = field(default_factory=list)
    # Further entries of report.json.
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Conversion:
    source: Path
    folder: Path
    written: Written

    @property
    def ok(self) -> bool:
        return all(check.status != "mismatch" for check in self.written.verifications)

    @property
    def verified(self) -> bool:
        statuses = {check.status for check in self.written.verifications}
        return "verified" in statuses and statuses.isdisjoint(["not verified", "mismatch"])

    @property
    def exit_status(self) -> int:
        return 0 if self.ok else 1

    def stored(self) -> dict[str, Any]:
        """The content of report.json, which holds no path of the converting machine."""
        return {
            "format_version": FORMAT_VERSION,
            "ok": self.ok,
            "verified": self.verified,
            "source": self.source.name,
            "kind": self.written.kind,
            "files": [*self.written.files, REPORT_FILE],
            "verification": [asdict(check) for check in self.written.verifications],
            "notes": self.written.notes,
            **self.written.details,
        }

    def to_json(self) -> dict[str, Any]:
        return {**self.stored(), "source": str(self.source), "folder": str(self.folder)}

    def show(self, console: Console) -> None:
        written = self.written
        console.print(one_line(f"{self.source}: {written.summary}"))
        console.print(one_line(f"Wrote {self.folder}/"))
        files = {**written.files, REPORT_FILE: "this summary, for programs"}
        width = max(map(len, files))
        for name, content in files.items():
            console.print(one_line(f"  {name:{width}}  {content}"))
        for note in written.notes:
            console.print(one_line(f"Note: {note}"))
        for check in written.verifications:
            verdict = f"{check.subject} {'differs' if check.status == 'mismatch' else check.status}"
            console.print(
                Text.assemble(
                    (verdict, _STYLES.get(check.status, "")), ": ", one_line(check.message)
                )
            )
        if not self.ok:
            console.print("Do not use this result. `migrate check` names the layer that is wrong.")
            return
        console.print("\nLoad it with:\n")
        for line in written.usage:
            console.print(one_line("    " + line.replace("FOLDER", repr(self.folder.as_posix()))))
