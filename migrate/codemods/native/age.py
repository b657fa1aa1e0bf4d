"""What the C++ of a project shows of its age, for when nothing states the version."""

import re
from functools import cached_property

from migrate.codemods.native.code import Code
from migrate.codemods.native.declarations import Declarations
from migrate.codemods.native.inference import Inference
from migrate.codemods.native.project import NativeProject
from migrate.codemods.native.values import Sort
from migrate.codemods.native.variables import Variables

_GONE_BY_1_6 = re.compile(r"AT_CHECK|THCState_getCurrentStream|toC(Float|Double|Int|Long|Byte)")
_HABITS = re.compile(r"AT_(CHECK|ASSERTM?|ERROR)|THC?|THC?[A-Z][a-z]\w*")


class Signs:
    """Read from the files as they were before any rewrite."""

    def __init__(self, project: NativeProject) -> None:
        self._project = project

    @cached_property
    def is_early(self) -> bool:
        """Whether some of the code could not be built with torch 1.6."""
        project = self._project
        for path in project.extension_files:
            code = project.code(path)
            if _has_type_first(code) or any(
                not project.defines(path, code.word(place))
                and not code.is_under(place, "TORCH_CHECK")
                for place in code.matching(_GONE_BY_1_6)
            ):
                return True
        return False

    @cached_property
    def is_dated(self) -> bool:
        """Whether the code has the habits of torch 1.x. Most of them outlast a rewrite."""
        codes = map(self._project.code, self._project.extension_files)
        return self.is_early or any(map(_has_old_habits, codes))


def _has_old_habits(code: Code) -> bool:
    return (
        any(code.is_member(p) and code.word(p + 1) == "<" for p in code.named("data"))
        or any(code.is_member(p) and code.word(p + 2) == ")" for p in code.named("type"))
        or bool(code.matching(_HABITS))
    )


def _has_type_first(code: Code) -> bool:
    """Whether there is a `zeros(type, sizes)`, which 1.0 removed."""
    inference = Inference(code, Variables(code), Declarations([code]))
    return any(
        len(call.arguments) == 2 and inference.value(call.arguments[0]).sort is Sort.OPTIONS
        for call in code.calls("zeros", "ones", "empty")
    )
