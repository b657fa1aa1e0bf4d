"""The child process and its limits. Only these stop any loop, pattern or allocation."""

import contextlib
import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import warnings
import weakref
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch

from migrate.errors import MigrateError
from migrate.lua.remarks import Remarks
from migrate.lua.sandbox import wire

_START = "import sys; sys.path[:] = sys.argv[3:]; import migrate.lua.sandbox.server as s; s.main()"


class LuaError(MigrateError):
    """The Lua failed, or did what the sandbox refuses."""


class LuaStopped(LuaError):
    """The Lua went over a limit, and its process has ended."""


class LuaRejects(LuaError, ValueError):
    """A pass failed. Like any layer's ValueError, it may only mean that the input does not suit."""


@dataclass(frozen=True)
class Limits:
    # For each request: one script, or one pass of a layer.
    seconds: int = 120
    megabytes: int = 8192

    @classmethod
    def from_environment(cls) -> "Limits":
        given = {name: os.environ.get(f"MIGRATE_LUA_{name.upper()}") for name in vars(cls())}
        for name, text in given.items():
            if text and not (text.isdecimal() and int(text)):
                raise MigrateError(f"MIGRATE_LUA_{name.upper()} is {text!r}. Set a whole number.")
        return cls(**{name: int(text) for name, text in given.items() if text})


class Process:
    """It ends when this object goes, and by itself if the parent does."""

    def __init__(self, remarks: Remarks) -> None:
        self._remarks = remarks
        if os.name != "posix":
            raise MigrateError("Lua runs only on Linux and macOS. On Windows, use WSL.")
        self._limits = Limits.from_environment()
        self._owner, self._lock = os.getpid(), threading.Lock()
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            self.pid = _start(theirs)
        self._end = weakref.finalize(self, _end, self.pid, self._connection, self._owner)

    @property
    def is_usable(self) -> bool:
        return self._end.alive and self._owner == os.getpid()

    def close(self) -> None:
        self._end()

    def request(self, what: str, action: str, *arguments: Any) -> Any:
        """`what` names the work in an error."""
        seconds, megabytes = self._limits.seconds, self._limits.megabytes
        request = wire.encode([seconds, megabytes, action, arguments])
        with self._lock:
            try:
                request.send(self._connection)
                # Wall time too, for a child that waits and so uses no CPU.
                if not self._connection.poll(4 * seconds):
                    raise TimeoutError
                status, result, remarks = wire.decode(wire.Message.received(self._connection))
            except (EOFError, OSError) as error:
                is_late = self._end() == -signal.SIGXCPU or isinstance(error, TimeoutError)
                raise LuaStopped(
                    f"{what}: the Lua was stopped after {seconds} s of CPU time. Look for an "
                    "endless loop, or raise MIGRATE_LUA_SECONDS."
                    if is_late
                    else f"{what}: the Lua sandbox crashed. If it needed over {megabytes:,} MB, "
                    "raise MIGRATE_LUA_MEGABYTES."
                ) from None
            except BaseException:
                self._end()  # its answer would be taken for that of the next request
                raise
        for kind, subject in remarks:
            self._remarks.add(kind, subject)
        if status != "ok":
            message = result if result.startswith(f"{what}:") else f"{what}: {result}"
            raise (LuaRejects if status == "rejected" else LuaError)(message)
        return result


_spawned: dict[int, "subprocess.Popen[bytes]"] = {}


def _start(connection: Connection) -> int:
    """A fork has torch loaded already, but its autograd fails once a GPU's threads have run."""
    if sys.platform != "linux" or torch.cuda.is_available():
        handle = connection.fileno()
        paths = [str(Path(entry)) for entry in sys.path if entry not in ("", os.getcwd())]
        child = subprocess.Popen(
            [sys.executable, "-c", _START, str(handle), str(os.getpid()), *paths],
            stdin=subprocess.DEVNULL,
            pass_fds=[handle],
        )
        _spawned[child.pid] = child
        return child.pid
    from migrate.lua.sandbox.server import serve

    parent = os.getpid()

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # the child takes no lock of a thread
        pid = os.fork()
    if not pid:
        try:
            gc.freeze()  # what the parent left, whose finalisers are not ours to run
            os.closerange(3, connection.fileno())
            os.closerange(connection.fileno() + 1, 1 << 16)
            # A new thread has none of the caller's modes of torch, such as no_grad.
            thread = threading.Thread(target=serve, args=[connection, parent])
            thread.start()
            thread.join()
        finally:
            os._exit(0)
    return pid


def _end(pid: int, connection: Connection, owner: int) -> int | None:
    """How the child ended."""
    if owner != os.getpid():
        return None
    connection.close()
    with contextlib.suppress(ProcessLookupError, ChildProcessError):
        os.kill(pid, signal.SIGKILL)
        if child := _spawned.pop(pid, None):
            return child.wait()
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return None
