"""The part of a conversion that deals with the author's Lua."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from migrate.conversion.ir.layers import CannotConvert
from migrate.conversion.options import ConvertOptions
from migrate.conversion.report import Verification
from migrate.inputs.examples import ExampleInput, describe, given_input, in_type
from migrate.inputs.for_lua import arguments_for
from migrate.loaders.objects import TorchObject
from migrate.lua.contents import contents
from migrate.lua.hosting import hosting
from migrate.lua.porting.doubling import widened
from migrate.lua.porting.functions import HostedFunction
from migrate.lua.porting.porter import Porter
from migrate.lua.porting.ports import NoPort, Port
from migrate.lua.repo import Repo
from migrate.lua.scripts import Script
from migrate.shims.base import Criterion
from migrate.shims.builder import Built, build
from migrate.shims.values import is_table, leaves
from migrate.support.text import counted, listed

_GRADIENTS = {
    "custom": "its Lua backward is not the true gradient, and is kept. It may be the author's slip",
    "detached": "its Lua gives an input no gradient, and so does the translation",
    "frozen": "its Lua does not train some of its weights, so they are frozen",
    "not checked": "its Lua gives no gradient, and finite differences confirm none",
}


@dataclass
class Ported:
    """A model with PyTorch code in the place of its Lua."""

    built: Built
    ports: list[Port]
    # The input that it was translated on.
    example: ExampleInput
    # The target, if it was guessed.
    guess: Any = None
    # Those of a plain function.
    argument_names: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.hold_states(self.built.model)

    def hold_states(self, model: nn.Module) -> None:
        """A trial call must leave a layer's state as it was, since that state is saved."""
        names = {port.shim.__name__ for port in self.ports if port.has_state}
        for layer in (layer for layer in model.modules() if type(layer).__name__ in names):
            numbers = {key: x for key, x in vars(layer).items() if type(x) in (int, float)}
            saved = numbers | dict(layer.named_buffers(recurse=False))

            def restore(layer: nn.Module, *_: Any, saved: dict[str, Any] = saved) -> None:
                for key, value in saved.items():
                    setattr(layer, key, value)

            layer.register_forward_hook(restore, always_call=True)

    def notes(self) -> list[str]:
        found = []
        if self.guess is not None:
            found.append(
                f"No target was given, so it is verified for one like {describe(self.guess)}. "
                "If yours is of another kind, convert again with --target."
            )
        for port in self.ports:
            about, gradient = f"{port.typename} ({port.place})", port.to_json()["gradient"]
            found += [f"{about}: {_GRADIENTS[gradient]}."] if gradient in _GRADIENTS else []
            found += [f"{about}: no probe reached `{branch}`." for branch in port.unreached]
            if port.left_out:
                found.append(f"{about}: its methods {listed(port.left_out)} are not translated.")
        return found

    def verification(self) -> Verification:
        """A class that the witness rejects has stopped the conversion by now."""
        classes = counted(len(self.ports), "definition")
        probes = counted(sum(port.verdict.probes for port in self.ports), "probe")
        message = f"{classes} matched the author's Lua on {probes}, in float64"
        return Verification("verified", "Lua", "the author's Lua in the sandbox", message)


def port_model(
    source: TorchObject, file: str, repo: Repo, reference: Built, options: ConvertOptions
) -> Ported:
    example, arguments = arguments_for(reference, file, options)
    porter = Porter(repo, file, reference.dtype)
    try:
        with torch.random.fork_rng(devices=[]):
            host = porter.port_model(source, arguments)
    except NoPort as error:
        raise CannotConvert(
            f"{error}. Run `migrate skeleton` with the same --lua, write its `forward`, and pass "
            "--plugin. That is then verified against the Lua."
        ) from None
    if options.zero_based and any(port.text for port in porter.ports):
        raise CannotConvert("translated Lua counts ids from 1. Convert it without --zero-based.")
    if isinstance(reference.model, Criterion):
        pair = [*arguments, in_type(porter.target, reference.dtype)][:2]
        example = replace(example, value=pair, runs_on_meta=False)
    with hosting(host):
        return Ported(build(source, file, warn=False), porter.ports, example, porter.target)


def port_function(script: Script, path: Path, options: ConvertOptions) -> Ported:
    example = given_input(options)
    if example is None:
        raise CannotConvert(
            "it returns a function. Give --input-shape for each argument, or --input."
        )
    if is_table(example.value) and len(example.value) == 1:
        example = replace(example, value=example.value[0])
    given = example.tensors()
    floats = [x.dtype for x in leaves(given) if torch.is_tensor(x) and x.is_floating_point()]
    porter = Porter(script.repo, str(path), dtype := next(iter(floats), torch.float32))
    reference = HostedFunction(script, path, given)
    reference(widened(given))  # its own error says more than a refusal would
    try:
        with torch.random.fork_rng(devices=[]):
            porter.port_layer(reference, [[widened(given)]])
    except NoPort as error:
        raise CannotConvert(f"{error}. Rewrite that line with tensor operations.") from None
    for _, x in contents(reference.source):
        if torch.is_tensor(x):
            x.data = in_type(x, dtype)
    with hosting(porter.host):
        return Ported(
            build(reference.source, str(path), warn=False),
            porter.ports,
            example,
            None,
            reference.argument_names,
        )
