"""Writes views of a loaded file as safetensors, unless they stand for far more than it stores."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from migrate.errors import MigrateError
from migrate.loaders.views import check_size
from migrate.support.files import replacing

# What every supported release of safetensors can hold. Other types are stored as their bytes.
NATIVE_TYPES = {
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
}
RESERVED_NAME = "__metadata__"


def save_tensors(tensors: Mapping[str, Tensor], path: Path, file: str) -> None:
    check_size(tensors.values(), file)
    used: set[int] = set()
    separate = {}
    for name, tensor in tensors.items():
        address = tensor.untyped_storage().data_ptr()
        tensor = tensor.detach().resolve_conj().resolve_neg()
        if address in used or not tensor.is_contiguous() or tensor.dtype not in NATIVE_TYPES:
            tensor = tensor.clone(memory_format=torch.contiguous_format)
        used.add(address)
        is_native = tensor.dtype in NATIVE_TYPES
        separate[name] = tensor if is_native else tensor.view(-1).view(torch.uint8)
    with replacing(path) as scratch:
        # safetensors would leave a file that only its owner can read.
        scratch.touch()
        mode = scratch.stat().st_mode
        try:
            save_file(separate, scratch)
        except SafetensorError as error:
            raise MigrateError(
                f"{file}: its {len(tensors):,} tensors cannot be written to {path.name}: {error}. "
                "Check that the disk has room, or read the file with `migrate.load`."
            ) from None
        scratch.chmod(mode)
