"""The child's side: sets the limits, and answers requests until the parent goes."""

import gc
import math
import os
import resource
import sys
import warnings
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch

from migrate.lua.sandbox import wire
from migrate.lua.sandbox.machine import Failure, Machine
from migrate.shims import registry


def main() -> None:
    serve(Connection(int(sys.argv[1])))


def serve(connection: Connection) -> None:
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
        _answer(machines, action, arguments, megabytes).send(connection)
        del arguments  # its tensors may be large


def _answer(
    machines: dict[int, Machine], action: str, arguments: list[Any], most: int
) -> wire.Message:
    number, *rest = arguments
    try:
        if action == "open":
            machines[number] = Machine(*rest)
            return wire.encode(["ok", None])
        if action == "close":
            machines.pop(number, None)
            return wire.encode(["ok", None])
        return wire.encode(["ok", machines[number].request(action, *rest)])
    except Failure as failure:
        if not failure.is_out_of_memory:
            return wire.encode(["rejected" if failure.is_in_pass else "failed", str(failure)])
        place = failure.place
    except MemoryError:
        place = ""
    message = (
        f"{place}it asks for more than {most:,} MB. If that is right, raise MIGRATE_LUA_MEGABYTES."
    )
    return wire.encode(["failed", message])


def _limit(kind: int, soft: int) -> None:
    _, hard = resource.getrlimit(kind)
    resource.setrlimit(kind, (soft if hard == resource.RLIM_INFINITY else min(soft, hard), hard))


def _mapped_bytes() -> int:
    """0 where the system does not say, as on macOS, which would not enforce a limit either."""
    status = Path("/proc/self/statm")
    return int(status.read_text().split()[0]) * resource.getpagesize() if status.exists() else 0
