"""The child's side: sets the limits, and answers requests until the parent goes."""

import gc
import math
import os
import resource
import sys
import threading
import time
import warnings
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch

from migrate.lua.sandbox import wire
from migrate.lua.sandbox.machine import Failure, Machine
from migrate.shims import registry


def main() -> None:
    serve(Connection(int(sys.argv[1])), int(sys.argv[2]))


def _end_with(parent: int) -> None:
    """A parent that is killed cannot end a child that is busy."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def serve(connection: Connection, parent: int) -> None:
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    gc.enable()
    torch.set_num_threads(1)
    torch.set_default_dtype(torch.float32)
    warnings.simplefilter("ignore")
    registry.keep_only_built_in()
    _limit(resource.RLIMIT_CORE, 0)
    mapped, machines = _mapped_bytes(), dict[int, Machine]()
    while True:
        try:
            seconds, megabytes, action, arguments = wire.decode(wire.Message.received(connection))
        except (EOFError, OSError):
            return
        _limit(resource.RLIMIT_CPU, math.ceil(sum(os.times()[:2])) + seconds)
        if mapped:
            _limit(resource.RLIMIT_AS, mapped + (megabytes << 20))
        status, result = _answer(machines, action, arguments, megabytes)
        machine = machines.get(arguments[0])
        remarks = machine.take_remarks() if machine else []
        wire.encode([status, result, remarks]).send(connection)
        del arguments, result  # their tensors may be large


def _answer(
    machines: dict[int, Machine], action: str, arguments: list[Any], most: int
) -> tuple[str, object]:
    number, *rest = arguments
    try:
        if action == "open":
            machines[number] = Machine(*rest)
            return "ok", None
        if action == "close":
            machines.pop(number, None)
            return "ok", None
        return "ok", machines[number].request(action, *rest)
    except Failure as failure:
        if not failure.is_out_of_memory:
            return "rejected" if failure.is_in_pass else "failed", str(failure)
        place = failure.place
    except MemoryError:
        place = ""
    advice = "If that is right, raise MIGRATE_LUA_MEGABYTES."
    return "failed", f"{place}it asks for more than {most:,} MB. {advice}"


def _limit(kind: int, soft: int) -> None:
    _, hard = resource.getrlimit(kind)
    resource.setrlimit(kind, (soft if hard == resource.RLIM_INFINITY else min(soft, hard), hard))


def _mapped_bytes() -> int:
    """0 where the system does not say, as on macOS, which would not enforce a limit either."""
    status = Path("/proc/self/statm")
    return int(status.read_text().split()[0]) * resource.getpagesize() if status.exists() else 0
