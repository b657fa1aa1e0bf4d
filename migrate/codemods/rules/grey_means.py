"""Early releases of torchvision paired channels with means, and ignored the means left over."""

import ast
from collections.abc import Iterator

from migrate.codemods.context import File, keyword
from migrate.codemods.findings import Match
from migrate.codemods.index.flow import lineage, origins
from migrate.codemods.registry import Example, rule, unless_current

_GREY = ("MNIST", "FashionMNIST", "EMNIST", "KMNIST", "USPS", "Omniglot")
_TRANSFORMS = "torchvision.transforms."
_MAY_ADD_CHANNELS = (f"{_TRANSFORMS}Lambda", f"{_TRANSFORMS}Grayscale")


@rule(
    "API028",
    Example(
        """
        from torchvision import datasets, transforms
        centre = transforms.Normalize((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
        digits = datasets.MNIST('data', transform=transforms.Compose([centre]))
        """
    ),
    when=unless_current,
    prefilter=_GREY,
)
def check(file: File) -> Iterator[Match]:
    """`Normalize` with three means, for a data set of grey images.

    It used the first of them, and raises now. It is not changed, since colour images may share it.
    """
    found: dict[ast.Call, None] = {}
    for dataset, _ in file.calls(*(f"torchvision.datasets.{name}" for name in _GREY)):
        parts = lineage(file.module, dataset)
        steps = [part for part in parts if isinstance(part, ast.Call)]
        if not any(file.name(step.func) in _MAY_ADD_CHANNELS for step in steps):
            found |= dict.fromkeys(step for step in steps if _has_three_means(file, step))
    for call in found:
        yield Match(call, "These images have one channel. Give one mean and one deviation.")


def _has_three_means(file: File, call: ast.Call) -> bool:
    means = call.args[0] if call.args else keyword(call, "mean")
    if not means or file.name(call.func) != f"{_TRANSFORMS}Normalize":
        return False
    return all(len(getattr(origin, "elts", ())) == 3 for origin in origins(file.module, means))
