"""What a rule for C++ and CUDA is given, what it gives back, and how it registers itself."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from migrate.codemods.editing.spans import Edit
from migrate.codemods.native.age import Signs
from migrate.codemods.native.code import Call, Code
from migrate.codemods.native.declarations import Declarations
from migrate.codemods.native.includes import Need
from migrate.codemods.native.inference import Inference
from migrate.codemods.native.project import NativeProject
from migrate.codemods.native.values import Value
from migrate.codemods.native.variables import Variables
from migrate.codemods.registry import Example, register
from migrate.codemods.versions import TorchVersion

# Logging libraries that have a `CHECK_EQ` of their own.
_LOGGERS = ("glog/", "absl/log/", "dmlc/", "caffe/", "tensorflow/", "mxnet/", "tvm/", "paddle/")
_LOGGING_CHECK = re.compile(r"D?CHECK_[A-Z]+")


@dataclass(frozen=True)
class NativeMatch:
    """A rule's word on a token. Its edits are made all or none; without any it stays open."""

    place: int
    message: str
    edits: Sequence[Edit] = ()
    needs: Sequence[Need] = ()
    unsafe: bool = False  # the edits may change behaviour


@dataclass
class NativeFile:
    project: NativeProject
    path: Path
    code: Code
    torch: TorchVersion
    signs: Signs

    @cached_property
    def variables(self) -> Variables:
        return Variables(self.code)

    @cached_property
    def declarations(self) -> Declarations:
        headers = sorted(
            self.project.with_headers(self.path).intersection(self.project.extension_files)
            - {self.path}
        )
        return Declarations([self.code, *map(self.project.code, headers)])

    @cached_property
    def _inference(self) -> Inference:
        return Inference(self.code, self.variables, self.declarations)

    def value(self, span: range) -> Value:
        return self._inference.value(span)

    def means_torch(self, place: int) -> bool:
        """False for a name that is the project's or another library's, or that `#if` asks about."""
        name = self.code.word(place)
        if self.code.directive_of(place) not in ("", "define"):
            return False
        if _LOGGING_CHECK.fullmatch(name) and self.project.includes(self.path, _LOGGERS):
            return False
        return not self.project.defines(self.path, name)

    def calls(self, *names: str) -> Iterator[tuple[Call, str]]:
        """Every call of torch's function or macro of one of the names."""
        for call in self.code.calls(*names):
            if not self.code.is_member(call.name) and self.means_torch(call.name):
                yield call, self.code.word(call.name)


NativeCheck = Callable[[NativeFile], Iterator[NativeMatch]]


@dataclass(frozen=True)
class NativeRule:
    code: str
    check: NativeCheck
    prefilter: Collection[str]  # a file has to hold one of these for the rule to look at it


NATIVE_RULES: dict[str, NativeRule] = {}


def native_rule(
    code: str, example: Example, *, prefilter: Collection[str]
) -> Callable[[NativeCheck], NativeCheck]:
    """Register a function that checks one file. Its docstring is the rule's explanation."""

    def decorate(check: NativeCheck) -> NativeCheck:
        shown = replace(example, language="cpp")
        register(code, check.__doc__ or "", shown, module=check.__module__)
        NATIVE_RULES[code] = NativeRule(code, check, prefilter)
        return check

    return decorate
