"""PyTorch 1.8 removed the transforms that kept a complex number as a pair of floats."""

import ast
from collections.abc import Iterator

from migrate.codemods import python2
from migrate.codemods.changes import Change
from migrate.codemods.context import File, keyword
from migrate.codemods.editing.spans import Edit
from migrate.codemods.findings import Match
from migrate.codemods.index.module import last_name, literal
from migrate.codemods.registry import Example, always, rule

_COMPLEX = '''
def _{name}(input, signal_ndim, normalized=False):
    """As the old `{name}`, with a pair of floats for each complex number."""
    dim, norm = list(range(-signal_ndim, 0)), 'ortho' if normalized else None
    signal = {torch}.complex(*input.unbind(-1))
    return {torch}.view_as_real({torch}.fft.{name}n(signal, dim=dim, norm=norm).contiguous())
'''
_HELPERS = {
    "fft": _COMPLEX,
    "ifft": _COMPLEX,
    "rfft": '''
def _rfft(input, signal_ndim, normalized=False, onesided=True):
    """As the old `rfft`, with a pair of floats for each complex number."""
    dim, norm = list(range(-signal_ndim, 0)), 'ortho' if normalized else None
    transform = {torch}.fft.rfftn if onesided else {torch}.fft.fftn
    return {torch}.view_as_real(transform(input, dim=dim, norm=norm).contiguous())
''',
    "irfft": '''
def _irfft(input, signal_ndim, normalized=False, onesided=True, signal_sizes=()):
    """As the old `irfft`, which gave an odd length unless it was told the sizes."""
    dim, norm = list(range(-signal_ndim, 0)), 'ortho' if normalized else None
    spectrum = {torch}.complex(*input.unbind(-1))
    sizes = list(signal_sizes or spectrum.shape[-signal_ndim:])
    if onesided and not signal_sizes:
        sizes[-1] = 2 * sizes[-1] - 1
    signal = {torch}.fft.irfftn(spectrum, sizes, dim, norm)
    if not onesided:  # it read one half, and gave a gradient to both
        whole = {torch}.fft.ifftn(spectrum, dim=dim, norm=norm).real
        signal = signal.detach() + (whole - whole.detach())
    return signal.contiguous()
''',
}
_AS_COMPLEX = '''
def _as_complex(x):
    """`istft` took a pair of floats for each complex number too."""
    return x if x.is_complex() else {torch}.complex(*x.unbind(-1))
'''


@rule(
    "API024",
    Example(
        "power = torch.stft(wave, 400).pow(2).sum(-1)",
        "power = torch.view_as_real(torch.stft(wave, 400, return_complex=True)).pow(2).sum(-1)",
        from_torch="1.4",
    ),
    when=always,
    prefilter=("fft", "stft"),
)
def check(file: File) -> Iterator[Match]:
    """`torch.fft`, `ifft`, `rfft`, `irfft`, `stft` and `istft` on pairs of floats.

    The first four become short functions at the top of the file, with the old arguments and
    results, so that the code around them stays as it is. On two or three axes, `irfft` of what is
    not the spectrum of a real signal depended on the FFT library, and gives other numbers now.
    """
    for node, dotted in file.references(*(f"torch.{name}" for name in _HELPERS)):
        is_module = dotted == "torch.fft" and not file.module.call_of(node)
        if not is_module and file.is_imported_name(node) and not python2.is_fallback(file, node):
            name = dotted.removeprefix("torch.")
            yield _match(name, node, file.replace(node, _helper(file, name)))
    for call, method in file.method_calls(*_HELPERS):
        if _is_tensors_method(file, call, method) and not python2.is_fallback(file, call):
            arguments = map(file.code, [method.value, *file.arguments(call)])
            code = f"{_helper(file, method.attr)}({', '.join(arguments)})"
            yield _match(method.attr, call, file.replace(call, code))
    if not file.torch.is_current:
        yield from _short_time(file)


def _match(name: str, node: ast.AST, edit: Edit) -> Match:
    message = Change.FOURIER.description
    if name == "irfft":
        message += " On several axes, only the spectrum of a real signal gives the old numbers."
    return Match(node, message, [edit], notable=name == "irfft")


def _is_tensors_method(file: File, call: ast.Call, method: ast.Attribute) -> bool:
    value = file.value(method.value)
    if value.is_tensor:
        return True
    has_rank = bool(call.args) and literal(call.args[0]) in (1, 2, 3)
    is_possible = value.may_be_tensor and not file.project.has_method(method.attr)
    return has_rank and is_possible and file.torch.is_past and file.is_about_torch


def _helper(file: File, name: str) -> str:
    return file.imports.torch_helper(f"_{name}", _HELPERS[name].replace("{name}", name))


def _short_time(file: File) -> Iterator[Match]:
    message = Change.REAL_STFT.description
    for call, _ in file.calls("torch.stft"):
        is_settled = keyword(call, "return_complex") or keyword(call, None) or len(call.args) > 9
        if is_settled or python2.is_fallback(file, call):
            continue
        if file.torch.predates(Change.STFT_ARGUMENTS):
            yield Match(call, f"{Change.STFT_ARGUMENTS.description} Rewrite this call by hand.")
        elif not file.torch.is_past:
            yield Match(call, f"{message} Pass it, and call `torch.view_as_real` on the result.")
        else:
            opening, closing = file.wrap(
                call, f"{file.imports.spell('torch.view_as_real', call)}(", ")"
            )
            yield Match(
                call, message, [opening, file.add_argument(call, "return_complex=True"), closing]
            )
    for call, _ in file.calls("torch.istft") if file.torch.is_past else ():
        spectrum = call.args[0] if call.args else keyword(call, "input")
        maker = last_name(getattr(spectrum, "func", None))
        if spectrum and not isinstance(spectrum, ast.Starred) and not maker.endswith("complex"):
            helper = file.imports.torch_helper("_as_complex", _AS_COMPLEX)
            yield Match(
                call, "`istft` needs complex numbers now.", file.wrap(spectrum, f"{helper}(", ")")
            )
