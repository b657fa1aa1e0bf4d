"""The errors that old code dies of today, each with the habit behind it and the edit."""

import re

# A pattern for `Type: message`, the codemod's rule, and the explanation.
_HABITS = [
    ("invalid index of a 0-dim", "API004", "A scalar was read with `[0]`. Write `.item()`."),
    (
        "iteration over a 0-d|len\\(\\) of a 0-d|zero-dimensional tensor .* concatenated",
        "API004",
        "A scalar had one axis. Give it one with `.view(1)`, or use `torch.stack`.",
    ),
    (
        "Mismatch in shape: grad_output",
        "API017",
        "A gradient needed only the size of its output. Write `gradient.view_as(output)`.",
    ),
    (
        "returned an invalid gradient at index",
        "FN011",
        "A gradient needed only the size of its input. Return `gradient.view_as(input)`.",
    ),
    (
        "returned an incorrect number of gradients",
        "FN003",
        "A backward could leave gradients out. Return `None` for each other argument.",
    ),
    (
        "Legacy autograd function with non-static",
        "FN001",
        "A Function was called as an instance. Run `migrate codemod --write`.",
    ),
    (
        "view size is not compatible",
        "API009",
        "The result of a pointwise operation was contiguous. Write `.reshape` for `.view`.",
    ),
    (
        r"expected .*\dD input \(got \dD input\)",
        "API018",
        "Batch normalisation took any rank. Use the class for this one, such as `BatchNorm1d`.",
    ),
    (
        "Using a target size .* different to the input size|Target size .* must be the same",
        "NUM015",
        "A loss needed only equal numbers of elements. Write `target.view_as(input)`.",
    ),
    (
        "The size of tensor a .* must match|output with shape .* doesn't match the broadcast",
        "NUM016",
        "Up to 0.3, equal numbers of elements were enough. If these have that, use `view_as`.",
    ),
    (
        "Subtraction, the `-` operator, with .*bool|Negation, the `-` operator, on a bool",
        "NUM004",
        "A mask was uint8. Write `~mask` for `1 - mask`, or call `.byte()` on it.",
    ),
    (
        "only supports boolean masks|expected BoolTensor for mask|condition to be a boolean",
        "NUM004",
        "A uint8 tensor served as a mask. Call `.bool()` on it.",
    ),
    (
        "result type Float can't be cast to the desired output type|tensors used as indices must",
        "NUM003",
        "Dividing an integer tensor gave integers. If this one was divided, pass "
        "`rounding_mode='trunc'` to `torch.div` there.",
    ),
    (
        "'float' object cannot be interpreted as an integer|indices must be integers.*(float|None)"
        r"|must be (tuple of )?ints?, .*float|(view|expand|repeat)\(\) received .* got \(.*float",
        "PY006",
        "In Python 2, `/` between integers gave an integer. Write `//` where this is computed.",
    ),
    (
        "'(filter|map|zip|dict_keys|dict_values|dict_items)'",
        "PY005",
        "In Python 2 this was a list. Put `list(...)` around it.",
    ),
    (
        "write\\(\\) argument must be str, not bytes|a bytes-like object is required, not 'str'",
        "PY008",
        "In Python 2 a text file held bytes. If this is a pickle, open it with `'wb'` or `'rb'`.",
    ),
    (
        "'ascii' codec can't decode byte",
        "PY003",
        "If Python 2 wrote this pickle, load it with `encoding='latin1'`.",
    ),
    ("KeyError: tensor\\(", "NUM014", "An element was a Python number. Call `.item()` on the key."),
    (
        "type Tensor doesn't define __round__|type Tensor is not JSON serializable",
        "NUM014",
        "A sum or an element was a Python number. Call `.item()` on it.",
    ),
    (
        "cannot resize variables that require grad",
        "FN008",
        "A Function worked on plain tensors. Start the pass with `x = x.data`.",
    ),
    (
        "is a view and (is being|its base .* has been) modified inplace.*custom Function",
        "FN009",
        "A Function could return its input. Return a `.clone()` from its `forward`.",
    ),
    (
        "has been modified by an inplace operation",
        "API022",
        "Old releases missed some changes in place. Step the optimizer after the last backward "
        "pass, or change a copy of the tensor.",
    ),
    (
        "Weights only load failed|has no attribute '(_flat_weights|divisor_override|src_device_obj"
        "|track_running_stats|recompute_scale_factor|_reversed_padding_repeated_twice)'",
        "API010",
        "`torch.load` read whole objects. For a file that you trust, write "
        "`migrate.load_upgraded(path, weights_only=False)`; it runs any code in the file.",
    ),
    (
        "deserialize object on a CUDA device",
        "API010",
        "The file was saved on a GPU. Pass `map_location='cpu'`.",
    ),
    (
        "unexpected keyword argument 'verbose'",
        "API019",
        "Schedulers took `verbose`. Remove the argument.",
    ),
    (
        "No module named 'torch.utils.ffi'|No module named '.*_ext'",
        "EXT001",
        "This extension needs torch's old C interface. `migrate codemod` says what can replace it.",
    ),
]


def habit_behind(error: str) -> tuple[str, str] | None:
    """The rule and the explanation."""
    found = (
        (code, text) for pattern, code, text in _HABITS if re.search(pattern, error, re.DOTALL)
    )
    return next(found, None)
