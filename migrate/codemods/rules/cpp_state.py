"""THC kept streams, handles and its allocator in a `THCState`, which PyTorch 1.11 removed."""

from collections.abc import Iterator

from migrate.codemods.native.code import TOP, Call
from migrate.codemods.native.includes import CUDA_CONTEXT, Need
from migrate.codemods.native.rule import NativeFile, NativeMatch, native_rule
from migrate.codemods.native.variables import expression_from
from migrate.codemods.registry import Example

# Each is in `at::cuda` today, and takes the same arguments without the state.
_GETTERS = {
    "THCState_getCurrentStream": "getCurrentCUDAStream",
    "THCState_getCurrentStreamOnDevice": "getCurrentCUDAStream",
    "THCState_getCurrentBlasHandle": "getCurrentCUDABlasHandle",
    "THCState_getCurrentSparseHandle": "getCurrentCUDASparseHandle",
    "THCState_getCurrentDeviceProperties": "getCurrentDeviceProperties",
    "THCState_getDeviceProperties": "getDeviceProperties",
    "THCState_getNumDevices": "getNumGPUs",
}
_ALLOCATOR = "c10::cuda::CUDACachingAllocator"
_MEMORY = {"THCudaMalloc": "raw_alloc", "THCudaFree": "raw_delete"}
_GIVE_THE_STATE = ("lazyInitCUDA", "getTHCState", "thc_state")


@native_rule(
    "CPP004",
    Example(
        """
        #include <ATen/cuda/CUDAContext.h>
        extern THCState *state;
        void run(float *x) { twice<<<1, 64, 0, THCState_getCurrentStream(state)>>>(x); }
        """,
        """
        #include <ATen/cuda/CUDAContext.h>
        void run(float *x) { twice<<<1, 64, 0, at::cuda::getCurrentCUDAStream()>>>(x); }
        """,
        "1.0",
    ),
    prefilter=("THCState", *_MEMORY, *_GIVE_THE_STATE),
)
def check(file: NativeFile) -> Iterator[NativeMatch]:
    """`THCState`, with its streams and handles, `THCudaMalloc` and `THCudaFree`.

    Work stays on the current stream, and memory still comes from torch's caching allocator. A
    file's allocations and releases change together or not at all. The state is deleted once
    nothing uses it.
    """
    code = file.code
    for call, name in file.calls(*_GETTERS):
        if call.arguments:
            new = f"at::cuda::{_GETTERS[name]}"
            edits = [code.rename(call.name, new), code.remove_argument(call, 0)]
            needs = [Need(_GETTERS[name], CUDA_CONTEXT)]
            yield NativeMatch(call.name, f"`{name}` is now `{new}`.", edits, needs)
    memory = [_memory(file, call, name) for call, name in file.calls(*_MEMORY)]
    if all(match.edits for match in memory):
        yield from memory
    else:
        message = f"Change this file's allocations together, to those of `{_ALLOCATOR}`."
        yield from (NativeMatch(m.place, message) if m.edits else m for m in memory)
    yield from _unused_states(file)


def _memory(file: NativeFile, call: Call, name: str) -> NativeMatch:
    code, new = file.code, f"{_ALLOCATOR}::{_MEMORY[name]}"
    message = f"`{name}` is now `{new}`."
    needs = [Need(_MEMORY[name], "c10/cuda/CUDACachingAllocator.h")]
    # Before 1.0 both returned an error code, and the address was written through a pointer.
    whole = range(call.name, call.closing + 1)
    check = code.call_ending(call.closing + 1)
    if check and check.arguments == [whole] and code.word(check.name).endswith("_CUDA_CHECK"):
        whole = range(check.name, check.closing + 1)
    is_statement = code.word(whole.start - 1) in (";", "{", "}", ")", "else", "\n")
    is_statement = is_statement and code.word(whole.stop) in (";", "\n")
    arguments = [code.source(argument) for argument in call.arguments]
    if len(arguments) == 2 and name == "THCudaMalloc":
        edits = [code.rename(call.name, new), code.remove_argument(call, 0)]
    elif len(arguments) == 2 and is_statement:
        edits = [code.replace(whole, f"{new}({arguments[1]})")]
    elif len(arguments) == 3 and is_statement:
        edits = [code.replace(whole, f"*({arguments[1]}) = {new}({arguments[2]})")]
    else:
        return NativeMatch(call.name, f"{message} It raises, and returns no error code.")
    return NativeMatch(call.name, message, edits, needs)


def _unused_states(file: NativeFile) -> Iterator[NativeMatch]:
    code = file.code
    starts = {code.statement_start(place) for place in code.named("THCState", *_GIVE_THE_STATE)}
    for start in sorted(starts):
        name = start
        while code.word(name) in ("extern", "static", "const", "struct", "auto", "THCState", "*"):
            name += 1
        statement = range(start, expression_from(code, name).stop + 1)
        is_in_block = code.parent[start] == TOP or code.word(code.parent[start]) == "{"
        if not is_in_block or code.word(statement[-1]) != ";" or code.word(name + 1) not in "=;":
            continue
        value = file.variables.assigned(name)
        is_state = value and not set(code.words(value[-5:])).isdisjoint(_GIVE_THE_STATE)
        variable = file.variables.at(name)
        if not variable or variable.name != name or variable.uses:
            continue
        types = [place for place in range(start, name) if code.word(place) == "THCState"]
        if is_state or (types and file.means_torch(types[0]) and len(value or ()) < 2):
            message = "`THCState` is gone, and nothing needs it."
            yield NativeMatch(types[0] if types else name, message, [code.remove(statement)])
