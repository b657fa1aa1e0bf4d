"""PyTorch 1.3 moved Adam's `eps` behind the bias correction."""

from collections.abc import Iterator

from migrate.codemods.changes import Change
from migrate.codemods.context import File, keyword
from migrate.codemods.findings import Match
from migrate.codemods.index.module import last_name
from migrate.codemods.registry import Example, if_old, rule


@rule(
    "NUM017",
    Example("optimizer = torch.optim.Adam(parameters, eps=1e-3)"),
    when=if_old,
    prefilter=("Adam",),
    once=True,
)
def check(file: File) -> Iterator[Match]:
    """Adam's `eps`, which weighed more in the first steps.

    It was added before the bias correction, so at step t it acted as today's
    `eps / sqrt(1 - beta2 ** t)`: 32 times as large at first, with the default `beta2`. That matters
    if `eps` is large or gradients are tiny. `migrate audit` measures that, and then wraps the
    optimizer in `with_old_eps`. Reported once for a project; put the code under `ignore` when
    settled.
    """
    message = (
        "Before PyTorch 1.3, Adam's `eps` acted as today's `eps / sqrt(1 - beta2 ** step)`, so its "
        "first steps were shorter. This matters if `eps` is large, and holds for the whole project."
    )
    for call, _ in (
        file.calls("torch.optim.Adam")
        if file.torch.predates(Change.ADAM_EPSILON) is not False
        else ()
    ):
        if last_name(getattr(file.module.parent(call), "func", None)) == "with_old_eps":
            continue
        yield Match(call, message, notable=bool(keyword(call, "eps")) or len(call.args) > 3)
