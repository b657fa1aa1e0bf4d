"""SciPy 1.2 and 1.3 removed the image functions of `scipy.misc`, which were built on Pillow."""

from collections.abc import Iterator

from migrate.codemods import python2
from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.registry import Example, always, rule

_TO_IMAGE = '''
def _to_image(array, mode=None, channels_last=False):
    """Like scipy.misc.toimage, it stretches anything but uint8 to the range 0 to 255."""
    array = {np}.asarray(array)
    if mode == 'F':
        return {Image}.fromarray(array.astype('float32'))
    if array.dtype != 'uint8':
        low, high = float(array.min()), float(array.max())
        array = (array - low) * (255.0 / ((high - low) or 1))
        array = (array.clip(0, 255) + 0.5).astype('uint8')
    if array.ndim == 3 and not channels_last:
        array = {np}.moveaxis(array, array.shape.index(3 if 3 in array.shape else 4), -1)
    image = {Image}.fromarray(array)
    if mode not in (None, image.mode):
        raise ValueError('Cannot make an image of mode %s from this array.' % mode)
    return image
'''
_HELPERS = {
    "imread": '''
def _imread(name, flatten=False, mode=None):
    """What scipy.misc.imread did."""
    image = {Image}.open(name)
    if mode is not None:
        image = image.convert(mode)
    elif image.mode == 'P':
        image = image.convert('RGBA' if 'transparency' in image.info else 'RGB')
    if flatten or image.mode == '1':
        image = image.convert('F' if flatten else 'L')
    return {np}.array(image)
''',
    "imsave": '''
def _imsave(name, arr, format=None):
    """What scipy.misc.imsave did."""
    _to_image(arr, channels_last=True).save(name, format)
''',
    "imresize": '''
def _imresize(arr, size, interp='bilinear', mode=None):
    """What scipy.misc.imresize did. An integer size is a percentage, and a float a factor."""
    image = _to_image(arr, mode)
    if {np}.ndim(size) == 0:
        factor = size if isinstance(size, (float, {np}.floating)) else size / 100.0
        size = int(image.height * factor), int(image.width * factor)
    kernel = {{'nearest': 0, 'lanczos': 1, 'bilinear': 2, 'bicubic': 3, 'cubic': 3}}[interp]
    return {np}.array(image.resize((int(size[1]), int(size[0])), kernel))
''',
}
_BY_HAND = ("toimage", "fromimage", "bytescale", "imrotate", "imfilter", "imshow")


@rule(
    "API020",
    Example("import scipy.misc\npicture = scipy.misc.toimage(array)"),
    when=always,
    prefilter=("misc",),
)
def check(file: File) -> Iterator[Match]:
    """The image functions of `scipy.misc`.

    `imread`, `imsave` and `imresize` become short helpers on Pillow at the top of the file. They
    keep the stretching of values to the range 0 to 255, which the usual replacements lose. The
    other functions are reported.
    """
    for node, dotted in file.references(*(f"scipy.misc.{name}" for name in (*_HELPERS, *_BY_HAND))):
        name = dotted.rpartition(".")[2]
        if not file.is_imported_name(node) or python2.is_guarded(file.module, node):
            continue
        if name in _BY_HAND:
            advice = "Use Pillow; it stretched anything but uint8 to the range 0 to 255 first."
            yield Match(node, f"`{dotted}` is gone. {advice}")
            continue
        last = file.module.tree.body[-1]
        names = {
            "np": file.imports.spell("numpy", last),
            "Image": file.imports.spell("PIL.Image", last, from_import=True),
        }
        file.imports.helper("_to_image", _TO_IMAGE.format(**names))
        helper = file.imports.helper(f"_{name}", _HELPERS[name].format(**names))
        yield Match(node, f"`{dotted}` is gone.", [file.replace(node, helper)])
