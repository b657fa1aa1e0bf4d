"""Settles on the input that a model is traced and compared on."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from migrate.errors import MigrateError
from migrate.inputs.ids import outputs_of, with_ids
from migrate.inputs.inference.candidates import infer_input
from migrate.inputs.meta import on_meta, shaped_like
from migrate.inputs.options import SourceOptions
from migrate.inputs.pictures import is_picture, read_picture
from migrate.inputs.trial import EndlessTables, trial_run
from migrate.loaders.tensor_files import load_tensors
from migrate.lua.hosting import lua_notes
from migrate.shims.base import Criterion, Shim
from migrate.shims.builder import Built
from migrate.shims.input_hints import Expected, InputHint, has_ids, item_of
from migrate.shims.values import Value, is_table, leaves, mapped

# No tensor of a trial run may be larger, since a small file could ask for any size.
MAX_ELEMENTS = 1 << 29
_TENSOR_SUFFIXES = (".t7", ".npy", ".npz", ".pt", ".pth", ".safetensors")


@dataclass(frozen=True)
class ExampleInput:
    # Meta tensors where only the shapes are known. A criterion's is [input, target].
    value: Value
    hint: InputHint
    rank_is_known: bool = True
    # False if some layer's shapes depend on the values.
    runs_on_meta: bool = True
    fits_in_memory: bool = True
    # Meta tensors of other ranks, which are as likely to be the real input as an inferred `value`.
    other_ranks: tuple[Tensor, ...] = ()

    @property
    def has_values(self) -> bool:
        return not any(isinstance(x, Tensor) and x.is_meta for x in leaves(self.value))

    def tensors(self, *, positive: bool = False, seed: int = 0, scale: float = 1) -> Value:
        """The value, with seeded random numbers where it has none."""
        generator = torch.Generator().manual_seed(seed)

        def fill(x: Value, hint: InputHint) -> Value:
            if is_table(x):
                return [fill(item, hint_for_item(hint, i)) for i, item in enumerate(x)]
            if not (isinstance(x, Tensor) and x.is_meta):
                return x
            highest = hint.ids if isinstance(hint, Expected) else None
            if x.is_floating_point() and not highest:
                draw = torch.rand if positive else torch.randn
                return draw(x.shape, generator=generator, dtype=x.dtype) * scale
            highest = highest or 1
            ids = torch.randint(1, highest + 1, x.shape, generator=generator)
            # Faults gather at the ends of the range, which a large vocabulary would rarely reach.
            if seed and ids.numel() > 1:
                ids.view(-1)[0], ids.view(-1)[-1] = 1, highest
            return ids.to(x.dtype)

        return fill(self.value, self.hint)


def hint_for_item(hint: InputHint, index: int) -> InputHint:
    """The items of a list of any length are alike."""
    return item_of(hint, index) or item_of(hint, 0)


def describe(value: Value) -> str:
    """Shapes as text: `2x3x8x8`, or `[2x4, 2x4]` for a list."""
    if is_table(value):
        parts = [describe(item) for item in value[:8]]
        if len(value) > 8:
            parts.append("...")
        return f"[{', '.join(parts)}]"
    return "x".join(map(str, value.shape)) if isinstance(value, Tensor) else "number"


def nested_shapes(value: Value) -> Any:
    """For JSON: the same lists, with each tensor's shape as text, such as "2x3"."""
    return mapped(describe, value)


def read_target(target: Value) -> Value:
    """A file that holds no tensors is for the criterion to read, and stays a path."""
    if not isinstance(target, str | os.PathLike):
        return target
    if Path(target).suffix not in _TENSOR_SUFFIXES:
        return os.fspath(target)
    found = load_tensors(target)
    is_recording = isinstance(found, dict) and "target" in found
    return _as_example(found["target"], str(target)) if is_recording else read_input(Path(target))


def read_input(path: Path, built: Built | None = None, *, with_target: bool = False) -> Value:
    """The tensors of an `--input` file. Of a recording, that is its `input`."""
    if is_picture(path):
        return read_picture(path, built)
    value = load_tensors(path)
    if isinstance(value, dict):
        if "input" in value:
            value = (
                [value["input"], value["target"]]
                if with_target and "target" in value
                else value["input"]
            )
        elif len(value) == 1:
            [value] = value.values()
        else:
            names = ", ".join(map(repr, list(value)[:8]))
            raise MigrateError(f"{path}: it holds {names}. Name the model's input 'input'.")
    return _as_example(value, str(path))


def given_input(options: SourceOptions) -> ExampleInput | None:
    """As the user gave it."""
    shaped = [torch.empty(shape, device="meta") for shape in options.input_shapes]
    given = options.example if options.input_file is None else read_input(options.input_file)
    if given is None and shaped:
        given = shaped if shaped[1:] else shaped[0]
    return (
        None
        if given is None
        else ExampleInput(_as_example(given, "the example"), None, runs_on_meta=False)
    )


def choose_example(
    built: Built, file: str, given: Value = None, shapes: Sequence[tuple[int, ...]] = ()
) -> ExampleInput | None:
    """The given tensors, else tensors of the given shapes, else what can be inferred."""
    try:
        if given is not None or shapes:
            return _checked(built, file, given, shapes)
        found = infer_input(built.model, built.sources[built.model], built.dtype)
        if found is None:
            return None
        fits = found.largest_tensor <= MAX_ELEMENTS
        example = ExampleInput(
            found.example,
            found.hint,
            found.rank_is_known,
            fits_in_memory=fits,
            other_ranks=found.other_ranks,
        )
        return _with_ids_of_lua(built.model, example) if fits else example
    except EndlessTables as error:
        raise MigrateError(
            f"{file}: refused, because {error}, which is the limit. The likely cause is a chain of "
            "ConcatTables with no layer that joins their lists. Check the model in Torch7."
        ) from None


def _checked(
    built: Built, file: str, given: Value, shapes: Sequence[tuple[int, ...]]
) -> ExampleInput:
    model, hint = built.model, built.model.expects(None)
    if any(math.prod(shape) > MAX_ELEMENTS for shape in shapes):
        raise MigrateError(
            f"--input-shape asks for over {MAX_ELEMENTS:,} elements. Give a smaller one."
        )
    if given is None:
        sizes = [torch.Size(shape) for shape in shapes]
        given = shaped_like(sizes if len(sizes) > 1 else sizes[0], hint, built.dtype)
    given = _as_example(given, "the example")
    if next(model.parameters(), None) is not None:
        given = in_type(given, built.dtype)
    if isinstance(model, Criterion) and not (is_table(given) and len(given) == 2):
        raise MigrateError(f"{file}: it holds a criterion. Give both an input and a target.")
    example = _with_ids_of_lua(model, ExampleInput(given, hint))
    given, hint = example.value, example.hint
    outcome = trial_run(model, on_meta(given))
    if outcome.failure is None:
        return ExampleInput(given, hint, fits_in_memory=outcome.largest_tensor <= MAX_ELEMENTS)
    example = ExampleInput(given, hint, runs_on_meta=False)
    sizes_asked = [x.numel() for x in leaves(given) if isinstance(x, Tensor)]
    if max([outcome.largest_tensor, *sizes_asked]) <= MAX_ELEMENTS:
        outcome = trial_run(model, example.tensors())
    if outcome.failure is not None:
        raise MigrateError(
            f"{file}: the model does not accept the input {describe(given)}, which fails in "
            f"{outcome.failure.rstrip('.')}. Give the input that Torch7 took, with its batch axis."
        )
    return example


def _with_ids_of_lua(model: Shim, example: ExampleInput) -> ExampleInput:
    """The example, with ids where the author's Lua rejects other numbers."""
    if example.has_values or not lua_notes(model):
        return example
    if outputs_of(model, example.tensors()) is not None:
        return example
    value, hint = with_ids(model, example.value, example.hint)
    if not has_ids(hint):
        return example
    return replace(example, value=value, hint=hint, other_ranks=())


def _as_example(value: Value, name: str) -> Value:
    def leaf(item: Value) -> Value:
        if isinstance(item, Tensor):
            # A recording stores a Lua number as a 0-d tensor.
            return item.item() if item.dim() == 0 else item if item.is_meta else item.detach().cpu()
        if isinstance(item, int | float):
            return item
        raise MigrateError(
            f"{name}: it holds a {type(item).__name__}. "
            "An input is a tensor, or nested lists of tensors and numbers."
        )

    return mapped(leaf, value)


def in_type(value: Value, dtype: torch.dtype) -> Value:
    """With its float tensors in that type. Ids keep theirs."""
    return mapped(
        lambda x: x.to(dtype) if isinstance(x, Tensor) and x.is_floating_point() else x, value
    )
