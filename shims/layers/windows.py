"""What layers that slide a window over images or volumes share: their fields and their input."""

from migrate.shims.fields import Fields, Unsupported
from migrate.shims.input_hints import Expected, InputHint, freed, shaped

# One number for each of (time,) height and width.
Sizes = tuple[int, ...]


# Some layers do work for each window, whatever their input.
MAX_COUNT = 1 << 20


def axes_of(lua: Fields) -> str:
    """The letters that end the layer's per-axis fields, in the order of the tensor's axes."""
    return "THW" if "Volumetric" in lua.typename else "HW"


def is_cudnn(lua: Fields) -> bool:
    return lua.typename.startswith("cudnn.")


def counted(lua: Fields, name: str, default: int | None = None, *, least: int = 1) -> int:
    """A field that is a size or a step."""
    value = lua.integer(name) if default is None else lua.integer(name, default)
    if not least <= value <= MAX_COUNT:
        raise Unsupported(f"{name!r} is {value}, and must be at least {least}, at most {MAX_COUNT}")
    return value


def per_axis(lua: Fields, prefix: str, default: int | None = None, *, least: int = 1) -> Sizes:
    """`(kH, kW)` for the prefix "k"."""
    return tuple(counted(lua, prefix + axis, default, least=least) for axis in axes_of(lua))


def padding_of(lua: Fields) -> Sizes:
    """Old layers have one `padding` for both axes, or none."""
    if "padding" in lua and not (is_cudnn(lua) and "padW" in lua):
        return (counted(lua, "padding", least=0),) * len(axes_of(lua))
    return per_axis(lua, "pad", 0, least=0)


def dilation_of(lua: Fields) -> Sizes:
    if "Dilated" in lua.typename:
        return per_axis(lua, "dilation", 1)
    return (1,) * len(axes_of(lua))


def with_planes(planes: int | None, rank: int = 2) -> Expected:
    """A batch of images, or of volumes for rank 3."""
    return shaped(None, planes, *[None] * rank)


def resized(after: InputHint, rank: int = 2) -> InputHint:
    """The input of a layer that keeps the planes and changes the last `rank` sizes."""
    if isinstance(after, Expected) and len(after.shape) in (rank + 1, rank + 2):
        return freed(after, *range(-rank, 0))
    return with_planes(None, rank)
