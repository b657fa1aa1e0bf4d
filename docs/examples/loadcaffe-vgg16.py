"""loadcaffe-vgg16.t7, converted from Torch7.

Input x: a float32 tensor, such as (2, 3, 64, 64).
"""

from collections import OrderedDict
from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor, nn

WEIGHTS = Path(__file__).with_name("weights.safetensors")


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            OrderedDict(
                conv1_1=nn.Conv2d(3, 4, kernel_size=3, padding=1),
                relu1_1=nn.ReLU(inplace=True),
                conv1_2=nn.Conv2d(4, 4, kernel_size=3, padding=1),
                relu1_2=nn.ReLU(inplace=True),
                pool1=nn.MaxPool2d(kernel_size=2, stride=2, ceil_mode=True),
                conv2_1=nn.Conv2d(4, 6, kernel_size=3, padding=1),
                relu2_1=nn.ReLU(inplace=True),
                conv2_2=nn.Conv2d(6, 6, kernel_size=3, padding=1),
                relu2_2=nn.ReLU(inplace=True),
                pool2=nn.MaxPool2d(kernel_size=2, stride=2, ceil_mode=True),
                conv3_1=nn.Conv2d(6, 8, kernel_size=3, padding=1),
                relu3_1=nn.ReLU(inplace=True),
                conv3_2=nn.Conv2d(8, 8, kernel_size=3, padding=1),
                relu3_2=nn.ReLU(inplace=True),
                conv3_3=nn.Conv2d(8, 8, kernel_size=3, padding=1),
                relu3_3=nn.ReLU(inplace=True),
                pool3=nn.MaxPool2d(kernel_size=2, stride=2, ceil_mode=True),
                conv4_1=nn.Conv2d(8, 12, kernel_size=3, padding=1),
                relu4_1=nn.ReLU(inplace=True),
                conv4_2=nn.Conv2d(12, 12, kernel_size=3, padding=1),
                relu4_2=nn.ReLU(inplace=True),
                conv4_3=nn.Conv2d(12, 12, kernel_size=3, padding=1),
                relu4_3=nn.ReLU(inplace=True),
                pool4=nn.MaxPool2d(kernel_size=2, stride=2, ceil_mode=True),
                conv5_1=nn.Conv2d(12, 12, kernel_size=3, padding=1),
                relu5_1=nn.ReLU(inplace=True),
                conv5_2=nn.Conv2d(12, 12, kernel_size=3, padding=1),
                relu5_2=nn.ReLU(inplace=True),
                conv5_3=nn.Conv2d(12, 12, kernel_size=3, padding=1),
                relu5_3=nn.ReLU(inplace=True),
                pool5=nn.MaxPool2d(kernel_size=2, stride=2, ceil_mode=True),
            )
        )
        self.torch_view = nn.Flatten()
        self.classifier = nn.Sequential(
            OrderedDict(
                fc6=nn.Linear(48, 24),
                relu6=nn.ReLU(inplace=True),
                drop6=nn.Dropout(0.5),
                fc7=nn.Linear(24, 24),
                relu7=nn.ReLU(inplace=True),
                drop7=nn.Dropout(0.5),
                fc8=nn.Linear(24, 10),
                prob=nn.Softmax(dim=1),
            )
        )

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() != 4:
            raise ValueError("expected a 4-D input: check the batch axis")
        x = self.torch_view(self.features(x))
        return self.classifier(x)


def load_model(weights: str | Path = WEIGHTS) -> Model:
    """Return the model with its weights, in evaluation mode."""
    model = Model()
    model.load_state_dict(load_file(weights))
    return model.eval()
