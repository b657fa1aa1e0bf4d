"""Macros and functions of torch's C++ interface that have another name today."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from migrate.codemods.native.includes import CUDA_CONTEXT, CUDA_EXCEPTION, Need
from migrate.codemods.native.rule import NativeFile, NativeMatch, native_rule
from migrate.codemods.native.statements import as_one_statement
from migrate.codemods.registry import Example


class Rename(NamedTuple):
    old: str
    new: str
    header: str = ""


_CEIL_DIV = "ATen/ceil_div.h"
_RELATIONS = ("EQ", "NE", "LT", "LE", "GT", "GE", "NOTNULL")
_ITEMS = {"Float": "float", "Double": "double", "Int": "int", "Long": "int64_t", "Byte": "uint8_t"}
_WERE_ONE_STATEMENT = ("AT_INDEX_ERROR", "AT_WARN", "THAssert")  # and their successors are not
RENAMES = [
    Rename("AT_CHECK", "TORCH_CHECK"),
    Rename("AT_INDEX_ERROR(", "TORCH_CHECK_INDEX(false, "),
    Rename("AT_WARN", "TORCH_WARN"),
    Rename("AT_DISPATCH_ALL_TYPES_AND_HALF(", "AT_DISPATCH_ALL_TYPES_AND(at::kHalf, "),
    *(Rename(f"CHECK_{relation}", f"TORCH_CHECK_{relation}") for relation in _RELATIONS),
    *(Rename(f"DCHECK_{relation}", f"TORCH_DCHECK_{relation}") for relation in _RELATIONS),
    Rename("THAssert", "TORCH_INTERNAL_ASSERT"),
    Rename("THCudaCheck", "C10_CUDA_CHECK", CUDA_EXCEPTION),
    Rename("THCudaCheckWarn", "C10_CUDA_CHECK_WARN", CUDA_EXCEPTION),
    Rename("THCublasCheck", "TORCH_CUDABLAS_CHECK", CUDA_CONTEXT),
    Rename("THCusparseCheck", "TORCH_CUDASPARSE_CHECK", CUDA_CONTEXT),
    Rename("THCCeilDiv", "at::ceil_div", _CEIL_DIV),
    Rename("THCRoundUp", "at::round_up", _CEIL_DIV),
    Rename("at::cuda::ATenCeilDiv", "at::ceil_div", _CEIL_DIV),
    Rename("cuda::ATenCeilDiv", "at::ceil_div", _CEIL_DIV),
    Rename("ATenCeilDiv", "at::ceil_div", _CEIL_DIV),
    *(
        Rename(f"{namespace}globalContext().{name}", f"at::cuda::{name}", CUDA_CONTEXT)
        for name in ("getCurrentCUDAStream", "getCurrentDeviceProperties", "getDeviceProperties")
        for namespace in ("at::", "")
    ),
    Rename("at::Type", "at::DeprecatedTypeProperties"),
    Rename(".type().elementSizeInBytes()", ".element_size()"),
    Rename("torch::jit::RegisterOperators(", "torch::RegisterOperators("),
    *(Rename(f".toC{name}()", f".item<{c_type}>()") for name, c_type in _ITEMS.items()),
]


def _last_name(code: str) -> str:
    return str(re.findall(r"\w+", code)[-1])


@native_rule(
    "CPP002",
    Example(
        'AT_CHECK(x.is_contiguous(), "x has gaps");',
        'TORCH_CHECK(x.is_contiguous(), "x has gaps");',
        "1.0",
    ),
    prefilter=("ScalarConvert", *(_last_name(rename.old) for rename in RENAMES)),
)
def check(file: NativeFile) -> Iterator[NativeMatch]:
    """C++ names with an exact successor: `AT_CHECK`, `THCudaCheck`, `THCCeilDiv`, `CHECK_EQ`.

    The header of the new name is included if it is missing. A macro, type or function that the
    project defines itself stays, and so does glog's `CHECK_EQ`.
    """
    code = file.code
    for old, new, header in RENAMES:
        words, name = re.findall(r"\w+|::|\S", old), _last_name(old)
        for place in code.named(name):
            start = place - words.index(name)
            span = range(start, start + len(words))
            is_whole = words[0] == "." or not (code.is_member(start) or code.qualifier(start))
            is_torchs = "::" in words or file.means_torch(place)
            if code.is_under(place, new):
                continue  # `#ifndef TORCH_CHECK`: a fallback for an old torch
            if code.words(span) == words and is_whole and is_torchs:
                needs = [Need(_last_name(new), header)] if header else []
                message = f"`{old.strip('.(')}` is now `{new.strip('.').partition('(')[0]}`."
                edits = [code.replace(span, new)]
                if name in _WERE_ONE_STATEMENT and (call := code.call(place)):
                    edits += as_one_statement(code, call)
                yield NativeMatch(place, message, edits, needs)
    yield from _conversions(file)


def _conversions(file: NativeFile) -> Iterator[NativeMatch]:
    code = file.code
    for place in code.named("ScalarConvert"):
        end = code.template_end(place + 1)
        if not end or code.word(end + 2) != "to" or code.qualifier(place):
            continue
        types = code.split(range(place + 2, end))
        if len(types) == 2 and file.means_torch(place):
            edit = code.replace(range(place, end + 3), f"static_cast<{code.source(types[1])}>")
            yield NativeMatch(place, "`ScalarConvert` is gone. It was a `static_cast`.", [edit])
