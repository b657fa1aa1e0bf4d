"""The much-copied C++ extensions, whose functions `migrate.bindings` has without a compiler."""

from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.kernels import cuda_guards, stand_ins
from migrate.codemods.kernels.links import telling_words
from migrate.codemods.registry import Example, always, rule


@rule(
    "EXT010",
    Example(
        """
        from migrate import bindings

        _C = bindings.stand_in("csrc/vision.cpp", nms=bindings.nms, focal_loss=None)
        """,
        from_torch="1.0",
    ),
    when=always,
    prefilter=lambda project: project.remembered(telling_words),
)
def check(file: File) -> Iterator[Match]:
    """A well-known C++ extension: maskrcnn-benchmark's, mmdetection 1's, DCNv2 or in-place ABN.

    With `--swap-kernels`, a stand-in takes the place of the compiled module, its build script
    compiles nothing, and its sources are not rewritten. The Functions around it stay, and lose
    their refusal of CPU tensors. Each function is known by its source, with the host code.

    Any other function of the extension is None in the stand-in. It fails when it is called, and is
    reported until you replace it or delete it.
    """
    if file.swap_plan:
        yield from stand_ins.replace_modules(file, file.swap_plan)
        yield from stand_ins.stop_building(file, file.swap_plan)
    if "stand_in" in file.module.text:
        yield from stand_ins.not_ported(file)
        yield from cuda_guards.refusals_of_the_cpu(file)
