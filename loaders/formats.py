"""Saying what a file is, when it is nothing that we read."""

import re

from migrate.loaders.content import Content
from migrate.loaders.errors import Fault

_UNPACK = "Unpack it and name the file inside."
_DOWNLOAD = "The download failed or needs a login: fetch the file itself, by its raw link."
_OTHER_TOOL = "Open it with the library that wrote it."
_SAFETENSORS = rb'(?s).{4}\0{4}\{\s*["}]'

_KINDS = [
    (
        rb"version https://(git-lfs|hawser)",
        "a Git LFS pointer",
        "Run `git lfs pull` in its repository to fetch the real file.",
    ),
    (
        rb"(\.\./)*\.git/annex/|/annex/objects/",
        "a git-annex pointer",
        "Run `git annex get` in its repository to fetch the real file.",
    ),
    (rb"(?is)(\xef\xbb\xbf)?\s*(<.*)?<(!doctype html|html|head|body)", "an HTML page", _DOWNLOAD),
    (rb"\s*<(\?xml|Error>)", "an XML document, such as a server's error page", _DOWNLOAD),
    (rb"PK(\x03\x04|\x05\x06)", "a zip archive", _UNPACK),
    (rb"(?s).{257}ustar", "a tar archive", _UNPACK),
    (rb"\x1f\x8b", "gzip inside gzip", _UNPACK),
    (rb"BZh[1-9]", "a bzip2 archive", _UNPACK),
    (rb"\xfd7zXZ\0", "an xz archive", _UNPACK),
    (rb"\x28\xb5\x2f\xfd", "a Zstandard (zstd) archive", _UNPACK),
    (rb"7z\xbc\xaf\x27\x1c", "a 7-Zip archive", _UNPACK),
    (rb"Rar!\x1a\x07", "a RAR archive", _UNPACK),
    (rb"\x89HDF\r\n", "an HDF5 file", "Open it with h5py."),
    (rb"\x93NUMPY", "a NumPy .npy array", "Open it with numpy.load."),
    (rb"MATLAB \d", "a MATLAB .mat file", "Open it with scipy.io.loadmat or h5py."),
    (_SAFETENSORS, "a safetensors file", "Open it with safetensors.torch.load_file."),
    (rb"GGUF", "a GGUF model", _OTHER_TOOL),
    (
        rb"(?s)\x80[\x02-\x05](.{9,10})?\x8a\r\n",
        "what a conversion of line endings to CRLF left of a damaged pickle",
        "Fetch it again as a binary file.",
    ),
    (rb"\x80[\x02-\x05]", "a plain Python pickle", "If you trust it, open it with pickle.load."),
    (rb"\x1bL(J|ua)", "compiled Lua code", "Name the file that torch.save wrote."),
    (rb"\x89PNG|\xff\xd8\xff|GIF8[79]a", "an image (PNG, JPEG or GIF)", "Check the path."),
    (rb"%PDF-", "a PDF document", "Check the path."),
    (rb'\s*(\{\s*"|\[\s*[\[{"\d])', "JSON text", "Check the path, and that the download worked."),
    (rb"\0{4}", "a file that starts with zero bytes", "It is damaged: download or copy it again."),
    (
        rb"\x0a[\x01-\x7f][ -~]{2}|\x08[\x01-\x0f]\x12",
        "probably a protocol buffer, such as a Caffe or ONNX model",
        _OTHER_TOOL,
    ),
    (rb"[\t\r\n -~]+\Z", "plain text", "Check the path, and that the download worked."),
]


def is_safetensors(content: Content) -> bool:
    return re.match(_SAFETENSORS, content[:64]) is not None


def foreign_fault(content: Content) -> Fault:
    head = bytes(content[:1024])
    for signature, kind, advice in _KINDS:
        if re.match(signature, head):
            return Fault(f"it is {kind}, not a Torch7 file or a PyTorch checkpoint. {advice}")
    return Fault(
        "it is not a Torch7 file or a PyTorch checkpoint: its first bytes "
        f"({head[:8].hex(' ')}) are not recognised. Check the path, and where the file came from."
    )
