"""A PNG or JPEG as a model's input, laid out as Torch7's `image.load` gave it."""

import os
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from migrate.errors import MigrateError
from migrate.inputs.meta import ShapesOnly, on_meta
from migrate.inputs.trial import call, trial_run
from migrate.shims.builder import Built
from migrate.shims.values import leaves
from migrate.support.files import StrPath
from migrate.support.text import describe_error

_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff")
_COLOURS = {1: "grey", 3: "RGB", 4: "RGBA"}


def is_picture(path: StrPath | None) -> bool:
    if path is None or not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(4).startswith(_SIGNATURES)


def read_picture(path: Path, built: Built | None = None) -> Tensor:
    """A batch of it, from 0 to 1, in the first colours that the model takes."""
    batches = [picture.unsqueeze(0) for picture in _in_each_colouring(path)]
    for batch in batches if built else ():
        assert built is not None
        batch = batch.to(built.dtype)
        pair = torch.cat([batch, batch.flip(-1)])
        if (ranks := _output_ranks(built, pair)) is not None:
            # nn.View takes a batch of one for no batch, and the code would be written for that.
            return batch if _output_ranks(built, batch) == ranks else pair
        if _output_ranks(built, batch) is not None:
            return batch
    return batches[0]


def picture_note(path: StrPath, batch: Tensor) -> str:
    count, channels, height, width = batch.shape
    mirrored = ", with its mirror image as a second sample" if count > 1 else ""
    return (
        f"{Path(path).name} was read as {count}x{channels}x{height}x{width} (batch, channels, "
        f"height, width), {_COLOURS[channels]}, from 0 to 1{mirrored}. If the model wants BGR, "
        "0 to 255 or a mean taken off, give that as a .npy file."
    )


def _in_each_colouring(path: Path) -> list[Tensor]:
    """The picture's own colours come first."""
    try:
        with Image.open(path, formats=["PNG", "JPEG"]) as file:
            # Torch7 ignored the orientation in EXIF, so the pixels stay as they are stored.
            picture = file.copy()
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise MigrateError(
            f"{path}: cannot read the picture ({describe_error(error)}). Save it again as PNG."
        ) from None
    if picture.mode.startswith("I"):
        # Pillow would clip 16-bit grey in converting it.
        grey = torch.from_numpy(np.asarray(picture, dtype=np.float32) / 65535).unsqueeze(0)
        return [grey, grey.repeat(3, 1, 1)]
    is_grey = picture.mode in ("1", "L", "LA")
    modes = ["L", "RGB", "RGBA"] if is_grey else ["RGB", "L", "RGBA"]
    arrays = (np.atleast_3d(np.array(picture.convert("RGBA").convert(mode))) for mode in modes)
    return [torch.from_numpy(array).permute(2, 0, 1).contiguous() / 255 for array in arrays]


def _output_ranks(built: Built, x: Tensor) -> list[int] | None:
    if trial_run(built.model, on_meta(x), strict=True).failure is not None:
        return None
    with torch.no_grad(), ShapesOnly():
        output = call(built.model, on_meta(x))
    built.model.forget()
    return [getattr(y, "ndim", 0) for y in leaves(output)]
