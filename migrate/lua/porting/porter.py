"""Goes through the Lua layers of a model, and gives each a port that the witness accepts."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import nn

from migrate.errors import MigrateError
from migrate.loaders.objects import TorchObject
from migrate.lua.hosted import Hosted
from migrate.lua.hosting import hosting
from migrate.lua.porting import targets
from migrate.lua.porting.doubling import doubled, widened
from migrate.lua.porting.ports import NoPort, Port, PortedHost
from migrate.lua.porting.probes import Probe, probes_for
from migrate.lua.porting.search import Calls, Search
from migrate.lua.porting.witness import ERRORS, Verdict, Witness
from migrate.lua.repo import Repo
from migrate.shims import registry
from migrate.shims.base import Shim
from migrate.shims.builder import UnsupportedModel, build
from migrate.shims.values import Value, mapped

_MOST_CALLS = 3


def _calls_within(model: nn.Module, arguments: list[Value]) -> dict[TorchObject, Calls]:
    """What each hosted layer is called with. Some run only in training."""
    calls: dict[TorchObject, Calls] = {}
    for training in (False, True):
        found: dict[TorchObject, Calls] = {}
        with _recording(found), suppress(*ERRORS), torch.no_grad():
            copy.deepcopy(model).train(training)(*_copied(arguments))
        calls = found | calls
        if all(layer.remote.source in calls for layer in _hosted(model)):
            break
    return calls


def _form(value: Value) -> Value:
    return mapped(lambda x: x.shape if torch.is_tensor(x) else None, value)


def _hosted(model: nn.Module) -> list[Hosted]:
    return [layer for layer in model.modules() if isinstance(layer, Hosted)]


def _copied(arguments: Any) -> list[Value]:
    return list(mapped(lambda x: x.detach().clone() if torch.is_tensor(x) else x, arguments))


@contextmanager
def _recording(calls: dict[TorchObject, Calls]) -> Iterator[None]:
    def note(layer: nn.Module, arguments: tuple[Value, ...]) -> None:
        own = calls.setdefault(layer.remote.source, []) if isinstance(layer, Hosted) else None
        if own is not None and len(own) < _MOST_CALLS:
            own.append(_copied(arguments))

    with nn.modules.module.register_module_forward_pre_hook(note):
        yield


class Porter:
    """With `goes_on`, a layer without a port is noted in `refused`, and stays Lua."""

    def __init__(self, repo: Repo, file: str, dtype: torch.dtype, *, goes_on: bool = False) -> None:
        self.repo, self.file, self.dtype, self._goes_on = repo, file, dtype, goes_on
        self.ports: list[Port] = []
        self.refused: list[NoPort] = []
        # The criterion's target, if it was guessed.
        self.target: Value = None
        self.host = PortedHost(repo, dtype)
        self._lua = PortedHost(repo, dtype)

    def port_model(self, source: TorchObject, arguments: list[Value]) -> PortedHost:
        """A host that builds the model from ports. A criterion's target may be left out."""
        (twin, originals), arguments = doubled(source), widened(arguments)
        for layer in (layer for layer in originals if self.repo.files(layer)):
            if torch.is_tensor(layer.get("output")):  # a stale result would pass for a written one
                layer["output"] = layer["output"].new_empty(0)
        reference = self.hosted(twin, "top")
        if isinstance(reference, Hosted):
            self._port_each([reference], {twin: [arguments]})
        else:
            self._port_each(_hosted(reference), _calls_within(reference, arguments))
            self._check_whole(twin, reference, arguments)
        result = PortedHost(self.repo)
        result.ports = {originals[k]: shim for k, shim in self.host.ports.items() if k in originals}
        return result

    def _check_whole(self, source: TorchObject, reference: Shim, arguments: list[Value]) -> None:
        """Layers that are right one by one may still share a state that their ports do not."""
        witness = Witness(reference, [Probe("the example", arguments)], backward=False)
        verdict = witness.judge(self._build(source, self.host, "top"))
        if verdict.failure and witness.expected() and not self.refused:
            place = _hosted(reference)[0].place
            raise NoPort(source, place, f"each layer matches, but as a whole {verdict}")

    def hosted(self, source: TorchObject, manner: str = "chain") -> Shim:
        """With every layer of the author's running as Lua."""
        return self._build(source, self._lua, manner)

    def _build(self, source: TorchObject, host: PortedHost, manner: str = "chain") -> Shim:
        host.top_manner = manner
        with hosting(host):
            return build(source, self.file, copy=False, warn=False).model

    def _port_each(self, layers: list[Hosted], calls: dict[TorchObject, Calls]) -> None:
        for layer in (layer for layer in layers if layer.remote.source not in self.host.ports):
            try:
                self._port(layer, calls.get(layer.remote.source, []))
            except NoPort as error:
                if not self._goes_on:
                    raise
                self.refused.append(error)

    def _port(self, reference: Hosted, calls: Calls) -> None:
        source, place = reference.remote.source, reference.place
        if not calls:
            raise NoPort(source, place, "the example never reaches it")
        if not (reference.remote.is_loss and len(calls[0]) == 1):
            self.port_layer(reference, calls)
            return
        options, errors = targets.taken_by(reference, x := calls[0][0]), []
        for target, form in options:
            others = [[x, other] for other, _ in options if other is not target]
            try:
                self.port_layer(reference, [[x, target]], others, form)
                self.target = target
                return
            except NoPort as error:
                errors.append(error)
        cause = "no target that it takes was found. Give one with --target"
        raise errors[0] if errors else NoPort(source, place, cause)

    def port_layer(
        self, reference: Any, calls: Calls, others: Any = (), form: str | None = None
    ) -> None:
        """The first that passes: a known translation, a plug-in or a built-in shim, a new one."""
        source, place = reference.remote.source, reference.place
        extra = [
            Probe("another target", call, is_optional=_form(call[1]) != _form(calls[0][1]))
            for call in others
        ]
        witness = Witness(reference, [*probes_for(calls), *extra])
        brief = Witness(reference, list(probes_for(calls, is_brief=True)))
        for port in (port for port in self.ports if port.typename == source.typename):
            if not self.judge(source, port.shim, calls, brief).failure:
                port.instances += 1
                return
        if (shim := registry.find(source)) is not None:
            made = "built-in" if shim.__module__.startswith("migrate.shims.") else "plug-in"
            verdict = self.judge(source, shim, calls, witness)
            if not verdict.failure:
                self.ports.append(Port(source.typename, place, shim, made, verdict, "the shim's"))
                return
            if made == "plug-in":
                raise MigrateError(
                    f"{self.file}: the plug-in for {source.typename} does not match {place}: "
                    f"{verdict}. Correct it."
                )
        self.ports.append(
            Search(self, reference, calls, form, witness, [call[1] for call in others]).find()
        )

    def judge(
        self, source: TorchObject, shim: type[Shim], calls: Calls, witness: Witness
    ) -> Verdict:
        """If it passes, the shim stays the layer's port. Lua layers inside get ports first."""
        self.host.ports[source], verdict = shim, Verdict(failure="it was not judged")
        try:
            port = self._build(source, self.host)
            if inner := _hosted(port):
                found = _calls_within(port, calls[0])
                self._port_each([layer for layer in inner if layer.remote.source in found], found)
                port = self._build(source, self.host)
            verdict = witness.judge(port)
            if verdict.is_gradient and witness.drop_stale_gradients():
                verdict = witness.judge(port)
            if not verdict.failure:
                self._port_each(_hosted(port), {})
        except UnsupportedModel as error:
            verdict = Verdict(failure=str(error.problems[0].reason))
        finally:
            if verdict.failure:
                del self.host.ports[source]
        return verdict
