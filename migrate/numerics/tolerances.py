"""Every threshold that a comparison of numbers rests on, each with its reason."""

import torch

# What rounding explains between two runtimes, whose kernels add in another order. Each is about a
# thousand times the spacing of float32, or a few times that of a 16-bit type. float64 leaves room
# for constants that Torch7 kept in float32. Whole numbers must be equal.
BY_DTYPE = {torch.bfloat16: 4e-2, torch.float16: 5e-3, torch.float32: 1e-4, torch.float64: 1e-7}
# Converted code runs the same kernels as the shims, nearly always.
SAME_CODE = {torch.float32: 1e-4, torch.float64: 1e-9}
# One layer that runs on the same kernels as its reference gets this share of the tolerance.
SAME_RUNTIME_SHARE = 0.2

# A tensor's scale is this many times its median magnitude: about the largest of a few hundred
# normal numbers, but unmoved by outliers.
SCALE_IN_MEDIANS = 4
# A marker, such as a mask of -1e9 or a 9999 for "unknown", may fill most of a tensor, and so is
# left out of the median. It is at least this large...
MARKER_AT_LEAST = 500
# ...its copies are within this share of each other, even with a logit added...
MARKER_SPREAD = 0.1
# ...and everything else is this many times smaller.
MARKER_GAP = 10
# Large floats are whole by chance. Below this chance, a tensor is taken to hold whole numbers.
WHOLE_BY_CHANCE = 1e-4

# Pairing. Close enough to be the same quantity; whether it is right is judged more strictly.
SAME_ACTIVATION = 3e-4
# The same, between the random projections that stand in for whole tensors.
SAME_SKETCH = 2e-4
# Weights that were copied, or went through float64.
SAME_WEIGHT = 1e-6
# A weight matrix this near is that of the same layer: unrelated ones are about 1.4 apart.
SIMILAR_WEIGHT = 0.15

# Cached outputs. Half precision and cuDNN's fast kernels miss the usual tolerance, but not this.
CACHE_CONTRADICTION = 1e-2

# Telling rounding from a fault. Inputs and weights move by about eight float32 spacings.
PERTURBATION = 1e-6
# Rounding shrinks in float64 by far more than this, and a fault not at all.
FLOAT64_SHRINKS_BY = 100
# A gradient that cancels may be off by this share of its layer's tolerance, with no trial.
NEGLIGIBLE_SHARE = 0.01
# A mismatch may be this many times the largest change under perturbation, which covers kinks.
KINK_SLACK = 2
# Against another runtime it may be this many times the least change, which covers cancellation.
KERNEL_SLACK = 32
# Kinks never excuse more than this share of a gradient's norm.
MAX_KINK_SHARE = 0.5
# A port that moves by this share of its mismatch when it is merely run again adds noise.
NOISE_SHARE = 0.1
# An output is excused only up to this many times its tolerance, or the old side's own rounding...
MAX_OUTPUT_ROUNDING = 30
# ...unless at most this share of its elements is wrong, as where a tie went the other way.
MAX_FLIPPED_SHARE = 0.01

# What is left after a likely cause must be this small beside the difference itself.
CAUSE_LEFT_OVER = 0.1

# A translation against the author's Lua, in float64, beside the largest value. The two sum in
# other orders. Outputs and gradients get the same, so that no added term hides in it.
SAME_AS_LUA = 1e-10
# Where terms cancel, float64 is off by 2e-9 of what float32 is. This share of that is allowed.
FLOAT32_ROUNDING_SHARE = 1e-6
# A gradient is measured against at least this share of the one that came in.
LEAST_GRADIENT_SHARE = 1e-4
# In float32 a port may be this far from the exact output, or further only if the Lua is too.
LUA_IN_FLOAT32 = 1e-3
# A version of a class gives an output that is cached in a file if it is this close to its largest.
SAME_AS_CACHE = 1e-4
