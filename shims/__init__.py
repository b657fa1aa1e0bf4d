"""The legacy layers as `nn.Module`s with their exact old behaviour.

The names in `__all__` are the public interface; the modules below are not.
"""

import sys

from migrate.shims import builder, input_hints
from migrate.shims.base import Criterion, Shim
from migrate.shims.criteria.ssim import SSIMCriterion
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.input_hints import Expected
from migrate.shims.ops import flow
from migrate.shims.ops.flow import ChannelNorm, Correlation, Resample2d
from migrate.shims.registry import register

__all__ = [
    "ChannelNorm",
    "Correlation",
    "Criterion",
    "Expected",
    "Fields",
    "Resample2d",
    "SSIMCriterion",
    "Shim",
    "Unsupported",
    "register",
]


# Pickled shims name these modules by the paths that they had in an earlier release.
sys.modules["migrate.shims.building"] = builder
sys.modules["migrate.shims.expectations"] = input_hints
sys.modules["migrate.shims.packages.flow"] = flow
