"""Runs the user's script in this process, under the watcher."""

import builtins
import multiprocessing.spawn
import os
import pickle
import runpy
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

from migrate.audit.records import Crash, LastStep, Plan, Sighting
from migrate.audit.running.graphs import Graphs
from migrate.audit.running.hooks import Hooks
from migrate.audit.running.instrumenting import HOOKS
from migrate.audit.running.judge import Judge
from migrate.audit.running.loading import OURS, Loader, users_file
from migrate.audit.running.no_gpu import stay_on_the_cpu
from migrate.audit.running.steps import stop_after
from migrate.audit.running.watcher import Watcher


def main(plan_file: str, script: str, *arguments: str) -> None:
    judge, watcher = install(pickle.loads(Path(plan_file).read_bytes()))
    path = Path(script).resolve()
    sys.argv = [script, *arguments]
    sys.path.insert(0, str(path.parent))
    try:
        runpy.run_path(os.path.abspath(script), run_name="__main__")
    except Exception as error:
        unmended, sighting = watcher.unmended or (None, None)
        judge.log(_crash(error, path, sighting if unmended is error else None))
        _print_traceback(error)
        sys.exit(1)


def install(plan: Plan) -> tuple[Judge, Watcher]:
    """Watch this process from now on, and those that it starts with `multiprocessing`."""
    judge, loader = Judge(plan), Loader(plan)
    graphs = Graphs(judge)
    watcher = Watcher(judge, graphs)
    vars(builtins)[HOOKS] = Hooks(loader.places, watcher)
    stay_on_the_cpu()
    if steps := plan.steps:
        stop_after(steps, lambda: judge.log(LastStep(steps)))
    watcher.watch_layers()
    graphs.hooks().__enter__()
    loader.install()
    # A forked process has all this already. A spawned one first unpickles these data.
    prepare = multiprocessing.spawn.get_preparation_data
    vars(multiprocessing.spawn)["get_preparation_data"] = lambda name: {
        **prepare(name),
        HOOKS: _Installing(plan),
    }
    return judge, watcher


class _Installing:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def __reduce__(self) -> tuple[Callable[[Plan], object], tuple[Plan]]:
        return install, (self._plan,)


def _crash(error: Exception, script: Path, sighting: Sighting | None) -> Crash:
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
    text = f"{type(error).__name__}: {error}"
    for name, line in reversed(places):
        if path := users_file(name):
            return Crash(path, line or 1, text, sighting)
    return Crash(script, 1, text, sighting)


def _print_traceback(error: Exception) -> None:
    """As Python would, without our own frames."""
    shown = traceback.TracebackException.from_exception(error)
    del shown.stack[: next((i for i, f in enumerate(shown.stack) if users_file(f.filename)), 0)]
    shown.stack[:] = [
        frame for frame in shown.stack if OURS / "audit" not in Path(frame.filename).parents
    ]
    print("".join(shown.format()), end="", file=sys.stderr)
