"""Converts the files of one command: each into its own folder, side by side if memory allows."""

import multiprocessing
import os
import warnings
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rich.console import Console

from migrate.conversion.options import ConvertOptions
from migrate.conversion.report import Conversion
from migrate.errors import MigrateError
from migrate.support.process import usable_cores
from migrate.support.terminal import Progress, Report, one_line, print_table, printable

# A worker holds torch, and the weights twice: in the shims and in the model it verifies.
WORKER_BYTES = 500_000_000
BYTES_PER_FILE_BYTE = 3
# Starting a worker costs an import of torch, so less work than this is done in this process.
MIN_PARALLEL_FILES = 8
MIN_PARALLEL_BYTES = 100_000_000
_ASSUMED_MEMORY = 8 << 30
_WORTH_A_REMARK = ("not verified", "mismatch")


@dataclass(frozen=True)
class Failure:
    source: Path
    error: str
    exit_status = 2

    def to_json(self) -> dict[str, Any]:
        return {"ok": False, "source": str(self.source), "error": self.error}


Result = Conversion | Failure


@dataclass(frozen=True)
class Batch:
    results: list[Result]

    @property
    def exit_status(self) -> int:
        return max(result.exit_status for result in self.results)

    def to_json(self) -> dict[str, Any]:
        return {"ok": not self.exit_status, "files": [result.to_json() for result in self.results]}

    def show(self, console: Console) -> None:
        for result in self.results:
            for remark in _remarks(result):
                console.print(printable(remark))
        rows = [
            (str(r.source), _verdict(r), str(r.folder) if isinstance(r, Conversion) else "")
            for r in self.results
        ]
        console.print()
        print_table(console, [("File", "Result", "Folder"), *rows])
        counts = Counter(map(_verdict, self.results))
        console.print(", ".join(f"{count} {verdict}" for verdict, count in counts.items()))


def convert_files(
    files: Sequence[Path], out: Path | None, options: ConvertOptions, progress: Progress
) -> Report:
    if options.input_file is not None and options.input_shapes:
        raise MigrateError("--input and --input-shape both give the input. Leave one out.")
    if len(files) == 1:
        from migrate.conversion.convert import convert_file

        return convert_file(files[0], out or Path(_folder_name(files[0])), options, progress)
    jobs = dict(zip(dict.fromkeys(files), _folders(list(dict.fromkeys(files)), out), strict=True))
    options = replace(options, other_inputs=tuple(jobs))
    workers = min(len(jobs), usable_cores())
    is_large = len(jobs) >= MIN_PARALLEL_FILES or sum(map(_size, jobs)) >= MIN_PARALLEL_BYTES
    if workers > 1 and is_large:
        results = _in_parallel(jobs, options, workers, memory_budget())
    else:
        results = (_convert(file, folder, options) for file, folder in jobs.items())
    done: dict[Path, Result] = {}
    progress(f"Converting {len(jobs)} files")
    for result in results:
        done[result.source] = result
        progress(f"Converted {len(done)} of {len(jobs)} files")
    return Batch([done[file] for file in jobs])


def memory_budget() -> int:
    """Half of the memory of the machine, or of its container."""
    try:
        total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, OSError, ValueError):
        total = _ASSUMED_MEMORY
    try:
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text())) // 2
    except (OSError, ValueError):
        return total // 2


def _in_parallel(
    jobs: dict[Path, Path], options: ConvertOptions, workers: int, budget: int
) -> Iterator[Result]:
    waiting = deque(sorted(jobs, key=_size, reverse=True))
    running: dict[Future[Result], tuple[Path, ProcessPoolExecutor]] = {}
    # A pool for each worker, so that one that is killed takes only its own file with it.
    idle: list[ProcessPoolExecutor] = []
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                files = [waiting[0], *(file for file, _ in running.values())]
                if running and sum(map(_memory_needed, files)) > budget:
                    break
                file, pool = waiting.popleft(), idle.pop() if idle else _worker(workers)
                running[pool.submit(_convert, file, jobs[file], options)] = file, pool
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                file, pool = running.pop(future)
                if isinstance(future.exception(), BrokenProcessPool):
                    yield Failure(file, f"{file}: its worker died. Convert it alone.")
                else:
                    idle.append(pool)
                    yield future.result()
    finally:
        for pool in [*idle, *(pool for _, pool in running.values())]:
            pool.shutdown(cancel_futures=True)


def _worker(workers: int) -> ProcessPoolExecutor:
    threads = max(usable_cores() // workers, 1)
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _use_threads, (threads,))


def _use_threads(count: int) -> None:
    os.environ.setdefault("OMP_NUM_THREADS", str(count))


def _convert(file: Path, folder: Path, options: ConvertOptions) -> Result:
    from migrate.conversion.convert import convert_file

    try:
        with warnings.catch_warnings(record=True) as caught:
            conversion = convert_file(file, folder, options)
    except MigrateError as error:
        return Failure(file, str(error))
    except Exception as error:
        return Failure(file, f"{file}: {error!r}. That is a bug; convert it alone to see where.")
    conversion.written.notes += [str(w.message).removeprefix(f"{file}: ") for w in caught]
    return conversion


def _folder_name(file: Path) -> str:
    return f"{Path(file.name.removesuffix('.gz')).stem}_pytorch"


def _folders(files: list[Path], out: Path | None) -> Iterator[Path]:
    """Files with one name, from different folders, are told apart by their folder's name."""
    counts = Counter(_folder_name(file).lower() for file in files)
    taken = {name for name, count in counts.items() if count == 1}
    for file in files:
        name = _folder_name(file)
        if counts[name.lower()] > 1:
            base = name = f"{Path(os.path.realpath(file)).parent.name}_{name}"
            number = 1
            while name.lower() in taken:
                number += 1
                name = f"{base}_{number}"
            taken.add(name.lower())
        yield (out or Path()) / name


def _size(file: Path) -> int:
    return os.path.getsize(file) if os.path.isfile(file) else 0


def _memory_needed(file: Path) -> int:
    return WORKER_BYTES + BYTES_PER_FILE_BYTE * _size(file)


def _verdict(result: Result) -> str:
    if isinstance(result, Failure):
        return "failed"
    if result.written.kind != "model":
        return "converted"
    return "verified" if result.verified else "not verified" if result.ok else "mismatch"


def _remarks(result: Result) -> list[str]:
    if isinstance(result, Failure):
        return [f"error: {result.error}"]
    checks = [c for c in result.written.verifications if c.status in _WORTH_A_REMARK]
    remarks = [*result.written.notes, *(f"{c.subject} {c.status}: {c.message}" for c in checks)]
    return [one_line(f"{result.source}: {remark}") for remark in remarks]
