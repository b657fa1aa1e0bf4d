"""The author's Lua as the witness runs it: a layer, or a function that a script returned."""

import copy
import functools
import re
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

from migrate.errors import MigrateError
from migrate.loaders.objects import TorchObject
from migrate.lua.contents import Steps, as_list, objects_in, tensors_in
from migrate.lua.hosted import Hosted
from migrate.lua.reflection import LoadedFunction, Reflection
from migrate.lua.repo import Repo
from migrate.lua.scripts import Script
from migrate.lua.translate.instance.children import weights_of
from migrate.lua.translate.task import Subject, Task
from migrate.lua.witness.doubling import copy_in
from migrate.lua.writing.passes.names import plain_name
from migrate.shims import registry
from migrate.shims.lookup import is_module
from migrate.shims.values import Value, is_table, mapped


class Original:
    """What a port is held to."""

    subject: Subject
    source: TorchObject
    repo: Repo
    place: str
    class_name: str
    manner = "top"
    has_siblings = is_float32 = has_hidden_parameters = False
    # Whether a layer before it may act on a gradient of zero, which then has to be sent.
    sends_zeros = False
    # Such a layer fills its clones for time steps only in training. In evaluation its backward
    # pass goes through what they last held, and so means nothing. `task` finds this out.
    has_clones = False
    # Whether a layer inside computes something else in each mode. `task` finds this out too.
    has_parts_with_modes = False

    def __init__(self) -> None:
        # The saved tensors that are trained, in the order of a fresh copy's parameters.
        self.parameters: list[Tensor] = []

    def fresh(self) -> nn.Module:
        """A copy that has not been called, with the fields and the weights as they are now."""
        raise NotImplementedError

    def in_float32(self) -> nn.Module | None:
        """A fresh copy that computes as Torch7 did, if the model's type is float32."""
        return None

    def observe(self, layer: nn.Module) -> object:
        """The sandbox's report on a copy."""
        raise NotImplementedError

    def task(self, call: list[Value], build: Callable[[TorchObject], nn.Module]) -> Task:
        raise NotImplementedError


class OriginalLayer(Original):
    """`build` makes the Lua layer of another copy of the saved object."""

    def __init__(self, layer: Hosted, build: Callable[[TorchObject, str], nn.Module]) -> None:
        super().__init__()
        self.layer, self._build, remote = layer, build, layer.remote
        self.source, self.repo, self.place = remote.source, remote.repo, layer.place
        self.subject = Subject.CRITERION if remote.is_loss else Subject.LAYER
        self.class_name, self.has_siblings = (
            self.source.typename.rpartition(".")[2],
            layer.has_siblings,
        )
        found = [remote.tensors[nth - 1] for nth in layer.places if nth]
        self.parameters = [x for x in found if x.is_floating_point()]
        self.manner, self.is_float32 = remote.manner, remote.dtype == torch.float32
        self.has_hidden_parameters = not all(layer.places)

    def fresh(self) -> nn.Module:
        return copy.deepcopy(self.layer)

    def in_float32(self) -> nn.Module | None:
        return self._build(copy_in(self.source, torch.float32)[0], self.layer.remote.manner)

    def observe(self, layer: nn.Module) -> object:
        assert isinstance(layer, Hosted)
        return layer.remote.observe()

    def task(self, call: list[Value], build: Callable[[TorchObject], nn.Module]) -> Task:
        remote, warm = self.layer.remote, copy.deepcopy(self.layer)
        modes = self._modes(warm)
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            for is_training in (False, True):
                try:
                    warm.train(is_training)(*call)
                    break
                except ValueError:  # it may run only in training
                    continue
        reflection, clones = warm.remote.reflection(), self._clones(warm)
        self.has_clones = bool(clones) or self._has_saved_clones()
        sensitive = frozenset(self._mode_sensitive(reflection))
        self.has_parts_with_modes = bool(sensitive)
        return Task(
            self.subject,
            self.source,
            reflection,
            build,
            call,
            ["x", "target"][: len(call)],
            "Double" if remote.dtype == torch.float64 else "Float",
            remote.manner,
            self.has_siblings,
            self.sends_zeros,
            self.parameters,
            [(remote.tensors[a - 1], remote.tensors[b - 1]) for a, b in self.layer.totals],
            clones,
            modes,
            sensitive,
        )

    def _modes(self, layer: Hosted) -> dict[Steps, tuple[bool | None, bool | None]]:
        found = [path for path, x in objects_in(self.source) if is_module(x) or not path]
        paths = [path for path in found if all(isinstance(step, int | str) for step in path)]
        answers = (
            x if isinstance(x, dict) else {} for x in as_list(layer.remote.ask("modes", paths))
        )
        return {
            path: (x.get("evaluating"), x.get("training"))
            for path, x in zip(paths, answers, strict=True)
        }

    def _mode_sensitive(self, reflection: Reflection) -> list[Steps]:
        """An inner layer of the author's answers for those inside it."""
        found: list[Steps] = []
        own: list[Steps] = []
        for path, layer in objects_in(self.source):
            if (
                not path
                or not is_module(layer)
                or any(path[: len(other)] == other for other in own)
            ):
                continue
            shim = registry.find(layer)
            if reflection.is_custom(layer.typename):
                own.append(path)
            elif "running_mean" in layer or (shim is not None and shim.samples):
                found.append(path)
        return [
            path for path in (*found, *own) if all(isinstance(step, int | str) for step in path)
        ]

    def _has_saved_clones(self) -> bool:
        """Whether a field holds one layer, and another a list of several that share its weights."""

        def weights(layer: object) -> frozenset[int]:
            return frozenset(x.data_ptr() for x in weights_of(layer))

        fields = self.source.fields.values()
        units = {weights(x) for x in fields if is_module(x)} - {frozenset[int]()}
        lists = (x for x in fields if isinstance(x, list) and len(x) > 1)
        return any(all(is_module(x) and weights(x) in units for x in items) for items in lists)

    def _clones(self, warm: Hosted) -> dict[str, dict[int, Steps]]:
        """Clones for time steps are made by the first pass, so the Lua is asked after one."""
        layers = [(path, x) for path, x in objects_in(self.source) if path]
        addresses = [getattr(self.layer, key).data_ptr() for key in self.layer.names]

        def holds(layer: TorchObject, slot: int) -> bool:
            return not slot or any(
                x.data_ptr() == addresses[slot - 1] for _, x in tensors_in(layer)
            )

        found: dict[str, dict[int, Steps]] = {}
        for field, key, typename, slot in warm.remote.ask("clones") if layers else ():
            saved = self.source.get(field)
            if not (isinstance(saved, list | dict) and len(saved)):
                alike = (path for path, x in layers if x.typename == typename and holds(x, slot))
                found.setdefault(field, {})[key] = next(alike, ())
        return {field: paths for field, paths in found.items() if all(paths.values())}


class OriginalFunction(Original):
    """It is run as a layer whose input is the list of its arguments. It has no backward pass."""

    subject = Subject.FUNCTION

    def __init__(self, script: Script, path: Path, example: Value, dtype: torch.dtype) -> None:
        super().__init__()
        self.repo, self._dtype = script.repo, dtype
        request = functools.partial(script.repo.process.request, str(path))
        self._request: Callable[..., Value] = lambda action, *rest: request(
            action, script.machine, *rest
        )
        self._reflection = Reflection(script.repo.index, self._request)
        # The translator gives it a field for each layer and large constant that it uses.
        self.source = TorchObject("function")
        if not isinstance(found := self._reflection.returned(), LoadedFunction):
            raise MigrateError(
                f"{path}: the function that it returns has no lines of its own. Wrap it in one."
            )
        self.place = f"{found.file}:{found.line}"
        self.class_name = "".join(word.capitalize() for word in re.split(r"[\W_]+", path.stem))
        declared = found.function.parameters
        count = len(example) if is_table(example) and len(declared) > 1 else 1
        names = dict.fromkeys(plain_name(own) for own in declared if own != "...")
        self.names = [*names, *(f"argument{i + 1}" for i in range(count))][:count]

    def fresh(self) -> nn.Module:
        return _Calling(self._call)

    def _call(self, x: Value) -> Value:
        arguments = mapped(lambda y: y.detach() if torch.is_tensor(y) else y, x)
        output, _ = self._request(
            "seeded", torch.get_rng_state(), "call", arguments if self.names[1:] else [arguments]
        )
        return mapped(
            lambda y: y if torch.is_tensor(y) else torch.tensor(y, dtype=torch.float64), output
        )

    def observe(self, layer: nn.Module) -> object:
        return self._request("observe", 0)

    def task(self, call: list[Value], build: Callable[[TorchObject], nn.Module]) -> Task:
        arguments = call[0] if self.names[1:] else call
        kind = "Double" if self._dtype == torch.float64 else "Float"
        return Task(self.subject, self.source, self._reflection, build, arguments, self.names, kind)


class _Calling(nn.Module):
    def __init__(self, function: Callable[[Value], Value]) -> None:
        super().__init__()
        self._function = function

    def forward(self, x: Value) -> Value:
        return self._function(x)


class OriginalModel(Original):
    """A whole model, in which the author's layers run as Lua."""

    subject = Subject.LAYER

    def __init__(self, model: nn.Module, source: TorchObject, repo: Repo) -> None:
        super().__init__()
        self._model, self.source, self.repo = model, source, repo

    def fresh(self) -> nn.Module:
        self.repo.start_afresh()
        return copy.deepcopy(self._model).requires_grad_(False)

    def observe(self, layer: nn.Module) -> object:
        return None
