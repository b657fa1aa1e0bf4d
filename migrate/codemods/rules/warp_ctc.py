"""The PyTorch binding of Baidu's warp-ctc no longer builds."""

from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.kernels.calls import spellings
from migrate.codemods.registry import Example, always, rule

_LOSS = '''
class WarpCTCLoss({module}):
    """warpctc_pytorch.CTCLoss, in plain torch."""

    def __init__(self, **options):
        super().__init__()
        self.options = options

    def forward(self, acts, labels, act_lens, label_lens):
        return {ops}.ctc_loss(acts, labels, act_lens, label_lens, **self.options)
'''
_OPTIONS = {"blank", "size_average", "length_average", "ignore_grad_output"}
_MESSAGE = (
    "`migrate.ops.ctc_loss` computes what warp-ctc did. `nn.CTCLoss` does not: it takes log "
    "probabilities, and divides by the lengths of the labels. Bindings before August 2020 did "
    "not scale the gradient with the loss: for that, pass `ignore_grad_output=True`."
)


@rule(
    "EXT009",
    Example("from warpctc_pytorch import CTCLoss\ncriterion = CTCLoss(0, True)"),
    when=always,
    prefilter=("warpctc_pytorch",),
)
def check(file: File) -> Iterator[Match]:
    """`warpctc_pytorch.CTCLoss`.

    With `--unsafe-fixes` it becomes a small Module over `migrate.ops.ctc_loss`, since the fork that
    was installed is not known. It follows the last binding, in which scaling the loss scales its
    gradient. Forks order the options differently, so give them by keyword.
    """
    for node, _ in file.references("warpctc_pytorch.CTCLoss"):
        call = file.module.call_of(node)
        if call and (call.args or not {k.arg for k in call.keywords} <= _OPTIONS):
            yield Match(node, f"{_MESSAGE} Give its options by keyword, and run this again.")
            continue
        code = _LOSS.format(
            module=file.imports.spell("torch.nn.Module", node),
            ops=spellings(file, node)["ops"],
        )
        edit = file.replace(node, file.imports.helper("WarpCTCLoss", code))
        yield Match(node, _MESSAGE, [edit], unsafe=True)
