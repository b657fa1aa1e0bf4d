"""Goes through the Lua layers of a model, and gives each a port that the witness accepts."""

import copy
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import nn

from migrate.errors import MigrateError
from migrate.loaders.keys import entries
from migrate.loaders.objects import TorchObject
from migrate.lua.hosted import Hosted
from migrate.lua.hosting import Host, hosting
from migrate.lua.porting import targets
from migrate.lua.porting.links import Links, refuse_overwritten_output
from migrate.lua.porting.ports import Made, NoPort, Port, PortedHost
from migrate.lua.porting.recording import Recording, hosted_in
from migrate.lua.porting.search import Search
from migrate.lua.reflection import LoadedFunction
from migrate.lua.repo import Repo
from migrate.lua.translate.failures import Untranslatable
from migrate.lua.witness.doubling import copy_in, floats_as
from migrate.lua.witness.evidence import Evidence, Failure, Objection
from migrate.lua.witness.expectations import Expectations
from migrate.lua.witness.judge import Witness
from migrate.lua.witness.originals import Original, OriginalLayer, OriginalModel
from migrate.lua.witness.overwriting import replaces_sums
from migrate.lua.witness.planning import Examples, witness_for
from migrate.lua.witness.probes import (
    Aim,
    Arguments,
    Call,
    Probe,
    scaled,
)
from migrate.lua.writing.plug_in import TAKEN
from migrate.shims import registry
from migrate.shims.base import Shim
from migrate.shims.builder import Built, UnsupportedModel, build
from migrate.shims.values import Value, mapped
from migrate.support.python_source import first_free, identifier
from migrate.support.text import listed

_BACKWARD = ("backward", "updateGradInput")


def _numbers_in(source: TorchObject) -> Hashable:
    """The settings of a layer. A proof for some does not carry over to others."""
    return tuple(
        (key, x) for key, x in entries(source) if type(x) in (int, float) and key != "output"
    )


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
        self._children: dict[TorchObject, nn.Module] = {}
        # Each port, how the layers that it serves are called, and the settings it was held to.
        self._served: list[tuple[Port, Hashable, set[Hashable]]] = []
        self._instances: dict[TorchObject, Port] = {}
        # The classes of the layers that write into the output of each Lua layer.
        self._overwriters: dict[TorchObject, set[str]] = {}
        self._has_stock_penalty = False

    def port_model(self, source: TorchObject, arguments: Arguments) -> PortedHost:
        """A host that builds the model from ports. A criterion's target may be left out."""
        twin, originals = copy_in(source, torch.float64)
        reference = self.hosted(twin, "top")
        shims = (x for x in reference.modules() if isinstance(x, Shim))
        self._has_stock_penalty = any(shim.adds_gradient for shim in shims)
        if isinstance(reference, Hosted):
            self._port_each([reference], {twin: [arguments]})
        else:
            # In the model's own type, since the example may be large.
            seen = Recording(self.in_own_type(source, "top"), floats_as(arguments, self.dtype))
            twins = {original: own for own, original in originals.items()}
            self._overwriters = {twins[key]: x for key, x in seen.overwriters.items()}
            self._port_each(hosted_in(reference), {twins[key]: x for key, x in seen.calls.items()})
            if not self.refused:
                links = Links(
                    source, seen, {originals[key]: x for key, x in self._instances.items()}
                )
                self._check_whole(twin, reference, arguments, links)
        result = PortedHost(self.repo)
        result.ports = {originals[k]: shim for k, shim in self.host.ports.items() if k in originals}
        return result

    def _check_whole(
        self, source: TorchObject, reference: Shim, arguments: Arguments, links: Links
    ) -> None:
        """Layers that are right one by one may still share what their ports do not."""
        links.check()
        if not links.needs_comparing():
            return
        arguments = floats_as(arguments, torch.float64)
        expectations = Expectations(OriginalModel(reference, source, self.repo))
        expectations.add(
            [Probe("the example", (Call(arguments), Call(scaled(arguments, 1))), Aim.EXAMPLE)]
        )

        varying = {port.shim for port in self.ports if port.evidence.copies_at_times}

        def frozen(*, copying: bool) -> Built:
            built = self._build(source, self.host, "top")
            built.model.requires_grad_(False)
            for layer in built.model.modules() if copying else ():
                if isinstance(layer, Shim) and type(layer) in varying:
                    layer.sharing = "copies"
            return built

        witness = Witness(expectations)
        objection = witness.judge(partial(frozen, copying=False)).objection
        if varying and objection is None:  # it must make no difference which of the two it does
            objection = witness.judge(partial(frozen, copying=True)).objection
        if objection is not None and expectations.found:
            place = hosted_in(reference)[0].place
            cause = f"each layer matches, but as a whole {objection}"
            if varying:
                cause += ". A layer returns its input only at times, and a later one writes there"
            if names := links.shared_names():
                cause += f". Its layers may share {listed(names)}"
            raise NoPort(source, place, cause)

    def hosted(self, source: TorchObject, manner: str = "chain") -> Shim:
        """With every layer of the author's running as Lua."""
        return self._build(source, self._lua, manner).model

    def in_own_type(self, source: TorchObject, manner: str) -> Shim:
        return self._build(source, Host(self.repo, yields_to_plugins=False), manner).model

    def _build(self, source: TorchObject, host: Host, manner: str = "chain") -> Built:
        host.top_manner = manner
        with hosting(host):
            return build(source, self.file, copy=False, warn=False)

    def _child(self, source: TorchObject) -> nn.Module:
        """An inner layer, for the translator's example."""
        if source not in self._children:
            try:
                self._children[source] = self.hosted(source)
            except UnsupportedModel as error:
                problem = error.problems[0]
                reason = problem.reason or "there is no shim for it"
                raise Untranslatable(
                    f"its {problem.origin.typename} is not supported: {reason}"
                ) from None
        return copy.deepcopy(self._children[source])

    def _port_each(self, layers: list[Hosted], calls: dict[TorchObject, list[Arguments]]) -> None:
        for layer in (layer for layer in layers if layer.remote.source not in self.host.ports):
            try:
                self._port(
                    OriginalLayer(layer, self.in_own_type), calls.pop(layer.remote.source, [])
                )
            except NoPort as error:
                if not self._goes_on:
                    raise
                self.refused.append(error)

    def _port(self, original: OriginalLayer, calls: list[Arguments]) -> None:
        source, place = original.source, original.place
        if not calls:
            raise NoPort(source, place, "the example never reaches it")
        if not (original.layer.remote.is_loss and len(calls[0]) == 1):
            self.port_layer(original, calls)
            return
        x = floats_as(calls[0][0], torch.float64)
        options, errors = targets.taken_by(original.layer, x), []
        for target, form in options:
            try:
                self.port_layer(
                    original, [[x, target]], [y for y, _ in options if y is not target], form
                )
                self.target = target
                return
            except NoPort as error:
                errors.append(error)
        cause = "no target that it takes was found. Give one with --target"
        raise errors[0] if errors else NoPort(source, place, cause)

    def port_layer(
        self,
        original: Original,
        calls: list[Arguments],
        other_targets: Sequence[Value] = (),
        form: str | None = None,
    ) -> None:
        """The first that passes: a known translation, a plug-in or a built-in shim, a new one."""
        if original.has_hidden_parameters:
            raise NoPort(
                original.source,
                original.place,
                "its `parameters` gives tensors that are none of its fields",
            )
        acts = any(port.acts_without_gradient() for port in self.ports)
        original.sends_zeros = acts or self._has_stock_penalty
        examples = Examples.of(original, calls, other_targets)
        first = examples.small[0]
        task = replace(
            original.task(first, self._child),
            target_form=form,
            other_targets=other_targets,
        )
        manner = (
            mapped(lambda x: getattr(x, "ndim", None), first),
            original.has_siblings,
            original.sends_zeros,
            original.manner,
        )
        known = [
            entry
            for entry in self._served
            if (entry[0].typename, entry[1]) == (original.source.typename, manner)
        ]
        for port, _, settings in known:
            is_proven = _numbers_in(original.source) in settings
            if self._serves(port, original, examples, is_proven=is_proven):
                port.instances += 1
                settings.add(_numbers_in(original.source))
                self._accept(original, port, first)
                return

        if isinstance(original, OriginalLayer):
            task = replace(task, replaces_sums=replaces_sums(original, first))
        wanted = identifier(original.class_name[:1].upper() + original.class_name[1:])
        search = Search(
            original, task, first_free(wanted, {*TAKEN, *(x.shim.__name__ for x in self.ports)})
        )
        port = self._new_port(search, original, examples)
        self._accept(original, port, first)
        methods = (task.reflection.method(task.source.typename, key) for key in _BACKWARD)
        port.replaces_sums = task.replaces_sums
        port.has_own_backward = any(isinstance(method, LoadedFunction) for method in methods)
        self.ports.append(port)
        self._served.append((port, manner, {_numbers_in(original.source)}))

    def _accept(self, original: Original, port: Port, arguments: Arguments) -> None:
        if isinstance(original, OriginalLayer):
            overwriters = self._overwriters.get(original.source, ())
            refuse_overwritten_output(original, port, arguments, sorted(overwriters))
        self.host.ports[original.source], self._instances[original.source] = port.shim, port

    def _serves(
        self, port: Port, original: Original, examples: Examples, *, is_proven: bool
    ) -> bool:
        """Whether the port of another instance is right for this one."""
        if (
            port.program is not None
            and port.translation is not None
            and port.program.is_for_one_instance
        ):
            return False
        if not self._can_build(original.source, port.shim):
            return False
        witness = witness_for(original, examples, port.program, is_brief=is_proven)
        evidence = self.judge(original.source, examples.small, witness, port.shim)
        is_less_sure = not is_proven and set(evidence.open_sites) - set(port.evidence.open_sites)
        return evidence.objection is None and not is_less_sure

    def _can_build(self, source: TorchObject, shim: type[Shim]) -> bool:
        self.host.ports[source] = shim
        try:
            self._build(source, self.host)
        except UnsupportedModel:
            return False
        finally:
            del self.host.ports[source]
        return True

    def _new_port(self, search: Search, original: Original, examples: Examples) -> Port:
        source, place, program = original.source, original.place, search.overview()
        witness = witness_for(original, examples, program)
        judge, stand_in = partial(self.judge, source, examples.small, witness), None
        if (shim := registry.find(source)) is not None:
            made = Made.BUILT_IN if registry.is_built_in(shim) else Made.PLUG_IN
            evidence = judge(shim)
            if made is Made.PLUG_IN and evidence.objection is not None:
                raise MigrateError(
                    f"{self.file}: the plug-in for {source.typename} does not match {place}: "
                    f"{evidence.objection}. Correct it."
                )
            if evidence.objection is None:
                stand_in = Port(
                    source.typename,
                    place,
                    shim,
                    made,
                    evidence,
                    program=program,
                    left_out=search.left_out(program),
                )
                results = program.results if program else []
                model = self._built_with(source, shim)
                is_whole = not evidence.open_sites and all(hasattr(model, key) for key in results)
                if made is Made.PLUG_IN or is_whole:
                    return stand_in
        try:
            return search.find(judge, witness.is_true_gradient, witness.memory_use())
        except NoPort:
            if stand_in is None:
                raise
            return stand_in

    def _built_with(self, source: TorchObject, shim: type[Shim]) -> Shim:
        self.host.ports[source] = shim
        try:
            return self._build(source, self.host).model
        finally:
            del self.host.ports[source]

    def judge(
        self,
        source: TorchObject,
        calls: list[Arguments],
        witness: Witness,
        shim: type[Shim],
        results: Sequence[tuple[str, str]] = (),
    ) -> Evidence:
        """Lua layers inside get ports first."""
        self.host.ports[source] = shim
        try:
            port = self._build(source, self.host).model
            if inner := hosted_in(port):
                found = Recording(port, calls[0]).calls
                self._port_each([layer for layer in inner if layer.remote.source in found], found)
            evidence = witness.judge(partial(self._build, source, self.host), results)
            if evidence.objection is None:
                self._port_each(hosted_in(self._build(source, self.host).model), {})
            return evidence
        except UnsupportedModel as error:
            return Evidence(Objection(Failure.NOT_BUILT, detail=str(error.problems[0].reason)))
        finally:
            del self.host.ports[source]
