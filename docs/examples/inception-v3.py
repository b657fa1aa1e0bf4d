"""inception-v3.t7, converted from Torch7.

Input x: a float32 tensor, such as (2, 3, 31, 31).
"""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

WEIGHTS = Path(__file__).with_name("weights.safetensors")


class ConvBlock(nn.Sequential):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | tuple[int, int],
        stride: int = 1,
        padding: int | tuple[int, int] = 0,
    ) -> None:
        super().__init__(
            nn.Conv2d(
                in_channels,
                out_channels,
                kernel_size=kernel_size,
                stride=stride,
                padding=padding,
            ),
            nn.BatchNorm2d(out_channels, eps=0.001),
            nn.ReLU(inplace=True),
        )


class InceptionBlock1(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.branch1 = ConvBlock(8, 4, kernel_size=1)
        self.branch2 = nn.Sequential(
            ConvBlock(8, 4, kernel_size=1),
            ConvBlock(4, 4, kernel_size=(1, 7), padding=(0, 3)),
            ConvBlock(4, 4, kernel_size=(7, 1), padding=(3, 0)),
        )
        self.branch3 = nn.Sequential(
            nn.AvgPool2d(kernel_size=3, stride=1, padding=1, count_include_pad=False),
            ConvBlock(8, 4, kernel_size=1),
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.branch1(x), self.branch2(x), self.branch3(x)], dim=1)


class Branches(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.branch = ConvBlock(12, 6, kernel_size=3, stride=2)
        self.maxpool = nn.MaxPool2d(kernel_size=3, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.branch(x), self.maxpool(x)], dim=1)


class ParallelConvs(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.branch1 = ConvBlock(4, 4, kernel_size=(1, 3), padding=(0, 1))
        self.branch2 = ConvBlock(4, 4, kernel_size=(3, 1), padding=(1, 0))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.branch1(x), self.branch2(x)], dim=1)


class InceptionBlock2(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.branch1 = nn.Sequential(ConvBlock(18, 4, kernel_size=1), ParallelConvs())
        self.branch2 = nn.Sequential(
            nn.AvgPool2d(kernel_size=3, stride=1, padding=1, count_include_pad=False),
            ConvBlock(18, 4, kernel_size=1),
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.branch1(x), self.branch2(x)], dim=1)


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            ConvBlock(3, 6, kernel_size=3, stride=2),
            ConvBlock(6, 8, kernel_size=3, padding=1),
            nn.MaxPool2d(kernel_size=3, stride=2),
            InceptionBlock1(),
            Branches(),
            InceptionBlock2(),
            nn.AvgPool2d(kernel_size=3, stride=1),
        )
        self.flatten = nn.Flatten()
        self.fc = nn.Linear(12, 10)
        self.softmax = nn.Softmax(dim=1)

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() != 4:
            raise ValueError("expected a 4-D input: check the batch axis")
        x = self.flatten(self.features(x))
        return self.softmax(self.fc(x))


def load_model(weights: str | Path = WEIGHTS) -> Model:
    """Return the model with its weights, in evaluation mode."""
    model = Model()
    model.load_state_dict(load_file(weights))
    return model.eval()
