"""The layers of fast-neural-style, texture_nets and AdaIN."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from migrate.shims.base import Inline, Shim
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.input_hints import InputHint, freed, merged, shaped
from migrate.shims.layers.gradient_only import change_gradient
from migrate.shims.layers.tables import SelectTable
from migrate.shims.lowering import Stock, standalone
from migrate.shims.registry import register
from migrate.shims.values import Table


def _ran_unnormalised(lua: Fields) -> bool:
    """These layers run `bn` on a batch of one, which Torch7 stopped normalising in August 2017.

    Statistics that a training pass left untouched prove that the file last ran there. Weights that
    were trained there work only without the normalisation.
    """
    bn = lua.inside("bn") if "bn" in lua else None
    if bn is None or not bn.number("momentum", 0) or "running_var" not in bn:
        return False
    if (bn.tensor("running_var") != 1).any() or bn.tensor("running_mean").any():
        return False
    lua.warn(
        "it last ran on a Torch7 of August 2017 or later, where a bug left each image "
        "unnormalised, and it does the same here. If it was trained before that, remove these "
        "layers' `bn` field with migrate.load and migrate.save to get the normalisation back."
    )
    return True


class InstanceScale(Shim):
    """What late Torch7 made of instance normalisation: mean 0 and variance 1 are taken as given."""

    def __init__(self, num_features: int, eps: float = 1e-5, affine: bool = True) -> None:
        super().__init__()
        self.eps = eps
        self.weight = nn.Parameter(torch.empty(num_features)) if affine else None
        self.bias = nn.Parameter(torch.empty(num_features)) if affine else None

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() != 4:
            raise ValueError(f"expected a batch of images, got {list(x.shape)}")
        mean, variance = x.new_zeros(x.size(1)), x.new_ones(x.size(1))
        return F.batch_norm(x, mean, variance, self.weight, self.bias, eps=self.eps)


@register("nn.InstanceNormalization", having=("prev_N",))
@register("nn.InstanceNormalization", having=("prev_batch_size",))
class InstanceNormalization(Shim):
    """Normalises each plane of (batch, channels, height, width) by its own statistics."""

    def __init__(self, num_features: int, eps: float = 1e-5, affine: bool = True) -> None:
        super().__init__()
        self.num_features = num_features
        self.eps = eps
        self.affine = affine
        self.weight = nn.Parameter(torch.empty(num_features)) if affine else None
        self.bias = nn.Parameter(torch.empty(num_features)) if affine else None

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        # fast-neural-style switches `bn` to training on every call, and texture_nets does not.
        if "prev_N" not in lua and "bn" in lua and not lua.inside("bn").flag("train", True):
            raise Unsupported(
                "its inner `bn` was forced into evaluation mode, so Torch7 used running "
                "statistics at one batch size and instance statistics at any other"
            )
        kind = InstanceScale if _ran_unnormalised(lua) else cls
        shim = kind(lua.integer("nOutput"), lua.number("eps"), lua.flag("affine", True))
        if shim.weight is None:
            return shim
        return lua.fill(shim, weight=lua.tensor("weight"), bias=lua.tensor("bias"))

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() != 4 or x.size(1) != self.num_features:
            raise ValueError(
                f"expected a batch of images of {self.num_features} channels, got {list(x.shape)}"
            )
        return F.instance_norm(x, weight=self.weight, bias=self.bias, eps=self.eps)

    def stock(self) -> Stock:
        return Stock(nn.InstanceNorm2d, self.num_features, eps=self.eps, affine=self.affine)

    def expects(self, after: InputHint) -> InputHint:
        return merged(shaped(None, self.num_features, None, None), after)


@register("nn.AdaptiveInstanceNormalization")
class AdaptiveInstanceNormalization(Shim):
    """Gives each plane of `content` the mean and standard deviation of that plane of `style`.

    It takes `[content, style]`. Lone images come out as a batch of one, as in Torch7.
    Without `normalize` the content keeps its own statistics, as on Torch7 from August 2017.
    """

    def __init__(self, num_features: int, eps: float = 1e-5, normalize: bool = True) -> None:
        super().__init__()
        self.normalize = normalize
        self.num_features = num_features
        self.eps = eps

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        if lua.flag("disabled"):
            return SelectTable(0)
        return cls(lua.integer("nOutput"), lua.number("eps"), normalize=not _ran_unnormalised(lua))

    def forward(self, images: Table) -> Tensor:
        content, style = (x.unsqueeze(0) if x.dim() == 3 else x for x in images[:2])
        planes = content.size(0), self.num_features
        if content.shape[:-2] != planes or style.shape[:-2] != planes:
            raise ValueError(
                f"expected as many styles as contents, with {self.num_features} channels, "
                f"got shapes {list(content.shape)} and {list(style.shape)}"
            )
        std, mean = torch.std_mean(style, dim=(2, 3), correction=0, keepdim=True)
        if self.normalize:
            return F.instance_norm(content, eps=self.eps) * std + mean
        return torch.addcmul(mean, content, std, value=(1 + self.eps) ** -0.5)

    def expects(self, after: InputHint) -> InputHint:
        images = shaped(None, self.num_features, None, None)
        return [merged(images, after), images]


@register("nn.ShaveImage")
class ShaveImage(Inline):
    """Crops `size` pixels from each side of (batch, channels, height, width)."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        if lua.integer("size") < 0:
            raise Unsupported("'size' is negative")
        return cls(lua.integer("size"))

    def forward(self, x: Tensor) -> Tensor:
        inner = slice(self.size, -self.size or None)
        return x[:, :, inner, inner]

    def expects(self, after: InputHint) -> InputHint:
        return merged(freed(after, 2, 3), shaped(None, None, None, None))


@standalone
def penalize_variation(images: Tensor, strength: float) -> Tensor:
    """`images`, with a gradient as if the loss included `strength / 2` times their total variation.

    That is the sum of squared differences from the pixels to the right and below.
    """

    def rule(x: Tensor, gradient: Tensor) -> Tensor:
        across = x[..., :-1, :-1] - x[..., :-1, 1:]
        down = x[..., :-1, :-1] - x[..., 1:, :-1]
        own = F.pad(across + down, (0, 1, 0, 1))
        return gradient + strength * (own - F.pad(across, (1, 0, 0, 1)) - F.pad(down, (0, 1, 1, 0)))

    return change_gradient(images, rule)


@register("nn.TotalVariation", "nn.TVLoss")
class TotalVariation(Inline):
    """Hands on its images, and adds the gradient of a penalty on their roughness."""

    adds_gradient = True

    sharing = "views"
    buffering = "passes"

    def __init__(self, strength: float) -> None:
        super().__init__()
        self.strength = strength

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(lua.number("strength"))

    def forward(self, x: Tensor) -> Tensor:
        return penalize_variation(x, self.strength) if self.strength else x

    def expects(self, after: InputHint) -> InputHint:
        return after or shaped(None, 3, None, None)
