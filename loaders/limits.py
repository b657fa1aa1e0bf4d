"""What a file may ask of the reader. docs/file-formats.md states these for users."""

# Torch7 on LuaJIT writes about 3,270 levels at most; a patched writer needs 5 per nngraph layer.
MAX_NESTING = 20_000

MAX_DIMENSIONS = 64

# Containers within containers. Modules are built and run by recursion.
MAX_MODULE_DEPTH = 64

# How deep in a file's tables models and weights are looked for.
MAX_KEY_DEPTH = 32

# For files of input tensors, which their users walk by recursion.
MAX_TREE_DEPTH = 100

# Compressed content may grow to the larger of these two. Zeroed gradients shrink a thousandfold,
# hence the generous allowance for small files.
MAX_EXPANSION_RATIO = 100
EXPANSION_ALLOWANCE = 256 * 2**20

# Python hashes a tuple anew on each use, by recursion and without regard to shared parts.
MAX_KEY_PARTS = 256

# A pickle can pass one large argument to a call again and again, at three bytes a time. All its
# calls together may copy this many items and bytes for each byte read, on top of the allowance.
MAX_PICKLE_COPY_RATIO = 8
PICKLE_COPY_ALLOWANCE = 2**20


def expansion_limit(compressed_size: int) -> int:
    return max(EXPANSION_ALLOWANCE, MAX_EXPANSION_RATIO * compressed_size)
