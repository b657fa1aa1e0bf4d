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

from migrate.conversion.jobs import Job, plan_jobs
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
    key: str | None = None
    exit_status = 2

    def to_json(self) -> dict[str, Any]:
        place = {} if self.key is None else {"key": self.key}
        return {"ok": False, "source": str(self.source), **place, "error": self.error}


Result = Conversion | Failure


@dataclass(frozen=True)
class Batch:
    results: dict[Job, Result]

    @property
    def exit_status(self) -> int:
        return max(result.exit_status for result in self.results.values())

    def to_json(self) -> dict[str, Any]:
        return {"ok": not self.exit_status, "files": [r.to_json() for r in self.results.values()]}

    def show(self, console: Console) -> None:
        for job, result in self.results.items():
            for remark in _remarks(job, result):
                console.print(printable(remark))
        rows = [
            (_label(job), _verdict(r), str(r.folder) if isinstance(r, Conversion) else "")
            for job, r in self.results.items()
        ]
        console.print()
        print_table(console, [("File", "Result", "Folder"), *rows])
        counts = Counter(map(_verdict, self.results.values()))
        console.print(", ".join(f"{count} {verdict}" for verdict, count in counts.items()))


def convert_files(
    files: Sequence[Path], out: Path | None, options: ConvertOptions, progress: Progress
) -> Report:
    jobs = plan_jobs(files, out, options)
    if len(files) == len(jobs) == 1 and jobs[0].key is None:
        from migrate.conversion.convert import convert_file

        return convert_file(files[0], jobs[0].folder, options, progress)
    options = replace(options, other_inputs=tuple(files))
    workers = min(len(jobs), usable_cores())
    is_large = len(jobs) >= MIN_PARALLEL_FILES or sum(map(_size, jobs)) >= MIN_PARALLEL_BYTES
    if workers > 1 and is_large:
        results = _in_parallel(jobs, options, workers, memory_budget())
    else:
        results = ((job, _convert(job, options)) for job in jobs)
    done: dict[Job, Result] = {}
    progress(f"Converting 1 of {len(jobs)}")
    for job, result in results:
        done[job] = result
        progress(f"Converted {len(done)} of {len(jobs)}")
    return Batch({job: done[job] for job in jobs})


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
    jobs: list[Job], options: ConvertOptions, workers: int, budget: int
) -> Iterator[tuple[Job, Result]]:
    waiting = deque(sorted(jobs, key=_size, reverse=True))
    running: dict[Future[Result], tuple[Job, ProcessPoolExecutor]] = {}
    # A pool for each worker, so that one that is killed takes only its own file with it.
    idle: list[ProcessPoolExecutor] = []
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                together = [waiting[0], *(job for job, _ in running.values())]
                if running and sum(map(_memory_needed, together)) > budget:
                    break
                job, pool = waiting.popleft(), idle.pop() if idle else _worker(workers)
                running[pool.submit(_convert, job, options)] = job, pool
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job, pool = running.pop(future)
                if isinstance(future.exception(), BrokenProcessPool):
                    died = f"{job.file}: its worker died. Convert it alone."
                    yield job, Failure(job.file, died, job.key)
                else:
                    idle.append(pool)
                    yield job, future.result()
    finally:
        for pool in [*idle, *(pool for _, pool in running.values())]:
            pool.shutdown(cancel_futures=True)


def _worker(workers: int) -> ProcessPoolExecutor:
    threads = max(usable_cores() // workers, 1)
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _use_threads, (threads,))


def _use_threads(count: int) -> None:
    os.environ.setdefault("OMP_NUM_THREADS", str(count))


def _convert(job: Job, options: ConvertOptions) -> Result:
    from migrate.conversion.convert import convert_file

    file, options = job.file, replace(options, key=job.key or options.key)
    try:
        with warnings.catch_warnings(record=True) as caught:
            conversion = convert_file(file, job.folder, options)
    except MigrateError as error:
        return Failure(file, str(error), job.key)
    except Exception as error:
        bug = f"{file}: {error!r}. That is a bug; convert it alone to see where."
        return Failure(file, bug, job.key)
    conversion.written.notes += [str(w.message).removeprefix(f"{file}: ") for w in caught]
    return conversion


def _label(job: Job) -> str:
    return str(job.file) if job.key is None else f"{job.file} ({job.key})"


def _size(job: Job) -> int:
    return os.path.getsize(job.file) if os.path.isfile(job.file) else 0


def _memory_needed(job: Job) -> int:
    return WORKER_BYTES + BYTES_PER_FILE_BYTE * _size(job)


def _verdict(result: Result) -> str:
    if isinstance(result, Failure):
        return "failed"
    if result.written.kind != "model":
        return "converted"
    return "verified" if result.verified else "not verified" if result.ok else "mismatch"


def _remarks(job: Job, result: Result) -> list[str]:
    if isinstance(result, Failure):
        return [f"error{f' in {job.key}' if job.key else ''}: {result.error}"]
    checks = [c for c in result.written.verifications if c.status in _WORTH_A_REMARK]
    remarks = [*result.written.notes, *(f"{c.subject} {c.status}: {c.message}" for c in checks)]
    return [one_line(f"{_label(job)}: {remark}") for remark in remarks]
