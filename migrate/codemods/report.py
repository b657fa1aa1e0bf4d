"""The result of a run: the diff on stdout, and findings and a summary on stderr."""

import os
import re
from collections import Counter
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import Console
from rich.text import Text

from migrate.codemods.editing.alignment import LineMatcher
from migrate.codemods.findings import Finding
from migrate.codemods.source import Source
from migrate.codemods.versions import Age, Python, TorchVersion
from migrate.support.terminal import one_line, plain_console, printable
from migrate.support.text import counted

FORMAT_VERSION = 1
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


class Mode(Enum):
    DIFF = "diff"
    CHECK = "check"
    WRITE = "write"


class Rewrite(NamedTuple):
    path: Path
    before: bytes | None  # None for a new file
    after: bytes
    encoding: str = "utf-8"


@dataclass
class CodemodReport:
    mode: Mode
    files: int = 0
    changed: list[Source] = field(default_factory=list)
    records: list[Rewrite] = field(default_factory=list)  # of what was assumed, for later runs
    created: dict[Path, str] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    torch: Counter[TorchVersion] = field(default_factory=Counter)
    python: Counter[Python] = field(default_factory=Counter)

    def add(self, sources: list[Source], ages: list[Age]) -> None:
        self.changed += [source for source in sources if source.is_changed]
        for source in sources:
            self.created |= source.created
        self.findings = sorted(
            {*self.findings, *(f for source in sources for f in source.findings)}
        )
        self.torch.update(age.torch for age in ages)
        self.python.update(age.python for age in ages)

    @property
    def rewrites(self) -> list[Rewrite]:
        code = (Rewrite(s.path, s.data, s.new_data, s.encoding) for s in self.changed)
        added = (Rewrite(path, None, text.encode()) for path, text in sorted(self.created.items()))
        return [*code, *added, *self.records]

    @property
    def _paths(self) -> list[Path]:
        return [*(source.path for source in self.changed), *sorted(self.created)]

    @property
    def open_findings(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.fixed]

    @property
    def exit_status(self) -> int:
        return int(bool(self.open_findings or (self.mode is Mode.CHECK and self._paths)))

    def to_json(self) -> dict[str, Any]:
        return {
            "version": FORMAT_VERSION,
            "ok": self.exit_status == 0,
            "written": self.mode is Mode.WRITE,
            "assumed": self._assumptions(),
            "files": self.files,
            "changed": list(map(_relative, self._paths)),
            "settings": [_relative(record.path) for record in self.records],
            "findings": [
                {
                    "path": _relative(finding.path),
                    **({"cell": finding.cell} if finding.cell else {}),
                    "line": finding.line,
                    "column": finding.column,
                    "code": finding.code,
                    "message": finding.message,
                    "fixed": finding.fixed,
                }
                for finding in self.findings
            ],
        }

    def diff(self) -> bytes:
        """In the files' own encodings and line ends, as `git apply` and `patch -p1` need it."""
        return b"".join(_diff(*rewrite[:3]) for rewrite in self.rewrites)

    def show(self, console: Console) -> None:
        if self.mode is Mode.DIFF:
            self.show_diff(console)
        errors = plain_console(stderr=True)
        for finding in self.findings:
            if not finding.fixed or finding.notable or self.mode is Mode.CHECK:
                errors.print(self._line(finding))
        for line in [*self._assumptions(), *self._summary()]:
            errors.print(one_line(line))

    def show_diff(self, console: Console) -> None:
        stream = getattr(console.file, "buffer", None)
        if stream and not console.file.isatty():
            console.file.flush()
            stream.write(self.diff())
            stream.flush()
            return
        for path, before, after, encoding in self.rewrites:
            text = (
                _diff(path, before, after).decode(encoding, errors="replace").replace("\r\n", "\n")
            )
            for line in printable(text).splitlines():
                console.print(Text(line, style=_COLOURS.get(line[:1], "")))

    def _line(self, finding: Finding) -> Text:
        state = "fixed" if self.mode is Mode.WRITE else "fixable"
        cell = f":cell {finding.cell}" if finding.cell else ""
        return Text.assemble(
            (
                f"{one_line(_relative(finding.path))}{cell}:{finding.line}:{finding.column}: ",
                "bold",
            ),
            (finding.code, "green" if finding.fixed else "red"),
            f" [{state}] " if finding.fixed else " ",
            one_line(finding.message),
        )

    def _assumptions(self) -> list[str]:
        def share(count: int, among: Counter[Any]) -> str:
            return f" for {counted(count, 'file')}" if len(among) > 1 else ""

        lines = [
            f"Assumed PyTorch {version}{share(count, self.torch)}: {version.reason}."
            for version, count in self.torch.items()
        ]
        if any(not version.is_past and not version.is_current for version in self.torch):
            lines.append(
                "The range is open, so what changed within it is reported and not rewritten. "
                "Pass --from-torch to settle it."
            )
        return lines + [
            f"Assumed {python.value}{share(count, self.python)}."
            for python, count in self.python.items()
            if python is not Python.THREE
        ]

    def _summary(self) -> list[str]:
        left = len(self.open_findings)
        fixes = counted(len(self.findings) - left, "rewrite")
        verb = "Made" if self.mode is Mode.WRITE else "Would make"
        files = counted(self.files + len(self.created), "file")
        lines = [f"{verb} {fixes} in {len(self._paths)} of {files}."]
        if self._paths and self.mode is Mode.DIFF:
            lines[0] += " Apply them with --write."
        if left:
            lines.append(
                f"{counted(left, 'finding')} left open. --explain CODE says more about each."
            )
        for record in self.records if self.mode is Mode.WRITE else ():
            lines.append(
                f"Recorded the versions in {_relative(record.path)}, for later runs. Commit it."
            )
        return lines


def _relative(path: Path) -> str:
    return Path(os.path.relpath(path, Path.cwd().resolve())).as_posix()


def _diff(path: Path, before: bytes | None, after: bytes) -> bytes:
    old, new = (re.findall(rb"[^\n]*\n|[^\n]+", data) for data in (before or b"", after))
    old_name, new_name = (_quoted(f"{side}/{_relative(path)}") for side in "ab")
    lines = [b"--- %s\n+++ %s\n" % (b"/dev/null" if before is None else old_name, new_name)]
    for hunk in LineMatcher(None, old, new).get_grouped_opcodes():
        ranges = _range(hunk[0][1], hunk[-1][2]), _range(hunk[0][3], hunk[-1][4])
        lines.append(b"@@ -%s +%s @@\n" % ranges)
        for kind, i, j, k, m in hunk:
            lines += [(b" " if kind == "equal" else b"-") + line for line in old[i:j]]
            lines += [b"+" + line for line in new[k:m] if kind != "equal"]
    return b"".join(
        line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
        for line in lines
    )


def _range(start: int, end: int) -> bytes:
    return b"%d" % end if end == start + 1 else b"%d,%d" % (start + (end > start), end - start)


def _quoted(name: str) -> bytes:
    """A file name as git writes it."""
    raw = os.fsencode(name)
    escaped = re.sub(rb'[^ -~]|["\\]', lambda found: b"\\%03o" % found[0][0], raw)
    if escaped != raw:
        return b'"' + escaped + b'"'
    return raw + b"\t" if b" " in raw else raw
