"""Converts a Torch7 model: the code, the weights, the extras and the verification."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from migrate.conversion.data import write_data
from migrate.conversion.extras import gather_extras
from migrate.conversion.generating import generate
from migrate.conversion.layers import CannotConvert
from migrate.conversion.options import Options
from migrate.conversion.report import Verification, Written
from migrate.conversion.verifying import expect, imported, not_verified, verify_model
from migrate.errors import MigrateError
from migrate.inputs.examples import Example, choose_example, read_input
from migrate.shims.base import Criterion
from migrate.shims.building import Built, build
from migrate.shims.finding import find_model
from migrate.shims.values import mapped
from migrate.terminal import Progress


def prepare_model(
    root: Any, path: Path, options: Options, progress: Progress
) -> Callable[[Path], Written]:
    """Do all that can refuse the model. The function returned writes it into a folder."""
    file = str(path)
    found = find_model(root, options.key, file)
    progress("Building the layers")
    # Weights that are only written out need no copy.
    built = build(found.source, file, copy=options.verify or bool(options.exports), warn=False)
    progress("Finding an input")
    example = _example(built, file, options)
    progress("Generating code")
    title = f"{path.name} ({found.key})" if found.key else path.name
    weights_file = f"weights.{options.weights_format}"
    try:
        generated = generate(built, example, title, weights_file, options.zero_based)
    except CannotConvert as error:
        raise MigrateError(f"{file}: {error}") from None
    count, dtype = generated.weights.parameter_count, str(built.dtype).removeprefix("torch.")

    def write(folder: Path) -> Written:
        progress("Writing the weights")
        (folder / "model.py").write_text(generated.source, encoding="utf-8", newline="\n")
        generated.weights.write(folder)
        files = {
            "model.py": f"standalone PyTorch code, {generated.source.count(chr(10))} lines",
            weights_file: f"{len(generated.weights.tensors)} tensors",
        }
        if (extras := gather_extras(root, found, built)) is not None:
            files |= write_data(extras, folder, "extras", file)
        place = f" at {found.key}" if found.key else ""
        return Written(
            "model",
            f"{found.source.typename}{place} with {count:,} {dtype} parameters",
            files,
            [
                "import sys",
                "sys.path.insert(0, FOLDER)",
                "from model import load_model",
                "model = load_model()",
            ],
            [*built.notes, *generated.notes],
            _verifications(built, example, folder, options, progress),
            {
                "key": found.key or None,
                "dtype": dtype,
                "parameters": count,
                "zero_based": options.zero_based,
                "input_shapes": example
                and mapped(lambda x: {"shape": list(getattr(x, "shape", ()))}, example.value),
                "layers": generated.layers,
            },
        )

    return write


def _example(built: Built, file: str, options: Options) -> Example | None:
    is_criterion = isinstance(built.model, Criterion)
    given = options.example
    if options.input_file is not None:
        given = read_input(options.input_file, with_target=is_criterion)
    elif is_criterion:
        # `example` has no place for the target, and a criterion's code needs no example.
        given = None
    return choose_example(built, file, given, options.input_shapes)


def _verifications(
    built: Built, example: Example | None, folder: Path, options: Options, progress: Progress
) -> list[Verification]:
    if not options.verify:
        return [Verification("not verified", "model.py", None, "--no-verify was given.")]
    progress("Verifying")
    expectation = expect(built.model, example)
    if isinstance(expectation, str):
        return [not_verified(expectation)]
    with imported(folder) as module:
        return [verify_model(module.load_model, expectation)]
