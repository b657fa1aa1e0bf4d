"""The input on which Lua is translated. The Lua itself does not say what it takes."""

from contextlib import suppress
from pathlib import Path

from migrate.errors import MigrateError
from migrate.inputs.examples import (
    ExampleInput,
    choose_example,
    given_input,
    read_input,
    read_target,
)
from migrate.inputs.options import SourceOptions
from migrate.lua.hosted import Hosted
from migrate.shims.base import Criterion
from migrate.shims.builder import Built, UnsupportedModel, build
from migrate.shims.values import Value, is_table

_NO_INPUT = (
    "its Lua layers are translated on an example, and no input was found. Give one with "
    "--input-shape or --input."
)


def arguments_for(
    hosted: Built, file: str, options: SourceOptions
) -> tuple[ExampleInput, list[Value]]:
    """Also what the model is called with. A criterion's target is left out if it is unknown."""
    if isinstance(hosted.model, Criterion):
        return _for_criterion(hosted, file, options)
    given = (
        options.example if options.input_file is None else read_input(options.input_file, hosted)
    )
    shapes, example = options.input_shapes, None
    if given is None and not shapes:
        # Built-in shims of the same names know what they take.
        with suppress(UnsupportedModel):
            example = choose_example(
                build(hosted.sources[hosted.model], file, copy=False, warn=False), file
            )
    example = example or choose_example(hosted, file, given, shapes)
    if example is None:
        layers = (x for x in hosted.model.modules() if isinstance(x, Hosted) and x.first_rejection)
        if (layer := next(layers, None)) is not None:
            raise MigrateError(
                f"{file}: the Lua fails on each input that was tried, such as one of "
                f"{layer.first_rejection} If the model takes another, give it with --input-shape "
                "or --input."
            )
        raise MigrateError(f"{file}: {_NO_INPUT}")
    return example, [example.tensors()]


def _for_criterion(
    hosted: Built, file: str, options: SourceOptions
) -> tuple[ExampleInput, list[Value]]:
    example = given_input(options)
    if example is None:
        raise MigrateError(f"{file}: {_NO_INPUT}")
    x, target = example.tensors(), read_target(options.target)
    if target is None and options.input_file is not None:
        pair = read_input(Path(options.input_file), with_target=True)
        x, target = pair if is_table(pair) and len(pair) == 2 else (x, None)
    elif target is None and len(options.input_shapes) == 2:
        x, target = x
    return example, [x] if target is None else [x, target]
