"""Random valid Torch7 models, each grown forward from an input that it accepts."""

import math
import random

import torch

import migrate
from migrate.shims.values import mapped
from tests.lua import conv, fork, holding, linear, lua, relu, residual, sequential, view


def pool(kind, kernel, stride, padding=0, **fields):
    sizes = {"k": kernel, "d": stride, "pad": padding}
    window = {name + axis: size for name, size in sizes.items() for axis in "WH"}
    return lua(f"nn.Spatial{kind}Pooling", **window | {"divide": True} | fields)


def join(dimension):
    return lua("nn.JoinTable", dimension=dimension)


class Growing:
    """A chain of layers. One is added only if the shims take what the chain gives so far."""

    def __init__(self, rng, x):
        self.rng, self.x, self.y, self.layers = rng, x, x, []

    def add(self, *layers):
        try:
            with torch.no_grad():
                self.y = migrate.load_module(sequential(*layers))(self.y)
        except (RuntimeError, ValueError):
            return self
        self.layers += layers
        return self

    def spatial(self):
        rng, planes = self.rng, self.y.size(1)
        wide, kernel = rng.randint(2, 5), rng.choice([1, 2, 3, 5])
        up = lua("nn.SpatialUpSamplingNearest", scale_factor=2)
        pads = {f"pad_{side}": rng.randint(0, 2) for side in "lrtb"}
        options = [
            lambda: [conv(planes, wide, kernel, rng.choice([1, 2, 3]), rng.randrange(kernel))],
            lambda: [conv(planes, wide, kernel, 1, 0), relu(True)],
            lambda: [pool("Max", rng.choice([2, 3]), 2, ceil_mode=rng.random() < 0.5)],
            lambda: [pool("Average", 3, rng.choice([1, 2]), rng.choice([0, 1]))],
            lambda: [residual(sequential(conv(planes, wide), relu(), conv(wide, planes)))],
            lambda: [fork(lua("nn.Identity"), sequential(pool("Max", 2, 2), up)), join(2)],
            lambda: [holding("nn.Concat", conv(planes, 2, 1, 1, 0), conv(planes, 3), dimension=2)],
            lambda: [holding("nn.DepthConcat", conv(planes, 2, 3, 1, 0), relu(), dimension=2)],
            lambda: [
                lua(rng.choice(["nn.SpatialZeroPadding", "nn.SpatialReflectionPadding"]), **pads)
            ],
            lambda: [conv(planes, 8), lua("nn.PixelShuffle", upscaleFactor=2)],
            lambda: [lua("nn.SpatialCrossMapLRN", size=3, alpha=1e-4, beta=0.75, k=1)],
            lambda: [lua("nn.SpatialAdaptiveMaxPooling", W=3, H=4)],
        ]
        return self.add(*rng.choice(options)())

    def flattened(self):
        batch, count, rank = len(self.y), self.y[0].numel(), self.y.dim() - 1
        ways = [view(count), view(-1, count), view(-1, numInputDims=rank), view(batch, count)]
        ways += [view(count, numInputDims=rank), lua("nn.Reshape", size=[count]), view(batch, -1)]
        return self.add(self.rng.choice(ways)).dense()

    def dense(self):
        self.add(linear(self.y.size(1), self.rng.randint(3, 9)))
        return self.add(lua(self.rng.choice(["nn.Tanh", "nn.Sigmoid", "nn.LogSoftMax"])))

    def repeated(self, step, least, most):
        for _ in range(self.rng.randint(least, most)):
            step(self)
        return self


def pictures(rng, batch, size=None):
    height = rng.randint(8, 40)
    size = size or (height, rng.choice([height, rng.randint(8, 40)]))
    planes = rng.choice([1, 3])
    return Growing(rng, torch.randn(batch, planes, *size)).add(conv(planes, 3))


def classifier(rng, batch):
    return pictures(rng, batch).repeated(Growing.spatial, 1, 4).flattened()


def convolutional(rng, batch):
    return pictures(rng, batch).repeated(Growing.spatial, 2, 5)


def perceptron(rng, batch):
    shape = rng.choice([(12,), (1, 4, 5), (3, 4)])
    first = rng.choice([view(math.prod(shape)), lua("nn.Reshape", size=[math.prod(shape)])])
    return Growing(rng, torch.randn(batch, *shape)).add(first).repeated(Growing.dense, 1, 3)


def generator(rng, batch):
    planes, side = rng.randint(2, 4), rng.randint(2, 5)
    chain = Growing(rng, torch.randn(batch, 7)).add(linear(7, planes * side * side))
    return chain.add(view(planes, side, side)).repeated(Growing.spatial, 1, 3)


def text(rng, batch):
    chain = Growing(rng, torch.randint(1, 21, (batch, rng.randint(6, 30))))
    chain.add(lua("nn.LookupTable", weight=torch.randn(20, 4)))
    for _ in range(rng.randint(1, 2)):
        width, frame = rng.randint(2, 4), chain.y.size(2)
        sizes = {
            "inputFrameSize": frame,
            "outputFrameSize": 5,
            "kW": width,
            "dW": rng.randint(1, 2),
        }
        chain.add(lua("nn.TemporalConvolution", **linear(frame * width, 5).fields | sizes), relu())
    if rng.random() < 0.5:
        return chain.flattened()
    return chain.add(lua(rng.choice(["nn.Max", "nn.Mean"]), dimension=2)).dense()


def side_by_side(rng, chains, *then):
    branches = holding("nn.ParallelTable", *(sequential(*chain.layers) for chain in chains))
    return Growing(rng, [chain.x for chain in chains]).add(branches, *then)


def two_towers(rng, batch):
    chains = [rng.choice([classifier, perceptron, text])(rng, batch) for _ in range(2)]
    return side_by_side(rng, chains, join(2)).dense()


def pyramid(rng, batch):
    height, width, factor = rng.randint(3, 12), rng.randint(3, 12), rng.choice([2, 3, 4])
    fine = pictures(rng, batch, (height * factor, width * factor))
    coarse = pictures(rng, batch, (height, width))
    coarse.add(lua("nn.SpatialUpSamplingNearest", scale_factor=factor))
    merged = side_by_side(rng, [fine, coarse], rng.choice([join(2), lua("nn.CAddTable")]))
    merged.repeated(Growing.spatial, 1, 2)
    return merged.flattened() if rng.random() < 0.4 else merged


def conditioned(rng, batch):
    """A vector that is joined as it is, so that only a later layer tells its length."""
    condition = Growing(rng, torch.randn(batch, rng.randint(2, 9))).add(lua("nn.Identity"))
    return side_by_side(rng, [classifier(rng, batch), condition], join(2)).dense()


KINDS = [classifier] * 4
KINDS += [convolutional, perceptron, generator, text, two_towers, pyramid, conditioned]


def random_model(seed):
    """The model, an input that it takes, and its output."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    chain = rng.choice(KINDS)(rng, rng.randint(2, 5))
    return sequential(*chain.layers), mapped(torch.clone, chain.x), chain.y
