"""pix2pix-unet.t7, converted from Torch7.

Input x: a float32 tensor, such as (2, 3, 64, 64).
"""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

WEIGHTS = Path(__file__).with_name("weights.safetensors")


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 4, kernel_size=4, stride=2, padding=1)
        self.leaky_relu = nn.LeakyReLU(0.2, inplace=True)
        self.conv2 = nn.Conv2d(4, 6, kernel_size=4, stride=2, padding=1)
        self.bn1 = nn.BatchNorm2d(6)
        self.conv3 = nn.Conv2d(6, 8, kernel_size=4, stride=2, padding=1)
        self.bn2 = nn.BatchNorm2d(8)
        self.conv4 = nn.Conv2d(8, 8, kernel_size=4, stride=2, padding=1)
        self.relu = nn.ReLU()
        self.deconv1 = nn.ConvTranspose2d(8, 8, kernel_size=4, stride=2, padding=1)
        self.bn3 = nn.BatchNorm2d(8)
        self.dropout = nn.Dropout(0.5)
        self.deconv2 = nn.ConvTranspose2d(16, 6, kernel_size=4, stride=2, padding=1)
        self.bn4 = nn.BatchNorm2d(6)
        self.deconv3 = nn.ConvTranspose2d(12, 4, kernel_size=4, stride=2, padding=1)
        self.bn5 = nn.BatchNorm2d(4)
        self.deconv4 = nn.ConvTranspose2d(8, 3, kernel_size=4, stride=2, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() != 4:
            raise ValueError("expected a 4-D input: check the batch axis")
        skip1 = self.leaky_relu(self.conv1(x))
        skip2 = self.leaky_relu(self.bn1(self.conv2(skip1)))
        skip3 = self.leaky_relu(self.bn2(self.conv3(skip2)))
        x = self.relu(self.conv4(skip3))
        x = self.bn3(self.deconv1(x))
        x = self.relu(torch.cat([self.dropout(x), skip3], dim=1))
        x = self.bn4(self.deconv2(x))
        x = self.relu(torch.cat([self.dropout(x), skip2], dim=1))
        x = self.relu(torch.cat([self.bn5(self.deconv3(x)), skip1], dim=1))
        return torch.tanh(self.deconv4(x))


def load_model(weights: str | Path = WEIGHTS) -> Model:
    """Return the model with its weights, in evaluation mode."""
    model = Model()
    model.load_state_dict(load_file(weights))
    return model.eval()
