"""The structural similarity loss that torch-autograd users built from convolution modules."""

import torch
from torch import Tensor, nn

from migrate.errors import MigrateError
from migrate.shims.base import Criterion
from migrate.shims.layers.convolution import Convolution


def _frozen_convolution(kernel: Tensor) -> Convolution:
    layer = Convolution(1, 1, tuple(kernel.shape), (1, 1), (0, 0), (1, 1), bias=False)
    layer.weight = nn.Parameter(kernel[None, None].clone(), requires_grad=False)
    return layer


class SSIMCriterion(Criterion):
    """1 minus the mean SSIM of two (N, C, H, W) or (C, H, W) images, each channel on its own.

    Local moments come from a Gaussian window, without padding. `data_range` is the distance from
    black to white. The blur is a pair of frozen convolutions, down and across.
    """

    def __init__(
        self,
        window_size: int = 11,
        sigma: float = 1.5,
        k1: float = 0.01,
        k2: float = 0.03,
        data_range: float = 1.0,
    ) -> None:
        super().__init__()
        if min(window_size, sigma, data_range) <= 0:
            raise MigrateError(
                "SSIMCriterion: window_size, sigma and data_range must be above 0, "
                f"but they are {window_size}, {sigma} and {data_range}."
            )
        self.window_size = window_size
        self.c1 = (k1 * data_range) ** 2
        self.c2 = (k2 * data_range) ** 2
        offsets = torch.arange(window_size) - (window_size - 1) / 2
        window = (-0.5 * (offsets / sigma) ** 2).softmax(0)
        self.blur = nn.Sequential(
            _frozen_convolution(window[:, None]), _frozen_convolution(window[None, :])
        )

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        if x.dim() not in (3, 4) or x.shape != target.shape or min(x.shape[-2:]) < self.window_size:
            raise ValueError(
                f"SSIMCriterion takes two images of one shape, at least {self.window_size} pixels "
                f"high and wide, not {list(x.shape)} and {list(target.shape)}"
            )
        # One plane at a time, so that the blur serves any number of channels.
        x, y = (image.reshape(-1, 1, *x.shape[-2:]) for image in (x, target))
        mean_x, mean_y = self.blur(x), self.blur(y)
        squared_means, product_of_means = mean_x**2 + mean_y**2, mean_x * mean_y
        variances = self.blur(x * x + y * y) - squared_means
        covariance = self.blur(x * y) - product_of_means
        luminance = (2 * product_of_means + self.c1) / (squared_means + self.c1)
        structure = (2 * covariance + self.c2) / (variances + self.c2)
        similarity: Tensor = luminance * structure
        return 1 - similarity.mean()
