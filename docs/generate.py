"""Rewrites the pages and examples that follow from the code. Tests fail while they are stale."""

import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

import torch

import migrate
from migrate.inputs.options import SourceOptions
from migrate.plugins.skeleton import write_skeleton
from migrate.shims import registry

DOCS = Path(__file__).parent
EXAMPLES = ("resnet-bottleneck", "loadcaffe-vgg16", "pix2pix-unet", "char-rnn-lstm", "inception-v3")

INTRODUCTION = """# Supported classes

<!-- Written by docs/generate.py: run `make generated`. -->

These {count} Lua classes load as shims and convert. For any other, give
[the author's Lua](custom-layers.md). [Differences](torch7-differences.md) lists the options
that are refused. Where packages share a name, the fields in brackets tell them apart.
"""


def supported_classes() -> str:
    entries = [entry for entry in registry.entries() if entry.built_in]
    families: dict[str, list[str]] = defaultdict(list)
    for entry in entries:
        fields = f" ({', '.join(sorted(entry.having))})" if entry.having else ""
        families[entry.shim.__module__].append(f"`{entry.typename}`{fields}")
    lines = [INTRODUCTION.format(count=len({entry.typename for entry in entries}))]
    for group in registry.FAMILIES:
        lines += [f"## {group.capitalize()}\n", "| Family | Classes |", "| --- | --- |"]
        for module in sorted(name for name in families if f".{group}." in name):
            path = module.removeprefix("migrate.").replace(".", "/")
            title = module.rpartition(".")[2].replace("_", " ")
            lines.append(f"| [{title}](../{path}.py) | {', '.join(families[module])} |")
        lines.append("")
    return "\n".join(lines)


def write_translations(folder: Path) -> None:
    """Of the Lua in docs/examples/lua."""
    lua = DOCS / "examples" / "lua"
    write_skeleton(lua / "model.lua", folder / "layers.py", SourceOptions(force=True))
    with tempfile.TemporaryDirectory() as scratch:
        example = [torch.randn(2, 1, 5, 6), torch.randn(2, 3, 5, 6)]
        migrate.convert(lua / "smoothness.lua", scratch, example=example)
        shutil.copyfile(Path(scratch) / "model.py", folder / "smoothness.py")


def main() -> None:
    (DOCS / "supported-classes.md").write_text(supported_classes(), "utf-8", newline="\n")
    write_translations(DOCS / "examples" / "lua")
    for name in EXAMPLES:
        with tempfile.TemporaryDirectory() as folder:
            migrate.convert(DOCS.parent / "fixtures" / "golden" / "models" / f"{name}.t7", folder)
            shutil.copyfile(Path(folder) / "model.py", DOCS / "examples" / f"{name}.py")


if __name__ == "__main__":
    main()
