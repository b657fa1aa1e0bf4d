"""The legacy layers as `nn.Module`s with their exact old behaviour.

The names in `__all__` are the public interface; the modules below are not.
"""

from migrate.shims.base import Criterion, Shim
from migrate.shims.criteria.ssim import SSIMCriterion
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.packages.flow import ChannelNorm, Correlation, Resample2d
from migrate.shims.registry import register

__all__ = [
    "ChannelNorm",
    "Correlation",
    "Criterion",
    "Fields",
    "Resample2d",
    "SSIMCriterion",
    "Shim",
    "Unsupported",
    "register",
]
