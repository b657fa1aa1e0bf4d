"""One Lua state, and the single function through which its code reaches Python."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import xxhash

from migrate.errors import MigrateError
from migrate.loaders.load import load_file
from migrate.lua.index import Index
from migrate.lua.remarks import unset_advice
from migrate.lua.sandbox import api, chance, json_decoding, sites, stock, wire
from migrate.lua.sandbox.api.forms import FORMS
from migrate.lua.sandbox.files import Files
from migrate.lua.sandbox.marshalling import Marshal, from_lua_text, to_lua_text
from migrate.lua.sandbox.preparation import prepared
from migrate.lua.sandbox.runtime import lua_module
from migrate.lua.sandbox.tensors import DTYPES, LuaTensor, Refused, Types, Unmodelled, spoil
from migrate.shims import registry

_LIBRARY = Path(__file__).with_name("library")
_LIBRARY_NAME = re.compile(r"(utilities/)?[a-z]+")
_OUT_OF_MEMORY = ("not enough memory", "can't allocate memory", "Storage size calculation overflow")
# Lua's collector does not see the size of a tensor, so it is run after this many new bytes.
_BYTES_BETWEEN_COLLECTIONS = 1 << 28


class Failure(Exception):
    def __init__(self, place: str, cause: str, is_in_pass: bool) -> None:
        self.place, self.is_in_pass = f"{place}: " if place else "", is_in_pass
        self.is_out_of_memory = any(words in cause for words in _OUT_OF_MEMORY)
        super().__init__(f"{self.place}{cause.rstrip('.')}.")


def _no_attributes(*_: Any) -> None:
    """Otherwise Lua could reach `__globals__` of any Python function."""
    raise AttributeError("access denied")


def _fingerprint(x: torch.Tensor) -> str:
    """Changes when an element does, and needs no copy to compare with."""
    return xxhash.xxh3_128_hexdigest(wire.bytes_of(x.contiguous().flatten()))


def _prepared_text(text: str) -> str:
    """What `loadstring` is to compile. Bytecode stays, so that it fails there."""
    if text.startswith("\x1b"):
        return text
    return prepared(text.encode("latin-1"), "whole").decode("latin-1")


@functools.cache
def _library(name: str) -> str:
    return (_LIBRARY / f"{name}.lua").read_text("ascii")


class Machine:
    def __init__(
        self, index: dict[str, Any], default: str, precise: bool, seed: int | None
    ) -> None:
        """With a seed it is for a script, and draws Torch7's own random numbers."""
        self._files = Files(Index.from_plain(index))
        self._remarks: dict[tuple[str, str], None] = {}
        self._types, self._allocated = Types(default, precise, chance.Chance(seed)), 0
        self._sites = sites.Sites()
        self._lua = lua_module().LuaRuntime(
            encoding="latin-1",
            register_eval=False,
            register_builtins=False,
            attribute_filter=_no_attributes,
            unpack_returned_tuples=True,
        )
        self._boot = self._lua.execute(_library("boot"), self._host)
        self._marshal = Marshal(self._lua, self._boot, self._types)
        self._checked(self._boot.start())

    def request(self, action: str, *arguments: Any, is_seeded: bool = False) -> Any:
        # A function's draws are those of its translation, as a layer's are.
        self._types.chance.is_in_pass = is_seeded and action != "host"
        if action == "allow":
            self._files.readable.update(Path(path).resolve() for path in arguments)
            return None
        if action == "seeded":  # the parent's generator goes in, and comes back advanced
            torch.set_rng_state(arguments[0])
            return [self.request(*arguments[1:], is_seeded=True), torch.get_rng_state()]
        try:
            found = self._boot.request(
                action, self._marshal.to_lua(list(arguments)), len(arguments)
            )
            return self._marshal.to_python(
                self._checked(found, action in ("forward", "backward", "call"))
            )
        except (Refused, lua_module().LuaError) as error:
            raise Failure("", str(error) or "not enough memory", False) from None

    def take_remarks(self) -> list[tuple[str, str]]:
        """What the Lua has been told for lack of a better answer, since the last time."""
        found, self._remarks = list(self._remarks), {}
        return found

    def _checked(self, outcome: Any, is_in_pass: bool = False) -> Any:
        if not outcome.ok:
            place, cause = (str(from_lua_text(t or "")) for t in (outcome.place, outcome.cause))
            cause = cause.partition("\n")[0][:500]
            if outcome.unset and is_in_pass:
                name = from_lua_text(outcome.unset)
                raise Failure(place, f"{cause}. {unset_advice(str(name))}", False)
            raise Failure(place, cause, is_in_pass and not outcome.refused)
        return outcome.value

    def _host(self, name: str, *arguments: Any) -> tuple[Any, ...]:
        """Gives `true` and the results, or `false`, a message and whether Torch7 took the call."""
        try:
            if name in FORMS:
                given = list(map(self._marshal.argument, arguments[1:]))
                found = api.call(self._types, name, arguments[0], given)
                self._count(found, given)
            else:
                found = self._services[name](self, *arguments)
                found = found if isinstance(found, tuple) else (found,)
            return True, *map(self._marshal.result, found)
        except MemoryError:
            return False, _OUT_OF_MEMORY[0]
        except Exception as error:
            is_ours = isinstance(error, Refused | MigrateError | RuntimeError | ValueError)
            cause = to_lua_text(str(error) if is_ours else f"{name}: {error!r}")
            return False, cause, isinstance(error, Unmodelled)

    def _count(self, found: tuple[Any, ...], given: list[Any]) -> None:
        if found and isinstance(found[0], LuaTensor) and not any(found[0] is x for x in given):
            self._allocated += found[0].value.nbytes
            if self._allocated > _BYTES_BETWEEN_COLLECTIONS:
                self._allocated = 0
                self._marshal.sweep()

    def _names(self) -> tuple[list[str], list[str]]:
        return list(FORMS), list(DTYPES)

    def _default(self, kind: str | None = None) -> str:
        if kind in DTYPES:
            self._types.default = kind
        return self._types.default

    def _remark(self, kind: str, subject: object) -> None:
        self._remarks[kind, str(from_lua_text(str(subject)))] = None

    def _definition(
        self, name: str, for_script: bool | None, asker: str | None = None, started: object = None
    ) -> object:
        files = self._marshal.argument(started) or []
        return self._marshal.to_lua([self._files.definition(name, for_script, asker, files)])[1]

    def _spoil(self, tensor: object) -> bool:
        """Fill a tensor with NaN, if it has floats."""
        x: torch.Tensor = self._marshal.argument(tensor).value
        if x.is_floating_point():
            spoil(x)
        return x.is_floating_point()

    def _json_decode(self, text: str, null: object = None) -> tuple[object, ...]:
        return json_decoding.decode(text, null, self._lua.table_from)

    def _source(self, name: str, manner: str, wanted: str | None = None) -> str:
        path = self._files.path(name)
        more = functools.partial(self._sites.edits, str(path)) if self._types.precise else None
        try:
            changed = self._files.changed_variables(path) if manner == "tolerant" else ()
            return prepared(path.read_bytes(), manner, wanted, more, changed).decode("latin-1")
        except Unmodelled as error:
            raise Unmodelled(f"{path.name}: {error}") from None

    def _site(self, number: int) -> object:
        return self._marshal.to_lua([self._sites.found[number]])[1]

    def _sides(self, name: str, *arguments: object) -> list[list[float]]:
        given = [getattr(x, "value", x) for x in map(self._marshal.argument, arguments)]
        operands = [x for x in given if isinstance(x, torch.Tensor | int | float)]
        return list(map(list, sites.sides(name, operands)))

    def _load(self, name: str) -> Any:
        return self._marshal.to_lua([load_file(self._files.path(name)).value])[1]

    def _stock(self, step: str, typename: str, module: Any, *arguments: Any) -> Any:
        source = self._marshal.live(module, typename)
        run = {"forward": stock.forward, "grad": stock.grad_input, "add": stock.accumulate}[step]
        return run(self._types, source, *map(self._marshal.argument, arguments))  # type: ignore[operator]

    _services: dict[str, Callable[..., Any]] = {  # noqa: RUF012
        "library": lambda _, name: _library(name) if _LIBRARY_NAME.fullmatch(name) else None,
        "names": _names,
        "has shim": lambda _, name: any(entry.typename == name for entry in registry.entries()),
        "default": _default,
        "find": lambda self, *given: self._files.find(*given),
        "read": lambda self, name: self._files.read(name),
        "list": lambda self, name: self._files.listing(name),
        "shown": lambda self, place: self._files.shown(place),
        "check alike": lambda self, name: self._files.check_alike(name),
        "tensor method": lambda self, name: self._files.with_tensor_method(name),
        "parameters": lambda self, *given: self._files.parameters(*given),
        "is used": lambda self, *given: self._files.is_used(*given),
        "changed fields": lambda self, *given: self._files.changed_fields(*given),
        "definition": _definition,
        "remark": _remark,
        "spoil": _spoil,
        "log2": lambda _, x: torch.tensor(x, dtype=torch.float64).log2().item(),
        "text": lambda _, text: _prepared_text(text),
        "folders": lambda self, *first: self._files.folders(*first),
        "size and time": lambda self, name: self._files.size_and_time(name),
        "json decode": _json_decode,
        "json null": lambda self: self._marshal.opaque(),
        "source": _source,
        "site": _site,
        "sides": _sides,
        "fingerprint": lambda self, x: _fingerprint(self._marshal.argument(x).value),
        "piecewise": lambda _: list(sites.PIECEWISE),
        "load": _load,
        "look up": lambda self, *given: self._files.look_up(*given),
        "stock": _stock,
    }
