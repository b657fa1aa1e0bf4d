"""The part of a conversion that deals with the author's Lua."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import nn

from migrate.conversion.ir.layers import CannotConvert
from migrate.conversion.options import ConvertOptions
from migrate.conversion.report import Verification
from migrate.inputs.examples import ExampleInput, describe, given_input, in_type
from migrate.inputs.for_lua import arguments_for
from migrate.loaders.objects import TorchObject
from migrate.lua.contents import tensors_in
from migrate.lua.hosting import hosting
from migrate.lua.porting.porter import Porter
from migrate.lua.porting.ports import Gradient, NoPort, Port
from migrate.lua.repo import Repo
from migrate.lua.scripts import Script
from migrate.lua.translate.program import Role
from migrate.lua.witness.doubling import floats_as
from migrate.lua.witness.originals import OriginalFunction
from migrate.shims.base import Criterion
from migrate.shims.builder import Built, build
from migrate.shims.values import Value, is_table, leaves
from migrate.support.text import counted, listed

_GRADIENTS = {
    Gradient.CUSTOM: (
        "its Lua backward is not the true gradient, and is kept. It may be the author's slip"
    ),
    Gradient.DETACHED: "its Lua gives an input no gradient, and so does the translation",
    Gradient.FROZEN: "its Lua does not train some of its weights, so they are frozen",
    Gradient.NOT_CHECKED: "its Lua gives no gradient, and finite differences confirm none",
}
# The methods that any training loop calls, besides the passes.
_STEPS = ("training", "evaluate", "zeroGradParameters", "updateParameters")
_OUR_FAULT = "That is a fault of migrate's and not of the Lua, so please report it."


@dataclass
class Ported:
    """A model with PyTorch code in the place of its Lua."""

    built: Built
    ports: list[Port]
    # The input that it was translated on.
    example: ExampleInput
    # The target, if it was guessed.
    guess: Value = None
    # Those of a plain function.
    argument_names: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.hold_states(self.built.model)

    def hold_states(self, model: nn.Module) -> None:
        """A trial call must leave a layer's state as it was, since that state is saved."""
        programs = {x.shim.__name__: x.program for x in self.ports if x.translation and x.program}
        for kind in set(map(type, model.modules())):
            program = programs.get(kind.__name__)
            if program is not None and (program.state or program.results):
                _restore_after_each_call(kind, [*program.state, *program.results])

    def notes(self) -> list[str]:
        found = []
        if self.guess is not None:
            found.append(
                f"No target was given, so it is verified for one like {describe(self.guess)}. "
                "If yours is of another kind, convert again with --target."
            )
        for port in self.ports:
            found += (f"{port.typename} ({port.place}): {remark}." for remark in _remarks(port))
        return list(dict.fromkeys(found))

    def verification(self) -> Verification:
        """A class that the witness rejects has stopped the conversion by now."""
        classes = counted(len(self.ports), "definition")
        probes = counted(sum(port.evidence.calls for port in self.ports), "probe")
        message = f"{classes} matched the author's Lua on {probes}, in float64"
        if unreached := [site for port in self.ports for site in port.unreached()]:
            tests = counted(len(unreached), "test")
            message += f", but no probe reached the other side of {tests}: {listed(unreached, 2)}"
        if failed := [port.typename for port in self.ports if port.has_failing_backward()]:
            message += f". The backward pass of {listed(failed, 2)} fails, and was not compared"
        if lost := [
            f"{x.typename}:{key}" for x in self.ports for key in x.left_out if key in _STEPS
        ]:
            message += (
                f". Training may differ, since it lacks {listed(list(dict.fromkeys(lost)), 2)}"
            )
        return Verification("verified", "Lua", "the author's Lua in the sandbox", message)


def _remarks(port: Port) -> Iterator[str]:
    if port.gradient in _GRADIENTS:
        yield _GRADIENTS[port.gradient]
    if port.has_failing_backward():
        cause = str(port.evidence.backward_error).rstrip(".")
        yield f"the code has autograd's gradient, since the Lua's fails: {cause}"
    yield from (f"no probe reached the other side of {site}" for site in port.unreached())
    if rejected := port.rejected():
        yield f"the code raises an error for {listed(rejected)}, where the Lua does not"
    if port.translation and port.program:
        attributes = port.program.attributes
        if unsaved := [
            key for key in port.program.state if attributes[key].role is not Role.TENSOR
        ]:
            yield f"it keeps {listed(unsaved)} from call to call, outside its `state_dict()`"
        for key, is_training in port.translation.fixed_modes.items():
            mode, method = ("training", "evaluate") if is_training else ("evaluation", "training")
            yield f"`{key}` stays in {mode} mode, since the Lua's `{method}` does not reach it"
        if port.program.sorts:
            yield "the code raises an error where the order of equal values would matter"
        if port.program.spare:
            yield f"no pass uses {listed(port.program.spare)}, whose weights are kept all the same"
    if port.left_out:
        yield f"its methods {listed(port.left_out)} are not translated"


def _restore_after_each_call(kind: type[nn.Module], keys: list[str]) -> None:
    """Wrap the `forward` of a class that this conversion made. The tracer would skip a hook."""
    forward = kind.forward

    @functools.wraps(forward)
    def restoring(layer: nn.Module, *arguments: Value) -> Value:
        saved = {key: getattr(layer, key) for key in keys}
        values = {x: x.data for x in saved.values() if isinstance(x, nn.Parameter)}
        try:
            return forward(layer, *arguments)
        finally:
            for key, value in saved.items():
                setattr(layer, key, value)
            for parameter, data in values.items():
                parameter.data = data

    kind.forward = restoring


def _check_ids(ports: list[Port], options: ConvertOptions) -> None:
    for port in ports if options.zero_based else ():
        if port.translation and port.program and port.program.has_unclear_ids:
            raise CannotConvert(
                f"--zero-based cannot tell which numbers of {port.typename} ({port.place}) are "
                "ids. Convert without it, and count them from 1."
            )


def port_model(
    source: TorchObject, file: str, repo: Repo, reference: Built, options: ConvertOptions
) -> Ported:
    example, arguments = arguments_for(reference, file, options)
    repo.release()
    porter = Porter(repo, file, reference.dtype)
    try:
        with torch.random.fork_rng(devices=[]):
            host = porter.port_model(source, arguments)
    except NoPort as error:
        fault = f" {_OUR_FAULT}" if error.is_our_fault else ""
        raise CannotConvert(
            f"{error}.{fault} Run `migrate skeleton` with the same --lua, write its `forward`, and "
            "pass --plugin. That is then verified against the Lua."
        ) from None
    finally:
        repo.release()
    _check_ids(porter.ports, options)
    if isinstance(reference.model, Criterion):
        pair = [*arguments, in_type(porter.target, reference.dtype)][:2]
        example = replace(example, value=pair, runs_on_meta=False)
    with hosting(host):
        return Ported(build(source, file, warn=False), porter.ports, example, porter.target)


def port_function(script: Script, path: Path, options: ConvertOptions) -> Ported:
    example = given_input(options)
    if example is None:
        raise CannotConvert(
            "it returns a function. If that takes tensors, give --input-shape for each or --input. "
            "If it builds the model, give its arguments with --set NAME=VALUE."
        )
    if is_table(example.value) and len(example.value) == 1:
        example = replace(example, value=example.value[0])
    given = example.tensors()
    floats = [x.dtype for x in leaves(given) if torch.is_tensor(x) and x.is_floating_point()]
    porter = Porter(script.repo, str(path), dtype := next(iter(floats), torch.float32))
    reference, wide = OriginalFunction(script, path, given, dtype), floats_as(given, torch.float64)
    reference.fresh()(wide)  # its own error says more than a refusal would
    try:
        with torch.random.fork_rng(devices=[]):
            porter.port_layer(reference, [[wide]])
    except NoPort as error:
        advice = _OUR_FAULT if error.is_our_fault else "Rewrite that line with tensor operations."
        raise CannotConvert(f"{error}. {advice}") from None
    _check_ids(porter.ports, options)
    for _, x in tensors_in(reference.source):
        x.data = in_type(x, dtype)
    with hosting(porter.host):
        return Ported(
            build(reference.source, str(path), warn=False),
            porter.ports,
            example,
            None,
            reference.names,
        )
